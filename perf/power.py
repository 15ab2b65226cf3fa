"""Simulate how often a drop in the pass rate is noticed, by --against and by --diffs: python perf/power.py"""

import random
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from polyglot_harness.stats import sequential
from polyglot_harness.stats.inference import ALPHA, sign_flip_p

MARGIN = 10
DROPS = (0, 5, 10, 15, 20)  # points
NOISES = (0.1, 0.2)  # the share of exercises on which two runs of one model disagree


def comparisons(count: int, exercises: int, repeats: int, noise: float, drop: float) -> Iterator[list[int]]:
    """Each exercise's passes gained, less those lost. The candidate loses would-be passes at random."""
    rng = random.Random(0)
    # With each exercise's chance drawn from Beta(shape, shape), the mean is 50% and the noise is as asked.
    shape, kept = noise / (1 - 2 * noise), 1 - drop / 50
    for _ in range(count):
        chances = (rng.betavariate(shape, shape) for _ in range(exercises))
        yield [sum((rng.random() < each * kept) - (rng.random() < each) for _ in range(repeats)) for each in chances]


def whole_run_is_worse(net: list[int]) -> bool:
    return sum(net) < 0 and sign_flip_p([Fraction(change) for change in net if change]) < ALPHA


def sequential_row(count: int, exercises: int, noise: float, drop: float) -> str:
    found: Counter[object] = Counter()
    for net in comparisons(count, exercises, 1, noise, drop):
        look = sequential.latest_look(net, exercises, MARGIN)
        assert look
        found.update({look.conclusion: 1, "exercises": look.exercises, "whole run": whole_run_is_worse(net)})
    worse, whole, cleared = found["worse"], found["whole run"], found["no_large_drop"] + found["better"]
    shares = " | ".join(f"{each / count:.1%}" for each in (worse, whole, cleared))
    return f"| {exercises} | {noise:.0%} | {drop} | {shares} | {found['exercises'] / count:.0f} |"


def main() -> None:
    print("| exercises | noise | true drop | worse | worse by a whole run | cleared | exercises used |")
    print("|--:" * 7 + "|")
    for exercises, noise in ((225, 0.2), (225, 0.1), (34, 0.2)):
        for drop in (0, 10, 20):
            print(sequential_row(5000, exercises, noise, drop), flush=True)
    print("\n| noise | exercises | repeats | " + " | ".join(f"{drop} points" for drop in DROPS) + " |")
    print("|--:" * (3 + len(DROPS)) + "|")
    for noise in NOISES:
        for exercises, repeats in ((50, 1), (100, 1), (225, 1), (50, 3), (225, 3)):
            alarms = [sum(map(whole_run_is_worse, comparisons(2000, exercises, repeats, noise, d))) for d in DROPS]
            print(f"| {noise:.0%} | {exercises} | {repeats} | {' | '.join(f'{n / 2000:.1%}' for n in alarms)} |")


if __name__ == "__main__":
    main()
