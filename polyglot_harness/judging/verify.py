"""Check one exercise of a set, with no model."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import ExerciseSet
from polyglot_harness.judging.judge import STUB_PASSES, Judge
from polyglot_harness.judging.output import cause
from polyglot_harness.records import Check, Failure

REPEATS = 3


def check_exercise(judge: Judge, exercise_set: ExerciseSet, exercise_id: str, repeats: int | None = None) -> Check:
    """The reference must pass every time, and the stub should fail."""
    try:
        judge.prepare(exercise := exercise_set.read(exercise_id))
        return _check(replace(judge, reference=True, fair=True), exercise, repeats or REPEATS)
    except (BadInput, ExerciseError) as error:
        return Check(id=exercise_id, fault=str(error))


def _check(judge: Judge, exercise: Exercise, repeats: int) -> Check:
    from polyglot_harness.exercises.fair import unshown_names

    reference = exercise.reference()
    verdicts = [first := judge.judge(exercise, reference)]
    if first.failure in (None, Failure.TESTS_FAILED):
        verdicts += [judge.judge(exercise, reference) for _ in range(repeats - 1)]
    failed, left_out = [verdict for verdict in verdicts if verdict.failure], judge.why_left_out(exercise)
    if not (passed := next((verdict for verdict in verdicts if verdict.passed), None)):
        return Check(id=exercise.id, fault=left_out if left_out not in (None, STUB_PASSES) else cause(first))
    full = passed
    if not (judge.settings.all_tests or exercise.toolchain or exercise.language in judge.settings.toolchains):
        full = replace(judge, settings=replace(judge.settings, all_tests=True)).judge(exercise, reference)
    return Check(
        id=exercise.id,
        flaky=f"{len(failed)} of {len(verdicts)} runs failed: {cause(failed[0])}" if failed else None,
        unshown_names=tuple(unshown_names(exercise)),
        untested_parts=tuple(_untested_parts(judge, exercise)) if exercise.repository else (),
        stub_passes=left_out == STUB_PASSES,
        skipped_by_default=max(full.tests_passed + full.tests_failed - passed.tests_passed, 0),
        seconds=max(verdict.seconds for verdict in verdicts),
    )


def _untested_parts(judge: Judge, exercise: Exercise) -> Iterator[str]:
    """Take back one hunk of the fix at a time. Where the tests still pass, none of them holds it."""
    stub, fix = ({**each, **exercise.as_judged(each)} for each in (exercise.stub(), exercise.reference()))
    for name in fix:
        old, new = ((side.get(name) or "").splitlines(keepends=True) for side in (stub, fix))
        for hunk in SequenceMatcher(None, old, new).get_grouped_opcodes(1):
            (_, old_start, _, start, _), (_, _, old_end, _, end) = hunk[0], hunk[-1]
            without = "".join([*new[:start], *old[old_start:old_end], *new[end:]]) or None
            if judge.judge(exercise, {**fix, name: without}).passed:
                yield f"{name}:{start + 1}-{max(end, 1)}"
