"""Serve one exercise's agent over HTTP, on a port and with a token of its own."""

import asyncio
import hmac
import json
import secrets
import socket
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TypeVar

from aiohttp import web

from polyglot_harness.models.gateway.events import Json
from polyglot_harness.models.gateway.protocols import PROTOCOLS, WireProtocol
from polyglot_harness.models.gateway.relay import Declined, Relay
from polyglot_harness.models.litellm.events import json_object

HEARTBEAT_SECONDS = 10.0  # a client takes a long silence for a dead connection
LARGEST_REQUEST = 32 * 2**20  # bytes
_CALLS_AT_ONCE = 16  # further ones wait
_Value = TypeVar("_Value")


class Gateway:
    """It serves from a thread of its own, between entering and leaving."""

    def __init__(self, relay: Relay) -> None:
        self.relay = relay
        self.token = f"sk-gateway-{secrets.token_hex(16)}"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True)
        self._callers = ThreadPoolExecutor(_CALLS_AT_ONCE, "gateway-call")
        # The calls whose response the agent has not had yet, by path and body, each with the latest request for it.
        self._undelivered: dict[tuple[str, bytes], tuple[asyncio.Future[Json | Declined], web.Request]] = {}
        self._under_way: set[asyncio.Future[Json | Declined]] = set()
        self._accepting = True
        app = web.Application(client_max_size=LARGEST_REQUEST)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    def __enter__(self) -> Self:
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self.settle()
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._callers.shutdown()

    @property
    def environment(self) -> dict[str, str]:
        """What leads the usual clients here."""
        url = f"http://127.0.0.1:{self.port}"
        return {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_BASE": f"{url}/v1",
            "OPENAI_API_KEY": self.token,
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": self.token,
            "GATEWAY_MODEL": self.relay.model_name,
        }

    def settle(self) -> int:
        """Once the agent has ended, wait for the calls that are being paid for. Return how many it did not wait for."""
        return self._run(self._settle())

    def _run(self, coroutine: Coroutine[Any, Any, _Value]) -> _Value:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()

    async def _settle(self) -> int:
        abandoned = len(self._undelivered)
        self._undelivered.clear()
        self._accepting = False
        await asyncio.gather(*self._under_way)
        self._accepting = True
        return abandoned

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        path = request.path.removeprefix("/v1").strip("/")
        try:
            self._require_token(request)
            if path == "models":
                return web.json_response({"object": "list", "data": [{"id": self.relay.model_name, "object": "model"}]})
            if path not in PROTOCOLS or request.method != "POST":
                raise Declined(404, "not_found", f"The gateway takes a POST to /v1/{', /v1/'.join(PROTOCOLS)}.")
            return await self._serve(request, path, await request.read())
        except Declined as error:
            return web.json_response(error.body(), status=error.status)
        except ConnectionError:  # the agent hung up
            return web.Response(status=400)

    def _require_token(self, request: web.Request) -> None:
        given = (request.headers.get(name, "").split(" ")[-1] for name in ("Authorization", "x-api-key"))
        if not any(hmac.compare_digest(each.encode(errors="replace"), self.token.encode()) for each in given):
            raise Declined(401, "invalid_api_key", "This is not the gateway's token for this exercise.")

    async def _serve(self, request: web.Request, path: str, body: bytes) -> web.StreamResponse:
        protocol, asked = PROTOCOLS[path], json_object(body)
        if asked is None:
            raise Declined(400, "invalid_request", "The request's body is not a JSON object.")
        call, earlier = self._undelivered.get((path, body), (None, request))
        # An agent that lost patience and asks again gets the reply that is already being paid for.
        if call is None or earlier.transport:
            call = self._loop.run_in_executor(self._callers, self._answer, protocol, asked)
            self._under_way.add(call)
            call.add_done_callback(self._under_way.discard)
        self._undelivered[path, body] = call, request
        response = await _respond(request, protocol, bool(asked.get("stream")), call)
        self._undelivered.pop((path, body), None)
        with suppress(ConnectionError):
            await response.write_eof()
        return response

    def _answer(self, protocol: WireProtocol, asked: Json) -> Json | Declined:
        if not self._accepting:
            return Declined(400, "try_over", "The try is over.")
        try:
            return self.relay.answer(protocol, asked)
        except Declined as error:
            return error


async def _respond(
    request: web.Request, protocol: WireProtocol, streams: bool, call: asyncio.Future[Json | Declined]
) -> web.StreamResponse:
    """A slow call's response begins before its outcome is known, with what a parser skips: a comment, or a blank."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream" if streams else "application/json"})
    while (await asyncio.wait([call], timeout=HEARTBEAT_SECONDS))[1]:
        await response.prepare(request)
        await response.write(b": waiting for the model\n\n" if streams else b"\n")
    outcome = call.result()
    if not isinstance(outcome, Declined):
        text = "".join(protocol.events(outcome)) if streams else json.dumps(outcome)
    elif streams and response.prepared:
        text = protocol.error_event(outcome.body())
    else:
        text = json.dumps(outcome.body())
        if not response.prepared:
            response.set_status(outcome.status)
            response.content_type = "application/json"
    await response.prepare(request)
    await response.write(text.encode())
    return response
