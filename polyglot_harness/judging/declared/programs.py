"""What a user's or a set's shell command may read, and what to say when that is not enough."""

import os
import re
import shlex
import shutil
from pathlib import Path

from polyglot_harness.sandbox import Sandbox
from polyglot_harness.sandbox.installation import installation
from polyglot_harness.userfiles import user_path

_NOT_FOUND = re.compile(r"^\S*(?:sh|env): (?:(?:line )?\d+: )?(?:exec: )?(\S+?): .*(?:not found|No such file)", re.M)
_DURATION = re.compile(r"\b\d+(?:\.\d+ ?s(?:ec(?:onds)?)?| ?ms)\b|(?<= in )(?:\d+m )?\d+s\b|(?<=duration_ms)[: \d.]+")


def words_of(command: str) -> list[str]:
    return re.findall(r"[\w./+~-]+", command)


def readable_for(words: list[str]) -> list[Path]:
    """The installations of the programs on the user's PATH or among the words, and whatever POLYGLOT_READABLE adds."""
    folders = [Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    programs = [shutil.which(word) for word in words]
    programs += [str(folder / "python") for folder in folders if (folder.parent / "pyvenv.cfg").exists()]
    # A program is often a link into its real installation.
    folders += [Path(program).resolve().parent for program in programs if program and Path(program).is_absolute()]
    paths = [path for folder in folders for path in installation(folder)]
    paths += [user_path(each).resolve() for each in os.environ.get("POLYGLOT_READABLE", "").split(os.pathsep) if each]
    return sorted({path for path in paths if os.access(path, os.R_OK)})


def missing_program(output: str) -> str | None:
    """The program that a shell says it could not find."""
    return match[1].strip("'\u2018\u2019") if (match := _NOT_FOUND.search(output)) else None


def why_missing(word: str, sandbox: Sandbox) -> str:
    """Why a command in the sandbox did not find this program or file, and what to do about it."""
    path = Path(shutil.which(word) or user_path(word))
    if not os.path.isfile(path):  # noqa: PTH113 - pathlib's raises for a name that is too long
        return f"{word} was not found. Install it, or put its folder on PATH."
    if word.startswith("~") or not path.is_absolute():
        return f"{word} was not found: tests run in a copy of the task, with another HOME. Write {path.resolve()}."
    needed = _interpreter(path) or path.resolve()
    folder = needed.parents[1] if needed.parent.name == "bin" else needed.parent
    # A folder that holds the answers or the user's keys must stay hidden, so name the file alone.
    shown = needed if any(private.is_relative_to(folder) for private in (*sandbox.hidden, Path.home())) else folder
    return f"{needed} exists, but the sandbox hides it. Show it by setting POLYGLOT_READABLE={shlex.quote(str(shown))}."


def _interpreter(program: Path) -> Path | None:
    """The one that a script names, unless it is among the system's programs, which are always readable."""
    if not os.access(program, os.R_OK | os.X_OK):
        return None
    with program.open("rb") as stream:
        named = re.match(rb"#! *(/(?!usr/|bin/)\S+)", stream.readline(512))
    return path if named and (path := Path(os.fsdecode(named[1]))).exists() else None


def without_durations(text: str) -> str:
    return _DURATION.sub("<time>", text)
