"""An agent's request, in chat, Responses or Messages: what may not go out, what it says, and when it is a repeat."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Any

from polyglot_harness.models.litellm.route import Json
from polyglot_harness.models.store import Call
from polyglot_harness.runs.logbook import Kind

Part = tuple[Kind, str, str]  # of a conversation: its kind, its text, and the id of the tool call that it answers

_CONVERSATION = ("system", "instructions", "messages", "input")
_KINDS = {"system": Kind.SYSTEM, "developer": Kind.SYSTEM, "user": Kind.MESSAGE}
# The kinds of tool that the agent runs. Any other runs at the provider, and might look up the public answers.
_OWN_TOOL = re.compile("function|custom|namespace|tool_search|local_shell|apply_patch|bash|text_editor|memory|computer")
_ELSEWHERE = ("web_search_options", "search_parameters", "enable_search", "plugins", "mcp_servers", "models")
# The model reads none of these fields, and agents fill them with the ids of a session.
LABELS = ("model", "metadata", "client_metadata", "prompt_cache_key", "user", "safety_identifier")
_TODAY = re.compile(r"((?:[Tt]oday's|[Cc]urrent)[ _]date(?: is)?[:> ] ?)[\w ,/-]{0,30}?\d{4}(?:-\d\d-\d\d)?")
# Claude Code's names for a long output and for a helper. A reply that uses one holds good only where it is the same.
_NAMES = r"[\da-f-]{36}/tool-results/\w+|\ba[\da-f]{16}\b"
_NOISE = re.compile(
    _NAMES
    + r"""| \b\d+\.\d+\ ?(?:[mµn]?s|sec|secs|seconds)\b | \ \(\d+\ ms\) | \(cached\)  # durations
      | [A-Z][a-z]{2}\ [\ \d]\d\ \d\d:\d\d | \d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d[.\d]* | \ at\ 0x[\da-f]{6,}
      | (?:Chunk\ ID|chunk_id"|PGID|duration_ms|_seconds"):\ ?"?[\w.-]+  # the agents' own notes on a command""",
    re.VERBOSE,
)


def without(fields: Json, names: Container[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def sealed(value: Any) -> Any:
    """A request, or a part of one, less all that would make the provider reach the web or choose another model."""
    if not isinstance(value, dict):
        return [sealed(each) for each in value] if isinstance(value, list) else value
    source = value.get("source") or value.get("image_url") or value.get("file_url") or value.get("file")
    address = source.get("url") or source.get("file_data") if isinstance(source, dict) else source
    if isinstance(address, str) and re.match(r"\s*https?:", address, re.I):  # which the provider would fetch
        return {"type": "input_text" if value["type"].startswith("input_") else "text", "text": f"[{value['type']}]"}
    kept = without(value, _ELSEWHERE)
    if value.get("tools"):
        kept["tools"] = [tool for tool in value["tools"] if _OWN_TOOL.match(tool.get("type") or "custom")]
        kept = kept if kept["tools"] else without(kept, ("tools", "tool_choice"))
    inner = ("content", "output") if "role" in value or "type" in value else _CONVERSATION
    return kept | {name: sealed(value[name]) for name in inner if name in value}


def conversation(request: Json) -> Iterator[Part]:
    if system := request.get("system") or request.get("instructions"):
        yield Kind.SYSTEM, text_of(system), ""
    turns = request["input" if "input" in request else "messages"]
    for turn in [{"role": "user", "content": turns}] if isinstance(turns, str) else turns:
        content = turn.get("content") or []
        parts = [{"text": content}] if isinstance(content, str) else content
        for result in filter(_is_tool_result, [turn, *parts]):
            call_id = result.get("tool_call_id") or result.get("call_id") or result.get("tool_use_id") or ""
            yield Kind.TOOL_RESULT, text_of(result.get("content") or result.get("output")), call_id
        if turn.get("role") not in _KINDS and not _is_tool_result(turn):
            yield Kind.REPLY, "", ""  # known already, from the response
        elif turn.get("role") in _KINDS and (said := [part for part in parts if not _is_tool_result(part)]):
            yield _KINDS[turn["role"]], text_of(said), ""


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", f"[{part.get('type')}]") for part in content)
    return str(content or "")


def comparable(request: Json) -> Json:
    """The request less what differs between two runs of one conversation."""
    return without(request, LABELS) | {name: _without_noise(request[name]) for name in _CONVERSATION if name in request}


def fits(request: Json, saved: Call) -> bool:
    return all(name in str(request) for name in re.findall(_NAMES, str(saved.reply)))


def _without_noise(value: Any, in_result: bool = False) -> Any:
    """A number in a prompt is the user's own wording, so timings are dropped only from what a tool has printed."""
    if isinstance(value, dict):
        in_result = in_result or _is_tool_result(value)
        return {name: _without_noise(each, in_result) for name, each in value.items() if name != "id"}
    if isinstance(value, list):
        return [_without_noise(each, in_result) for each in value]
    return _text_without_noise(value, in_result) if isinstance(value, str) else value


@lru_cache(maxsize=4096)  # each call repeats the conversation so far
def _text_without_noise(text: str, in_result: bool) -> str:
    return _TODAY.sub(r"\1", _NOISE.sub("", text) if in_result else text)


def _is_tool_result(part: Json) -> bool:
    return part.get("role") in ("tool", "function") or str(part.get("type")).endswith(("_output", "tool_result"))
