"""Answer one exercise's calls from an agent: with a saved reply, by passing the call through, or by translating it."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import ExerciseError, HarnessError
from polyglot_harness.models import LiveModel
from polyglot_harness.models.faults import Outcome, Refused, one_line
from polyglot_harness.models.gateway.forwarding import Forwarding, NotSpoken
from polyglot_harness.models.gateway.protocols import Json, conversation, sealed
from polyglot_harness.models.gateway.repeats import essence
from polyglot_harness.models.gateway.transcript import Transcript, WaitingTime
from polyglot_harness.models.litellm.endpoints import Endpoint, find_endpoint
from polyglot_harness.models.litellm.translation import Conversation, translated
from polyglot_harness.models.model import Send
from polyglot_harness.models.store import Call, key_of
from polyglot_harness.records import Failure, Reply
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.settings import Agent, ModelSettings

Ending = tuple[int, bytes]
"""A response's status, and all of its body that has not been written yet."""

_CACHE_MARKS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
# Agents know an overflow, after which they shorten their conversation, by OpenAI's words or by Anthropic's.
_OVERFLOW = "prompt is too long: it exceeds the model's maximum context length"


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


class Relay:
    """Several threads may use it at once. `models` are by role."""

    def __init__(
        self,
        agent: Agent,
        models: Mapping[str, ModelSettings],
        log: Logbook,
        control: Control,
        watched: Mapping[str, Sequence[str]],
    ) -> None:
        self.model_name = models["main"].name.rpartition("/")[2]
        self.waiting, self.accepting = WaitingTime(), True
        self.stop: Exception | None = None  # why the exercise cannot go on
        self.ending: Failure | ExerciseError | None = None  # what was wrong with the latest call
        self._agent, self._log, self._control, self._transcript = agent, log, control, Transcript(log, watched)
        self._models = {role: LiveModel(_with_caching(model), log, control, role) for role, model in models.items()}
        self._talks = {role: Conversation(model.name, not agent.earlier_rules) for role, model in models.items()}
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

    def _answer(self, call: AgentCall, write: Callable[[bytes], None]) -> Ending:
        self._transcript.add_request(list(conversation(call.request)))
        if endpoint := self.endpoint(call.role, call.protocol):
            try:
                return self._forward(call, endpoint, write)
            except NotSpoken:
                self._endpoints[call.role, call.protocol] = None
                self._log.add(Kind.NOTE, "The server refuses the agent's protocol, so its calls are translated.")
        return self._translate(call)

    def _forward(self, call: AgentCall, endpoint: Endpoint, write: Callable[[bytes], None]) -> Ending:
        model, attempts = self._models[call.role], list[Forwarding]()

        def send() -> Outcome:
            attempts.append(Forwarding(model, endpoint, call.request, write))
            return attempts[-1].send(call.headers, call.query, self._control, self._log.activity)

        try:
            saved = self._ask(call, send, is_translated=False)
        except Refused as error:
            if attempts[-1].status == 200:  # an agent asks again when a stream breaks off
                self.ending = ExerciseError(*error.args)
                return refusal(mask(error.fault.words) or "The reply broke off.", 502, "server_error")
            self.ending = error  # it may know how to mend its request, so it gets the provider's own response
            return attempts[-1].status, mask(attempts[-1].received.decode(errors="replace")).encode()
        endpoint.is_certain = True
        status, _, body = saved.raw.partition(b"\n")
        return int(status), bytes(attempts[-1].received[attempts[-1].delivered :]) if attempts else body

    def _translate(self, call: AgentCall) -> Ending:
        model, talk, errors = self._models[call.role], self._talks[call.role], list[Exception]()

        def complete(request: Json) -> Json:
            messages, parameters = talk.for_provider(request)
            try:
                saved = self._ask(call, lambda: model.send_chat(messages, parameters), is_translated=True)
                assert saved.reply
                if saved.reply == Reply("", exhausted=True) and not saved.usage.completion_tokens:
                    raise OverflowError
            except Exception as error:
                errors.append(error)  # litellm would raise one of its own in place of it
                raise
            return talk.for_agent(saved.reply, saved.usage, saved.carried, call.protocol)

        try:
            return 200, translated(call.protocol, call.request, complete, self.model_name)
        except Exception as error:
            if errors and isinstance(errors[0], OverflowError):
                return refusal(_OVERFLOW, code="context_length_exceeded")
            raise errors[0] if errors else error from None

    def _ask(self, call: AgentCall, send: Send, is_translated: bool) -> Call:
        features = [call.headers.get(name) for name in ("anthropic-beta", "openai-beta")]
        key, started = key_of([call.protocol, is_translated, features, essence(call.request)]), time.monotonic()
        saved = self._models[call.role].ask(key, send)
        assert saved.reply
        # A saved reply brings the seconds that it once took, but is there at once.
        self.waiting.answered(min(saved.usage.model_seconds, time.monotonic() - started))
        self._transcript.add_reply(saved.reply, is_translated)
        malformed = Failure.MALFORMED if saved.reply.malformed else None
        self.ending = Failure.CONTEXT_EXHAUSTED if saved.reply.exhausted else malformed
        return saved


def _with_caching(model: ModelSettings) -> ModelSettings:
    """For translated calls. Claude caches only what is marked, and each call repeats all that came before."""
    if "claude" not in model.name:
        return model
    marks = {"cache_control_injection_points": _CACHE_MARKS}
    return replace(model, cache_control=False, extra_params=marks | model.extra_params)
