"""Running git. GitPython reads a clone's state, but it cannot run git without the user's environment."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from polyglot_harness.credentials import without_userinfo
from polyglot_harness.errors import BadInput, last_line

URL = re.compile(r"[a-z+]+://|\w[\w.-]*@[\w.-]+:")
# A hook or a CI job may have set these, and they would point git at the user's own repository.
_REDIRECTING = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|\w*OBJECT_DIRECTOR\w+)")


def run_git(
    *words: str | Path, env: dict[str, str] | None = None, inherit: bool = True, given: bytes = b"", **options: Any
) -> subprocess.CompletedProcess[bytes]:
    inherited = {n: v for n, v in os.environ.items() if n == "PATH" or (inherit and not _REDIRECTING.fullmatch(n))}
    env = {**inherited, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(env or {})}
    try:
        return subprocess.run(["git", *words], env=env, input=given, capture_output=True, **options)
    except FileNotFoundError:
        raise BadInput("Exercises and tasks from a repository need git. Install it.") from None


def cause_of(done: subprocess.CompletedProcess[bytes]) -> str:
    said = done.stderr.decode(errors="replace")
    return without_userinfo(match[1] if (match := re.search(r"fatal: (.*)", said)) else last_line(said)).rstrip(".")


def clone(url: str, path: Path, notify: Callable[[str], None], commit: str | None = None) -> Path:
    def steps(target: Path) -> list[list[str]]:
        return [["clone", url, str(target)], *([["-C", str(target), "checkout", commit]] if commit else [])]

    notify(f"Cloning the exercises into {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Cloned aside, so that an interrupted clone is never taken for a smaller set.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".clone-") as aside:
        for step in steps(Path(aside, path.name)):
            if (done := run_git(*step)).returncode:
                by_hand = without_userinfo(" && ".join(shlex.join(["git", *each]) for each in steps(path)))
                raise BadInput(f"Cannot clone the exercises ({cause_of(done)}). Get them with: {by_hand}")
        return Path(aside, path.name).rename(path)


def revision(directory: Path, digits: int = 40, *, search_parents: bool = False) -> str | None:
    """HEAD, with `-dirty` for uncommitted changes. None outside a repository, or without git."""
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # or the import fails where git is missing
    import git

    try:
        with git.Repo(directory, search_parent_directories=search_parents) as repo:
            # Without this, looking for changes rewrites the index, and a set is never written.
            with repo.git.custom_environment(GIT_OPTIONAL_LOCKS="0"):
                changes = repo.git.status("--porcelain", "--untracked-files=no")
            return f"{repo.head.commit.hexsha[:digits]}{'-dirty' if changes else ''}"
    except (git.GitError, ValueError):
        return None
