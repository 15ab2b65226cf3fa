"""The solver that a run's settings ask for, and those that need no model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from polyglot_harness.control import Limits
from polyglot_harness.errors import RanOut
from polyglot_harness.models.litellm.route import check_model
from polyglot_harness.models.model import LiveModel, ReplayModel
from polyglot_harness.records import Files, Message, Model, Reply, Turn
from polyglot_harness.runs.catalog import find_again
from polyglot_harness.runs.logbook import Kind, read_events
from polyglot_harness.runs.rundir import exercise_folder, read_result
from polyglot_harness.runs.tries import read_turns
from polyglot_harness.settings import REFERENCE, Agent, Chat, ModelSettings, Settings, Stored
from polyglot_harness.solving.agents.access import check_access
from polyglot_harness.solving.agents.aider import find_aider
from polyglot_harness.solving.chat import ArchitectSolver, ChatSolver
from polyglot_harness.solving.formats import ARCHITECT, FORMATS, tools
from polyglot_harness.solving.solver import Job, Solver
from polyglot_harness.solving.templates import Wording, paragraphs


def make_solver(job: Job) -> Solver:
    match job.settings.solver:
        case Chat(model=model, editing=editing):
            main = _model(job, model, editing.edit_format, "main")
            if editing.editor and editing.editor_edit_format:
                return ArchitectSolver(job, main, _model(job, editing.editor, editing.editor_edit_format, "editor"))
            return ChatSolver(job, main)
        case Agent():
            from polyglot_harness.solving.agents.agent import AgentSolver  # imports aiohttp

            return AgentSolver(job)
        case Stored():
            return StoredSolver(job)
    return Idle()


def check(settings: Settings, limits: Limits) -> list[str]:
    """Refuse what is bound to fail, before any money is spent. Return warnings."""
    if source := settings.replay or settings.rejudge:
        find_again(source)
    if isinstance(agent := settings.solver, Agent):
        check_access(agent)
        if agent.aider:
            find_aider(agent.aider)
    return [warning for model in settings.called_models for warning in check_model(model, limits)]


def _model(job: Job, model: ModelSettings, edit_format: str, role: str) -> Model:
    if model.name == REFERENCE:
        return reference_model(job, edit_format)
    if replayed := job.settings.replay:
        return ReplayModel(exercise_folder(find_again(replayed), job.exercise.id), job.log, role)
    return LiveModel(model, job.log, job.control, role)


class Idle:
    """Leaves the stub as it is."""

    def solve(self, message: str, files: Files) -> Turn:
        return Turn(files)


class StoredSolver:
    """For --rejudge."""

    def __init__(self, job: Job) -> None:
        self._log, self._source = job.log, find_again(job.settings.rejudge or "")
        folder = exercise_folder(self._source, job.exercise.id)
        self._turns, self._events = read_turns(folder), read_events(folder)
        # The record still says what the work cost, although none of it is paid for again.
        result = read_result(folder, job.exercise.id)
        job.log.count(replace(result.usage, queue_seconds=0.0, discarded_cost=0.0, reused_cost=result.usage.cost))
        job.log.details |= result.details

    def solve(self, message: str, files: Files) -> Turn:
        number = self._log.activity.try_number
        if number > len(self._turns):
            raise RanOut(f"{self._source.name} has no recorded try {number}, because it never made one.")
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
