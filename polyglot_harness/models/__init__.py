"""Models that are reached through litellm, and their recorded replies. Importing this does not import litellm."""

from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.models.calls import Recorder
from polyglot_harness.models.checks import check_model
from polyglot_harness.models.names import full_name, new_model
from polyglot_harness.models.recording import RecordingModel
from polyglot_harness.models.replay import ReplayModel
from polyglot_harness.models.resolve import resolve_model
from polyglot_harness.settings import ModelSettings

__all__ = ["Recorder", "check_model", "full_name", "new_model", "open_model", "resolve_model"]


def open_model(
    model: ModelSettings, recorder: Recorder, control: Control, replayed: Path | None = None
) -> RecordingModel | ReplayModel:
    """`replayed` is the exercise's folder in the run whose replies stand in for the model's."""
    return ReplayModel(replayed, recorder) if replayed else RecordingModel(model, recorder, control)
