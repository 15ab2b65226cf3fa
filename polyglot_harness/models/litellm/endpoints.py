"""Where a provider takes an agent's call as it is, with which key, and how the user's options are worded there."""

import os
from dataclasses import dataclass
from typing import Any

import httpx

from polyglot_harness.credentials import remember
from polyglot_harness.models.litellm import load_litellm
from polyglot_harness.models.litellm.route import Route, is_local
from polyglot_harness.models.litellm.wire import http_client

# The protocols of a provider, and its address unless litellm tells it. Other compatible ones have chat.
_PROVIDERS = {
    "anthropic": (("messages",), "https://api.anthropic.com"),
    "openai": (("chat", "responses"), "https://api.openai.com/v1"),
    "azure": (("chat", "responses"), None),
    "openrouter": (("chat", "responses", "messages"), "https://openrouter.ai/api/v1"),
    "litellm_proxy": (("chat", "responses", "messages"), None),
    "xai": (("chat", "responses"), None),
    "mistral": (("chat",), None),
}
_LITELLMS_OWN = ("model", "extra_headers", "extra_body", "cache_control_injection_points")
_PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "v1/messages"}


@dataclass
class Endpoint:
    protocol: str
    url: str
    client: httpx.Client
    headers: dict[str, str]  # with the key
    options: dict[str, Any]  # to lay over a request: the model's name, and what the user set
    is_certain: bool  # a server that calls itself compatible may have chat alone


def find_endpoint(route: Route, protocol: str, applies_options: bool) -> Endpoint | None:
    """None if the call must be translated."""
    litellm, arguments, provider = load_litellm(), route.arguments, route.provider
    compatible = ("chat",) if provider in litellm.openai_compatible_providers else ()
    protocols, usual_address = _PROVIDERS.get(provider, (compatible, None))
    only_responses = route.name.startswith("responses/") or route.listing.get("mode") == "responses"
    if protocol not in protocols or (protocol == "chat" and only_responses):
        return None
    _, _, key, address = litellm.get_llm_provider(arguments["model"], provider, arguments.get("api_base"))
    variable = provider.upper()
    address = (
        address or os.environ.get(f"{variable}_BASE_URL") or os.environ.get(f"{variable}_API_BASE") or usual_address
    )
    key = arguments.get("api_key") or key or os.environ.get(f"{variable}_API_KEY")
    if not address or not (key or is_local(address)):  # it signs in some other way, which litellm knows
        return None
    remember(key or "")
    headers = {"x-api-key": key or "none"} if provider == "anthropic" else {"authorization": f"Bearer {key or 'none'}"}
    headers["content-type"] = "application/json"
    headers |= {name.lower(): str(value) for name, value in (arguments.get("extra_headers") or {}).items()}
    is_certain = provider != "azure" and (protocol == protocols[0] or only_responses or not route.address)
    options = (_options(route, protocol) if applies_options else {}) | {"model": route.name.removeprefix("responses/")}
    client = http_client(address, arguments.get("ssl_verify"))
    return Endpoint(protocol, _url(address, provider, protocol), client, headers, options, is_certain)


def _url(address: str, provider: str, protocol: str) -> str:
    url, ending = httpx.URL(address), _PATHS[protocol]
    path = url.path.rstrip("/").removesuffix(f"/{ending}")
    if provider == "azure":
        path = f"{path.partition('/openai')[0]}/openai/v1"
    return str(url.copy_with(path=f"{path.removesuffix('/v1') if protocol == 'messages' else path}/{ending}"))


def _options(route: Route, protocol: str) -> dict[str, Any]:
    """What the user set, as the protocol words it."""
    model, own = route.model, (*load_litellm().types.utils.all_litellm_params, *_LITELLMS_OWN)
    limit, effort, tokens = model.max_tokens, model.reasoning_effort, model.thinking_tokens
    extra = {name: value for name, value in model.extra_params.items() if name not in own}
    options = {"temperature": model.temperature, **extra, **route.arguments.get("extra_body", {})}
    if protocol == "responses":
        options |= {"max_output_tokens": limit} | ({"reasoning": {"effort": effort}} if effort else {})
    elif protocol == "chat" or route.provider == "anthropic":  # there, litellm knows each model's words
        asked = {name: route.arguments.get(name) for name in ("reasoning_effort", "thinking", "allowed_openai_params")}
        worded = route.translate({name: value for name, value in (asked | {"max_tokens": limit}).items() if value})
        wanted = (
            "reasoning_effort",
            "thinking",
            "output_config",
            *(("max_tokens", "max_completion_tokens") if limit else ()),
        )
        options |= {name: worded[name] for name in wanted if name in worded} | (worded.get("extra_body") or {})
    else:
        thinking = {"type": "enabled", "budget_tokens": tokens} if tokens else {"type": "disabled"}
        options |= {"max_tokens": limit, "output_config": effort and {"effort": effort}, "reasoning": None}
        options |= {} if tokens is None else {"thinking": thinking}
    return {name: value for name, value in options.items() if value is not None}
