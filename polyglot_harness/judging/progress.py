"""Say what preparation is doing while it takes long."""

import threading
import time
from collections.abc import Callable, Iterable

from polyglot_harness.judging.cache import being_built

INTERVAL = 10.0  # seconds


def await_preparation(steps: Iterable[object], total: int, notify: Callable[[str], None]) -> None:
    """Wait for one step an exercise. With a warm cache it is over before the first line."""
    started, finished, done = time.monotonic(), threading.Event(), 0

    def report() -> None:
        while not finished.wait(INTERVAL):
            building = f"; building {', '.join(names)}" if (names := being_built()) else ""
            notify(f"Prepared {done} of {total} exercises in {time.monotonic() - started:.0f} s{building}")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        for _ in steps:
            done += 1
    finally:
        finished.set()
        reporter.join()
