"""Before any money is spent: find every fault that can be found for free, and prepare the toolchains."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from polyglot_harness.control import Control
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging.progress import await_preparation
from polyglot_harness.runs import planning
from polyglot_harness.runs.planning import Plan, Task
from polyglot_harness.runs.rundir import load_run
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.settings import Settings
from polyglot_harness.views.progress import tell

if TYPE_CHECKING:
    from polyglot_harness.judging.judge import Judge

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def get_ready(tasks: Sequence[Task], control: Control, sandbox: Sandbox) -> dict[str, str]:
    """Return the versions of the toolchains by language, and of the libraries by exercise."""
    from polyglot_harness.solving import factory

    def judge_of(task: Task) -> "Judge":
        return judge_for(task.settings, control, sandbox)

    distinct = {id(task.settings): task.settings for task in tasks}.values()
    if any(settings.runs_untrusted_code for settings in distinct):
        sandbox.require_safe()
        for gap in sandbox.gaps:
            control.notify(f"Warning: {gap}")
    judged = {task.exercise.id + str(task.settings.is_reference): task for task in tasks if task.settings.test}.values()
    versions: dict[str, str] = {}
    for task in {task.exercise.language: task for task in judged}.values():
        versions |= judge_of(task).versions([task.exercise.language])
    for task in tasks:
        if task.settings.is_reference:
            task.exercise.reference()
    with in_test_slots(lambda task: judge_of(task).prepare(task.exercise), judged, control) as prepared:
        # Meanwhile, on this thread, litellm is imported.
        solving = [settings for settings in distinct if not settings.rejudge]
        for warning in dict.fromkeys(each for settings in solving for each in factory.check(settings, control.limits)):
            control.notify(f"Warning: {warning}")
        if versions:
            control.notify(f"Preparing {', '.join(sorted(versions))} (slow only the first time)")
        await_preparation(prepared, len(judged), control.notify)
    _prove_judges([task for task in judged if not task.settings.is_reference], control, sandbox)
    libraries = {task.exercise.id: judge_of(task).dependencies(task.exercise) for task in judged}
    return versions | {id_: ", ".join(map(" ".join, found.items())) for id_, found in libraries.items() if found}


def _prove_judges(tasks: Sequence[Task], control: Control, sandbox: Sandbox) -> None:
    def prove(language: str) -> None:
        group = [task for task in tasks if task.exercise.language == language]
        judge_for(group[0].settings, control, sandbox).prove([task.exercise for task in group])

    with in_test_slots(prove, {task.exercise.language for task in tasks}, control) as proven:
        list(proven)


def without_passing_stubs(plans: Sequence[Plan], control: Control, sandbox: Sandbox) -> list[Plan]:
    """--fair leaves out what a model would pass by doing nothing."""
    judge = replace(judge_for(plans[0].manifest.settings, control, sandbox), reference=False)
    judged = {id_ for plan in plans if plan.path.exists() for id_ in load_run(plan.path).selection}
    exercises = [exercise for exercise in plans[0].exercises if exercise.id not in judged]

    def passes(exercise: Exercise) -> str | None:
        judge.prepare(exercise)
        return exercise.id if judge.judge(exercise, exercise.stub()).passed else None

    if exercises:
        tell(f"Judging {len(exercises)} untouched stubs for --fair")
    with in_test_slots(passes, exercises, control) as outcomes:
        if ids := sorted(filter(None, outcomes)):
            tell(f"Left out, because the stub already passes: {', '.join(ids)}")
    return [planning.without(plan, ids) for plan in plans]


def judge_for(settings: Settings, control: Control, sandbox: Sandbox) -> "Judge":
    from polyglot_harness.judging.judge import Judge

    return Judge(settings.judge, sandbox, control, reference=settings.is_reference, prompts=settings.prompts)


@contextmanager
def in_test_slots(
    function: Callable[[Item], Outcome], items: Iterable[Item], control: Control
) -> Iterator[Iterator[Outcome]]:
    """Give the outcomes as they come. The first failure, or Ctrl-C, ends the rest."""
    from concurrent.futures import Future, ThreadPoolExecutor, as_completed

    with ThreadPoolExecutor(control.limits.test_slots) as pool:
        try:
            yield map(Future.result, as_completed([pool.submit(function, item) for item in items]))
        except BaseException:
            control.interrupt()
            pool.shutdown(cancel_futures=True)
            raise
