"""Make one model's settings from its name, a settings file and the options."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from polyglot_harness.errors import BadInput
from polyglot_harness.models.settings_file import public_url, read_settings, split_secrets
from polyglot_harness.settings import ModelSettings

# aider's short names, so that its commands carry over.
_ALIASES = {
    "sonnet": "claude-sonnet-4-6",
    "haiku": "claude-haiku-4-5",
    "opus": "claude-opus-4-7",
    "4": "gpt-4-0613",
    "4o": "gpt-4o",
    "4-turbo": "gpt-4-1106-preview",
    **dict.fromkeys(("3", "35turbo", "35-turbo"), "gpt-3.5-turbo"),
    "deepseek": "deepseek/deepseek-v4-flash",
    "r1": "deepseek/deepseek-reasoner",
    "flash": "gemini/gemini-flash-latest",
    "flash-lite": "gemini/gemini-2.5-flash-lite",
    "gemini": "gemini/gemini-3.1-pro-preview",
    "gemini-2.5-pro": "gemini/gemini-2.5-pro",
}
_RETIRED = ("gemini-3-pro-preview", "gemini-exp", "grok3", "quasar", "optimus")  # litellm no longer lists their models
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
_LONGEST_TIMEOUT = 86_400


def full_name(name: str) -> str:
    return _ALIASES.get(name.lower(), name)


def new_model(name: str) -> ModelSettings:
    """The defaults for a model that a run has not used before."""
    if name.lower() in _RETIRED:
        raise BadInput(f"The model that aider calls {name} is retired. Give a current model's full name.")
    name = full_name(name)
    return ModelSettings(name=name, temperature=None if _KEEPS_ITS_TEMPERATURE.search(name) else 0.0)


def resolve_model(base: ModelSettings, settings_file: Path | None, **flags: Any) -> ModelSettings:
    """`base`, then what the file says about it, then the flags that are not None."""
    changes = _from_file(settings_file, base.name) if settings_file else {}
    for name, value in flags.items():
        if value is not None:
            changes[name] = _parsed(name, value, f"--{name.replace('_', '-')}")
    if url := changes.get("api_base"):
        changes["api_base"] = public_url(url)
        if flags.get("api_base") and changes["api_base"] != url:
            raise BadInput("--api-base holds a credential. Put that URL in a settings file, as extra_params.api_base.")
    model = replace(base, **changes)
    if (model.input_price is None) != (model.output_price is None):
        raise BadInput("Give both --input-price and --output-price, or neither.")
    return model


def _from_file(path: Path, model_name: str) -> dict[str, Any]:
    changes = read_settings(path, model_name)
    if isinstance(stream := changes["extra_params"].get("stream"), bool):
        changes.setdefault("streaming", stream)
    extra = {key: value for key, value in changes["extra_params"].items() if key not in _OVERRULED}
    match changes.pop("use_temperature", None):
        case bool(wanted):
            changes["temperature"] = 0.0 if wanted else None
        case float(temperature):
            changes["temperature"] = _parsed("temperature", temperature, f"{path}: use_temperature")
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
            return _url(text, source)
        case "reasoning_effort":
            if text.lower() in _EFFORTS:
                return text.lower()
            raise BadInput(f"{source} must be one of {', '.join(_EFFORTS)}, not {text!r}.")
        case "max_tokens" | "num_ctx" | "thinking_tokens":
            return _token_count(text, source, least=int(name != "thinking_tokens"))
        case "request_timeout":
            return _number(text, source, least=0.001, most=_LONGEST_TIMEOUT)
        case _:
            return _number(text, source, least=0, most=1e6)


def _url(text: str, source: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text
    raise BadInput(f"{source} must be a URL, such as http://localhost:8080/v1.")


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
