"""The HTTP exchange beneath a call. litellm sends through it, so that we see both sides and can hang up."""

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any

import httpx

from polyglot_harness.models import quirks
from polyglot_harness.models.events import joined, split_events, unhurried
from polyglot_harness.models.query import json_object

_CONNECT_SECONDS = 15
_SERVED = {
    "model": "served_model",
    "modelVersion": "served_model",
    "provider": "upstream_host",
    "system_fingerprint": "system_fingerprint",
}
_current = threading.local()


class Wire:
    """Each call has a connection of its own, so no pool limits the calls in flight."""

    def __init__(self, ssl_verify: Any = None) -> None:
        self.request: dict[str, Any] = {}  # the body, as it was sent
        self.served: dict[str, str] = {}  # what the response says of who answered
        self.usage: dict[str, Any] = {}  # as the server worded it
        self.began = False  # whether a stream has sent anything
        self.said_done = False
        self.error = ""  # that a response with status 200 held
        self.finish_reason = ""  # as the server worded it
        self.whole: httpx.Response | None = None  # a response that came in one piece
        self._ssl_verify = ssl_verify
        self._socket: socket.socket | None = None
        self._hung_up = False
        self._open = ExitStack()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """litellm's requests on this thread take this wire."""
        _current.wire = self
        with self._open:
            yield

    def hang_up(self) -> None:
        """From any thread. Only a closed connection tells a server to stop generating."""
        self._hung_up = True
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, which another thread is in

    def send(self, request: httpx.Request) -> httpx.Response:
        body = json_object(request.read()) or {}
        if not body.keys() & {"messages", "input", "prompt", "contents"}:  # a sign-in, say
            return _whole(*self._fetch(request))
        if self.whole:  # litellm asks again in order to read it as an unstreamed reply
            return self.whole
        self.request = body
        response, content = self._fetch(request)
        kind = response.headers.get("content-type", "")
        if not response.is_success:
            return _whole(response, content)
        if "amazon.eventstream" in kind:
            return _rebuilt(response, content)
        first = next((data for data in content if data.strip()), b"")
        content = chain([first], content)
        # Some servers label a stream as JSON, and some that ignore a request to stream label their JSON as a stream.
        is_sse = not first.lstrip().startswith(b"{") if "event-stream" in kind else first.lstrip().startswith(b"data:")
        if is_sse or "ndjson" in kind:
            return _rebuilt(response, self._events(content, one_a_line="ndjson" in kind))
        data = b"".join(content)
        if document := json_object(data):
            self._note(document)
            self.whole = _whole(response, iter([json.dumps(quirks.with_items_apart(document)).encode()]))
        return self.whole or _whole(response, iter([data]))

    def _fetch(self, request: httpx.Request) -> tuple[httpx.Response, Iterator[bytes]]:
        from litellm.llms.custom_httpx.http_handler import get_ssl_configuration

        verify, certificate = get_ssl_configuration(self._ssl_verify), os.environ.get("SSL_CERTIFICATE")
        client = self._open.enter_context(httpx.Client(verify=verify, cert=certificate))
        # The caller keeps the time, by a clock that stands still while the process is suspended.
        request.extensions = {"timeout": httpx.Timeout(None, connect=_CONNECT_SECONDS).as_dict(), "trace": self._trace}
        response = client.send(request, stream=True)
        return response, response.iter_bytes()

    def _trace(self, step: str, details: dict[str, Any]) -> None:
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
            if self._hung_up:
                self.hang_up()

    def _events(self, content: Iterator[bytes], one_a_line: bool) -> Iterator[bytes]:
        mend = quirks.hide_think_tags if one_a_line else quirks.ItemsApart()
        for event in joined(split_events(unhurried(content), one_a_line)):
            self.began = True
            self.said_done |= event.rstrip().endswith(b"[DONE]")
            document = json_object(event[max(0, event.find(b"{")) :]) or {}
            self._note(document)
            yield mend(event, document) + (b"\n" if one_a_line else b"\n\n")

    def _note(self, document: dict[str, Any]) -> None:
        """litellm puts the name that was asked for in place of the server's, and drops what it does not know."""
        match document.get("choices"):
            case [{"finish_reason": str(reason)}, *_]:
                self.finish_reason = reason
        for part in (document, document.get("message"), document.get("response")):
            if isinstance(part, dict):
                self.error = json.dumps(part["error"]) if part.get("error") else self.error
                self.served |= {name: part[key] for key, name in _SERVED.items() if isinstance(part.get(key), str)}
                self.usage |= part["usage"] if isinstance(part.get("usage"), dict) else {}


class Transport(httpx.BaseTransport):
    """Gives each of litellm's requests to the wire of its thread."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if wire := getattr(_current, "wire", None):
            return wire.send(request)  # type: ignore[no-any-return]
        with httpx.Client() as client:  # not a call of ours
            response = client.send(request, stream=True)
            return _whole(response, response.iter_bytes())


def _whole(response: httpx.Response, content: Iterator[bytes]) -> httpx.Response:
    return _rebuilt(response, b"".join(content))


def _rebuilt(response: httpx.Response, content: bytes | Iterator[bytes]) -> httpx.Response:
    """`content` is already decoded."""
    outdated = (b"content-encoding", b"content-length", b"transfer-encoding")
    headers = [(name, value) for name, value in response.headers.raw if name.lower() not in outdated]
    return httpx.Response(response.status_code, headers=headers, content=content)
