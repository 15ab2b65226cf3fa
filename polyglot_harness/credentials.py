"""Keep keys out of everything that is saved or shown."""

import os
import re

MASK = "[hidden]"
_SECRET_NAME = re.compile(r"(?:^|[_-])(?:api)?(?:key|token|secret|password|credentials?|authorization)(?:$|[_-])", re.I)
# Local servers take placeholders such as "none" or "ollama", and masking those would garble ordinary text.
_SHORTEST_SECRET = 12
_remembered: set[str] = set()


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def remember(secret: str) -> None:
    """Mask a key that is not in the environment."""
    _remembered.add(secret)


def without_userinfo(text: str) -> str:
    """Drop the name and password from any URL in the text."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


def mask(text: str) -> str:
    secrets = _remembered | {os.environ.get(name, "") for name in os.environ if is_secret_name(name)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return text
