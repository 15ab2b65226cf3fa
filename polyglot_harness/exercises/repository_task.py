"""A task whose files are those of a commit's parent, and whose tests and reference are the commit's."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO, TextIOWrapper
from pathlib import Path

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises import folder, git_trees, roles
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.inline_tests import split_tests, with_tests_of
from polyglot_harness.records import Change, Files
from polyglot_harness.userfiles import MAX_FILE_BYTES

_HIDDEN = "hidden"  # whole files in this folder, and in the reference's, take the place of the commit's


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
        absent = git_trees.absent(self.repository, self.commit, [*self.tests, *self.examples])
        absent -= {*self._hidden, *self._in_folder(self.reference_folder)}
        for name in sorted(absent - {*self.editable}):
            self._required(name, None)
        object.__setattr__(self, "deletable", tuple(name for name in self.editable if name in absent))

    def has(self, name: str) -> bool:
        return name in self._hidden or name in git_trees.tree_of(self.repository, self._commit_of(name))

    def content(self, name: str) -> bytes:
        if name in self._hidden:
            return (self.path / _HIDDEN / name).read_bytes()
        return self._required(name, git_trees.content_of(self.repository, self._commit_of(name), name))

    def text(self, name: str) -> str:
        return self._decoded(name, self.content(name))

    def context(self) -> Files:
        """The parent's, even of a test that the commit changes."""
        return {n: self._decoded(n, git_trees.content_of(self.repository, self.parent, n)) for n in self.read_only}

    def reference(self) -> Change:
        for name in (name for name in self._in_folder(self.reference_folder) if not self.may_write(name)):
            raise BadInput(f"{self.path}/{self.reference_folder}/{name} is a file that no solver may write.")
        names = dict.fromkeys([*self.examples, *self._in_folder(self.reference_folder)])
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
        before, after = self.parent_tree(), git_trees.tree_of(self.repository, self.commit)
        touched = (n for n, entry in after.items() if before.get(n) != entry and roles.is_named_like_a_test(n))
        return [name for name in sorted({*self.tests, *touched, *self._hidden}) if self._is_protected(name)]

    def inline_tests(self) -> Files:
        """The commit's tests that stand inside source files."""
        names = (name for name in (*self.examples, *self.tests) if not self._is_protected(name))
        return {name: tests for name in names if (tests := split_tests(name, self._fixed_text(name))[1])}

    def copy_to(self, destination: Path) -> None:
        git_trees.check_out(self.repository, self._judged_tree(), destination)
        folder.write_files(destination, {name: self.content(name) for name in self._hidden})

    def as_judged(self, change: Change) -> Change:
        # A file that was only shown keeps its own line ends.
        stub = self.stub()
        files = {name: text for name, text in change.items() if name not in stub or text != stub[name]}
        for name in {*self.editable, *self.tests, *files}:
            if name.endswith(".rs") and not self._is_protected(name) and (name in files or self.has(name)):
                text = files[name] if name in files else self.text(name)
                files[name] = text and with_tests_of(name, text, self._fixed_text(name))
        return files

    def is_original(self, name: str, content: bytes) -> bool:
        blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        return self.parent_tree()[name].endswith(blob.hexdigest())

    def ignores(self, name: str) -> bool:
        """By the parent's .gitignore files, of which the nearest counts most."""
        from pathspec import GitIgnoreSpec

        for prefix in (*(f"{each}/" for each in sorted(roles.parents_of([name]), reverse=True)), ""):
            if f"{prefix}.gitignore" in self.parent_tree() and name not in self.creatable:
                lines = self.content(f"{prefix}.gitignore").decode(errors="replace").splitlines()
                if (said := GitIgnoreSpec.from_lines(lines).check_file(name.removeprefix(prefix)).include) is not None:
                    return said
        return ".egg-info/" in name

    def digest(self) -> str:
        facts = (self._digest_of(self._hidden), self.parent, self.commit, self.toolchain)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]

    def is_unchanged_since(self, digest: str) -> bool:
        return digest == self.digest()

    def parent_tree(self) -> git_trees.Tree:
        return git_trees.tree_of(self.repository, self.parent)

    def parent_mentions(self, word: str) -> bool:
        return git_trees.mentions(self.repository, self.parent, word)

    def _judged_tree(self) -> git_trees.Tree:
        before, after = self.parent_tree(), git_trees.tree_of(self.repository, self.commit)
        taken = {name for name, _ in before.items() ^ after.items() if self._is_protected(name)}
        return {n: e for n, e in before.items() if n not in taken} | {n: after[n] for n in taken if n in after}

    def _is_protected(self, name: str) -> bool:
        is_a_test = name in self._hidden or (name in self.tests and not name.endswith(".rs"))
        return name not in self.examples and (is_a_test or roles.is_protected(name))

    def _commit_of(self, name: str) -> str:
        return self.commit if self._is_protected(name) else self.parent

    def _fixed(self, name: str) -> bytes | None:
        own = self.path / f"{self.reference_folder}/{name}"
        return own.read_bytes() if own.is_file() else git_trees.content_of(self.repository, self.commit, name)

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
