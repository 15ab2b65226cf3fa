"""Model settings in the form that aider reads."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from polyglot_harness.models.settings_file import EVERY_MODEL, read_entries, split_secrets
from polyglot_harness.settings import ModelSettings, Settings


def settings_file_for(settings: Settings, model: ModelSettings) -> str:
    """The user's file, with the temperature and the server that are in force."""
    entries = dict(_entries(settings))
    if own := entries.get(model.name.casefold()):
        use_temperature = model.temperature or model.temperature is not None
        entries[model.name.casefold()] = own | {"name": model.name, "use_temperature": use_temperature}
    server = {"api_base": model.api_base} if model.api_base else {}
    key_name = f"{model.name.rpartition('/')[0].partition('/')[0]}_API_KEY".upper()
    if server and "api_key" not in str(entries) and not any(name.endswith(key_name) for name in os.environ):
        server["api_key"] = "none"  # the clients insist on one, and a local server takes any
    common = entries.pop(EVERY_MODEL, {}).get("extra_params") or {}
    return yaml.safe_dump([*entries.values(), {"name": EVERY_MODEL, "extra_params": common | server}])


def flags_as_extra_params(settings: Settings, model: ModelSettings) -> dict[str, Any]:
    """The options that aider has no setting for."""
    own = _entries(settings).get(model.name.casefold(), {})
    # A temperature of 0, or the file's own, is left to aider, which knows when a model would refuse one.
    is_the_files = own.get("use_temperature") is not True and model.temperature == own.get("use_temperature")
    temperature = None if is_the_files else model.temperature
    flags = {"max_tokens": model.max_tokens, "num_ctx": model.num_ctx, "temperature": temperature}
    return {name: value for name, value in flags.items() if value}


def _entries(settings: Settings) -> dict[str, dict[str, Any]]:
    path = settings.model.settings_file if settings.model else None
    return _entries_at_start(path, settings.aider.aider_inputs.get("settings_file") if settings.aider else None)


@cache
def _entries_at_start(settings_file: str | None, digest: str | None) -> dict[str, dict[str, Any]]:
    """Read once, so that an edit to the file does not reach a run under way."""
    entries = read_entries(Path(settings_file)) if settings_file else {}
    split_secrets(entries)  # on a Ray node, this is what masks them
    return entries
