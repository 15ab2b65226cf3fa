"""A whole response as server-sent events. An agent sees no part of a reply that may yet break off and be retried."""

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# For each kind of output item with a text that streams: the field, and the name of its events.
_STREAMED_FIELDS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


def chat_events(response: Json) -> Iterator[str]:
    (choice,) = response["choices"]
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
    chunk = {**response, "object": "chat.completion.chunk", "usage": None}
    yield _data(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
    end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    yield _data(chunk | {"choices": [end], "usage": response["usage"]})
    yield "data: [DONE]\n\n"


def chat_error(body: Json) -> str:
    return _data(body)


def responses_events(response: Json) -> Iterator[str]:
    start: Json = response | {"status": "in_progress", "output": [], "usage": None}
    steps: list[tuple[str, Json]] = [("created", {"response": start})]
    for index, item in enumerate(response["output"]):
        steps += ((name, {"output_index": index, **fields}) for name, fields in _item_steps(item))
    steps.append((response["status"], {"response": response}))
    for number, (name, fields) in enumerate(steps):
        yield _event(f"response.{name}", **fields, sequence_number=number)


def _item_steps(item: Json) -> Iterator[tuple[str, Json]]:
    where = {"item_id": item["id"]}
    if item["type"] == "message":
        yield "output_item.added", {"item": item | {"content": []}}
        for index, part in enumerate(item["content"]):
            at = where | {"content_index": index}
            yield "content_part.added", at | {"part": part | {"text": ""}}
            yield "output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
            yield "content_part.done", at | {"part": part}
    elif item["type"] in _STREAMED_FIELDS:
        field, name = _STREAMED_FIELDS[item["type"]]
        yield "output_item.added", {"item": item | {field: ""}}
        yield f"{name}.delta", where | {"delta": item[field]}
        yield f"{name}.done", where | {field: item[field]}
    else:
        yield "output_item.added", {"item": item}
    yield "output_item.done", {"item": item}


def responses_error(body: Json) -> str:
    response = {"object": "response", "status": "failed", "output": [], "error": body["error"]}
    return _event("response.failed", response=response, sequence_number=0)


def messages_events(response: Json) -> Iterator[str]:
    usage = response["usage"]
    start: Json = response | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield _event("message_start", message=start)
    for index, block in enumerate(response["content"]):
        empty: Json
        if block["type"] == "tool_use":
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        yield _event("content_block_start", index=index, content_block=block | empty)
        yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    yield _event("message_delta", delta={"stop_reason": response["stop_reason"], "stop_sequence": None}, usage=usage)
    yield _event("message_stop")


def messages_error(body: Json) -> str:
    return _event("error", error=body["error"])


def _event(name: str, **fields: Any) -> str:
    return f"event: {name}\n{_data({'type': name, **fields})}"


def _data(value: Json) -> str:
    return f"data: {json.dumps(value)}\n\n"
