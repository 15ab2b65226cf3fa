"""Thin out a stream before litellm reads it.

litellm spends about 0.5 ms and keeps some kilobytes for each event, and servers send one for each token. So events
that differ only in their piece of text are joined into one, which means the same in every protocol.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

LONGEST_REPLY = 4_000_000  # characters
LARGEST_BODY = 8_000_000  # bytes in one event, or in a response that is not streamed
HIDDEN_TAG = "think\u2060>"

_KEYS = rb"content|reasoning_content|reasoning|text|thinking|partial_json|arguments|delta|response"
_STRING = rb'[^"\\]*(?:\\.[^"\\]*)*'
_PIECE = re.compile(rb'("(?:%b)": ?")(%b)' % (_KEYS, _STRING))
# These change with every event, and mean nothing to us.
_STAMP = re.compile(rb'"(?:created|created_at|sequence_number|obfuscation)": ?(?:\d+|"%b")' % _STRING)
_SHORTEST_HOLD, _LONGEST_HOLD = 0.5, 2.0  # seconds; the live view lags by this much
_MOST_JOINED = 4000
_READ_AT_ONCE = 100  # pieces of the body
_A_WAIT, _GATHER = 0.001, 0.1  # seconds


class TooLong(Exception):
    """The reply goes beyond LONGEST_REPLY or LARGEST_BODY."""


def json_object(text: str | bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def read_whole(body: Iterable[bytes], cut: bool) -> bytes:
    """`cut` says that it is no reply, so that its beginning will do."""
    whole = bytearray()
    for data in body:
        whole += data
        if len(whole) > LARGEST_BODY:
            if cut:
                break
            raise TooLong
    return bytes(whole)


def gathered(body: Iterator[bytes]) -> Iterator[bytes]:
    """Once a long stream is caught up with, let it gather. Waking for a token costs more than reading it."""
    yield from islice(body, _READ_AT_ONCE)
    asked = time.monotonic()
    for data in body:
        had_to_wait = time.monotonic() - asked > _A_WAIT
        yield data
        if had_to_wait:
            time.sleep(_GATHER)
        asked = time.monotonic()


def split_events(body: Iterable[bytes], separator: bytes) -> Iterator[bytes]:
    """Ollama sends one event a line. Server-sent events end with an empty line."""
    rest = bytearray()
    for data in body:
        searched = max(0, len(rest) - 1)
        rest += data.replace(b"\r", b"")
        if rest.find(separator, searched) >= 0:
            *events, rest = rest.split(separator)
            yield from map(bytes, events)
        if len(rest) > LARGEST_BODY:
            raise TooLong
    if rest.strip():
        yield bytes(rest)


def joined(events: Iterable[bytes]) -> Iterator[bytes]:
    """The first text passes at once. If the stream breaks, what was held back passes before the error."""
    held: list[list[bytes]] = []
    held_shape, started, due = None, time.monotonic(), 0.0
    try:
        for event in events:
            parts = _PIECE.split(event)  # what comes before a key, the key, its text, and so on
            pieces, parts[2::3] = parts[2::3], [b""] * (len(parts) // 3)
            shape = _STAMP.sub(b"", b"".join(parts))
            if held and shape != held_shape:
                yield _join(held)
            if not pieces or b'"name"' in shape:  # a name begins a tool call, or marks a whole one
                yield event
                continue
            parts[2::3], held_shape = pieces, shape
            held.append(parts)
            if ((now := time.monotonic()) >= due and any(pieces)) or len(held) == _MOST_JOINED:
                due = now + min(max(_SHORTEST_HOLD, (now - started) / 10), _LONGEST_HOLD)
                yield _join(held)
    except Exception:
        if held:
            yield _join(held)
        raise
    if held:
        yield _join(held)


def _join(held: list[list[bytes]]) -> bytes:
    """Empties `held`."""
    event = held[0]
    for at in range(2, len(event), 3):
        event[at] = b"".join([parts[at] for parts in held])
    held.clear()
    return b"".join(event)
