"""Choose the solver that a run's settings ask for."""

from pathlib import Path

from polyglot_harness.control import Limits
from polyglot_harness.models import LiveModel, ReplayModel, check_model
from polyglot_harness.records import Model
from polyglot_harness.runs.rundir import exercise_folder
from polyglot_harness.settings import REFERENCE, Agent, Chat, ModelSettings, Settings, Stored
from polyglot_harness.solving.agents.access import check_access
from polyglot_harness.solving.agents.aider import find_aider
from polyglot_harness.solving.chat import ArchitectSolver, ChatSolver
from polyglot_harness.solving.solver import Job, Solver
from polyglot_harness.solving.stand_ins import Idle, StoredSolver, reference_model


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
    if isinstance(agent := settings.solver, Agent):
        check_access(agent)
        if agent.aider:
            find_aider(agent.aider)
    return [warning for model in settings.called_models for warning in check_model(model, limits)]


def _model(job: Job, model: ModelSettings, edit_format: str, role: str) -> Model:
    if model.name == REFERENCE:
        return reference_model(job, edit_format)
    if replayed := job.settings.replay:
        return ReplayModel(exercise_folder(Path(replayed), job.exercise.id), job.log, role)
    return LiveModel(model, job.log, job.control, role)
