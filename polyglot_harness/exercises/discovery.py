"""Find the exercises in a set, which holds Exercism tracks, task folders or both."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.task_file import TASK_FILE, read_language
from polyglot_harness.userfiles import read_text

MAX_EXERCISES = 20_000
_DEPTH = 3  # tasks may be sorted into folders, and those into folders
_MAX_FOLDERS = 2 * MAX_EXERCISES  # ends the search soon when it is given a home directory
_PRACTICE = "exercises/practice"
_MISNAMED = {"task.toml", "tasks.toml", "task.toml.txt", "task.yml", "task.yaml", "task.json", "instructions.md"}


@dataclass(frozen=True)
class _TrackConfig:
    slug: str


def find_exercises(root: Path, notify: Callable[[str], None]) -> list[tuple[str, Path]]:
    """The language and the folder of each."""
    found: list[tuple[str | None, Path]] = []
    for searched, (language, folder) in enumerate(_search(root, 0, notify)):
        if folder:
            found.append((language, folder))
        if len(found) > MAX_EXERCISES or searched > _MAX_FOLDERS:
            raise BadInput(f"{root} is past the limit for a set: {MAX_EXERCISES:,} tasks, or {_MAX_FOLDERS:,} folders.")
    return [(language or read_language(folder), folder) for language, folder in found]


def _search(folder: Path, depth: int, notify: Callable[[str], None]) -> Iterator[tuple[str | None, Path | None]]:
    """One item for each folder that is looked at. Only an exercise has a path, and only one in a track a language."""
    if not os.access(folder, os.R_OK | os.X_OK):
        notify(f"Warning: {folder} is left out, because it cannot be read.")
    elif (folder / TASK_FILE).is_file():
        yield None, folder
    elif depth < 2 and (folder / _PRACTICE).is_dir():
        language = folder.name if depth else _track_language(folder)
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
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir()]
    return [folder / name for name in sorted(names) if not name.startswith(".") and name != "node_modules"]


def _track_language(track: Path) -> str:
    config = track / "config.json"
    if not config.is_file():
        return track.name.lower()
    try:
        return msgspec.json.decode(read_text(config), type=_TrackConfig).slug
    except msgspec.DecodeError as error:
        raise BadInput(f"{config} does not name the track's language: {error}.") from None
