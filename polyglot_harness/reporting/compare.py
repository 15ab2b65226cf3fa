"""Compare two settings, exercise by exercise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Result
from polyglot_harness.reporting import inference
from polyglot_harness.reporting.outcomes import (
    Languages,
    failure_reason,
    is_scored,
    narrow,
    tries_of,
    why_unscored,
)
from polyglot_harness.reporting.stats import record
from polyglot_harness.reporting.text import counted, p_text, points
from polyglot_harness.runs.logbook import HISTORY
from polyglot_harness.runs.rundir import Run

Conclusion = Literal["worse", "better", "no_clear_difference", "too_few_pairs"]

# Errors may well strike the hardest exercises, so a comparison that lost many to them clears nothing.
LEAST_SHARE_PAIRED = 0.8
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
    p_value: float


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


class _Side:
    """The repeats of one setting."""

    def __init__(self, runs: Run | Sequence[Run], languages: Languages) -> None:
        given = list({run.path: run for run in ([runs] if isinstance(runs, Run) else runs)}.values())
        if not given:
            raise BadInput("A comparison needs at least one run on each side.")
        self.tries = min(map(tries_of, given))
        self.runs = [narrow(run, languages) for run in given]
        self.manifest = self.runs[0].manifest
        self.record = record(self.runs[0])
        # The original copies the whole set into a run, whatever was selected.
        self.selection = {id for run in self.runs for id in (run.selection if run.manifest else run.results)}
        self.selection.update(id for run in self.runs for id in run.damaged)
        self.scored: dict[str, list[tuple[Run, Result]]] = {}
        for run in self.runs:
            for id, result in run.results.items():
                if is_scored(result):
                    self.scored.setdefault(id, []).append((run, result))

    def share_passed(self, exercise_id: str, tries: int) -> Fraction:
        samples = self.scored[exercise_id]
        return Fraction(sum(result.passed_within(tries) for _, result in samples), len(samples))

    def mean(self, pairs: Sequence[str], measure: Callable[[Result], float]) -> float | None:
        means = [sum(measure(result) for _, result in self.scored[id]) / len(self.scored[id]) for id in pairs]
        return sum(means) / len(means) if means else None

    def cost(self, pairs: Sequence[str]) -> float | None:
        unpriced = self.mean(pairs, lambda result: result.usage.unpriced_calls)
        return None if unpriced else self.mean(pairs, lambda result: result.usage.cost)

    def why_left_out(self, exercise_id: str) -> str | None:
        if exercise_id in self.scored:
            return None
        results = [run.results[exercise_id] for run in self.runs if exercise_id in run.results]
        return why_unscored(results[0]) if results else "missing"


def compare(baseline: Run | Sequence[Run], candidate: Run | Sequence[Run], languages: Languages = None) -> Comparison:
    """Pair the exercises by `language/name`. A sequence of runs is the repeats of one setting."""
    old, new = _Side(baseline, languages), _Side(candidate, languages)
    pairs = sorted(old.scored.keys() & new.scored.keys())
    tries = min(old.tries, new.tries)
    rates = tuple(_rate_change(old, new, pairs, n) for n in range(1, tries + 1) if pairs)
    final = rates[-1] if rates else None
    conclusion, sentence = _conclude(final, len(pairs), len(old.selection & new.selection))
    changed = [change for id in pairs if (change := _exercise_change(old, new, id, tries))]
    unpaired = sorted((old.selection | new.selection).difference(pairs))
    differences = _differences(old, new)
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
        left_out={id: BothSides(old.why_left_out(id), new.why_left_out(id)) for id in unpaired},
        settings={name: both for name, both in differences.items() if not name.startswith("prompts.")},
        prompts={name.partition(".")[2]: both for name, both in differences.items() if name.startswith("prompts.")},
        warnings=(*_design_warnings(old, new), *_set_warnings(old, new, pairs)),
    )


def _well_formed(result: Result) -> float:
    return 0.0 if result.usage.num_malformed_responses else 100.0


def _rate_change(old: _Side, new: _Side, pairs: Sequence[str], tries: int) -> RateChange:
    before, after = ([side.share_passed(id, tries) for id in pairs] for side in (old, new))
    changes = [b - a for a, b in zip(before, after, strict=True)]
    p_value = inference.sign_flip_p(changes)
    low, high = inference.change_interval(changes, p_value)
    baseline, candidate, change = (float(100 * sum(shares) / len(pairs)) for shares in (before, after, changes))
    return RateChange(tries, baseline, candidate, change, (100 * low, 100 * high), p_value)


def _exercise_change(old: _Side, new: _Side, exercise_id: str, tries: int) -> ExerciseChange | None:
    before, after = old.share_passed(exercise_id, tries), new.share_passed(exercise_id, tries)
    if before == after:
        return None
    samples = (new if after < before else old).scored[exercise_id]
    run, result = next((run, result) for run, result in samples if not result.passed_within(tries))
    history = str(run.folder(exercise_id) / HISTORY)
    return ExerciseChange(exercise_id, float(before), float(after), failure_reason(result, tries), history)


def _conclude(final: RateChange | None, pairs: int, shared: int) -> tuple[Conclusion, str]:
    needed = max(inference.FEWEST_PAIRS, LEAST_SHARE_PAIRED * shared)
    is_clear = final is not None and final.p_value < inference.ALPHA
    if final is None or (pairs < needed and not (is_clear and final.change < 0)):
        return "too_few_pairs", (
            f"Too few exercises pair up to tell: {pairs} of the {shared} that both sides selected, "
            f"where at least {inference.FEWEST_PAIRS} and {LEAST_SHARE_PAIRED:.0%} are needed."
        )
    low, high = final.interval
    p = f"p = {p_text(final.p_value)}".replace("= <", "<")
    if not is_clear:
        possible = f"{points(-low)} points worse to {points(high)} points better"
        return "no_clear_difference", f"No clear difference ({p}): the candidate could be anywhere from {possible}."
    least, most = sorted((abs(low), abs(high)))
    word: Conclusion = "worse" if final.change < 0 else "better"
    size = f"{points(abs(final.change))} points (95% interval {points(least)} to {points(most)}, {p})"
    return word, f"The candidate is {word} by {size}."


def _differences(old: _Side, new: _Side) -> dict[str, BothSides]:
    keys: tuple[str, ...] = ("commit_hash", "agent_version")
    if old.manifest and new.manifest:
        differences = old.manifest.settings.differences(new.manifest.settings)
    else:
        differences, keys = {}, _RECORDED_BY_BOTH + keys
    differences |= {key: (old.record.get(key), new.record.get(key)) for key in keys}
    return {name: BothSides(*values) for name, values in differences.items() if values[0] != values[1]}


def _design_warnings(old: _Side, new: _Side) -> Iterator[str]:
    if {run.path for run in old.runs} & {run.path for run in new.runs}:
        yield "The same run is on both sides."
    if old.tries != new.tries:
        fewer = counted(min(old.tries, new.tries), "try", "tries")
        yield f"The sides had {old.tries} and {new.tries} tries, so both are judged after {fewer}."
    if len(old.runs) != len(new.runs):
        yield f"The sides have {len(old.runs)} and {len(new.runs)} repeats, so p is approximate."
    if bool(old.manifest) != bool(new.manifest):
        yield "One side was made by the original harness, with its own prompts and judge."
    for name, side in (("baseline", old), ("candidate", new)):
        if len({run.manifest and run.manifest.settings.fingerprint for run in side.runs}) > 1:
            yield f"The {name}'s runs are taken as repeats, but their settings differ."
        if side.record.get("self_check"):
            yield f"The {name} is the reference solutions: a self-check, not a model's score."


def _set_warnings(old: _Side, new: _Side, pairs: Sequence[str]) -> Iterator[str]:
    if old.selection != new.selection:
        shared = len(old.selection & new.selection)
        yield f"The selections differ: {len(old.selection)} and {len(new.selection)} exercises, {shared} in common."
    if not (old.manifest and new.manifest):
        return
    ours, theirs = old.manifest, new.manifest
    if changed := [id for id in pairs if ours.selection.get(id) != theirs.selection.get(id)]:
        yield f"The sets differ: the task or tests changed in {counted(len(changed), 'pair')}, such as {changed[0]}."
    elif ours.set_revision != theirs.set_revision:
        yield f"The sets differ in revision ({ours.set_revision} and {theirs.set_revision}), but not in any pair."
    if ours.settings.judge != theirs.settings.judge:
        yield "The sides were judged differently: --all-tests, --test-command or --test-timeout differs."
    if tools := [name for name, version in ours.toolchains.items() if theirs.toolchains.get(name, version) != version]:
        yield f"The toolchains differ for {', '.join(tools)}."
