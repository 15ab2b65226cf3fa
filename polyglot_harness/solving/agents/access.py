"""What an agent gets of the user's machine: variables, a key or a token, and the programs that it is made of."""

import hmac
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from polyglot_harness.credentials import is_secret_name, remember
from polyglot_harness.errors import BadInput
from polyglot_harness.sandbox import installation
from polyglot_harness.settings import Agent
from polyglot_harness.solving.agents.presets import PRESETS, preset_name
from polyglot_harness.userfiles import cache_dir, user_path

_WITHOUT_GATEWAY = re.compile(
    r"(HTTPS?|NO|ALL)_PROXY|SSL_CERT_\w+|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|\w+_(API_KEY|API_BASE|BASE_URL|API_VERSION)|(ANTHROPIC|AZURE|OPENAI|OPENROUTER|VERTEXAI)_\w+",
    re.IGNORECASE,
)
_SYSTEM_PATH = ("", "/bin", "/usr/bin", "/usr/local/bin")
_PLACEHOLDER = re.compile(r"""(["']?)\{(prompt_file|files)\}\1""")
_FIRST_WORD = re.compile(r"\A[\w.+-]+(?=\s|\Z)")


def check_access(agent: Agent) -> None:
    for name in agent.env:
        if name not in os.environ:
            raise BadInput(f"--agent-env {name} names a variable that is not set.")
    for path in agent.read:
        if not Path(path).exists():
            raise BadInput(f"--agent-read {path} does not exist.")
    if (preset := preset_name(agent)) in PRESETS and not shutil.which(preset):
        raise BadInput(f"{preset} is not installed. Install it with: {PRESETS[preset].install}")


def environment(agent: Agent, toolchain: Mapping[str, str]) -> dict[str, str]:
    """Values that may be secret, whatever their names, are masked from now on."""
    offered = {} if agent.gateway else dict(os.environ)
    passed = {name: value for name, value in offered.items() if _WITHOUT_GATEWAY.fullmatch(name)}
    keys = [value for name, value in passed.items() if is_secret_name(name)]
    own = {name: os.environ[name] for name in agent.env}
    for secret in (*keys, *own.values(), *re.findall(r"(?<=://)[^/@\s]+@", " ".join(passed.values()))):
        remember(secret)
    # The system's folders stay where the user has them, or an old Node there would run the agent.
    folders = [folder for folder in toolchain.get("PATH", "").split(os.pathsep) if folder not in _SYSTEM_PATH]
    return {**toolchain, **passed, **own, "PATH": os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)])}


def token(identity: str) -> str:
    """For one exercise's gateway. It is the same on each of this user's runs, and nobody else can work it out."""
    path = cache_dir() / "gateway-secret"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(os.urandom(32))
            os.link(draft.name, path)
    return f"sk-gateway-{hmac.digest(path.read_bytes(), identity.encode(), 'sha256').hex()[:32]}"


def shell_line(command: str, prompt_file: Path, files: Sequence[str], own_first_word: bool) -> list[str]:
    # Quotes that the user put around a placeholder give way to ours.
    filled = _PLACEHOLDER.sub(lambda match: shlex.join(files if match[2] == "files" else [str(prompt_file)]), command)
    if own_first_word:  # the toolchain comes first on the agent's PATH, but `python agent.py` means the user's Python
        filled = _FIRST_WORD.sub(lambda word: shlex.quote(shutil.which(word[0]) or word[0]), filled)
    return ["/bin/sh", "-c", filled]


def readable_paths(agent: Agent, command: str) -> list[Path]:
    """The installations of the programs that the command names, the files that it names in full, and --agent-read."""
    paths = [Path(path) for path in agent.read]
    for word in _words(command):
        if word.startswith(("/", "~/")) and os.path.isfile(named := user_path(word)):  # noqa: PTH113
            paths += _parts(named)
        elif "/" not in word and (program := shutil.which(word)):
            paths += _parts(Path(program))
    return [path for path in dict.fromkeys(paths) if path.exists()]


def _words(command: str) -> Iterable[str]:
    with suppress(ValueError):  # a here-document may hold a lone quote
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        return list(lexer)
    return command.split()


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
