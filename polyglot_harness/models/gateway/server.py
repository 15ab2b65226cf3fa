"""Serve one exercise's agent over HTTP."""

import asyncio
import hmac
import json
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from aiohttp import web

from polyglot_harness.models.gateway.handler import AgentCall, CallHandler, Ending, refusal
from polyglot_harness.models.litellm.protocols import PATHS
from polyglot_harness.models.litellm.wire import json_object

HEARTBEAT_SECONDS = 10.0  # a client takes a long silence for a dead connection
LARGEST_REQUEST = 32 * 2**20  # bytes
_CALLS_AT_ONCE = 16  # further ones wait
_COUNT = "/count_tokens"
_Value = TypeVar("_Value")


class _Pending:
    """A call whose response the agent has not had whole. Making one starts it."""

    def __init__(self, reader: web.Request, answer: Callable[..., Ending]) -> None:
        self.reader = reader  # the latest that asked for it
        self.parts: list[bytes] = []
        self.changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self.ending = self._loop.run_in_executor(None, answer, self._write)
        self.ending.add_done_callback(lambda _: self.changed.set())

    def _write(self, part: bytes) -> None:
        self.parts.append(part)
        with suppress(RuntimeError):  # an abandoned call may outlive the loop
            self._loop.call_soon_threadsafe(self.changed.set)


class Gateway:
    """It serves from a thread of its own, between entering and leaving."""

    def __init__(self, handler: CallHandler, token: str) -> None:
        self.handler, self.token = handler, token
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True)
        self._loop.set_default_executor(ThreadPoolExecutor(_CALLS_AT_ONCE, "gateway-call"))
        self._pending: dict[tuple[str, bytes], _Pending] = {}  # by path and body
        self._endings: list[asyncio.Future[Ending]] = []  # of all calls, even those that a repeat has replaced
        app = web.Application(client_max_size=LARGEST_REQUEST)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    def __enter__(self) -> Self:
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.SockSite(self._runner, self._listener).start())
        return self

    def __exit__(self, *_: object) -> None:
        self.settle()
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.handler.close()

    def settle(self) -> int:
        """Once the agent has ended, wait for the calls that are being paid for. Return how many it left behind."""
        return self._run(self._settle())

    def _run(self, coroutine: Coroutine[Any, Any, _Value]) -> _Value:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _settle(self) -> int:
        abandoned, self.handler.accepting = len(self._pending), False
        self._pending.clear()
        endings, self._endings = self._endings, []
        await asyncio.gather(*endings)
        self.handler.accepting = True
        return abandoned

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        given = (request.headers.get(name, "").split(" ")[-1] for name in ("Authorization", "x-api-key"))
        path = request.path.rstrip("/").removesuffix(_COUNT)
        protocol = next((name for name, ending in PATHS.items() if path.endswith(f"/{ending}")), None)
        if not any(hmac.compare_digest(each.encode(errors="replace"), self.token.encode()) for each in given):
            return _whole(*refusal("This is not the gateway's token for this exercise.", 401, "invalid_api_key"))
        if path.endswith("/models"):
            return web.json_response({"object": "list", "data": [{"id": self.handler.model_name, "object": "model"}]})
        if protocol is None or request.method != "POST":
            return _whole(*refusal(f"The gateway takes a POST to /v1/{', /v1/'.join(PATHS.values())}.", 404))
        try:
            return await self._serve(request, protocol, await request.read())
        except web.HTTPRequestEntityTooLarge:
            return _whole(*self.handler.refuse(f"its size is over {LARGEST_REQUEST >> 20} MB", 413))
        except ConnectionError:  # the agent hung up
            return web.Response(status=400)

    async def _serve(self, request: web.Request, protocol: str, body: bytes) -> web.StreamResponse:
        if (asked := json_object(body)) is None:
            return _whole(*self.handler.refuse("its body is not a JSON object"))
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = AgentCall(protocol, asked, headers, request.query_string, role=request.path.split("/")[1])
        if request.path.endswith(_COUNT):
            return _whole(*await asyncio.to_thread(self.handler.count_tokens, call))
        pending = self._pending.get((request.path, body))
        # An agent that lost patience and asks again gets the reply that is already being paid for.
        if pending is None or pending.reader.transport:
            pending = self._pending[request.path, body] = _Pending(request, partial(self.handler.answer, call))
            self._endings.append(pending.ending)
        pending.reader = request
        response = await _respond(request, protocol, bool(asked.get("stream")), pending)
        self._pending.pop((request.path, body), None)
        with suppress(ConnectionError):
            await response.write_eof()
        return response


async def _respond(request: web.Request, protocol: str, streams: bool, pending: _Pending) -> web.StreamResponse:
    """A slow call's response begins before its outcome is known, with what a parser skips: a comment, or a blank."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream" if streams else "application/json"})
    sent = 0
    while sent < len(pending.parts) or not pending.ending.done():
        if sent == len(pending.parts):
            pending.changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(pending.changed.wait(), HEARTBEAT_SECONDS)
                continue
        parts = pending.parts[sent:]
        sent += len(parts)
        await response.prepare(request)
        await response.write(b"".join(parts) or (b": waiting for the model\n\n" if streams else b"\n"))
    status, rest = pending.ending.result()
    if not response.prepared:
        response.set_status(status)
        is_json = status != 200 or rest.lstrip()[:1] == b"{"
        response.content_type = "application/json" if is_json else "text/event-stream"
    elif streams and status != 200:
        rest = _error_event(protocol, rest)
    await response.prepare(request)
    await response.write(rest)
    return response


def _error_event(protocol: str, body: bytes) -> bytes:
    """For a stream that has begun, when it is too late for a status."""
    found = (json_object(body) or {}).get("error")
    error = found if isinstance(found, dict) else {"type": "api_error", "message": body.decode(errors="replace")}
    failed = {"type": "response.failed", "response": {"status": "failed", "output": [], "error": error}}
    event = failed if protocol == "responses" else {"type": "error", "error": error}
    return (f"event: {event['type']}\n" * (protocol != "chat") + f"data: {json.dumps(event)}\n\n").encode()


def _whole(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")
