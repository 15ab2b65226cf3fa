"""One call to a model: its settings, retries, cost and saved reply. Importing this does not import litellm."""

from polyglot_harness.models.litellm.route import check_model
from polyglot_harness.models.model import LiveModel, ReplayModel
from polyglot_harness.models.settings_file import full_name, new_model, resolve_model

__all__ = ["LiveModel", "ReplayModel", "check_model", "full_name", "new_model", "resolve_model"]
