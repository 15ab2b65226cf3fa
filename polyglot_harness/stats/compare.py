"""Compare two settings, exercise by exercise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from polyglot_harness.records import Result
from polyglot_harness.runs.logbook import HISTORY
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats import inference, sequential
from polyglot_harness.stats.outcomes import (
    Languages,
    failure_reason,
)
from polyglot_harness.stats.sides import Side, change_in, design_warnings, sample_warnings, set_warnings
from polyglot_harness.views.text import p_text, points

Conclusion = Literal["worse", "better", "no_large_drop", "no_clear_difference", "too_few_pairs"]

_WHO_ANSWERED = ("served_model", "upstream_host", "system_fingerprint", "api_base", "prices")
_AS_CALLED = ("temperature", "max_tokens", *_WHO_ANSWERED, *(f"editor_{key}" for key in _WHO_ANSWERED))
_RECORDED_BY_BOTH = (
    "model",
    "edit_format",
    "editor_model",
    "editor_edit_format",
    "reasoning_effort",
    "thinking_tokens",
)


@dataclass(frozen=True)
class RateChange:
    """One pass rate over the pairs, in percent; the change and its 95% interval are in points."""

    tries: int
    baseline: float
    candidate: float
    change: float
    interval: tuple[float, float]
    p_value: float | None  # None in a sequential comparison, where a plain one would mislead


@dataclass(frozen=True)
class ExerciseChange:
    """The share of each side's repeats that passed, and one failure from the side that did worse."""

    exercise: str
    baseline: float
    candidate: float
    reason: str
    history: str


@dataclass(frozen=True)
class BothSides:
    baseline: Any
    candidate: Any


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Every figure covers only the pairs: the exercises that both sides scored."""

    baseline: tuple[str, ...]  # names of the runs
    candidate: tuple[str, ...]
    conclusion: Conclusion
    sentence: str
    pairs: int
    p_value: float | None  # of the final pass rate, as are the next two; None with no pairs
    change: float | None
    interval: tuple[float, float] | None
    pass_rates: tuple[RateChange, ...]
    well_formed: BothSides  # percent
    cost: BothSides  # dollars per exercise; None where the price is unknown
    seconds: BothSides  # in the solver, per exercise
    lost: tuple[ExerciseChange, ...]
    gained: tuple[ExerciseChange, ...]
    left_out: dict[str, BothSides]  # by exercise: why a side has no verdict, or None where it has one
    settings: dict[str, BothSides]  # those that differ
    prompts: dict[str, BothSides]
    warnings: tuple[str, ...]
    sequential: bool = False  # the candidate was started with --against this baseline, and is judged by that rule


@dataclass(frozen=True)
class _Prefix:
    """The exercises on which a run that was started with --against is judged, and the look that they make."""

    ids: list[str]
    limit: float
    margin: float
    seen: int  # these two are not narrowed to any language
    size: int


def compare(baseline: Run | Sequence[Run], candidate: Run | Sequence[Run], languages: Languages = None) -> Comparison:
    """Pair the exercises by `language/name`. A sequence of runs is the repeats of one setting."""
    old, new = Side(baseline, languages), Side(candidate, languages)
    same_work = old.origins == new.origins and old.names != new.names
    for side in (old, new) if same_work else ():
        side.admit(lambda result: result.ran_out)  # with all that the other side had, it did not pass
    prefix, tries = _prefix(old, new), min(old.tries, new.tries)
    considered = set(prefix.ids) if prefix else old.selection | new.selection
    pairs = sorted(considered & old.scored.keys() & new.scored.keys())
    rates = tuple(_rate_change(old, new, pairs, n, prefix) for n in range(1, tries + 1) if pairs)
    final = rates[-1] if rates else None
    if prefix:
        conclusion, sentence = _conclude_in_sequence(final, _look(old, new, prefix, tries), prefix)
    else:
        conclusion, sentence = _conclude(final, len(pairs), len(old.selection & new.selection), same_work)
    changed = [change for id in pairs if (change := _exercise_change(old, new, id, tries))]
    differences = _differences(old, new)
    sample = () if prefix else sample_warnings(old, new, pairs)
    return Comparison(
        baseline=tuple(run.name for run in old.runs),
        candidate=tuple(run.name for run in new.runs),
        conclusion=conclusion,
        sentence=sentence,
        pairs=len(pairs),
        p_value=final.p_value if final else None,
        change=final.change if final else None,
        interval=final.interval if final else None,
        pass_rates=rates,
        well_formed=BothSides(*(side.mean(pairs, _well_formed) for side in (old, new))),
        cost=BothSides(old.cost(pairs), new.cost(pairs)),
        seconds=BothSides(*(side.mean(pairs, lambda result: result.usage.duration) for side in (old, new))),
        lost=tuple(change for change in changed if change.candidate < change.baseline),
        gained=tuple(change for change in changed if change.candidate > change.baseline),
        left_out={id: BothSides(old.why_left_out(id), new.why_left_out(id)) for id in sorted(considered - set(pairs))},
        settings={name: both for name, both in differences.items() if not name.startswith("prompts.")},
        prompts={name.partition(".")[2]: both for name, both in differences.items() if name.startswith("prompts.")},
        warnings=(*design_warnings(old, new), *sample, *set_warnings(old, new, pairs)),
        sequential=prefix is not None,
    )


def _prefix(old: Side, new: Side) -> _Prefix | None:
    """None where the plain test applies: to other baselines, and to a stopped run that was then completed."""
    manifest = new.given[0].manifest
    if not (manifest and (against := manifest.against) and against.names == old.names):
        return None
    order = manifest.balanced_order
    ended = list(takewhile(lambda id: all(id in run.results for run in new.given), order))
    if against.completing and ended == order:
        return None
    whole, tries = (Side(old.given), Side(new.given)), min(old.tries, new.tries)
    look = sequential.latest_look(_changes(*whole, ended, tries), len(order), against.margin)
    seen = against.stopped_at or (look.exercises if look else len(ended))
    limit = sequential.boundaries(len(order)).get(seen, 0.0)
    return _Prefix([id for id in order[:seen] if id in new.selection], limit, against.margin, seen, len(order))


def _changes(old: Side, new: Side, ids: Sequence[str], tries: int) -> list[float | None]:
    return [None if (change := change_in(old, new, id, tries)) is None else float(change) for id in ids]


def _look(old: Side, new: Side, prefix: _Prefix, tries: int) -> sequential.Look | None:
    changes = _changes(old, new, prefix.ids, tries)
    return sequential.look_at(changes, prefix.limit, prefix.margin) if prefix.limit else None


def _well_formed(result: Result) -> float:
    return 0.0 if result.usage.num_malformed_responses else 100.0


def _rate_change(old: Side, new: Side, pairs: Sequence[str], tries: int, prefix: _Prefix | None) -> RateChange:
    before, after = ([side.share_passed(id, tries) for id in pairs] for side in (old, new))
    changes = [b - a for a, b in zip(before, after, strict=True)]
    baseline, candidate, change = (float(100 * sum(shares) / len(pairs)) for shares in (before, after, changes))
    if prefix:
        look = _look(old, new, prefix, tries)
        return RateChange(tries, baseline, candidate, change, look.interval if look else (-100.0, 100.0), None)
    p_value = inference.sign_flip_p(changes)
    low, high = inference.change_interval(changes, p_value)
    return RateChange(tries, baseline, candidate, change, (100 * low, 100 * high), p_value)


def _exercise_change(old: Side, new: Side, exercise_id: str, tries: int) -> ExerciseChange | None:
    before, after = old.share_passed(exercise_id, tries), new.share_passed(exercise_id, tries)
    if before == after:
        return None
    samples = (new if after < before else old).scored[exercise_id]
    run, result = next((run, result) for run, result in samples if not result.passed_within(tries))
    history = str(run.folder(exercise_id) / HISTORY)
    reason = failure_reason(replace(result, exception=None) if result.tries else result, tries)
    return ExerciseChange(exercise_id, float(before), float(after), reason, history)


def _conclude(final: RateChange | None, pairs: int, shared: int, same_work: bool) -> tuple[Conclusion, str]:
    if same_work and final and final.change:
        word: Conclusion = "worse" if final.change < 0 else "better"
        reason = "Both sides judged the same work, so chance plays no part."
        return word, f"The candidate is {word} by {points(abs(final.change))} points. {reason}"
    needed = max(inference.FEWEST_PAIRS, inference.LEAST_SHARE_PAIRED * shared)
    p_value = 1.0 if final is None or final.p_value is None else final.p_value
    is_clear = p_value < inference.ALPHA
    if final is None or (pairs < needed and not (is_clear and final.change < 0)):
        return "too_few_pairs", (
            f"Too few exercises pair up to tell: {pairs} of the {shared} that both sides selected, "
            f"where at least {inference.FEWEST_PAIRS} and {inference.LEAST_SHARE_PAIRED:.0%} are needed."
        )
    low, high = final.interval
    p = f"p = {p_text(p_value)}".replace("= <", "<")
    if not is_clear:
        possible = f"{points(-low)} points worse to {points(high)} points better"
        return "no_clear_difference", f"No clear difference ({p}): the candidate could be anywhere from {possible}."
    least, most = sorted((abs(low), abs(high)))
    word = "worse" if final.change < 0 else "better"
    size = f"{points(abs(final.change))} points (95% interval {points(least)} to {points(most)}, {p})"
    return word, f"The candidate is {word} by {size}."


def _conclude_in_sequence(
    final: RateChange | None, look: sequential.Look | None, prefix: _Prefix
) -> tuple[Conclusion, str]:
    after = f"after {prefix.seen} of {prefix.size} exercises"
    if not (final and look):
        return "too_few_pairs", f"Too few exercises pair up to tell, {after}."
    low, high = look.interval
    interval = f"95% sequential interval {signed(low)} to {signed(high)}"
    if look.conclusion == "no_large_drop":
        return look.conclusion, f"There is no drop as large as {prefix.margin:g} points ({interval}, {after})."
    if look.conclusion:
        least, most = (-high, -low) if look.conclusion == "worse" else (low, high)
        interval = f"95% sequential interval {points(least)} to {points(most)}"
        size = f"{points(abs(final.change))} points ({interval}, {after})"
        return look.conclusion, f"The candidate is {look.conclusion} by {size}."
    if prefix.seen < prefix.size:
        return "too_few_pairs", f"There is no answer yet ({interval}, {after}). --cont goes on."
    if len(prefix.ids) * inference.LEAST_SHARE_PAIRED > look.pairs:
        return "too_few_pairs", f"Too few exercises pair up to tell: {look.pairs} of {len(prefix.ids)}."
    return (
        "no_clear_difference",
        f"No clear difference, but a drop of {prefix.margin:g} points is possible ({interval}).",
    )


def signed(change: float) -> str:
    return ("+" if change > 0 else "") + points(change)


def _differences(old: Side, new: Side) -> dict[str, BothSides]:
    keys: tuple[str, ...] = ("commit_hash", "agent_version")
    if old.manifest and new.manifest:
        differences = old.manifest.settings.differences(new.manifest.settings)
    else:
        differences, keys = {}, _RECORDED_BY_BOTH + keys
    differences |= {key: (old.record.get(key), new.record.get(key)) for key in keys}
    if "api_base" in old.record and "api_base" in new.record:  # older runs do not say who answered
        called = [key for key in _AS_CALLED if f"model.{key}" not in differences]
        differences |= {key: (old.record.get(key), new.record.get(key)) for key in called}
    return {name: BothSides(*values) for name, values in differences.items() if values[0] != values[1]}
