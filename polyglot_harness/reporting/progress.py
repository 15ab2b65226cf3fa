"""Progress on stderr: a live bar on a terminal, and plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import last_line
from polyglot_harness.records import Result


def tell(line: str) -> None:
    """Show one line. Keys are masked, and no control character reaches the terminal."""
    sys.stderr.write("".join(c if c.isprintable() else " " for c in mask(line)) + "\n")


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
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._live = sys.stderr.isatty()
        self._verbose = verbose

    @property
    def complete(self) -> bool:
        return self._done == self._total

    def add(self, result: Result, label: str = "") -> None:
        with self._lock:
            self._done += 1
            self._passed += result.passed
            self._errored += result.errored
            self._unpriced |= bool(result.usage.unpriced_calls)
            outcome = f"{label} {result.id}: {_outcome(result)}".lstrip()
            if not self._live:
                tell(f"{self._summary()} | {outcome}")
            elif self._verbose or result.errored:
                tell(outcome)

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not self._live:
            yield
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        def draw() -> Table:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(self._total, self._done, width=20), self._summary())
            return row

        with Live(console=Console(stderr=True), get_renderable=draw, refresh_per_second=2, redirect_stdout=False):
            yield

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
            parts.append(f"{timedelta(seconds=round(pace * (self._total - self._done)))} left")
        return " | ".join(filter(None, [", ".join(parts), self._remark()]))


def _outcome(result: Result) -> str:
    if result.exception is not None:
        return f"errored: {last_line(result.exception)}"
    if result.passed:
        return f"passed on try {len(result.tries)}"
    return f"failed ({result.tries[-1].failure})" if result.tries else "not tested"
