"""Ask until the model answers, and tell a request that always fails from an outage."""

import math
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NoReturn
from weakref import WeakKeyDictionary

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, RunStopped
from polyglot_harness.models.faults import ABANDONED, Fault, Outcome, Refused, Remedy
from polyglot_harness.models.litellm.route import Route, plan_route
from polyglot_harness.models.store import Call
from polyglot_harness.records import Reply, Usage
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.settings import ModelSettings

FIRST_WAIT = 0.5  # seconds; each further wait is twice as long
LONGEST_WAIT = 8.0
LONGEST_WAIT_IN_OUTAGE = 60.0
NOTICE_SECONDS = 30.0  # between two lines about waiting
ROUND = 4  # failures, after which we look whether the provider answers other requests
MOST_ROUNDS = 3  # that a request may fail while the provider answers others

Send = Callable[[], Outcome]
_providers: WeakKeyDictionary[Control, dict[str, "Provider"]] = WeakKeyDictionary()
_lock = threading.Lock()


@dataclass
class Server:
    """The cells of a grid, and an architect and its editor, all wait in one server's queue."""

    ended: list[float] = field(default_factory=list)  # when each call on which a model has worked ended
    last_token: float = -math.inf
    said: set[str] = field(default_factory=set)

    def tell_once(self, control: Control, line: str, topic: str = "") -> None:
        with _lock:
            if (topic or line) not in self.said:
                self.said.add(topic or line)
                control.notify(line)


@dataclass
class Provider:
    """What the threads of one invocation know together about a model. Times are on the monotonic clock."""

    model: ModelSettings
    route: Route
    server: Server
    streams: bool
    streams_work: bool = False  # whether one has come whole, with its token counts
    ever_heard: bool = False  # whether anything has shown that a model server is there
    last_answer: float = -math.inf
    resume_at: float = -math.inf  # a Retry-After holds back every thread
    last_notice: float = -math.inf


def provider_of(model: ModelSettings, control: Control) -> Provider:
    with _lock:
        known = _providers.setdefault(control, {})
        if repr(model) not in known:
            route = plan_route(model)
            shared = (other.server for other in known.values() if other.route.server == route.server)
            known[repr(model)] = Provider(model, route, next(shared, Server()), model.streaming)
        return known[repr(model)]


@dataclass
class Retries:
    """One request to a model, until it is answered."""

    provider: Provider
    log: Logbook
    control: Control
    send: Send
    probe: Send  # a short request that any model can answer
    keep: Callable[[Outcome, Reply | None], Call]  # saves and counts a call; it gets only a reply to the request
    failures: int = 0
    failures_in_round: int = 0
    lost_rounds: int = 0
    in_outage: bool = False
    deadline: float = math.inf

    def answer(self) -> Call:
        since, wait = time.monotonic(), FIRST_WAIT
        while isinstance(result := self._call(self.send), Fault):
            self._give_up_if_hopeless(result, since)
            since, patient = time.monotonic(), self.in_outage or result.remedy is Remedy.SLOW_DOWN
            wait = min(wait, LONGEST_WAIT_IN_OUTAGE if patient else LONGEST_WAIT)
            self._back_off(result, wait)
            wait *= 2
        return result

    def _call(self, send: Send) -> Call | Fault:
        queued = time.monotonic()
        self.log.activity.wait_for("a thread")
        with self.control.model_slot():
            self.log.count(Usage(queue_seconds=time.monotonic() - queued))
            while (pause := self.provider.resume_at - time.monotonic()) > 0:
                self._sleep(pause)
                self.control.permit_call()
            started = time.monotonic()
            outcome = send()
            # Inside the slot, so that the next call sees this one's cost and Retry-After.
            return self._account(outcome, time.monotonic() - started, is_probe=send is self.probe)

    def _account(self, outcome: Outcome, seconds: float, is_probe: bool) -> Call | Fault:
        result, provider = outcome.result, self.provider
        if is_probe or isinstance(result, Fault):
            self.log.count(Usage(retry_seconds=seconds))
        if isinstance(result, Reply):
            provider.ever_heard, provider.last_answer = True, time.monotonic()
            if outcome.note:
                self.log.add(Kind.NOTE, f"The reply was ended: {outcome.note}.")
            timed = replace(outcome, usage=outcome.usage + Usage(model_seconds=seconds))
            return self.keep(outcome, None) if is_probe else self.keep(timed, result)
        if outcome.usage != Usage():
            self.keep(outcome, None)
        if result is ABANDONED:
            self.control.raise_if_interrupted()
        provider.ever_heard |= result.from_server
        provider.resume_at = max(provider.resume_at, time.monotonic() + result.retry_after)
        self.log.count(Usage(provider_errors=1))
        self.log.add(Kind.NOTE, f"{'The probe' if is_probe else 'The call'} failed: {result.message}.")
        if result.remedy is Remedy.STOP_RUN:
            self._stop(result.message)
        if (wait := result.retry_after) > self.control.limits.outage_limit:
            self._stop(f"the provider asks to wait {wait:.0f} s, beyond --outage-limit: {result.message}")
        return result

    def _give_up_if_hopeless(self, fault: Fault, since: float) -> None:
        """`since` is when this request last failed."""
        name, limit = self.provider.model.name, self.control.limits.outage_limit
        if fault.remedy not in (Remedy.RETRY, Remedy.SLOW_DOWN):
            raise Refused(name, fault)
        self.deadline = min(self.deadline, time.monotonic() + limit)
        self.failures += 1
        if fault.remedy is Remedy.RETRY:
            # A time-out is slow and may be charged, so it counts as a whole round.
            self.failures_in_round += ROUND if fault.timed_out else 1
        overdue = time.monotonic() >= self.deadline
        if self.failures_in_round < ROUND and not overdue:
            return
        self.failures_in_round = 0
        self.in_outage = self.provider.last_answer < since and isinstance(self._call(self.probe), Fault)
        if not self.in_outage:
            self.lost_rounds += 1
            if overdue or self.lost_rounds == MOST_ROUNDS:
                times = f"{self.failures} times" if self.failures > 1 else "once"
                raise ExerciseError(f"{name} answers others, but this request failed {times}: {fault.message}.")
        elif not self.provider.ever_heard:
            self._stop(f"no model server answers at {self.provider.route.address or 'its address'}: {fault.message}")
        elif overdue:
            self._stop(f"the outage has outlasted --outage-limit {limit:g}: {fault.message}")

    def _back_off(self, fault: Fault, longest: float) -> None:
        now, provider = time.monotonic(), self.provider
        # The jitter comes on top of a Retry-After, so that the threads do not all return at once.
        jitter = min(longest * random.uniform(0.5, 1), self.deadline - now)
        seconds = max(0.0, provider.resume_at - now) + max(0.0, jitter)
        if now >= provider.last_notice + NOTICE_SECONDS:
            provider.last_notice = now
            self.control.notify(f"{provider.model.name}: {fault.message}. Trying again in {seconds:.1f} s.")
        self._sleep(seconds)

    def _sleep(self, seconds: float) -> None:
        self.log.activity.wait_for("a retry")
        self.control.sleep(seconds)
        self.log.count(Usage(retry_seconds=seconds))

    def _stop(self, cause: str) -> NoReturn:
        reason = RunStopped(f"{self.provider.model.name}: {cause}.")
        self.control.stop(reason)
        raise reason
