"""Serve one exercise's agent over HTTP: with a saved reply, by passing its call through, or by translating it."""

import asyncio
import hmac
import json
import re
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import httpx
from aiohttp import web

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import ExerciseError, HarnessError
from polyglot_harness.models.faults import Fault, Outcome, Refused, Remedy, one_line
from polyglot_harness.models.gateway.forwarding import Forwarding, NotSpoken
from polyglot_harness.models.gateway.requests import Part, comparable, conversation, fits, sealed
from polyglot_harness.models.litellm.protocols import PATHS, Endpoint, Translator, find_endpoint
from polyglot_harness.models.litellm.route import Json
from polyglot_harness.models.litellm.wire import json_object
from polyglot_harness.models.model import LiveModel, Send
from polyglot_harness.models.store import Call, key_of
from polyglot_harness.records import Failure, Reply, Usage
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.settings import Agent, ModelSettings

HEARTBEAT_SECONDS = 10.0  # a client takes a long silence for a dead connection
LARGEST_REQUEST = 32 * 2**20  # bytes
_CALLS_AT_ONCE = 16  # further ones wait
_COUNT = "/count_tokens"
_Value = TypeVar("_Value")
Ending = tuple[int, bytes]  # a response's status, and all of its body that has not been written yet
Watched = Mapping[str, Sequence[str]]  # for each instruction file, lines of which any shows that the model got it

_CACHE_MARKS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
# Agents know an overflow, after which they shorten their conversation, by OpenAI's words or by Anthropic's.
_OVERFLOW = "prompt is too long: it exceeds the model's maximum context length"
# In a tool's arguments, where a command begins.
_RUNS_TESTS = re.compile(
    r"""(?:(?:command|cmd)\\?"?: ?\W{1,3}|[;&|(] *|\\n *|(?:-m|run|npx|exec|timeout \d+|\w=\S+) )(?:[\w./]*/)?"""
    r"(?:pytest|unittest|jest|vitest|ctest|tox|bats|(?:go|cargo|gradlew?|mvn|make|npm|pnpm|yarn)(?: run| -\S+)* test)\b"
)


@dataclass(frozen=True)
class AgentCall:
    protocol: str
    request: Json
    headers: dict[str, str]  # with names in lower case
    query: str
    role: str  # the first step of its path, by which aider names its editor and its weak model


def refusal(message: str, status: int = 400, code: str = "invalid_request") -> Ending:
    kind = {401: "authentication_error", 502: "api_error"}.get(status, "invalid_request_error")
    return status, json.dumps({"type": "error", "error": {"type": kind, "code": code, "message": message}}).encode()


class CallHandler:
    """Several threads may use it at once. `models` are by role."""

    def __init__(self, agent: Agent, models: Mapping[str, ModelSettings], log: Logbook, control: Control) -> None:
        self.model_name = models["main"].name.rpartition("/")[2]
        self.waiting, self.accepting = WaitingTime(), True
        self.stop: Exception | None = None  # why the exercise cannot go on
        self.ending: Failure | ExerciseError | None = None  # what was wrong with the latest call
        self._agent, self._log, self.transcript = agent, log, Transcript(log)
        self._models = {role: LiveModel(_with_caching(model), log, control, role) for role, model in models.items()}
        self._translators = {role: Translator(model.name, not agent.earlier_rules) for role, model in models.items()}
        self._endpoints: dict[tuple[str, str], Endpoint | None] = {}

    def endpoint(self, role: str, protocol: str) -> Endpoint | None:
        if (role, protocol) not in self._endpoints and not self._agent.earlier_rules:
            # aider is given the user's options, and words them itself.
            self._endpoints[role, protocol] = find_endpoint(self._models[role].route, protocol, not self._agent.aider)
        return self._endpoints.get((role, protocol))

    def close(self) -> None:
        for endpoint in filter(None, self._endpoints.values()):
            endpoint.client.close()

    def answer(self, call: AgentCall, write: Callable[[bytes], None]) -> Ending:
        """`write` takes the events of a stream as they come."""
        call = replace(call, role=call.role if call.role in self._models else "main")
        try:
            if self.accepting and not self.stop:
                with self.waiting.of_call():
                    return self._answer(replace(call, request=sealed(call.request)), write)
        except Refused as error:  # the try is spoilt only if the agent ends here
            self.ending = error
            return refusal(mask(error.fault.words) or "The provider gave no reply.")
        except (HarnessError, OSError) as error:
            self.stop = self.stop or error
        except Exception as error:  # litellm's errors have no common base
            return self.refuse(f"it lacks {error}" if isinstance(error, KeyError) else one_line(str(error)))
        # The cause may name the provider's address, which is not the agent's business. It is about to be ended.
        return refusal("The harness has stopped this try.", code="exercise_stopped")

    def refuse(self, cause: str, status: int = 400) -> Ending:
        self.ending = ExerciseError(f"The gateway cannot take the agent's call: {cause}")
        self._log.add(Kind.NOTE, str(self.ending))
        return refusal(str(self.ending), status)

    def count_tokens(self, call: AgentCall) -> Ending:
        """It is free, and Claude Code would otherwise pay for a reply in order to learn the count."""
        with suppress(httpx.HTTPError):
            if endpoint := self.endpoint("main", "messages"):
                asked = sealed(call.request) | {"model": endpoint.options["model"]}
                response = endpoint.client.send(endpoint.request(asked, call.headers, call.query, "/count_tokens"))
                return response.status_code, mask(response.text).encode()
        return refusal("The provider does not count tokens.", 404)

    def _answer(self, call: AgentCall, write: Callable[[bytes], None]) -> Ending:
        self.transcript.add_request(list(conversation(call.request)))
        model = self._models[call.role]
        if endpoint := self.endpoint(call.role, call.protocol):
            with suppress(NotSpoken):
                return self._forward(call, Forwarding(model, endpoint, write))
            self._endpoints[call.role, call.protocol] = None
            self._log.add(Kind.NOTE, "The server refuses the agent's protocol, so its calls are translated.")

        def ask(messages: list[Json], parameters: Json) -> Call:
            return self._ask(call, partial(model.send_chat, messages, parameters), is_translated=True)

        try:
            return 200, self._translators[call.role].answer(call.protocol, call.request, ask)
        except OverflowError:
            return refusal(_OVERFLOW, code="context_length_exceeded")

    def _forward(self, call: AgentCall, forwarding: Forwarding) -> Ending:
        try:
            saved = self._ask(call, partial(forwarding.send, call.request, call.headers, call.query), False)
        except Refused as error:
            if forwarding.status == 200:  # an agent asks again when a stream breaks off
                self.ending = ExerciseError(*error.args)
                return refusal(mask(error.fault.words) or "The reply broke off.", 502, "server_error")
            self.ending = error  # it may know how to mend its request, so it gets the provider's own response
            return forwarding.status or 502, mask(forwarding.received.decode(errors="replace")).encode()
        forwarding.endpoint.has_answered = True
        status, _, body = saved.raw.partition(b"\n")
        if status == b"200":
            return 200, body[forwarding.delivered :]
        return int(status), mask(body.decode(errors="replace")).encode()

    def _ask(self, call: AgentCall, send: Send, is_translated: bool) -> Call:
        features = [call.headers.get(name) for name in ("anthropic-beta", "openai-beta")]
        key, started = key_of([call.protocol, is_translated, features, comparable(call.request)]), time.monotonic()
        send = partial(_optional, send) if call.role == "weak" else send
        saved = self._models[call.role].ask(key, send, fits=partial(fits, call.request))
        assert saved.reply
        # A saved reply brings the seconds that it once took, but is there at once.
        self.waiting.answered(min(saved.usage.model_seconds, time.monotonic() - started))
        self.transcript.add_reply(saved.reply, is_translated)
        malformed = Failure.MALFORMED if saved.reply.malformed else None
        self.ending = Failure.CONTEXT_EXHAUSTED if saved.reply.exhausted else malformed
        return saved


class Transcript:
    """What the calls leave in the history and the record."""

    def __init__(self, log: Logbook) -> None:
        self._log, self._lock = log, threading.Lock()
        self._seen: set[Part] = set()
        self._last: Sequence[Part] = ()
        self._awaited: Watched = {}

    def watch(self, files: Watched) -> None:
        self._awaited = files
        self._log.details |= {"setup_reached": dict.fromkeys(files, False)} if files else {}

    def add_request(self, parts: Sequence[Part]) -> None:
        """Each call repeats earlier parts. What follows the model's last reply is new, even if it was said before."""
        last_reply = max((at for at, part in enumerate(parts) if part[0] is Kind.REPLY), default=len(parts))
        with self._lock:
            is_retry, self._last = parts == self._last, parts
            for at, (kind, text, call_id) in enumerate(parts):
                is_new = parts[at] not in self._seen or (at > last_reply and not (is_retry or call_id))
                if is_new and kind is not Kind.REPLY:
                    self._seen.add(parts[at])
                    self._log.add(kind, text)
                    for name, lines in self._awaited.items():
                        self._log.details["setup_reached"][name] |= any(line in text for line in lines)

    def add_reply(self, reply: Reply, translated: bool) -> None:
        log, calls = self._log, reply.tool_calls
        test_runs = sum(bool(_RUNS_TESTS.search(call.arguments)) for call in calls)
        log.count(Usage(agent_calls=1, translated_calls=translated, tool_calls=len(calls), agent_test_runs=test_runs))
        log.count(Usage(num_exhausted_context_windows=reply.exhausted, num_malformed_responses=reply.malformed))
        with self._lock:
            if reply.reasoning:
                log.add(Kind.REASONING, reply.reasoning)
            if reply.text or not calls:
                log.add(Kind.REPLY, reply.text)
            for call in calls:
                log.add(Kind.TOOL_CALL, f"{call.name} {call.arguments}")
                uses = log.details.setdefault("tools", {})
                uses[call.name] = uses.get(call.name, 0) + 1
            if reply.exhausted:
                log.add(Kind.NOTE, "The request overflowed the context, or the reply was cut at the token limit.")


class WaitingTime:
    """The seconds that do not count against an agent's time-out. Calls that overlap are counted once.

    No wait for the gateway counts while it lasts. Once a reply is there, the time that the model took for it does.
    So an agent is never ended in mid-call and loses nothing to an outage, yet one that loops runs out of time.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._seconds = 0.0
        self._calls = 0
        self._read_at = self._answered_at = time.monotonic()

    def seconds(self, more_calls: int = 0) -> float:
        with self._lock:
            earlier, self._read_at = self._read_at, time.monotonic()
            self._seconds += self._read_at - earlier if self._calls else 0
            self._calls += more_calls
            return self._seconds

    @contextmanager
    def of_call(self) -> Iterator[None]:
        self.seconds(+1)
        try:
            yield
        finally:
            self.seconds(-1)

    def answered(self, model_seconds: float) -> None:
        with self._lock:
            self._seconds = self.seconds() - min(model_seconds, self._read_at - self._answered_at)
            self._answered_at = self._read_at


def _optional(send: Send) -> Outcome:
    """If aider's weak model is unknown or retired, aider lets its main model write the summary."""
    call, fault = send()
    if fault and fault.remedy is Remedy.STOP_RUN:
        return call, Fault(Remedy.FAIL_EXERCISE, "aider's weak model is refused")
    return call, fault


def _with_caching(model: ModelSettings) -> ModelSettings:
    """For translated calls. Claude caches only what is marked, and each call repeats all that came before."""
    if "claude" not in model.name:
        return model
    marks = {"cache_control_injection_points": _CACHE_MARKS}
    return replace(model, cache_control=False, extra_params=marks | model.extra_params)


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
