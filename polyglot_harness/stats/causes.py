"""How the two sides' replies behave differently, counted from what the runs stored. No model is asked."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from polyglot_harness.exercises.lazy_comments import lazy_comments
from polyglot_harness.records import Failure, Result
from polyglot_harness.runs.logbook import Event, Kind, failing_lines, read_events
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.inference import mcnemar_p
from polyglot_harness.stats.outcomes import causes_of_try
from polyglot_harness.stats.pairs import Pair

_FALSE_LISTINGS = 0.025  # the chance of listing anything when nothing has changed
_EXCERPT = 100
_MUCH = 1.5
_REFUSAL = r"\bI(?:.m| am) (?:sorry|unable|not able)|\bI (?:cannot|can.t|won.t|will not|must decline|refuse)\b"
# A failed assertion only says again that a test failed.
_ERROR = r"\b(?!Assert)[A-Z]\w*(?:Error|Exception)\b|(?<=error )TS\d+|(?<=error\[)E\d+|undefined\b|cannot find symbol"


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


class _Try:
    def __init__(self, result: Result, number: int, events: Sequence[Event]) -> None:
        self.result, self.number = result, number
        self.outcome = result.tries[number - 1]
        own = [event for event in events if event.try_number == number]
        self.texts = {kind: "".join(f"{event.text}\n" for event in own if event.kind is kind) for kind in Kind}
        self.reply = self.texts[Kind.REPLY] or self.texts[Kind.AGENT] or self.texts[Kind.TOOL_CALL]


class _Example(NamedTuple):
    pair: Pair
    number: int  # of the try
    excerpt: str


Found = tuple[str, str] | None  # what fills in the behaviour's name, and an excerpt


def _search(pattern: str, text: str) -> Found:
    return (match[0], text[match.start() :]) if (match := re.search(pattern, text)) else None


def _cut(one: _Try) -> Found:
    is_cut = one.outcome.failure is Failure.CONTEXT_EXHAUSTED
    return (causes_of_try(one.result, one.number)[0], one.reply[-_EXCERPT:]) if is_cut else None


def _placeholder(one: _Try) -> Found:
    added = "\n".join(re.findall(r"(?m)^\+(.*)", one.texts[Kind.EDIT]))
    lines = lazy_comments(added + f"\n{one.reply}" * bool(one.result.usage.lazy_comments))
    return ("", lines[0]) if lines else None


def _malformed(one: _Try) -> Found:
    # Results count them for the whole exercise, so they go to its first try unless a later one ended that way.
    ended_so = [number for number, each in enumerate(one.result.tries, 1) if each.failure is Failure.MALFORMED]
    kind = next(iter(one.result.details.get("malformed", ())), "kind unknown").removeprefix("edit_").replace("_", " ")
    return (kind, one.reply) if one.result.usage.num_malformed_responses and one.number in (ended_so or [1]) else None


# A try has only the first that fits, since the later ones follow from it: a refusal makes no edit, and so on.
_OF_A_TRY: dict[str, Callable[[_Try], Found]] = {
    "a refusal": lambda one: None if one.outcome.edited else _search(_REFUSAL, one.reply[:500]),
    "out of tokens: {}": _cut,
    "a placeholder in place of code": _placeholder,
    "a malformed edit: {}": _malformed,
    "a {} with no edit": lambda one: None if one.outcome.edited else ("retry" if one.number > 1 else "try", one.reply),
    "the error {}": lambda one: None if one.outcome.passed else _search(_ERROR, failing_lines(one.texts[Kind.TESTS])),
}
# The rest are of a whole exercise, and get its first try.
_OF_AN_AGENT = {"agent_test_runs": "a run of the tests by the agent", "agent_crashes": "a crash of the agent"}
_AMOUNTS: dict[str, Callable[[_Try], int]] = {
    "a much longer reply than the other side's": lambda one: len(one.texts[Kind.REASONING] + one.reply),
    "many more tool calls than the other side": lambda one: one.result.usage.tool_calls,
}


def causes_of(pairs: Sequence[Pair], weight: float) -> tuple[Cause, ...]:
    """Those that differ by more than chance, the largest difference first."""
    examples: dict[str, tuple[list[_Example], list[_Example]]] = defaultdict(lambda: ([], []))
    alone: dict[str, list[float]] = defaultdict(lambda: [0, 0])  # how often only one side shows it
    for pair in pairs:
        old, new = (_tries(run, pair.exercise) for run in pair[1:])
        for side, (own, other) in enumerate(((old, new), (new, old))):
            for name, (number, excerpt, is_evidence) in _behaviours(own, other).items():
                examples[name][side].append(_Example(pair, number, excerpt))
                alone[name][side] += weight * is_evidence
    # Tarone's correction: only a behaviour that differs often enough to be listed is a chance to go wrong.
    least = [mcnemar_p(sum(counts), 0) for counts in alone.values()]
    tests = next(tests for tests in count(1) if sum(p < _FALSE_LISTINGS / tests for p in least) <= tests)
    clear = [name for name, counts in alone.items() if mcnemar_p(*counts) < _FALSE_LISTINGS / tests]
    causes = [_cause(name, *examples[name], len(pairs)) for name in clear]
    return tuple(sorted(causes, key=lambda cause: (-abs(cause.candidate - cause.baseline), -cause.candidate)))


def _behaviours(own: Sequence[_Try], other: Sequence[_Try]) -> dict[str, tuple[int, str, bool]]:
    """Each with its try, an excerpt, and whether it is evidence: what follows the first difference is its effect."""
    ours, theirs = ([_of_a_try(one) for one in tries] for tries in (own, other))
    parting = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=False), 1) if a.keys() != b.keys()), 0)
    found: dict[str, tuple[int, str, bool]] = {}
    for number, behaviour in enumerate(ours, 1):
        found = {name: (number, text, number == parting) for name, text in behaviour.items()} | found
    if own and other:
        found |= {name: (1, text, name not in _habits(other[0])) for name, text in _habits(own[0]).items()}
        larger = (name for name, size in _AMOUNTS.items() if parting != 1 and size(own[0]) > _MUCH * size(other[0]))
        found |= dict.fromkeys(larger, (1, own[0].reply, True))
    return found


def _of_a_try(one: _Try) -> dict[str, str]:
    return next(({name.format(found[0]): found[1]} for name, find in _OF_A_TRY.items() if (found := find(one))), {})


def _habits(one: _Try) -> dict[str, str]:
    calls = one.texts[Kind.TOOL_CALL]
    tools = {f"the use of the tool {tool}": calls[calls.find(tool) :] for tool in one.result.details.get("tools", ())}
    last = (calls or one.texts[Kind.AGENT])[-_EXCERPT:]
    return tools | {name: last for counter, name in _OF_AN_AGENT.items() if getattr(one.result.usage, counter)}


def _tries(run: Run, exercise_id: str) -> list[_Try]:
    result, events = run.results[exercise_id], read_events(run.folder(exercise_id))
    return [_Try(result, number, events) for number in range(1, len(result.tries) + 1)]


def _cause(name: str, old: list[_Example], new: list[_Example], out_of: int) -> Cause:
    """The example is from the side that shows it more, and where possible is an exercise that only that side failed."""
    side, examples = (1, new) if len(new) >= len(old) else (0, old)
    pair, number, text = min(examples, key=lambda e: e.pair.results[side].passed - e.pair.results[1 - side].passed)
    excerpt, ids = " ".join(text.split())[:_EXCERPT], tuple(sorted({each.pair.exercise for each in examples}))
    return Cause(name, len(old), len(new), out_of, excerpt, pair[1:][side].name, pair.exercise, number, ids)
