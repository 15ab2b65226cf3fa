"""--show: a run's failures, one exercise's conversation, or the place where two runs' replies part."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

import click

from polyglot_harness.credentials import mask
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.runs.logbook import Kind, failing_lines
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.outcomes import short_names
from polyglot_harness.stats.words import counted, printable
from polyglot_harness.views.text import page, table
from polyglot_harness.views.transcripts import Passage, cell_of, exercises_of, outcome_of, passages_of, tries_in_words

# Two conversations are compared by their replies and, only if those are the same, by what was sent and tested.
_REPLIES, _SENT = (Kind.REPLY, Kind.TOOL_CALL, Kind.AGENT, Kind.EDIT), (Kind.SYSTEM, Kind.MESSAGE, Kind.TESTS)
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LONGEST_CLUE = 100


def show(runs: Sequence[Run], keywords: Sequence[str]) -> None:
    named = dict(zip(short_names([run.name for run in runs]), runs, strict=True))
    ids = {id.lower(): id for run in named.values() for id in exercises_of(run)}
    # A whole id stands for that exercise alone, although it may be a part of other ids.
    found = ([ids[word]] if word in ids else Selector(keywords=(word,)).select(ids.values()) for word in keywords)
    if keywords:
        parts = [_exercise(named, id) for id in sorted({id for some in found for id in some})]
    else:
        parts = [_failures_of_two(named)] if len(named) == 2 else [_failures(*one) for one in named.items()]
    page("\n\n\n".join("\n".join(part) for part in parts))


def _failures(name: str, run: Run) -> Iterator[str]:
    failed, unfinished = _not_passed(run), len(run.selection) - len(run.results)
    heading = f"{name}: {len(failed)} of {counted(len(run.results), 'exercise')} did not pass"
    yield _heading(heading + (f", with {unfinished} more unfinished" if unfinished else ""))
    yield from table([[id, _last_try(run, id), clue] for id, clue in failed.items()])


def _failures_of_two(named: dict[str, Run]) -> Iterator[str]:
    first, second = named.values()
    failed = _not_passed(first) | _not_passed(second)
    yield _heading(f"{counted(len(failed), 'exercise')} did not pass in {' or in '.join(named)}")
    rows = [["exercise", *named, "they part at", "first failing test"]]
    for id, clue in sorted(failed.items()):
        place, _ = _parting(passages_of(first, id), passages_of(second, id))
        rows.append([id, _last_try(first, id), _last_try(second, id), place, clue])
    yield from table(rows) if failed else ()


def _not_passed(run: Run) -> dict[str, str]:
    """Each with its error, its first failing test, or else the first line of output that looks like the cause."""
    clues = {}
    for id in (id for id in run.results if not cell_of(run, id).passed):
        result, output = run.results[id], {kind: text for _, kind, text in passages_of(run, id)}.get(Kind.TESTS, "")
        names = result.tries[-1].failed_tests if result.tries else ()
        clue = mask(result.exception or "").strip().rpartition("\n")[2] or next(iter(names), "")
        clues[id] = (clue or failing_lines(output.partition("\n")[2], most=1))[:_LONGEST_CLUE]  # after the verdict
    return clues


def _last_try(run: Run, exercise_id: str) -> str:
    is_failed = cell_of(run, exercise_id).kind == "failed"
    return tries_in_words(run.results[exercise_id])[-1] if is_failed else outcome_of(run, exercise_id)


def _exercise(named: dict[str, Run], exercise_id: str) -> Iterator[str]:
    for name, run in named.items():
        yield _heading(f"{exercise_id} in {name}: {outcome_of(run, exercise_id, with_spending=True)}")
    logs = {name: passages_of(run, exercise_id) for name, run in named.items() if exercise_id in exercises_of(run)}
    first, *others = logs
    if not others:
        yield from _conversation(named[first], exercise_id, logs[first])
    for other in others:
        place, rests = _parting(logs[first], logs[other])
        if not any(rests):
            yield from ("", f"The conversations of {first} and {other} are the same.")
            continue
        if place != "-":
            before, after = (rest[0].text.splitlines() if rest else [] for rest in rests)
            yield from ("", _heading(f"The conversations part at {place}"))
            yield from _passage("The difference", difflib.unified_diff(before, after, first, other, lineterm=""), True)
        for name, rest in zip((first, other), rests, strict=True):
            yield from ("", _heading(f"In {name}" if place == "-" else f"From there on, in {name}"))
            yield from _conversation(named[name], exercise_id, rest)


def _parting(*logs: list[Passage]) -> tuple[str, Sequence[list[Passage]]]:
    """The place in words, and what each conversation has from there on."""
    if not all(log[-1].try_number for log in logs):  # aider's history is one text, with dates and paths in it
        return "-", logs
    for kinds in (_REPLIES, _SENT):
        places = ([place for place, each in enumerate(log) if each.kind in kinds] for log in logs)
        for pair in zip_longest(*places):
            rests = [[] if place is None else log[place:] for log, place in zip(logs, pair, strict=True)]
            if rests[0][:1] != rests[1][:1]:
                number, kind, _ = (rests[1] or rests[0])[0]
                return f"the {kind.lower()} of try {number}", rests
    return "no point", ([], [])


def _conversation(run: Run, exercise_id: str, passages: Sequence[Passage]) -> Iterator[str]:
    verdicts, last_try = dict(enumerate(tries_in_words(run.results.get(exercise_id)), 1)), 0
    for number, kind, text in passages:
        if number > last_try:
            last_try = number
            yield from ("", _heading(f"Try {number}: {verdicts.get(number, 'no verdict')}"))
        yield from _passage(kind, text.rstrip().split("\n"), is_diff=kind == Kind.EDIT)


def _heading(text: str) -> str:
    return click.style(printable(text), bold=True)


def _passage(title: str, lines: Iterable[str], is_diff: bool) -> Iterator[str]:
    """The indent keeps a model's text from passing for a heading."""
    yield from ("", click.style(f"{title}:", fg="blue", bold=True))
    for line in lines:
        shown = ("    " + printable(line.removesuffix("\r").expandtabs(4))).rstrip()
        yield click.style(shown, fg=_DIFF_COLOURS[line[0]]) if is_diff and line[:1] in _DIFF_COLOURS else shown
