"""Between an agent's call, as OpenAI's chat API words it, and the harness's own messages and replies."""

import hashlib
import re
import time
import uuid
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from polyglot_harness.models.gateway.events import Json
from polyglot_harness.records import Message, Reply, ToolCall, Usage

_ROLES = ("system", "user", "assistant", "tool")
_FUNCTION_KEYS = ("name", "description", "parameters", "strict")
_PLAIN_ID = re.compile(r"[\w-]{1,40}", re.ASCII)


def messages_in(request: Json, real_ids: Mapping[str, str]) -> list[Message]:
    """Many servers take only one system message, and only at the start."""
    messages = [_message(each, real_ids) for each in request["messages"]]
    opening = [message.content for message in takewhile(lambda message: message.role == "system", messages)]
    rest = [Message("user", each.content) if each.role == "system" else each for each in messages[len(opening) :]]
    if not rest:
        raise ValueError("there is no message to answer")
    return [Message("system", "\n\n".join(opening)), *rest] if opening else rest


def _message(worded: Json, real_ids: Mapping[str, str]) -> Message:
    role: Any = "system" if worded["role"] == "developer" else worded["role"]
    if role not in _ROLES:
        raise ValueError(f"there is no role {role!r}")
    calls = tuple(
        ToolCall(real_ids.get(call["id"], call["id"]), call["function"]["name"], call["function"]["arguments"] or "")
        for call in worded.get("tool_calls") or ()
    )
    answered = real_ids.get(worded["tool_call_id"], worded["tool_call_id"]) if role == "tool" else None
    return Message(role, _text(worded.get("content") or ""), calls, answered)


def _text(content: Any) -> str:
    """Only text is passed on. An image or a file could be an address, which the provider would fetch."""
    return content if isinstance(content, str) else "\n".join(part.get("text", f"[{part['type']}]") for part in content)


def parameters_in(request: Json) -> Json:
    """Those that an agent needs in order to work. How the model samples and reasons is for the run to say."""
    parameters = {name: request.get(name) for name in ("stop", "response_format")}
    # Other kinds of tool run at the provider, and a search there would find the public answers.
    functions = [tool["function"] for tool in request.get("tools") or () if tool["type"] == "function"]
    if functions:
        described = ({key: each[key] for key in _FUNCTION_KEYS if each.get(key)} for each in functions)
        parameters["tools"] = [{"type": "function", "function": each} for each in described]
        parameters |= {name: request.get(name) for name in ("tool_choice", "parallel_tool_calls")}
    return {name: value for name, value in parameters.items() if value is not None}


def plain_id(call_id: str) -> str:
    """Gemini's ids hold a long signature, which agents and other protocols would cut or respell."""
    return call_id if _PLAIN_ID.fullmatch(call_id) else f"call_{hashlib.sha256(call_id.encode()).hexdigest()[:24]}"


def completion(reply: Reply, usage: Usage) -> Json:
    """The reasoning is left out: the model object gives it back to the provider by itself."""
    message: Json = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
    if reply.tool_calls:
        message["tool_calls"] = [
            {"id": plain_id(call.id), "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.tool_calls
        ]
    finish = "length" if reply.exhausted else "tool_calls" if reply.tool_calls else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        },
    }
