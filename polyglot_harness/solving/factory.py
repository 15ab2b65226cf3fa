"""Choose the solver that a run's settings ask for."""

import shutil
from pathlib import Path

from polyglot_harness.control import Limits
from polyglot_harness.errors import BadInput
from polyglot_harness.models import Recorder, check_model, open_model
from polyglot_harness.records import Files, Model, Turn
from polyglot_harness.runs.rundir import exercise_folder
from polyglot_harness.settings import REFERENCE, ModelSettings, Settings
from polyglot_harness.solving.agents.access import check_access
from polyglot_harness.solving.agents.aider import AIDER, AiderAgent, find_aider
from polyglot_harness.solving.agents.presets import PRESETS
from polyglot_harness.solving.agents.shell import ShellAgent
from polyglot_harness.solving.architect import ArchitectSolver
from polyglot_harness.solving.chat import ChatSolver
from polyglot_harness.solving.reference import reference_model
from polyglot_harness.solving.solver import Job, Solver


class Idle:
    """Leaves the stub as it is."""

    def solve(self, message: str, files: Files) -> Turn:
        return Turn(files)


def make_solver(job: Job) -> Solver:
    settings = job.settings
    if settings.solve and settings.agent:
        return _agent(job, settings.agent, settings.model)
    if not (settings.solve and settings.model):
        return Idle()
    model = _model(job, settings.model, settings.edit_format, "main")
    if settings.editor and settings.editor_edit_format:
        return ArchitectSolver(job, model, _model(job, settings.editor, settings.editor_edit_format, "editor"))
    return ChatSolver(job, model)


def check(settings: Settings, limits: Limits) -> list[str]:
    """Refuse what is bound to fail, before any money is spent. Return warnings."""
    check_access(settings)
    if settings.solve and settings.agent == AIDER:
        find_aider(settings)
    if settings.called_models and settings.gateway and (name := settings.agent) in PRESETS and not shutil.which(name):
        raise BadInput(f"{name} is not installed. Install it with: {PRESETS[name].install}")
    return [warning for model in settings.called_models for warning in check_model(model, limits)]


def _agent(job: Job, agent: str, model: ModelSettings | None) -> Solver:
    if model and job.settings.gateway:
        from polyglot_harness.solving.agents.metered import MeteredAgent  # imports aiohttp

        return MeteredAgent(job, agent, model)
    return AiderAgent(job, model) if model and agent == AIDER else ShellAgent(job, agent)


def _model(job: Job, model: ModelSettings, edit_format: str, role: str) -> Model:
    if model.name == REFERENCE:
        return reference_model(job, edit_format)
    replayed = exercise_folder(Path(job.settings.replay), job.exercise.id) if job.settings.replay else None
    return open_model(model, Recorder(job.log, role), job.control, replayed)
