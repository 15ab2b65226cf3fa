"""The tokens and the cost of one response."""

import importlib.metadata
from dataclasses import replace
from functools import cache
from typing import Any

from polyglot_harness.models.library import load_litellm
from polyglot_harness.models.route import Route
from polyglot_harness.records import Usage
from polyglot_harness.settings import ModelSettings

CHARACTERS_PER_TOKEN = 4


def is_priced(model: ModelSettings, route: Route) -> bool:
    return describe_prices(model, route) is not None


def describe_prices(model: ModelSettings, route: Route) -> str | None:
    """The prices in force and their source, for the record."""
    if model.input_price is not None:
        return f"${model.input_price:g} in, ${model.output_price:g} out per million tokens (given)"
    if route.provider == "openrouter":
        return "as OpenRouter reports for each call"
    if route.listing.get("tiered_pricing"):
        return f"tiered ({_price_list()})"
    prices = [1e6 * route.listing.get(f"{side}_cost_per_token", 0) for side in ("input", "output")]
    return f"${prices[0]:g} in, ${prices[1]:g} out per million tokens ({_price_list()})" if prices[1] else None


def usage_of(response: Any, reported: dict[str, Any], model: ModelSettings, route: Route) -> Usage:
    """`reported` is the usage as the server worded it."""
    counts = response.usage
    prompt = counts.prompt_tokens or 0
    reasoning = getattr(counts.completion_tokens_details, "reasoning_tokens", None) or 0
    completion = _completion_tokens(counts, reasoning)
    if (cost := model.cost_at_given_prices(prompt, completion)) is not None:
        known = prompt + completion > 0 or model.input_price == model.output_price == 0
    elif route.provider == "openrouter" and isinstance(reported.get("cost"), int | float):
        cost, known = reported["cost"] + _own_key_cost(reported), True
    else:
        cost = _listed_cost(response, route, completion)
        known = cost > 0
    return Usage(
        cost=cost,
        unpriced_calls=0 if known else 1,
        prompt_tokens=prompt,
        cached_tokens=getattr(counts.prompt_tokens_details, "cached_tokens", None) or 0,
        completion_tokens=completion,
        reasoning_tokens=reasoning,
    )


def estimated_usage(counts: Any, sent: int, written: int, model: ModelSettings, route: Route) -> Usage:
    """For a stream that ended without its final `counts`. `sent` and `written` are numbers of characters."""
    litellm = load_litellm()
    counts = counts.model_copy() if counts else litellm.Usage()
    counts.prompt_tokens = counts.prompt_tokens or sent // CHARACTERS_PER_TOKEN
    counts.completion_tokens = max(counts.completion_tokens or 0, -(-written // CHARACTERS_PER_TOKEN))
    counts.total_tokens = counts.prompt_tokens + counts.completion_tokens
    counts.completion_tokens_details = None
    return replace(usage_of(litellm.ModelResponse(usage=counts), {}, model, route), estimated_calls=1)


def _completion_tokens(counts: Any, reasoning: int) -> int:
    """Some providers leave reasoning out of this count, although they charge for it."""
    completion: int = counts.completion_tokens or 0
    if reasoning > completion:
        completion += reasoning
    return max(completion, int(counts.total_tokens or 0) - int(counts.prompt_tokens or 0))


def _own_key_cost(reported: dict[str, Any]) -> float:
    """With the user's own key for the host, OpenRouter's cost is only its fee. Otherwise it includes the host's."""
    upstream = (reported.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return float(upstream) if reported.get("is_byok", upstream > reported["cost"]) else 0.0


def _listed_cost(response: Any, route: Route, completion: int) -> float:
    """Zero if it is unknown."""
    if not route.listing:
        return 0.0
    if completion == response.usage.completion_tokens and (cost := response._hidden_params.get("response_cost")):
        return float(cost)
    usage = response.usage.model_copy(update={"completion_tokens": completion, "completion_tokens_details": None})
    costs = load_litellm().cost_per_token(route.listing["key"], custom_llm_provider=route.provider, usage_object=usage)
    return float(sum(costs))


@cache
def _price_list() -> str:
    return f"the list in litellm {importlib.metadata.version('litellm')}"
