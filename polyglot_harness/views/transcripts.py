"""What happened in one exercise, in the words that the page and --show share."""

import msgspec

from polyglot_harness.credentials import mask
from polyglot_harness.records import Failure, Result
from polyglot_harness.runs.logbook import HISTORY, read_events
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.outcomes import ERRORED, causes_of_try, in_words, why_unscored
from polyglot_harness.views.text import counted, duration

WHOLE_HISTORY = "History"
ERROR = "Error"

Passage = tuple[int, str, str]
"""The try that it belongs to or else 0, its heading, and its text."""


def passages_of(run: Run, exercise_id: str) -> list[Passage]:
    """Never empty: where there is no conversation, a note says why."""
    folder, result = run.folder(exercise_id), run.results.get(exercise_id)
    try:
        passages = [(event.try_number, str(event.kind), event.text) for event in read_events(folder)]
    except (msgspec.DecodeError, UnicodeDecodeError):
        passages = []  # the Markdown history tells the same story
    if not passages and (folder / HISTORY).is_file():
        # aider's harness let keys into its histories.
        history = mask((folder / HISTORY).read_text(encoding="utf-8", errors="replace"))
        passages = [(0, WHOLE_HISTORY, history)] if history.strip() else []
    if not passages:
        keeper = "This harness" if run.manifest else "aider's harness"
        where = f"{keeper} keeps it in {HISTORY}, which is missing or empty in this exercise's folder"
        passages = [(0, "Note", f"There is no conversation to show. {where}.")]
    if result and result.exception is not None:
        passages.insert(0, (0, ERROR, mask(result.exception)))
    return passages


def outcome_of(result: Result | None) -> str:
    if (unscored := why_unscored(result)) or not result:
        return "errored, and not scored" if unscored == ERRORED else in_words(unscored or "")
    if result.passed:
        return f"passed on try {result.tests_outcomes.index(True) + 1}"
    return f"failed after {counted(len(result.tests_outcomes), 'try', 'tries')}"


def spending_of(result: Result) -> str:
    usage = result.usage
    tokens = f"{usage.prompt_tokens:,} tokens in, {usage.completion_tokens:,} out"
    cost = "price unknown" if usage.unpriced_calls else f"${usage.cost:.4f}"
    return " · ".join(filter(None, [tokens if usage.prompt_tokens else "", cost, duration(usage.duration)]))


def tries_in_words(result: Result) -> list[str]:
    return [_try_in_words(result, number) for number in range(1, len(result.tries) + 1)]


def _try_in_words(result: Result, number: int) -> str:
    one = result.tries[number - 1]
    tests = one.tests_passed + one.tests_failed
    if one.passed:
        return f"passed {counted(tests, 'test')}" if tests else "passed"
    causes = causes_of_try(result, number)
    if one.tests_failed:
        causes = [cause for cause in causes if cause != in_words(Failure.TESTS_FAILED)]
        causes.append(f"{one.tests_failed} of {counted(tests, 'test')} failed")
    return ", and ".join(causes) or "failed"
