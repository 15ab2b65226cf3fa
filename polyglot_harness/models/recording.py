"""The model of an ordinary run. It saves each call, and never pays twice for a saved reply."""

from collections.abc import Sequence
from functools import partial

from polyglot_harness.credentials import mask
from polyglot_harness.errors import RunStopped
from polyglot_harness.models.calls import Call, Recorder, masked, read_attempts
from polyglot_harness.models.client import Outcome
from polyglot_harness.models.retries import Request
from polyglot_harness.records import Usage
from polyglot_harness.settings import ModelSettings
from polyglot_harness.solving.solver import Job, Message, Reply


class RecordingModel:
    def __init__(self, job: Job, model: ModelSettings, role: str) -> None:
        self._job, self._model, self._role = job, model, role
        self._unused = [call for calls in read_attempts(job.log.folder, role) for call in calls if not call.copied]
        self._recorder = Recorder(job.log, role)
        # What earlier attempts paid is spent, and counts as discarded until its reply is used.
        self._discard(sum(call.usage.cost for call in self._unused))

    def __call__(self, messages: Sequence[Message]) -> Reply:
        request = masked(messages)
        for call in self._unused:
            if call.reply and call.messages == request:
                self._unused.remove(call)
                self._recorder.add_copy(call)
                self._discard(-call.usage.cost)
                return call.reply
        return Request(self._job, self._model, messages, partial(self._keep, request)).send()

    def _keep(self, request: tuple[Message, ...], outcome: Outcome, reply: Reply | None) -> None:
        self._recorder.add(
            Call(
                role=self._role,
                messages=request if reply else (),
                reply=reply and Reply(mask(reply.text), mask(reply.reasoning), reply.exhausted),
                usage=outcome.usage,
                parameters=outcome.parameters,
            )
        )
        control = self._job.control
        control.charge(outcome.usage.cost)
        if outcome.usage.unpriced_calls and control.limits.max_cost is not None:
            control.stop(RunStopped(f"{self._model.name} reported no token counts, so --max-cost cannot be kept."))

    def _discard(self, cost: float) -> None:
        # Rounded, so that it comes back to exactly 0 when every reply is used.
        before = self._job.log.usage.discarded_cost
        self._job.log.count(Usage(discarded_cost=max(0.0, round(before + cost, 10)) - before))
