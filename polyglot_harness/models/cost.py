"""The tokens and the cost of one response."""

from typing import Any

from polyglot_harness.models.library import load_litellm
from polyglot_harness.models.route import Route
from polyglot_harness.records import Usage
from polyglot_harness.settings import ModelSettings


def is_priced(model: ModelSettings, route: Route) -> bool:
    listed = route.listing.get("output_cost_per_token") or route.listing.get("tiered_pricing")
    return model.input_price is not None or bool(listed)


def usage_of(response: Any, model: ModelSettings, route: Route) -> Usage:
    counts = response.usage
    prompt = counts.prompt_tokens or 0
    reasoning = getattr(counts.completion_tokens_details, "reasoning_tokens", None) or 0
    completion = _completion_tokens(counts, reasoning)
    if model.input_price is not None and model.output_price is not None:
        cost = (prompt * model.input_price + completion * model.output_price) / 1e6
        known = prompt + completion > 0 or model.input_price == model.output_price == 0
    else:
        cost = _provider_cost(response, route, completion)
        known = cost > 0
    return Usage(
        cost=cost,
        unpriced_calls=0 if known else 1,
        prompt_tokens=prompt,
        cached_tokens=getattr(counts.prompt_tokens_details, "cached_tokens", None) or 0,
        completion_tokens=completion,
        reasoning_tokens=reasoning,
    )


def _completion_tokens(counts: Any, reasoning: int) -> int:
    """Some providers leave reasoning out of this count, although they charge for it."""
    completion: int = counts.completion_tokens or 0
    if reasoning > completion:
        completion += reasoning
    return max(completion, int(counts.total_tokens or 0) - int(counts.prompt_tokens or 0))


def _provider_cost(response: Any, route: Route, completion: int) -> float:
    """Zero if it is unknown."""
    if route.provider == "openrouter" and (billed := getattr(response.usage, "cost", None)):
        return float(billed)
    if not route.listing:
        return 0.0
    if completion == response.usage.completion_tokens:
        return float(response._hidden_params.get("response_cost") or 0)
    usage = response.usage.model_copy(update={"completion_tokens": completion, "completion_tokens_details": None})
    costs = load_litellm().cost_per_token(route.listing["key"], custom_llm_provider=route.provider, usage_object=usage)
    return float(sum(costs))
