"""What the threads of one invocation know together about one model's provider."""

import math
import threading
import time
from dataclasses import replace
from weakref import WeakKeyDictionary

from polyglot_harness.control import Control
from polyglot_harness.models.route import plan_route
from polyglot_harness.settings import ModelSettings

NOTICE_SECONDS = 30.0  # between two lines about waiting


class Provider:
    def __init__(self, model: ModelSettings) -> None:
        self.model, self.route = model, plan_route(model)
        self.streams = model.streaming
        self.streams_work = False  # whether one has come whole, with its token counts
        self.streams_lack_counts = False
        self.turns_served = 0  # calls on which the model has worked, and that have ended
        self.ever_heard = False  # whether anything has shown that a model server is there
        self.last_answer = -math.inf  # these four are on the monotonic clock
        self.last_token = -math.inf
        self.resume_at = -math.inf
        self._next_notice = -math.inf
        self._warned_of_queue = False
        self._lock = threading.Lock()

    @property
    def answered(self) -> bool:
        """Whether a call with these settings has been answered."""
        return self.last_answer > -math.inf

    def note_turn_served(self) -> None:
        with self._lock:
            self.turns_served += 1
            self.last_token = time.monotonic()

    def warn_of_queue(self, control: Control) -> None:
        with self._lock:
            warned, self._warned_of_queue = self._warned_of_queue, True
        if not warned:
            control.notify(
                f"Warning: a call to {self.model.name} has waited longer than --request-timeout while others were "
                "answered. If the server works on fewer calls at once, lower --threads."
            )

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
            known[repr(model)] = Provider(model)
        return known[repr(model)]
