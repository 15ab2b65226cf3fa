"""Make one call through litellm."""

import copy
import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.models.cost import usage_of
from polyglot_harness.models.faults import CallFault, Remedy, fault_of_error, fault_of_response, timeout_fault
from polyglot_harness.models.library import load_litellm
from polyglot_harness.models.query import Carried, Query, carried_from, encodable
from polyglot_harness.models.redaction import split_secrets
from polyglot_harness.models.route import Route
from polyglot_harness.records import Reply, ToolCall, Usage
from polyglot_harness.settings import ModelSettings

_CONNECT_SECONDS = 15
_POLL_SECONDS = 0.2
# Where each provider's request holds the conversation.
_CONVERSATION = ("messages", "system", "prompt", "input", "instructions", "contents", "system_instruction")


@dataclass(frozen=True)
class CallOutcome:
    result: Reply | CallFault
    usage: Usage = field(default_factory=Usage)  # a reply that was broken off is still charged
    parameters: dict[str, Any] = field(default_factory=dict)  # as they were sent
    carried: Carried = field(default_factory=dict)


def call(model: ModelSettings, route: Route, query: Query, control: Control) -> CallOutcome:
    import httpx

    litellm = load_litellm()
    sent: dict[str, Any] = {}
    arguments = copy.deepcopy(route.with_parameters(query.parameters)) | {
        "messages": query.for_litellm(),
        "timeout": httpx.Timeout(model.request_timeout, connect=_CONNECT_SECONDS),
        "max_retries": 0,
        "logger_fn": lambda details: sent.update(sent or _parameters_in(details)),
    }
    pending = _in_background(lambda: litellm.completion(**arguments))
    # litellm's time-out starts again with every byte, so the wall clock is kept here.
    deadline = time.monotonic() + model.request_timeout
    while not wait([pending], _POLL_SECONDS).done:
        control.raise_if_interrupted()
        if time.monotonic() > deadline:
            return CallOutcome(timeout_fault())
    try:
        response = pending.result()
    except Exception as error:  # litellm's errors have no common base
        fault = fault_of_error(error)
        overflow = fault.remedy is Remedy.COUNT_AS_EXHAUSTED
        return CallOutcome(Reply("", exhausted=True) if overflow else fault, parameters=sent)
    return _outcome_of(response, usage_of(response, model, route), sent)


def _outcome_of(response: Any, usage: Usage, sent: dict[str, Any]) -> CallOutcome:
    if fault := fault_of_response(response):
        return CallOutcome(fault, usage if usage.prompt_tokens or usage.completion_tokens else Usage(), sent)
    choice = response.choices[0]
    text, reasoning = choice.message.content or "", getattr(choice.message, "reasoning_content", None) or ""
    calls = tuple(
        ToolCall(each.id, each.function.name or "", encodable(each.function.arguments))
        for each in choice.message.tool_calls or ()
    )
    reply = Reply(encodable(text), encodable(reasoning), choice.finish_reason == "length", calls)
    return CallOutcome(reply, usage, sent, carried_from(choice.message.model_dump()))


def _in_background(function: Callable[[], Any]) -> Future[Any]:
    """On a daemon thread, unlike an executor's, so that an abandoned call does not keep the process alive."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="model-call", daemon=True).start()
    return future


def _parameters_in(details: dict[str, Any]) -> dict[str, Any]:
    """litellm gives its logger the body of the request just before it sends it."""
    body = details.get("additional_args", {}).get("complete_input_dict")
    body = body if isinstance(body, dict) else details.get("optional_params", {})
    parameters = {key: value for key, value in body.items() if key not in _CONVERSATION and value not in (None, {})}
    parameters.pop("extra_headers", None)
    if tools := parameters.get("tools"):  # their descriptions run to pages
        parameters["tools"] = [tool.get("function", tool).get("name", "") for tool in tools]
    parameters |= parameters.pop("extra_body", {})
    return dict(json.loads(mask(json.dumps(split_secrets(parameters)[0], default=str))))
