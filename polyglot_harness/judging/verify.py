"""Prepare or check one exercise of a set, with no model."""

from dataclasses import replace

from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises.exercise_set import ExerciseSet
from polyglot_harness.judging.judge import Judge
from polyglot_harness.records import Check

_EXCERPT = 600


def prepare_exercise(judge: Judge, exercise_set: ExerciseSet, exercise_id: str) -> None:
    """For models and for the reference alike, so that neither needs the network later."""
    exercise = exercise_set.read(exercise_id)
    judge.prepare(exercise)
    replace(judge, reference=True).prepare(exercise)


def check_exercise(judge: Judge, exercise_set: ExerciseSet, exercise_id: str) -> Check:
    """The reference must pass, and the stub should fail."""
    for_reference = replace(judge, reference=True)
    thorough = replace(for_reference, settings=replace(judge.settings, all_tests=True))
    try:
        prepare_exercise(judge, exercise_set, exercise_id)
        exercise = exercise_set.read(exercise_id)
        reference = for_reference.judge(exercise, exercise.reference())
        if not reference.passed:
            return Check(id=exercise_id, fault=f"{reference.failure}: {reference.output[:_EXCERPT]}")
        stub = judge.judge(exercise, exercise.stub())
        full = reference if judge.settings.all_tests else thorough.judge(exercise, exercise.reference())
    except (BadInput, ExerciseError) as error:
        return Check(id=exercise_id, fault=str(error))
    skipped = max(full.tests_passed + full.tests_failed - reference.tests_passed, 0)
    return Check(id=exercise_id, stub_passes=stub.passed, skipped_by_default=skipped, seconds=reference.seconds)
