"""A model as one exercise sees it: live, which never pays twice for a saved reply, or replayed from another run."""

import difflib
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import ExerciseError, RanOut, RunStopped
from polyglot_harness.models.faults import Fault, Outcome, Refused, Remedy
from polyglot_harness.models.litellm.call import Provider, worded
from polyglot_harness.models.store import Call, Store, chat_key, read_attempts
from polyglot_harness.records import Message, Reply, Usage
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.runs.rundir import RESULTS
from polyglot_harness.settings import ModelSettings

Send = Callable[[], Outcome]

FIRST_WAIT = 0.5  # seconds; each further wait is twice as long
LONGEST_WAIT = 8.0
LONGEST_WAIT_IN_OUTAGE = 60.0
NOTICE_SECONDS = 30.0  # between two lines about waiting
ROUND = 4  # failures, after which we look whether the provider answers other requests
MOST_ROUNDS = 3  # that a request may fail while the provider answers others
PROBE = "Reply with the word OK."
_USED_AGAIN = (
    "Exercises without a result use their saved replies again, at no cost. To buy an exercise's replies anew, "
    "delete its whole folder in the run before --cont."
)


class LiveModel:
    """Several threads may ask at once."""

    def __init__(self, model: ModelSettings, log: Logbook, control: Control, role: str = "main") -> None:
        self.log, self.control = log, control
        self._provider = control.once(("provider", repr(model)), lambda: Provider(model, control))
        self.route, self._name = self._provider.route, model.name
        self._store = Store(log, role, self.route.address)
        self._carried: dict[str, dict[str, Any]] = {}  # by the id of a reply's first tool call

    def __call__(self, messages: Sequence[Message], /, **parameters: Any) -> Reply:
        def send() -> Outcome:
            call, fault = self.send_chat([worded(message, self._carried) for message in messages], parameters)
            call.carried = call.carried if call.reply and call.reply.tool_calls else {}
            return call, fault

        call = self.ask(chat_key(messages, parameters), send, messages)
        assert call.reply
        if call.reply.tool_calls:  # so that no caller need know what a provider wants back
            self._carried[call.reply.tool_calls[0].id] = call.carried
        return call.reply

    def send_chat(self, messages: Sequence[dict[str, Any]], parameters: Mapping[str, Any]) -> Outcome:
        """One call through litellm. Both arguments are worded as in OpenAI's chat API."""
        return self._provider.send(messages, parameters, self.log.activity)

    def ask(self, key: str, send: Send, messages: Sequence[Message] = (), fits: Callable[[Call], bool] = bool) -> Call:
        """A saved reply to the request with this key, if it `fits`, or else the one that `send` gets."""
        if not (call := self._store.take(key, messages, fits)):
            return self._until_answered(lambda: self._call(send, key, messages))
        if not (call.usage.reused_calls or (self.log.folder / RESULTS).exists()):
            self.control.notify_once(_USED_AGAIN)
        return call

    def _until_answered(self, attempt: Callable[[], Call | Fault]) -> Call:
        """Tell a request that always fails from an outage, which is waited out."""
        provider, limit = self._provider, self.control.limits.outage_limit
        since, wait, deadline = time.monotonic(), FIRST_WAIT, math.inf
        failures, in_round, lost_rounds, in_outage = 0, 0, 0, False
        while isinstance(fault := attempt(), Fault):
            if fault.remedy not in (Remedy.RETRY, Remedy.SLOW_DOWN):
                raise Refused(self._name, fault)
            failures, deadline = failures + 1, min(deadline, time.monotonic() + limit)
            # A time-out is slow and may be charged, so it counts as a whole round.
            in_round += ROUND if fault.timed_out else fault.remedy is Remedy.RETRY
            if (overdue := time.monotonic() >= deadline) or in_round >= ROUND:
                probe = partial(self.send_chat, [{"role": "user", "content": PROBE}], {})
                in_outage = provider.last_answer < since and isinstance(self._call(probe), Fault)
                in_round, lost_rounds = 0, lost_rounds + (not in_outage)
                if not in_outage and (overdue or lost_rounds == MOST_ROUNDS):
                    how = f"failed {f'{failures} times' if failures > 1 else 'once'}: {fault.message}"
                    raise ExerciseError(f"{self._name} answers others, but this request {how}.")
                if not provider.ever_heard:
                    self._stop(f"no model server answers at {self.route.address or 'its address'}: {fault.message}")
                if overdue:
                    self._stop(f"the outage has outlasted --outage-limit {limit:g}: {fault.message}")
            since, patient = time.monotonic(), in_outage or fault.remedy is Remedy.SLOW_DOWN
            wait = min(wait, LONGEST_WAIT_IN_OUTAGE if patient else LONGEST_WAIT)
            # The jitter comes on top of a Retry-After, so that the threads do not all return at once.
            seconds = max(0, provider.resume_at - since) + max(0, min(wait * random.uniform(0.5, 1), deadline - since))
            if since >= provider.last_notice + NOTICE_SECONDS:
                provider.last_notice = since
                self.control.notify(f"{self._name}: {fault.message}. Trying again in {seconds:.1f} s.")
            self._sleep(seconds)
            wait *= 2
        return fault

    def _call(self, send: Send, key: str = "", messages: Sequence[Message] = ()) -> Call | Fault:
        """One call. A probe has no key."""
        log, provider, queued = self.log, self._provider, time.monotonic()
        log.activity.wait_for("a thread")
        # All of it is inside the slot, so that the next call sees this one's cost and Retry-After.
        with self.control.model_slot():
            log.count(Usage(queue_seconds=time.monotonic() - queued))
            while (pause := provider.resume_at - time.monotonic()) > 0:
                self._sleep(pause)
                self.control.permit_call()
            started = time.monotonic()
            call, fault = send()
            seconds = time.monotonic() - started
            if call.reply:
                provider.ever_heard, provider.last_answer = True, time.monotonic()
                if fault:
                    log.add(Kind.NOTE, f"The reply was ended: {fault.message}.")
                call.usage += Usage(model_seconds=seconds) if key else Usage(retry_seconds=seconds)
                return self._keep(replace(call, key=key, messages=tuple(messages), reply=call.reply if key else None))
            assert fault
            if call.usage != Usage():
                self._keep(call)
            self.control.raise_if_interrupted()
            provider.ever_heard |= fault.from_server
            provider.resume_at = max(provider.resume_at, time.monotonic() + fault.retry_after)
            log.count(Usage(provider_errors=1, retry_seconds=seconds))
            log.add(Kind.NOTE, f"The {'call' if key else 'probe'} failed: {fault.message}.")
            if fault.remedy is Remedy.STOP_RUN:
                self._stop(fault.message)
            if (wait := fault.retry_after) > self.control.limits.outage_limit:
                self._stop(f"the provider asks to wait {wait:.0f} s, beyond --outage-limit: {fault.message}")
            return fault

    def _sleep(self, seconds: float) -> None:
        self.log.activity.wait_for("a retry")
        self.control.sleep(seconds)
        self.log.count(Usage(retry_seconds=seconds))

    def _stop(self, cause: str) -> NoReturn:
        self.control.stop(reason := RunStopped(f"{self._name}: {cause}."))
        raise reason

    def _keep(self, call: Call) -> Call:
        control, route, usage = self.control, self.route, call.usage
        control.charge(usage.cost)  # first, so that a reply that cannot be saved is still known to be paid for
        if usage.unpriced_calls and not usage.estimated_calls and control.limits.max_cost is not None:
            control.stop(RunStopped(f"{self._name} reported no token counts, so --max-cost cannot be kept."))
        # How the model was asked, where that can differ from its settings.
        sent = {"api_base": route.server, "prices": route.prices, "reasoning_effort_sent": route.other_effort}
        known = call.facts | sent | {"max_tokens": route.arguments.get("max_tokens")}
        call.facts = {key: value for key, value in known.items() if value}
        call.facts["temperature"] = route.arguments.get("temperature")
        return self._store.add(replace(call, address=route.address))


class ReplayModel:
    """Gives the replies in another run's `folder`, in order, and never makes a call."""

    def __init__(self, folder: Path, log: Logbook, role: str = "main") -> None:
        self._calls = iter((read_attempts(folder, role) or [[]])[-1])
        self._log, self._store, self._role, self._run_name = log, Store(log, role), role, folder.parents[3].name
        self._numbers = count(1)

    def __call__(self, messages: Sequence[Message], /, **parameters: Any) -> Reply:
        label = f"call {next(self._numbers)} to the {self._role} model"
        for call in self._calls:
            # It keeps its own key, so that it is never taken for the reply to today's request.
            self._store.add(call.as_reused())
            if call.reply and call.key != chat_key(messages, parameters):
                self._log.count(Usage(replay_mismatches=1))
                self._log.add(Kind.NOTE, f"Replay: {label} differs {_difference(call.messages, messages)}")
            if reply := call.revealed().reply:
                return reply
        raise RanOut(f"{self._run_name} has no recorded reply for {label}.")


def _difference(recorded: Sequence[Any], request: Sequence[Message]) -> str:
    old, new = (mask("\n".join(f"[{m.role}]\n{m.content}" for m in side)).split("\n") for side in (recorded, request))
    changes = "\n".join(islice(difflib.unified_diff(old, new, n=0, lineterm=""), 2, 22))
    return f"(- recorded, + now):\n{changes}" if changes else "in its tools, tool calls or parameters."
