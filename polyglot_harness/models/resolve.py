"""Make one model's settings from a settings file and the options."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.models.redaction import public_url, split_secrets
from polyglot_harness.models.settings_file import read_settings
from polyglot_harness.settings import ModelSettings

# These extra_params are settings of their own, so that an option overrides them and the checks see them.
_LIFTED = {
    "temperature": "temperature",
    "max_tokens": "max_tokens",
    "num_ctx": "num_ctx",
    "reasoning_effort": "reasoning_effort",
    "base_url": "api_base",
    "api_base": "api_base",
    "timeout": "request_timeout",
}
_PRICES = {"input_cost_per_token": "input_price", "output_cost_per_token": "output_price"}
# The harness does these itself.
_OVERRULED = ("stream", "stream_options", "num_retries", "max_retries", "drop_params")
_NUMERIC = ("top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty", "repetition_penalty")
_EFFORTS = ("none", "disable", "default", "minimal", "low", "medium", "high", "xhigh", "max")
_TOKEN_COUNT = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([km]?)")
_LONGEST_TIMEOUT = 86_400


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
    found = read_settings(path, model_name)
    changes = dict(found.values)
    extra = {key: value for key, value in found.extra_params.items() if key not in _OVERRULED}
    if isinstance(found.extra_params.get("stream"), bool):
        changes.setdefault("streaming", found.extra_params["stream"])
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
        if key in _NUMERIC and isinstance(value, str):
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
            return _effort(text.lower(), source)
        case "max_tokens" | "num_ctx":
            return _token_count(text, source, least=1)
        case "thinking_tokens":
            return _token_count(text, source, least=0)
        case "request_timeout":
            return _number(text, source, least=0.001, most=_LONGEST_TIMEOUT)
        case _:
            return _number(text, source, least=0, most=1e6)


def _url(text: str, source: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise BadInput(f"{source} must be a URL, such as http://localhost:8080/v1.")
    return text


def _effort(text: str, source: str) -> str:
    if text not in _EFFORTS:
        raise BadInput(f"{source} must be one of {', '.join(_EFFORTS)}, not {text!r}.{did_you_mean(text, _EFFORTS)}")
    return text


def _token_count(text: str, source: str, least: int) -> int:
    match = _TOKEN_COUNT.fullmatch(text.lower())
    count = float(match[1]) * {"": 1, "k": 1024, "m": 1024**2}[match[2]] if match else -1
    # 8.192 is more likely eight thousand than eight.
    if not match or count < least or (not match[2] and "." in text):
        raise BadInput(f"{source} must be a count of {least} or more, such as 8192 or 8k, not {text!r}.")
    return int(count)


def _number(text: str, source: str, least: float, most: float) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise BadInput(f"{source} must be a number from {least:g} to {most:,.0f}, not {text!r}.")
    return number
