"""Find a set of exercises, cloning it if need be. It holds Exercism tracks, task folders or both."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises import repositories
from polyglot_harness.exercises.exercise import Exercise, exercism_setting
from polyglot_harness.exercises.folder import file_names
from polyglot_harness.exercises.task_file import TASK_FILE, TOOLCHAIN_FILE, read_language, read_toolchains
from polyglot_harness.settings import JudgeSettings
from polyglot_harness.userfiles import benchmark_dir, is_path, user_path

DEFAULT_SET = "polyglot-benchmark"
DEFAULT_URL = "https://github.com/Aider-AI/polyglot-benchmark"
DEFAULT_COMMIT = "7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f"
SAMPLE_SET = Path(__file__).resolve().parent / "sample"
_FORMER_SAMPLE_SET = SAMPLE_SET.parents[1] / "sample"  # as manifests of format 1 name it
MAX_EXERCISES = 20_000
_DEPTH = 3  # tasks may be sorted into folders, and those into folders
_MAX_FOLDERS = 2 * MAX_EXERCISES  # ends the search soon when it is given a home directory
_PRACTICE = "exercises/practice"
_MISNAMED = {"task.toml", "tasks.toml", "task.toml.txt", "task.yml", "task.yaml", "task.json", "instructions.md"}


@dataclass(frozen=True)
class ExerciseSet:
    path: Path
    folders: Mapping[str, Path]  # by id

    def read(self, exercise_id: str, digest: str | None = None) -> Exercise:
        """With the `digest` that a run has recorded, the exercise must be the same as it was then."""
        if exercise_id not in self.folders:
            raise BadInput(f"{self.path} has no exercise {exercise_id}.")
        exercise = Exercise.read(exercise_id.split("/")[0], self.folders[exercise_id])
        if digest:
            if not exercise.is_unchanged_since(digest):
                raise BadInput(f"--cont cannot go on: {exercise_id} has changed in {self.path} since the run began.")
            return exercise  # the run has already used whatever its links lead to
        # A link in a stranger's set could otherwise hand the user's keys to its tests, or to the provider.
        homes = (self.path, exercise.path.resolve())
        names = file_names(exercise.path) if exercise.repository else [*exercise.file_names(), *exercise.examples]
        for name in {*names, *exercise.editable, *exercise.instruction_files}:
            if not any(map((exercise.path / name).resolve().is_relative_to, homes)):
                raise BadInput(f"{exercise.path / name} is a link that leads out of the set. Copy the file instead.")
        return exercise

    def with_toolchains(self, judge: JudgeSettings) -> JudgeSettings:
        """Add those that the set declares. One that the settings already have is kept."""
        file = self.path / TOOLCHAIN_FILE
        toolchains = (read_toolchains(file) if file.exists() else {}) | judge.toolchains
        for language in toolchains.keys() - self.sizes.keys():
            hint = did_you_mean(language, self.sizes) or f" It has: {', '.join(self.sizes)}."
            raise BadInput(f"A toolchain is declared for {language}, but {self.path} has no such task.{hint}")
        return replace(judge, toolchains=toolchains)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(Counter(exercise_id.split("/")[0] for exercise_id in self.folders))

    @property
    def address(self) -> str:
        """What finds this set again. A bare name works both in the container and on its host."""
        return self.path.name if self.path.parent == benchmark_dir() else str(self.path)


def open_set(address: str, notify: Callable[[str], None] = lambda line: None) -> ExerciseSet:
    """`address` is a name in the benchmark directory, a path or a git URL."""
    path = _locate(address, notify).resolve()
    found, folders = [], dict[str, Path]()
    for searched, (language, exercise) in enumerate(_search(path, 0, notify)):
        found += [(language, exercise)] if exercise else []
        if len(found) > MAX_EXERCISES or searched > _MAX_FOLDERS:
            raise BadInput(f"{path} is past the limit for a set: {MAX_EXERCISES:,} tasks, or {_MAX_FOLDERS:,} folders.")
    for language, folder in found:
        language = language or read_language(folder)
        if (other := folders.setdefault(f"{language}/{folder.name}", folder)) != folder:
            raise BadInput(f"{other} and {folder} would both be {language}/{folder.name}. Rename one of them.")
    if not folders:
        raise BadInput(f"{path} holds no exercises: expected NAME/task.toml or LANGUAGE/exercises/practice/NAME in it.")
    if benchmark_dir().is_relative_to(path):
        raise BadInput(f"The benchmark directory is inside the set {path}. Set AIDER_BENCHMARK_DIR to another place.")
    return ExerciseSet(path, folders)


def _search(folder: Path, depth: int, notify: Callable[[str], None]) -> Iterator[tuple[str | None, Path | None]]:
    """One item for each folder that is looked at. Only an exercise has a path, and only one in a track a language."""
    if not os.access(folder, os.R_OK | os.X_OK):
        notify(f"Warning: {folder} is left out, because it cannot be read.")
    elif (folder / TASK_FILE).is_file():
        yield None, folder
    elif depth < 2 and (folder / _PRACTICE).is_dir():
        language = folder.name if depth else folder.name.lower()
        if not depth and (folder / "config.json").is_file():
            language = exercism_setting(folder / "config.json", "slug", str)
        yield from ((language, exercise) for exercise in _folders_in(folder / _PRACTICE))
    else:
        yield None, None
        # A task that was dropped without a word would change the score.
        if depth and (clue := min((p.name for p in folder.iterdir() if p.name.lower() in _MISNAMED), default="")):
            notify(f"Warning: {folder} is left out, because it has {clue} but no {TASK_FILE}.")
        elif depth < _DEPTH:
            for inner in _folders_in(folder):
                yield from _search(inner, depth + 1, notify)


def _folders_in(folder: Path) -> list[Path]:
    names = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())
    return [folder / name for name in names if name[0] != "." and name not in ("node_modules", "repository.git")]


def _locate(address: str, notify: Callable[[str], None]) -> Path:
    if repositories.URL.match(address):
        url = address.rstrip("/").removesuffix(".git")
        if url.lower() == DEFAULT_URL.lower():
            return _locate(DEFAULT_SET, notify)
        name = re.split("[/:]", url)[-1]
        path = benchmark_dir() / f"{name}-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
        return path if path.is_dir() else repositories.clone(address, path, notify)
    here, there = user_path(address), benchmark_dir() / address
    if here.resolve() == _FORMER_SAMPLE_SET:
        return SAMPLE_SET
    for path in (here, there) if is_path(address) else (there, here):
        if path.is_dir():
            return path
    if address == DEFAULT_SET:
        return repositories.clone(DEFAULT_URL, there, notify, DEFAULT_COMMIT)
    known = {DEFAULT_SET, *(path.name for parent in (here.parent, there.parent) for path in parent.glob("*"))}
    raise BadInput(f"There is no exercise set {address}.{did_you_mean(here.name, known - {here.name})}")
