"""Time the sandboxed judge against the exercises' own commands: python perf/judging.py SET"""

import os
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from cpu import Cost
from own_commands import COMMANDS, Workshop, parse_languages, shuffled, workshop
from polyglot_harness.control import Control
from polyglot_harness.errors import HarnessError, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.judging.judge import Judge
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import JudgeSettings

# Gradle's daemon gets faster over its first builds, as it does early in a real run.
_WARM_UPS = {"java": 10}
_ROW = "{:<11}{:>7}{:>10}{:>10}{:>8}{:>10}{:>10}{:>10}{:>11}"


@dataclass
class Timing:
    language: str
    in_set: int
    timed: int
    own: Cost = field(default_factory=Cost)
    ours: Cost = field(default_factory=Cost)
    preparation: Cost = field(default_factory=Cost)

    def row(self) -> str:
        costs = (self.own.cpu, self.ours.cpu, self.own.wall, self.ours.wall)
        means = [f"{seconds / self.timed:.2f}" for seconds in costs]
        once = (f"{self.preparation.cpu:.1f}", f"{self.preparation.wall:.1f}")
        return _ROW.format(self.language, self.in_set, *means[:2], f"{costs[0] / costs[1]:.1f}", *means[2:], *once)


def time_language(judge: Judge, shop: Workshop, exercises: list[Exercise], count: int, in_set: int) -> Timing:
    language, chosen = exercises[0].language, exercises[:count]
    timing = Timing(language, in_set, len(chosen))
    with timing.preparation.counting(daemons=False):
        for exercise in chosen:
            judge.prepare(exercise)
    for exercise in (exercises[count:] or chosen)[: _WARM_UPS.get(language, 1)]:
        shop.warm_up(exercise)
    for exercise in chosen:
        project = shop.project(exercise)
        for files in (exercise.stub(), exercise.reference()):
            with timing.own.counting(daemons=True):
                outcome = project.test(files)
            with timing.ours.counting(daemons=False):
                verdict = judge.judge(exercise, files)
            if verdict.passed != outcome.passed:
                raise RunStopped(f"The verdicts on {exercise.id} differ:\n{outcome.output[-2000:]}\n{verdict.output}")
    return timing


def main(
    exercises_dir: Annotated[str, typer.Argument(metavar="SET")],
    languages: Annotated[str, typer.Option(help="A comma list.")] = ",".join(COMMANDS),
    exercises: Annotated[int, typer.Option(min=1, help="Exercises per language.")] = 5,
    seed: int = 0,
) -> None:
    """Time the stub and then the reference of seeded exercises, by their own commands and by the judge, in turn."""
    exercise_set = open_set(exercises_dir)
    samples = [shuffled(exercise_set, language, seed) for language in parse_languages(languages)]
    judge = Judge(JudgeSettings(), detect(), Control(), reference=True)
    print(
        f"Seconds per exercise, for two tries. Preparation is once, from an empty cache. Sandbox: {judge.sandbox.kind}."
    )
    header = ("in set", "own CPU", "our CPU", "ratio", "own wall", "our wall", "prep CPU", "prep wall")
    print(_ROW.format("language", *header))
    timings = []
    with tempfile.TemporaryDirectory(prefix="judging-cache-") as cache:
        Path(cache).chmod(0o755)  # the sandbox may run tests as another user
        os.environ["POLYGLOT_CACHE_DIR"] = cache
        for sample in samples:
            with workshop() as shop:
                timings.append(time_language(judge, shop, sample, exercises, exercise_set.sizes[sample[0].language]))
            print(timings[-1].row(), flush=True)
    own = sum(timing.own.cpu / timing.timed * timing.in_set for timing in timings)
    ours = sum(timing.ours.cpu / timing.timed * timing.in_set for timing in timings)
    print(f"Projected to {sum(timing.in_set for timing in timings)} exercises: {own:.0f} CPU s against {ours:.0f}.")
    print(f"ratio: {own / ours:.1f}")


if __name__ == "__main__":
    try:
        typer.run(main)
    except HarnessError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
