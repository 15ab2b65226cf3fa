"""The files that each try left, so that its verdict can be checked without asking the solver again."""

import json
from collections.abc import Callable
from pathlib import Path

from polyglot_harness.credentials import hide, reveal
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.folder import file_names
from polyglot_harness.exercises.workspace import put, write_files
from polyglot_harness.records import Change, Failure, Turn
from polyglot_harness.userfiles import read_text

TRIES = ".aider.tries.jsonl"


def start_folder(exercise: Exercise, folder: Path) -> None:
    """A repository is too large to copy for each result, so its folder will hold the change alone."""
    folder.mkdir(parents=True, exist_ok=True)
    if not exercise.repository:
        put(exercise, folder)


def store_turn(folder: Path, turn: Turn) -> None:
    """Add the turn to the record, and leave its files in the folder for people to read and edit."""
    files = _through(hide, turn.files)
    write_files(folder, files)
    # Not msgspec, which refuses the surrogates that stand for bytes that are not UTF-8.
    with (folder / TRIES).open("a") as file:
        file.write(json.dumps({"files": files, "failure": turn.failure}) + "\n")


def read_turns(folder: Path) -> list[Turn]:
    """Empty for a run of format 1, or by aider's harness."""
    lines = (folder / TRIES).read_bytes().splitlines() if (folder / TRIES).exists() else []
    turns = [(each["files"], each["failure"] and Failure(each["failure"])) for each in map(json.loads, lines)]
    return [Turn(_through(reveal, files), failure) for files, failure in turns]


def files_in(folder: Path, exercise: Exercise) -> Change:
    """The files that a solver may write, as they now stand in an exercise's folder."""
    if not folder.is_dir():
        raise BadInput(f"The run has not started {exercise.id}, so it has no folder to test.")
    last: Change = turns[-1].files if (turns := read_turns(folder)) else {}
    names = filter(exercise.may_write, file_names(folder, listed={*exercise.editable, *last}))
    deleted = {name: None for name, text in last.items() if text is None}
    # What an agent left is taken as it is, since it need not be UTF-8.
    found = {name: (folder / name).read_bytes().decode(errors="surrogateescape") for name in names}
    edited = {name: read_text(folder / name) for name, text in found.items() if text != last.get(name)}
    return _through(reveal, {**exercise.stub(), **deleted, **found, **edited})


def _through(function: Callable[[str], str], change: Change) -> Change:
    return {name: text and function(text) for name, text in change.items()}
