"""What happened in one exercise, in the words that the page and --show share."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from polyglot_harness.credentials import mask
from polyglot_harness.records import Failure, Result
from polyglot_harness.runs.logbook import EVENTS, HISTORY, Kind, read_events
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.outcomes import NOT_RECORDED, causes_of_try, in_words, is_scored, why_failed, why_unscored
from polyglot_harness.views.text import counted, duration

# Headings, besides those of the logbook.
WHOLE_HISTORY, ERROR, FAILED_TESTS, NO_CONVERSATION = "History", "Error", "Failed tests", "No conversation"


class Passage(NamedTuple):
    try_number: int  # 0 if it belongs to none
    kind: str
    text: str


class Cell(NamedTuple):
    kind: Literal["first", "later", "failed", "unscored"]
    words: str
    ran: bool = True

    @property
    def passed(self) -> bool:
        return self.kind in ("first", "later")


def exercises_of(run: Run) -> set[str]:
    return {*run.selection, *run.left_out}


def cell_of(run: Run, exercise_id: str) -> Cell:
    if not (result := run.results.get(exercise_id)):
        words = "unfinished" if exercise_id in run.selection else "not run"
        return Cell("unscored", "left out" if exercise_id in run.left_out else words, ran=False)
    if not is_scored(result):
        return Cell("unscored", in_words(why_unscored(result) or ""))
    if result.passed:
        return Cell("first" if result.tests_outcomes[0] else "later", f"try {result.tests_outcomes.index(True) + 1}")
    return Cell("failed", why_failed(result, len(result.tests_outcomes)).replace(in_words(NOT_RECORDED), "failed"))


def outcome_of(run: Run, exercise_id: str, with_spending: bool = False) -> str:
    cell, result = cell_of(run, exercise_id), run.results.get(exercise_id)
    if not result:
        return f"{cell.words}: {run.left_out[exercise_id]}" if exercise_id in run.left_out else cell.words
    failed, usage = f"failed after {counted(len(result.tests_outcomes), 'try', 'tries')}", result.usage
    outcome = {"failed": failed, "unscored": f"{cell.words}, and not scored"}.get(cell.kind, f"passed on {cell.words}")
    tokens = f"{usage.prompt_tokens:,} tokens in, {usage.completion_tokens:,} out · " if usage.prompt_tokens else ""
    cost = "price unknown" if usage.unpriced_calls else f"${usage.cost:.4f}"
    return f"{outcome} ({tokens}{cost} · {duration(usage.duration)})" if with_spending else outcome


def tries_in_words(result: Result | None) -> list[str]:
    return [_try_in_words(result, number) for number in range(1, len(result.tries) + 1)] if result else []


def _try_in_words(result: Result, number: int) -> str:
    one, causes = result.tries[number - 1], causes_of_try(result, number)
    tests = one.tests_passed + one.tests_failed
    if one.passed:
        return f"passed {counted(tests, 'test')}" if tests else "passed"
    if one.tests_failed:
        causes = [cause for cause in causes if cause != in_words(Failure.TESTS_FAILED)]
        causes.append(f"{one.tests_failed} of {counted(tests, 'test')} failed")
    return ", and ".join(causes) or "failed"


def passages_of(run: Run, exercise_id: str) -> list[Passage]:
    """Never empty: where there is no conversation, a note says why."""
    history, result = run.folder(exercise_id) / HISTORY, run.results.get(exercise_id)
    passages = list(_from_events(run, exercise_id))
    if not passages and history.is_file() and (text := history.read_text(encoding="utf-8", errors="replace")).strip():
        passages = [Passage(0, WHOLE_HISTORY, mask(text))]  # aider's harness let keys into its histories
    missing = f"{HISTORY} is missing or empty in this exercise's folder." if result else "No model was asked."
    error = [Passage(0, ERROR, mask(result.exception))] if result and result.exception is not None else []
    return error + (passages or [Passage(0, NO_CONVERSATION, missing)])


def _from_events(run: Run, exercise_id: str) -> Iterator[Passage]:
    events, result = read_events(folder := run.folder(exercise_id)), run.results.get(exercise_id)
    if events and len(events) < (folder / EVENTS).read_bytes().count(b"\n"):
        return  # a line is damaged, and the Markdown history tells the whole story
    edited = {event.try_number for event in events if event.kind is Kind.EDIT}
    failed = {number: one.failed_tests for number, one in enumerate(result.tries if result else (), 1)}
    for event in events:
        if event.kind is Kind.TESTS and event.try_number not in edited:
            yield Passage(event.try_number, Kind.EDIT.value, "This try made no edit.")
        if event.kind is Kind.TESTS and (names := failed.get(event.try_number)):
            yield Passage(event.try_number, FAILED_TESTS, "\n".join(names))
        yield Passage(event.try_number, event.kind.value, event.text)
