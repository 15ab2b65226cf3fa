"""What the threads of one invocation share: the stop signal, the slots, the budget, and what is done only once."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from polyglot_harness.errors import HarnessError, Interrupted, LimitReached, RunStopped

Made = TypeVar("Made")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """None of these changes a score."""

    threads: int = 1
    test_slots: int = 1
    max_cost: float | None = None
    max_time: float | None = None  # seconds
    outage_limit: float = 3600.0  # seconds for which a provider's general outage is waited out


@dataclass(eq=False)
class Activity:
    """What one exercise under way is doing. Its own thread writes this, and the live view reads it."""

    exercise_id: str
    run_dir: Path
    try_number: int = 0
    waiting_for: str = "its start"  # such as "a thread", "the model" or "the tests"
    since: float = field(default_factory=time.monotonic)
    pieces: list[str] = field(default_factory=list)  # of the reply that is streaming now
    first_piece_at: float = 0.0
    on_piece: Callable[["Activity", str], None] = lambda activity, piece: None
    on_symptoms: Callable[[Path, str, Mapping[str, Any]], None] = lambda run_dir, exercise_id, details: None

    def wait_for(self, what: str) -> None:
        self.waiting_for, self.since, self.pieces = what, time.monotonic(), []

    def stream(self, text: str) -> None:
        if not self.pieces:
            self.first_piece_at = time.monotonic()
        self.pieces.append(text)
        self.on_piece(self, text)


class Control:
    """A stop lets paid calls and tests that are under way finish. An interrupt abandons them."""

    def __init__(self, limits: Limits | None = None, notify: Callable[[str], None] = lambda line: None) -> None:
        self.limits = limits or Limits()
        self.notify = notify  # shows one line to the user
        self.reason: RunStopped | None = None
        self.spent = 0.0
        self.activities: list[Activity] = []
        self.on_piece = Activity.on_piece  # -v shows replies with this
        self.on_symptoms = Activity.on_symptoms
        self.interrupted = threading.Event()
        self._deadline = math.inf
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self._made: dict[object, Any] = {}
        self._making: dict[object, threading.Lock] = {}
        self._model_slots = threading.Semaphore(self.limits.threads)
        self._agent_slots = threading.Semaphore(self.limits.threads)
        # Held for both of an exercise's checks. Otherwise every thread's reference would go ahead of the first stub.
        self.check_slot = threading.Semaphore(self.limits.test_slots)
        self._test_slots = threading.Semaphore(self.limits.test_slots)

    def once(self, key: object, make: Callable[[], Made]) -> Made:
        """What `make` gave when the key was first asked for. Other threads that ask for it wait."""
        with self._making.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
        return cast(Made, self._made[key])

    def notify_once(self, line: str, topic: object = None) -> None:
        self.once(("said", topic or line), lambda: self.notify(line))

    def stop(self, reason: RunStopped) -> None:
        with self._lock:
            self.reason = self.reason or reason
        self._stopped.set()

    def interrupt(self) -> None:
        self.reason = Interrupted("Interrupted.")
        self._stopped.set()
        self.interrupted.set()

    def start_clock(self) -> None:
        self._deadline = time.monotonic() + (self.limits.max_time or math.inf)

    def raise_if_stopped(self) -> None:
        if time.monotonic() >= self._deadline:
            self.stop(LimitReached("The run has used up --max-time."))
        if self.reason:
            raise type(self.reason)(*self.reason.args)

    def raise_if_interrupted(self) -> None:
        if self.interrupted.is_set():
            self.raise_if_stopped()

    def sleep(self, seconds: float) -> None:
        """Wait, unless the run stops first."""
        self._stopped.wait(min(seconds, self._deadline - time.monotonic()))
        self.raise_if_stopped()

    def charge(self, cost: float) -> None:
        with self._lock:
            self.spent += cost

    @property
    def is_spent(self) -> bool:
        return self.limits.max_cost is not None and self.spent >= self.limits.max_cost

    def permit_call(self) -> None:
        """Raise unless a paid call may start."""
        if self.is_spent:
            self.stop(LimitReached(f"Spent ${self.spent:.4f}, which reaches --max-cost {self.limits.max_cost:g}."))
        self.raise_if_stopped()

    @contextmanager
    def stopping_on_failure(self) -> Iterator[None]:
        """For one thread's piece of work. What ends it also stops the others."""
        try:
            yield
        except RunStopped as reason:
            self.stop(reason)
        except HarnessError as error:  # the calls that are under way are still worth finishing
            self.stop(RunStopped(str(error)))
        except OSError as error:
            self.stop(RunStopped(f"Cannot write the run: {error}. A reply that was being saved is lost."))

    @contextmanager
    def watching(self, activity: Activity) -> Iterator[None]:
        activity.on_piece, activity.on_symptoms = self.on_piece, self.on_symptoms
        self.activities.append(activity)
        try:
            yield
        finally:
            self.activities.remove(activity)

    @contextmanager
    def model_slot(self) -> Iterator[None]:
        """Hold this around each paid call."""
        with self._model_slots:
            self.permit_call()
            yield

    @contextmanager
    def agent_slot(self) -> Iterator[None]:
        """Hold this while an agent behind the gateway runs. Each of its calls takes a model slot besides."""
        with self._agent_slots:
            self.permit_call()
            yield

    @contextmanager
    def test_slot(self) -> Iterator[None]:
        with self._test_slots:
            self.raise_if_interrupted()
            yield
