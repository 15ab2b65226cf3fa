"""Answer an agent's call: with a saved reply, by passing it through, or by translating it."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import httpx

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import ExerciseError, HarnessError
from polyglot_harness.models.faults import Fault, Outcome, Refused, Remedy, one_line
from polyglot_harness.models.gateway.forwarding import Forwarding, NotSpoken
from polyglot_harness.models.gateway.requests import Part, comparable, conversation, fits, sealed
from polyglot_harness.models.litellm.protocols import Endpoint, Translator, find_endpoint
from polyglot_harness.models.litellm.route import Json
from polyglot_harness.models.model import LiveModel, Send
from polyglot_harness.models.store import Call, key_of
from polyglot_harness.records import Failure, Reply, Usage
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.settings import Agent, ModelSettings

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
