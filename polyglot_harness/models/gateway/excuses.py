"""The time that an agent has waited for the gateway, and that is not held against it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Excuses:
    """All waiting is excused while it lasts. Once a reply is there, the time that the model took for it counts.

    So an agent is never ended in mid-call and loses nothing to an outage, yet one that loops runs out of time.
    Calls that overlap are counted once.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._excused = 0.0
        self._waiting = 0  # calls
        self._read_at = self._answered_at = time.monotonic()

    def seconds(self) -> float:
        with self._lock:
            return self._advance()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._change_waiting(+1)
        try:
            yield
        finally:
            self._change_waiting(-1)

    def answered(self, model_seconds: float) -> None:
        with self._lock:
            self._advance()
            self._excused -= min(model_seconds, self._read_at - self._answered_at)
            self._answered_at = self._read_at

    def _change_waiting(self, calls: int) -> None:
        with self._lock:
            self._advance()
            self._waiting += calls

    def _advance(self) -> float:
        earlier, self._read_at = self._read_at, time.monotonic()
        if self._waiting:
            self._excused += self._read_at - earlier
        return self._excused
