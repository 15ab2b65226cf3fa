"""What happened in an exercise, written as it happens, and the lines of a test run's output that tell most."""

import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec

from polyglot_harness.control import Activity
from polyglot_harness.credentials import mask
from polyglot_harness.records import Usage

HISTORY = ".aider.chat.history.md"
EVENTS = ".aider.events.jsonl"
_LONGEST_LINE = 300
# Runners open with banners and close with counts, so the most telling kind of line is looked for first.
_KINDS = (
    r"^E {2,}\S",  # pytest marks the cause itself
    r"\berror( TS\d+|\[E\d+\])?: (?!(test|could not compile|aborting))|undefined reference|^\S+:\d+:\d+: [^wn]",
    r"^\s*(?:[\w.$]+\.)?\w*(Error|Exception)\b(: |$)|panicked at|^panic: |Cannot find module|not found\b",
    r"^\s*(not ok\b|--- FAIL|FAILED\b|● )|\bFAILED\b",
)


class Kind(StrEnum):
    """The value is the heading in the history."""

    SYSTEM = "System prompt"
    MESSAGE = "Message"
    REASONING = "Reasoning"
    REPLY = "Reply"
    TOOL_CALL = "Tool call"
    TOOL_RESULT = "Tool result"
    AGENT = "Agent output"
    EDIT = "Edit"
    TESTS = "Tests"
    NOTE = "Note"


@dataclass(frozen=True)
class Event:
    try_number: int
    kind: Kind
    text: str


class Logbook:
    def __init__(self, folder: Path, activity: Activity | None = None) -> None:
        self.folder = folder
        self.activity = activity or Activity(folder.name, folder)
        self.usage = Usage()
        self._lock = threading.Lock()  # an agent may make several calls at once
        self.details: dict[str, Any] = {}  # becomes Result.details
        for name in (HISTORY, EVENTS):
            (folder / name).write_bytes(b"")

    def count(self, usage: Usage) -> None:
        with self._lock:
            self.usage += usage

    def begin_try(self) -> None:
        self.activity.try_number += 1
        self.activity.wait_for("the solver")
        self._append(HISTORY, f"# Try {self.activity.try_number}\n\n".encode())

    def add(self, kind: Kind, text: str) -> None:
        text = mask(text).encode(errors="replace").decode()
        # Fenced, so that a Markdown viewer shows a model's markup as text.
        fence = fence_for([text])
        syntax = "diff" if kind is Kind.EDIT else "text"
        self._append(HISTORY, f"## {kind}\n\n{fence}{syntax}\n{text.rstrip()}\n{fence}\n\n".encode())
        self._append(EVENTS, msgspec.json.encode(Event(self.activity.try_number, kind, text)) + b"\n")

    def _append(self, name: str, data: bytes) -> None:
        with self._lock, (self.folder / name).open("ab") as file:
            file.write(data)


def fence_for(texts: Iterable[str]) -> str:
    """A fence that none of these texts contains."""
    return "`" * max([3, *(len(run) + 1 for text in texts for run in re.findall("`{3,}", text))])


def read_events(folder: Path) -> list[Event]:
    """Empty for a run by aider's harness, which has only the Markdown history."""
    return list(read_lines(folder / EVENTS, Event))


def read_lines(path: Path, kind: Any) -> Iterator[Any]:
    """Of a file that is appended to, with a JSON value on each line. One that a crash has torn is passed over."""
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            yield msgspec.json.decode(line, type=kind)


def failing_lines(output: str, most: int = 3) -> str:
    """The first telling line and those after it, as one line. Where none stands out, the last lines."""
    lines = [line[:_LONGEST_LINE] for line in output.splitlines() if re.search(r"\w", line)]
    found = (number for kind in _KINDS for number, line in enumerate(lines) if re.search(kind, line))
    start = next(found, max(len(lines) - most, 0))
    chosen = lines[start : start + most]
    if chosen and re.match(_KINDS[0], chosen[0]):
        chosen = [line[1:] for line in chosen if line.startswith("E ")]
    return " | ".join(" ".join(line.split()) for line in chosen)
