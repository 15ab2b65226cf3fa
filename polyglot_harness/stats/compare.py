"""Compare two settings: the verdict, what differs between them, and what should make a reader wary."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Result
from polyglot_harness.runs import symptoms
from polyglot_harness.runs.logbook import HISTORY
from polyglot_harness.runs.rundir import Against, Manifest, Run
from polyglot_harness.settings import Settings
from polyglot_harness.stats import inference, outcomes
from polyglot_harness.stats.causes import Cause, causes_of
from polyglot_harness.stats.inference import FEWEST_PAIRS, Tally, pairs_to_decide
from polyglot_harness.stats.outcomes import Languages
from polyglot_harness.stats.pairs import Pair, Side, choose_pairs, is_baseline, is_same_work
from polyglot_harness.stats.record import DIFFERENT_RULES, conditions, identity
from polyglot_harness.stats.words import counted, p_text, signed

Measure = Callable[[Result], float]
Differences = dict[str, tuple[Any, Any]]

_OF_THE_FINAL_RATE = ("p_value", "change", "interval")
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


def compare(
    baseline: Run | Side, candidate: Run | Side, languages: Languages = None, margin: float = Against.margin
) -> "Comparison":
    """A sequence of runs is the repeats of one setting. A run that was started with --against has its own margin."""
    sides = ([runs] if isinstance(runs, Run) else runs for runs in (baseline, candidate))
    old, new = (list({run.path: run for run in side}.values()) for side in sides)
    if not (old and new):
        raise BadInput("A comparison needs at least one run on each side.")
    return Comparison(old, new, languages, margin)


class Comparison:
    """Its public attributes are what --json prints. Every figure covers only the pairs that both sides scored."""

    def __init__(self, old: Side, new: Side, languages: Languages, margin: float) -> None:
        self._pair_up(old, new, languages, margin)
        scored, old, new = self._scored, self._old, self._new
        self.baseline, self.candidate = (tuple(run.name for run in side) for side in (old, new))
        self.labels = BothSides(*outcomes.short_names([outcomes.name_of(old), outcomes.name_of(new)]))
        self.verdict = self._tally.verdict(self._limit(self._tally), self._margin, self._is_whole)
        self.conclusion = self._conclusion()
        self.pairs, self.paired_results = len(self._paired), round(self._tally.pairs)  # exercises; and over all repeats
        self.pass_rates = tuple(self._rate_change(n) for n in range(1, self._tries + 1) if scored)
        final = self.pass_rates[-1] if scored else None
        self.p_value, self.change, self.interval = (getattr(final, key, None) for key in _OF_THE_FINAL_RATE)
        self.well_formed = _means(scored, lambda result: 0 if result.usage.num_malformed_responses else 100)
        self.cost, self.seconds = _means(scored, _cost), _means(scored, lambda result: result.usage.duration)
        ratios = {name: _ratio(scored, self._weight, measure) for name, (measure, *_) in _AMOUNTS.items()}
        self.ratios = {name: ratio for name, ratio in ratios.items() if ratio}
        self.sentence = f"Against {self.labels.baseline}, {self.labels.candidate} is {self._in_words(final)}."
        self.to_decide = self._to_decide() if self.verdict == "undecided" else None
        changed = list(_exercise_changes(scored, self._tries))
        self.lost = tuple(change for change in changed if change.candidate < change.baseline)
        self.gained = tuple(change for change in changed if change.candidate > change.baseline)
        ids = {pair.exercise for pair in self._due} if self._rule else {*old[0].selection, *new[0].selection}
        self.left_out = {id: BothSides(_why_not(old, id), _why_not(new, id)) for id in sorted(ids - self._paired)}
        self.settings, self.prompts, self.setup = split(_differences(old[0], new[0]))
        self.warnings = tuple(_warnings(old, new, self._paired, is_plain=not self._rule))
        self.sequential = self._rule is not None  # it is judged by the stopping rule of --against

    @cached_property
    def causes(self) -> tuple[Cause, ...]:
        """Only on demand, since it reads every conversation."""
        return causes_of(self._scored, self._weight)

    def to_json(self) -> Any:
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return msgspec.to_builtins(public | {"causes": self.causes})

    def _pair_up(self, old: Side, new: Side, languages: Languages, margin: float) -> None:
        pairs, self._weight, self._rule = choose_pairs(old, new)
        self._due = [pair for pair in pairs if not languages or outcomes.language_of_id(pair.exercise) in languages]
        self._scored = [pair for pair in self._due if pair.is_scored]
        self._paired, self._same_work = {pair.exercise for pair in self._scored}, is_same_work(old, new)
        self._old, self._new = ([outcomes.narrow(run, languages) for run in side] for side in (old, new))
        self._margin, self._is_whole = (self._rule.margin, self._rule.is_whole) if self._rule else (margin, True)
        self._tries = min(run.tries for run in (*old, *new))
        self._tally = self._count(self._tries)

    def _count(self, tries: int) -> Tally:
        tally = Tally()
        for pair in self._due:
            pair.add_to(tally, tries, self._weight)
        return tally

    def _conclusion(self) -> str:
        """The verdict in the words that scripts already test for."""
        is_short = self._tally.missing or self._tally.pairs < FEWEST_PAIRS or not self._is_whole
        unclear = "too_few_pairs" if self.verdict == "undecided" and is_short else "no_clear_difference"
        return {"worse": "worse", "better": "better", "cleared": "no_large_drop"}.get(self.verdict, unclear)

    def _rate_change(self, tries: int) -> RateChange:
        tally, rate = self._count(tries), _means(self._scored, lambda each: 100 * each.passed_within(tries))
        p_value = None if self._rule else inference.mcnemar_p(tally.gained, tally.lost)
        change = 100 * (tally.gained - tally.lost) / tally.pairs
        return RateChange(tries, rate.baseline, rate.candidate, change, tally.interval(self._limit(tally)), p_value)

    def _limit(self, tally: Tally) -> float:
        if self._rule or self._same_work:
            return self._rule.limit if self._rule else 0
        # The exact test is the stricter in borderline cases, and the interval must not contradict it.
        score = abs(tally.gained - tally.lost) / math.sqrt(tally.gained + tally.lost or 1)
        is_clear = inference.mcnemar_p(tally.gained, tally.lost) < inference.ALPHA
        return inference.Z_95 if is_clear else max(inference.Z_95, score + 0.05)

    def _in_words(self, final: RateChange | None) -> str:
        first = self._count(1)
        low, high = first.interval(max(self._limit(first), inference.Z_99))
        words = f"{self.verdict}{''.join(starmap(_if_clear, self.ratios.items()))}: {self._finding(final)}"
        if self._tries > 1 and low * high > 0:
            change = signed(self.pass_rates[0].change)
            words += f"; its first-try rate changed by {change} points ({signed(low)} to {signed(high)})"
        return words

    def _finding(self, final: RateChange | None) -> str:
        if self.verdict == "identical":
            return f"every request, reply and verdict is the same, {self._extent()}"
        lacking = f"{self._tally.missing:.0f} of the {self._tally.missing + self._tally.pairs:.0f} pairs lack a result"
        if final is None:
            return lacking if self._tally.missing else "too few exercises pair up to tell"
        low, high = final.interval
        p = f", p = {p_text(final.p_value)}".replace("= <", "<") if final.p_value is not None else ""
        basis = f"{'sequential' if self._rule else '95%'} interval {signed(low)} to {signed(high)}{p}"
        basis = "both judged the same work, so chance plays no part" if self._same_work else basis
        change = f"its pass rate changed by {signed(final.change)} points ({basis}, {self._extent()})"
        if self.verdict != "undecided":
            return change + f", which rules out a drop of {self._margin:g}" * (self.verdict == "cleared")
        if self._tally.missing:
            return f"{change}, but {lacking}"
        if self._tally.pairs < FEWEST_PAIRS:
            return f"{change}, but fewer than {FEWEST_PAIRS} pairs decide nothing"
        if final.change <= -self._margin:
            return f"{change}, which looks like a large drop but may still be chance"
        return f"{change}, which does not yet rule out a drop of {self._margin:g}"

    def _extent(self) -> str:
        exercises, pairs = len(self._paired), round(self._tally.pairs)
        if self._rule and self._rule.looked_at < self._rule.exercises:
            return f"after {self._rule.looked_at} of {self._rule.exercises} exercises"
        return f"over {f'{pairs} pairs on ' * (pairs > exercises)}{counted(exercises, 'exercise')}"

    def _to_decide(self) -> ToDecide:
        tally, needed = self._tally, pairs_to_decide(self._tally, self._margin)
        done = [[result for run in side for result in outcomes.finished(run)] for side in (self._old, self._new)]
        cost = sum(max(0, needed - len(side)) * sum(map(_cost, side)) / (len(side) or math.nan) for side in done)
        pairs = max(1, needed - min(map(len, done)))
        by_repeats = bool(self._rule) and 100 * tally.maybe_lost <= self._margin / 2 * (tally.pairs + tally.missing)
        if math.isnan(cost):
            return ToDecide(pairs, None, None, by_repeats)
        against = self._rule and self._new[0].against
        paid = sum(run.paid for run in self._new) + against.paid_for_baseline if against else 0
        return ToDecide(pairs, cost, max(1, math.ceil(100 * (paid + 2 * cost))) / 100, by_repeats)


def _why_not(side: Side, exercise_id: str) -> str | None:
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


def split(found: Differences) -> tuple[dict[str, BothSides], dict[str, BothSides], dict[str, str]]:
    """The settings; the templates by their own names; and what became of each file of an agent's set-up."""
    settings, prompts, files = {}, {}, {}
    for name, (before, after) in found.items():
        if name.startswith("setup."):
            files[name.partition(".")[2]] = "added" if before is None else "removed" if after is None else "changed"
        elif name.startswith("prompts."):
            prompts[name.partition(".")[2]] = BothSides(before, after)
        else:
            settings[name] = BothSides(before, after)
    return settings, prompts, files


def with_address(old: Settings, new: Settings) -> Differences:
    return old.differences(new) | ({"api_base": (old.address, new.address)} if old.address != new.address else {})


def chosen_differences(old: Run, new: Run) -> dict[str, BothSides]:
    """Less what was only observed, and with short names and values."""
    ours, theirs = old.manifest, new.manifest
    found = with_address(ours.settings, theirs.settings) if ours and theirs else _differences(old, new)
    settings, prompts, files = split(found)
    short = {name.removesuffix(".name").removeprefix("model."): both for name, both in settings.items()}
    fates = {f"prompt {name}": "changed" for name in prompts} | files
    return short | {name: BothSides(None, fate) for name, fate in fates.items()}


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
        if any(chosen_differences(side[0], run).keys() - {"api_base"} for run in side[1:]):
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
        if (against := side[0].against) and against.stopped_at:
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
        yield "The sides were judged differently: --all-tests, --test-command, --test-timeout or a toolchain differs."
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
    word = "passed" if inside > max(outside, 0.5) else "failed" if inside < min(outside, 0.5) else None
    return word if stands_out else None
