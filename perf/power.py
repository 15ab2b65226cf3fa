"""Simulate how often the regression gate notices a drop in the pass rate: python perf/power.py"""

import random
from dataclasses import dataclass
from fractions import Fraction

from polyglot_harness.reporting.inference import ALPHA, change_interval, sign_flip_p

COMPARISONS = 2000
DROPS = (0, 3, 5, 10, 15, 20)  # points
# Each exercise's chance to pass is drawn from Beta(SHAPE, SHAPE). The mean is 50%, most exercises are nearly always
# or nearly never solved, and two runs of one model disagree on 10% of them.
SHAPE = 0.125


@dataclass(frozen=True)
class Shares:
    alarms: float  # of comparisons in which the gate exits 3
    covered: float  # of comparisons whose interval holds the true change


def simulate(exercises: int, repeats: int, drop: float) -> Shares:
    """The candidate fails, at random, enough of the baseline's would-be passes to lose `drop` points."""
    rng = random.Random(0)
    kept = 1 - drop / 50
    means = [Fraction(passes, repeats) for passes in range(-repeats, repeats + 1)]
    alarms = covered = 0
    for _ in range(COMPARISONS):
        changes = []
        for _ in range(exercises):
            chance = rng.betavariate(SHAPE, SHAPE)
            net = sum((rng.random() < chance * kept) - (rng.random() < chance) for _ in range(repeats))
            changes.append(means[repeats + net])
        p_value = sign_flip_p(changes)
        low, high = change_interval(changes, p_value)
        alarms += p_value < ALPHA and high < 0
        covered += low <= -drop / 100 <= high
    return Shares(alarms / COMPARISONS, covered / COMPARISONS)


def main() -> None:
    print("| exercises | repeats | " + " | ".join(f"{drop} points" if drop else "no drop" for drop in DROPS) + " |")
    print("|--:" * (2 + len(DROPS)) + "|")
    coverage = []
    for repeats in (1, 3):
        for exercises in (50, 100, 225):
            row = [simulate(exercises, repeats, drop) for drop in DROPS]
            coverage += [shares.covered for shares in row]
            print(f"| {exercises} | {repeats} | " + " | ".join(f"{shares.alarms:.1%}" for shares in row) + " |")
    print(f"\nThe interval held the true change in {min(coverage):.1%} to {max(coverage):.1%} of comparisons.")


if __name__ == "__main__":
    main()
