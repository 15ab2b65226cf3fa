"""Progress on stderr: a live view on a terminal, and plain lines elsewhere."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from polyglot_harness.control import Control
from polyglot_harness.errors import last_line
from polyglot_harness.records import Result
from polyglot_harness.views.activities import Echo, busiest_first, clock, describe, tally
from polyglot_harness.views.terminal import harmless, outliving_stderr

QUIET_SECONDS = 30.0  # the longest that a log goes without a line, so that it is under a minute on a busy machine too
_TICK_SECONDS = 0.25


def tell(line: str) -> None:
    """Show one line. Keys are masked, and no control character reaches the terminal."""
    with outliving_stderr():
        sys.stderr.write(harmless(line) + "\n")


class Progress:
    def __init__(
        self,
        finished: Sequence[Result],
        remaining: int,
        control: Control,
        verbose: bool,
        remark: Callable[[], str] = lambda: "",
    ) -> None:
        """`remark` gives a few more words for the summary. Any thread may call it, several times a second."""
        self._remark = remark
        self._control = control
        self._total = len(finished) + remaining
        self._done_at_start = self._done = len(finished)
        self._passed = sum(result.passed for result in finished)
        self._errored = 0
        self._unpriced = any(result.usage.unpriced_calls for result in finished)
        self._started = self._last_logged = time.monotonic()
        self._lock = threading.Lock()
        self._is_live = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._verbose = verbose
        self._echo = Echo(tell)
        if verbose and control.limits.threads == 1:  # several replies at once could not be read
            control.on_piece = self._echo.add

    @property
    def complete(self) -> bool:
        return self._done == self._total

    def add(self, result: Result, label: str = "") -> None:
        self._echo.close_if_ended()
        with self._lock:
            self._done += 1
            self._passed += result.passed
            self._errored += result.errored
            self._unpriced |= bool(result.usage.unpriced_calls)
            outcome = f"{label} {result.id}: {_outcome(result)}".lstrip()
            if not self._is_live:
                self._log(f"{self._summary()} | {outcome}")
            elif self._verbose or result.errored:
                tell(outcome)

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not self._is_live:
            with self._ticking(self._break_silence):
                yield
            return
        from polyglot_harness.views.live import LiveView

        view = LiveView()

        def draw() -> None:
            view.draw(self._done, self._total, self._summary(), list(self._control.activities), self._echo.open_line)

        try:
            with self._ticking(draw):
                yield
        finally:
            view.close()

    @contextmanager
    def _ticking(self, tick: Callable[[], None]) -> Iterator[None]:
        ended = threading.Event()

        def keep_ticking() -> None:
            while not ended.wait(_TICK_SECONDS):
                self._echo.close_if_ended()
                tick()
            self._echo.close()
            tick()

        thread = threading.Thread(target=keep_ticking, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _break_silence(self) -> None:
        if time.monotonic() - self._last_logged < QUIET_SECONDS:
            return
        parts = [f"Still working after {clock(time.monotonic() - self._started)}: {self._summary()}"]
        if activities := busiest_first(list(self._control.activities)):
            longest = ", ".join(filter(None, describe(activities[0])))
            parts += [tally(activities)] if len(activities) > 1 else []
            parts.append(f"{activities[0].exercise_id}: {longest}")
        self._log(" | ".join(parts))

    def _log(self, line: str) -> None:
        self._last_logged = time.monotonic()
        tell(line)

    def _summary(self) -> str:
        parts = [f"{self._done}/{self._total} done"]
        if self._done:
            parts.append(f"{self._passed / self._done:.1%} passed")
        if self._errored:
            parts.append(f"{self._errored} errored")
        spent = f"${self._control.spent:.2f}"
        parts.append(f"{spent} (price unknown)" if self._unpriced else spent)
        if self._done_at_start < self._done < self._total:
            pace = (time.monotonic() - self._started) / (self._done - self._done_at_start)
            parts.append(f"{clock(pace * (self._total - self._done))} left")
        return " | ".join(filter(None, [", ".join(parts), self._remark()]))


def _outcome(result: Result) -> str:
    if result.exception is not None:
        return f"errored: {last_line(result.exception)}"
    if result.passed:
        return f"passed on try {len(result.tries)}"
    return f"failed ({result.tries[-1].failure})" if result.tries else "not tested"
