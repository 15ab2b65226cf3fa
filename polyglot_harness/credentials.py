"""Keep keys out of everything that is saved or shown."""

import os
import re
from pathlib import Path

MASK = "[hidden]"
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


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def holds_credentials(path: Path | str) -> bool:
    """Most such files are told by name. The rest are read, so give a path that can be opened."""
    if _MAYBE_CREDENTIAL_FILE.search(str(path)) and Path(path).is_file():
        return bool(_CREDENTIAL.search(Path(path).read_bytes()))
    return bool(_CREDENTIAL_FILE.search(str(path)))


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
