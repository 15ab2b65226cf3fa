"""Part the credentials in a model's parameters from the rest, which may be saved."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from polyglot_harness.credentials import is_secret_name, remember

_SECRET_HEADER = re.compile(r"(?:^|[_-])(?:auth|cookie)(?:$|[_-])", re.I)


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
