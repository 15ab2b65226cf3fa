"""One exercise: its file roles, instructions and reference solution."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises import folder, roles, task_file
from polyglot_harness.exercises.languages import language_named
from polyglot_harness.records import Change, Files
from polyglot_harness.settings import DeclaredToolchain
from polyglot_harness.userfiles import read_text

_NEVER_EDITED = {"CMakeLists.txt", "Cargo.toml"}  # as in aider's harness, although tracks list them as solution files


def relative_path(exercise_id: str) -> str:
    """Where an exercise stands in a polyglot set and in a run."""
    language, name = exercise_id.split("/")
    return f"{language}/exercises/practice/{name}"


@dataclass(frozen=True)
class Exercise:
    """Every path but `path` is relative to it."""

    language: str
    name: str
    path: Path  # in the set, which is never written
    editable: tuple[str, ...]
    tests: tuple[str, ...]
    examples: tuple[str, ...]  # the files of the reference solution
    read_only: tuple[str, ...] = ()  # shown to the solver, which may not change them
    helpers: tuple[str, ...] = ()  # what Exercism shows its students, and aider's harness does not show
    creatable: tuple[str, ...] = ()  # patterns for the new files that a solver may write
    dependencies: tuple[str, ...] = ()  # the libraries that the prompt names
    instruction_files: tuple[str, ...] = roles.INSTRUCTIONS
    answers: tuple[str, ...] = roles.ANSWERS  # files and folders that are never copied
    reference_folder: str | None = None  # where the examples stand under the paths that they replace
    declarations: tuple[tuple[str, str], ...] = ()  # under fair rules: what the tests use and an editable file lacks
    # For a task from a repository:
    repository: Path | None = None
    deletable: tuple[str, ...] = ()  # the editable files that the reference deletes
    toolchain: DeclaredToolchain | None = None

    @staticmethod
    def read(language: str, path: Path) -> "Exercise":
        from polyglot_harness.exercises.repository_task import RepositoryTask

        is_task = (path / task_file.TASK_FILE).exists() or not (path / ".meta").exists()
        fields = task_file.read_roles(path) if is_task else _exercism_fields(path)
        exercise = (RepositoryTask if "repository" in fields else Exercise)(language, path.name, path, **fields)
        # An unreadable file must show now, not midway through a paid run.
        exercise.stub()
        exercise.context()
        if not exercise.instructions():
            wanted = exercise.instruction_files[0] if is_task else ".docs/instructions.md"
            raise BadInput(f"{path} has no {wanted}, or it is empty.")
        return exercise

    @property
    def id(self) -> str:
        return f"{self.language}/{self.name}"

    def instructions(self) -> str:
        paths = (self.path / name for name in self.instruction_files)
        return "\n\n".join(read_text(path).strip() for path in paths if path.is_file())

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def content(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def text(self, name: str) -> str:
        return read_text(self.path / name)

    def stub(self) -> Files:
        return {name: self.text(name) for name in self.editable}

    def context(self) -> Files:
        return {name: self.text(name) for name in self.read_only}

    def reference(self) -> Change:
        """The stub, with the reference solution written over it."""
        if not self.examples:
            advice = f" Put one in {self.path / self.reference_folder}." if self.reference_folder else ""
            raise BadInput(f"{self.id} has no reference solution.{advice}")
        files = dict(self.stub())
        for example in self.examples:
            if target := self._mirrored_by(example) if self.reference_folder else self._nearest_to(example):
                files[target] = read_text(self.path / example)
        return files

    def may_write(self, name: str) -> bool:
        """Whether a solver may write this path: an editable file, or a new one that the task or its language allows."""
        if name in self.editable:
            return True
        directory, _, file_name = name.rpartition("/")
        if directory in self._editable_folders and language_named(self.language).allows_new_file(file_name):
            # In a task's folder the tests may stand beside the sources, and an agent then adds its own there.
            return not ((self.path / name).exists() or (self.reference_folder and roles.is_named_like_a_test(name)))
        # As in a shell, a pattern matches nothing hidden. Agents keep their own state in such files.
        is_matched = "/." not in f"/{name}" and any(roles.matcher(pattern)(name) for pattern in self.creatable)
        if not ((is_matched or name in self.creatable) and roles.is_plain_path(name)):
            return False
        parents = roles.parents_of([name])
        is_taken = (self.path / name).exists() or any(self.has(p) or p in self.answers for p in parents)
        return not (is_taken or roles.is_build_file(name) or roles.is_named_like_a_test(name))

    def file_names(self) -> list[str]:
        """Every file, but for answers, credentials and what tools have left behind."""
        return [name for name in self.entries() if not name.endswith("/")]

    def entries(self) -> list[str]:
        """The same files, and each folder that has none of them, with a closing slash."""
        return folder.entries(self.path, self.answers, self._listed)

    def test_files(self) -> list[str]:
        """The listed tests, and the files that their names give away as further tests or test data."""
        listed, shown = set(self.tests), {*self.editable, *self.read_only, *self.examples}
        return [n for n in self.file_names() if n in listed or (n not in shown and roles.is_named_like_a_test(n))]

    def support_files(self) -> list[str]:
        """The build, helper and context files: all that is needed to build a solution, and no test or answer."""
        others = {*self.editable, *self.test_files(), *self.examples, *self.instruction_files}
        unshown = (".docs/", "benches/")  # a benchmark may hold a plain solution, to compare with
        return [n for n in self.file_names() if n in self.read_only or not (n in others or n.startswith(unshown))]

    def copy_to(self, destination: Path) -> None:
        """Copy the exercise, less its answers. The copy is writable even where the set is not."""
        folder.copy(self.path, set(self.entries()) - set(self.examples), destination)

    def as_judged(self, change: Change) -> Change:
        """What is laid over that copy for an allowed change."""
        return change

    def is_original(self, name: str, content: bytes) -> bool:
        """Whether a solver started from this content."""
        return content == self.content(name)

    def digest(self) -> str:
        """Changes when the task, the tests or any file that they may read changes."""
        return self._digest_of(self.entries())

    def is_unchanged_since(self, digest: str) -> bool:
        """Whether a manifest of any format may have recorded this digest for the files as they are now."""
        earlier = folder.as_earlier_formats_listed(self.path, self.answers, self._listed)
        return digest == self.digest() or digest in map(self._digest_of, earlier)

    def _digest_of(self, names: list[str]) -> str:
        digest = hashlib.sha256(repr((self.editable, self.tests)).encode())
        if self.reference_folder:
            digest.update(repr((self.read_only, self.creatable, self.dependencies, self.instructions())).encode())
        for name in names:
            content = b"" if name.endswith("/") else self.content(name).replace(b"\r\n", b"\n")
            digest.update(os.fsencode(name) + b"\0" + content + b"\0")
        return digest.hexdigest()[:12]

    @cached_property
    def _listed(self) -> set[str]:
        return {*self.editable, *self.tests, *self.read_only}

    @cached_property
    def _editable_folders(self) -> frozenset[str]:
        return frozenset(name.rpartition("/")[0] for name in self.editable)

    def _mirrored_by(self, example: str) -> str | None:
        name = example.removeprefix(f"{self.reference_folder}/")
        if self.may_write(name):
            return name
        original = self.path / name
        # The reference may be a copy of the whole task.
        is_a_copy = original.is_file() and original.read_bytes() == (self.path / example).read_bytes()
        if is_a_copy or name.rpartition("/")[2].startswith("."):
            return None
        raise BadInput(
            f"{self.path / example} stands for {name}, which neither edit nor create in {task_file.TASK_FILE} "
            f"lets a model write.{did_you_mean(name, self.editable)}"
        )

    def _nearest_to(self, example: str) -> str | None:
        """Exercism does not say which file an example replaces: go by name, then by suffix, and by folder in a tie."""
        file = PurePosixPath(example)

        def shared_folders(name: str) -> int:
            pairs = zip(PurePosixPath(name).parent.parts[::-1], file.parent.parts[::-1], strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

        if same_name := [name for name in self.editable if name.rpartition("/")[2] == file.name]:
            return max(same_name, key=shared_folders)
        if language_named(self.language).allows_new_file(file.name):
            beside = str(PurePosixPath(max(self.editable, key=shared_folders)).with_name(file.name))
            return beside if self.may_write(beside) else None
        return max((name for name in self.editable if name.endswith(file.suffix)), key=shared_folders, default=None)


class _ExercismFiles(msgspec.Struct):
    solution: tuple[str, ...]
    test: tuple[str, ...]
    example: tuple[str, ...] = ()
    editor: tuple[str, ...] = ()


def _exercism_fields(path: Path) -> dict[str, Any]:
    config = path / ".meta/config.json"
    files: _ExercismFiles = exercism_setting(config, "files", _ExercismFiles)
    for name in filter(roles.is_outside, (*files.solution, *files.test, *files.example)):
        raise BadInput(f"{config} lists {name}, which is outside the exercise.")
    for name in (*files.solution, *files.test):
        if not (path / name).is_file():
            raise BadInput(f"{config} lists {name}, which does not exist.")
    editable = tuple(name for name in files.solution if name not in {*_NEVER_EDITED, *files.test})
    if not editable:
        raise BadInput(f"{config} lists no solution file that a model may edit.")
    taken = {*files.solution, *files.test, *files.example}
    helpers = tuple(n for n in files.editor if not (roles.is_outside(n) or n in taken) and (path / n).is_file())
    # People delete the examples from their copy, and the exercise then has no reference.
    examples = files.example if any((path / name).is_file() for name in files.example) else ()
    return {"editable": editable, "tests": files.test, "examples": examples, "helpers": helpers}


def exercism_setting(config: Path, key: str, kind: type) -> Any:
    try:
        return getattr(msgspec.json.decode(read_text(config), type=msgspec.defstruct("Config", [(key, kind)])), key)
    except msgspec.DecodeError as error:
        raise BadInput(f"{config} is not a valid config: {error}.") from None
