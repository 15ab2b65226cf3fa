"""What changes the files without a model: nothing, the files that a run stored, or the reference solution."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from polyglot_harness.errors import ExerciseError
from polyglot_harness.records import RAN_OUT, Files, Message, Model, Reply, Turn
from polyglot_harness.runs.logbook import Kind, read_events
from polyglot_harness.runs.rundir import exercise_folder, read_result
from polyglot_harness.runs.tries import read_turns
from polyglot_harness.solving.formats import ARCHITECT, FORMATS, tools
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording, paragraphs


class Idle:
    """Leaves the stub as it is."""

    def solve(self, message: str, files: Files) -> Turn:
        return Turn(files)


class StoredSolver:
    """For --rejudge."""

    def __init__(self, job: Job) -> None:
        self._log, self._source = job.log, Path(job.settings.rejudge or "")
        folder = exercise_folder(self._source, job.exercise.id)
        self._turns, self._events = read_turns(folder), read_events(folder)
        # The record still says what the work cost, although none of it is paid for again.
        result = read_result(folder, job.exercise.id)
        job.log.count(replace(result.usage, queue_seconds=0.0, discarded_cost=0.0, reused_cost=result.usage.cost))
        job.log.details |= result.details

    def solve(self, message: str, files: Files) -> Turn:
        number = self._log.activity.try_number
        if number > len(self._turns):
            raise ExerciseError(f"{self._source.name} {RAN_OUT} try {number}, because it never made one.")
        for event in self._events:
            if event.try_number == number and event.kind not in (Kind.EDIT, Kind.TESTS):
                self._log.add(event.kind, event.text)
        return self._turns[number - 1]


def reference_model(job: Job, edit_format: str) -> Model:
    """Answers with the exercise's own solution. Its score checks the harness."""
    stub, solution = job.exercise.stub(), job.exercise.reference()
    kept = {name: text for name, text in solution.items() if text is not None}
    solved = Wording(job.settings.prompts, job.exercise, kept).show(kept)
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
