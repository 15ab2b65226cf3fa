"""Turn a model's settings into litellm's arguments, refuse those that would not arrive, and price its responses."""

import importlib.metadata
import ipaddress
import json
import operator
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from polyglot_harness.control import Limits
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.models.faults import one_line
from polyglot_harness.models.litellm import load_litellm
from polyglot_harness.models.settings_file import credentials_of, file_warnings, merged, public_url
from polyglot_harness.records import CHARACTERS_PER_TOKEN, Usage
from polyglot_harness.settings import ModelSettings

Json = dict[str, Any]

_OLLAMA = ("ollama", "ollama_chat")
_SELF_HOSTED = (*_OLLAMA, "hosted_vllm", "lm_studio", "llamafile")
# These have many ways to sign in, and litellm's check knows only some.
_OWN_SIGN_IN = ("azure", "azure_ai", "bedrock", "sagemaker", "vertex_ai")
_LOW_DEFAULT_LIMIT = ("bedrock", "together_ai", "fireworks_ai")
TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}
_NO_THINKING = {"type": "disabled"}
_CACHE_RATES = ("cache_read_input_token_cost", "cache_creation_input_token_cost")
_GIVE_PRICES = (
    "Give --input-price and --output-price, in dollars per million tokens (0 if it is free). An architect's editor "
    "takes its prices from input_cost_per_token and output_cost_per_token, under extra_params in a settings file."
)


@dataclass
class Route:
    model: ModelSettings
    name: str  # as the provider knows the model
    provider: str
    address: str | None  # of a server that the user chose, less any credential
    arguments: Json  # for litellm.completion; may hold credentials
    listing: Json = field(default_factory=dict)  # litellm's facts about the model, if it has any that apply
    other_effort: str | None = None  # the effort that is sent, if it is not the one that was asked for

    @property
    def server(self) -> str:
        return self.address or self.provider

    @property
    def settings(self) -> Json:
        """The parameters that the user chose, which a server may refuse."""
        chosen = self.arguments | self.arguments.get("extra_body", {})
        return {name: value for name, value in chosen.items() if name not in ("model", "api_base", "api_key")}

    @property
    def rates(self) -> list[float]:
        """Dollars for a token, if they are known: that of the prompt first, and that of the reply last."""
        listed = [self.listing.get(f"{side}_cost_per_token", 0) for side in ("input", "output")]
        return self._given_rates() or (listed if listed[-1] else [])

    @cached_property
    def prices(self) -> str | None:
        """The prices in force and their source, for the record."""
        source = "given" if self._given_rates() else f"the list in litellm {importlib.metadata.version('litellm')}"
        if source != "given" and self.provider == "openrouter":
            return "as OpenRouter reports for each call"
        rates, tier = self.rates, self.settings.get("service_tier")
        if source != "given" and (self.listing.get("tiered_pricing") or (rates and tier)):
            return f"{tier or 'tiered'} ({source})"
        return f"${1e6 * rates[0]:g} in, ${1e6 * rates[-1]:g} out per million tokens ({source})" if rates else None

    def _given_rates(self, tier: str | None = None) -> list[float]:
        """Dollars for a token that is sent, read from the cache, written to it, and replied, if the user gave any."""
        model, given = self.model, self.model.extra_params
        keys = ("input_cost_per_token", *_CACHE_RATES, "output_cost_per_token")
        if model.input_price is not None and model.output_price is not None:
            given = given | {keys[0]: model.input_price / 1e6, keys[-1]: model.output_price / 1e6}
        elif given.keys() & _CACHE_RATES and keys[0] in self.listing:
            given = self.listing | given
        return [given.get(f"{key}_{tier}", given.get(key, given[keys[0]])) for key in keys if keys[0] in given]

    def with_parameters(self, parameters: Mapping[str, Any]) -> Json:
        """The user's settings win over a caller's parameters, and those that the model cannot take are left out."""
        known = load_litellm().get_supported_openai_params(self.name, self.provider) or () if parameters else ()
        allowed = self.arguments.get("allowed_openai_params", [])
        takes = {*known, *allowed, "tools", *["num_ctx"] * (self.provider in _OLLAMA)} - {"stream", "stream_options"}
        takes -= TOKEN_LIMITS if self.arguments.keys() & TOKEN_LIMITS else set()
        arguments = {name: value for name, value in parameters.items() if name in takes and value not in (None, [])}
        if "tools" in arguments.keys() - known:  # litellm's list lags behind the models, so the server decides
            return arguments | self.arguments | {"allowed_openai_params": ["tools", *allowed]}
        return arguments | self.arguments

    def translate(self, arguments: Mapping[str, Any]) -> Json:
        """The parameters as litellm would word them for the provider."""
        litellm = load_litellm()
        names = {*litellm.OPENAI_CHAT_COMPLETION_PARAMS, "thinking", "extra_body", "allowed_openai_params"}
        parameters = json.loads(json.dumps({key: arguments[key] for key in arguments.keys() & names}))
        try:
            return dict(litellm.get_optional_params(model=self.name, custom_llm_provider=self.provider, **parameters))
        except Exception as error:  # its classes differ by provider
            cause = one_line(str(error).split("To drop")[0].split("If you want to drop")[0])
            raise BadInput(f"{self.model.name} cannot take these settings: {cause}") from None

    def usage_of(self, protocol: str, reported: Json, service_tier: str | None = None) -> Usage:
        """`reported` is the usage as a server words it in the protocol: "chat", "responses" or "messages"."""
        litellm = load_litellm()
        from litellm.responses.utils import ResponseAPILoggingUtils

        if protocol == "messages":
            counts = litellm.AnthropicConfig().calculate_usage(reported, None)
        elif protocol == "responses" and reported:
            counts = ResponseAPILoggingUtils.transform_response_api_usage_to_chat_usage({"total_tokens": 0} | reported)
        else:
            counts = litellm.Usage(**reported)
        return self.priced(counts, reported, service_tier)

    def estimated_usage(self, sent: int, written: int, counts: Any = None) -> Usage:
        """For a stream that ended without its final `counts`. `sent` and `written` are numbers of characters."""
        counts = counts.model_copy() if counts else load_litellm().Usage()
        counts.prompt_tokens = counts.prompt_tokens or sent // CHARACTERS_PER_TOKEN
        counts.completion_tokens = max(counts.completion_tokens or 0, -(-written // CHARACTERS_PER_TOKEN))
        counts.total_tokens, counts.completion_tokens_details = 0, None
        return replace(self.priced(counts, {}), estimated_calls=1)

    def priced(self, counts: Any, reported: Json, tier: str | None = None, listed: float = 0) -> Usage:
        """`counts` is litellm's, and `listed` the cost that it found, which knows of regions and of proxies' prices."""
        prompt, completion = counts.prompt_tokens or 0, counts.completion_tokens or 0
        reasoning = getattr(counts.completion_tokens_details, "reasoning_tokens", None) or 0
        # Some providers leave reasoning out of the completion, although they charge for it.
        completion = max(completion + (reasoning if reasoning > completion else 0), (counts.total_tokens or 0) - prompt)
        cached = getattr(counts.prompt_tokens_details, "cached_tokens", None) or 0
        tier, cost = tier or self.settings.get("service_tier"), None
        if rates := self._given_rates(tier):
            written = getattr(counts.prompt_tokens_details, "cache_creation_tokens", None) or 0
            tokens = (prompt - cached - written, cached, written, completion)
            cost = sum(map(operator.mul, tokens, rates)) if any(tokens) or not any(rates) else None
        elif self.provider == "openrouter" and isinstance(reported.get("cost"), int | float):
            # With the user's own key for the host, OpenRouter's cost is only its fee, and lacks the host's.
            upstream = (reported.get("cost_details") or {}).get("upstream_inference_cost") or 0
            cost = reported["cost"] + (upstream if reported.get("is_byok", upstream > reported["cost"]) else 0)
        elif self.listing and listed and completion == counts.completion_tokens and tier in (None, "default"):
            cost = listed
        elif self.listing:
            whole = counts.model_copy(update={"completion_tokens": completion, "completion_tokens_details": None})
            asked = {"custom_llm_provider": self.provider, "usage_object": whole, "service_tier": tier}
            cost = sum(load_litellm().cost_per_token(self.listing["key"], **asked)) or None
        return Usage(
            cost=float(cost or 0),
            unpriced_calls=int(cost is None),
            prompt_tokens=prompt,
            cached_tokens=cached,
            completion_tokens=completion,
            reasoning_tokens=reasoning,
        )


def plan_route(model: ModelSettings) -> Route:
    address = {"api_base": model.api_base} if model.api_base else {}
    arguments = merged({"model": model.name, **address, **model.extra_params}, credentials_of(model))
    name, provider = _find_provider(arguments)
    url = os.environ.get(f"{provider.upper()}_BASE_URL") or os.environ.get(f"{provider.upper()}_API_BASE")
    route = Route(model, name, provider, model.api_base or (public_url(url) if url else None), arguments)
    _require_key(route)
    _look_up(route)
    route.arguments = arguments = merged(arguments, _options(route))
    claude_thinks = "claude" in name and route.translate(arguments).get("thinking", _NO_THINKING) != _NO_THINKING
    if (limit := route.listing.get("max_output_tokens")) and not arguments.keys() & TOKEN_LIMITS:
        if claude_thinks:  # litellm would leave 4,096 for the answer
            arguments["max_tokens"] = limit
        elif provider in _LOW_DEFAULT_LIMIT:
            # Many are listed with their whole context as the limit, and the prompt needs a part of that.
            arguments["max_tokens"] = min(limit, route.listing.get("max_input_tokens", 2 * limit) // 2)
    if model.temperature:
        arguments["temperature"] = model.temperature
    elif model.temperature == 0 and not claude_thinks:
        with suppress(BadInput):  # zero is only our default, so a model that refuses it gets none
            route.translate(arguments | {"temperature": 0.0})
            arguments["temperature"] = 0.0
    _require_delivery(route)
    return route


def check_model(model: ModelSettings, limits: Limits) -> list[str]:
    """Raise BadInput if the model cannot be used as asked, before any money is spent. Return warnings."""
    route = plan_route(model)
    if limits.max_cost is not None and not route.prices:
        raise BadInput(f"--max-cost needs the price of {model.name}, which is unknown. {_GIVE_PRICES}")
    name, provider, retired = model.name, route.provider, route.listing.get("deprecation_date", "never")
    successor = route.listing.get("successor_model", "a current model")
    sends_no_temperature = model.temperature is not None and "temperature" not in route.arguments
    has_low_limit = provider in _LOW_DEFAULT_LIMIT and not route.arguments.keys() & TOKEN_LIMITS
    lacks_size, drops_size = provider in _OLLAMA and not model.num_ctx, provider not in _OLLAMA and model.num_ctx
    warnings = [
        (retired <= date.today().isoformat(), f"{name} was retired on {retired}. Use {successor}."),
        (not route.prices, f"The price of {name} is unknown. {_GIVE_PRICES}"),
        (sends_no_temperature, f"{name} takes no temperature of 0 with these settings, so none is sent."),
        (route.other_effort, f"{name} has no effort of {model.reasoning_effort}, so {route.other_effort} is sent."),
        (has_low_limit, f"The token limit of {name} is unknown, and the provider's default is low. Give --max-tokens."),
        (lacks_size, "Ollama silently drops input beyond its context size, which is small by default. Give --num-ctx."),
        (drops_size, f"--num-ctx is not sent to {name}: only ollama_chat/ takes it. Set the size on the server."),
        (provider == "ollama", "The ollama/ route hides replies that were cut short. Use ollama_chat/ instead."),
    ]
    return [*file_warnings(model), *(warning for applies, warning in warnings if applies)]


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan"))


def _find_provider(arguments: Json) -> tuple[str, str]:
    litellm, full_name = load_litellm(), str(arguments["model"])
    try:
        found = litellm.get_llm_provider(full_name, arguments.get("custom_llm_provider"), arguments.get("api_base"))
    except litellm.BadRequestError:
        prefix, slash, rest = full_name.partition("/")
        names = [f"{known.value}/{rest}" for known in litellm.LlmProviders] if slash else []
        near = did_you_mean(full_name, names) if did_you_mean(prefix, litellm.provider_list) else ""
        compatible = f" For an OpenAI-compatible server, name it openai/{full_name}." * ("api_base" in arguments)
        hint = near or compatible or did_you_mean(full_name, litellm.model_cost)
        raise BadInput(f"litellm knows no provider for the model {full_name!r}.{hint}") from None
    return found[0], found[1]


def _require_key(route: Route) -> None:
    if route.provider.startswith("vertex_ai") and not (find_spec("google") and find_spec("google.auth")):
        raise BadInput("Vertex AI needs Google's libraries. Install them with: uv sync --extra vertex")
    if "api_key" in route.arguments or route.provider in (*_SELF_HOSTED, *_OWN_SIGN_IN):
        return
    missing = load_litellm().validate_environment(route.arguments["model"])["missing_keys"]
    keys = [name for name in missing if name.endswith("_KEY")]
    if keys and route.address:
        route.arguments["api_key"] = "none"  # the clients insist on one, and a local server takes any
    elif keys:
        raise BadInput(f"{route.model.name} needs a key. Set {' or '.join(keys)} in the environment or in .env.")


def _look_up(route: Route) -> None:
    litellm, name, listing = load_litellm(), route.name.removeprefix("responses/"), {}
    if route.provider not in _SELF_HOSTED:
        with suppress(Exception):  # what it raises for a model that it does not know
            facts = litellm.get_model_info(name, route.provider)
            listing = litellm.model_cost.get(facts["key"], {}) | {k: v for k, v in facts.items() if v is not None}
    # Of a model that it does not list, litellm asks Ollama with every call, and only pretends to stream Responses.
    if route.provider in _OLLAMA or (name != route.name and not listing):
        facts = {"litellm_provider": route.provider, "mode": "chat", "supports_native_streaming": True}
        litellm.model_cost.setdefault(f"{route.provider}/{name}", facts)
    # A local server may answer to a hosted model's name, and has neither its prices nor its limits.
    route.listing = {} if route.address and is_local(route.address) else listing


def _options(route: Route) -> Json:
    model, provider, tokens = route.model, route.provider, route.model.thinking_tokens
    names = ("max_tokens", "reasoning_effort", *["num_ctx"] * (provider in _OLLAMA))
    options: Json = {name: value for name in names if (value := getattr(model, name))}
    own_server = provider in ("azure", "lm_studio", "llamafile") or (route.address and provider == "openai")
    if model.reasoning_effort and own_server:
        options["allowed_openai_params"] = ["reasoning_effort"]  # only that server knows what it takes
    if model.cache_control and "claude" in route.name:
        options["cache_control_injection_points"] = [{"location": "message", "role": "system"}]
    if tokens is not None and provider == "openrouter":
        options["extra_body"] = {"reasoning": {"max_tokens": tokens} if tokens else {"enabled": False}}
    elif tokens == 0 and provider == "hosted_vllm":  # chat templates know the switch by one of these names
        options["extra_body"] = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
    elif tokens is not None:
        as_budget = tokens or "gemini" in route.name  # Gemini is turned off by a budget of 0
        options["thinking"] = {"type": "enabled", "budget_tokens": tokens} if as_budget else _NO_THINKING
    return options


def _require_delivery(route: Route) -> None:
    """litellm refuses some parameters, drops others with no error, and gives some models their nearest effort."""
    model, listing, translated = route.model, route.listing, route.translate(route.arguments)
    sent = json.dumps(translated, default=str)
    if model.thinking_tokens and f": {model.thinking_tokens}" not in sent:
        raise BadInput(f"{model.name} takes no --thinking-tokens. Try --reasoning-effort.")
    gemini_goes_on = '"thinkingBudget": 0' not in sent or listing.get("supports_none_reasoning_effort") is False
    if model.thinking_tokens == 0 and (listing.get("thinking_always_on") or ("thinkingC" in sent and gemini_goes_on)):
        raise BadInput(f"{model.name} cannot stop thinking, as --thinking-tokens 0 asks. Try --reasoning-effort low.")
    others = {key: value for key, value in route.arguments.items() if key != "reasoning_effort"}
    if model.reasoning_effort not in (None, "none", "disable", "default") and route.translate(others) == translated:
        raise BadInput(f"--reasoning-effort {model.reasoning_effort} would not reach {model.name}.")
    effort = re.search(r'(?:effort|thinkingLevel)": "(\w+)"', sent)
    route.other_effort = effort[1] if effort and model.reasoning_effort not in (None, effort[1]) else None
