"""Progress on stderr: a live view on a terminal, and plain lines elsewhere."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from polyglot_harness.control import Activity, Control
from polyglot_harness.errors import last_line
from polyglot_harness.records import CHARACTERS_PER_TOKEN, Result
from polyglot_harness.runs.catalog import undated
from polyglot_harness.stats.outcomes import why_failed
from polyglot_harness.views.text import harmless, outliving_stderr, tell

if TYPE_CHECKING:
    from rich.live import Live

QUIET_SECONDS = 30.0  # the longest that a log goes without a line, so that it is under a minute on a busy machine too
_TICK_SECONDS = 0.25
_LONGEST_LINE = 500
_MOST_ROWS = 20
_OTHER_LINES = 8  # for the summary, the tally of the rest, and the latest warning
_SHORTEST_NAME = 12
_QUOTE = "  | "  # keeps a model's line from passing for ours, or for a command to a CI runner


class Progress:
    def __init__(
        self, finished: Sequence[Result], remaining: int, control: Control, verbose: bool, remark: Callable[[], str]
    ) -> None:
        """`remark` gives a few more words for the summary. Any thread may call it, several times a second."""
        self._control, self._verbose, self._remark = control, verbose, remark
        self._total = len(finished) + remaining
        self._done_at_start = len(finished)
        self._counts = sum(map(_counted, finished), Counter[str]())
        self._runs: set[Path] = set()
        self._started = self._last_logged = time.monotonic()
        self._lock = threading.Lock()
        self._is_live = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._echo = Echo(tell)
        if verbose and control.limits.threads == 1:  # several replies at once could not be read
            control.on_piece = self._echo.add

    @property
    def complete(self) -> bool:
        return self._counts["done"] == self._total

    def add(self, result: Result, label: str = "") -> None:
        self._count(_counted(result), f"{label} {result.id}: {_outcome(result)}".lstrip())

    def leave_out(self, exercise_id: str, cause: str) -> None:
        self._count(Counter(["done", "left out"]), f"{exercise_id}: left out: {cause}")

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Meanwhile, whatever is written to stderr appears above the live view."""
        ended, tick = threading.Event(), self._break_silence

        def keep_ticking() -> None:
            while not ended.wait(_TICK_SECONDS):
                self._echo.close_if_ended()
                tick()
            self._echo.close()
            tick()

        with ExitStack() as stack:
            if self._is_live:
                from rich.console import Console
                from rich.live import Live

                live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)
                outliving_stderr()(live.start)()
                stack.callback(outliving_stderr()(live.stop))
                tick = partial(self._draw, live)
            thread = threading.Thread(target=keep_ticking, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(ended.set)
            yield

    def _count(self, counts: Counter[str], outcome: str) -> None:
        self._echo.close_if_ended()
        with self._lock:
            self._counts = self._counts + counts  # a new one, since another thread reads it
            if not self._is_live:
                self._log(f"{self._summary()} | {outcome}")
            elif self._verbose or counts["errored"]:
                tell(outcome)

    def _draw(self, live: "Live") -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        def fit(line: str) -> Text:
            """An escape such as \\xe9 would make the line longer than it was measured to be."""
            return Text(harmless(line).encode(console.encoding, "replace").decode(console.encoding))

        console, activities, open_line = live.console, self._longest_wait_first(), self._echo.open_line
        room = max(1, min(_MOST_ROWS, console.height - _OTHER_LINES))
        rows = self._rows(activities[:room], console.width)
        rows += [f"and {len(rest)} more: {_tally(rest)}"] if (rest := activities[room:]) else []
        streaming = list(fit(_QUOTE + open_line.expandtabs(4)).wrap(console, console.width))[-3:] if open_line else []
        foot = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
        foot.add_row(ProgressBar(self._total, self._counts["done"], width=console.width // 8), fit(self._summary()))
        with outliving_stderr():
            live.update(Group(*streaming, *(fit(row[: console.width]) for row in rows), foot), refresh=True)

    def _rows(self, activities: Sequence[Activity], width: int) -> list[str]:
        self._runs.update(each.run_dir for each in activities)
        names = [f"{undated(each.run_dir.name)} " * (len(self._runs) > 1) + each.exercise_id for each in activities]
        states = list(map(_describe, activities))
        widths = [max(map(len, column)) for column in zip(*states, strict=True)]
        # Where the terminal is narrow the name gives way, since the rest is what the user is watching.
        room = min(max(map(len, names), default=0), max(_SHORTEST_NAME, width - sum(widths) - 2 * len(widths)))
        names = [name.ljust(room) if len(name) <= room else ".." + name[2 - room :] for name in names]
        return ["  ".join([name, *map(str.ljust, state, widths)]) for name, state in zip(names, states, strict=True)]

    def _longest_wait_first(self) -> list[Activity]:
        """Those that only queue come last."""
        return sorted(self._control.activities, key=lambda each: (each.waiting_for == "a thread", each.since))

    def _break_silence(self) -> None:
        if time.monotonic() - self._last_logged < QUIET_SECONDS:
            return
        parts = [f"Still working after {_clock(time.monotonic() - self._started)}: {self._summary()}"]
        if activities := self._longest_wait_first():
            parts += [_tally(activities)] if len(activities) > 1 else []
            parts.append(f"{activities[0].exercise_id}: {', '.join(filter(None, _describe(activities[0])))}")
        self._log(" | ".join(parts))

    def _log(self, line: str) -> None:
        self._last_logged = time.monotonic()
        tell(line)

    def _summary(self) -> str:
        counts = self._counts
        done, scored = counts["done"], counts["done"] - counts["errored"] - counts["left out"]
        parts = [f"{done}/{self._total} done", f"{counts['passed'] / scored:.1%} passed" if scored else ""]
        parts += [f"{counts[what]} {what}" for what in ("errored", "left out") if counts[what]]
        parts.append(f"${self._control.spent:.2f}" + (" (price unknown)" if counts["unpriced"] else ""))
        if self._done_at_start < done < self._total:
            pace = (time.monotonic() - self._started) / (done - self._done_at_start)
            parts.append(f"{_clock(pace * (self._total - done))} left")
        return " | ".join(filter(None, [", ".join(filter(None, parts)), self._remark()]))


class Echo:
    """Shows replies as they stream, by whole lines, so that a key is never cut in two before it is masked."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.open_line = ""
        self._show = show
        self._activity: Activity | None = None
        self._pieces: list[str] = []
        self._lock = threading.RLock()

    def add(self, activity: Activity, piece: str) -> None:
        with self._lock:
            if activity.pieces is not self._pieces:
                self.close()
                self._activity, self._pieces = activity, activity.pieces
                self._show(f"{activity.exercise_id}, try {activity.try_number}:")
            *lines, self.open_line = (self.open_line + piece).split("\n")
            if len(self.open_line) > _LONGEST_LINE:
                start, _, rest = self.open_line.rpartition(" ")
                lines.append(start or self.open_line)
                self.open_line = rest if start else ""
            for line in lines:
                self._show(_QUOTE + line.expandtabs(4))

    def close_if_ended(self) -> None:
        with self._lock:
            if self._activity and self._activity.pieces is not self._pieces:
                self.close()

    def close(self) -> None:
        with self._lock:
            if self.open_line:
                self._show(_QUOTE + self.open_line.expandtabs(4))
            self.open_line = ""


def _counted(result: Result) -> Counter[str]:
    outcome = "errored" if result.errored else "passed" if result.passed else "failed"
    return Counter({"done": 1, outcome: 1, "unpriced": result.usage.unpriced_calls})


def _outcome(result: Result) -> str:
    if result.exception is not None:
        return f"errored: {last_line(result.exception)}"
    if result.passed:
        return f"passed on try {len(result.tries)}"
    return f"failed ({why_failed(result, len(result.tries))})" if result.tries else "not tested"


def _describe(activity: Activity) -> list[str]:
    """Its try, what it waits for, for how long, and its tokens, which are a guess since providers count at the end."""
    now, pieces = time.monotonic(), activity.pieces
    tokens, seconds = sum(map(len, pieces)) // CHARACTERS_PER_TOKEN, now - activity.first_piece_at
    pace = f"~{tokens:,} tokens" + (f", {tokens / seconds:,.0f}/s" if seconds >= 1 else "")
    number = f"try {activity.try_number}" if activity.try_number else ""
    return [number, f"waiting for {activity.waiting_for}", _clock(now - activity.since), pace if pieces else ""]


def _tally(activities: Sequence[Activity]) -> str:
    waits = Counter(activity.waiting_for for activity in activities)
    return ", ".join(f"{count} waiting for {what}" for what, count in waits.most_common())


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
