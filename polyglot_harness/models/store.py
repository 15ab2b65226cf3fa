"""The reply store: each exercise's calls, saved as they happen, one JSON object a line, and found by their request."""

import hashlib
import json
import os
import threading
import uuid
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import structs

from polyglot_harness.credentials import MASK, hide, mask, reveal
from polyglot_harness.records import Message, Reply, Usage
from polyglot_harness.runs import symptoms
from polyglot_harness.runs.logbook import Logbook, read_lines
from polyglot_harness.runs.rundir import CALLS, REUSABLE


def key_of(request: object) -> str:
    """Requests with one key take the same reply. `request` is any JSON. Stored runs depend on how this is made."""
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


def chat_key(messages: Sequence[Message], parameters: Mapping[str, Any] | str) -> str:
    """`parameters` may be the digest that format 2 has in place of them."""
    parts = [(m.role, encodable(m.content), [*map(astuple, m.tool_calls)], m.tool_call_id) for m in messages]
    return key_of([parts, parameters if isinstance(parameters, str) else key_of(parameters)[:16] if parameters else ""])


class Start(msgspec.Struct, tag="start"):
    """The exercise starts, or starts again. This role's earlier calls belong to attempts that did not finish."""

    role: str


class Call(msgspec.Struct, tag="call", kw_only=True, omit_defaults=True):
    role: str = ""
    key: str = ""
    id: str = ""  # of the purchase, which its copies share
    # A chat's, so that a replay can show what differs. In the file, one that was saved since the Start is its number.
    messages: tuple[Message | int, ...] = ()
    reply: Reply | None = None  # None for a call that was charged but gave nothing to use
    packed: bytes = b""  # a response that was passed through to an agent
    usage: Usage
    parameters: dict[str, Any] = {}  # as they were sent, with tools by name
    copied: bool = False  # from an earlier attempt or another run, so not paid for again
    parameters_digest: str = ""  # formats 1 and 2 have this in place of `key` and `id`
    address: str | None = None  # of the server; None for the provider's own, and in format 1
    carried: dict[str, Any] = {}  # what the provider wants back with the reply, such as signed thinking
    facts: dict[str, Any] = {}  # who answered and at what prices, under the keys of the record
    symptoms: tuple[str, ...] = ()

    @property
    def raw(self) -> bytes:
        return reveal(zlib.decompress(self.packed).decode("latin-1")).encode("latin-1") if self.packed else b""

    def revealed(self) -> Self:
        """As it was before a key in it was hidden."""
        return msgspec.json.decode(reveal(msgspec.json.encode(self).decode()), type=type(self))

    def as_reused(self) -> Self:
        """As another run counts it."""
        usage = replace(self.usage, reused_calls=int(bool(self.reply)), reused_cost=self.usage.cost)
        return structs.replace(self, copied=True, usage=usage)


def pack(raw: bytes) -> bytes:
    """A stream repeats the same words around each token."""
    return zlib.compress(hide(raw.decode("latin-1")).encode("latin-1"), 1) if raw else b""


def reusable_calls(folder: Path) -> list[Call]:
    """Those of other runs that the exercise may use."""
    with suppress(FileNotFoundError, msgspec.DecodeError):  # it goes when the exercise ends
        return msgspec.json.decode((folder / REUSABLE).read_bytes(), type=list[Call])
    return []


def read_attempts(folder: Path, role: str) -> list[list[Call]]:
    """One role's calls in each attempt at the exercise, oldest first."""
    attempts: list[list[Call]] = []
    saved: list[Message] = []
    packed: dict[str, bytes] = {}
    for entry in read_lines(folder / CALLS, Start | Call):
        with suppress(IndexError):  # the lines that refer to a torn one are lost too
            if entry.role == role and isinstance(entry, Start):
                attempts.append([])
                saved = []
            elif entry.role == role and isinstance(entry, Call):
                saved += (each for each in entry.messages if isinstance(each, Message))
                entry.messages = messages = tuple(saved[m] if isinstance(m, int) else m for m in entry.messages)
                if not entry.id:  # older releases masked keys in replies for good, and such code is not the model's
                    entry.key = "" if MASK in repr(entry.reply) else chat_key(messages, entry.parameters_digest)
                    entry.id = f"{entry.key} {entry.usage.model_seconds}"
                entry.packed = packed.setdefault(entry.id, entry.packed)
                attempts[-1].append(entry)
    return attempts


class Store:
    """One role's calls in one exercise, which it also counts. The architect's second model has the role "editor".

    Several threads may use it at once. Other runs' calls serve only if they went to the same `address`.
    """

    def __init__(self, log: Logbook, role: str, address: str | None = None) -> None:
        self._log, self._role, self._lock = log, role, threading.Lock()
        self._numbers: dict[Message, int] = {}
        earlier = [call for calls in read_attempts(log.folder, role) for call in calls]
        self._in_file = {call.id for call in earlier}
        self._unused: dict[str, dict[str, Call]] = {}  # by key and id
        others = (call for call in reusable_calls(log.folder) if (call.role, call.address) == (role, address))
        for call in (*earlier, *others):
            if call.reply:
                self._unused.setdefault(call.key, {}).setdefault(call.id, call)
        # What earlier attempts paid is spent, and counts as discarded until its reply is used.
        self._discard(sum(call.usage.cost for call in earlier if not call.copied))
        with (log.folder / CALLS).open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            line_end = b"" if file.read(1) in (b"", b"\n") else b"\n"  # of a torn line
            file.write(line_end + msgspec.json.encode(Start(role)) + b"\n")

    def take(self, key: str, messages: Sequence[Message], fits: Callable[[Call], bool]) -> Call | None:
        """A saved reply to the request. Each is given once, so a request that is repeated gets the next."""
        with self._lock:
            if not ((calls := self._unused.get(key)) and fits(next(iter(calls.values())))):
                return None
            call = calls.pop(next(iter(calls))).revealed()
            self._discard(-call.usage.paid)
        return self.add(structs.replace(call, messages=tuple(messages), copied=True))

    def add(self, call: Call) -> Call:
        call = structs.replace(call, role=self._role, id=call.id or uuid.uuid4().hex)
        with self._lock:
            line = structs.replace(call, messages=(), packed=b"" if call.id in self._in_file else call.packed)
            line.messages = tuple(map(self._numbered, call.messages))
            with (self._log.folder / CALLS).open("ab") as file:
                file.write(hide(msgspec.json.encode(line).decode()).encode() + b"\n")
                file.flush()
                if not call.copied:
                    os.fsync(file.fileno())
            self._count(call)
        return call

    def _numbered(self, message: Message | int) -> Message | int:
        assert isinstance(message, Message)
        if message in self._numbers:
            return self._numbers[message]
        self._numbers[message] = len(self._numbers)
        return replace(message, content=encodable(mask(message.content)))

    def _count(self, call: Call) -> None:
        # The model took this long over a copy, although the solver does not wait for it again.
        self._log.count(call.usage + Usage(duration=call.usage.model_seconds if call.copied else 0))
        prefix, details = "" if self._role == "main" else f"{self._role}_", self._log.details
        if call.reply:
            details[f"{prefix}parameters"] = call.parameters
        if call.reply and call.facts:  # format 1 kept neither facts nor symptoms
            known = details.setdefault("calls", {})
            for key, value in call.facts.items():
                known[prefix + key] = list(dict.fromkeys([*known.get(prefix + key, ()), value]))
            symptoms.note(self._log, symptoms.REPLIES, call.symptoms)

    def _discard(self, cost: float) -> None:
        # Rounded, so that it comes back to exactly 0 when every reply is used.
        before = self._log.usage.discarded_cost
        self._log.count(Usage(discarded_cost=max(0.0, round(before + cost, 10)) - before))


def encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
