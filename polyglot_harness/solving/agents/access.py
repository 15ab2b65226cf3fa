"""What an agent may see of the user's machine: keys for models, and the programs that it is made of."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from polyglot_harness.credentials import remember
from polyglot_harness.errors import BadInput
from polyglot_harness.sandbox.installation import installation
from polyglot_harness.settings import Agent
from polyglot_harness.userfiles import user_path

_PASSED_ON = re.compile(
    r"PATH|(HTTPS?|NO|ALL)_PROXY|SSL_CERT_\w+|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|\w+_(API_KEY|API_BASE|BASE_URL|API_VERSION)|(ANTHROPIC|AZURE|OPENAI|OPENROUTER|VERTEXAI)_\w+",
    re.IGNORECASE,
)
_BEHIND_GATEWAY = re.compile("PATH")


def check_access(agent: Agent) -> None:
    for name in agent.env:
        if name not in os.environ:
            raise BadInput(f"--agent-env {name} names a variable that is not set.")
    for path in agent.read:
        if not Path(path).exists():
            raise BadInput(f"--agent-read {path} does not exist.")


def environment(agent: Agent) -> dict[str, str]:
    """Values that may be secret, whatever their names, are masked from now on."""
    wanted = _BEHIND_GATEWAY if agent.gateway else _PASSED_ON
    passed = {name: value for name, value in os.environ.items() if wanted.fullmatch(name)}
    for login in re.findall(r"(?<=://)[^/@\s]+@", " ".join(passed.values())):
        remember(login)
    for name in agent.env:
        passed[name] = os.environ[name]
        remember(passed[name])
    return passed


def readable_paths(agent: Agent, words: Iterable[str]) -> list[Path]:
    """The installations of the programs among the words, the files that they name in full, and --agent-read."""
    paths = [Path(path) for path in agent.read]
    for word in words:
        if word.startswith(("/", "~/")) and os.path.isfile(named := user_path(word)):  # noqa: PTH113
            paths += _parts(named)
        elif "/" not in word and (program := shutil.which(word)):
            paths += _parts(Path(program))
    return [path for path in dict.fromkeys(paths) if path.exists()]


def _parts(file: Path, depth: int = 0) -> Iterator[Path]:
    """The file and, for a program, what it needs beside it, through its links and its #! line."""
    yield file
    if depth > 8 or not os.access(file, os.X_OK):
        return
    packages = [parent for parent in file.parents if parent.name == "node_modules"]
    if packages:
        yield packages[-1]
    elif file.parent.name in ("bin", "shims"):
        yield from installation(file.parent)
    if file.is_symlink():
        yield from _parts(Path(os.path.normpath(file.parent / file.readlink())), depth + 1)
    elif file.is_file() and os.access(file, os.R_OK):
        with file.open("rb") as stream:
            first_line = stream.readline(512).decode(errors="replace")
        interpreters = first_line[2:].split() if first_line.startswith("#!") else []
        if interpreters and (file.parent.parent / "pyvenv.cfg").exists():
            # Where the path is long or has a space, pip and uv start Python through sh.
            interpreters.append(str(file.with_name("python")))
        for word in interpreters:
            if interpreter := shutil.which(word):
                yield from _parts(Path(interpreter), depth + 1)
