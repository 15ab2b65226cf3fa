"""The HTTP exchange beneath a call. litellm sends through it, so that we see both sides and can hang up."""

import json
import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any

import httpx

from polyglot_harness.credentials import is_secret_name, remember
from polyglot_harness.models.litellm import events
from polyglot_harness.models.litellm.events import json_object

_CONNECT_SECONDS = 15
_THIS_MACHINE = re.compile(r"127\.[\d.]+|0\.0\.0\.0|::1|(.+\.)?localhost|host\.(docker|containers)\.internal")
_SERVED = {
    "model": "served_model",
    "modelVersion": "served_model",
    "provider": "upstream_host",
    "system_fingerprint": "system_fingerprint",
}
_current = threading.local()


def http_client(url: httpx.URL | str, ssl_verify: Any = None) -> httpx.Client:
    """With litellm's settings for TLS. A proxy would take this machine's address for its own, so it gets none."""
    from litellm.llms.custom_httpx.http_handler import get_ssl_configuration

    verify, certificate = get_ssl_configuration(ssl_verify), os.environ.get("SSL_CERTIFICATE")
    return httpx.Client(verify=verify, cert=certificate, trust_env=not _THIS_MACHINE.fullmatch(httpx.URL(url).host))


class Wire:
    """Each call has a connection of its own, so no pool limits the calls in flight."""

    def __init__(self, ssl_verify: Any = None) -> None:
        self.request: dict[str, Any] = {}  # the body, as it was sent
        self.served: dict[str, str] = {}  # what the response says of who answered
        self.usage: dict[str, Any] = {}  # these four are as the server worded them
        self.service_tier: str | None = None
        self.finish_reason = ""
        self.error = ""  # that a response with status 200 held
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
            self.refusal = _rebuilt(response, events.read_whole(content, cut=True))
            return self.refusal
        if "amazon.eventstream" in kind:
            return _rebuilt(response, content)
        first = next((data for data in content if data.strip()), b"")
        content, is_json = chain([first], content), first.lstrip().startswith(b"{")
        # Some servers label a stream as JSON, and some that ignore a request to stream label their JSON as a stream.
        if "ndjson" in kind or (not is_json if "event-stream" in kind else first.lstrip().startswith(b"data:")):
            return _rebuilt(response, self._events(content, b"\n" if "ndjson" in kind else b"\n\n"))
        data = events.read_whole(content, cut=not is_json)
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
        for event in events.joined(events.split_events(events.gathered(content), separator)):
            self.began = True
            self.said_done |= event.rstrip().endswith(b"[DONE]")
            start = max(0, event.find(b"{"))
            yield event[:start] + self._mended(event[start:], json_object(event[start:]) or {}) + separator

    def _note(self, document: dict[str, Any]) -> None:
        """litellm puts the name that was asked for in place of the server's, and drops what it does not know."""
        for part in (document, document.get("message"), document.get("response")):
            if isinstance(part, dict):
                self.error = json.dumps(part["error"]) if part.get("error") else self.error
                self.served |= {name: part[key] for key, name in _SERVED.items() if isinstance(part.get(key), str)}
                self.usage |= part["usage"] if isinstance(part.get("usage"), dict) else {}
                self.service_tier = part.get("service_tier") or self.service_tier

    def _mended(self, data: bytes, document: dict[str, Any]) -> bytes:
        """Change what litellm would misread."""
        self._note(document)
        match document:
            case {"choices": [dict(choice), *_]}:
                native = choice.get("native_finish_reason")  # OpenRouter's host's
                reason = native if str(native).startswith("MALFORMED") else choice.get("finish_reason")
                self.finish_reason = str(reason or self.finish_reason)
                if not _flatten_parts(choice.get("message") or choice.get("delta") or {}):
                    return data
            case {"candidates": [{"finishReason": str(reason)} as candidate, *_]}:
                self.finish_reason = reason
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
                message["content"] = text.replace("think>", events.HIDDEN_TAG)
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
