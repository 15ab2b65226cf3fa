"""Time the sandboxed judge against the exercises' own commands: python perf/judging.py SET"""

import os
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import typer

from cpu import Cost, sandboxed_seconds
from own_commands import COMMANDS, Workshop, parse_languages, shuffled, workshop
from polyglot_harness.control import Control
from polyglot_harness.errors import HarnessError, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import ExerciseSet, open_set
from polyglot_harness.judging.judge import Judge
from polyglot_harness.judging.toolchain import WarmCompiler
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import JudgeSettings
from polyglot_harness.userfiles import cache_dir

# Gradle's daemon and our warm javac get faster over their first builds, as they do early in a real run.
_WARM_UPS = {"java": 10}
_ROW = "{:<11}{:>7}{:>10}{:>10}{:>8}{:>10}{:>10}{:>10}{:>11}{:>11}"


@dataclass
class Timing:
    language: str
    in_set: int
    timed: int
    own: Cost = field(default_factory=Cost)
    ours: Cost = field(default_factory=Cost)
    preparation: Cost = field(default_factory=Cost)
    checks: Cost = field(default_factory=Cost)

    def row(self) -> str:
        costs = (self.own.cpu, self.ours.cpu, self.own.wall, self.ours.wall)
        means = [f"{seconds / self.timed:.2f}" for seconds in costs]
        once = (f"{self.preparation.cpu:.1f}", f"{self.preparation.wall:.1f}", f"{self.checks.cpu / self.timed:.2f}")
        return _ROW.format(self.language, self.in_set, *means[:2], f"{costs[0] / costs[1]:.1f}", *means[2:], *once)


def time_language(judge: Judge, shop: Workshop, exercises: list[Exercise], count: int, in_set: int) -> Timing:
    language, chosen = exercises[0].language, exercises[:count]
    timing = Timing(language, in_set, len(chosen))
    with timing.preparation.counting(daemons=False):
        for exercise in chosen:
            judge.prepare(exercise)
    for exercise in (exercises[count:] or chosen)[: _WARM_UPS.get(language, 1)]:
        shop.warm_up(exercise)
        judge.judge(exercise, exercise.reference())
    for exercise in chosen:
        shutil.rmtree(cache_dir() / "checks", ignore_errors=True)
        with timing.checks.counting(daemons=False):
            replace(judge, control=Control(), fair=True).why_left_out(exercise)
        project = shop.project(exercise)
        for files in (exercise.stub(), exercise.reference()):
            before = sandboxed_seconds()
            with timing.own.counting(daemons=True):
                outcome = project.test(files)
            meanwhile = max(sandboxed_seconds() - before, 0)  # our warm compiler's, while it waited
            timing.own.cpu -= meanwhile
            timing.ours.cpu += meanwhile
            with timing.ours.counting(daemons=False):
                verdict = judge.judge(exercise, files)
            if verdict.passed != outcome.passed:
                raise RunStopped(f"The verdicts on {exercise.id} differ:\n{outcome.output[-2000:]}\n{verdict.output}")
    return timing


def time_seed(judge: Judge, exercise_set: ExerciseSet, languages: list[str], count: int, seed: int) -> dict[str, float]:
    """The ratio for each language, and for all of them by their shares of the set."""
    header = ("in set", "own CPU", "our CPU", "ratio", "own wall", "our wall", "prep CPU", "prep wall", "check CPU")
    print(f"\n{_ROW.format(f'seed {seed}', *header)}")
    own, ours, checks = {}, {}, 0.0
    for language in languages:
        sample = shuffled(exercise_set, language, seed)
        with workshop() as shop:
            timing = time_language(judge, shop, sample, count, exercise_set.sizes[language])
            WarmCompiler.end_idle()
        print(timing.row(), flush=True)
        own[language] = timing.own.cpu / timing.timed * timing.in_set
        ours[language] = timing.ours.cpu / timing.timed * timing.in_set
        checks += timing.checks.cpu / timing.timed * timing.in_set
    own["all"], ours["all"] = sum(own.values()), sum(ours.values())
    print(
        f"Projected to the set: {own['all']:.0f} CPU s against {ours['all']:.0f}, {own['all'] / ours['all']:.2f} to 1."
    )
    first = own["all"] / (ours["all"] + checks)
    print(f"A first run also checks each reference and stub: {checks:.0f} CPU s more, {first:.2f} to 1.")
    return {name: own[name] / ours[name] for name in own}


def main(
    exercises_dir: Annotated[str, typer.Argument(metavar="SET")],
    languages: Annotated[str, typer.Option(help="A comma list.")] = ",".join(COMMANDS),
    exercises: Annotated[int, typer.Option(min=1, help="Exercises per language.")] = 5,
    seed: Annotated[list[int] | None, typer.Option(help="May be repeated.", show_default="0, 1 and 2")] = None,
) -> None:
    """Time the stub and then the reference of seeded exercises, by their own commands and by the judge, in turn."""
    exercise_set, chosen = open_set(exercises_dir), parse_languages(languages)
    judge = Judge(JudgeSettings(), detect(), Control(), reference=True)
    print(f"Seconds per exercise, for two tries. The first seed prepares from nothing. Sandbox: {judge.sandbox.kind}.")
    with tempfile.TemporaryDirectory(prefix="judging-cache-") as cache:
        Path(cache).chmod(0o755)  # the sandbox may run tests as another user
        os.environ["POLYGLOT_CACHE_DIR"] = cache
        ratios = [time_seed(judge, exercise_set, chosen, exercises, each) for each in seed or (0, 1, 2)]
    medians = {name: statistics.median(each[name] for each in ratios) for name in ratios[0]}
    print(f"\nMedians: {', '.join(f'{name} {medians[name]:.1f}' for name in chosen)}.")
    print(f"ratio: {medians['all']:.2f}")


if __name__ == "__main__":
    try:
        typer.run(main)
    except HarnessError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
