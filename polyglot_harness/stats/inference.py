"""Intervals and tests. Rates are fractions of 1, and every interval is at 95%."""

import math
from collections.abc import Sequence
from fractions import Fraction

Interval = tuple[float, float]

ALPHA = 0.05
FEWEST_PAIRS = 6  # with five, even losing them all gives p = 0.0625
# Errors may well strike the hardest exercises, so a comparison that lost many to them clears nothing.
LEAST_SHARE_PAIRED = 0.8
_Z = 1.959963984540054
# Bounds the work when uneven numbers of repeats give means with no small common denominator.
_FINEST_GRID = 120


def wilson(rate: float, cases: float) -> Interval:
    spread = _Z**2 / cases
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


def sign_flip_p(changes: Sequence[Fraction]) -> float:
    """The exact two-sided p of the sum, were each change's sign a coin toss. For changes of 1 it is McNemar's."""
    grid = min(math.lcm(*(change.denominator for change in changes)), _FINEST_GRID)
    steps = [round(change * grid) for change in changes if change]
    rarer_side = min(sum(step for step in steps if step > 0), sum(-step for step in steps if step < 0))
    # chances[total] is the chance that the steps that fall on one side add up to total.
    chances = [1.0] + [0.0] * rarer_side
    for step in steps:
        shifted = [0.0] * abs(step) + chances
        chances = [(without + with_it) / 2 for without, with_it in zip(chances, shifted, strict=False)]
    return min(1.0, 2 * sum(chances))


def change_interval(changes: Sequence[Fraction], p_value: float) -> Interval:
    """For the mean of paired changes. It excludes zero exactly when p_value is below ALPHA.

    This is Bonett and Price's interval: Wald's, after adding one loss and one gain, so that a few exercises that
    all agree do not look like certainty.
    """
    values = [float(change) for change in changes]
    mean = sum(values) / len(values)
    largest = max(map(abs, values)) or 1.0
    values += [largest, -largest]
    centre = sum(values) / len(values)
    margin = _Z * math.sqrt(sum((value - centre) ** 2 for value in values)) / len(values)
    low, high = centre - margin, centre + margin
    if (low > 0 or high < 0) != (p_value < ALPHA):
        near_zero = _test_based_limit(mean, p_value)
        low, high = (near_zero, high) if mean > 0 else (low, near_zero)
    return max(-1.0, low), min(1.0, high)


def _test_based_limit(mean: float, p_value: float) -> float:
    """Miettinen's limit, for the borderline cases where the approximation and the exact test disagree."""
    from statistics import NormalDist  # slow to import, and --stats never needs it

    return mean * (1 + _Z / NormalDist().inv_cdf(p_value / 2))
