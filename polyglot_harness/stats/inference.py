"""Intervals, tests and the stopping rule. Rates are fractions of 1, and a limit is in standard errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Literal

Interval = tuple[float, float]
Decision = Literal["worse", "better", "cleared", "identical", "undecided"]

ALPHA = 0.05
Z_95 = 1.959963984540054
Z_99 = 2.5758293035489004  # for side questions, of which several are asked at once
FEWEST_PAIRS = 6  # with five, even losing them all gives p = 0.0625
NOISE = 0.2  # the share of exercises on which two runs of a real model disagree
_PAIRS_FOR_ONE_POINT = 22_500  # at that noise, these clear a margin of 1 point nine times in ten; 225 clear one of 10
_RESERVE = 0.005  # the error on each side for all the repeats beyond those that the margin should need
_MOST_LOOKS = 25  # in the first repeat
_GRID = 60  # points on which the density of a comparison that has not stopped is kept


def wilson(rate: float, cases: float) -> Interval:
    spread = Z_95**2 / cases
    centre = rate + spread / 2
    margin = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    return max(0.0, (centre - margin) / (1 + spread)), min(1.0, (centre + margin) / (1 + spread))


def mean_interval(passes: Sequence[int], repeats: int) -> Interval:
    """For the mean over repeats, from each exercise's number of passes.

    Repeats of an exercise are far from independent, so this is Wilson's interval at the effective sample size:
    repeats that always agree count as one.
    """
    cases = len(passes)
    mean = sum(passes) / (cases * repeats)
    variance = sum((count / repeats - mean) ** 2 for count in passes) / cases
    if mean in (0, 1):
        return wilson(mean, cases)
    gain = min(repeats, mean * (1 - mean) / variance) if variance else repeats
    return wilson(mean, cases * gain)


def pass_at_k(passes: Sequence[int], repeats: int, k: int) -> float:
    """The unbiased estimate of the chance that at least one of k repeats passes."""
    return sum(1 - math.comb(repeats - count, k) / math.comb(repeats, k) for count in passes) / len(passes)


def mcnemar_p(gained: float, lost: float) -> float:
    """The exact two-sided p, were each disagreement a coin toss. Weighted counts are rounded."""
    fewer, tosses = round(min(gained, lost)), round(gained) + round(lost)
    return min(1.0, sum(math.comb(tosses, heads) for heads in range(fewer + 1)) * 2 / (1 << tosses))


@lru_cache(maxsize=100_000)
def change_interval(gained: float, lost: float, pairs: float, limit: float) -> Interval:
    """Tango's, for paired proportions: the true changes whose score is within the limit.

    It takes all pairs to have the same chances. Where exercises differ, a sum over a fixed set of them varies less
    than that, so the interval is only the safer.
    """
    score, change = partial(_tango_score, gained, lost, pairs), (gained - lost) / pairs
    return _root(lambda true: score(true) - limit, -1, change), _root(lambda true: score(true) + limit, change, 1)


def _tango_score(gained: float, lost: float, pairs: float, change: float) -> float:
    """How many standard errors the outcome lies above this true change."""
    linear = (2 * pairs - gained + lost) * change - gained - lost
    loss_rate = (math.sqrt(max(0.0, linear**2 + 8 * pairs * lost * change * (1 - change))) - linear) / (4 * pairs)
    variance = max(1e-12, pairs * (2 * loss_rate + change * (1 - change)))
    return (gained - lost - pairs * change) / math.sqrt(variance)


def ratio_interval(pairs: Sequence[tuple[float, float]], limit: float) -> Interval | None:
    """Fieller's, for the second sum over the first: each ratio r at which the sum of `second - r * first` is chance.

    None where there are too few pairs, or a few large ones outweigh the rest.
    """
    sums = [sum(column) for column in zip(*pairs, strict=True)]
    products = ((0, 0), (0, 1), (1, 1))
    a, b, c = (sums[i] * sums[j] - limit**2 * sum(pair[i] * pair[j] for pair in pairs) for i, j in products)
    half = math.sqrt(max(0.0, b * b - a * c))
    return (max(0.0, (b - half) / a), (b + half) / a) if a > 0 else None


def _root(falling: Callable[[float], float], low: float, high: float) -> float:
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if falling(middle) > 0 else (low, middle)
    return (low + high) / 2


@dataclass
class Tally:
    """Pairs of results. The counts are whole, unless the sides have different numbers of repeats."""

    pairs: float = 0  # that both sides scored
    gained: float = 0
    lost: float = 0
    unlike: float = 0  # in some request, reply or verdict
    missing: float = 0  # the further pairs, in which a side has no verdict
    maybe_lost: float = 0  # those of them that could have been losses

    def add(self, before: bool | None, after: bool | None, alike: bool = False, weight: float = 1) -> None:
        if before is None or after is None:
            self.missing += weight
            self.maybe_lost += weight * (before is not False and after is not True)
        else:
            self.pairs += weight
            self.gained += weight * (after > before)
            self.lost += weight * (after < before)
            self.unlike += weight * (not alike)

    def interval(self, limit: float) -> Interval:
        """In points. Errors may well strike what would have failed, so the low end counts the worst of them."""
        if not (self.pairs and math.isfinite(limit)):
            return -100.0, 100.0
        low, high = change_interval(self.gained, self.lost, self.pairs, limit)
        worst, _ = change_interval(self.gained, self.lost + self.maybe_lost, self.pairs + self.missing, limit)
        return 100 * min(low, worst), 100 * high

    def verdict(self, limit: float, margin: float, is_whole: bool) -> Decision:
        """`is_whole` says that no pair is still to come. A limit of 0 says that chance plays no part."""
        if not (self.unlike or is_whole):
            return "undecided"  # the replies have been free so far, and a later pair may yet reach what was changed
        if self.pairs and not (self.unlike or self.missing):
            return "identical"
        if limit and self.pairs < FEWEST_PAIRS:
            return "undecided"
        low, high = self.interval(limit)
        return "worse" if high < 0 else "better" if low > 0 else "cleared" if low > -margin else "undecided"


class StoppingRule:
    """Takes pairs repeat by repeat, each in an order that was fixed beforehand, until a look decides.

    This is a group sequential design with Lan and DeMets's error spending. Each look gives one of Jennison and
    Turnbull's repeated confidence intervals. They all hold the true change together, so any may end the run.
    """

    def __init__(self, exercises: int, repeats: int, margin: float) -> None:
        self.verdict: Decision = "undecided"
        self.seen = 0
        self.tally = Tally()
        self.looked_at, self.limit, self.interval = 0, math.inf, (-100.0, 100.0)  # as of the last look
        self.exercises, self._pairs, self.margin = exercises, exercises * repeats, margin
        self._next = _look_after(None, exercises, margin)

    @property
    def is_whole(self) -> bool:
        return self.looked_at >= self._pairs

    def advance(self) -> None:
        """Call it after each pair was added to `tally`, and for each exercise that has no pair since it is left out."""
        self.seen += 1
        if self.seen < self._next.pairs:
            return
        self.looked_at, self.limit = self.seen, self._next.limit
        self.interval = self.tally.interval(self.limit)
        self.verdict = self.tally.verdict(self.limit, self.margin, self.is_whole)
        self._next = _look_after(self._next, self.exercises, self.margin)


def first_look(exercises: int) -> int:
    return _look_after(None, exercises, 10).pairs


@dataclass(frozen=True, eq=False)
class _Look:
    pairs: int
    limit: float  # the score that decides
    spent: float  # the error on each side, by this look and all before it
    masses: Sequence[tuple[float, float]]  # where a random walk that has not crossed may be, and with what chance


@cache
def _look_after(last: _Look | None, exercises: int, margin: float) -> _Look:
    """One step of Armitage's recursion: the limit that a random walk first crosses with the chance that is due."""
    last = last or _Look(0, math.inf, 0.0, [(0.0, 1.0)])
    step = max(FEWEST_PAIRS, math.ceil(max(exercises, last.pairs) / _MOST_LOOKS))
    end_of_repeat = (last.pairs // exercises + 1) * exercises
    pairs = last.pairs + step if last.pairs + step < end_of_repeat - step // 2 else end_of_repeat
    spent, spread = _spent(pairs, exercises, margin), math.sqrt(2 * (pairs - last.pairs))

    def below(edge: float) -> float:
        return sum(mass * math.erfc((place - edge) / spread) / 2 for place, mass in last.masses)

    edge = _root(lambda edge: below(math.inf) - below(edge) - (spent - last.spent), 0.0, 10 * math.sqrt(pairs))
    edges = [edge * (2 * index / _GRID - 1) for index in range(_GRID + 1)]
    cells = zip(pairwise(edges), pairwise(map(below, edges)), strict=True)
    masses = [((left + right) / 2, upper - lower) for (left, right), (lower, upper) in cells]
    return _Look(pairs, edge / math.sqrt(pairs), spent, masses)


def _spent(pairs: int, exercises: int, margin: float) -> float:
    """The error that each side may have used by now. It does not depend on the money, so more can always be added.

    The repeats that the margin should need share ALPHA. The first gets the most, since many runs end with it.
    The powers were chosen with perf/power.py.
    """
    planned = max(1, round(_PAIRS_FOR_ONE_POINT / margin**2 / exercises))
    done, begun = divmod(pairs, exercises)
    shares = (done / planned, (done + 1) / planned)
    before, after = (ALPHA / 2 * s ** (2 / 3) if s <= 1 else ALPHA / 2 + _RESERVE * (1 - s**-3) for s in shares)
    return float(before + (after - before) * (begun / exercises) ** 1.25)


def pairs_to_decide(tally: Tally, margin: float) -> int:
    """About how many pairs in all will decide, going by these."""
    noise = (tally.gained + tally.lost + NOISE * FEWEST_PAIRS) / (tally.pairs + FEWEST_PAIRS)
    change = (tally.gained - tally.lost) / (tally.pairs + FEWEST_PAIRS)
    # The farther of "no change" and "a drop of the margin" is ruled out first, and the true change is still uncertain.
    distance = max(-change, change + margin / 100) ** 2 + noise / max(tally.pairs, 30)
    return math.ceil(max(3.4**2 * max(noise, margin / 200) / distance, 1.25 * tally.pairs))


def detectable_drop(pairs: float) -> float | None:
    """In points: the drop from a pass rate of 50% that a comparison finds four times in five."""
    if pairs < FEWEST_PAIRS:
        return None
    # A drop d adds 0.6 d to the disagreements; 2.94 standard errors match the simulation in perf/power.py.
    scale = 2.94**2 / pairs
    drop = 0.3 * scale + math.sqrt((0.3 * scale) ** 2 + NOISE * scale)
    return round(100 * drop, 1) if drop <= 0.5 else None
