"""What an exercise is likely to cost, before any call is made."""

import string
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from statistics import fmean

from polyglot_harness.models.litellm.route import plan_route
from polyglot_harness.models.reuse import baseline_source
from polyglot_harness.models.store import Call
from polyglot_harness.records import CHARACTERS_PER_TOKEN, Message, Result, Usage
from polyglot_harness.runs import catalog
from polyglot_harness.runs.planning import Assignment, Plan
from polyglot_harness.runs.rundir import Run

SPREAD = (0.75, 1, 1.25)  # around what an earlier run cost
# With no earlier run: the share of the further tries that is needed, the tokens in a reply, and those in a second.
GUESSES = ((0, 500, 150), (0.5, 1500, 60), (1, 8000, 20))
FRAMING_TOKENS, FAILURE_TOKENS = 700, 2000  # of the system text with its example, and of the tests' output
TEST_SECONDS = 2.0
_ASSUMED = (
    f"token counts, assuming replies of {GUESSES[0][1]} to {GUESSES[2][1]:,} tokens at {GUESSES[2][2]} to "
    f"{GUESSES[0][2]} a second, {FAILURE_TOKENS:,} tokens of test output, and from one try to all of them"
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
        self._settings, against, repeat = plan.manifest.settings, plan.manifest.against, plan.manifest.repeat
        baselines = catalog.load_baseline(against) if against else []
        paired = baselines[repeat - 1 : repeat] if against and not against.fresh else []
        self._source = baseline_source(str(paired[0].path), repeat, self._settings) if paired else None
        alike = filter(self._is_alike, chain(baselines, catalog.newest_first()))
        self._earlier = run = next(chain(paired, alike), None)
        self._before = run.manifest.settings if run and run.manifest else None
        self._results = {id_: each for id_, each in run.results.items() if not each.errored} if run else {}

    def __call__(self, task: Assignment) -> Forecast:
        settings, id_ = self._settings, task.exercise.id
        if not (settings.called_models or (settings.agent and not settings.rejudge)):
            return Forecast(id_, (0, 0, 0), (0, 0, 0), TEST_SECONDS, "no model is called")
        if not (self._earlier and self._results):
            return self._from_token_counts(task)
        known = [self._results[id_]] if id_ in self._results else self._results.values()
        usages = [self._bought(result) if result.id == id_ else result.usage for result in known]
        costs, seconds = list(map(self._cost, usages)), fmean(usage.model_seconds or usage.duration for usage in usages)
        cost = None if None in costs else tuple(fmean(each or 0 for each in costs) * factor for factor in SPREAD)
        tests = fmean(result.test_seconds for result in known)
        return Forecast(id_, cost, tuple(seconds * factor for factor in SPREAD), tests, self._earlier.name)

    def _is_alike(self, run: Run) -> bool:
        """Whether the same model, or the same agent on it, has spent anything there."""
        ours, theirs = self._settings.agent, run.manifest.settings.agent if run.manifest else None
        used = any(each.model == self._settings.solver_name and each.usage.duration for each in run.results.values())
        return used and (ours and ours.command) == (theirs and theirs.command)

    def _bought(self, result: Result) -> Usage:
        """What the earlier run used, less the calls that can be reused, and with the prompts' change in length."""
        before = self._before
        calls = [*chain(*self._source.conversations(result.id, latest=1))] if self._source else []
        # Nothing tells how far an agent's conversation will stay the same.
        if self._settings.agent or not (before and calls and before.address == self._settings.address):
            return result.usage
        changes = before.differences(self._settings)
        templates = {name: both for name, both in changes.items() if name.startswith("prompts.")}
        others = {name.partition(".")[0] for name in changes.keys() - templates.keys()}
        # The judge and the number of tries bear only on what follows the first reply.
        free = len(calls) if not others else 1 if others <= {"judge", "tries", "lint"} else 0
        growths = [_growth(call, templates) for call in calls]
        free = next((number for number, growth in enumerate(growths[:free]) if growth is not None), free)
        tokens = sum(growth or 0 for growth in growths) // CHARACTERS_PER_TOKEN
        lengthening = Usage(prompt_tokens=tokens, cost=self._priced(tokens, 0) or 0)
        return sum((call.usage for call in calls[free:]), lengthening)

    def _cost(self, usage: Usage) -> float | None:
        """The earlier bill knows about caching, so it is used unless the model or its prices are others."""
        models = self._before and self._before.model, self._settings.model
        same = len({(each.name, each.input_price, each.output_price) for each in models if each}) < 2
        if same and not usage.unpriced_calls:
            return usage.cost
        return self._priced(usage.prompt_tokens, usage.completion_tokens)

    def _from_token_counts(self, task: Assignment) -> Forecast:
        settings, texts = self._settings, (task.exercise.instructions(), *task.exercise.stub().values())
        request = FRAMING_TOKENS + sum(len(text or "") for text in texts) / CHARACTERS_PER_TOKEN
        costs, seconds = [], []
        for share, reply, speed in GUESSES:
            further = share * (settings.tries - 1)
            calls = (1 + further) * max(1, len(settings.called_models))
            # Each try sends all the earlier replies and failures again.
            costs.append(self._priced(calls * (request + further / 2 * (reply + FAILURE_TOKENS)), calls * reply) or 0)
            seconds.append(calls * reply / speed)
        # An agent makes as many calls as it likes, so only a trial can tell.
        cost = tuple(costs) if self._rates and not settings.agent else None
        basis = _ASSUMED + "; an agent uses far more, so try a few exercises first" * bool(settings.agent)
        return Forecast(task.exercise.id, cost, tuple(seconds), TEST_SECONDS * settings.tries, basis)

    def _priced(self, prompt_tokens: float, completion_tokens: float) -> float | None:
        return prompt_tokens * self._rates[0] + completion_tokens * self._rates[-1] if self._rates else None

    @cached_property
    def _rates(self) -> list[float]:
        model = self._settings.model
        if model and model.input_price is not None and model.output_price is not None:
            return [model.input_price / 1e6, model.output_price / 1e6]  # without the seconds that litellm takes to load
        # An estimate needs no key.
        return plan_route(replace(model, extra_params={"api_key": "none"} | model.extra_params)).rates if model else []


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
