"""A model as one exercise sees it: live, which never pays twice for a saved reply, or replayed from another run."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from polyglot_harness.control import Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import LastingError, RunStopped
from polyglot_harness.models.faults import Outcome
from polyglot_harness.models.litellm import call as chat
from polyglot_harness.models.litellm import cost
from polyglot_harness.models.retries import Retries, Send, provider_of
from polyglot_harness.models.store import Call, Request, Store, pack, read_attempts
from polyglot_harness.records import RAN_OUT, Message, Reply, Usage
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.runs.rundir import RESULTS
from polyglot_harness.settings import ModelSettings

PROBE = "Reply with the word OK."
_USED_AGAIN = (
    "Exercises without a result use their saved replies again, at no cost. To buy an exercise's replies anew, "
    "delete its whole folder in the run before --cont."
)


class LiveModel:
    """Several threads may ask at once."""

    def __init__(self, model: ModelSettings, log: Logbook, control: Control, role: str = "main") -> None:
        self._log, self._control, self._provider = log, control, provider_of(model, control)
        self.route = self._provider.route
        self.usage_of = partial(cost.usage_of, self.route)
        self.estimated_usage = partial(cost.estimated_usage, self.route)
        self._store = Store(log, role, self.route.address)
        self._carried: dict[str, dict[str, Any]] = {}  # by the id of a reply's first tool call

    def __call__(self, messages: Sequence[Message], /, **parameters: Any) -> Reply:
        return self.answer(messages, **parameters)[0]

    def answer(self, messages: Sequence[Message], /, **parameters: Any) -> tuple[Reply, Usage]:
        def send() -> Outcome:
            outcome = self.send_chat([chat.worded(message, self._carried) for message in messages], parameters)
            return outcome if getattr(outcome.result, "tool_calls", ()) else replace(outcome, carried={})

        call = self.ask(Request.chat(messages, parameters), send)
        assert call.reply
        if call.reply.tool_calls:  # so that no caller need know what a provider wants back
            self._carried[call.reply.tool_calls[0].id] = call.carried
        return call.reply, call.usage

    def ask(self, request: Request, send: Send, probe: Send | None = None) -> Call:
        """A saved reply to the request, or else the one that `send` gets, within the budget and with retries."""
        if call := self._store.take(request):
            if not (call.usage.reused_calls or (self._log.folder / RESULTS).exists()):
                self._provider.server.tell_once(self._control, _USED_AGAIN)
            return call
        probe = probe or partial(self.send_chat, [{"role": "user", "content": PROBE}], {})
        return Retries(self._provider, self._log, self._control, send, probe, partial(self._keep, request)).answer()

    def send_chat(self, messages: Sequence[dict[str, Any]], parameters: Mapping[str, Any]) -> Outcome:
        """One call through litellm. Both arguments are worded as in OpenAI's chat API."""
        return chat.send(self._provider, messages, parameters, self._control, self._log.activity)

    def _keep(self, request: Request, outcome: Outcome, reply: Reply | None) -> Call:
        control, route, usage = self._control, self.route, outcome.usage
        control.charge(usage.cost)  # first, so that a reply that cannot be saved is still known to be paid for
        if usage.unpriced_calls and not usage.estimated_calls and control.limits.max_cost is not None:
            control.stop(RunStopped(f"{route.model.name} reported no token counts, so --max-cost cannot be kept."))
        # How the model was asked, where that can differ from its settings.
        asked = {"api_base": route.server, "prices": route.prices, "reasoning_effort_sent": route.other_effort}
        known = outcome.served | asked | {"max_tokens": route.arguments.get("max_tokens")}
        facts = {key: value for key, value in known.items() if value}
        call = Call(
            key=request.key,
            messages=tuple(request.messages) if reply else (),
            reply=reply,
            packed=pack(outcome.raw) if reply else b"",
            usage=usage,
            parameters=outcome.parameters,
            address=route.address,
            carried=outcome.carried,
            facts=facts | {"temperature": route.arguments.get("temperature")},
            symptoms=outcome.symptoms,
        )
        return self._store.add(call)


class ReplayModel:
    """Gives the replies in another run's `folder`, in order, and never makes a call."""

    def __init__(self, folder: Path, log: Logbook, role: str = "main") -> None:
        self._calls = iter((read_attempts(folder, role) or [[]])[-1])
        self._log, self._store, self._role, self._run_name = log, Store(log, role), role, folder.parents[3].name
        self._number = 0

    def __call__(self, messages: Sequence[Message], /, **parameters: Any) -> Reply:
        self._number += 1
        label = f"call {self._number} to the {self._role} model"
        for call in self._calls:
            # It keeps its own key, so that it is never taken for the reply to today's request.
            self._store.add(call.borrowed())
            if call.reply and call.key != Request.chat(messages, parameters).key:
                self._log.count(Usage(replay_mismatches=1))
                self._log.add(Kind.NOTE, f"Replay: {label} differs {_difference(call.messages, messages)}")
            if reply := call.revealed().reply:
                return reply
        raise LastingError(f"{self._run_name} {RAN_OUT} reply for {label}.")


def _difference(recorded: Sequence[Any], request: Sequence[Message]) -> str:
    old, new = (mask("\n".join(f"[{m.role}]\n{m.content}" for m in side)).split("\n") for side in (recorded, request))
    changes = "\n".join(islice(difflib.unified_diff(old, new, n=0, lineterm=""), 2, 22))
    return f"(- recorded, + now):\n{changes}" if changes else "in its tools, tool calls or parameters."
