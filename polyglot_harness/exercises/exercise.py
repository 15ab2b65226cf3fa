"""One exercise: its file roles, instructions and reference solution."""

import hashlib
import re
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Files
from polyglot_harness.userfiles import read_text

_BUILD_FILES = {"CMakeLists.txt", "Cargo.toml"}
_INSTRUCTIONS = ("introduction.md", "instructions.md", "instructions.append.md")
# These hold the answer, or discuss it.
_ANSWERS = (".meta", ".approaches", ".articles")
# Left behind by running an exercise's own command inside the set.
_BUILD_OUTPUT = (".git", ".gradle", ".pytest_cache", "__pycache__", "build", "node_modules", "target")
_JAVA_CLASS_FILE = re.compile(r"[A-Za-z_$][\w$]{0,200}\.java", re.ASCII)


@dataclass(frozen=True)
class _Roles:
    solution: tuple[str, ...]
    test: tuple[str, ...]
    example: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Config:
    files: _Roles


def relative_path(exercise_id: str) -> str:
    """Where an exercise stands in a polyglot set and in a run."""
    language, name = exercise_id.split("/")
    return f"{language}/exercises/practice/{name}"


@dataclass(frozen=True)
class Exercise:
    language: str
    name: str
    path: Path  # in the set, which is never written
    editable: tuple[str, ...]
    tests: tuple[str, ...]
    examples: tuple[str, ...]

    @classmethod
    def read(cls, language: str, path: Path) -> Self:
        config = path / ".meta" / "config.json"
        try:
            roles = msgspec.json.decode(read_text(config), type=_Config).files
        except msgspec.DecodeError as error:
            raise BadInput(f"{config} is not a valid exercise config: {error}.") from None
        for name in (*roles.solution, *roles.test, *roles.example):
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise BadInput(f"{config} lists {name}, which is outside the exercise.")
        for name in (*roles.solution, *roles.test):
            if not (path / name).is_file():
                raise BadInput(f"{config} lists {name}, which does not exist.")
        editable = tuple(name for name in roles.solution if name not in _BUILD_FILES and name not in roles.test)
        if not editable:
            raise BadInput(f"{config} lists no solution file that a model may edit.")
        exercise = cls(language, path.name, path, editable, roles.test, roles.example)
        exercise.stub()  # an unreadable file must show now, not midway through a paid run
        if not exercise.instructions():
            raise BadInput(f"{path} has no .docs/instructions.md.")
        return exercise

    @property
    def id(self) -> str:
        return f"{self.language}/{self.name}"

    def instructions(self) -> str:
        paths = (self.path / ".docs" / name for name in _INSTRUCTIONS)
        return "\n\n".join(read_text(path).strip() for path in paths if path.is_file())

    def stub(self) -> Files:
        return {name: read_text(self.path / name) for name in self.editable}

    def reference(self) -> Files:
        """The stub, with the reference solution written over it."""
        if not self.examples:
            raise BadInput(f"{self.id} has no reference solution.")
        files = dict(self.stub())
        for example in self.examples:
            if target := self._target_of(PurePosixPath(example)):
                files[target] = read_text(self.path / example)
        return files

    def may_write(self, name: str) -> bool:
        """Whether a solver may write this path: an editable file or, in Java, a new class beside one."""
        if name in self.editable:
            return True
        directory, _, file_name = name.rpartition("/")
        return (
            self.language == "java"
            and bool(_JAVA_CLASS_FILE.fullmatch(file_name))
            and any(directory == editable.rpartition("/")[0] for editable in self.editable)
            and not (self.path / name).exists()
        )

    def copy_to(self, destination: Path) -> None:
        """Copy the exercise, less its answers. The copy is writable even where the set is not."""
        for name in self._file_names():
            if name not in self.examples:
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.path / name, destination / name)
                if (self.path / name).stat().st_mode & 0o100:
                    (destination / name).chmod(0o755)

    def digest(self) -> str:
        """Changes when the task, the tests or any file that they may read changes."""
        digest = hashlib.sha256(repr((self.editable, self.tests)).encode())
        for name in self._file_names():
            digest.update(name.encode() + b"\0" + (self.path / name).read_bytes().replace(b"\r\n", b"\n") + b"\0")
        return digest.hexdigest()[:12]

    def _file_names(self) -> list[str]:
        tops = [path for path in self.path.iterdir() if path.name not in _ANSWERS + _BUILD_OUTPUT]
        paths = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
        return sorted(path.relative_to(self.path).as_posix() for path in paths)

    def _target_of(self, example: PurePosixPath) -> str | None:
        if self.language == "java":
            beside = str(PurePosixPath(self.editable[0]).with_name(example.name))
            return beside if self.may_write(beside) else None
        same_name = [name for name in self.editable if PurePosixPath(name).name == example.name]
        same_suffix = [name for name in self.editable if name.endswith(example.suffix)]
        return next(iter(same_name + same_suffix), None)


def write_files(directory: Path, files: Files) -> None:
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8", errors="replace")
