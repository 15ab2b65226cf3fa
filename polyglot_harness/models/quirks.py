"""Mend a response where litellm would change the model's text."""

import json
import re
import uuid
from typing import Any

_HIDDEN_TAG = "think\u2060>"
_LEADING_THOUGHT = re.compile(r"<(?:think|thinking|budget:thinking)>(.*?)</(?:think|thinking|budget:thinking)>", re.S)


def with_items_apart(document: dict[str, Any]) -> dict[str, Any]:
    """litellm joins the message items of a Responses reply with nothing, which glues a file's name to a sentence."""
    output = document.get("output")
    items = [item for item in output if item.get("type") == "message"] if isinstance(output, list) else []
    for item in items[1:]:
        for part in item.get("content", [])[:1]:
            part["text"] = "\n" + part.get("text", "")
    return document


class ItemsApart:
    """The same, for the events of one stream."""

    def __init__(self) -> None:
        self._item: int | None = None

    def __call__(self, event: bytes, document: dict[str, Any]) -> bytes:
        if document.get("type") != "response.output_text.delta":
            return event
        earlier, self._item = self._item, document.get("output_index")
        return event if earlier in (None, self._item) else re.sub(rb'"delta": ?"', rb"\g<0>\\n", event, count=1)


def hide_think_tags(event: bytes, document: dict[str, Any]) -> bytes:
    """In Ollama's streams, litellm takes <think> anywhere in the text for the start of reasoning, even in code."""
    message = document.get("message")
    if not (isinstance(message, dict) and "think>" in (message.get("content") or "")):
        return event
    content = message["content"].replace("think>", _HIDDEN_TAG)
    return json.dumps(document | {"message": message | {"content": content}}).encode()


def as_if_unstreamed(text: str, reasoning: str) -> tuple[str, str]:
    """The text and the reasoning. litellm splits off a leading block of thought only when it does not stream."""
    text = text.replace(_HIDDEN_TAG, "think>")
    thought = None if reasoning else _LEADING_THOUGHT.match(text)
    return (text[thought.end() :], thought[1]) if thought else (text, reasoning)


def number_tool_calls(chunks: list[Any]) -> None:
    """Some servers stream every call with the index 0, or with no id. litellm would merge those, and drop these."""
    begun: list[str | None] = []  # each call's id, as the server gave it
    latest: dict[int, int] = {}  # our number for the call that the server's index now means
    for piece in (piece for chunk in chunks for choice in chunk.choices for piece in choice.delta.tool_calls or ()):
        number = latest.get(piece.index)
        # Others repeat the name, with the same id or none, in each piece of one call.
        is_other = number is not None and (piece.id != begun[number] if piece.id else not begun[number])
        if number is None or (is_other and piece.function and piece.function.name):
            latest[piece.index] = len(begun)
            begun.append(piece.id)
            piece.id = piece.id or f"call_{uuid.uuid4().hex[:24]}"
        piece.index = latest[piece.index]
