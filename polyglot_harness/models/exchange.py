"""One call to litellm under way. It runs on a thread of its own, and the caller watches it."""

import threading
import time
from collections.abc import Callable
from typing import Any

from polyglot_harness.models import repetition
from polyglot_harness.models.library import load_litellm
from polyglot_harness.models.quirks import as_if_unstreamed, number_tool_calls

_CHECK_EVERY = 2000  # characters


class Exchange:
    def __init__(self, arguments: dict[str, Any], on_text: Callable[[str], None]) -> None:
        from polyglot_harness.models.wire import Wire

        self.wire = Wire(arguments.get("ssl_verify"))
        self.response: Any = None  # litellm's, once the reply is whole
        self.error: Exception | None = None
        self.counts: Any = None  # the tokens that a stream has reported so far
        self.asked_to_stream, self.streamed = bool(arguments.get("stream")), False
        self.endless = False
        self.started = time.monotonic()
        self.first_token_at: float | None = None
        self.written = 0  # characters
        self.done = threading.Event()
        self._pieces: dict[str, list[str]] = {"text": [], "reasoning": [], "arguments": []}
        self._tail = ""
        self._arguments, self._on_text = arguments, on_text
        # A daemon, unlike an executor's thread, so that an abandoned call does not keep the process alive.
        threading.Thread(target=self._run, name="model-call", daemon=True).start()

    def so_far(self) -> tuple[str, str]:
        """The text and the reasoning that were streamed."""
        return as_if_unstreamed("".join(self._pieces["text"]), "".join(self._pieces["reasoning"]))

    def abandon(self) -> None:
        self.wire.hang_up()
        self.done.wait(1)  # for the text that was held back

    def repeats_itself(self, stretch: int) -> bool:
        return repetition.repeats_itself(self._tail, stretch)

    def _run(self) -> None:
        try:
            with self.wire.in_use():
                self.response = self._ask()
        except Exception as error:  # litellm's errors have no common base
            self.error = error
        finally:
            self.done.set()

    def _ask(self) -> Any:
        litellm = load_litellm()
        if self.asked_to_stream:
            try:
                response = self._read(litellm.completion(**self._arguments))
            except Exception:
                if not self.wire.whole:
                    raise
            if not self.wire.whole:
                return response
        # A server that ignored the request to stream is not asked again: the wire gives litellm the same response.
        self.streamed = False
        unstreamed = {name: value for name, value in self._arguments.items() if not name.startswith("stream")}
        return litellm.completion(**unstreamed)

    def _read(self, stream: Any) -> Any:
        """None if the stream ends, or is ended, before the reply does."""
        if self.wire.whole:
            return None
        self.streamed = True
        try:
            for chunk in stream:
                self._take(chunk)
                if self.endless:
                    return None
        except Exception:
            if not _finished(stream):  # otherwise only the token counts are missing
                raise
        finally:
            self.counts = _reported_counts(stream)
        return self._assembled(stream) if _finished(stream) else None

    def _take(self, chunk: Any) -> None:
        for choice in chunk.choices[:1]:
            delta = choice.delta
            arguments = "".join(call.function.arguments or "" for call in delta.tool_calls or () if call.function)
            pieces = {"reasoning": delta.get("reasoning_content"), "text": delta.content, "arguments": arguments}
            for kind, piece in pieces.items():
                if piece:
                    self._pieces[kind].append(piece)
                    self._add(piece)

    def _add(self, piece: str) -> None:
        self.first_token_at = self.first_token_at or time.monotonic()
        before, self.written = self.written, self.written + len(piece)
        self._tail = (self._tail + piece)[-repetition.ENDLESS :]
        self._on_text(piece)
        if before // _CHECK_EVERY != self.written // _CHECK_EVERY:
            self.endless |= self.written > repetition.LONGEST_REPLY or self.repeats_itself(repetition.ENDLESS)

    def _assembled(self, stream: Any) -> Any:
        number_tool_calls(stream.chunks)
        response = load_litellm().stream_chunk_builder(stream.chunks)
        choice = response.choices[0]
        choice.message.content, choice.message.reasoning_content = self.so_far()
        if self.counts:  # litellm fills in what is missing with guesses, and does not say so
            response.usage = self.counts
            response._hidden_params.pop("response_cost", None)
            response._hidden_params["response_cost"] = stream.logging_obj.response_cost_calculator(result=response)
        return response


def _finished(stream: Any) -> bool:
    """litellm makes up a finish reason when a stream simply ends."""
    return bool(stream.received_finish_reason or stream.intermittent_finish_reason)


def _reported_counts(stream: Any) -> Any:
    from litellm.litellm_core_utils.streaming_handler import calculate_total_usage

    counts = calculate_total_usage(stream.chunks)
    return counts if counts.total_tokens else None
