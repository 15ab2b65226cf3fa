"""Before any money is spent: find every fault that can be found for free, and prepare the toolchains."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from polyglot_harness.control import Control
from polyglot_harness.judging.cache import being_built
from polyglot_harness.judging.judge import Judge
from polyglot_harness.runs.planning import Assignment
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.settings import Settings
from polyglot_harness.solving import factory

INTERVAL = 10.0  # seconds between the lines of a slow preparation
Item = TypeVar("Item")
Made = TypeVar("Made")


def get_ready(assignments: Sequence[Assignment], control: Control, sandbox: Sandbox) -> tuple[dict[str, str], str]:
    """Return the versions, of the toolchains by language and of the libraries by exercise, and the kind of sandbox."""
    distinct = {id(each.settings): each.settings for each in assignments}.values()
    if untrusted := any(settings.runs_untrusted_code for settings in distinct):
        sandbox.require_safe()
    for each in assignments:
        if each.settings.is_reference:
            each.exercise.reference()
    # The runs of a grid need the same toolchains.
    tested = {each.exercise.id: each for each in assignments if each.settings.test}.values()
    judged = [(judge_for(each.settings, control, sandbox), each.exercise) for each in tested]
    versions = judged[0][0].versions(exercise for _, exercise in judged) if judged else {}

    def check_solvers() -> None:
        warnings = (warning for settings in distinct for warning in factory.check(settings, control.limits))
        for warning in dict.fromkeys([*warnings, *(sandbox.gaps if untrusted else ())]):
            control.notify(f"Warning: {warning}")
        if versions:
            control.notify(f"Preparing {', '.join(versions)} (slow only the first time)")

    in_test_slots(lambda pair: pair[0].prepare(pair[1]), judged, control, "Prepared", meanwhile=check_solvers)
    libraries = {exercise.id: judge.dependencies(exercise) for judge, exercise in judged}
    versions |= {id_: ", ".join(map(" ".join, found.items())) for id_, found in libraries.items() if found}
    return versions, sandbox.kind


def judge_for(settings: Settings, control: Control, sandbox: Sandbox) -> Judge:
    return Judge(settings.judge, sandbox, control, settings.is_reference, settings.prompts, settings.fair)


def in_test_slots(
    function: Callable[[Item], Made],
    exercises: Iterable[Item],
    control: Control,
    done: str,
    meanwhile: Callable[[], None] = lambda: None,
) -> list[Made]:
    """Say now and then how many are `done`. The first failure, or Ctrl-C, ends the rest."""
    with ThreadPoolExecutor(control.limits.test_slots) as pool:
        try:
            started, futures = time.monotonic(), [pool.submit(function, exercise) for exercise in exercises]
            meanwhile()
            while True:
                finished, waiting = wait(futures, INTERVAL, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                if not waiting:
                    return [future.result() for future in futures]
                building = f"; building {', '.join(names)}" if (names := being_built()) else ""
                seconds = time.monotonic() - started
                control.notify(f"{done} {len(finished)} of {len(futures)} exercises in {seconds:.0f} s{building}")
        except BaseException:
            control.interrupt()
            pool.shutdown(cancel_futures=True)
            raise
