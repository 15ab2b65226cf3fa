"""The model of an ordinary run. It saves each call, and never pays twice for a saved reply."""

import json
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import RunStopped
from polyglot_harness.models.calls import Call, Masker, Recorder, masked_reply, read_attempts
from polyglot_harness.models.client import CallOutcome
from polyglot_harness.models.cost import describe_prices
from polyglot_harness.models.examine import symptoms_of
from polyglot_harness.models.provider import provider_of
from polyglot_harness.models.query import Carried, Query
from polyglot_harness.models.retries import Retrier
from polyglot_harness.models.reuse import lent_calls
from polyglot_harness.models.route import Route
from polyglot_harness.records import Message, Reply, Usage
from polyglot_harness.settings import ModelSettings


class RecordingModel:
    def __init__(self, model: ModelSettings, recorder: Recorder, control: Control) -> None:
        self._model, self._recorder, self._control = model, recorder, control
        self._masked, self._lock = Masker(), threading.Lock()
        self._carried: dict[str, Carried] = {}
        attempts = read_attempts(recorder.log.folder, recorder.role)
        self._unused = [call for calls in attempts for call in calls if not call.copied]
        lent = lent_calls(recorder.log.folder, recorder.role)
        self._lent = [call for call in lent if call.address == provider_of(model, control).route.address]
        # What earlier attempts paid is spent, and counts as discarded until its reply is used.
        self._discard(sum(call.usage.cost for call in self._unused))

    def __call__(self, messages: Sequence[Message], /, **parameters: Any) -> Reply:
        return self.answer(messages, **parameters)[0]

    def answer(self, messages: Sequence[Message], /, **parameters: Any) -> tuple[Reply, Usage]:
        """The reply, with the tokens of the one call that gave it. Several threads may ask at once."""
        query = Query(messages, parameters, self._carried)
        saved_as = self._masked(query)
        if (call := self._take_saved(saved_as)) and call.reply:
            self._recorder.add_copy(call)
            self._remember(call)
            return call.reply, call.usage
        keep = partial(self._keep, saved_as)
        return Retrier(self._model, self._recorder.log, self._control, query, keep).send()

    def _take_saved(self, query: Query) -> Call | None:
        with self._lock:
            call = next((call for call in self._unused if call.answers(query)), None)
            if call:
                self._unused.remove(call)
                self._discard(-call.usage.cost)
            elif call := next((call for call in self._lent if call.answers(query)), None):
                self._lent.remove(call)
            return call

    def _remember(self, call: Call) -> None:
        """So that no caller need know what a provider wants back, and an agent of another protocol loses nothing."""
        if call.reply and call.reply.tool_calls:
            self._carried[call.reply.tool_calls[0].id] = call.carried

    def _keep(self, query: Query, outcome: CallOutcome, reply: Reply | None) -> None:
        route = provider_of(self._model, self._control).route
        call = Call(
            role=self._recorder.role,
            messages=tuple(query.messages) if reply else (),
            reply=reply and masked_reply(reply),
            usage=outcome.usage,
            parameters=outcome.parameters,
            parameters_digest=query.parameters_digest,
            address=route.address,
            facts=outcome.served | self._facts(route),
            symptoms=tuple(symptoms_of(reply, outcome, query, self._model)) if reply else (),
            carried=json.loads(mask(json.dumps(outcome.carried))),
        )
        control = self._control
        control.charge(outcome.usage.cost)  # first, so that a reply that cannot be saved is still known to be paid for
        self._recorder.add(call)
        self._remember(call)
        unseen = outcome.usage.unpriced_calls and not outcome.usage.estimated_calls
        if unseen and control.limits.max_cost is not None:
            control.stop(RunStopped(f"{self._model.name} reported no token counts, so --max-cost cannot be kept."))

    def _facts(self, route: Route) -> dict[str, Any]:
        """How the model was asked, where that can differ from its settings."""
        known = {
            "api_base": route.server,
            "prices": describe_prices(self._model, route),
            "max_tokens": route.arguments.get("max_tokens"),
            "reasoning_effort_sent": route.other_effort,
        }
        return {key: value for key, value in known.items() if value} | {
            "temperature": route.arguments.get("temperature")
        }

    def _discard(self, cost: float) -> None:
        # Rounded, so that it comes back to exactly 0 when every reply is used.
        before = self._recorder.log.usage.discarded_cost
        self._recorder.log.count(Usage(discarded_cost=max(0.0, round(before + cost, 10)) - before))
