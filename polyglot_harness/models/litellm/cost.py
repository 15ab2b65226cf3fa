"""The tokens and the cost of one response."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from polyglot_harness.models.litellm.library import load_litellm
from polyglot_harness.models.litellm.route import Route
from polyglot_harness.records import Usage

CHARACTERS_PER_TOKEN = 4


def usage_of(route: Route, protocol: str, reported: dict[str, Any], service_tier: str | None = None) -> Usage:
    """`reported` is the usage as a server words it in the protocol: "chat", "responses" or "messages"."""
    litellm = load_litellm()
    from litellm.responses.utils import ResponseAPILoggingUtils

    if protocol == "messages":
        counts = litellm.AnthropicConfig().calculate_usage(reported, None)
    elif protocol == "responses" and reported:
        counts = ResponseAPILoggingUtils.transform_response_api_usage_to_chat_usage({"total_tokens": 0} | reported)
    else:
        counts = litellm.Usage(**reported)
    return priced(route, counts, reported, service_tier)


def estimated_usage(route: Route, sent: int, written: int, counts: Any = None) -> Usage:
    """For a stream that ended without its final `counts`. `sent` and `written` are numbers of characters."""
    counts = counts.model_copy() if counts else load_litellm().Usage()
    counts.prompt_tokens = counts.prompt_tokens or sent // CHARACTERS_PER_TOKEN
    counts.completion_tokens = max(counts.completion_tokens or 0, -(-written // CHARACTERS_PER_TOKEN))
    counts.total_tokens, counts.completion_tokens_details = 0, None
    return replace(priced(route, counts, {}), estimated_calls=1)


def priced(route: Route, counts: Any, reported: Mapping[str, Any], tier: str | None = None, listed: float = 0) -> Usage:
    """`counts` is litellm's, and `listed` the cost that it found, which knows of regions and of proxies' prices."""
    prompt, completion = counts.prompt_tokens or 0, counts.completion_tokens or 0
    reasoning = getattr(counts.completion_tokens_details, "reasoning_tokens", None) or 0
    # Some providers leave reasoning out of the completion, although they charge for it.
    completion = max(completion + (reasoning if reasoning > completion else 0), (counts.total_tokens or 0) - prompt)
    cached = getattr(counts.prompt_tokens_details, "cached_tokens", None) or 0
    tier, cost = tier or route.settings.get("service_tier"), None
    if rates := route.given_rates(tier):
        written = getattr(counts.prompt_tokens_details, "cache_creation_tokens", None) or 0
        tokens = (prompt - cached - written, cached, written, completion)
        cost = sum(n * rate for n, rate in zip(tokens, rates, strict=True)) if any(tokens) or not any(rates) else None
    elif route.provider == "openrouter" and isinstance(reported.get("cost"), int | float):
        # With the user's own key for the host, OpenRouter's cost is only its fee. Otherwise it includes the host's.
        upstream = (reported.get("cost_details") or {}).get("upstream_inference_cost") or 0
        cost = reported["cost"] + (upstream if reported.get("is_byok", upstream > reported["cost"]) else 0)
    elif route.listing and listed and completion == counts.completion_tokens and tier in (None, "default", "standard"):
        cost = listed
    elif route.listing:
        whole = counts.model_copy(update={"completion_tokens": completion, "completion_tokens_details": None})
        asked = {"custom_llm_provider": route.provider, "usage_object": whole, "service_tier": tier}
        cost = sum(load_litellm().cost_per_token(route.listing["key"], **asked)) or None
    return Usage(
        cost=float(cost or 0),
        unpriced_calls=int(cost is None),
        prompt_tokens=prompt,
        cached_tokens=cached,
        completion_tokens=completion,
        reasoning_tokens=reasoning,
    )
