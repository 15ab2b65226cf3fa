"""What an exercise is likely to cost, before any call is made."""

import string
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from statistics import fmean

from polyglot_harness.models.borrowing import calls_of, paired_baseline
from polyglot_harness.models.litellm.cost import CHARACTERS_PER_TOKEN
from polyglot_harness.models.litellm.route import plan_route
from polyglot_harness.models.store import Call
from polyglot_harness.records import Message, Result, Usage
from polyglot_harness.runs import catalog
from polyglot_harness.runs.planning import Assignment, Plan
from polyglot_harness.runs.rundir import Run, load_run

SPREAD = 0.25  # either way from what an earlier run cost
# With no earlier run: the least, the likeliest and the most.
REPLY_TOKENS = (500, 1500, 8000)
TOKENS_PER_SECOND = (150, 60, 20)
FRAMING_TOKENS = 700  # the system text and the worked example
FAILURE_TOKENS = 2000
TEST_SECONDS = 2.0
_ASSUMED = (
    f"token counts, assuming replies of {REPLY_TOKENS[0]} to {REPLY_TOKENS[2]:,} tokens at {TOKENS_PER_SECOND[2]} to "
    f"{TOKENS_PER_SECOND[0]} a second, {FAILURE_TOKENS:,} tokens of test output, and from one try to all of them"
)


@dataclass(frozen=True)
class Forecast:
    """For one exercise. Each range is the least, the likeliest and the most."""

    exercise_id: str
    cost: tuple[float, ...] | None  # None where the price is unknown
    model_seconds: tuple[float, ...]
    test_seconds: float
    basis: str


class Forecaster:
    """For one run, from its baseline or the newest run like it, or else from token counts."""

    def __init__(self, plan: Plan) -> None:
        self._settings, self._paired = plan.manifest.settings, paired_baseline(plan.manifest)
        runs = chain(
            catalog.load_baseline(against) if (against := plan.manifest.against) else (), catalog.newest_first()
        )
        self._earlier = earlier = load_run(self._paired) if self._paired else next(filter(self._is_alike, runs), None)
        self._before = earlier.manifest.settings if earlier and earlier.manifest else None
        self._results = {id_: each for id_, each in earlier.results.items() if not each.errored} if earlier else {}

    def __call__(self, task: Assignment) -> Forecast:
        settings, exercise_id = self._settings, task.exercise.id
        if not (settings.called_models or (settings.agent and not settings.rejudge)):
            return Forecast(exercise_id, (0, 0, 0), (0, 0, 0), TEST_SECONDS, "no model is called")
        if not (self._earlier and self._results):
            return self._from_token_counts(task)
        known = [self._results[exercise_id]] if exercise_id in self._results else list(self._results.values())
        usages = [self._bought(result) if result.id == exercise_id else result.usage for result in known]
        costs = [self._cost(usage) for usage in usages]
        cost = None if None in costs else _around(fmean(each or 0 for each in costs))
        seconds = _around(fmean(usage.model_seconds or usage.duration for usage in usages))
        return Forecast(exercise_id, cost, seconds, fmean(each.test_seconds for each in known), self._earlier.name)

    def _is_alike(self, run: Run) -> bool:
        """Whether the same model, or the same agent on it, has spent anything there."""
        agent = run.manifest.settings.agent if run.manifest else None
        name = self._settings.solver_name
        used = any(result.model == name and result.usage.duration for result in run.results.values())
        return used and (agent and agent.command) == (self._settings.agent and self._settings.agent.command)

    def _bought(self, result: Result) -> Usage:
        """What the earlier run used, less the calls that can be reused, and with the prompts' change in length."""
        earlier, calls = self._before, calls_of(self._paired, result.id, self._settings) if self._paired else []
        # Nothing tells how far an agent's conversation will stay the same.
        if self._settings.agent or not (earlier and calls and earlier.address == self._settings.address):
            return result.usage
        changes = earlier.differences(self._settings)
        templates = {name: both for name, both in changes.items() if name.startswith("prompts.")}
        others = {name.partition(".")[0] for name in changes.keys() - templates.keys()}
        # The judge and the number of tries bear only on what follows the first reply.
        free = len(calls) if not others else 1 if others <= {"judge", "tries", "lint"} else 0
        usage = Usage()
        for number, call in enumerate(calls):
            if (growth := _growth(call, templates)) is not None:
                free = min(free, number)
            if number >= free:
                tokens = round((growth or 0) / CHARACTERS_PER_TOKEN)
                usage += call.usage + Usage(prompt_tokens=tokens, cost=tokens * (self._prices or (0, 0))[0])
        return usage

    def _cost(self, usage: Usage) -> float | None:
        """The earlier bill knows about caching, so it is used unless the model or its prices are others."""
        models = self._before and self._before.model, self._settings.model
        same = len({(each.name, each.input_price, each.output_price) for each in models if each}) < 2
        if same and not usage.unpriced_calls:
            return usage.cost
        return self._priced(usage.prompt_tokens, usage.completion_tokens)

    def _from_token_counts(self, task: Assignment) -> Forecast:
        texts = (task.exercise.instructions(), *task.exercise.stub().values())
        request = FRAMING_TOKENS + sum(map(len, texts)) / CHARACTERS_PER_TOKEN
        all_tries, models = self._settings.tries, max(1, len(self._settings.called_models))
        costs, seconds = [], []
        likely_tries = (1, (1 + all_tries) / 2, all_tries)
        for tries, reply, speed in zip(likely_tries, REPLY_TOKENS, TOKENS_PER_SECOND, strict=True):
            # Each try sends all the earlier replies and failures again.
            prompt = tries * (request + (tries - 1) / 2 * (reply + FAILURE_TOKENS))
            costs.append(self._priced(models * prompt, models * tries * reply) or 0.0)
            seconds.append(models * tries * reply / speed)
        # An agent makes as many calls as it likes, so only a trial can tell.
        cost = tuple(costs) if self._prices and not self._settings.agent else None
        basis = f"{_ASSUMED}{'; an agent uses far more, so try a few exercises first' * bool(self._settings.agent)}"
        return Forecast(task.exercise.id, cost, tuple(seconds), TEST_SECONDS * all_tries, basis)

    def _priced(self, prompt_tokens: float, completion_tokens: float) -> float | None:
        return prompt_tokens * self._prices[0] + completion_tokens * self._prices[1] if self._prices else None

    @cached_property
    def _prices(self) -> tuple[float, float] | None:
        """Dollars for one prompt token and one completion token."""
        if not (model := self._settings.model):
            return None
        if model.input_price is not None and model.output_price is not None:
            return model.input_price / 1e6, model.output_price / 1e6
        # An estimate needs no key.
        listing = plan_route(replace(model, extra_params={"api_key": "none"} | model.extra_params)).listing
        prices = listing.get("input_cost_per_token"), listing.get("output_cost_per_token")
        return (prices[0], prices[1]) if prices[0] and prices[1] else None


def _growth(call: Call, templates: Mapping[str, tuple[str, str]]) -> int | None:
    """By how many characters the changed templates lengthen a request, or None if it holds none of them."""
    text, growth = "\n".join(each.content for each in call.messages if isinstance(each, Message)), None
    for name, (old, new) in templates.items():
        wording = max((part[0].strip() for part in string.Formatter().parse(old)), key=len, default="")
        # A saved call does not hold its tools' descriptions, nor an empty template.
        unseen = not wording or (name.startswith("prompts.tool") and "tools" in call.parameters)
        if uses := 1 if unseen else text.count(wording):
            growth = (growth or 0) + uses * (len(new) - len(old))
    return growth


def _around(likeliest: float) -> tuple[float, float, float]:
    return likeliest * (1 - SPREAD), likeliest, likeliest * (1 + SPREAD)
