"""Look at a comparison again and again while it runs, without raising more false alarms than one test would.

This is a group sequential design with Lan and DeMets's error spending, by Kim and DeMets's power function. Each look
gives one of Jennison and Turnbull's repeated confidence intervals, here from Tango's score for paired proportions.
With 95% confidence all the intervals hold the true change, so the first that answers the question may end the run.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any, Literal

from polyglot_harness.stats.inference import ALPHA, FEWEST_PAIRS, LEAST_SHARE_PAIRED

MOST_LOOKS = 25
SPENDING_POWER = 1.25  # a share t of the exercises may use up t ** SPENDING_POWER of the error rate
_GRID = 60  # points on which the density of a comparison that has not stopped is kept


@dataclass(frozen=True)
class Look:
    conclusion: Literal["worse", "better", "no_large_drop"] | None
    exercises: int  # how many it looked at
    pairs: int  # those that both sides scored
    interval: tuple[float, float]  # of the change in the pass rate, in points


@cache
def boundaries(exercises: int) -> dict[int, float]:
    """The score that decides, by the number of exercises at each look."""
    step = max(FEWEST_PAIRS, math.ceil(exercises / MOST_LOOKS))
    masses, earlier, limits = [(0.0, 1.0)], 0.0, {}
    for count in (*range(step, exercises - step // 2, step), exercises):
        share = count / exercises
        spend = ALPHA / 2 * (share**SPENDING_POWER - earlier**SPENDING_POWER)
        limit, masses = _next_look(masses, math.sqrt(share - earlier), spend)
        limits[count], earlier = limit / math.sqrt(share), share
    return limits


def latest_look(changes: Sequence[float | None], exercises: int, margin: float) -> Look | None:
    """The first look that answers, or else the last one so far. `changes` begins the run's order, with no gap."""
    look = None
    for count, limit in boundaries(exercises).items():
        if count <= len(changes) and not (look and look.conclusion):
            look = look_at(changes[:count], limit, margin) or look
    return look


def look_at(changes: Sequence[float | None], limit: float, margin: float) -> Look | None:
    """A change is 1 for an exercise gained, -1 for one lost, and None where a side has no verdict."""
    pairs = [change for change in changes if change is not None]
    if len(pairs) < FEWEST_PAIRS:
        return None
    total, size = sum(pairs), len(pairs)
    # Means over repeats vary less than single outcomes, so they count as fewer disagreements.
    disagreements = max(sum(change**2 for change in pairs), abs(total))
    low, high = _interval(total, disagreements, size, limit)
    is_whole = size >= LEAST_SHARE_PAIRED * len(changes)
    answers = {"worse": high < 0, "better": is_whole and low > 0, "no_large_drop": is_whole and low > -margin}
    conclusion: Any = next((name for name, holds in answers.items() if holds), None)
    return Look(conclusion, len(changes), size, (low, high))


@lru_cache(maxsize=100_000)
def _interval(total: float, disagreements: float, pairs: int, limit: float) -> tuple[float, float]:
    """The true changes, in points, whose score is within the limit."""
    score = partial(_tango, (disagreements + total) / 2, (disagreements - total) / 2, pairs)
    low = _root(lambda change: score(change) - limit, -1.0, total / pairs)
    high = _root(lambda change: score(change) + limit, total / pairs, 1.0)
    return 100 * low, 100 * high


def _tango(gained: float, lost: float, pairs: int, change: float) -> float:
    """How many standard errors the outcome lies above this true change."""
    linear = (2 * pairs - gained + lost) * change - gained - lost
    loss_rate = (math.sqrt(max(0.0, linear**2 + 8 * pairs * lost * change * (1 - change))) - linear) / (4 * pairs)
    variance = max(1e-12, pairs * (2 * loss_rate + change * (1 - change)))
    return (gained - lost - pairs * change) / math.sqrt(variance)


def _next_look(
    masses: Sequence[tuple[float, float]], spread: float, spend: float
) -> tuple[float, list[tuple[float, float]]]:
    """One step of Armitage's recursion: the limit that a random walk first crosses with the chance `spend`."""

    def below(limit: float) -> float:
        return sum(mass * math.erfc((place - limit) / spread / math.sqrt(2)) / 2 for place, mass in masses)

    limit = _root(lambda limit: below(math.inf) - below(limit) - spend, 0.0, 10.0)
    edges = [limit * (2 * index / _GRID - 1) for index in range(_GRID + 1)]
    cells = zip(pairwise(edges), pairwise(map(below, edges)), strict=True)
    return limit, [((left + right) / 2, upper - lower) for (left, right), (lower, upper) in cells]


def _root(falling: Callable[[float], float], low: float, high: float) -> float:
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if falling(middle) > 0 else (low, middle)
    return (low + high) / 2
