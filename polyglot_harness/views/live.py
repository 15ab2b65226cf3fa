"""The block at the foot of a terminal, drawn anew several times a second."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from polyglot_harness.control import Activity
from polyglot_harness.runs.catalog import undated
from polyglot_harness.views.activities import busiest_first, describe, quoted, tally
from polyglot_harness.views.terminal import harmless, outliving_stderr

_MOST_ROWS = 20
_OTHER_LINES = 8  # for the summary, the tally of the rest, and the latest warning
_OPEN_LINES = 3
_SHORTEST_NAME = 12


class LiveView:
    """While it is shown, whatever is written to stderr appears above it."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._runs: set[Path] = set()
        with outliving_stderr():
            self._live.start()

    def draw(self, done: int, total: int, summary: str, activities: Sequence[Activity], open_line: str) -> None:
        room = max(1, min(_MOST_ROWS, self._console.height - _OTHER_LINES))
        ordered = busiest_first(activities)
        lines = self._open_lines(open_line) + self._rows(ordered[:room])
        if rest := ordered[room:]:
            lines.append(self._line(f"and {len(rest)} more: {tally(rest)}", "dim"))
        foot = Table.grid(padding=(0, 1))
        foot.add_column(no_wrap=True)
        foot.add_column(overflow="fold")
        foot.add_row(ProgressBar(total, done, width=self._console.width // 8), self._fit(summary))
        with outliving_stderr():
            self._live.update(Group(*lines, foot), refresh=True)

    def close(self) -> None:
        with outliving_stderr():
            self._live.stop()

    def _open_lines(self, open_line: str) -> list[Text]:
        wrapped = self._fit(quoted(open_line)).wrap(self._console, self._console.width)
        return list(wrapped)[-_OPEN_LINES:] if open_line else []

    def _rows(self, activities: Sequence[Activity]) -> list[Text]:
        self._runs.update(activity.run_dir for activity in activities)
        rows = [[self._name(activity), *describe(activity)] for activity in activities]
        if not rows:
            return []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        # Where the terminal is narrow the name gives way, since the rest is what the user is watching.
        widths[0] = min(widths[0], max(_SHORTEST_NAME, self._console.width - sum(widths[1:]) - 2 * len(widths[1:])))
        for row in rows:
            row[0] = row[0] if len(row[0]) <= widths[0] else ".." + row[0][2 - widths[0] :]
        return [self._line("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows]

    def _name(self, activity: Activity) -> str:
        run = f"{undated(activity.run_dir.name)} " if len(self._runs) > 1 else ""
        return run + activity.exercise_id

    def _line(self, text: str, style: str = "") -> Text:
        return Text(self._fit(text).plain, style, no_wrap=True, overflow="crop")

    def _fit(self, text: str) -> Text:
        """An escape such as \\xe9 would make the line longer than it was measured to be."""
        encoding = self._console.encoding
        return Text(harmless(text).encode(encoding, "replace").decode(encoding))
