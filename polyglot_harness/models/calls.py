"""The file in which an exercise's calls are saved as they happen, one JSON object a line."""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from polyglot_harness.credentials import mask
from polyglot_harness.models.query import Carried, Query, encodable
from polyglot_harness.records import Message, Reply, ToolCall, Usage
from polyglot_harness.runs import symptoms
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.runs.rundir import CALLS, paid_for

__all__ = ["Call", "Masker", "Recorder", "masked_reply", "paid_for", "read_attempts"]


class Start(msgspec.Struct, tag="start"):
    """The exercise starts, or starts again. This role's earlier calls belong to attempts that did not finish."""

    role: str


class Call(msgspec.Struct, tag="call", kw_only=True, omit_defaults=True):
    role: str
    messages: tuple[Message, ...]
    reply: Reply | None  # None for a call that was charged but gave nothing to use
    usage: Usage
    parameters: dict[str, Any]  # as they were sent, with tools by name
    copied: bool = False  # from an earlier attempt or a replayed run, so not paid for again
    parameters_digest: str = ""  # of the caller's own parameters, such as its tools
    address: str | None = None  # of the server; None for the provider's own, or if an older release saved the call
    carried: Carried = {}
    facts: dict[str, Any] = {}  # who answered and at what prices, under the keys of the record
    symptoms: tuple[str, ...] = ()

    def answers(self, query: Query) -> bool:
        """Whether this is a reply to the same request, given the same model. `query` must be masked."""
        same = self.messages == tuple(query.messages) and self.parameters_digest == query.parameters_digest
        return same and self.reply is not None


class _Line(Call, tag="call", kw_only=True):
    """A call in the file, where a message that this role has saved since its Start is only its number."""

    messages: tuple[Message | int, ...]  # type: ignore[assignment]


class Masker:
    """Gives a request as it is saved, and so as it is compared. It masks each message of a conversation once."""

    def __init__(self) -> None:
        self._message = functools.cache(_masked_message)

    def __call__(self, query: Query) -> Query:
        return replace(query, messages=tuple(map(self._message, query.messages)))


def masked_reply(reply: Reply) -> Reply:
    return replace(reply, text=mask(reply.text), reasoning=mask(reply.reasoning), tool_calls=_masked(reply.tool_calls))


def _masked_message(message: Message) -> Message:
    return replace(message, content=encodable(mask(message.content)), tool_calls=_masked(message.tool_calls))


def _masked(calls: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    return tuple(replace(call, arguments=encodable(mask(call.arguments))) for call in calls)


def read_attempts(folder: Path, role: str) -> list[list[Call]]:
    """One role's calls in each attempt at the exercise, oldest first."""
    attempts: list[list[Call]] = []
    earlier: list[Message] = []
    for entry in _entries(folder):
        if entry.role != role:
            continue
        if isinstance(entry, Start):
            attempts.append([])
            earlier = []
        elif attempts:
            with suppress(IndexError):  # it refers to a line that is damaged
                messages = tuple(earlier[each] if isinstance(each, int) else each for each in entry.messages)
                attempts[-1].append(Call(**structs.asdict(structs.replace(entry, messages=messages))))
            earlier += (each for each in entry.messages if isinstance(each, Message))
    return attempts


def _entries(folder: Path) -> Iterator[Start | _Line]:
    path = folder / CALLS
    decoder = msgspec.json.Decoder(Start | _Line)
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # a line torn by a crash
            yield decoder.decode(line)


class Recorder:
    """Saves one role's calls, and counts them in the logbook. The architect's second model has the role "editor"."""

    def __init__(self, log: Logbook, role: str) -> None:
        self.log, self.role = log, role
        self._path = log.folder / CALLS
        self._saved = 0  # messages
        self._numbers: dict[Message, int] = {}
        self._lock = threading.Lock()  # an agent may make several calls at once
        with self._path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            line_end = b"" if file.read(1) in (b"", b"\n") else b"\n"  # of a torn line
            file.write(line_end + msgspec.json.encode(Start(role)) + b"\n")

    def add(self, call: Call) -> None:
        with self._lock, self._path.open("ab") as file:
            messages = tuple(self._numbers.get(message, message) for message in call.messages)
            file.write(msgspec.json.encode(structs.replace(call, messages=messages)) + b"\n")
            file.flush()
            if not call.copied:
                os.fsync(file.fileno())
            for message in messages:
                if isinstance(message, Message):
                    self._numbers[message] = self._saved
                    self._saved += 1
        self.log.count(call.usage)
        if call.reply:
            with self._lock:
                self._describe(call)

    def _describe(self, call: Call) -> None:
        prefix = "" if call.role == "main" else f"{call.role}_"
        self.log.details[f"{prefix}parameters"] = call.parameters
        if call.facts:  # older releases kept neither facts nor symptoms
            known = self.log.details.setdefault("calls", {})
            for key, value in call.facts.items():
                known[prefix + key] = list(dict.fromkeys([*known.get(prefix + key, ()), value]))
            symptoms.note(self.log, symptoms.REPLIES, call.symptoms)

    def add_copy(self, call: Call) -> None:
        self.add(structs.replace(call, copied=True))
        # The model took this long, although the solver does not wait for it again.
        self.log.count(Usage(duration=call.usage.model_seconds))
