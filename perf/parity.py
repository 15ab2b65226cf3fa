"""Compare the judge's verdicts with those of the exercises' own commands: python perf/parity.py SET"""

import sys
from collections import Counter
from typing import Annotated

import typer

import mutants
from own_commands import COMMANDS, TIME_LIMIT, Workshop, parse_languages, shuffled, workshop
from polyglot_harness.control import Control
from polyglot_harness.errors import HarnessError
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.judging.judge import Judge
from polyglot_harness.records import Failure
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import JudgeSettings

BOTH_PASS, BOTH_FAIL, REFUSED, DIFFERENT = "both pass", "both fail", "refused on purpose", "DIFFERENT"
_SHOWN_CHARACTERS = 1500


def compare(judge: Judge, shop: Workshop, exercise: Exercise, seed: int) -> Counter[str]:
    judge.prepare(exercise)
    project = shop.warm_up(exercise)
    tally: Counter[str] = Counter()
    for case in mutants.cases(exercise, seed):
        outcome, verdict = project.test(case.files), judge.judge(exercise, case.files)
        if (outcome.passed, outcome.timed_out) == (verdict.passed, verdict.failure == Failure.TIMED_OUT):
            result = BOTH_PASS if verdict.passed else BOTH_FAIL
        else:
            result = REFUSED if outcome.passed and case.kind == mutants.EARLY_EXIT else DIFFERENT
        tally[result] += 1
        print(f"{exercise.id:<38}{case.kind:<38}{verdict.failure or 'passed':<17}{result}", flush=True)
        if result == DIFFERENT:
            print(f"--- {COMMANDS[exercise.language]}\n{outcome.output[-_SHOWN_CHARACTERS:]}")
            print(f"--- the judge\n{verdict.output[-_SHOWN_CHARACTERS:]}\n")
    return tally


def main(
    exercises_dir: Annotated[str, typer.Argument(metavar="SET")],
    languages: Annotated[str, typer.Option(help="A comma list.")] = ",".join(COMMANDS),
    cases: Annotated[int, typer.Option(min=1, help="Take exercises until a language has this many cases.")] = 25,
    seed: int = 0,
) -> None:
    """Judge stubs, references and seeded mutants both ways. Exit with 1 if a verdict differs."""
    exercise_set = open_set(exercises_dir)
    samples = {language: shuffled(exercise_set, language, seed) for language in parse_languages(languages)}
    judge = Judge(JudgeSettings(test_timeout=TIME_LIMIT), detect(), Control(), reference=True)
    tallies: dict[str, Counter[str]] = {language: Counter() for language in samples}
    for language, tally in tallies.items():
        with workshop() as shop:
            for exercise in samples[language]:
                if tally.total() < cases:
                    tally.update(compare(judge, shop, exercise, seed))
    print()
    for language, tally in tallies.items():
        counts = ", ".join(f"{tally[result]} {result.lower()}" for result in (BOTH_PASS, BOTH_FAIL, REFUSED, DIFFERENT))
        print(f"{language}: {tally.total()} cases: {counts}")
    differences = sum(tally[DIFFERENT] for tally in tallies.values())
    print(f"differences: {differences}")
    raise typer.Exit(1 if differences else 0)


if __name__ == "__main__":
    try:
        typer.run(main)
    except HarnessError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
