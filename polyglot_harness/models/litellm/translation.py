"""Answer an agent whose protocol the provider does not speak. litellm translates to and from OpenAI's chat."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

from polyglot_harness.models.litellm import load_litellm
from polyglot_harness.models.litellm.call import worded
from polyglot_harness.models.litellm.wire import json_object
from polyglot_harness.records import Message, Reply, ToolCall, Usage

Json = dict[str, Any]
Complete = Callable[[Json], Json]
"""From a request to a response, both as OpenAI's chat API words them."""

_PROVIDER = "polyglot_gateway"
_MODEL = f"{_PROVIDER}/translator"
_complete: ContextVar[Complete] = ContextVar("complete")
_NEEDED = ("tools", "tool_choice", "parallel_tool_calls", "stop", "response_format")
_WISHES = ("temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort", "thinking", "num_ctx")


def translated(protocol: str, request: Json, complete: Complete, model_name: str) -> bytes:
    """The response's body in the agent's protocol. The events of a stream come at once, when the reply is whole."""
    litellm = _with_provider()
    # The agent's limit on tokens is left out, being made for a model of the protocol's own provider.
    wishes = _only(request, "temperature", "top_p", "thinking")
    wishes["reasoning_effort"] = (request.get("reasoning") or request.get("output_config") or {}).get("effort")
    _complete.set(lambda chat: complete(_only(chat, "messages", *_NEEDED) | wishes))
    if protocol == "messages":
        from litellm.llms.anthropic.messages.native.fake_stream_iterator import FakeAnthropicMessagesStreamIterator

        arguments = _only(request, "messages", "system", "tools", "tool_choice", "stop_sequences", "output_config")
        message = litellm.anthropic.messages.create(model=_MODEL, drop_params=True, max_tokens=1, **arguments)
        message["model"] = model_name
        return (
            b"".join(FakeAnthropicMessagesStreamIterator(message))
            if request.get("stream")
            else json.dumps(message).encode()
        )
    whole, events = _responses(request, model_name) if protocol == "responses" else _chat(request, complete, model_name)
    return ("".join(events) if request.get("stream") else whole).encode()


def _responses(request: Json, model_name: str) -> tuple[str, Iterable[str]]:
    from litellm.responses.streaming_iterator import build_synthetic_response_events

    if request.get("previous_response_id") or request.get("conversation"):
        raise ValueError("a translated request must hold the whole conversation")
    arguments = _only(request, "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text")
    response = load_litellm().responses(model=_MODEL, drop_params=True, **arguments)
    response.model = model_name
    events = build_synthetic_response_events(transformed=response, logging_obj=None, chunk_size=2**30)
    return _json(response), (f"event: {json.loads(text)['type']}\ndata: {text}\n\n" for text in map(_json, events))


def _chat(request: Json, complete: Complete, model_name: str) -> tuple[str, Iterable[str]]:
    from litellm.llms.base_llm.base_model_iterator import convert_model_response_to_streaming

    answer = _with_tools(request, complete) if request.get("functions") else complete(request)
    response = load_litellm().ModelResponse(model=model_name, **answer)
    return _json(response), (
        f"data: {text}\n\n" for text in (_json(convert_model_response_to_streaming(response)), "[DONE]")
    )


def _json(value: Any) -> str:
    return str(value.model_dump_json(exclude_none=True, warnings=False))


def _with_tools(request: Json, complete: Complete) -> Json:
    """The older form, in which tools are `functions`, and their calls have no ids."""
    messages: list[Json] = []
    for at, message in enumerate(request["messages"]):
        if call := message.get("function_call"):
            message = {"role": "assistant", "tool_calls": [{"id": f"call_{at}", "type": "function", "function": call}]}
        elif message["role"] == "function":
            message = {"role": "tool", "tool_call_id": f"call_{at - 1}", "content": message["content"]}
        messages.append(message)
    tools = [{"type": "function", "function": function} for function in request["functions"]]
    response = complete(request | {"messages": messages, "tools": tools})
    (choice,) = response["choices"]
    if calls := choice["message"].pop("tool_calls", None):
        choice["message"]["function_call"], choice["finish_reason"] = calls[0]["function"], "function_call"
    return response


def _only(request: Json, *names: str) -> Json:
    """litellm takes its own options, such as an address, in the same way as a request's fields."""
    return {name: request[name] for name in names if request.get(name) not in (None, [])}


@functools.cache
def _with_provider() -> Any:
    """litellm translates a request for any provider that speaks only chat, so `_complete` poses as one."""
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
    return litellm


class Conversation:
    """Keeps what a provider wants back and another protocol cannot carry: signed reasoning, and ids as it gave them."""

    def __init__(self, model_name: str, keeps_wishes: bool) -> None:
        # Only Claude's thinking is worded as in Messages.
        wishes = [name for name in _WISHES if name != "thinking" or "claude" in model_name or "gemini" in model_name]
        self._passed = (*_NEEDED, *wishes) if keeps_wishes else _NEEDED
        self._keeps_wishes = keeps_wishes
        self._carried: dict[str, Json] = {}  # by the id of a reply's first tool call, or else by its text
        self._real_ids: dict[str, str] = {}

    def for_provider(self, request: Json) -> tuple[list[Json], Json]:
        """The messages and the parameters. Many servers take only one system message, and only at the start."""
        messages = [self._message(each) for each in request["messages"]]
        opening = [each["content"] for each in takewhile(lambda each: each["role"] == "system", messages)]
        rest = [each | {"role": "user"} if each["role"] == "system" else each for each in messages[len(opening) :]]
        if not rest:
            raise ValueError("there is no message to answer")
        system = [{"role": "system", "content": "\n\n".join(opening)}] if opening else []
        return system + rest, _only(request, *self._passed)

    def _message(self, given: Json) -> Json:
        role, content = given["role"].replace("developer", "system"), given.get("content") or ""
        if role not in ("system", "user", "assistant", "tool"):
            raise ValueError(f"there is no role {role!r}")
        text = (
            content
            if isinstance(content, str)
            else "\n".join(part.get("text", f"[{part['type']}]") for part in content)
        )
        calls = tuple(
            ToolCall(
                self._real_ids.get(call["id"], call["id"]),
                call["function"]["name"],
                call["function"]["arguments"] or "",
            )
            for call in given.get("tool_calls") or ()
        )
        answered = self._real_ids.get(given["tool_call_id"], given["tool_call_id"]) if role == "tool" else None
        message = worded(Message(role, text, calls, answered), self._carried)
        if role == "assistant" and not calls:
            return message | self._carried.get(text.strip(), {})
        return message | {"content": content} if "[image_url]" in text and self._keeps_wishes else message

    def for_agent(self, reply: Reply, usage: Usage, carried: Json, protocol: str) -> Json:
        self._carried[reply.tool_calls[0].id if reply.tool_calls else reply.text.strip()] = carried
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
        for call in reply.tool_calls:
            # Gemini's ids hold a long signature, which agents and other protocols would cut or respell.
            is_plain = re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII)
            call_id = call.id if is_plain else f"call_{hashlib.sha256(call.id.encode()).hexdigest()[:24]}"
            self._real_ids[call_id] = call.id
            # In Messages a tool's input is an object. A broken one goes empty, so that the agent refuses it.
            is_broken = protocol == "messages" and json_object(call.arguments) is None
            function = {"name": call.name, "arguments": "{}" if is_broken else call.arguments}
            message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        finish = "length" if reply.exhausted else "tool_calls" if reply.tool_calls else "stop"
        counts = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": counts}
