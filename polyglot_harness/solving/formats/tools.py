"""tools: function calls that write a whole file, or replace a string in one."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, make_dataclass
from typing import Any

import msgspec

from polyglot_harness.records import Change, Files, ToolCall
from polyglot_harness.solving.formats.draft import Draft, Mistake
from polyglot_harness.solving.formats.lines import is_blank, to_lines, to_text

WRITE_FILE = "write_file"
_TOOLS = {WRITE_FILE: ("path", "content"), "replace_string": ("path", "old_string", "new_string")}
_SCHEMAS = {name: make_dataclass(name, [(each, str) for each in arguments]) for name, arguments in _TOOLS.items()}
# The templates that describe each tool and each argument.
DESCRIPTIONS = tuple(dict.fromkeys(f"tool_{word}" for name in _TOOLS for word in (name, *_TOOLS[name])))
_CALL_IN_TEXT = re.compile(rf"\b(?:{'|'.join(_TOOLS)})\b\W[\s\S]{{0,200}}?\bpath\b")


def definitions(words: Callable[[str], str]) -> list[dict[str, Any]]:
    """As OpenAI's chat API takes them."""

    def function(name: str) -> dict[str, Any]:
        properties = {each: {"type": "string", "description": words(f"tool_{each}")} for each in _TOOLS[name]}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return {"name": name, "description": words(f"tool_{name}"), "parameters": schema}

    return [{"type": "function", "function": function(name)} for name in _TOOLS]


def render(before: Files, after: Change) -> tuple[ToolCall, ...]:
    """Calls that turn `before` into `after`."""
    edits = [{"path": name, "content": text or ""} for name, text in after.items() if before.get(name) != text]
    return tuple(ToolCall(f"call_{number}", WRITE_FILE, json.dumps(edit)) for number, edit in enumerate(edits))


def describe(call: ToolCall) -> str:
    """For the history, where code on one line of JSON would be hard to read."""
    try:
        arguments = msgspec.json.decode(call.arguments.encode(errors="replace"), type=dict[str, str])
    except msgspec.DecodeError:
        return f"{call.name} {call.arguments}"
    shown = (f"{key}:\n{text}" if "\n" in text else f"{key}: {text}" for key, text in arguments.items())
    return "\n".join([call.name, *shown])


def has_call_in_text(reply: str) -> bool:
    """As when the server does not parse this model's calls."""
    return bool(_CALL_IN_TEXT.search(reply))


def run(call: ToolCall, draft: Draft) -> bool:
    """Whether the call was applied."""
    known = len(draft.problems)
    try:
        edit = asdict(msgspec.json.decode(call.arguments.encode(errors="replace"), type=_SCHEMAS[call.name]))
    except (KeyError, msgspec.DecodeError, RecursionError) as error:
        draft.count_edit()
        mistake = Mistake.BAD_ARGUMENTS if call.name in _TOOLS else Mistake.UNKNOWN_TOOL
        draft.refuse(mistake, call.name, [str(error)])
        return False
    if path := draft.target(edit["path"].strip()):
        texts = [edit[name].replace("\r\n", "\n") for name in _TOOLS[call.name][1:]]
        if call.name == WRITE_FILE:
            draft.write(path, to_lines(texts[0]))
        else:
            _replace(path, texts[0], texts[1], draft)
    return len(draft.problems) == known


def _replace(path: str, old: str, new: str, draft: Draft) -> None:
    lines = draft.lines(path)
    text = to_text(lines)  # as the model was shown it
    start = text.find(old)
    if not old and is_blank(lines):
        draft.write(path, to_lines(new))
    elif start < 0:
        draft.refuse(Mistake.NO_MATCH, path, to_lines(old), to_lines(old))
    elif text.find(old, start + 1) >= 0:
        draft.refuse(Mistake.NOT_UNIQUE, path, to_lines(old))
    else:
        draft.write(path, to_lines(text.replace(old, new)))
