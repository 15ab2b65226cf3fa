"""The three protocols in which an agent may call. litellm translates them to and from OpenAI's chat."""

import functools
import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from polyglot_harness.models.gateway import events
from polyglot_harness.models.gateway.events import Json
from polyglot_harness.models.litellm.events import json_object
from polyglot_harness.models.litellm.library import load_litellm

Complete = Callable[[Json], Json]
"""From a request to a response, both as OpenAI's chat API words them."""

_PROVIDER = "polyglot_gateway"
_MODEL = f"{_PROVIDER}/translator"
_complete: ContextVar[Complete] = ContextVar("complete")


@dataclass(frozen=True)
class WireProtocol:
    answer: Callable[[Json, Complete], Json]
    events: Callable[[Json], Iterator[str]]  # a whole response, as a stream
    error_event: Callable[[Json], str]


def _chat(request: Json, complete: Complete) -> Json:
    return complete(request)


def _responses(request: Json, complete: Complete) -> Json:
    if request.get("previous_response_id") or request.get("conversation"):
        raise ValueError("the gateway stores no responses, so each request must hold the whole conversation")
    arguments = _only(request, "input", "instructions", "tool_choice", "parallel_tool_calls", "text")
    # litellm itself would run some of the others, such as a search or a call to an MCP server.
    own = ("function", "custom", "namespace", "tool_search")
    tools = [tool for tool in request.get("tools") or () if tool["type"] in own]
    response = _translated(load_litellm().responses, complete, **arguments, tools=tools)
    return dict(json.loads(response.model_dump_json(exclude_none=True, warnings=False)))


def _messages(request: Json, complete: Complete) -> Json:
    arguments = _only(request, "messages", "system", "tool_choice", "stop_sequences", "output_config", "output_format")
    tools = [tool for tool in request.get("tools") or () if "input_schema" in tool]
    arguments |= {"tools": tools, "max_tokens": 1}  # litellm requires a limit, but the run's own decides
    create = load_litellm().anthropic.messages.create
    return dict(_translated(create, lambda chat_request: _with_objects(complete(chat_request)), **arguments))


def _with_objects(response: Json) -> Json:
    """In Anthropic's protocol a tool's input is an object. A broken one goes empty, so that the agent refuses it."""
    for call in response["choices"][0]["message"].get("tool_calls", ()):
        if json_object(call["function"]["arguments"]) is None:
            call["function"]["arguments"] = "{}"
    return response


def _only(request: Json, *names: str) -> Json:
    """litellm takes its own options, such as an address, in the same way as a request's fields."""
    return {name: request[name] for name in names if name in request}


def _translated(function: Callable[..., Any], complete: Complete, **arguments: Any) -> Any:
    """litellm translates a request for any provider that speaks only chat, so `complete` poses as one."""
    _register_provider()
    _complete.set(complete)
    return function(model=_MODEL, drop_params=True, **arguments)


@functools.cache
def _register_provider() -> None:
    litellm = load_litellm()

    def completion(*, messages: list[Json], optional_params: Json, **_: Any) -> Any:
        return litellm.ModelResponse(model=_MODEL, **_complete.get()({**optional_params, "messages": messages}))

    handler = litellm.CustomLLM()
    handler.completion = completion
    litellm.custom_provider_map.append({"provider": _PROVIDER, "custom_handler": handler})
    litellm.utils.custom_llm_setup()
    # Nobody reads this price, but at each call litellm would search its whole table for one.
    price = {"input_cost_per_token": 1e-9, "output_cost_per_token": 1e-9}
    litellm.register_model({_MODEL: {"litellm_provider": _PROVIDER, "mode": "chat", **price}})


PROTOCOLS = {
    "chat/completions": WireProtocol(_chat, events.chat_events, events.chat_error),
    "responses": WireProtocol(_responses, events.responses_events, events.responses_error),
    "messages": WireProtocol(_messages, events.messages_events, events.messages_error),
}
