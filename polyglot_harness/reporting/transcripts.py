"""What a cell of the report's grid opens."""

from typing import Any

import msgspec

from polyglot_harness.credentials import mask
from polyglot_harness.records import Result
from polyglot_harness.reporting.outcomes import in_words
from polyglot_harness.runs.logbook import HISTORY, read_events
from polyglot_harness.runs.rundir import Run

MAX_EVENT_CHARACTERS = 50_000


class Transcripts:
    """Each distinct text is kept once, since runs share their system prompts and tasks."""

    def __init__(self) -> None:
        self._texts: dict[str, int] = {}
        self._cells: list[dict[str, Any]] = []

    def add(self, run: Run, result: Result) -> int:
        """Returns the transcript's number."""
        events = [(try_number, kind, self._keep(text)) for try_number, kind, text in _events(run, result)]
        self._cells.append({"facts": _facts(result), "tries": _try_summaries(result), "events": events})
        return len(self._cells) - 1

    def to_json(self) -> dict[str, Any]:
        return {"texts": list(self._texts), "cells": self._cells}

    def _keep(self, text: str) -> int:
        if (excess := len(text) - MAX_EVENT_CHARACTERS) > 0:
            half = MAX_EVENT_CHARACTERS // 2
            text = f"{text[:half]}\n\n[{excess:,} characters left out; {HISTORY} has them]\n\n{text[-half:]}"
        return self._texts.setdefault(text, len(self._texts))


def _events(run: Run, result: Result) -> list[tuple[int, str, str]]:
    folder = run.folder(result.id)
    try:
        events = [(event.try_number, str(event.kind), event.text) for event in read_events(folder)]
    except (msgspec.DecodeError, UnicodeDecodeError):
        events = []  # the Markdown history tells the same story
    if not events and (folder / HISTORY).is_file():
        # The original let keys into its histories, and this page is made to be shared.
        events = [(0, "History", mask((folder / HISTORY).read_text(encoding="utf-8", errors="replace")))]
    if result.exception is not None:
        events.insert(0, (0, "Error", mask(result.exception)))
    return events


def _facts(result: Result) -> str:
    usage = result.usage
    cost = "price unknown" if usage.unpriced_calls else f"${usage.cost:.4f}"
    return f"{usage.prompt_tokens:,} tokens in, {usage.completion_tokens:,} out · {cost} · {usage.duration:.1f} s"


def _try_summaries(result: Result) -> list[str]:
    summaries = []
    for attempt in result.tries:
        verdict = "passed" if attempt.passed else in_words(attempt.failure or "not_tested")
        tests = attempt.tests_passed + attempt.tests_failed
        summaries.append(f"{verdict} · {attempt.tests_passed} of {tests} tests" if tests else verdict)
    return summaries
