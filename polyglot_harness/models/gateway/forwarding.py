"""Pass an agent's call to a provider that speaks its protocol, and read the response as it goes back."""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import httpx

from polyglot_harness.models import faults
from polyglot_harness.models.faults import Fault, Outcome, Remedy
from polyglot_harness.models.gateway.requests import LABELS, conversation, text_of, without
from polyglot_harness.models.litellm.call import recorded_parameters
from polyglot_harness.models.litellm.protocols import Endpoint
from polyglot_harness.models.litellm.route import TOKEN_LIMITS, Json
from polyglot_harness.models.litellm.wire import ResponseFacts, json_object
from polyglot_harness.models.model import LiveModel
from polyglot_harness.models.replies import symptoms_of
from polyglot_harness.models.settings_file import merged
from polyglot_harness.models.store import Call, pack
from polyglot_harness.records import Reply, ToolCall, Usage
from polyglot_harness.runs.logbook import Kind

LARGEST_RESPONSE = 128 * 2**20  # bytes; a stream spends about 200 on a token
_END_OF_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_NOT_SPOKEN = (400, 404, 405, 422, 501)
_MODELS_OWN = {Remedy.OVERFLOW: Reply("", exhausted=True), Remedy.MALFORMED: Reply("", malformed=True)}
_CUT = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")


class NotSpoken(Exception):
    """The server does not take this protocol after all."""


@dataclass
class Forwarding:
    """One call. What ends its response is held back, for the caller to deliver once the reply is saved."""

    model: LiveModel
    endpoint: Endpoint
    write: Callable[[bytes], None]
    status: int = 0  # of the latest attempt
    received: bytes | bytearray = b""
    delivered: int = 0  # bytes

    def send(self, request: Json, headers: dict[str, str], query: str) -> Outcome:
        """One attempt. Only a thread of its own can be left behind while it waits for the network."""
        request = _with_options(request, self.endpoint.options)
        # Without the counts no budget can be kept. An agent that did not ask for them does not get their event.
        stream_options, is_chat = request.get("stream_options") or {}, self.endpoint.protocol == "chat"
        self._adds_counts = is_chat and request.get("stream") and not stream_options.get("include_usage")
        request |= {"stream_options": stream_options | {"include_usage": True}} if self._adds_counts else {}
        prepared = self.endpoint.request(request, headers, query)
        self.status, self.received, self._reader = 0, bytearray(), ResponseReader()
        self._fault: Fault | None = faults.ABANDONED
        self.model.log.activity.wait_for("the model")
        (thread := threading.Thread(target=self._exchange, args=[prepared], daemon=True)).start()
        while thread.is_alive() and not self.model.control.interrupted.is_set():
            thread.join(0.2)
        is_doubtful = not (self.endpoint.is_certain or self.endpoint.has_answered)
        is_refused = self._fault and self._fault.remedy not in _MODELS_OWN
        if is_doubtful and is_refused and self.status in _NOT_SPOKEN:
            raise NotSpoken
        return self._outcome(self._fault, request, len(prepared.content))

    def _exchange(self, request: httpx.Request) -> None:
        reader, fault = self._reader, None
        try:
            with closing(self.endpoint.client.send(request, stream=True)) as response:
                self.status = response.status_code
                fault = self._read(response)
            if self.status != 200:
                words = self.received.decode(errors="replace")
                fault = faults.of_response(self.status, words, response.headers, self.model.route.provider)
        except Exception as error:  # of the network, or a response that its protocol does not allow
            fault = None if reader.finish else faults.of_transport(error)  # a finished reply lacks only its counts
        if not fault and (reader.error or not reader.finish):
            fault = faults.of_response(200, reader.error or "it gave no finish reason")
        if fault := fault or faults.of_finish(reader.finish):
            fault = faults.blaming_settings(fault, self.model.route.settings, self.endpoint.has_answered)
        self._fault = fault

    def _read(self, response: httpx.Response) -> Fault | None:
        rest, streams = bytearray(), None
        for data in response.iter_bytes():
            rest += data
            if streams is None and rest.strip():  # servers label their responses carelessly
                streams = self.status == 200 and rest.lstrip().startswith((b"data:", b"event:", b"id:", b":"))
            if streams and b"\n" in data:
                *events, rest[:] = _END_OF_EVENT.split(bytes(rest))
                self._take(events, may_deliver=True)
            if len(self.received) + len(rest) > LARGEST_RESPONSE:
                return Fault(Remedy.FAIL_EXERCISE, f"the response is larger than {LARGEST_RESPONSE >> 20} MB")
            silence = time.monotonic() - self._reader.heard_at
            if silence > self.model.route.model.request_timeout or self.model.control.interrupted.is_set():
                return faults.silence(self.model.control.limits.threads)
        self._take([bytes(rest)], may_deliver=False)
        return None

    def _take(self, events: list[bytes], may_deliver: bool) -> None:
        reader, ready = self._reader, self.delivered
        for event in events:
            document = json_object(event[max(0, event.find(b"{")) :]) or {}
            if not (self._adds_counts and document.get("choices") == [] and document.get("usage")):
                self.received += event
            if self.status == 200 and (piece := reader.take(document)):
                self.model.log.activity.stream(piece)
            if may_deliver and document and not (reader.finish or reader.error):
                ready = len(self.received)
        if ready > self.delivered:
            self.write(bytes(self.received[self.delivered : ready]))
            self.delivered = ready

    def _outcome(self, fault: Fault | None, request: Json, size: int) -> Outcome:
        reader, model, usage = self._reader, self.model, Usage()
        if reader.usage and (reader.finish or not reader.written):
            usage = model.route.usage_of(self.endpoint.protocol, reader.usage, reader.service_tier)
        elif reader.written or reader.finish:  # a reply that broke off is charged too
            usage = model.route.estimated_usage(size, reader.written or len("".join(reader.text)))
        reply = _MODELS_OWN.get(fault.remedy) if fault else reader.reply()
        if reply == Reply("") and not usage.completion_tokens and [*conversation(request)][-1][0] != Kind.TOOL_RESULT:
            reply = None  # only after a tool's result may a model have nothing to say
        if not reply:
            fault = fault or faults.NO_REPLY
            # Once the agent has seen a part, only the agent can ask again.
            is_too_late = self.delivered and fault.remedy is not Remedy.STOP_RUN
            return Call(usage=usage), replace(fault, remedy=Remedy.FAIL_EXERCISE) if is_too_late else fault
        call = Call(reply=reply, usage=usage, facts=reader.served)
        call.packed = pack(f"{self.status}\n".encode() + self.received)
        call.parameters = recorded_parameters(without(request, LABELS))
        found = symptoms_of(reply, usage, model.route.model, "", has_tools=True, may_be_empty=True)
        call.symptoms = ("overflow",) if fault and fault.remedy is Remedy.OVERFLOW else tuple(found)
        if self.delivered:
            call.usage += Usage(streamed_calls=1, first_token_seconds=reader.first_token_seconds)
        return call, None


def _with_options(request: Json, options: Json) -> Json:
    replaced = [*TOKEN_LIMITS] if options.keys() & TOKEN_LIMITS else []
    if thinking := options.get("thinking"):
        # Its kinds take different fields, and Anthropic refuses to clear thinking that is turned off.
        replaced += ["thinking", "context_management"] if thinking["type"] == "disabled" else ["thinking"]
    return merged(without(request, replaced), options)


class ResponseReader(ResponseFacts):
    """Takes a whole response, or the events of a stream one by one, in any of the three protocols."""

    def __init__(self) -> None:
        super().__init__()
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[list[str]] = []  # each an id, a name, and the pieces of its arguments
        self.written, self.first_token_seconds = 0, 0.0  # the first counts characters
        self.heard_at = self._started = time.monotonic()
        self._call_at: dict[Any, list[str]] = {}  # by its index in the stream

    def reply(self) -> Reply:
        calls = tuple(ToolCall(call_id, name, "".join(pieces)) for call_id, name, *pieces in self.calls)
        return Reply("".join(self.text), "".join(self.reasoning), self.finish in _CUT, calls)

    def take(self, document: Json) -> str:
        """Return what the model has newly written."""
        if document and document.get("type") not in ("ping", "keepalive"):
            self.heard_at = time.monotonic()
        self.note(document)
        if not self.written:
            self.first_token_seconds = self.heard_at - self._started
        self.written += len(piece := self._content(document))
        return piece

    def _content(self, document: Json) -> str:
        match document:
            case {"choices": [dict(choice), *_]}:
                self.finish = choice.get("finish_reason") or self.finish
                return self._chat(choice.get("delta") or choice.get("message") or {})
            case {"type": "content_block_start", "content_block": block}:
                self._block(block | {"input": ""})
            case {"type": "content_block_delta", "delta": delta}:
                self._block(delta)
                return str(delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
            case {"type": "response.output_item.done", "item": item}:
                self._block(item)
            case {"delta": str(piece)}:  # its item will come again, whole
                return piece
            case {"delta": {"stop_reason": str(reason)}}:
                self.finish = reason
            case {"response": {"status": "completed" | "incomplete"}} | {"output": list()} | {"content": list()}:
                whole = document.get("response", document)
                cut = (whole.get("incomplete_details") or {}).get("reason")
                self.finish = cut or whole.get("stop_reason") or "stop"
                is_new = not (self.text or self.reasoning or self.calls)
                for block in (whole.get("output") or whole.get("content") or ()) if is_new else ():
                    self._block(block)
        return ""

    def _block(self, block: Json) -> None:
        """Of Messages, or an output item of Responses."""
        kind = block.get("type", "")
        if kind.endswith(("tool_use", "_call")):
            given = block.get("arguments", block.get("input", block.get("action", "")))
            arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            self.calls.append([block.get("call_id") or block.get("id", ""), block.get("name") or kind, arguments])
        elif block.get("partial_json") and self.calls:
            self.calls[-1].append(block["partial_json"])
        elif kind == "reasoning" or block.get("thinking"):
            self.reasoning.append(text_of(block.get("thinking") or block.get("summary") or block.get("content")))
        elif kind == "message" or block.get("text"):
            self.text.append(block.get("text") or "\n" * bool(self.text) + text_of(block.get("content")))

    def _chat(self, delta: Json) -> str:
        self.text.append(text_of(delta.get("content")))
        self.reasoning.append(delta.get("reasoning_content") or delta.get("reasoning") or "")
        written = self.reasoning[-1] + self.text[-1]
        older = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for piece in delta.get("tool_calls") or older:
            function, call = piece.get("function") or piece.get("custom") or {}, self._call_at.get(piece.get("index"))
            if call is None or (piece.get("id") or call[0]) != call[0]:  # some servers give every call the index 0
                call = self._call_at[piece.get("index")] = [piece.get("id") or "", function.get("name") or ""]
                self.calls.append(call)
            call.append(function.get("arguments") or function.get("input") or "")
            written += call[-1]
        return written
