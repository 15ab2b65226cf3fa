"""The model of an ordinary run. It saves each call, and never pays twice for a saved reply."""

from collections.abc import Sequence
from functools import partial

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import RunStopped
from polyglot_harness.models.calls import Call, Recorder, masked, read_attempts
from polyglot_harness.models.client import Outcome
from polyglot_harness.models.retries import Request
from polyglot_harness.records import Message, Reply, Usage
from polyglot_harness.settings import ModelSettings


class RecordingModel:
    def __init__(self, model: ModelSettings, recorder: Recorder, control: Control) -> None:
        self._model, self._recorder, self._control = model, recorder, control
        attempts = read_attempts(recorder.log.folder, recorder.role)
        self._unused = [call for calls in attempts for call in calls if not call.copied]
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
        return Request(self._model, self._recorder.log, self._control, messages, partial(self._keep, request)).send()

    def _keep(self, request: tuple[Message, ...], outcome: Outcome, reply: Reply | None) -> None:
        self._recorder.add(
            Call(
                role=self._recorder.role,
                messages=request if reply else (),
                reply=reply and Reply(mask(reply.text), mask(reply.reasoning), reply.exhausted),
                usage=outcome.usage,
                parameters=outcome.parameters,
            )
        )
        control = self._control
        control.charge(outcome.usage.cost)
        if outcome.usage.unpriced_calls and control.limits.max_cost is not None:
            control.stop(RunStopped(f"{self._model.name} reported no token counts, so --max-cost cannot be kept."))

    def _discard(self, cost: float) -> None:
        # Rounded, so that it comes back to exactly 0 when every reply is used.
        before = self._recorder.log.usage.discarded_cost
        self._recorder.log.count(Usage(discarded_cost=max(0.0, round(before + cost, 10)) - before))
