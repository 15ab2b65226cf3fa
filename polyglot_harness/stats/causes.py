"""How the two sides' replies behave differently, counted from what the runs stored. No model is asked."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import NamedTuple

import msgspec

from polyglot_harness.exercises.lazy_comments import lazy_comments
from polyglot_harness.records import Failure, Result
from polyglot_harness.runs.excerpt import failing_lines
from polyglot_harness.runs.logbook import Kind, read_events
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.inference import mcnemar_p
from polyglot_harness.stats.outcomes import causes_of_try
from polyglot_harness.stats.pairs import Pair, Sample

_FALSE_LISTINGS = 0.025  # the chance of listing anything when nothing has changed
_EXCERPT = 100
_MUCH = 1.5
_REFUSAL = re.compile(
    r"\bI(?:.m| am) (?:sorry|unable|not able)|\bI (?:cannot|can.t|won.t|will not|must decline|refuse)\b", re.I
)
# A failed assertion only says again that a test failed.
_ERROR = re.compile(
    r"\b(?!Assert)[A-Z]\w*(?:Error|Exception)\b|\berror(?: TS\d+|\[E\d+\])|undefined:|cannot find symbol"
)


@dataclass(frozen=True)
class Cause:
    """A behaviour, the number of paired results in which each side shows it, and one example."""

    behaviour: str
    baseline: int
    candidate: int
    out_of: int
    excerpt: str
    run: str
    exercise: str
    try_number: int
    exercises: tuple[str, ...]  # all in which that run's side shows it


class _Try(NamedTuple):
    result: Result
    number: int
    texts: dict[Kind, str]

    @property
    def reply(self) -> str:
        return self.texts[Kind.REPLY] or self.texts[Kind.AGENT] or self.texts[Kind.TOOL_CALL]

    @property
    def made_no_edit(self) -> bool:
        return not self.result.tries[self.number - 1].edited


Found = Iterator[tuple[str, str]]  # a behaviour and its excerpt


def _refusal(one: _Try) -> Found:
    if one.made_no_edit and (match := _REFUSAL.search(one.reply[:500])):
        yield "a refusal", one.reply[match.start() :]


def _cut(one: _Try) -> Found:
    if one.result.tries[one.number - 1].failure is Failure.CONTEXT_EXHAUSTED:
        yield f"out of tokens: {causes_of_try(one.result, one.number)[0]}", one.reply[-_EXCERPT:]


def _placeholder(one: _Try) -> Found:
    added = "\n".join(line[1:] for line in one.texts[Kind.EDIT].split("\n") if line.startswith("+"))
    for line in lazy_comments(added + f"\n{one.reply}" * bool(one.result.usage.lazy_comments)):
        yield "a placeholder in place of code", line


def _malformed(one: _Try) -> Found:
    # Results count them for the whole exercise, so they go to its first try unless a later one ended that way.
    ended_so = [number for number, each in enumerate(one.result.tries, 1) if each.failure is Failure.MALFORMED]
    if one.result.usage.num_malformed_responses and one.number in (ended_so or [1]):
        kind = next(iter(one.result.details.get("malformed", ())), "").removeprefix("edit_").replace("_", " ")
        yield f"a malformed edit{f': {kind}' * bool(kind)}", one.reply


def _no_edit(one: _Try) -> Found:
    if one.made_no_edit:
        yield f"a {'retry' if one.number > 1 else 'first try'} with no edit", one.reply


def _error(one: _Try) -> Found:
    if not one.result.tries[one.number - 1].passed:
        lines = failing_lines(one.texts[Kind.TESTS])
        yield from ((f"the error {match[0].rstrip(':')}", lines[match.start() :]) for match in _ERROR.finditer(lines))


def _habits(one: _Try) -> Found:
    """An agent's, over all its tries."""
    calls = one.texts[Kind.TOOL_CALL]
    yield from (
        (f"the use of the tool {tool}", calls[calls.find(tool) :]) for tool in one.result.details.get("tools", ())
    )
    yield from [("a run of the tests by the agent", calls)] * bool(one.result.usage.agent_test_runs)
    yield from [("a crash of the agent", one.texts[Kind.AGENT][-_EXCERPT:])] * bool(one.result.usage.agent_crashes)


# A try has only the first that fits, since the later ones follow from it: a refusal makes no edit, and so on.
_OF_A_TRY = (_refusal, _cut, _placeholder, _malformed, _no_edit, _error)
_AMOUNTS: dict[str, Callable[[_Try], int]] = {
    "a much longer reply than the other side's": lambda one: len(one.texts[Kind.REASONING] + one.reply),
    "many more tool calls than the other side": lambda one: one.result.usage.tool_calls,
}


Example = tuple[Pair, int, str]  # with the try and the excerpt


def causes_of(sample: Sample) -> tuple[Cause, ...]:
    """Those that differ by more than chance, the largest difference first."""
    examples: dict[str, tuple[list[Example], list[Example]]] = defaultdict(lambda: ([], []))
    alone: dict[str, list[float]] = defaultdict(lambda: [0, 0])  # how often only one side shows it
    for pair in (pairs := sample.scored):
        for side, behaviours in enumerate(_behaviours(pair)):
            for name, (number, excerpt, is_first_difference) in behaviours.items():
                examples[name][side].append((pair, number, excerpt))
                alone[name][side] += sample.weight * is_first_difference
    # Tarone's correction: only a behaviour that differs often enough to be listed is a chance to go wrong.
    least = [mcnemar_p(sum(counts), 0) for counts in alone.values()]
    tests = next(tests for tests in count(1) if sum(p < _FALSE_LISTINGS / tests for p in least) <= tests)
    clear = [name for name, counts in alone.items() if mcnemar_p(*counts) < _FALSE_LISTINGS / tests]
    causes = [_cause(name, *examples[name], len(pairs)) for name in clear]
    return tuple(sorted(causes, key=lambda cause: (-abs(cause.candidate - cause.baseline), -cause.candidate)))


def _behaviours(pair: Pair) -> list[dict[str, tuple[int, str, bool]]]:
    """Each side's. Only the try in which the sides first part is evidence, since what follows is its effect."""
    tries = [_tries(run, pair.exercise) for run in pair[1:]]
    found = [[dict(islice(chain.from_iterable(look(one) for look in _OF_A_TRY), 1)) for one in own] for own in tries]
    parting = next((n for n, (old, new) in enumerate(zip(*found, strict=False), 1) if old.keys() != new.keys()), 0)
    sides: list[dict[str, tuple[int, str, bool]]] = [{}, {}]
    for side, own, other in zip(sides, tries, reversed(tries), strict=True):
        for number, behaviours in enumerate(found[side is sides[1]], 1):
            side |= {name: (number, text, number == parting) for name, text in behaviours.items() if name not in side}
        if own and other:
            theirs = dict(_habits(other[0]))
            side |= {name: (1, text, name not in theirs) for name, text in _habits(own[0])}
            larger = (name for name, size in _AMOUNTS.items() if size(own[0]) > _MUCH * size(other[0]))
            side |= dict.fromkeys(larger if parting != 1 else (), (1, own[0].reply, True))
    return sides


def _tries(run: Run, exercise_id: str) -> list[_Try]:
    result = run.results[exercise_id]
    tries = [_Try(result, number, defaultdict(str)) for number in range(1, len(result.tries) + 1)]
    with suppress(msgspec.DecodeError, UnicodeDecodeError):  # a damaged log leaves what the result says
        for event in read_events(run.folder(exercise_id)):
            if 0 < event.try_number <= len(tries):
                tries[event.try_number - 1].texts[event.kind] += f"{event.text}\n"
    return tries


def _cause(name: str, old: list[Example], new: list[Example], out_of: int) -> Cause:
    """The example is from the side that shows it more, and where possible is an exercise that only that side failed."""
    side, examples = (1, new) if len(new) >= len(old) else (0, old)
    pair, number, text = min(examples, key=lambda each: each[0].results[side].passed - each[0].results[1 - side].passed)
    run, ids = pair[1:][side], tuple(sorted({each[0].exercise for each in examples}))
    return Cause(
        name, len(old), len(new), out_of, " ".join(text.split())[:_EXCERPT], run.name, pair.exercise, number, ids
    )
