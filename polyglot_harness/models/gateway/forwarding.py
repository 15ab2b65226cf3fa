"""Pass an agent's call to a provider that speaks its protocol, and the response back as it comes."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import httpx

from polyglot_harness.control import Activity, Control
from polyglot_harness.models import LiveModel, faults
from polyglot_harness.models.faults import Fault, Outcome, Remedy
from polyglot_harness.models.gateway.protocols import CHAT, Json, ResponseReader
from polyglot_harness.models.gateway.repeats import without_labels
from polyglot_harness.models.litellm.call import recorded_parameters
from polyglot_harness.models.litellm.endpoints import Endpoint
from polyglot_harness.models.litellm.wire import json_object
from polyglot_harness.models.replies import symptoms_of
from polyglot_harness.models.settings_file import merged
from polyglot_harness.records import Reply, Usage

LARGEST_RESPONSE = 128 * 2**20  # bytes; a stream spends about 200 on a token
_END_OF_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_NOT_FORWARDED = re.compile(
    "host|connection|keep-alive|te|upgrade|expect|proxy-.*|(content|transfer|accept)-(length|encoding)"
    "|content-type|authorization|(x-)?api-key"
)
_LIMITS = ("max_tokens", "max_completion_tokens")
_NOT_SPOKEN = (400, 404, 405, 422, 501)
_MODELS_OWN = {Remedy.OVERFLOW: Reply("", exhausted=True), Remedy.MALFORMED: Reply("", malformed=True)}


class NotSpoken(Exception):
    """The server does not take this protocol after all."""


def _with_options(request: Json, options: Json) -> Json:
    """`options` are what the user set, as the protocol words them."""
    if options.keys() & _LIMITS:
        request = {name: value for name, value in request.items() if name not in _LIMITS}
    if "thinking" in options:
        # Its kinds take different fields, and Anthropic refuses to clear thinking that is turned off.
        stale = ("thinking", "context_management") if options["thinking"]["type"] == "disabled" else ("thinking",)
        request = {name: value for name, value in request.items() if name not in stale}
    return merged(request, options)


class Forwarding:
    """One attempt at a call. What ends the response is held back, for the caller to deliver once it is saved."""

    def __init__(self, model: LiveModel, endpoint: Endpoint, request: Json, write: Callable[[bytes], None]) -> None:
        self._model, self._endpoint, self._write = model, endpoint, write
        request = _with_options(request, endpoint.options)
        self._parameters = recorded_parameters(without_labels(request))
        # Without the counts no budget can be kept. An agent that did not ask for them does not get their event.
        wishes = request.get("stream_options") or {}
        self._adds_counts = endpoint.protocol == CHAT and request.get("stream") and not wishes.get("include_usage")
        request = request | {"stream_options": wishes | {"include_usage": True}} if self._adds_counts else request
        self._body = json.dumps(request).encode()
        self._reader, self.received = ResponseReader(), bytearray()
        self._started = self._heard_at = time.monotonic()
        self._timing, self._written = Usage(), 0
        self.status, self.delivered = 0, 0  # the second counts bytes

    def send(self, headers: Mapping[str, str], query: str, control: Control, activity: Activity) -> Outcome:
        """Only a thread of its own can be left behind while it waits for the network."""
        headers = {name: value for name, value in headers.items() if not _NOT_FORWARDED.fullmatch(name)}
        results: list[Reply | Fault] = []
        thread = threading.Thread(target=lambda: results.append(self._exchange(headers, query, control)), daemon=True)
        self._activity = activity
        activity.wait_for("the model")
        thread.start()
        while thread.is_alive() and not control.interrupted.is_set():
            thread.join(0.2)
        result = results[0] if results else faults.ABANDONED
        if not self._endpoint.is_certain and self.status in _NOT_SPOKEN and isinstance(result, Fault):
            raise NotSpoken
        return self._outcome(result)

    def _exchange(self, headers: dict[str, str], query: str, control: Control) -> Reply | Fault:
        endpoint, reader = self._endpoint, self._reader
        url, headers = httpx.URL(endpoint.url).copy_merge_params(query), headers | endpoint.headers
        timeout = httpx.Timeout(self._model.route.model.request_timeout, connect=15)
        try:
            with endpoint.client.stream("POST", url, content=self._body, headers=headers, timeout=timeout) as response:
                self.status = response.status_code
                if fault := self._read(response, control):
                    return fault
        except httpx.HTTPError as error:
            if not reader.finish:  # otherwise only the token counts are missing
                return faults.of_transport(error)
        except (AttributeError, KeyError, TypeError) as error:
            return faults.in_stream(f"the response is not worded as its protocol says: {error}")
        if self.status != 200:
            text = self.received.decode(errors="replace")
            fault = faults.of_response(self.status, text, response.headers, self._model.route.provider)
        elif reader.error or not reader.finish:
            fault = faults.in_stream(reader.error or "it gave no finish reason")
        elif not (fault := faults.of_finish(reader.finish)):
            return reader.reply()
        return _MODELS_OWN.get(fault.remedy, fault)

    def _read(self, response: httpx.Response, control: Control) -> Fault | None:
        rest, streams = bytearray(), None
        for data in response.iter_bytes():
            rest += data
            if streams is None and rest.strip():  # servers label their responses carelessly
                streams = self.status == 200 and rest.lstrip().startswith((b"data:", b"event:", b"id:", b":"))
            if streams and b"\n" in data:
                *events, rest[:] = _END_OF_EVENT.split(bytes(rest))
                self._take(events)
            if len(self.received) + len(rest) > LARGEST_RESPONSE:
                return Fault(Remedy.FAIL_EXERCISE, f"the response is larger than {LARGEST_RESPONSE >> 20} MB")
            if (
                time.monotonic() - self._heard_at > self._model.route.model.request_timeout
                or control.interrupted.is_set()
            ):
                return faults.silence(control.limits.threads)
        self._note(json_object(bytes(rest[max(0, rest.find(b"{")) :])) or {})
        self.received += rest
        return None

    def _take(self, events: list[bytes]) -> None:
        ready = self.delivered
        for event in events:
            document = json_object(event[max(0, event.find(b"{")) :]) or {}
            self._note(document)
            if not (self._adds_counts and document.get("choices") == [] and document.get("usage")):
                self.received += event
            if document and not (self._reader.finish or self._reader.error):
                ready = len(self.received)
        if ready > self.delivered:
            self._write(bytes(self.received[self.delivered : ready]))
            self.delivered = ready

    def _note(self, document: Json) -> None:
        if document and document.get("type") not in ("ping", "keepalive"):
            self._heard_at = time.monotonic()
        if piece := self._reader.take(document):
            if not self._written:
                self._timing = Usage(streamed_calls=1, first_token_seconds=self._heard_at - self._started)
            self._written += len(piece)
            self._activity.stream(piece)

    def _outcome(self, result: Reply | Fault) -> Outcome:
        reader, usage = self._reader, Usage()
        if reader.usage and (reader.finish or not self._written):
            usage = self._model.route.usage_of(self._endpoint.protocol, reader.usage, reader.service_tier)
        elif self._written or reader.finish:  # a reply that broke off is charged too
            usage = self._model.route.estimated_usage(len(self._body), self._written or len("".join(reader.text)))
        if isinstance(result, Reply):
            symptoms = tuple(symptoms_of(result, usage, self._model.route.model, "", has_tools=True, may_be_empty=True))
            raw = f"{self.status}\n".encode() + self.received
            return Outcome(result, usage + self._timing, raw, self._parameters, served=reader.served, symptoms=symptoms)
        if self.delivered and result.remedy in (Remedy.RETRY, Remedy.SLOW_DOWN):
            result = replace(result, remedy=Remedy.FAIL_EXERCISE)  # the agent has seen a part, so it must ask again
        return Outcome(result, usage)
