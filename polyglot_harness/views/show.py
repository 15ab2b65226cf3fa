"""--show: a run's failures, one exercise's conversation, or the place where two runs' conversations part."""

import difflib
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import click

from polyglot_harness.exercises.selection import Selector
from polyglot_harness.records import Result
from polyglot_harness.runs.excerpt import failing_lines
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.outcomes import (
    Languages,
    check_languages,
    is_scored,
    narrow,
    short_names,
)
from polyglot_harness.views.terminal import page
from polyglot_harness.views.text import counted, printable, table, warn
from polyglot_harness.views.transcripts import (
    ERROR,
    WHOLE_HISTORY,
    Passage,
    outcome_of,
    passages_of,
    spending_of,
    tries_in_words,
)

_NEVER_SENT = (Kind.NOTE, Kind.REASONING, ERROR)  # so conversations that differ only in these have not parted
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LONGEST_CLUE = 100

Named = tuple[str, Run]


def show(runs: Sequence[Run], keywords: Sequence[str] = (), languages: Languages = None) -> None:
    check_languages(runs, languages, warn)
    named = list(zip(short_names([run.name for run in runs]), (narrow(run, languages) for run in runs), strict=True))
    if keywords:
        parts = [_exercise(named, exercise_id) for exercise_id in _matching(named, keywords)]
    else:
        parts = [_failures_of_two(*named)] if len(named) == 2 else [_failures(*one) for one in named]
    page("\n\n\n".join("\n".join(part) for part in parts))


def _matching(named: Sequence[Named], keywords: Sequence[str]) -> list[str]:
    """A whole id stands for that exercise alone, although it may be a part of other ids."""
    # aider's harness copies the whole set into a run, whatever was selected.
    ids = {id for _, run in named for id in (run.selection if run.manifest else run.results)}
    by_case = {id.lower(): id for id in ids}
    found = ([by_case[word]] if word in by_case else Selector(keywords=(word,)).select(ids) for word in keywords)
    return sorted({id for some in found for id in some})


# Without -k


def _failures(name: str, run: Run) -> Iterator[str]:
    failed = _not_passed(run)
    unfinished = len(run.selection) - len(run.results) if run.manifest else 0
    heading = f"{name}: {len(failed)} of {counted(len(run.results), 'exercise')} did not pass"
    yield _heading(heading + (f", with {unfinished} more unfinished" if unfinished else ""))
    yield from table([[id, _last_try(run.results[id]), _clue(run, id)] for id in failed])


def _failures_of_two(first: Named, second: Named) -> Iterator[str]:
    runs = first[1], second[1]
    failed = sorted({id for run in runs for id in _not_passed(run)})
    yield _heading(f"{counted(len(failed), 'exercise')} did not pass in {first[0]} or in {second[0]}")
    rows = [["exercise", first[0], second[0], "they part at", "first failing test"]]
    for id in failed:
        outcomes = [_last_try(run.results.get(id)) for run in runs]
        clue = next(_clue(run, id) for run in reversed(runs) if _has_failed(run.results.get(id)))
        rows.append([id, *outcomes, _place_of_parting(*(_sent(run, id) for run in runs)), clue])
    yield from table(rows) if failed else ()


def _not_passed(run: Run) -> list[str]:
    return [id for id, result in run.results.items() if _has_failed(result)]


def _has_failed(result: Result | None) -> bool:
    return result is not None and (result.errored or not result.passed)


def _last_try(result: Result | None) -> str:
    return tries_in_words(result)[-1] if result and is_scored(result) and not result.passed else outcome_of(result)


def _clue(run: Run, exercise_id: str) -> str:
    """The first failing test or, where no test is named, the first line that looks like the cause."""
    result = run.results[exercise_id]
    if result.exception is None and result.tries and result.tries[-1].failed_tests:
        return result.tries[-1].failed_tests[0]
    texts = {kind: text for _, kind, text in passages_of(run, exercise_id)}  # the last of each kind
    if ERROR in texts:
        return texts[ERROR].strip().rpartition("\n")[2][:_LONGEST_CLUE]
    output = texts.get(Kind.TESTS, "").partition("\n")[2]  # after the line with the verdict
    return failing_lines(output, most=1)[:_LONGEST_CLUE]


# With -k


def _exercise(named: Sequence[Named], exercise_id: str) -> Iterator[str]:
    for name, run in named:
        result = run.results.get(exercise_id)
        outcome = outcome_of(result) if exercise_id in run.selection else "not run"
        yield _heading(f"{exercise_id} in {name}: {outcome}" + (f" ({spending_of(result)})" if result else ""))
    first, *others = (one for one in named if exercise_id in one[1].selection)
    if not others:
        yield from _conversation(first[1], exercise_id)
    for other in others:
        yield from _parting(first, other, exercise_id)


def _conversation(run: Run, exercise_id: str, start: int = 0) -> Iterator[str]:
    result = run.results.get(exercise_id)
    verdicts = dict(enumerate(tries_in_words(result), 1)) if result else {}
    failed = {number: one.failed_tests for number, one in enumerate(result.tries, 1)} if result else {}
    last_try = 0
    for try_number, kind, text in passages_of(run, exercise_id)[start:]:
        if try_number > last_try:
            last_try = try_number
            yield from ("", _heading(f"Try {try_number}: {verdicts.get(try_number, 'no verdict')}"))
        yield from _passage(kind, text.rstrip().split("\n"), is_diff=kind == Kind.EDIT)
        if kind == Kind.TESTS and failed.get(try_number):
            yield from _passage("Failed tests", failed[try_number])


def _parting(first: Named, second: Named, exercise_id: str) -> Iterator[str]:
    ours, theirs = _sent(first[1], exercise_id), _sent(second[1], exercise_id)
    if (same := _shared_length(ours, theirs)) is None:
        yield from ("", f"The conversations of {first[0]} and {second[0]} are the same.")
        return
    if _are_comparable(ours, theirs):
        place = _place_of_parting(ours, theirs)
        yield from ("", _heading(f"The conversations part at {place}, after {counted(same, 'passage')} in common"))
        before, after = (sent[same][2].splitlines() if same < len(sent) else [] for sent in (ours, theirs))
        diff = list(difflib.unified_diff(before, after, first[0], second[0], lineterm=""))
        yield from _passage("The difference", diff, is_diff=True)
    for name, run in (first, second):
        places = [place for place, passage in enumerate(passages_of(run, exercise_id)) if passage[1] not in _NEVER_SENT]
        yield from ("", _heading(f"From there on, in {name}" if same else f"In {name}"))
        yield from _conversation(run, exercise_id, start=places[same - 1] + 1 if same else 0)


def _sent(run: Run, exercise_id: str) -> list[Passage]:
    return [passage for passage in passages_of(run, exercise_id) if passage[1] not in _NEVER_SENT]


def _are_comparable(ours: Sequence[Passage], theirs: Sequence[Passage]) -> bool:
    """A history by aider's harness is one text, with dates and paths in it."""
    return all(sent and sent[0][1] != WHOLE_HISTORY for sent in (ours, theirs))


def _shared_length(ours: Sequence[Passage], theirs: Sequence[Passage]) -> int | None:
    """None if they are the same to the end."""
    if not _are_comparable(ours, theirs):
        return 0
    return next((place for place, (one, other) in enumerate(zip_longest(ours, theirs)) if one != other), None)


def _place_of_parting(ours: Sequence[Passage], theirs: Sequence[Passage]) -> str:
    if not _are_comparable(ours, theirs):
        return "-"
    if (same := _shared_length(ours, theirs)) is None:
        return "no point"
    try_number, kind, _ = max(ours, theirs, key=len)[same]
    return f"the {kind.lower()} of try {try_number}"


def _heading(text: str) -> str:
    return click.style(printable(text), bold=True)


def _passage(title: str, lines: Sequence[str], is_diff: bool = False) -> Iterator[str]:
    """The indent keeps a model's text from passing for a heading."""
    yield from ("", click.style(f"{title}:", fg="blue", bold=True))
    for line in lines:
        shown = ("    " + printable(line.removesuffix("\r").expandtabs(4))).rstrip()
        colour = _DIFF_COLOURS.get(line[:1]) if is_diff else None
        yield click.style(shown, fg=colour) if colour else shown
