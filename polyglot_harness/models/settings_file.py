"""Make a model's settings from its name, a file in aider's format and the options, and keep credentials out of them."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from polyglot_harness.credentials import is_secret_name, remember
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.settings import ModelSettings
from polyglot_harness.userfiles import read_text

EVERY_MODEL = "aider/extra_params"
MAX_VALUES = 10_000  # in one entry; a few lines of YAML aliases can stand for billions
_KEYS = """name edit_format editor_model_name editor_edit_format use_temperature use_system_prompt system_prompt_prefix
examples_as_sys_msg reminder lazy overeager cache_control streaming reasoning_tag extra_params"""
_KEYWORDS = ("edit_format", "editor_edit_format", "reminder")
_MISPLACED = ("max_tokens", "num_ctx", "top_p", "top_k", "api_base", "api_key", "reasoning_effort", "extra_body")
_IGNORED = ("weak_model_name", "use_repo_map", "send_undo_reply", "caches_by_default", "accepts_settings")
_SECRET_HEADER = re.compile(r"(?:^|[_-])(?:auth|cookie)(?:$|[_-])", re.I)
_SHORT_NAMES = tomllib.loads(Path(__file__).with_name("short_names.toml").read_text())
# Google advises against a low temperature from Gemini 3 on: the model may loop.
_KEEPS_ITS_TEMPERATURE = re.compile(r"gemini-([3-9]|(pro|flash|flash-lite)-latest)", re.I)
# These extra_params are settings of their own, so that an option overrides them and the checks see them.
_LIFTED = {"base_url": "api_base", "timeout": "request_timeout"} | {
    name: name for name in ("temperature", "max_tokens", "num_ctx", "reasoning_effort", "api_base")
}
_PRICES = {"input_cost_per_token": "input_price", "output_cost_per_token": "output_price"}
# The harness does these itself.
_OVERRULED = ("stream", "stream_options", "num_retries", "max_retries", "drop_params")
_NUMERIC = ("top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty", "repetition_penalty")
_EFFORTS = ("none", "disable", "default", "minimal", "low", "medium", "high", "xhigh", "max")
_TOKEN_COUNT = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([km]?)")


def full_name(name: str) -> str:
    return str(_SHORT_NAMES["current"].get(name.lower(), name))


def new_model(name: str) -> ModelSettings:
    """The defaults for a model that a run has not used before."""
    if name.lower() in _SHORT_NAMES["retired"]:
        raise BadInput(f"The model that aider calls {name} is retired. Give a current model's full name.")
    name = full_name(name)
    return ModelSettings(name=name, temperature=None if _KEEPS_ITS_TEMPERATURE.search(name) else 0.0)


def resolve_model(base: ModelSettings, settings_file: Path | None, **flags: Any) -> ModelSettings:
    """`base`, then what the file says about it, then the flags that are not None."""
    changes = _from_file(settings_file, base.name) if settings_file else {}
    given = {name: value for name, value in flags.items() if value is not None}
    changes |= {name: _parsed(name, value, f"--{name.replace('_', '-')}") for name, value in given.items()}
    if url := changes.get("api_base"):
        changes["api_base"] = public_url(url)
        if flags.get("api_base") and changes["api_base"] != url:
            raise BadInput("--api-base holds a credential. Put that URL in a settings file, as extra_params.api_base.")
    model = replace(base, **changes)
    if (model.input_price is None) != (model.output_price is None):
        raise BadInput("Give both --input-price and --output-price, or neither.")
    return model


def _from_file(path: Path, model_name: str) -> dict[str, Any]:
    changes = _read_settings(path, model_name)
    if isinstance(stream := changes["extra_params"].get("stream"), bool):
        changes.setdefault("streaming", stream)
    extra = {key: value for key, value in changes["extra_params"].items() if key not in _OVERRULED}
    if "use_temperature" in changes:
        text = str(changes.pop("use_temperature")).lower().replace("true", "0")
        changes["temperature"] = None if text == "false" else _parsed("temperature", text, f"{path}: use_temperature")
    for key, name in (_LIFTED | _PRICES).items():
        if (value := extra.pop(key, None)) is not None:
            value = _parsed(name, value, f"{path}: {key}")
            changes[name] = round(value * 1e6, 9) if key in _PRICES else value
    extra = _with_numbers(extra, path)
    return changes | {"extra_params": split_secrets(extra)[0], "settings_file": str(path.resolve())}


def _with_numbers(parameters: dict[str, Any], path: Path) -> dict[str, Any]:
    """YAML reads a number as text if it is quoted, or written as 5e-2."""
    parameters = dict(parameters)
    for key, value in parameters.items():
        if "_cost" in key and "token" in key:
            parameters[key] = _number(str(value), f"{path}: {key}", least=0, most=1)
        elif key in _NUMERIC and isinstance(value, str):
            number = _number(value, f"{path}: {key}", least=-2, most=2**53)
            parameters[key] = int(number) if number.is_integer() else number
        elif key in ("extra_body", "options") and isinstance(value, dict):
            parameters[key] = _with_numbers(value, path)
    return parameters


def _parsed(name: str, value: object, source: str) -> Any:
    """`source` is the option or the key, as an error names it."""
    text = str(value).strip()
    match name:
        case "streaming":
            return value
        case "api_base":
            with suppress(ValueError):
                if (url := urlsplit(text)).scheme in ("http", "https") and url.hostname and url.port != 0:
                    return text
            raise BadInput(f"{source} must be a URL, such as http://localhost:8080/v1.")
        case "reasoning_effort":
            if text.lower() in _EFFORTS:
                return text.lower()
            raise BadInput(f"{source} must be one of {', '.join(_EFFORTS)}, not {text!r}.")
        case "max_tokens" | "num_ctx" | "thinking_tokens":
            return _token_count(text, source, least=int(name != "thinking_tokens"))
        case "request_timeout":
            return _number(text, source, least=0.001, most=86_400)
    return _number(text, source, least=0, most=1e6)


def _token_count(text: str, source: str, least: int) -> int:
    match = _TOKEN_COUNT.fullmatch(text.lower())
    count = float(match[1]) * {"": 1, "k": 1024, "m": 1024**2}[match[2]] if match else -1
    # 8.192 is more likely eight thousand than eight.
    if not match or count < least or (not match[2] and "." in text):
        raise BadInput(f"{source} must be a count of {least} or more, such as 8192 or 8k, not {text!r}.")
    return int(count)


def _number(text: str, source: str, least: float, most: float) -> float:
    with suppress(ValueError):
        if least <= float(text) <= most:
            return float(text)
    raise BadInput(f"{source} must be a number from {least:g} to {most:,.0f}, not {text!r}.")


def _read_settings(path: Path, model_name: str) -> dict[str, Any]:
    """The keys that the file sets for one model. `extra_params` is always there, and may hold credentials."""
    entries = read_entries(path)
    own, common = (_checked(path, entries.get(name.casefold())) for name in (model_name, EVERY_MODEL))
    return own | {"extra_params": merged(own.get("extra_params", {}), common.get("extra_params", {}))}


def credentials_of(model: ModelSettings) -> dict[str, Any]:
    """They are in no manifest, so they come from the settings file each time."""
    path = Path(model.settings_file or "")
    extra = _read_settings(path, model.name)["extra_params"] if path.is_file() else {}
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
        spelt = {str(k).strip().lower().replace("-", "_"): item[k] for k in item} if isinstance(item, dict) else {}
        entry = {key.replace("remove_reasoning", "reasoning_tag"): value for key, value in spelt.items()}
        if not isinstance(entry.get("name"), str):
            raise BadInput(f"{path}: entry {number} has no name.")
        entry["name"] = entry["name"].strip()
        entries[entry["name"].casefold()] = entry
    return entries


def _checked(path: Path, entry: dict[str, Any] | None) -> dict[str, Any]:
    if entry is None:
        return {}
    where = f"{path}, entry {entry['name']}"
    known = (*_KEYS.split(), *_IGNORED)
    for key in entry:
        if key not in known:
            hint = " It belongs under extra_params." if key in _MISPLACED else did_you_mean(key, known)
            raise BadInput(f"{where}: unknown key {key!r}.{hint}")
    for value in (values := list[object]([entry])):
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        if len(values) > MAX_VALUES:
            raise BadInput(f"{where} holds more than the limit of {MAX_VALUES:,} values.")
    given = {key: value for key, value in entry.items() if value is not None and key not in _IGNORED}
    given |= {key: given[key].strip().lower() for key in _KEYWORDS if isinstance(given.get(key), str)}
    try:
        # Through JSON, so that the values equal those that the manifest gives back.
        typed = msgspec.json.decode(msgspec.json.encode(given), type=ModelSettings, strict=False)
    except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
        raise BadInput(f"{where}: {str(error).replace('`$.', '`')}.") from None
    return {key: getattr(typed, key, given[key]) for key in given if key != "name"}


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
