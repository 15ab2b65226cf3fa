"""Compare two settings: the verdict, what differs between them, and what should make a reader wary."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Result
from polyglot_harness.runs import symptoms
from polyglot_harness.runs.logbook import HISTORY
from polyglot_harness.runs.rundir import Against, Manifest, Run
from polyglot_harness.stats import inference, outcomes
from polyglot_harness.stats.causes import Cause, causes_of
from polyglot_harness.stats.inference import FEWEST_PAIRS, Tally, Verdict, pairs_to_decide
from polyglot_harness.stats.outcomes import Languages
from polyglot_harness.stats.pairs import Pair, Side, choose_pairs, is_baseline, is_same_work
from polyglot_harness.stats.record import DIFFERENT_RULES, conditions, identity
from polyglot_harness.stats.words import counted, p_text, signed

Measure = Callable[[Result], float]
Differences = dict[str, tuple[Any, Any]]

_WHO_ANSWERED = ("served_model", "upstream_host", "system_fingerprint", "api_base", "prices")
_AS_CALLED = ("temperature", "max_tokens", *_WHO_ANSWERED, *(f"editor_{key}" for key in _WHO_ANSWERED))


def _cost(result: Result) -> float:
    return math.nan if result.usage.unpriced_calls else result.usage.cost


def _tokens(result: Result) -> float:
    return result.usage.prompt_tokens + result.usage.completion_tokens


# With how less and more of each are said.
_AMOUNTS: dict[str, tuple[Measure, str, str]] = {
    "cost": (_cost, "and {:.0f}% cheaper", "and {:.0f}% more costly"),
    "tokens": (_tokens, "with {:.0f}% fewer tokens", "with {:.0f}% more tokens"),
    "calls": (lambda result: result.usage.agent_calls, "with {:.0f}% fewer calls", "with {:.0f}% more calls"),
}


@dataclass(frozen=True)
class RateChange:
    """One pass rate over the pairs, in percent; the change and its interval are in points."""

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
    reason: str  # as records store it
    why: str  # as people read it
    history: str


@dataclass(frozen=True)
class BothSides:
    baseline: Any
    candidate: Any


@dataclass(frozen=True)
class Ratio:
    """The means per exercise, and the change with its 99% interval, in percent."""

    baseline: float
    candidate: float
    change: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class ToDecide:
    """What an answer would probably take, beyond what there is."""

    pairs: int
    cost: float | None  # dollars; None where a price is unknown
    max_cost: float | None  # a budget that is enough three times in four, with what the candidate has paid
    by_repeats: bool  # whether more repeats can decide; if not, missing results stand in the way


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Every figure covers only the pairs of results that both sides scored."""

    baseline: tuple[str, ...]  # names of the runs
    candidate: tuple[str, ...]
    labels: BothSides  # short names of the two settings
    verdict: Verdict
    conclusion: str  # worse, better, no_large_drop, no_clear_difference or too_few_pairs
    sentence: str
    pairs: int  # exercises
    paired_results: int  # the same over all the repeats
    p_value: float | None  # of the final pass rate, as are the next two; None with no pairs
    change: float | None
    interval: tuple[float, float] | None
    pass_rates: tuple[RateChange, ...]
    well_formed: BothSides  # percent
    cost: BothSides  # dollars per exercise; None where the price is unknown
    seconds: BothSides  # in the solver, per exercise
    ratios: dict[str, Ratio]  # of cost, tokens and an agent's calls, where both sides have them
    causes: tuple[Cause, ...]
    to_decide: ToDecide | None  # None once it is decided
    lost: tuple[ExerciseChange, ...]
    gained: tuple[ExerciseChange, ...]
    left_out: dict[str, BothSides]  # by exercise: why a side has no verdict, or None where it has one
    settings: dict[str, BothSides]  # those that differ
    prompts: dict[str, BothSides]
    setup: dict[str, str]  # the files of an agent's set-up that were added, removed or changed
    warnings: tuple[str, ...]
    sequential: bool  # the candidate was started with --against this baseline, and is judged by that rule


def compare(
    baseline: Run | Sequence[Run],
    candidate: Run | Sequence[Run],
    languages: Languages = None,
    margin: float = Against.margin,
) -> Comparison:
    """A sequence of runs is the repeats of one setting. A run that was started with --against has its own margin."""
    test = _Test(_side(baseline), _side(candidate), languages, margin)
    old, new, scored = test.old, test.new, test.scored
    rates = tuple(test.rate_change(n) for n in range(1, test.tries + 1) if scored)
    final = rates[-1] if rates else None
    labels = BothSides(*outcomes.short_names([outcomes.name_of(old), outcomes.name_of(new)]))
    ratios = {
        name: ratio for name, (measure, *_) in _AMOUNTS.items() if (ratio := _ratio(scored, test.weight, measure))
    }
    changed = list(_exercise_changes(scored, test.tries))
    settings, prompts, files = split(_differences(old[0], new[0]))
    return Comparison(
        baseline=tuple(run.name for run in old),
        candidate=tuple(run.name for run in new),
        labels=labels,
        verdict=test.verdict,
        conclusion=test.conclusion,
        sentence=f"Against {labels.baseline}, {labels.candidate} is {test.in_words(final, ratios)}.",
        pairs=len(test.paired),
        paired_results=round(test.tally.pairs),
        p_value=final.p_value if final else None,
        change=final.change if final else None,
        interval=final.interval if final else None,
        pass_rates=rates,
        well_formed=_means(scored, lambda result: 0 if result.usage.num_malformed_responses else 100),
        cost=_means(scored, _cost),
        seconds=_means(scored, lambda result: result.usage.duration),
        ratios=ratios,
        causes=causes_of(scored, test.weight),
        to_decide=test.to_decide(),
        lost=tuple(change for change in changed if change.candidate < change.baseline),
        gained=tuple(change for change in changed if change.candidate > change.baseline),
        left_out=test.left_out(),
        settings={name: BothSides(*values) for name, values in settings.items()},
        prompts={name: BothSides(*texts) for name, texts in prompts.items()},
        setup=files,
        warnings=tuple(_warnings(old, new, test.paired, is_plain=not test.rule)),
        sequential=test.rule is not None,
    )


def verdict_of(old: Side, new: Side) -> Verdict | None:
    """Without the rest of a comparison. None where no exercise pairs up."""
    test = _Test(old, new, None, Against.margin)
    return test.verdict if test.tally.pairs else None


def _side(runs: Run | Sequence[Run]) -> Side:
    if not (side := list({run.path: run for run in ([runs] if isinstance(runs, Run) else runs)}.values())):
        raise BadInput("A comparison needs at least one run on each side.")
    return side


class _Test:
    """Which pairs count, and what they say about the pass rate."""

    def __init__(self, old: Side, new: Side, languages: Languages, margin: float) -> None:
        self.same_work = is_same_work(old, new)
        pairs, self.weight, self.rule = choose_pairs(old, new)
        self.due = [pair for pair in pairs if not languages or outcomes.language_of(pair.exercise) in languages]
        self.scored = [
            pair for pair in self.due if all(outcomes.is_scored(run.results.get(pair.exercise)) for run in pair[1:])
        ]
        self.paired = {pair.exercise for pair in self.scored}
        self.old, self.new = ([outcomes.narrow(run, languages) for run in side] for side in (old, new))
        self.tries, self.margin = min(run.tries for run in (*old, *new)), self.rule.margin if self.rule else margin
        self.tally = self._tally(self.tries)
        self.is_whole = not self.rule or self.rule.is_whole
        self.verdict = self.tally.verdict(self._limit(self.tally), self.margin, self.is_whole)

    def _tally(self, tries: int) -> Tally:
        tally = Tally()
        for pair in self.due:
            pair.add_to(tally, tries, self.weight)
        return tally

    @property
    def conclusion(self) -> str:
        if self.verdict == "undecided" and (self.tally.missing or self.tally.pairs < FEWEST_PAIRS or not self.is_whole):
            return "too_few_pairs"
        known = {"worse": "worse", "better": "better", "cleared": "no_large_drop"}
        return known.get(self.verdict, "no_clear_difference")

    def rate_change(self, tries: int) -> RateChange:
        tally, rate = self._tally(tries), _means(self.scored, lambda each: 100 * each.passed_within(tries))
        p_value = None if self.rule else inference.mcnemar_p(tally.gained, tally.lost)
        change = 100 * (tally.gained - tally.lost) / tally.pairs
        return RateChange(tries, rate.baseline, rate.candidate, change, tally.interval(self._limit(tally)), p_value)

    def _limit(self, tally: Tally) -> float:
        if self.rule or self.same_work:
            return self.rule.limit if self.rule else 0
        # The exact test is the stricter in borderline cases, and the interval must not contradict it.
        score = abs(tally.gained - tally.lost) / math.sqrt(tally.gained + tally.lost or 1)
        is_clear = inference.mcnemar_p(tally.gained, tally.lost) < inference.ALPHA
        return inference.Z_95 if is_clear else max(inference.Z_95, score + 0.05)

    def in_words(self, final: RateChange | None, ratios: dict[str, Ratio]) -> str:
        first = self._tally(1)
        low, high = first.interval(max(self._limit(first), inference.Z_99))
        words = f"{self.verdict}{''.join(starmap(_if_clear, ratios.items()))}: {self._finding(final)}"
        if self.tries > 1 and low * high > 0:
            change = signed(self.rate_change(1).change)
            words += f"; its first-try rate changed by {change} points ({signed(low)} to {signed(high)})"
        return words

    def _finding(self, final: RateChange | None) -> str:
        if self.verdict == "identical":
            return f"every request, reply and verdict is the same, {self._extent()}"
        lacking = f"{self.tally.missing:.0f} of the {self.tally.missing + self.tally.pairs:.0f} pairs lack a result"
        if final is None:
            return lacking if self.tally.missing else "too few exercises pair up to tell"
        low, high = final.interval
        p = f", p = {p_text(final.p_value)}".replace("= <", "<") if final.p_value is not None else ""
        basis = f"{'sequential' if self.rule else '95%'} interval {signed(low)} to {signed(high)}{p}"
        basis = "both judged the same work, so chance plays no part" if self.same_work else basis
        change = f"its pass rate changed by {signed(final.change)} points ({basis}, {self._extent()})"
        if self.verdict != "undecided":
            return change + f", which rules out a drop of {self.margin:g}" * (self.verdict == "cleared")
        if self.tally.missing:
            return f"{change}, but {lacking}"
        if self.tally.pairs < FEWEST_PAIRS:
            return f"{change}, but fewer than {FEWEST_PAIRS} pairs decide nothing"
        if final.change <= -self.margin:
            return f"{change}, which looks like a large drop but may still be chance"
        return f"{change}, which does not yet rule out a drop of {self.margin:g}"

    def _extent(self) -> str:
        exercises, pairs = len(self.paired), round(self.tally.pairs)
        if self.rule and self.rule.looked_at < self.rule.exercises:
            return f"after {self.rule.looked_at} of {self.rule.exercises} exercises"
        return f"over {f'{pairs} pairs on ' * (pairs > exercises)}{counted(exercises, 'exercise')}"

    def to_decide(self) -> ToDecide | None:
        if self.verdict != "undecided":
            return None
        tally, needed = self.tally, pairs_to_decide(self.tally, self.margin)
        cost, lacking = 0.0, 0
        for side in (self.old, self.new):
            results = [result for run in side for result in outcomes.finished(run)]
            lacking = max(0, needed - len(results))
            cost += lacking * sum(map(_cost, results)) / (len(results) or math.nan)
        by_repeats = bool(self.rule) and 100 * tally.maybe_lost <= self.margin / 2 * (tally.pairs + tally.missing)
        if math.isnan(cost):
            return ToDecide(lacking, None, None, by_repeats)
        against = self.rule and self.new[0].manifest and self.new[0].manifest.against
        paid = sum(run.paid for run in self.new) + against.paid_for_baseline if against else 0
        return ToDecide(lacking, cost, max(1, math.ceil(100 * (paid + 2 * cost))) / 100, by_repeats)

    def left_out(self) -> dict[str, BothSides]:
        selected = {id for run in (*self.old, *self.new) for id in run.selection}
        ids = {pair.exercise for pair in self.due} if self.rule else selected
        return {
            id: BothSides(_why_unpaired(self.old, id), _why_unpaired(self.new, id)) for id in sorted(ids - self.paired)
        }


def _why_unpaired(side: Side, exercise_id: str) -> str | None:
    reasons = [outcomes.why_unscored(run.results[exercise_id]) for run in side if exercise_id in run.results]
    return next(filter(None, reasons), None) if reasons else "missing"


def _means(pairs: Sequence[Pair], measure: Measure) -> BothSides:
    means = (sum(measure(pair.results[side]) for pair in pairs) / (len(pairs) or math.nan) for side in (0, 1))
    return BothSides(*(None if math.isnan(mean) else mean for mean in means))


def _ratio(pairs: Sequence[Pair], weight: float, measure: Measure) -> Ratio | None:
    means = _means(pairs, measure)
    if not (means.baseline and means.candidate):
        return None
    amounts = [(measure(pair.results[0]), measure(pair.results[1])) for pair in pairs]
    ends = inference.ratio_interval(amounts, inference.Z_99 / math.sqrt(weight))
    interval = ends and (100 * ends[0] - 100, 100 * ends[1] - 100)
    return Ratio(means.baseline, means.candidate, 100 * means.candidate / means.baseline - 100, interval)


def _if_clear(name: str, ratio: Ratio) -> str:
    if not ratio.interval or math.prod(ratio.interval) <= 0 or abs(ratio.change) < 1:
        return ""
    _, less, more = _AMOUNTS[name]
    words = (less if ratio.change < 0 else more).format(abs(ratio.change))
    return ", {} ({:.0f} to {:.0f})".format(words, *sorted(map(abs, ratio.interval)))


def _exercise_changes(scored: Sequence[Pair], tries: int) -> Iterator[ExerciseChange]:
    by_exercise: dict[str, list[Pair]] = {}
    for pair in scored:
        by_exercise.setdefault(pair.exercise, []).append(pair)
    for id, pairs in sorted(by_exercise.items()):
        passed = _means(pairs, lambda result: result.passed_within(tries))
        if passed.baseline != passed.candidate:
            worse = (pair.candidate if passed.candidate < passed.baseline else pair.baseline for pair in pairs)
            run = next(run for run in worse if not run.results[id].passed_within(tries))
            reason, why = outcomes.failure_reason(run.results[id], tries), outcomes.why_failed(run.results[id], tries)
            yield ExerciseChange(id, passed.baseline, passed.candidate, reason, why, str(run.folder(id) / HISTORY))


def _differences(old: Run, new: Run) -> Differences:
    before, after = (identity(run) | (conditions(run, run.manifest) if run.manifest else {}) for run in (old, new))
    if old.manifest and new.manifest:
        found, keys = old.manifest.settings.differences(new.manifest.settings), ["commit_hash", "agent_version"]
    else:
        found, keys = {}, [key for key in identity(old) | identity(new) if key not in ("dirname", "test_cases")]
    if "api_base" in before and "api_base" in after:  # older runs do not say who answered
        keys += [key for key in _AS_CALLED if f"model.{key}" not in found]
    return found | {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}


def split(found: Differences) -> tuple[Differences, Differences, dict[str, str]]:
    """The settings; the templates by their own names; and what became of each file of an agent's set-up."""
    prompts = {name.removeprefix("prompts."): both for name, both in found.items() if name.startswith("prompts.")}
    files = {
        name.removeprefix("setup."): "added" if before is None else "removed" if after is None else "changed"
        for name, (before, after) in found.items()
        if name.startswith("setup.")
    }
    return {name: both for name, both in found.items() if not name.startswith(("prompts.", "setup."))}, prompts, files


def chosen_differences(old: Run, new: Run) -> Differences:
    """Less what was only observed, and with short names and values."""
    if not (old.manifest and new.manifest):
        return {name: both for name, both in _differences(old, new).items() if name != "commit_hash"}
    ours, theirs = old.manifest.settings, new.manifest.settings
    settings, prompts, files = split(ours.differences(theirs))
    found = {name.removesuffix(".name").removeprefix("model."): both for name, both in settings.items()}
    found |= {"api_base": (ours.address, theirs.address)} if ours.address != theirs.address else {}
    found |= {f"prompt {name}": (None, "changed") for name in prompts}
    return found | {name: (None, fate) for name, fate in files.items()}


def _warnings(old: Side, new: Side, paired: set[str], is_plain: bool) -> Iterator[str]:
    ours, theirs = old[0].manifest, new[0].manifest
    if {run.path for run in old} & {run.path for run in new}:
        yield "The same run is on both sides."
    if old[0].tries != new[0].tries:
        fewer = counted(min(old[0].tries, new[0].tries), "try", "tries")
        yield f"The sides had {old[0].tries} and {new[0].tries} tries, so both are judged after {fewer}."
    if bool(ours) != bool(theirs):
        yield "One side was made by aider's harness, with its own prompts and judge."
    yield from [DIFFERENT_RULES] * (bool(ours and ours.settings.fair) != bool(theirs and theirs.settings.fair))
    for name, side in (("baseline", old), ("candidate", new)):
        if len({run.manifest and run.manifest.settings.fingerprint for run in side}) > 1:
            yield f"The {name}'s runs are taken as repeats, but their settings differ."
        if side[0].manifest and side[0].manifest.settings.is_reference:
            yield f"The {name} is the reference solutions: a self-check, not a model's score."
        for finding in symptoms.findings(side[0].results.values()):
            yield f"In the {name}: {finding}"
    if is_plain:
        yield from _about_the_sample(old, new, paired)
    if ours and theirs:
        yield from _about_the_judging(ours, theirs, paired)


def _about_the_sample(old: Side, new: Side, paired: set[str]) -> Iterator[str]:
    """A plain test needs exercises that were chosen without regard to their outcomes."""
    if len(old) != len(new):
        yield f"The sides have {len(old)} and {len(new)} repeats, so p is approximate."
    if (before := set(old[0].selection)) != (after := set(new[0].selection)):
        yield f"The selections differ: {len(before)} and {len(after)} exercises, {len(before & after)} in common."
    for name, side, other_name, other in (("baseline", old, "candidate", new), ("candidate", new, "baseline", old)):
        if word := _picked_by_outcome(other[0], paired):
            yield (
                f"The {name} holds mostly exercises that the {other_name} {word}. Some of those come out otherwise "
                "in any new run, so the change is biased. Use --against, or select without regard to outcomes."
            )
        if (against := side[0].manifest and side[0].manifest.against) and against.stopped_at:
            if not all(map(outcomes.is_whole, side)):
                yield f"The {name} stopped early because of its outcomes, so p is not exact. --cont completes it."
            elif is_baseline(other[0], against):
                yield f"The {name} stopped early and was then completed. This is the plain test of the whole run."


def _about_the_judging(ours: Manifest, theirs: Manifest, paired: set[str]) -> Iterator[str]:
    if changed := sorted(id for id in paired if ours.selection.get(id) != theirs.selection.get(id)):
        yield f"The sets differ: the task or tests changed in {counted(len(changed), 'pair')}, such as {changed[0]}."
    elif ours.set_revision != theirs.set_revision:
        yield f"The sets differ in revision ({ours.set_revision} and {theirs.set_revision}), but not in any pair."
    if ours.settings.judge != theirs.settings.judge:
        yield "The sides were judged differently: --all-tests, --test-command or --test-timeout differs."
    if tools := [name for name, version in ours.toolchains.items() if theirs.toolchains.get(name, version) != version]:
        yield f"The toolchains differ for {', '.join(tools)}."
    if ids := [id for id, versions in ours.dependencies.items() if theirs.dependencies.get(id, versions) != versions]:
        yield f"The libraries' versions differ in {counted(len(ids), 'exercise')}, such as {ids[0]}."


def _picked_by_outcome(run: Run, paired: set[str]) -> str | None:
    """Whether the pairs are mostly what this run "passed" or "failed", unlike the rest of its exercises."""
    passed = {id: result.passed for id, result in run.results.items() if outcomes.is_scored(result)}
    ours, rest = ([value for id, value in passed.items() if (id in paired) == is_in] for is_in in (True, False))
    if not (ours and rest):
        return None
    inside, outside, overall = (sum(each) / len(each) for each in (ours, rest, ours + rest))
    by_chance = math.sqrt(overall * (1 - overall) * (1 / len(ours) + 1 / len(rest)))
    # A few exercises that all agree are within chance, but are just what a rerun of the lost ones looks like.
    stands_out = (inside in (0, 1) and len(ours) <= len(rest)) or abs(inside - outside) > 3 * by_chance
    return (
        ("passed" if inside > outside else "failed") if stands_out and (inside - 0.5) * (inside - outside) > 0 else None
    )
