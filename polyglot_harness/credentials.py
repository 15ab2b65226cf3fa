"""Keep keys out of everything that is saved or shown."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from polyglot_harness.errors import LastingError

MASK = "[hidden]"
_MARKER = re.compile(r"\[hidden:[0-9a-f]{8}\]")
_SECRET_NAME = re.compile(r"(?:^|[_-])(?:api)?(?:key|token|secret|password|credentials?|authorization)(?:$|[_-])", re.I)
# Local servers take placeholders such as "none" or "ollama", and masking those would garble ordinary text.
_SHORTEST_SECRET = 12
_remembered: set[str] = set()
_CREDENTIAL_FILE = re.compile(
    r"(^|/)(\.env(?!.*\.(example|sample|template|dist)$)([._-][^/]*)?|[^/]+\.env|\.envrc|[._]netrc|\.pypirc|\.pgpass"
    r"|\.?(git-)?credentials(\.(json|toml|ya?ml))?|(auth|oauth_creds)\.json|secrets\.(json|toml|ya?ml)"
    r"|id_(rsa|dsa|ecdsa|ed25519))$|(^|/)\.(aws|azure|gnupg|kube|ssh)/[^/]+$",
    re.IGNORECASE,
)
# These are mostly harmless, and a build may need them.
_MAYBE_CREDENTIAL_FILE = re.compile(r"\.(npmrc|yarnrc(\.yml)?|aider\..*\.yml|pem|key)$|service.?account.*\.json$")
_CREDENTIAL = re.compile(rb"(?i)PRIVATE KEY-|(_auth|authtoken|_password|api[_-]key)\s*[=:]")


@cache  # each line of a history is checked against the whole environment
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def holds_credentials(path: Path | str) -> bool:
    """Most such files are told by name. The rest are read, so give a path that can be opened."""
    if _MAYBE_CREDENTIAL_FILE.search(str(path)) and Path(path).is_file():
        return bool(_CREDENTIAL.search(Path(path).read_bytes()))
    return bool(_CREDENTIAL_FILE.search(str(path)))


def remember(secret: str) -> None:
    """Name a key that is in use, wherever it came from."""
    _remembered.add(secret)


def without_userinfo(text: str) -> str:
    """Drop the name and password from any URL in the text."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


def mask(text: str) -> str:
    """For what people read: anything that may be a secret goes, for good."""
    for secret in _secrets(is_secret_name):
        text = text.replace(secret, MASK)
    return text


def hide(text: str) -> str:
    """For code and replies that are used again: only keys that a solver may have seen go, and `reveal` undoes it."""
    for secret in _secrets(lambda name: name.endswith("_API_KEY")):
        text = text.replace(secret, _marker(secret))
    return text


def reveal(text: str) -> str:
    for secret in _secrets(is_secret_name) if _MARKER.search(text) else ():
        text = text.replace(_marker(secret), secret)
    if _MARKER.search(text):
        raise LastingError("The stored work held a key, which was hidden. Set that key again to use the work.")
    return text


def _marker(secret: str) -> str:
    return f"[hidden:{hashlib.sha256(os.fsencode(secret)).hexdigest()[:8]}]"


def _secrets(is_wanted: Callable[[str], bool]) -> list[str]:
    """The longest first, since one may hold another."""
    secrets = _remembered | {os.environ.get(name, "") for name in os.environ if is_wanted(name)}
    return sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
