"""The files that each try left, so that its verdict can be checked without asking the solver again."""

from pathlib import Path

import msgspec

from polyglot_harness.credentials import mask
from polyglot_harness.records import Turn

TRIES = ".aider.tries.jsonl"


def store_turn(folder: Path, turn: Turn) -> None:
    files = {name: mask(text).encode(errors="replace").decode() for name, text in turn.files.items()}
    with (folder / TRIES).open("ab") as file:
        file.write(msgspec.json.encode(Turn(files, turn.failure)) + b"\n")


def read_turns(folder: Path) -> list[Turn]:
    """Empty for a run of format 1, or by aider's harness."""
    path = folder / TRIES
    return msgspec.json.Decoder(Turn).decode_lines(path.read_bytes()) if path.exists() else []
