"""Make one call through litellm, keep its time, and say what came of it."""

import copy
import json
import math
import re
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from polyglot_harness.control import Activity, Control
from polyglot_harness.credentials import mask
from polyglot_harness.models import faults
from polyglot_harness.models.faults import Fault, Outcome, Remedy
from polyglot_harness.models.litellm import load_litellm
from polyglot_harness.models.litellm.route import Json, plan_route
from polyglot_harness.models.litellm.wire import HIDDEN_TAG, LARGEST_BODY, LONGEST_REPLY, TooLong, Wire, json_object
from polyglot_harness.models.replies import ENDLESS, ENDLESS_WHEN_SLOW, repeats_itself, symptoms_of
from polyglot_harness.models.settings_file import split_secrets
from polyglot_harness.models.store import Call, encodable
from polyglot_harness.records import Message, Reply, ToolCall, Usage
from polyglot_harness.settings import ModelSettings

_POLL_SECONDS = 0.2
_LONGEST_POLL = 1.0  # a longer one means that the process was suspended, as by Ctrl-Z
_CHECK_EVERY = 2000  # characters
# Where each provider's request holds the conversation, and where Bedrock's holds the tools.
_NOT_RECORDED = "messages system prompt input instructions contents system_instruction systemInstruction toolConfig"
_CARRIED = ("thinking_blocks", "reasoning_items", "reasoning_content", "reasoning_details")
_BY_TOOL_CALL = "tool_call_fields"
_LEADING_THOUGHT = re.compile(r"<(?:think|thinking|budget:thinking)>(.*?)</(?:think|thinking|budget:thinking)>", re.S)
_LONG_QUEUE = (
    "Warning: a call to {} has waited longer than --request-timeout while others were answered. If the server works "
    "on fewer calls at once, lower --threads."
)


@dataclass
class Server:
    """The cells of a grid, and an architect and its editor, all wait in one server's queue."""

    ended: list[float] = field(default_factory=list)  # when each call on which a model has worked ended
    last_token: float = -math.inf


class Provider:
    """What the threads of one invocation know together about a model. Times are on the monotonic clock."""

    def __init__(self, model: ModelSettings, control: Control) -> None:
        self._control = control
        self.route = plan_route(model)
        self.server = control.once(("server", self.route.server), Server)
        self.streams = model.streaming
        self.streams_work = False  # whether one has come whole, with its token counts
        self.ever_heard = False  # whether anything has shown that a model server is there
        self.last_answer = -math.inf
        self.resume_at = -math.inf  # a Retry-After holds back every thread
        self.last_notice = -math.inf

    def send(self, messages: Sequence[Json], parameters: Mapping[str, Any], activity: Activity) -> Outcome:
        """Streaming and a temperature of 0 are only our defaults, so a server that refuses them is asked without."""
        route, name = self.route, self.route.model.name
        exchange = _Exchange(self, messages, parameters, activity)
        call, fault = exchange.outcome(exchange.watch(self._control))
        if call.reply and exchange.wire.said_done and not self.streams_work:
            self._stop_streaming("its streams hold no token counts")
        if fault and fault.remedy is Remedy.OMIT_STREAM:
            self._stop_streaming(fault.message)
        elif fault and fault.remedy is Remedy.OMIT_TEMPERATURE and exchange.arguments.get("temperature") == 0:
            route.arguments = {key: value for key, value in route.arguments.items() if key != "temperature"}
            parameters = {**parameters, "temperature": None}
            self._control.notify_once(f"{name} refuses a temperature of 0, so none is sent.")
        else:
            return call, fault
        again, fault = self.send(messages, parameters, activity)
        again.usage += call.usage
        return again, fault

    def _stop_streaming(self, cause: str) -> None:
        self.streams = False
        name = self.route.model.name
        self._control.notify_once(f"Calls to {name} are no longer streamed: {cause}.", topic=name)


def worded(message: Message, carried: Mapping[str, Json]) -> Json:
    """The message as litellm takes it. `carried` is by the id of a reply's first tool call."""
    words: Json = {"role": message.role, "content": encodable(message.content)}
    if message.tool_call_id is not None:
        words["tool_call_id"] = message.tool_call_id
    own = dict(carried.get(message.tool_calls[0].id, {})) if message.tool_calls else {}
    fields = own.pop(_BY_TOOL_CALL, {})
    for call in message.tool_calls:
        # Servers parse the arguments of earlier calls, and refuse the whole request if a model's were not an object.
        function = {"name": call.name, "arguments": "{}" if json_object(call.arguments) is None else call.arguments}
        whole = {"id": call.id, "type": "function", "function": function, **fields.get(call.id, {})}
        words.setdefault("tool_calls", []).append(whole)
    return words | own


class _Exchange:
    """litellm works on a thread of its own, so that the caller can watch it and hang up."""

    def __init__(
        self, provider: Provider, messages: Sequence[Json], parameters: Mapping[str, Any], activity: Activity
    ) -> None:
        self._provider, self._route, self._activity = provider, provider.route, activity
        self._may_stream = provider.streams
        # Copied, since litellm edits what it is given.
        self.arguments = copy.deepcopy(provider.route.with_parameters(parameters) | {"messages": list(messages)})
        self.arguments |= {"timeout": provider.route.model.request_timeout, "max_retries": 0}
        self._messages, self._after_tool = messages, messages[-1]["role"] == "tool"
        self.wire = Wire(self.arguments.get("ssl_verify"))
        self._response: Any = None  # litellm's, once the reply is whole
        self._counts: Any = None  # the tokens that a stream has reported so far
        self._error: Exception | None = None
        self._pieces: dict[str, list[str]] = {"text": [], "reasoning": [], "arguments": []}
        self._written, self._tail = 0, ""  # how many characters, and the last of them
        self._endless, self._timing, self._started = False, Usage(), time.monotonic()
        activity.wait_for("the first token" if self._may_stream else "the model")

    def watch(self, control: Control) -> Fault | None:
        """Wait for the call to end, or abandon it and say why. litellm's own time-out starts again with every byte."""
        # A daemon, unlike an executor's thread, so that an abandoned call does not keep the process alive.
        thread = threading.Thread(target=self._run, name="model-call", daemon=True)
        thread.start()
        limit, threads, server = self._route.model.request_timeout, control.limits.threads, self._provider.server
        silent = waited = 0.0
        ended_before, written, then = len(server.ended), 0, time.monotonic()
        while silent <= limit and not (control.interrupted.is_set() or self._endless):
            thread.join(_POLL_SECONDS)
            if not thread.is_alive():
                return None
            # A server's queue holds at most our other threads. The wait in it is not the request's own time.
            in_queue = not written and server.last_token > then and len(server.ended) - ended_before < threads
            step, then = min(time.monotonic() - then, _LONGEST_POLL), time.monotonic()
            silent, waited = 0.0 if in_queue or self._written > written else silent + step, waited + step
            written = self._written
            if waited > limit >= silent and not written and threads > 1:
                control.notify_once(_LONG_QUEUE.format(self._route.model.name), topic=self._route.server)
            self._endless |= waited > limit and repeats_itself(self._tail, ENDLESS_WHEN_SLOW)
        self.wire.hang_up()
        thread.join(1)  # for the text that was held back
        return faults.ABANDONED if control.interrupted.is_set() else faults.silence(threads)

    def _run(self) -> None:
        litellm, streaming = load_litellm(), {"stream": True, "stream_options": {"include_usage": True}}
        with self.wire.in_use():
            for more in [streaming, {}] if self._may_stream else [{}]:
                try:
                    self._error, answer = None, litellm.completion(**self.arguments, **more)
                    self._response = self._read(answer) if more else answer
                except Exception as error:  # litellm's errors have no common base
                    self._error = error
                # A server that ignored the request to stream is not asked again: the wire gives the same response.
                if not self.wire.whole:
                    break

    def _read(self, stream: Any) -> Any:
        """None if the stream ends, or is ended, before the reply does."""
        from litellm.litellm_core_utils.streaming_handler import calculate_total_usage

        try:
            for choice in (choice for chunk in (() if self.wire.whole else stream) for choice in chunk.choices[:1]):
                self._take(choice.delta)
                if self._endless:
                    return None
        except Exception as error:
            self._error = error  # after a finish reason, only the token counts are missing
        finally:
            counts = calculate_total_usage(stream.chunks)
            self._counts = counts if counts.total_tokens else None
        # litellm makes up a finish reason when a stream simply ends.
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            return None
        _number_tool_calls(stream.chunks)
        response = load_litellm().stream_chunk_builder(stream.chunks)
        response.choices[0].message.content, response.choices[0].message.reasoning_content = self._so_far()
        response.usage = self._counts  # litellm fills in what is missing with guesses, and does not say so
        if self._counts:
            response._hidden_params.pop("response_cost", None)
            response._hidden_params["response_cost"] = stream.logging_obj.response_cost_calculator(result=response)
            self._provider.streams_work = True
        return response

    def _take(self, delta: Any) -> None:
        arguments = "".join(call.function.arguments or "" for call in delta.tool_calls or () if call.function)
        pieces = {"reasoning": delta.get("reasoning_content"), "text": delta.content, "arguments": arguments}
        for kind, piece in ((kind, piece[:LONGEST_REPLY]) for kind, piece in pieces.items() if piece):
            self._provider.server.last_token = now = time.monotonic()
            if not self._written:
                self._timing = Usage(streamed_calls=1, first_token_seconds=now - self._started)
                self._activity.wait_for("the model")
            self._pieces[kind].append(piece)
            self._activity.stream(piece)
            before, self._written = self._written, self._written + len(piece)
            self._tail = (self._tail + piece)[-ENDLESS:]
            if before // _CHECK_EVERY != self._written // _CHECK_EVERY:
                self._endless |= self._written >= LONGEST_REPLY or repeats_itself(self._tail, ENDLESS)

    def _so_far(self) -> tuple[str, str]:
        """The text and the reasoning. litellm splits off a leading block of thought only when it does not stream."""
        text, reasoning = (encodable("".join(self._pieces[kind])) for kind in ("text", "reasoning"))
        text = text.replace(HIDDEN_TAG, "think>")
        thought = None if reasoning else _LEADING_THOUGHT.match(text)
        return (text[thought.end() :], thought[1]) if thought else (text, reasoning)

    def outcome(self, abandoned: Fault | None) -> Outcome:
        call, fault = self._unanswered(abandoned) if self._response is None else self._answered(self._response)
        if self._written or call.reply:
            self._provider.server.last_token = time.monotonic()
            self._provider.server.ended.append(time.monotonic())
        if call.reply:
            prompt = "\n".join(each["content"] for each in self._messages if isinstance(each.get("content"), str))
            asked = (self._route.model, prompt, "tools" in self.arguments, self._after_tool)
            call.symptoms = call.symptoms or tuple(symptoms_of(call.reply, call.usage, *asked))
            call.usage += self._timing
        call.parameters = recorded_parameters(self.wire.request)
        call.facts = {name: faults.one_line(value) for name, value in self.wire.served.items()}
        return call, fault

    def _answered(self, response: Any) -> Outcome:
        wire, counts, listed = self.wire, getattr(response, "usage", None), response._hidden_params.get("response_cost")
        usage = self._route.priced(counts, wire.usage, wire.service_tier, listed) if counts else self._estimate()
        unanswered = Call(usage=usage if usage.prompt_tokens or usage.completion_tokens else Usage())
        if not response.choices:
            return unanswered, faults.NO_REPLY
        message, finish = response.choices[0].message, response.choices[0].finish_reason
        fault = faults.of_finish(wire.finish) or faults.of_finish(finish)
        if fault and fault.remedy is not Remedy.MALFORMED:
            return unanswered, fault
        text, reasoning = encodable(message.content or ""), encodable(message.get("reasoning_content") or "")
        made = message.tool_calls or ()
        calls = tuple(ToolCall(each.id, each.function.name or "", encodable(each.function.arguments)) for each in made)
        if finish == "stop" and not (fault or text or calls or usage.completion_tokens or self._after_tool):
            return unanswered, faults.NO_REPLY
        # Some servers give the finish reason "tool_calls" for a call that they have cut.
        limit = self.arguments.get("max_tokens") or self.arguments.get("max_completion_tokens")
        cut = finish == "length" or bool(calls and usage.completion_tokens == limit) or len(text) > LONGEST_REPLY
        reply = Reply(text[:LONGEST_REPLY], reasoning, cut, calls, malformed=bool(fault))
        return Call(reply=reply, usage=usage, carried=_carried(message.model_dump())), fault

    def _unanswered(self, abandoned: Fault | None) -> Outcome:
        wire, provider = self.wire, self._provider
        too_long = any(isinstance(cause, TooLong) for cause in faults.causes(self._error))
        if too_long or self._endless:
            note = "it went beyond the longest that is read" if too_long else "it went on without end"
            usage = self._estimate(unread=too_long * LARGEST_BODY)
            reply = Reply(*self._so_far(), exhausted=True)
            return Call(reply=reply, usage=usage, symptoms=("endless",)), Fault(Remedy.OVERFLOW, note)
        usage = self._estimate() if wire.began or self._written else Usage()
        fault = abandoned or faults.blaming_settings(self._fault(), provider.route.settings, provider.last_answer > 0)
        if fault.remedy is Remedy.OVERFLOW:
            usage = usage if self._written else Usage()
            return Call(reply=Reply("", exhausted=True), usage=usage, symptoms=("overflow",)), fault
        if fault.remedy is Remedy.MALFORMED:
            return Call(reply=Reply(*self._so_far(), malformed=True), usage=self._estimate()), fault
        return Call(usage=usage), fault

    def _fault(self) -> Fault:
        wire, error, provider = self.wire, self._error, self._route.provider
        doubts_streams = self._may_stream and not self._provider.streams_work
        if doubts_streams and wire.said_done and self._written and not wire.error:
            return Fault(Remedy.OMIT_STREAM, "its streams give no finish reason")
        if refusal := wire.refusal:
            # litellm knows more providers' words for an overflow than our table does.
            known = f"{provider} {type(error).__name__}"
            return faults.of_response(refusal.status_code, refusal.text, refusal.headers, known, doubts_streams)
        if error and not (wire.began or wire.error or self._written):
            return faults.of_transport(error)
        fault = faults.of_response(200, wire.error or str(error or "it gave no finish reason"))
        return replace(fault, from_server=bool(wire.began or self._written))

    def _estimate(self, unread: int = 0) -> Usage:
        sent = len(json.dumps([self._messages, self.arguments.get("tools")]))
        return self._route.estimated_usage(sent, self._written + unread, self._counts)


def recorded_parameters(body: Json) -> Json:
    """Those of a request, less its conversation and its credentials."""
    parameters = {key: body[key] for key in body if key not in _NOT_RECORDED.split() and body[key] not in (None, {})}
    if tools := parameters.get("tools"):  # their descriptions run to pages
        parameters["tools"] = [tool.get("function", tool).get("name", "") for tool in tools]
    return dict(json.loads(mask(json.dumps(split_secrets(parameters)[0]))))


def _carried(message: Json) -> Json:
    """What a provider wants back with its reply, such as signed thinking. The keys are litellm's."""
    offered = {**(message.get("provider_specific_fields") or {}), **message}
    fields = {
        call["id"]: {name: call[name] for name in ("provider_specific_fields", "extra_content") if call.get(name)}
        for call in message.get("tool_calls") or ()
    }
    carried = {name: offered[name] for name in _CARRIED if offered.get(name)}
    return carried | ({_BY_TOOL_CALL: fields} if any(fields.values()) else {})


def _number_tool_calls(chunks: list[Any]) -> None:
    """Some servers stream every call with the index 0, or with no id. litellm would merge those, and drop these."""
    begun: list[str | None] = []  # each call's id, as the server gave it
    latest: dict[int, int] = {}  # our number for the call that the server's index now means
    for piece in (piece for chunk in chunks for choice in chunk.choices for piece in choice.delta.tool_calls or ()):
        number = latest.get(piece.index)
        # Others repeat the name, with the same id or none, in each piece of one call.
        is_other = number is not None and (piece.id != begun[number] if piece.id else not begun[number])
        if number is None or (is_other and piece.function and piece.function.name):
            latest[piece.index] = len(begun)
            begun.append(piece.id)
            piece.id = piece.id or f"call_{uuid.uuid4().hex[:24]}"
        piece.index = latest[piece.index]
