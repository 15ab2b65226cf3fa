"""The user's set-up for an agent: instruction files, skills and settings, laid over its workspace and its home.

A run keeps them in its settings as texts by `files/PATH` and `home/PATH`. A binary file is a NUL and then base64.
"""

import base64
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from polyglot_harness.credentials import MASK, holds_credentials, is_secret_name, mask
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.settings import Agent
from polyglot_harness.solving.agents.presets import PRESETS

FILES_PREFIX, HOME_PREFIX = "files/", "home/"
MOST_FILES, MOST_BYTES = 2_000, 20_000_000
_NOT_SET_UP = (".git", "__pycache__", ".DS_Store")
_NAMES = "|".join(re.escape(name) for preset in PRESETS.values() for name in preset.instructions)
_OTHER_AGENTS = r"GEMINI\.md|CONVENTIONS\.md|copilot-instructions\.md|\.cursorrules"
_INSTRUCTIONS = re.compile(rf"(^|/)({_NAMES}|{_OTHER_AGENTS}|SKILL\.md|\.\w+/rules/.*\.mdc?)$", re.IGNORECASE)
_SETTINGS = (".gemini/", ".cursor/", *(name for preset in PRESETS.values() for name in preset.settings))
_CONFIGURATION = (".json", ".jsonc", ".toml", ".yml", ".yaml")
_ASSIGNMENT = re.compile(r"""\b([\w-]{1,80})(["']?\s*[=:]\s*["']?(?:Bearer )?)(?=[\w./+=~-]*\d)([\w./+=~-]{12,})""")
_FRONT_MATTER = re.compile(r"\A---\s*\n.*?\n---\s*\n", re.DOTALL)  # a skill's is shown whether or not it is used


def read_folder(folder: Path, flag: str, notify: Callable[[str], None]) -> dict[str, str]:
    if not folder.is_dir():
        raise BadInput(f"{flag} {folder} is not a directory.")
    texts, size = {}, 0
    for count, path in enumerate(_walk(folder)):
        size += path.stat().st_size
        if count >= MOST_FILES or size > MOST_BYTES:
            limit = f"{MOST_FILES:,} files, or {MOST_BYTES:,} bytes"
            raise BadInput(f"{flag} {folder} is past the limit for a set-up: {limit}.")
        if holds_credentials(path):
            notify(f"{path} holds credentials, so the agent does not get it.")
        else:
            texts[path.relative_to(folder).as_posix()] = text = _stored(path)
            if MASK in text:
                notify(f"{path} holds a key, which the agent does not get.")
    return dict(sorted(texts.items()))


def _walk(folder: Path) -> Iterator[Path]:
    """Links are followed, since skills are often linked in, and CLAUDE.md to AGENTS.md."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        above = {path.resolve() for path in (Path(parent), *Path(parent).parents)}
        folders[:] = [name for name in folders if name not in _NOT_SET_UP and Path(parent, name).resolve() not in above]
        yield from (path for name in names if name not in _NOT_SET_UP and (path := Path(parent, name)).is_file())


def _stored(path: Path) -> str:
    data = path.read_bytes()
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode("utf-8-sig").replace("\r\n", "\n")):
            return mask(_without_keys(text) if path.suffix in _CONFIGURATION else text)
    return f"\0{base64.b64encode(data).decode()}"


def _without_keys(text: str) -> str:
    with suppress(ValueError):  # in JSON the whole entry goes, or a masked key would win over the gateway's
        kept = json.loads(text, object_hook=lambda entries: dict(filterfalse(_is_private, entries.items())))
        text = text if kept == json.loads(text) else json.dumps(kept, indent=2)
    return _ASSIGNMENT.sub(lambda match: f"{match[1]}{match[2]}{MASK}" if _names_a_key(match[1]) else match[0], text)


def _is_private(entry: tuple[str, Any]) -> bool:
    return isinstance(entry[1], str) and entry[0].endswith(("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "apiKeyHelper"))


def _names_a_key(name: str) -> bool:
    return is_secret_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)) and not re.search("env_|_env", name)


def for_workspace(agent: Agent, names: Iterable[str]) -> dict[str, str | bytes | None]:
    """`names` are the task's own files. None takes one away."""
    found = (name for name in names if _INSTRUCTIONS.search(name) or any(f"/{x}" in f"/{name}" for x in _SETTINGS))
    own = () if agent.repo_setup else found
    return {**dict.fromkeys(own), **files_under(FILES_PREFIX, agent)}


def files_under(prefix: str, agent: Agent) -> dict[str, str | bytes]:
    texts = {name.removeprefix(prefix): text for name, text in agent.setup.items() if name.startswith(prefix)}
    return {name: base64.b64decode(text[1:]) if text.startswith("\0") else text for name, text in texts.items()}


def identifying_lines(agent: Agent, exercise: Exercise, names: Iterable[str]) -> dict[str, list[str]]:
    """For each instruction file and skill, a few lines that tell it from the others and from the task."""
    own = [name for name in names if agent.repo_setup and _INSTRUCTIONS.search(name)]
    texts = {name: text for name, text in agent.setup.items() if _INSTRUCTIONS.search(name)}
    texts |= {f"repository/{name}": exercise.text(name) for name in own if FILES_PREFIX + name not in agent.setup}
    bodies = {name: _FRONT_MATTER.sub("", text) for name, text in texts.items()}
    lines = {name: {line.strip() for line in body.splitlines()} - {""} for name, body in bodies.items()}
    holders, task = Counter(line for each in lines.values() for line in each), exercise.instructions()
    for name, each in lines.items():
        each = {line for line in each if holders[line] == 1 and line not in task} or each
        lines[name] = {line for line in each if len(line) >= min(24, max(map(len, each)))}
    return {name: sorted(each, key=lambda line: (-len(line), line))[:5] for name, each in lines.items() if each}
