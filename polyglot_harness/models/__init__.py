"""Models that are reached through litellm, and their recorded replies. Importing this does not import litellm."""

from pathlib import Path

from polyglot_harness.models.checks import check_model
from polyglot_harness.models.recording import RecordingModel
from polyglot_harness.models.replay import ReplayModel
from polyglot_harness.models.resolve import resolve_model
from polyglot_harness.settings import ModelSettings
from polyglot_harness.solving.solver import Job, Model

__all__ = ["check_model", "open_model", "resolve_model"]


def open_model(job: Job, model: ModelSettings, role: str = "main") -> Model:
    """Call this once per job and role. The architect's second model has the role "editor"."""
    if job.settings.replay:
        return ReplayModel(job, Path(job.settings.replay), role)
    return RecordingModel(job, model, role)
