"""Read requests and responses in the three protocols that agents speak: chat, Responses and Messages."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from polyglot_harness.models.litellm.wire import json_object
from polyglot_harness.records import Reply, ToolCall
from polyglot_harness.runs.logbook import Kind

Json = dict[str, Any]

CHAT, RESPONSES, MESSAGES = "chat", "responses", "messages"
PATHS = {CHAT: "chat/completions", RESPONSES: "responses", MESSAGES: "messages"}
_KINDS = {"system": Kind.SYSTEM, "developer": Kind.SYSTEM, "user": Kind.MESSAGE}
_CUT = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_SERVED = {"model": "served_model", "provider": "upstream_host", "system_fingerprint": "system_fingerprint"}
# The kinds of tool that the agent runs. Any other runs at the provider, and might look up the public answers.
_OWN_TOOL = re.compile(
    "function|custom|namespace|tool_search|local_shell|apply_patch|bash_|text_editor_|memory_|computer"
)
_ELSEWHERE = ("web_search_options", "search_parameters", "enable_search", "plugins", "mcp_servers", "models")


def sealed(request: Json) -> Json:
    """The request less all that would make the provider reach the web, or choose another model."""
    kept = {name: value for name, value in request.items() if name not in _ELSEWHERE}
    return dict(_own_tools(kept) | {name: _offline(kept[name]) for name in ("messages", "input") if name in kept})


def _own_tools(holder: Json) -> Json:
    if not holder.get("tools"):
        return holder
    if tools := [tool for tool in holder["tools"] if _OWN_TOOL.match(tool.get("type") or "custom")]:
        return holder | {"tools": tools}
    return {name: value for name, value in holder.items() if name not in ("tools", "tool_choice")}


def _offline(value: Any) -> Any:
    """A provider fetches an image or a file that is given by its address."""
    if not isinstance(value, dict):
        return [_offline(each) for each in value] if isinstance(value, list) else value
    source = value.get("source") or value.get("image_url") or value.get("file_url") or value.get("file")
    address = source.get("url") or source.get("file_data") if isinstance(source, dict) else source
    if isinstance(address, str) and re.match(r"\s*https?:", address, re.I):
        return {"type": "input_text" if value["type"].startswith("input_") else "text", "text": f"[{value['type']}]"}
    return _own_tools(value) | {name: _offline(value[name]) for name in ("content", "output") if name in value}


def error_event(protocol: str, body: bytes) -> bytes:
    """For a stream that has begun, when it is too late for a status."""
    found = (json_object(body) or {}).get("error")
    error = found if isinstance(found, dict) else {"type": "api_error", "message": body.decode(errors="replace")}
    failed = {"type": "response.failed", "response": {"status": "failed", "output": [], "error": error}}
    event = failed if protocol == RESPONSES else {"type": "error", "error": error}
    return (f"event: {event['type']}\n" * (protocol != CHAT) + f"data: {json.dumps(event)}\n\n").encode()


def is_tool_result(part: Json) -> bool:
    return part.get("role") in ("tool", "function") or str(part.get("type")).endswith(("_output", "tool_result"))


def conversation(request: Json) -> Iterator[tuple[Kind, str, str]]:
    """The kind and text of each part of a request, with the id of the tool call that it answers, if any."""
    if system := request.get("system") or request.get("instructions"):
        yield Kind.SYSTEM, _text(system), ""
    turns = request["input" if "input" in request else "messages"]
    for turn in [{"role": "user", "content": turns}] if isinstance(turns, str) else turns:
        content = turn.get("content") or ""
        parts = [] if isinstance(content, str) else content
        for result in filter(is_tool_result, [turn, *parts]):
            call_id = result.get("tool_call_id") or result.get("call_id") or result.get("tool_use_id") or ""
            yield Kind.TOOL_RESULT, _text(result.get("content") or result.get("output") or ""), call_id
        if turn.get("role") not in _KINDS and not is_tool_result(turn):
            yield Kind.REPLY, "", ""  # known already, from the response
        elif turn.get("role") in _KINDS and (
            text := _text([p for p in parts if not is_tool_result(p)] if parts else content)
        ):
            yield _KINDS[turn["role"]], text, ""


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", f"[{part.get('type')}]") for part in content)
    return content if isinstance(content, str) else json.dumps(content)


@dataclass
class ResponseReader:
    """Takes a whole response, or the events of a stream one by one."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[list[str]] = field(default_factory=list)  # each an id, a name, and the pieces of its arguments
    finish: str = ""  # the reason, as the server words it
    error: str = ""
    usage: Json = field(default_factory=dict)
    service_tier: str | None = None
    served: dict[str, str] = field(default_factory=dict)
    _call_at: dict[Any, list[str]] = field(default_factory=dict)  # by its index in the stream

    def reply(self) -> Reply:
        calls = tuple(ToolCall(call_id, name, "".join(pieces)) for call_id, name, *pieces in self.calls)
        return Reply("".join(self.text), "".join(self.reasoning), self.finish in _CUT, calls)

    def take(self, document: Json) -> str:
        """Return what the model has newly written."""
        for part in (document, document.get("message"), document.get("response")):
            self._note(part if isinstance(part, dict) else {})
        match document:
            case {"choices": [dict(choice), *_]}:
                self.finish = choice.get("finish_reason") or self.finish
                return self._chat(choice.get("delta") or choice.get("message") or {})
            case {"type": "content_block_start", "content_block": block} | {
                "type": "response.output_item.done",
                "item": block,
            }:
                self._block(block, streams=document["type"] == "content_block_start")
            case {"type": "content_block_delta", "delta": delta}:
                self._block(delta)
                if delta.get("partial_json") and self.calls:
                    self.calls[-1].append(delta["partial_json"])
                return str(delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
            case {"delta": str(piece)}:  # its item will come again, whole
                return piece
            case {"delta": {"stop_reason": str(reason)}}:
                self.finish = reason
            case {"type": "message", "content": list(blocks)}:
                self._end(blocks, document.get("stop_reason") or "stop")
            case {"response": {"status": "completed" | "incomplete"} as whole} | ({"output": list()} as whole):
                self._end(whole.get("output") or [], (whole.get("incomplete_details") or {}).get("reason") or "stop")
        return ""

    def _note(self, part: Json) -> None:
        if part.get("error") or part.get("type") == "error":
            self.error = json.dumps(part.get("error") or part)
        self.usage |= {name: count for name, count in (part.get("usage") or {}).items() if count is not None}
        self.service_tier = part.get("service_tier") or self.service_tier
        self.served |= {name: part[key] for key, name in _SERVED.items() if part.get(key)}

    def _end(self, blocks: list[Json], reason: str) -> None:
        self.finish = reason
        for block in () if self.text or self.reasoning or self.calls else blocks:
            self._block(block)

    def _block(self, block: Json, streams: bool = False) -> None:
        """Of Messages, or an output item of Responses."""
        if str(block.get("type")).endswith(("tool_use", "_call")):
            given = "" if streams else block.get("arguments", block.get("input", block.get("action", "")))
            arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            self.calls.append(
                [block.get("call_id") or block.get("id", ""), block.get("name") or block["type"], arguments]
            )
        elif block.get("type") == "reasoning" or block.get("thinking"):
            self.reasoning.append(_text(block.get("thinking") or block.get("summary") or block.get("content") or ""))
        elif block.get("type") == "message":
            self.text.append("\n" * bool(self.text) + _text(block.get("content") or ""))
        elif block.get("text"):
            self.text.append(block["text"])

    def _chat(self, delta: Json) -> str:
        text, reasoning = (
            _text(delta.get("content") or ""),
            delta.get("reasoning_content") or delta.get("reasoning") or "",
        )
        self.text.append(text)
        self.reasoning.append(reasoning)
        older = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for piece in delta.get("tool_calls") or older:
            function, call = piece.get("function") or piece.get("custom") or {}, self._call_at.get(piece.get("index"))
            if call is None or (piece.get("id") or call[0]) != call[0]:  # some servers give every call the index 0
                call = self._call_at[piece.get("index")] = [piece.get("id") or "", function.get("name") or ""]
                self.calls.append(call)
            call.append(function.get("arguments") or function.get("input") or "")
            text += call[-1]
        return f"{reasoning}{text}"
