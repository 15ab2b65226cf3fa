"""What an agent may see of the user's machine: keys for models, and the programs that it is made of."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from polyglot_harness.settings import Settings

_PASSED_ON = re.compile(
    r"PATH|(HTTPS?|NO|ALL)_PROXY|SSL_CERT_\w+|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|\w+_(API_KEY|API_BASE|BASE_URL|API_VERSION)|(ANTHROPIC|AZURE|OPENAI|OPENROUTER|VERTEXAI)_\w+",
    re.IGNORECASE,
)


def environment(settings: Settings) -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name) or name in settings.agent_env
    }


def readable_paths(settings: Settings, words: Iterable[str]) -> list[Path]:
    """The installations of the programs among the words, the files that they name in full, and --agent-read."""
    paths = [Path(path) for path in settings.agent_read]
    for word in words:
        if word.startswith(("/", "~/")) and os.path.isfile(named := Path(word).expanduser()):  # noqa: PTH113
            paths += _installation(named)
        elif "/" not in word and (program := shutil.which(word)):
            paths += _installation(Path(program))
    return [path for path in dict.fromkeys(paths) if path.exists()]


def _installation(file: Path, depth: int = 0) -> Iterator[Path]:
    """The file and, for a program, what it needs beside it, through its links and its #! line."""
    yield file
    if depth > 8 or not os.access(file, os.X_OK):
        return
    packages = [parent for parent in file.parents if parent.name == "node_modules"]
    if packages:
        yield packages[-1]
    elif file.parent.name in ("bin", "shims") and not _holds_user_files(prefix := file.parent.parent):
        yield prefix
    if file.is_symlink():
        yield from _installation(Path(os.path.normpath(file.parent / file.readlink())), depth + 1)
    elif file.is_file() and os.access(file, os.R_OK):
        with file.open("rb") as stream:
            first_line = stream.readline(512).decode(errors="replace")
        for word in first_line[2:].split() if first_line.startswith("#!") else ():
            if interpreter := shutil.which(word):
                yield from _installation(Path(interpreter), depth + 1)


def _holds_user_files(prefix: Path) -> bool:
    """As the parents of ~/bin, ~/.local/bin and a checkout's bin do."""
    return any(place.is_relative_to(prefix) for place in (Path.home(), Path.home() / ".local", Path.cwd()))
