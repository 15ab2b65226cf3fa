"""Read a model settings file in aider's format, and part its credentials from the rest, which may be saved."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

import msgspec

from polyglot_harness.credentials import is_secret_name, remember
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.settings import ModelSettings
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


_KEYWORDS = ("edit_format", "editor_edit_format", "reminder")
_MISPLACED = ("max_tokens", "num_ctx", "top_p", "top_k", "api_base", "api_key", "reasoning_effort", "extra_body")
_IGNORED = ("weak_model_name", "use_repo_map", "send_undo_reply", "caches_by_default", "accepts_settings")
_SECRET_HEADER = re.compile(r"(?:^|[_-])(?:auth|cookie)(?:$|[_-])", re.I)


def read_settings(path: Path, model_name: str) -> dict[str, Any]:
    """The keys that the file sets for one model. `extra_params` is always there, and may hold credentials."""
    entries = read_entries(path)
    own, common = (_checked(path, entries.get(name.casefold())) for name in (model_name, EVERY_MODEL))
    return own | {"extra_params": merged(own.get("extra_params", {}), common.get("extra_params", {}))}


def credentials_of(model: ModelSettings) -> dict[str, Any]:
    """They are in no manifest, so they come from the settings file each time."""
    path = Path(model.settings_file or "")
    extra = read_settings(path, model.name)["extra_params"] if path.is_file() else {}
    url = str(extra.get("api_base") or extra.get("base_url") or "").strip()
    return split_secrets(extra)[1] | ({"api_base": url} if public_url(url) == model.api_base else {})


def file_warnings(model: ModelSettings) -> Iterator[str]:
    path = Path(model.settings_file or "")
    if model.settings_file and not path.is_file():
        yield f"{path} is gone. The run keeps the settings that came from it, but not its credentials."
    elif model.settings_file:
        names = {key: entry["name"] for key, entry in read_entries(path).items() if key != EVERY_MODEL}
        if names and model.name.casefold() not in names:
            yield f"{path} has no entry for {model.name}.{did_you_mean(model.name, names.values())}"


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    nested = (key for key in over if isinstance(under.get(key), dict) and isinstance(over[key], dict))
    return under | over | {key: merged(under[key], over[key]) for key in nested}


def read_entries(path: Path) -> dict[str, dict[str, Any]]:
    """By folded name. Of two entries for one model, the later holds."""
    import yaml

    try:
        document = yaml.safe_load(read_text(path))
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path}, line {line}, is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None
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


def _spelling(key: object) -> str:
    return str(key).strip().lower().replace("-", "_").replace("remove_reasoning", "reasoning_tag")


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


def split_secrets(parameters: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The public parameters and the secret ones. From now on the secret ones are masked."""
    public: dict[str, Any] = {}
    secret: dict[str, Any] = {}
    for key, value in parameters.items():
        if _is_secret(key, value):
            secret[key] = str(value) if isinstance(value, int) else value  # YAML reads a key of digits as a number
            _remember_all(value)
        elif isinstance(value, dict) and value:
            for side, part in zip((public, secret), split_secrets(value), strict=True):
                if part:
                    side[key] = part
        else:
            public[key] = value
    return public, secret


def public_url(url: str) -> str:
    """The URL less its user, password and secret query parameters, which are masked from now on."""
    parts = urlsplit(url)
    hidden = [value for name, value in parse_qsl(parts.query) if is_secret_name(name)]
    login, _, host = parts.netloc.rpartition("@")
    if not (hidden or login):
        return url
    for value in (*hidden, *login.split(":")):
        remember(value)
    return parts._replace(netloc=host, query="" if hidden else parts.query).geturl()


def _is_secret(key: str, value: object) -> bool:
    if isinstance(value, list):
        # Every item is split, so that all its secrets are masked.
        return bool([item for item in value if isinstance(item, dict) and split_secrets(item)[1]])
    # Many settings have "token" in their names: thinking_token_budget, input_cost_per_token.
    if "token" in key.lower() and (isinstance(value, int | float) or key.endswith("_per_token")):
        return False
    return not isinstance(value, bool | None) and (is_secret_name(key) or bool(_SECRET_HEADER.search(key)))


def _remember_all(value: object) -> None:
    if isinstance(value, dict):
        for item in value.values():
            _remember_all(item)
    elif isinstance(value, str | int):
        remember(str(value))
        remember(str(value).rpartition(" ")[2])  # of "Bearer KEY", an error quotes only KEY
