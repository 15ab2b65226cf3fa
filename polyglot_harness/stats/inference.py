"""Intervals and tests. Rates are fractions of 1, and an interval is at 95% unless it is given another limit."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

Interval = tuple[float, float]

ALPHA = 0.05
Z_95 = 1.959963984540054
Z_99 = 2.5758293035489004  # for side questions, of which several are asked at once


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
    return root(lambda true: score(true) - limit, -1.0, change), root(lambda true: score(true) + limit, change, 1.0)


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
    a, b, c = (
        sums[i] * sums[j] - limit**2 * sum(pair[i] * pair[j] for pair in pairs) for i, j in ((0, 0), (0, 1), (1, 1))
    )
    half = math.sqrt(max(0.0, b * b - a * c))
    return (max(0.0, (b - half) / a), (b + half) / a) if a > 0 else None


def root(falling: Callable[[float], float], low: float, high: float) -> float:
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if falling(middle) > 0 else (low, middle)
    return (low + high) / 2
