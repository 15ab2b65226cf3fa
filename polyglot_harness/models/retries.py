"""Ask until the model answers, and tell a request that always fails from an outage."""

import math
import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, RunStopped
from polyglot_harness.models.client import CallOutcome, call
from polyglot_harness.models.faults import CallFault, Remedy
from polyglot_harness.models.provider import provider_of
from polyglot_harness.models.query import Query
from polyglot_harness.records import Message, Reply, Usage
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.settings import ModelSettings

FIRST_WAIT = 0.5  # seconds; each further wait is twice as long
LONGEST_WAIT = 8.0
LONGEST_WAIT_IN_OUTAGE = 60.0
ROUND = 4  # failures, after which we look whether the provider answers other requests
MOST_ROUNDS = 3  # that a request may fail while the provider answers others
PROBE = Query((Message("user", "Reply with the word OK."),))

Keep = Callable[[CallOutcome, Reply | None], None]
"""Saves and counts a call. It gets the reply only if that answers the request."""


class Retrier:
    """One request to a model, through all its retries."""

    def __init__(self, model: ModelSettings, log: Logbook, control: Control, query: Query, keep: Keep) -> None:
        self._log, self._control = log, control
        self._model, self._query, self._keep = model, query, keep
        self._provider = provider_of(model, control)
        self._failures = 0
        self._failures_in_round = 0
        self._lost_rounds = 0
        self._in_outage = False
        self._wait = FIRST_WAIT
        self._deadline = math.inf

    def send(self) -> tuple[Reply, Usage]:
        since = time.monotonic()
        while True:
            had_temperature = self._provider.route.arguments.get("temperature") == 0
            streamed = self._provider.streams
            outcome = self._call(self._query)
            result = outcome.result
            if isinstance(result, Reply):
                return result, outcome.usage
            if result.remedy is Remedy.OMIT_TEMPERATURE and had_temperature:
                if self._provider.omit_temperature():
                    self._control.notify(f"{self._model.name} refuses a temperature of 0, so none is sent.")
                continue
            if result.remedy is Remedy.OMIT_STREAM and streamed:
                self._provider.stop_streaming(self._control, result.message)
                continue
            self._give_up_if_hopeless(result, since)
            since = time.monotonic()
            self._back_off(result)

    def _call(self, query: Query) -> CallOutcome:
        queued = time.monotonic()
        self._log.activity.wait_for("a thread")
        with self._control.model_slot():
            self._log.count(Usage(queue_seconds=time.monotonic() - queued))
            while (pause := self._provider.resume_at - time.monotonic()) > 0:
                self._sleep(pause)
                self._control.permit_call()
            started = time.monotonic()
            outcome = call(self._provider, query, self._control, self._log.activity)
            # Inside the slot, so that the next call sees this one's cost and Retry-After.
            self._account(outcome, time.monotonic() - started, is_probe=query is PROBE)
        return outcome

    def _account(self, outcome: CallOutcome, seconds: float, is_probe: bool) -> None:
        result = outcome.result
        if isinstance(result, CallFault) and result.remedy is Remedy.ABANDON:
            if outcome.usage != Usage():
                self._keep(outcome, None)
            self._control.raise_if_interrupted()
        if self._provider.streams_lack_counts:
            self._provider.stop_streaming(self._control, "its streams hold no token counts")
        if isinstance(result, CallFault):
            self._provider.ever_heard |= result.from_server
            self._provider.pause(result.retry_after)
            self._log.count(Usage(provider_errors=1))
            self._log.add(Kind.NOTE, f"{'The probe' if is_probe else 'The call'} failed: {result.message}.")
        else:
            self._provider.ever_heard = True
            self._provider.last_answer = time.monotonic()
            if outcome.overflow or outcome.endless:
                cause = outcome.overflow or "it repeated itself without end"
                self._log.add(Kind.NOTE, f"The reply was ended: {cause}.")
        if isinstance(result, Reply) and not is_probe:
            self._keep(replace(outcome, usage=outcome.usage + Usage(model_seconds=seconds)), result)
        else:
            self._log.count(Usage(retry_seconds=seconds))
            if outcome.usage != Usage():
                self._keep(outcome, None)
        if isinstance(result, CallFault):
            self._stop_if_all_would_fail(result)

    def _stop_if_all_would_fail(self, fault: CallFault) -> None:
        if fault.remedy is Remedy.STOP_RUN or (fault.remedy is Remedy.OMIT_TEMPERATURE and self._model.temperature):
            self._stop(f"{fault.message}.")
        if fault.retry_after > self._control.limits.outage_limit:
            self._stop(f"the provider asks to wait {fault.retry_after:.0f} s, beyond --outage-limit: {fault.message}.")

    def _give_up_if_hopeless(self, fault: CallFault, since: float) -> None:
        """`since` is when this request last failed."""
        if fault.remedy not in (Remedy.RETRY, Remedy.SLOW_DOWN):
            raise ExerciseError(f"{self._model.name}: {fault.message}.")
        limit = self._control.limits.outage_limit
        self._deadline = min(self._deadline, time.monotonic() + limit)
        self._failures += 1
        if fault.remedy is Remedy.RETRY:
            # A time-out is slow and may be charged, so it counts as a whole round.
            self._failures_in_round += ROUND if fault.timed_out else 1
        overdue = time.monotonic() >= self._deadline
        if self._failures_in_round < ROUND and not overdue:
            return
        self._failures_in_round = 0
        self._in_outage = self._provider.last_answer < since and not self._probe()
        if not self._in_outage:
            self._lost_rounds += 1
            if overdue or self._lost_rounds == MOST_ROUNDS:
                times = f"{self._failures} times" if self._failures > 1 else "once"
                raise ExerciseError(
                    f"{self._model.name} answers others, but this request failed {times}: {fault.message}."
                )
        elif not self._provider.ever_heard:
            self._stop(f"no model server answers at {self._provider.route.address or 'its address'}: {fault.message}.")
        elif overdue:
            self._stop(f"the outage has outlasted --outage-limit {limit:g}: {fault.message}.")

    def _probe(self) -> bool:
        self._log.add(Kind.NOTE, "Sending a short probe, to see whether the provider answers other requests.")
        return isinstance(self._call(PROBE).result, Reply)

    def _back_off(self, fault: CallFault) -> None:
        patient = self._in_outage or fault.remedy is Remedy.SLOW_DOWN
        longest = min(self._wait, LONGEST_WAIT_IN_OUTAGE if patient else LONGEST_WAIT)
        self._wait = 2 * longest
        # The jitter comes on top of a Retry-After, so that the threads do not all return at once.
        pause = max(0.0, self._provider.resume_at - time.monotonic())
        seconds = pause + max(0.0, min(longest * random.uniform(0.5, 1), self._deadline - time.monotonic()))
        if self._provider.may_notify():
            self._control.notify(f"{self._model.name}: {fault.message}. Trying again in {seconds:.1f} s.")
        self._sleep(seconds)

    def _sleep(self, seconds: float) -> None:
        self._log.activity.wait_for("a retry")
        self._control.sleep(seconds)
        self._log.count(Usage(retry_seconds=seconds))

    def _stop(self, cause: str) -> NoReturn:
        reason = RunStopped(f"{self._model.name}: {cause}")
        self._control.stop(reason)
        raise reason
