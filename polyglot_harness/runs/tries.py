"""The files that each try left, so that its verdict can be checked without asking the solver again."""

from pathlib import Path

import msgspec

from polyglot_harness.credentials import mask
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.records import Files, Turn
from polyglot_harness.userfiles import read_text

TRIES = ".aider.tries.jsonl"


def store_turn(folder: Path, turn: Turn) -> None:
    files = {name: mask(text).encode(errors="replace").decode() for name, text in turn.files.items()}
    with (folder / TRIES).open("ab") as file:
        file.write(msgspec.json.encode(Turn(files, turn.failure)) + b"\n")


def read_turns(folder: Path) -> list[Turn]:
    """Empty for a run of format 1, or by aider's harness."""
    path = folder / TRIES
    return msgspec.json.Decoder(Turn).decode_lines(path.read_bytes()) if path.exists() else []


def files_in(folder: Path, exercise: Exercise) -> Files:
    """The files that a solver may write, as they now stand in an exercise's folder."""
    if not folder.is_dir():
        raise BadInput(f"The run has not started {exercise.id}, so it has no folder to test.")
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file())
    return {**exercise.stub(), **{name: read_text(folder / name) for name in names if exercise.may_write(name)}}
