"""What a caller asks of a model, and the form in which litellm takes it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from polyglot_harness.records import Message, ToolCall

Carried = dict[str, Any]
"""What a provider wants back with a reply's tool calls, such as signed thinking. The keys are litellm's."""

_CARRIED = ("thinking_blocks", "reasoning_items", "reasoning_content", "reasoning_details")
_BY_TOOL_CALL = "tool_call_fields"


@dataclass(frozen=True)
class Query:
    messages: Sequence[Message]
    parameters: Mapping[str, Any] = field(default_factory=dict)  # such as tools, as OpenAI's chat API words them
    carried: Mapping[str, Carried] = field(default_factory=dict)  # by the id of a reply's first tool call

    @property
    def parameters_digest(self) -> str:
        text = json.dumps(dict(self.parameters), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16] if self.parameters else ""

    @property
    def size(self) -> int:
        """In characters."""
        texts = (len(each.content) + sum(len(call.arguments) for call in each.tool_calls) for each in self.messages)
        return sum(texts) + len(json.dumps(self.parameters.get("tools", "")))

    def for_litellm(self) -> list[dict[str, Any]]:
        return [self._worded(message) for message in self.messages]

    def _worded(self, message: Message) -> dict[str, Any]:
        worded: dict[str, Any] = {"role": message.role, "content": encodable(message.content)}
        if message.tool_call_id is not None:
            worded["tool_call_id"] = message.tool_call_id
        if message.tool_calls:
            # Copied, since litellm edits the messages that it is given.
            carried = json.loads(json.dumps(self.carried.get(message.tool_calls[0].id, {})))
            fields = carried.pop(_BY_TOOL_CALL, {})
            worded["tool_calls"] = [_worded_call(call) | fields.get(call.id, {}) for call in message.tool_calls]
            worded |= carried
        return worded


def carried_from(message: Mapping[str, Any]) -> Carried:
    """`message` is a reply as litellm words it."""
    calls = message.get("tool_calls") or []
    offered = {**(message.get("provider_specific_fields") or {}), **message}
    carried = {name: offered[name] for name in _CARRIED if offered.get(name)}
    fields = {
        call["id"]: {name: call[name] for name in ("provider_specific_fields", "extra_content") if call.get(name)}
        for call in calls
    }
    return carried | ({_BY_TOOL_CALL: fields} if any(fields.values()) else {}) if calls else {}


def encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def json_object(text: str | bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _worded_call(call: ToolCall) -> dict[str, Any]:
    """Servers parse the arguments of earlier calls, and refuse the whole request if a model's were not an object."""
    arguments = encodable(call.arguments)
    function = {"name": call.name, "arguments": "{}" if json_object(arguments) is None else arguments}
    return {"id": call.id, "type": "function", "function": function}
