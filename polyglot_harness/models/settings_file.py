"""Read a model settings file in aider's format."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.userfiles import read_text

EVERY_MODEL = "aider/extra_params"
MAX_VALUES = 10_000  # in one entry; a few lines of YAML aliases can stand for billions


class _ModelEntry(msgspec.Struct):
    """The keys that matter, and their types."""

    name: str
    edit_format: str | None = None
    editor_model_name: str | None = None
    editor_edit_format: str | None = None
    use_temperature: bool | float = True
    use_system_prompt: bool = True
    system_prompt_prefix: str | None = None
    examples_as_sys_msg: bool = False
    reminder: Literal["user", "sys"] = "user"
    lazy: bool = False
    overeager: bool = False
    cache_control: bool = False
    streaming: bool = True
    reasoning_tag: str | None = None
    extra_params: dict[str, Any] = {}


_RENAMED = {"remove_reasoning": "reasoning_tag"}
_KEYWORDS = ("edit_format", "editor_edit_format", "reminder")
_MISPLACED = ("max_tokens", "num_ctx", "top_p", "top_k", "api_base", "api_key", "reasoning_effort", "extra_body")
_IGNORED = ("weak_model_name", "use_repo_map", "send_undo_reply", "caches_by_default", "accepts_settings")


@dataclass(frozen=True)
class FileSettings:
    """What one file says about one model."""

    values: dict[str, Any] = field(default_factory=dict)  # only the keys that the file sets
    extra_params: dict[str, Any] = field(default_factory=dict)  # may hold credentials
    has_entry: bool = False
    names: tuple[str, ...] = ()  # of all the models in the file


def read_settings(path: Path, model_name: str) -> FileSettings:
    entries = read_entries(path)
    own, common = (_checked(path, entries.get(name.casefold())) for name in (model_name, EVERY_MODEL))
    extra_params = merged(own.pop("extra_params", {}), common.get("extra_params", {}))
    names = tuple(entry["name"] for key, entry in entries.items() if key != EVERY_MODEL)
    return FileSettings(own, extra_params, model_name.casefold() in entries, names)


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = under | over
    for key in under.keys() & over.keys():
        if isinstance(under[key], dict) and isinstance(over[key], dict):
            both[key] = merged(under[key], over[key])
    return both


def read_entries(path: Path) -> dict[str, dict[str, Any]]:
    """By folded name. Of two entries for one model, the later holds."""
    document = _parse(path)
    if not isinstance(document, list):
        raise BadInput(f"{path} must be a YAML list, with each entry starting '- name: MODEL'.")
    entries = {}
    for number, item in enumerate(document, 1):
        entry = {_spelling(key): value for key, value in item.items()} if isinstance(item, dict) else {}
        if not isinstance(entry.get("name"), str):
            raise BadInput(f"{path}: entry {number} has no name.")
        entry["name"] = entry["name"].strip()
        entries[entry["name"].casefold()] = entry
    return entries


def _parse(path: Path) -> object:
    import yaml

    try:
        return yaml.safe_load(read_text(path))
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}, line {line}, is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _spelling(key: object) -> str:
    name = str(key).strip().lower().replace("-", "_")
    return _RENAMED.get(name, name)


def _checked(path: Path, entry: dict[str, Any] | None) -> dict[str, Any]:
    if entry is None:
        return {}
    where = f"{path}, entry {entry['name']}"
    known = (*_ModelEntry.__struct_fields__, *_IGNORED)
    for key in entry:
        if key not in known:
            hint = " It belongs under extra_params." if key in _MISPLACED else did_you_mean(key, known)
            raise BadInput(f"{where}: unknown key {key!r}.{hint}")
    if _is_too_large(entry):
        raise BadInput(f"{where} holds more than the limit of {MAX_VALUES:,} values.")
    given = {key: value for key, value in entry.items() if value is not None and key not in _IGNORED}
    given |= {key: given[key].strip().lower() for key in _KEYWORDS if isinstance(given.get(key), str)}
    try:
        # Through JSON, so that the values equal those that the manifest gives back.
        typed = msgspec.json.decode(msgspec.json.encode(given), type=_ModelEntry, strict=False)
    except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
        raise BadInput(f"{where}: {str(error).replace('`$.', '`')}.") from None
    return {key: getattr(typed, key) for key in given if key != "name"}


def _is_too_large(entry: object) -> bool:
    values = [entry]
    for value in values:
        if isinstance(value, dict | list | tuple):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MAX_VALUES:
            return True
    return False
