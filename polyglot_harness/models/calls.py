"""The file in which an exercise's calls are saved as they happen, one JSON object a line."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from polyglot_harness.credentials import mask
from polyglot_harness.records import Message, Reply, Usage
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.runs.rundir import CALLS


class Start(msgspec.Struct, tag="start"):
    """The exercise starts, or starts again. This role's earlier calls belong to attempts that did not finish."""

    role: str


class Call(msgspec.Struct, tag="call", kw_only=True):
    role: str
    messages: tuple[Message, ...]
    reply: Reply | None  # None for a call that was charged but gave nothing to use
    usage: Usage
    parameters: dict[str, Any]
    copied: bool = False  # from an earlier attempt or a replayed run, so not paid for again


def masked(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Messages as they are saved, and so as they are compared."""
    return tuple(Message(m.role, mask(m.content).encode(errors="replace").decode()) for m in messages)


def read_attempts(folder: Path, role: str) -> list[list[Call]]:
    """One role's calls in each attempt at the exercise, oldest first."""
    attempts: list[list[Call]] = []
    for entry in _entries(folder):
        if entry.role != role:
            continue
        if isinstance(entry, Start):
            attempts.append([])
        elif attempts:
            attempts[-1].append(entry)
    return attempts


def paid_for(folder: Path) -> float:
    """What all attempts at an exercise have cost."""
    return sum(entry.usage.cost for entry in _entries(folder) if isinstance(entry, Call) and not entry.copied)


def _entries(folder: Path) -> Iterator[Start | Call]:
    path = folder / CALLS
    decoder = msgspec.json.Decoder(Start | Call)
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # a line torn by a crash
            yield decoder.decode(line)


class Recorder:
    """Saves one role's calls, and counts them in the logbook. The architect's second model has the role "editor"."""

    def __init__(self, log: Logbook, role: str) -> None:
        self.log, self.role = log, role
        self._path = log.folder / CALLS
        with self._path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            line_end = b"" if file.read(1) in (b"", b"\n") else b"\n"  # of a torn line
            file.write(line_end + msgspec.json.encode(Start(role)) + b"\n")

    def add(self, call: Call) -> None:
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(call) + b"\n")
            if not call.copied:
                file.flush()
                os.fsync(file.fileno())
        self.log.count(call.usage)
        if call.reply:
            self.log.details["parameters" if call.role == "main" else f"{call.role}_parameters"] = call.parameters

    def add_copy(self, call: Call) -> None:
        self.add(msgspec.structs.replace(call, copied=True))
        # The model took this long, although the solver does not wait for it again.
        self.log.count(Usage(duration=call.usage.model_seconds))
