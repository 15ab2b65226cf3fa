"""Simulate the harness's own rules, to see how often each verdict comes: python perf/power.py [COMPARISONS]"""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from polyglot_harness.stats.inference import ALPHA, StoppingRule, Tally, mcnemar_p

MARGIN = 10
Chances = list[tuple[float, float]]  # of a pass in the baseline and in the candidate, for each exercise
Change = Callable[[list[float], float], list[float]]


def even(chances: list[float], drop: float) -> list[float]:
    """The candidate loses would-be passes at random."""
    return [chance * (1 - drop / 50) for chance in chances]


def mixed(chances: list[float], drop: float) -> list[float]:
    """It gains half of what the baseline fails on some exercises, and loses as much and the drop on the others."""
    helped, harmed = chances[: len(chances) // 3], chances[len(chances) // 3 :]
    kept = 1 - (sum(1 - chance for chance in helped) / 2 + drop / 100 * len(chances)) / sum(harmed)
    return [(1 + chance) / 2 for chance in helped] + [chance * kept for chance in harmed]


def exercise_set(rng: random.Random, size: int, noise: float, drop: float, change: Change = even) -> Chances:
    """In a random order. The baseline passes half, and the mean change over this very set is the drop.

    With chances drawn from Beta(shape, shape), two runs of one model disagree on a share `noise` of the exercises.
    """
    shape = noise / (1 - 2 * noise)
    drawn = [rng.betavariate(shape, shape) for _ in range(size // 2)]
    before = [each for chance in drawn for each in (chance, 1 - chance)] + [0.5] * (size % 2)
    return rng.sample(list(zip(before, change(before, drop), strict=True)), size)


def drawn_anew(rng: random.Random, size: int, noise: float, drop: float) -> Iterator[tuple[float, float]]:
    """As a sample of exercises would be: the mean change is the drop only on average. Good for one repeat."""
    shape = noise / (1 - 2 * noise)
    return ((chance, even([chance], drop)[0]) for chance in (rng.betavariate(shape, shape) for _ in range(size)))


def against(rng: random.Random, chances: Iterable[tuple[float, float]], size: int, repeats: int) -> StoppingRule:
    rule = StoppingRule(size, repeats, MARGIN)
    for _ in range(repeats):
        for after, before in [(rng.random() < after, rng.random() < before) for before, after in chances]:
            rule.tally.add(before, after)
            rule.advance()
            if rule.verdict != "undecided":
                return rule
    return rule


def whole_runs_are_worse(rng: random.Random, chances: Chances, repeats: int) -> bool:
    tally = Tally()
    for before, after in chances * repeats:
        tally.add(rng.random() < before, rng.random() < after)
    return tally.lost > tally.gained and mcnemar_p(tally.gained, tally.lost) < ALPHA


def endings(count: int, size: int, repeats: int, noise: float, drop: float, change: Change = even) -> dict[str, float]:
    """The share of comparisons that end in each way, and the mean number of pairs."""
    rng, found = random.Random(0), Counter[str]()
    for _ in range(count):
        chances = exercise_set(rng, size, noise, drop, change) if repeats > 1 else drawn_anew(rng, size, noise, drop)
        rule = against(rng, chances, size, repeats)
        found.update({rule.verdict.replace("better", "cleared"): 1, "pairs": rule.seen})
    return {name: found[name] / count for name in ("worse", "cleared", "undecided", "pairs")}


def main(count: int) -> None:
    print("| exercises | money for repeats | noise | change | true drop | worse | cleared | undecided | mean pairs |")
    print("|--:" * 9 + "|")
    for size, repeats, noise, change in (
        *((34, 8, 0.2, even), (34, 1, 0.2, even), (34, 40, 0.2, even), (34, 40, 0.2, mixed)),
        *((225, 1, 0.2, even), (225, 1, 0.1, even), (225, 8, 0.2, even), (225, 8, 0.2, mixed)),
    ):
        for drop in (0, 10, 20):
            *shares, pairs = endings(count, size, repeats, noise, drop, change).values()
            cells = [size, repeats, f"{noise:.0%}", change.__name__, drop, *map("{:.1%}".format, shares), round(pairs)]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    drops, rng = (0, 5, 10, 15, 20), random.Random(0)
    print("\nWhole runs under --diffs, at 20% noise: the share that is called worse.\n")
    print("| exercises | repeats | " + " | ".join(f"{drop} points" for drop in drops) + " |")
    print("|--:" * (2 + len(drops)) + "|")
    for size, repeats in ((50, 1), (100, 1), (225, 1), (50, 3), (225, 3)):
        sets = ([exercise_set(rng, size, 0.2, drop) for _ in range(count // 2)] for drop in drops)
        alarms = [sum(whole_runs_are_worse(rng, each, repeats) for each in some) / len(some) for some in sets]
        print(f"| {size} | {repeats} | {' | '.join(map('{:.1%}'.format, alarms))} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
