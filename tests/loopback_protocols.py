"""How each protocol words an Answer of the loopback server: as one body, and as the events of a stream.

`events` gives four lists: those before the first token, the reply itself, its end, and what holds the usage.
"""

import itertools
import json
import struct
import zlib

_numbers = itertools.count(1)


class Protocol:
    content_type = "text/event-stream"

    def __init__(self, request, answer, prompt, completion):
        self.request, self.answer, self.prompt, self.completion = request, answer, prompt, completion
        self.calls = [
            (f"call_{next(_numbers)}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
            for name, arguments in answer.tool_calls
        ]

    def pieces(self, text):
        size = self.answer.chunk_size
        return [text[at : at + size] for at in range(0, len(text or ""), size)]

    def counted(self, usage):
        return {"usage": usage | self.answer.usage_fields} if self.answer.usage else {}

    def frame(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


class Chat(Protocol):
    def body(self):
        message = {"role": "assistant", "content": self.answer.text}
        if self.answer.reasoning:
            message["reasoning_content"] = self.answer.reasoning
        if self.calls:
            message["tool_calls"] = [self._call(*call) for call in self.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish()}
        return self._envelope("chat.completion", [choice]) | self._usage()

    def events(self):
        deltas = [{"reasoning_content": piece} for piece in self.pieces(self.answer.reasoning)]
        deltas += [{"content": piece} for piece in self.pieces(self.answer.text)]
        for index, (call_id, name, arguments) in enumerate(self.calls):
            parts = [self._call(call_id, name, ""), *({"function": {"arguments": p}} for p in self.pieces(arguments))]
            deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
        wanted = self.answer.usage and self.request.get("stream_options", {}).get("include_usage")
        usage = [self._envelope("chat.completion.chunk", []) | self._usage()] if wanted else []
        opening = [self._chunk({"role": "assistant", "content": ""})]
        return opening, [*map(self._chunk, deltas)], [self._chunk({}, self._finish())], [*usage, "[DONE]"]

    def error_event(self):
        return {"error": {"message": "The upstream server failed.", "type": "server_error", "code": 502}}

    def frame(self, event):
        return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    def _chunk(self, delta, finish=None):
        return self._envelope("chat.completion.chunk", [{"index": 0, "delta": delta, "finish_reason": finish}])

    def _envelope(self, kind, choices):
        head = {"id": "chatcmpl-loopback", "object": kind, "created": 1, "model": self.request.get("model", "")}
        return head | {"choices": choices} | self.answer.fields

    def _call(self, call_id, name, arguments):
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def _finish(self):
        return "tool_calls" if self.calls and self.answer.finish == "stop" else self.answer.finish

    def _usage(self):
        return self.counted(
            {
                "prompt_tokens": self.prompt,
                "completion_tokens": self.completion,
                "total_tokens": self.prompt + self.completion,
                "prompt_tokens_details": {"cached_tokens": self.answer.cached_tokens},
                "completion_tokens_details": {"reasoning_tokens": self.answer.reasoning_tokens},
            }
        )


class Responses(Protocol):
    def body(self):
        cut = self.answer.finish == "length"
        usage = {
            "input_tokens": self.prompt,
            "input_tokens_details": {"cached_tokens": self.answer.cached_tokens},
            "output_tokens": self.completion,
            "output_tokens_details": {"reasoning_tokens": self.answer.reasoning_tokens},
            "total_tokens": self.prompt + self.completion,
        }
        return {
            "id": "resp_loopback",
            "object": "response",
            "created_at": 1,
            "model": self.request["model"],
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [item for item, _, _ in self._items()],
            **self.counted(usage),
            **self.answer.fields,
        }

    def events(self):
        body, middle = self.body(), []
        for index, (item, kind, text) in enumerate(self._items()):
            place = {"output_index": index, "item_id": item["id"], "content_index": 0, "summary_index": 0}
            empty = {key: type(item[key])() for key in ("content", "summary", "arguments") if key in item}
            middle.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
            middle += [{"type": f"response.{kind}.delta", **place, "delta": piece} for piece in self.pieces(text)]
            middle.append({"type": "response.output_item.done", "output_index": index, "item": item})
        begun = body | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        last = {"type": f"response.{body['status']}", "response": body}
        return [{"type": "response.created", "response": begun}], middle, [], [last]

    def error_event(self):
        error = {"code": "server_error", "message": "The upstream server failed."}
        return {
            "type": "response.failed",
            "response": self.body() | {"status": "failed", "usage": None, "error": error},
        }

    def _items(self):
        if reasoning := self.answer.reasoning:
            summary = [{"type": "summary_text", "text": reasoning}]
            item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "signed"}
            yield item, "reasoning_summary_text", reasoning
        for number, text in enumerate(filter(None, (self.answer.text, self.answer.more_text))):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
            yield item | {"content": content}, "output_text", text
        for call_id, name, arguments in self.calls:
            item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "status": "completed"}
            yield item | {"name": name, "arguments": arguments}, "function_call_arguments", arguments


class Messages(Protocol):
    def body(self):
        reason = "tool_use" if self.calls else "end_turn"
        usage = {
            "input_tokens": self.prompt - self.answer.cached_tokens,
            "cache_read_input_tokens": self.answer.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": self.completion,
        }
        return {
            "id": "msg_loopback",
            "type": "message",
            "role": "assistant",
            "model": self.request["model"],
            "content": [block for block, _, _ in self._blocks()],
            "stop_reason": {"stop": reason, "length": "max_tokens"}.get(self.answer.finish, self.answer.finish),
            "stop_sequence": None,
            **self.counted(usage),
            **self.answer.fields,
        }

    def events(self):
        body, middle = self.body(), []
        for index, (block, empty, deltas) in enumerate(self._blocks()):
            middle.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            middle += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            middle.append({"type": "content_block_stop", "index": index})
        so_far = self.counted(body.get("usage", {}) | {"output_tokens": 1})
        opening = {"type": "message_start", "message": body | {"content": [], "stop_reason": None} | so_far}
        delta = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        last = {"type": "message_delta", "delta": delta, **self.counted({"output_tokens": self.completion})}
        return [opening, {"type": "ping"}], middle, [], [last, {"type": "message_stop"}]

    def error_event(self):
        return {"type": "error", "error": {"type": "overloaded_error", "message": "The upstream server failed."}}

    def _blocks(self):
        if reasoning := self.answer.reasoning:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in self.pieces(reasoning)]
            deltas.append({"type": "signature_delta", "signature": "signed"})
            block = {"type": "thinking", "thinking": reasoning, "signature": "signed"}
            yield block, {"thinking": "", "signature": ""}, deltas
        if (text := self.answer.text) is not None:
            deltas = [{"type": "text_delta", "text": piece} for piece in self.pieces(text)]
            yield {"type": "text", "text": text}, {"text": ""}, deltas
        for call_id, name, arguments in self.calls:
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in self.pieces(arguments)]
            yield (
                {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)},
                {"input": {}},
                deltas,
            )


class Ollama(Protocol):
    content_type = "application/x-ndjson"

    def body(self):
        message = {"content": self.answer.text or ""} | self._calls()
        return self._last(message | ({"thinking": self.answer.reasoning} if self.answer.reasoning else {}))

    def events(self):
        messages = [{"thinking": piece} for piece in self.pieces(self.answer.reasoning)]
        messages += [{"content": piece} for piece in self.pieces(self.answer.text)]
        messages += [self._calls()] if self.calls else []
        return [], [*map(self._line, messages)], [], [self._last({})]

    def error_event(self):
        return {"error": "The upstream server failed."}

    def frame(self, event):
        return f"{json.dumps(event)}\n"

    def _line(self, message):
        message = {"role": "assistant", "content": ""} | message
        return {"model": self.request["model"], "message": message, "done": False} | self.answer.fields

    def _last(self, message):
        counts = {"prompt_eval_count": self.prompt, "eval_count": self.completion} if self.answer.usage else {}
        return self._line(message) | {"done": True, "done_reason": self.answer.finish} | counts

    def _calls(self):
        calls = [{"function": {"name": name, "arguments": json.loads(arguments)}} for _, name, arguments in self.calls]
        return {"tool_calls": calls} if calls else {}


class Gemini(Protocol):
    """Text and reasoning only."""

    def body(self):
        return self._last([{"text": self.answer.reasoning, "thought": True}] * bool(self.answer.reasoning), whole=True)

    def events(self):
        parts = [{"text": piece, "thought": True} for piece in self.pieces(self.answer.reasoning)]
        parts += [{"text": piece} for piece in self.pieces(self.answer.text)]
        middle = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
        return [], middle, [], [self._last([], whole=False)]

    def frame(self, event):
        return f"data: {json.dumps(event)}\r\n\r\n"

    def _last(self, parts, whole):
        content = {"role": "model", "parts": [*parts, {"text": self.answer.text if whole else ""}]}
        finish = {"stop": "STOP", "length": "MAX_TOKENS"}[self.answer.finish]
        counts = {"promptTokenCount": self.prompt, "candidatesTokenCount": self.completion}
        counts["totalTokenCount"] = self.prompt + self.completion
        return {"candidates": [{"content": content, "finishReason": finish}], "usageMetadata": counts}


class Bedrock(Protocol):
    """Text only."""

    content_type = "application/vnd.amazon.eventstream"

    def body(self):
        message = {"role": "assistant", "content": [{"text": self.answer.text}]}
        return {"output": {"message": message}} | self._stop() | self._usage()

    def events(self):
        deltas = [{"contentBlockIndex": 0, "delta": {"text": piece}} for piece in self.pieces(self.answer.text)]
        middle = [("contentBlockDelta", delta) for delta in deltas]
        opening = [("messageStart", {"role": "assistant"})]
        return (
            opening,
            middle,
            [("messageStop", self._stop())],
            [("metadata", self._usage() | {"metrics": {"latencyMs": 1}})],
        )

    def frame(self, event):
        named = {":event-type": event[0], ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
            for name, value in named.items()
        )
        payload = json.dumps(event[1]).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
        return message + struct.pack(">I", zlib.crc32(message))

    def _stop(self):
        return {"stopReason": {"stop": "end_turn", "length": "max_tokens"}[self.answer.finish]}

    def _usage(self):
        total = self.prompt + self.completion
        return {"usage": {"inputTokens": self.prompt, "outputTokens": self.completion, "totalTokens": total}}


PROTOCOLS = {
    "/chat/completions": Chat,
    "/responses": Responses,
    "/messages": Messages,
    "/api/chat": Ollama,
    (":generateContent", ":streamGenerateContent"): Gemini,
    ("/converse", "/converse-stream"): Bedrock,
}
