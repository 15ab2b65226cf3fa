"""The trees of a repository that a set stores: list them, read them and put them on disk.

Only the repository's objects are used. Its configuration could run a stranger's commands, the user's could change the
files, and its empty folders do not survive being committed.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from polyglot_harness.errors import BadInput, RunStopped, last_line

Tree = Mapping[str, str]
"""By path, the file's line in `git ls-tree`: its mode, "blob" and its id."""

DATE = 1_704_110_400  # of all that an agent starts with, so that `ls -l` and `git log` print the same on every run
_FILES = {
    "HEAD": "ref: refs/heads/main\n",
    # A sandbox may give the files to another user, which must not make git read them all again.
    "config": "[core]\n\tcheckStat = minimal\n\ttrustCtime = false\n[user]\n\tname = Dev\n\temail = dev@localhost\n",
    "info/attributes": "* -text -ident -filter -working-tree-encoding\n",  # files are as they were committed
    "info/exclude": "node_modules\n__pycache__/\n*.egg-info/\n",
}


@lru_cache(maxsize=16)
def tree_of(repository: Path, commit: str) -> Tree:
    """Without submodules."""
    with _git(repository) as (git, _):
        lines = (line.partition("\t") for line in os.fsdecode(git("ls-tree", "-rz", commit)).split("\0"))
    return {name: entry for entry, _tab, name in lines if " blob " in entry}


def absent(repository: Path, commit: str, names: Sequence[str]) -> set[str]:
    """The paths that the commit lacks. Like `content_of`, it lists no tree, so that a large set opens quickly."""
    with _git(repository) as (git, _):
        found = git("cat-file", "--batch-check", lines=[commit, *(f"{commit}:{name}" for name in names)], end="\n")
    first, *lines = found.splitlines()
    if b" commit " not in first:
        raise BadInput(f"{repository} has no commit {commit}. Copy the whole set, or make it again.")
    return {name for name, line in zip(names, lines, strict=True) if line.endswith(b" missing")}


@lru_cache(maxsize=1024)
def content_of(repository: Path, commit: str, name: str) -> bytes | None:
    with _git(repository) as (git, _):
        header, _end, content = git("cat-file", "--batch", lines=[f"{commit}:{name}"], end="\n").partition(b"\n")
    return content[:-1] if header[40:].startswith(b" blob ") else None


def mentions(repository: Path, commit: str, word: str) -> bool:
    with _git(repository) as (git, _):
        return bool(git("grep", "-lwIF", "-e", word, commit))


def check_out(repository: Path, tree: Tree, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    with _git(repository, directory) as (git, _):
        git("update-index", "-z", "--index-info", lines=(f"{entry}\t{name}" for name, entry in tree.items()))
        git("-c", "checkout.workers=2", "checkout-index", "--all", "--force")


def make_repository(repository: Path, commit: str, directory: Path, changed: Iterable[str]) -> None:
    """Give a checked-out commit a .git with one commit of its own, and no object but those of its files."""
    with _git(repository, directory) as (git, git_dir):
        git("read-tree", commit)
        git("update-index", "-z", "--add", "--remove", "--replace", "--stdin", lines=changed)
        start = git("commit-tree", "-m", "Start", git("write-tree").decode().strip()).decode()
        with ThreadPoolExecutor() as pool:
            refreshed = pool.submit(git, "update-index", "-q", "--refresh")  # it reads every file
            git("pack-objects", "--revs", "--window=0", f"{git_dir}/objects/pack/pack", lines=[start], end="")
            refreshed.result()
        (git_dir / "refs/heads/main").write_text(start)
        shutil.rmtree(directory / ".git", ignore_errors=True)
        os.utime(shutil.move(git_dir, directory / ".git"), (DATE, DATE))


@contextmanager
def _git(repository: Path, work_tree: Path | None = None) -> Iterator[tuple[Callable[..., bytes], Path]]:
    """A function that runs git in a new, empty repository which borrows the objects; and that repository."""

    def git(*arguments: str, lines: Iterable[str] = (), end: str = "\0") -> bytes:
        given = os.fsencode("".join(line + end for line in lines))
        try:
            done = subprocess.run(["git", *arguments], input=given, capture_output=True, env=env, cwd=cwd)
        except FileNotFoundError:
            raise BadInput("Tasks from a repository need git. Install it.") from None
        if done.returncode and (done.stderr or arguments[0] != "grep"):
            raise RunStopped(f"git cannot use {repository}: {last_line(done.stderr.decode(errors='replace'))}")
        return done.stdout

    with tempfile.TemporaryDirectory(prefix="polyglot-git-") as aside:
        git_dir, objects = Path(aside, "git"), Path(aside, "objects")
        objects.symlink_to(repository / "objects")  # git would split that path at a colon
        for name in ("refs/heads", "objects/pack", "info"):
            (git_dir / name).mkdir(parents=True)
        for name, text in _FILES.items():
            (git_dir / name).write_text(text)
        env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": str(git_dir)}
        env |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{DATE} +0000")
        env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = str(objects)
        cwd = work_tree or aside
        yield git, git_dir
