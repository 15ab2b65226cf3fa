"""A task whose files are those of a commit's parent, and whose tests and reference are the commit's."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from io import BytesIO, TextIOWrapper
from pathlib import Path

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises import folder, roles
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.repositories import cause_of, run_git
from polyglot_harness.records import Change, Files
from polyglot_harness.userfiles import MAX_FILE_BYTES

Tree = Mapping[str, str]  # by path, the file's line in `git ls-tree`: its mode, "blob" and its id
_HIDDEN = "hidden"  # whole files in this folder, and in the reference's, take the place of the commit's
DATE = 1_704_110_400  # of all that an agent starts with, so that `ls -l` and `git log` print the same on every run
_GIT_FILES = {
    "HEAD": "ref: refs/heads/main\n",
    # A sandbox may give the files to another user, which must not make git read them all again.
    "config": "[core]\n\tcheckStat = minimal\n\ttrustCtime = false\n[user]\n\tname = Dev\n\temail = dev@localhost\n",
    "info/attributes": "* -text -ident -filter -working-tree-encoding\n",  # files are as they were committed
    "info/exclude": "node_modules\n__pycache__/\n*.egg-info/\n",
}


@dataclass(frozen=True, kw_only=True)
class RepositoryTask(Exercise):
    """Its files, as `has`, `content` and `file_names` give them, are the parent's with the commit's protected ones."""

    repository: Path
    parent: str
    commit: str

    def __post_init__(self) -> None:
        if not self.examples:
            raise BadInput(f"{self.path}/task.toml names no file under edit or create.")
        for name in (name for name in (*self._hidden, *self.read_only) if name in self.examples):
            raise BadInput(f"{self.path}/task.toml lets a model write {name}, which has another role.")
        # No tree is listed here, so that a large set opens quickly.
        names = sorted({*self.tests, *self.examples} - {*self._hidden, *self._in_folder(self.reference_folder)})
        with _git(self.repository) as (git, _):
            asked = [self.parent, self.commit, *(f"{self.commit}:{name}" for name in names)]
            found = git("cat-file", "--batch-check", lines=asked)
        missing = [line.endswith(b" missing") for line in found.splitlines()]
        if any(missing[:2]):
            raise BadInput(f"{self.repository} lacks a commit of {self.name}. Copy the whole set, or make it again.")
        absent = {name for name, is_missing in zip(names, missing[2:], strict=True) if is_missing}
        for name in sorted(absent - {*self.editable}):
            self._required(name, None)
        object.__setattr__(self, "deletable", tuple(name for name in self.editable if name in absent))

    def has(self, name: str) -> bool:
        return name in self._hidden or name in tree_of(self.repository, self._commit_of(name))

    def content(self, name: str) -> bytes:
        if name in self._hidden:
            return (self.path / _HIDDEN / name).read_bytes()
        return self._required(name, _content_of(self.repository, self._commit_of(name), name))

    def text(self, name: str) -> str:
        return self._decoded(name, self.content(name))

    def context(self) -> Files:
        """The parent's, even of a test that the commit changes."""
        return {n: self._decoded(n, _content_of(self.repository, self.parent, n)) for n in self.read_only}

    def reference(self) -> Change:
        for name in (name for name in self._in_folder(self.reference_folder) if not self.may_write(name)):
            raise BadInput(f"{self.path}/{self.reference_folder}/{name} is a file that no solver may write.")
        names = [*self.examples, *self._in_folder(self.reference_folder)]
        return {name: None if name in self.deletable else self._decoded(name, self._fixed(name)) for name in names}

    def may_write(self, name: str) -> bool:
        if name in self.examples:
            return True
        if self._is_protected(name) or name in self.read_only or not roles.is_plain_path(name):
            return False
        if name in self.parent_tree():
            return True
        # The hidden tests may need the path for a folder, or its folder for a file.
        return name not in self._folders and not any(map(self.has, roles.parents_of([name])))

    def entries(self) -> list[str]:
        return sorted({*self._judged_tree(), *self._hidden})

    def test_files(self) -> list[str]:
        """Those that a try runs, and any other that the commit touched."""
        before, after = self.parent_tree(), tree_of(self.repository, self.commit)
        touched = (n for n, entry in after.items() if before.get(n) != entry and roles.is_named_like_a_test(n))
        return [name for name in sorted({*self.tests, *touched, *self._hidden}) if self._is_protected(name)]

    def inline_tests(self) -> Files:
        """The commit's tests that stand inside source files."""
        names = (name for name in (*self.examples, *self.tests) if not self._is_protected(name))
        return {name: tests for name in names if (tests := roles.split_tests(name, self._fixed_text(name))[1])}

    def copy_to(self, destination: Path) -> None:
        self.check_out(self._judged_tree(), destination)
        folder.write_files(destination, {name: self.content(name) for name in self._hidden})

    def as_judged(self, change: Change) -> Change:
        # A file that was only shown keeps its own line ends.
        stub = self.stub()
        files = {name: text for name, text in change.items() if name not in stub or text != stub[name]}
        for name in {*self.editable, *self.tests, *files}:
            if name.endswith(".rs") and not self._is_protected(name) and (name in files or self.has(name)):
                text = files[name] if name in files else self.text(name)
                files[name] = text and roles.with_tests_of(name, text, self._fixed_text(name))
        return files

    def is_original(self, name: str, content: bytes) -> bool:
        blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        return self.parent_tree()[name].endswith(blob.hexdigest())

    def ignored(self, names: Iterable[str]) -> set[str]:
        """By the parent's .gitignore files, and not by whatever an agent has made of them."""
        rules = {name: entry for name, entry in self.parent_tree().items() if name.endswith(".gitignore")}
        with tempfile.TemporaryDirectory(prefix="polyglot-") as aside, _git(self.repository, Path(aside)) as (git, _):
            self.check_out(rules, Path(aside))
            found = git("check-ignore", "--no-index", "-z", "--stdin", lines=(f"./{name}" for name in names))
        return {name[2:] for name in os.fsdecode(found).split("\0")} - {*self.creatable}

    def digest(self) -> str:
        facts = (self._digest_of(self._hidden), self.parent, self.commit, self.toolchain)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]

    def is_unchanged_since(self, digest: str) -> bool:
        return digest == self.digest()

    def parent_tree(self) -> Tree:
        return tree_of(self.repository, self.parent)

    def parent_mentions(self, word: str) -> bool:
        with _git(self.repository) as (git, _):
            return bool(git("grep", "-lwIF", "-e", word, self.parent))

    def check_out(self, tree: Tree, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        with _git(self.repository, directory) as (git, _):
            git("update-index", "-z", "--index-info", lines=(f"{entry}\t{name}" for name, entry in tree.items()))
            git("-c", "checkout.workers=2", "checkout-index", "--all", "--force")

    def make_repository(self, directory: Path, changed: Iterable[str]) -> None:
        """Give the checked-out parent a .git with one commit of its own, and no object but those of its files."""
        with _git(self.repository, directory) as (git, git_dir):
            git("read-tree", self.parent)
            git("update-index", "-z", "--add", "--remove", "--replace", "--stdin", lines=changed)
            start = git("commit-tree", "-m", "Start", git("write-tree").decode().strip()).decode().strip()
            with ThreadPoolExecutor() as pool:
                refreshed = pool.submit(git, "update-index", "-q", "--refresh")  # it reads every file
                git("pack-objects", "--revs", "--window=0", f"{git_dir}/objects/pack/pack", lines=[start])
                refreshed.result()
            (git_dir / "refs/heads/main").write_text(f"{start}\n")
            folder.write_files(directory, {".git": None})  # installing the project may have left anything there
            shutil.rmtree(directory / ".git", ignore_errors=True)
            os.utime(shutil.move(git_dir, directory / ".git"), (DATE, DATE))

    def _judged_tree(self) -> Tree:
        before, after = self.parent_tree(), tree_of(self.repository, self.commit)
        taken = {name for name, _ in before.items() ^ after.items() if self._is_protected(name)}
        return {n: e for n, e in before.items() if n not in taken} | {n: after[n] for n in taken if n in after}

    def _is_protected(self, name: str) -> bool:
        is_a_test = name in self._hidden or (name in self.tests and not name.endswith(".rs"))
        return name not in self.examples and (is_a_test or roles.is_protected(name))

    def _commit_of(self, name: str) -> str:
        return self.commit if self._is_protected(name) else self.parent

    def _fixed(self, name: str) -> bytes | None:
        own = self.path / f"{self.reference_folder}/{name}"
        return own.read_bytes() if own.is_file() else _content_of(self.repository, self.commit, name)

    def _fixed_text(self, name: str) -> str:
        return (self._fixed(name) or b"").decode(errors="replace")

    def _required(self, name: str, content: bytes | None) -> bytes:
        if content is None:
            raise BadInput(f"{self.path}/task.toml names {name}, which is not a file of the repository at that commit.")
        return content

    def _decoded(self, name: str, content: bytes | None) -> str:
        if len(content := self._required(name, content)) > MAX_FILE_BYTES:
            raise BadInput(f"{name} of {self.id} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        try:
            return TextIOWrapper(BytesIO(content), encoding="utf-8-sig").read()
        except UnicodeDecodeError:
            raise BadInput(f"{name} of {self.id} is not UTF-8 text, so a model cannot be shown it.") from None

    def _in_folder(self, name: str | None) -> list[str]:
        return folder.file_names(self.path / name) if name and (self.path / name).is_dir() else []

    @cached_property
    def _hidden(self) -> list[str]:
        return self._in_folder(_HIDDEN)

    @cached_property
    def _folders(self) -> set[str]:
        return roles.parents_of(self.entries())


@lru_cache(maxsize=16)
def tree_of(repository: Path, commit: str) -> Tree:
    """Without submodules."""
    with _git(repository) as (git, _):
        lines = (line.partition("\t") for line in os.fsdecode(git("ls-tree", "-rz", commit)).split("\0"))
    return {name: entry for entry, _tab, name in lines if " blob " in entry}


@lru_cache(maxsize=1024)
def _content_of(repository: Path, commit: str, name: str) -> bytes | None:
    with _git(repository) as (git, _):
        header, _end, content = git("cat-file", "--batch", lines=[f"{commit}:{name}"]).partition(b"\n")
    return content[:-1] if header[40:].startswith(b" blob ") else None


@contextmanager
def _git(repository: Path, work_tree: Path | None = None) -> Iterator[tuple[Callable[..., bytes], Path]]:
    """A function that runs git in a new, empty repository which borrows the objects; and that repository.

    The stored configuration could run a stranger's commands, and the user's could change the files, so neither is read.
    """

    def git(*arguments: str, lines: Iterable[str] = ()) -> bytes:
        given = os.fsencode("".join(line + ("\0" if "-z" in arguments else "\n") for line in lines))
        # In a session of its own, Ctrl-C does not make it fail.
        done = run_git(*arguments, env=env, inherit=False, given=given, cwd=work_tree or aside, start_new_session=True)
        if done.returncode and (done.stderr or done.returncode != 1):  # a search that finds nothing exits with 1
            raise RunStopped(f"git cannot use {repository}: {cause_of(done)}.")
        return done.stdout

    with tempfile.TemporaryDirectory(prefix="polyglot-git-") as aside:
        git_dir, objects = Path(aside, "git"), Path(aside, "objects")
        objects.symlink_to(repository / "objects")  # git would split that path at a colon
        for name in ("refs/heads", "objects/pack", "info"):
            (git_dir / name).mkdir(parents=True)
        for name, text in _GIT_FILES.items():
            (git_dir / name).write_text(text)
        env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": str(git_dir), "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(objects)}
        env |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{DATE} +0000")
        yield git, git_dir
