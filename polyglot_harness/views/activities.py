"""The exercises under way, in words: what each waits for, and the reply that it is getting."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from polyglot_harness.control import Activity

_CHARACTERS_PER_TOKEN = 4
_LONGEST_LINE = 500


def busiest_first(activities: Sequence[Activity]) -> list[Activity]:
    """The longest wait comes first, and those that only queue come last."""
    return sorted(activities, key=lambda activity: (activity.waiting_for == "a thread", activity.since))


def describe(activity: Activity) -> list[str]:
    """Its try, what it waits for, for how long, and its tokens so far."""
    now = time.monotonic()
    words = [f"try {activity.try_number}" if activity.try_number else "", f"waiting for {activity.waiting_for}"]
    return [*words, clock(now - activity.since), _tokens(activity.pieces, now - activity.first_piece_at)]


def tally(activities: Sequence[Activity]) -> str:
    waits = Counter(activity.waiting_for for activity in activities)
    return ", ".join(f"{count} waiting for {what}" for what, count in waits.most_common())


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _tokens(pieces: Sequence[str], seconds: float) -> str:
    """An estimate, since providers count only at the end."""
    if not pieces:
        return ""
    tokens = sum(map(len, pieces)) // _CHARACTERS_PER_TOKEN
    return f"~{tokens:,} tokens" + (f", {tokens / seconds:,.0f}/s" if seconds >= 1 else "")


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
                self._show(quoted(line))

    def close_if_ended(self) -> None:
        with self._lock:
            if self._activity and self._activity.pieces is not self._pieces:
                self.close()

    def close(self) -> None:
        with self._lock:
            if self.open_line:
                self._show(quoted(self.open_line))
            self.open_line = ""


def quoted(line: str) -> str:
    """The bar keeps a model's line from passing for ours, or for a command to a CI runner."""
    return f"  | {line.expandtabs(4)}"
