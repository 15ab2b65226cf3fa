"""What the threads of one invocation know together about one model's provider."""

import math
import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from polyglot_harness.control import Control
from polyglot_harness.models.route import plan_route
from polyglot_harness.settings import ModelSettings

NOTICE_SECONDS = 30.0  # between two lines about waiting


class ServerQueue:
    """One server's work. The cells of a grid, and an architect and its editor, all wait in the same queue."""

    def __init__(self) -> None:
        self.turns_served = 0  # calls on which a model has worked, and that have ended
        self.last_token = -math.inf  # on the monotonic clock
        self._warned = False
        self._lock = threading.Lock()

    def note_turn_served(self) -> None:
        with self._lock:
            self.turns_served += 1
            self.last_token = time.monotonic()

    def warn(self, model: ModelSettings, control: Control) -> None:
        with self._lock:
            warned, self._warned = self._warned, True
        if not warned:
            control.notify(
                f"Warning: a call to {model.name} has waited longer than --request-timeout while others were "
                "answered. If the server works on fewer calls at once, lower --threads."
            )


class Provider:
    def __init__(self, model: ModelSettings, others: Iterable["Provider"]) -> None:
        self.model, self.route = model, plan_route(model)
        shared = (other.queue for other in others if other.route.server == self.route.server)
        self.queue: ServerQueue = next(shared, None) or ServerQueue()
        self.streams = model.streaming
        self.streams_work = False  # whether one has come whole, with its token counts
        self.streams_lack_counts = False
        self.ever_heard = False  # whether anything has shown that a model server is there
        self.last_answer = -math.inf  # these three are on the monotonic clock
        self.resume_at = -math.inf
        self._next_notice = -math.inf
        self._lock = threading.Lock()

    @property
    def answered(self) -> bool:
        """Whether a call with these settings has been answered."""
        return self.last_answer > -math.inf

    def stop_streaming(self, control: Control, reason: str) -> None:
        with self._lock:
            streamed, self.streams = self.streams, False
        if streamed:
            control.notify(f"Calls to {self.model.name} are no longer streamed: {reason}.")

    def pause(self, seconds: float) -> None:
        """Hold back every thread's next call."""
        with self._lock:
            self.resume_at = max(self.resume_at, time.monotonic() + seconds)

    def may_notify(self) -> bool:
        with self._lock:
            due = time.monotonic() >= self._next_notice
            if due:
                self._next_notice = time.monotonic() + NOTICE_SECONDS
            return due

    def omit_temperature(self) -> bool:
        """Whether one was still being sent."""
        with self._lock:
            arguments = dict(self.route.arguments)
            had_one = arguments.pop("temperature", None) is not None
            self.route = replace(self.route, arguments=arguments)
            return had_one


_providers: WeakKeyDictionary[Control, dict[str, Provider]] = WeakKeyDictionary()
_providers_lock = threading.Lock()


def provider_of(model: ModelSettings, control: Control) -> Provider:
    with _providers_lock:
        known = _providers.setdefault(control, {})
        if repr(model) not in known:
            known[repr(model)] = Provider(model, known.values())
        return known[repr(model)]
