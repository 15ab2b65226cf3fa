"""Before any money is spent: find every fault that can be found for free, and prepare the toolchains."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from polyglot_harness.control import Control
from polyglot_harness.runs.planning import Assignment
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.settings import Settings

if TYPE_CHECKING:
    from polyglot_harness.judging.judge import Judge

INTERVAL = 10.0  # seconds between the lines of a slow preparation
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def get_ready(assignments: Sequence[Assignment], control: Control, sandbox: Sandbox) -> dict[str, str]:
    """Return the versions of the toolchains by language, and of the libraries by exercise."""
    from polyglot_harness.solving import factory

    def judge_of(one: Assignment) -> "Judge":
        return judge_for(one.settings, control, sandbox)

    distinct = {id(one.settings): one.settings for one in assignments}.values()
    if any(settings.runs_untrusted_code for settings in distinct):
        sandbox.require_safe()
        for gap in sandbox.gaps:
            control.notify(f"Warning: {gap}")
    judged = {
        one.exercise.id + str(one.settings.is_reference): one for one in assignments if one.settings.test
    }.values()
    versions: dict[str, str] = {}
    for one in {one.exercise.language: one for one in judged}.values():
        versions |= judge_of(one).versions([one.exercise])
    for one in assignments:
        if one.settings.is_reference:
            one.exercise.reference()
    with in_test_slots(lambda one: judge_of(one).prepare(one.exercise), judged, control) as prepared:
        # Meanwhile, on this thread, litellm is imported.
        solving = [settings for settings in distinct if not settings.rejudge]
        for warning in dict.fromkeys(each for settings in solving for each in factory.check(settings, control.limits)):
            control.notify(f"Warning: {warning}")
        if versions:
            control.notify(f"Preparing {', '.join(sorted(versions))} (slow only the first time)")
        await_preparation(prepared, len(judged), control.notify)
    libraries = {one.exercise.id: judge_of(one).dependencies(one.exercise) for one in judged}
    return versions | {id_: ", ".join(map(" ".join, found.items())) for id_, found in libraries.items() if found}


def await_preparation(steps: Iterable[object], total: int, notify: Callable[[str], None]) -> None:
    """Wait for one step an exercise. With a warm cache it is over before the first line."""
    from polyglot_harness.judging.cache import being_built

    started, finished, done = time.monotonic(), threading.Event(), 0

    def report() -> None:
        while not finished.wait(INTERVAL):
            building = f"; building {', '.join(names)}" if (names := being_built()) else ""
            notify(f"Prepared {done} of {total} exercises in {time.monotonic() - started:.0f} s{building}")

    threading.Thread(target=report, daemon=True).start()
    try:
        for _ in steps:
            done += 1
    finally:
        finished.set()


def judge_for(settings: Settings, control: Control, sandbox: Sandbox) -> "Judge":
    from polyglot_harness.judging.judge import Judge

    return Judge(
        settings.judge, sandbox, control, reference=settings.is_reference, fair=settings.fair, prompts=settings.prompts
    )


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
