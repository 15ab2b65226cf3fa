"""Prepare or check one exercise of a set, with no model."""

from collections.abc import Sequence
from dataclasses import replace

from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import ExerciseSet
from polyglot_harness.judging.judge import Judge
from polyglot_harness.records import Check, Failure, Verdict
from polyglot_harness.runs.excerpt import failing_lines

REPEATS = 3
_MOST_NAMES = 5


def prepare_exercise(judge: Judge, exercise_set: ExerciseSet, exercise_id: str) -> Exercise:
    """For models and for the reference alike, so that neither needs the network later."""
    exercise = exercise_set.read(exercise_id)
    judge.prepare(exercise)
    replace(judge, reference=True).prepare(exercise)
    return exercise


def check_exercise(judge: Judge, exercise_set: ExerciseSet, exercise_id: str, repeats: int | None = None) -> Check:
    """The reference must pass every time, and the stub should fail."""
    try:
        return _check(judge, prepare_exercise(judge, exercise_set, exercise_id), repeats or REPEATS)
    except (BadInput, ExerciseError) as error:
        return Check(id=exercise_id, fault=str(error))


def _check(judge: Judge, exercise: Exercise, repeats: int) -> Check:
    from polyglot_harness.exercises.fair import unshown_names

    for_reference, reference = replace(judge, reference=True), exercise.reference()
    verdicts = [first := for_reference.judge(exercise, reference)]
    if first.failure in (None, Failure.TESTS_FAILED):
        verdicts += [for_reference.judge(exercise, reference) for _ in range(repeats - 1)]
    passed = next((verdict for verdict in verdicts if verdict.passed), None)
    if passed is None:
        return Check(id=exercise.id, fault=_cause(first))
    # Only a built-in toolchain has tests that it skips by default.
    full = passed
    if not (judge.settings.all_tests or exercise.language in judge.settings.toolchains):
        full = replace(for_reference, settings=replace(judge.settings, all_tests=True)).judge(exercise, reference)
    return Check(
        id=exercise.id,
        flaky=_flakiness(verdicts),
        unshown_names=tuple(unshown_names(exercise)),
        stub_passes=judge.judge(exercise, exercise.stub()).passed,
        skipped_by_default=max(full.tests_passed + full.tests_failed - passed.tests_passed, 0),
        seconds=max(verdict.seconds for verdict in verdicts),
    )


def _flakiness(verdicts: Sequence[Verdict]) -> str | None:
    failed = [verdict for verdict in verdicts if not verdict.passed]
    if not failed:
        return None
    names = sorted({name for verdict in failed for name in verdict.failed_tests})
    return f"{len(failed)} of {len(verdicts)} runs gave {_cause(replace(failed[0], failed_tests=tuple(names)))}"


def _cause(verdict: Verdict) -> str:
    names = list(verdict.failed_tests[:_MOST_NAMES])
    if more := len(verdict.failed_tests) - len(names):
        names.append(f"{more} more")
    # The judge's last line says that time ran out.
    said = verdict.output.rpartition("\n")[2] if verdict.failure == Failure.TIMED_OUT else failing_lines(verdict.output)
    return f"{verdict.failure}: {said}" + (f" (in {', '.join(names)})" if names else "")
