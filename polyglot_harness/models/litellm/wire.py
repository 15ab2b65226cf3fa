"""The HTTP exchange beneath a call. litellm sends through it, so that we see both sides and can hang up."""

import json
import os
import re
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import Any

import httpx

from polyglot_harness.credentials import is_secret_name, remember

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
_CONNECT_SECONDS = 15
_THIS_MACHINE = re.compile(r"127\.[\d.]+|0\.0\.0\.0|::1|(.+\.)?localhost|host\.(docker|containers)\.internal")
_SERVED = {
    "model": "served_model",
    "modelVersion": "served_model",
    "provider": "upstream_host",
    "system_fingerprint": "system_fingerprint",
}
_current = threading.local()


class TooLong(Exception):
    """The reply goes beyond LONGEST_REPLY or LARGEST_BODY."""


def json_object(text: str | bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        return value if isinstance(value := json.loads(text), dict) else None
    return None


def http_client(url: httpx.URL | str, ssl_verify: Any = None) -> httpx.Client:
    """With litellm's settings for TLS. A proxy would take this machine's address for its own, so it gets none."""
    from litellm.llms.custom_httpx.http_handler import get_ssl_configuration

    verify, certificate = get_ssl_configuration(ssl_verify), os.environ.get("SSL_CERTIFICATE")
    return httpx.Client(verify=verify, cert=certificate, trust_env=not _THIS_MACHINE.fullmatch(httpx.URL(url).host))


class ResponseFacts:
    """What a response, or a stream so far, says beside its reply. All is as the server words it."""

    def __init__(self) -> None:
        self.served: dict[str, str] = {}  # who answered
        self.usage: dict[str, Any] = {}
        self.service_tier: str | None = None
        self.finish = self.error = ""  # the finish reason, and an error that came with status 200

    def note(self, document: dict[str, Any]) -> None:
        for part in (document, document.get("message"), document.get("response")):
            if isinstance(part, dict):
                if part.get("error") or part.get("type") == "error":
                    self.error = json.dumps(part.get("error") or part)
                if isinstance(part.get("usage"), dict):
                    self.usage |= {name: count for name, count in part["usage"].items() if count is not None}
                self.served |= {name: str(part[key]) for key, name in _SERVED.items() if part.get(key)}
                self.service_tier = part.get("service_tier") or self.service_tier


class Wire(ResponseFacts):
    """Each call has a connection of its own, so no pool limits the calls in flight."""

    def __init__(self, ssl_verify: Any = None) -> None:
        super().__init__()
        self.request: dict[str, Any] = {}  # the body, as it was sent
        self.began = self.said_done = False  # whether a stream has sent anything, and its last event
        self.refusal: httpx.Response | None = None  # a response with another status
        self.whole: httpx.Response | None = None  # a response that came in one piece
        self._ssl_verify, self._hung_up, self._open = ssl_verify, False, ExitStack()
        self._socket: socket.socket | None = None
        self._item: int | None = None  # of a Responses stream, whose text came last

    def in_use(self) -> ExitStack:
        """litellm's requests on this thread take this wire, whose connections close at the end of the block."""
        _current.wire = self
        return self._open

    def hang_up(self) -> None:
        """From any thread. Only a closed connection tells a server to stop generating."""
        self._hung_up = True
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, which another thread is in

    def send(self, request: httpx.Request) -> httpx.Response:
        body = json_object(request.read()) or {}
        is_call = body.keys() & {"messages", "input", "prompt", "contents"}  # and not a sign-in, say
        if is_call and self.whole:  # litellm asks again in order to read it as an unstreamed reply
            return self.whole
        response = self._fetch(request)
        content, kind = response.iter_bytes(), response.headers.get("content-type", "")
        if not is_call:
            return _rebuilt(response, b"".join(content))
        self.request, self.refusal = body, None
        if not response.is_success:
            self.refusal = _rebuilt(response, _read_whole(content, cut=True))
            return self.refusal
        if "amazon.eventstream" in kind:
            return _rebuilt(response, content)
        first = next((data for data in content if data.strip()), b"")
        content, is_json = chain([first], content), first.lstrip().startswith(b"{")
        # Some servers label a stream as JSON, and some that ignore a request to stream label their JSON as a stream.
        if "ndjson" in kind or (not is_json if "event-stream" in kind else first.lstrip().startswith(b"data:")):
            return _rebuilt(response, self._events(content, b"\n" if "ndjson" in kind else b"\n\n"))
        data = _read_whole(content, cut=not is_json)
        if document := json_object(data):
            self.whole = _rebuilt(response, self._mended(data, document))
        return self.whole or _rebuilt(response, data)

    def _fetch(self, request: httpx.Request) -> httpx.Response:
        for name, value in request.headers.items():
            if is_secret_name(name) and not value.startswith("AWS4"):  # a signature, which differs every time
                remember(value.rpartition(" ")[2])
        # The caller keeps the time, by a clock that stands still while the process is suspended.
        request.extensions = {"timeout": httpx.Timeout(None, connect=_CONNECT_SECONDS).as_dict(), "trace": self._trace}
        return self._open.enter_context(http_client(request.url, self._ssl_verify)).send(request, stream=True)

    def _trace(self, step: str, details: dict[str, Any]) -> None:
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
            if self._hung_up:
                self.hang_up()

    def _events(self, content: Iterator[bytes], separator: bytes) -> Iterator[bytes]:
        for event in joined(split_events(_gathered(content), separator)):
            self.began = True
            self.said_done |= event.rstrip().endswith(b"[DONE]")
            start = max(0, event.find(b"{"))
            yield event[:start] + self._mended(event[start:], json_object(event[start:]) or {}) + separator

    def _mended(self, data: bytes, document: dict[str, Any]) -> bytes:
        """Change what litellm would misread."""
        self.note(document)  # litellm puts our name for the model in place of the server's, and drops the rest
        match document:
            case {"choices": [dict(choice), *_]}:
                native = choice.get("native_finish_reason")  # OpenRouter's host's
                reason = native if str(native).startswith("MALFORMED") else choice.get("finish_reason")
                self.finish = str(reason or self.finish)
                if not _flatten_parts(choice.get("message") or choice.get("delta") or {}):
                    return data
            case {"candidates": [{"finishReason": str(reason)} as candidate, *_]}:
                self.finish = reason
                if reason.startswith("MALFORMED"):  # litellm would raise an error, and drop the token counts
                    candidate["finishReason"] = "STOP"
            # It joins the message items of a Responses reply with nothing, which glues a file's name to a sentence.
            case {"output": list(output)}:
                for item in [item for item in output if item.get("type") == "message" and item.get("content")][1:]:
                    item["content"][0]["text"] = "\n" + item["content"][0].get("text", "")
            case {"type": "response.output_text.delta", "output_index": index, "delta": str(text)}:
                document["delta"], self._item = text if self._item in (None, index) else "\n" + text, index
            # In Ollama's streams, it takes <think> anywhere in the text for the start of reasoning, even in code.
            case {"message": {"content": str(text)} as message} if self.began:
                message["content"] = text.replace("think>", HIDDEN_TAG)
            case _:
                return data
        return json.dumps(document).encode()


class Transport(httpx.BaseTransport):
    """Gives each of litellm's requests to the wire of its thread."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if wire := getattr(_current, "wire", None):
            return wire.send(request)  # type: ignore[no-any-return]
        with http_client(request.url) as client:  # not a call of ours
            response = client.send(request)
            return _rebuilt(response, response.content)


def _flatten_parts(message: dict[str, Any]) -> bool:
    """Mistral's models give a list of thinking and text parts for the content. Return whether this was one."""
    if not isinstance(parts := message.get("content"), list):
        return False
    thoughts = [part.get("thinking") or part.get("text") for part in parts if part.get("type") != "text"]
    flat = (each if isinstance(each, str) else "".join(p.get("text", "") for p in each or ()) for each in thoughts)
    message["reasoning_content"] = "".join(flat) or message.get("reasoning_content")
    message["content"] = "".join(part.get("text", "") for part in parts if part.get("type") == "text")
    return True


def _rebuilt(response: httpx.Response, content: bytes | Iterator[bytes]) -> httpx.Response:
    """`content` is already decoded."""
    outdated = (b"content-encoding", b"content-length", b"transfer-encoding")
    headers = [(name, value) for name, value in response.headers.raw if name.lower() not in outdated]
    return httpx.Response(response.status_code, headers=headers, content=content)


def _read_whole(body: Iterable[bytes], cut: bool) -> bytes:
    """`cut` says that it is no reply, so that its beginning will do."""
    whole = bytearray()
    for data in body:
        whole += data
        if len(whole) > LARGEST_BODY:
            if cut:
                break
            raise TooLong
    return bytes(whole)


def _gathered(body: Iterator[bytes]) -> Iterator[bytes]:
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
    """Join events that differ only in their text, since litellm spends 0.5 ms and some kilobytes on each.

    The first text passes at once. If the stream breaks, what was held back passes before the error.
    """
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
