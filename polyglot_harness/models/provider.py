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
        self.route = plan_route(model)
        self.ever_heard = False  # whether anything has shown that a model server is there
        self.last_answer = -math.inf  # these three are on the monotonic clock
        self.resume_at = -math.inf
        self._next_notice = -math.inf
        self._lock = threading.Lock()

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
