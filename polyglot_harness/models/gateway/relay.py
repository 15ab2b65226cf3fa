"""Pass one exercise's calls from an agent to the model, and write them in the history."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from polyglot_harness.control import Control
from polyglot_harness.errors import last_line
from polyglot_harness.models import LiveModel
from polyglot_harness.models.gateway import wording
from polyglot_harness.models.gateway.events import Json
from polyglot_harness.models.gateway.excuses import Excuses
from polyglot_harness.models.gateway.protocols import WireProtocol
from polyglot_harness.records import Message, Reply, Usage
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.settings import ModelSettings

_KINDS = {"system": Kind.SYSTEM, "user": Kind.MESSAGE, "tool": Kind.TOOL_RESULT}
_CACHE_MARKS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
# Agents know an overflow, after which they shorten their conversation, by OpenAI's words or by Anthropic's.
_OVERFLOW = "prompt is too long: it exceeds the model's maximum context length"


@dataclass
class Declined(Exception):
    """A call that gets an error for its answer."""

    status: int
    code: str
    message: str

    def body(self) -> Json:
        kind = "authentication_error" if self.status == 401 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "code": self.code, "message": self.message}}


class Relay:
    """Several threads may use it at once."""

    def __init__(self, model: ModelSettings, log: Logbook, control: Control) -> None:
        self.model_name = model.name.rpartition("/")[2]  # agents choose their prompts by it, and know no provider
        self.excuses = Excuses()
        self.failure: Exception | None = None  # why the exercise cannot go on
        self.last_reply: Reply | None = None
        self.unreadable: str | None = None  # what was wrong with the last call, if the model never saw it
        self._log = log
        self._model = LiveModel(_with_caching(model), log, control)
        self._real_ids: dict[str, str] = {}
        self._logged: set[tuple[int, Message]] = set()

    def answer(self, protocol: WireProtocol, request: Json) -> Json:
        """The response in the agent's protocol. Raises Declined."""
        declined: list[Declined] = []

        def complete(chat_request: Json) -> Json:
            try:
                return self._complete(chat_request)
            except Declined as error:
                declined.append(error)  # litellm would raise one of its own in place of it
                raise

        try:
            with self.excuses.waiting():
                return protocol.answer(request, complete) | {"model": self.model_name}
        except Exception as error:  # litellm's errors have no common base
            raise declined[0] if declined else self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> Declined:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else last_line(str(error).partition("\n")[0])
        self.unreadable = f"The gateway cannot translate the agent's call: {cause}"
        self._log.add(Kind.NOTE, self.unreadable)
        return Declined(400, "invalid_request", self.unreadable)

    def _complete(self, request: Json) -> Json:
        messages, parameters = wording.messages_in(request, self._real_ids), wording.parameters_in(request)
        self._log_news(messages)
        reply, usage = self._ask(messages, parameters)
        self._real_ids |= {wording.plain_id(call.id): call.id for call in reply.tool_calls}
        self.last_reply, self.unreadable = reply, None
        self._log_reply(reply)
        if reply.exhausted and not (usage.completion_tokens or reply.text or reply.reasoning or reply.tool_calls):
            raise Declined(400, "context_length_exceeded", _OVERFLOW)
        return wording.completion(reply, usage)

    def _ask(self, messages: Sequence[Message], parameters: Json) -> tuple[Reply, Usage]:
        started, earlier = time.monotonic(), self._log.usage.model_seconds
        try:
            if not self.failure:
                reply, usage = self._model.answer(messages, **parameters)
                # A saved reply brings the seconds that it once took, but is there at once.
                self.excuses.answered(min(self._log.usage.model_seconds - earlier, time.monotonic() - started))
                return reply, usage
        except Exception as error:
            self.failure = self.failure or error
        # The cause may name the provider's address, which is not the agent's business. It is about to be ended.
        raise Declined(400, "exercise_stopped", "The harness has stopped this exercise.")

    def _log_news(self, messages: Sequence[Message]) -> None:
        """Each call repeats the conversation so far."""
        for place, message in enumerate(messages):
            if message.role in _KINDS and (place, message) not in self._logged:
                self._logged.add((place, message))
                self._log.add(_KINDS[message.role], message.content)

    def _log_reply(self, reply: Reply) -> None:
        self._log.count(
            Usage(agent_calls=1, tool_calls=len(reply.tool_calls), num_exhausted_context_windows=int(reply.exhausted))
        )
        if reply.reasoning:
            self._log.add(Kind.REASONING, reply.reasoning)
        if reply.text or not reply.tool_calls:
            self._log.add(Kind.REPLY, reply.text)
        for call in reply.tool_calls:
            self._log.add(Kind.TOOL_CALL, f"{call.name} {call.arguments}")
        if reply.exhausted:
            self._log.add(Kind.NOTE, "The request overflowed the context, or the reply was cut at the token limit.")


def _with_caching(model: ModelSettings) -> ModelSettings:
    """Claude caches only what is marked, and each of an agent's calls repeats all that came before."""
    if "claude" not in model.name:
        return model
    marks = {"cache_control_injection_points": _CACHE_MARKS}
    return replace(model, cache_control=False, extra_params=marks | model.extra_params)
