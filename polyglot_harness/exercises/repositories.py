"""The little that we ask of git."""

import os
import shlex
from pathlib import Path
from types import ModuleType

from polyglot_harness.credentials import without_userinfo
from polyglot_harness.errors import BadInput


def clone(url: str, destination: Path, commit: str | None, home: Path) -> None:
    """`home` is where the user should put a clone of their own if this one fails."""
    git = _gitpython()
    try:
        repo = git.Repo.clone_from(url, destination, env={"GIT_TERMINAL_PROMPT": "0"})
        if commit:
            repo.git.checkout(commit)
    except git.GitError as error:
        said = [line.strip(" '") for line in str(error).splitlines() if "fatal:" in line] or ["git did not run"]
        by_hand = shlex.join(["git", "clone", url, str(home)])
        if commit:
            by_hand += " && " + shlex.join(["git", "-C", str(home), "checkout", commit])
        cause = said[0].split("fatal: ")[-1]
        raise BadInput(without_userinfo(f"Cannot clone the exercises ({cause}). Get them with: {by_hand}")) from None


def revision(directory: Path, digits: int = 40, *, search_parents: bool = False) -> str | None:
    """HEAD, with `-dirty` for uncommitted changes. None outside a repository, or without git."""
    git = _gitpython()
    try:
        with git.Repo(directory, search_parent_directories=search_parents) as repo:
            # Without this, looking for changes rewrites the index, and a set is never written.
            with repo.git.custom_environment(GIT_OPTIONAL_LOCKS="0"):
                changes = repo.git.status("--porcelain", "--untracked-files=no")
            return f"{repo.head.commit.hexsha[:digits]}{'-dirty' if changes else ''}"
    except (git.GitError, ValueError):
        return None


def _gitpython() -> ModuleType:
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # or the import fails where git is missing
    import git

    return git
