"""A stand-in for a model, which answers with the exercise's own solution. Its score checks the harness."""

from collections.abc import Sequence
from typing import Any

from polyglot_harness.records import Message, Model, Reply
from polyglot_harness.solving.architect import ARCHITECT
from polyglot_harness.solving.formats import FORMATS, tools
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording, paragraphs


def reference_model(job: Job, edit_format: str) -> Model:
    stub, solution = job.exercise.stub(), job.exercise.reference()
    solved = Wording(job.settings.prompts, job.exercise, solution).show(solution)
    chosen = FORMATS["whole" if edit_format == ARCHITECT else edit_format]

    def answer(messages: Sequence[Message], /, **parameters: Any) -> Reply:
        # It keeps no state, since --cont may answer earlier requests from the record.
        newest = next(message for message in reversed(messages) if message.role == "user")
        if solved in newest.content and edit_format != ARCHITECT:
            return Reply("The files already hold the reference solution.")
        opening = "This is the exercise's reference solution."
        if chosen.uses_tools:
            return Reply(opening, tool_calls=tools.render(stub, solution))
        return Reply(paragraphs(opening, chosen.render(stub, solution)))

    return answer
