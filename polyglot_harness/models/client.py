"""Make one call through litellm, keep its time, and say what came of it."""

import copy
import json
import time
from dataclasses import dataclass, field, replace
from typing import Any

from polyglot_harness.control import Activity, Control
from polyglot_harness.credentials import mask
from polyglot_harness.models import faults, repetition
from polyglot_harness.models.cost import estimated_usage, usage_of
from polyglot_harness.models.exchange import Exchange
from polyglot_harness.models.faults import CallFault, Remedy
from polyglot_harness.models.provider import Provider
from polyglot_harness.models.query import Carried, Query, carried_from, encodable
from polyglot_harness.models.redaction import split_secrets
from polyglot_harness.records import Reply, ToolCall, Usage

_POLL_SECONDS = 0.2
_LONGEST_POLL = 1.0  # a longer one means that the process was suspended, as by Ctrl-Z
_STALLED_SECONDS = 60.0
# Where each provider's request holds the conversation.
_CONVERSATION = (
    *("messages", "system", "prompt", "input", "instructions"),
    *("contents", "system_instruction", "systemInstruction"),
)


@dataclass(frozen=True)
class CallOutcome:
    result: Reply | CallFault
    usage: Usage = field(default_factory=Usage)  # a reply that was broken off is still charged
    parameters: dict[str, Any] = field(default_factory=dict)  # as they were sent
    carried: Carried = field(default_factory=dict)
    served: dict[str, str] = field(default_factory=dict)  # what the response says of who answered
    endless: bool = False
    overflow: str = ""  # the server's words, if the request overflowed the context


def call(provider: Provider, query: Query, control: Control, activity: Activity) -> CallOutcome:
    arguments = copy.deepcopy(provider.route.with_parameters(query.parameters))
    arguments |= {"messages": query.for_litellm(), "timeout": provider.model.request_timeout, "max_retries": 0}
    if provider.streams:
        arguments |= {"stream": True, "stream_options": {"include_usage": True}}
    activity.wait_for("the first token" if provider.streams else "the model")

    def on_text(piece: str) -> None:
        provider.queue.last_token = time.monotonic()
        if not activity.pieces:
            activity.wait_for("the model")
        activity.stream(piece)

    exchange = Exchange(arguments, on_text)
    if abandoned := _watch(exchange, provider, control):
        exchange.abandon()
    outcome = _outcome_of(exchange, abandoned, provider, query)
    if exchange.written or isinstance(outcome.result, Reply):
        provider.queue.note_turn_served()
    if exchange.first_token_at and isinstance(outcome.result, Reply):
        timing = Usage(streamed_calls=1, first_token_seconds=exchange.first_token_at - exchange.started)
        outcome = replace(outcome, usage=outcome.usage + timing)
    served = {name: faults.one_line(value) for name, value in exchange.wire.served.items() if value}
    return replace(outcome, parameters=_parameters_in(exchange.wire.request), served=served)


def _watch(exchange: Exchange, provider: Provider, control: Control) -> CallFault | None:
    """Wait for the call to end, or give the reason to abandon it. litellm's time-out starts again with every byte."""
    limit, threads, queue = provider.model.request_timeout, control.limits.threads, provider.queue
    waited = silent = queued = 0.0
    turns_before, written, then = queue.turns_served, 0, time.monotonic()
    while not exchange.done.wait(_POLL_SECONDS):
        if control.interrupted.is_set():
            return CallFault(Remedy.ABANDON, "the run was interrupted")
        # A server's queue holds at most our other threads. The wait in it is not the request's own time.
        in_queue = not written and queue.last_token > then and queue.turns_served - turns_before < threads
        now = time.monotonic()
        step, then = min(now - then, _LONGEST_POLL), now
        waited, queued = (0.0, queued + waited + step) if in_queue else (waited + step, queued)
        silent, written = silent + step if exchange.written == written else 0.0, exchange.written
        if queued + waited > limit >= waited and threads > 1:
            queue.warn(provider.model, control)
        if waited > limit:
            writing = bool(written) and silent < min(limit / 2, _STALLED_SECONDS)
            return faults.slow_fault(limit) if writing else faults.timeout_fault(threads)
    return None


def _outcome_of(exchange: Exchange, abandoned: CallFault | None, provider: Provider, query: Query) -> CallOutcome:
    if exchange.response is not None:
        return _answered(exchange, provider, query)
    usage = _estimate(exchange, provider, query) if exchange.wire.began or exchange.written else Usage()
    too_slow = abandoned is not None and abandoned.remedy is Remedy.FAIL_EXERCISE
    if exchange.endless or (too_slow and exchange.repeats_itself(repetition.ENDLESS_AT_TIME_OUT)):
        text, reasoning = map(encodable, exchange.so_far())
        return CallOutcome(Reply(text, reasoning, exhausted=True), usage, endless=True)
    if abandoned:
        return CallOutcome(abandoned, usage)
    doubts_streams = exchange.asked_to_stream and not provider.streams_work
    if doubts_streams and exchange.wire.said_done and exchange.written and not exchange.wire.error:
        return CallOutcome(CallFault(Remedy.OMIT_STREAM, "its streams give no finish reason"), usage)
    if exchange.wire.began or not exchange.error:
        fault = faults.fault_in_stream(exchange.wire.error or str(exchange.error or "it gave no finish reason"))
        fault = replace(fault, from_server=exchange.wire.began or bool(exchange.written))
    else:
        fault = faults.fault_of_error(exchange.error, provider.route.provider, doubts_streams)
    fault = faults.blaming_settings(fault, provider.route.settings, proven=provider.answered)
    if fault.remedy is Remedy.COUNT_AS_EXHAUSTED:
        return CallOutcome(Reply("", exhausted=True), usage if exchange.written else Usage(), overflow=fault.message)
    return CallOutcome(fault, usage)


def _answered(exchange: Exchange, provider: Provider, query: Query) -> CallOutcome:
    response = exchange.response
    if exchange.streamed and not exchange.counts:
        usage = _estimate(exchange, provider, query)
        provider.streams_lack_counts |= exchange.wire.said_done and not provider.streams_work
    else:
        provider.streams_work |= exchange.streamed
        usage = usage_of(response, exchange.wire.usage, provider.model, provider.route)
    after_tool = query.messages[-1].role == "tool"
    if fault := faults.fault_of_response(response, exchange.wire.finish_reason, usage, may_be_empty=after_tool):
        return CallOutcome(fault, usage if usage.prompt_tokens or usage.completion_tokens else Usage())
    choice = response.choices[0]
    text, reasoning = choice.message.content or "", getattr(choice.message, "reasoning_content", None) or ""
    calls = tuple(
        ToolCall(each.id, each.function.name or "", encodable(each.function.arguments))
        for each in choice.message.tool_calls or ()
    )
    reply = Reply(encodable(text), encodable(reasoning), choice.finish_reason == "length", calls)
    return CallOutcome(reply, usage, carried=carried_from(choice.message.model_dump()))


def _estimate(exchange: Exchange, provider: Provider, query: Query) -> Usage:
    return estimated_usage(exchange.counts, query.size, exchange.written, provider.model, provider.route)


def _parameters_in(body: dict[str, Any]) -> dict[str, Any]:
    parameters = {key: value for key, value in body.items() if key not in _CONVERSATION and value not in (None, {})}
    parameters.pop("toolConfig", None)  # Bedrock's tools
    if tools := parameters.get("tools"):  # their descriptions run to pages
        parameters["tools"] = [tool.get("function", tool).get("name", "") for tool in tools]
    return dict(json.loads(mask(json.dumps(split_secrets(parameters)[0]))))
