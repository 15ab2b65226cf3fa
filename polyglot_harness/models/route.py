"""Turn a model's settings into litellm's arguments, and refuse those that would not reach the provider."""

import ipaddress
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.models.faults import one_line
from polyglot_harness.models.library import load_litellm
from polyglot_harness.models.redaction import public_url, split_secrets
from polyglot_harness.models.settings_file import merged, read_settings
from polyglot_harness.settings import ModelSettings

OLLAMA = ("ollama", "ollama_chat")
_SELF_HOSTED = (*OLLAMA, "hosted_vllm", "lm_studio", "llamafile")
# These have many ways to sign in, and litellm's check knows only some.
_OWN_SIGN_IN = ("azure", "azure_ai", "bedrock", "sagemaker", "vertex_ai")
LOW_DEFAULT_LIMIT = ("bedrock", "together_ai", "fireworks_ai")
_LIMITS = {"max_tokens", "max_completion_tokens"}
_NO_THINKING = {"type": "disabled"}


@dataclass(frozen=True, kw_only=True)
class Route:
    provider: str
    address: str | None  # of a server that the user chose, less any credential
    arguments: dict[str, Any]  # for litellm.completion; may hold credentials
    listing: dict[str, Any]  # litellm's facts about the model; empty if it has none that apply
    takes: frozenset[str]  # the parameters that litellm can word for this provider
    other_effort: str | None  # the effort that is sent, if it is not the one that was asked for

    @property
    def server(self) -> str:
        return self.address or self.provider

    @property
    def settings(self) -> dict[str, Any]:
        """The parameters that the user chose, which a server may refuse."""
        chosen = self.arguments | self.arguments.get("extra_body", {})
        return {name: value for name, value in chosen.items() if name not in ("model", "api_base", "api_key")}

    def with_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The user's settings win over a caller's parameters, and those that the model cannot take are left out."""
        arguments = {name: value for name, value in parameters.items() if name in self.takes and value is not None}
        if self.arguments.keys() & _LIMITS:
            arguments = {name: value for name, value in arguments.items() if name not in _LIMITS}
        if tools := parameters.get("tools"):
            arguments["tools"] = tools
            if "tools" not in self.takes:  # litellm's list lags behind the models, so the server decides
                allowed = ["tools", *self.arguments.get("allowed_openai_params", ())]
                return arguments | self.arguments | {"allowed_openai_params": allowed}
        return arguments | self.arguments


def plan_route(model: ModelSettings) -> Route:
    arguments = merged({"model": model.name, **model.extra_params}, _credentials(model))
    if model.api_base:
        arguments.setdefault("api_base", model.api_base)
    name, provider = _find_provider(arguments)
    _require_package(provider)
    _introduce(name, provider)
    address = model.api_base or _address_in_environment(provider)
    _require_key(arguments, provider, address)
    # A local server may answer to a hosted model's name, and has neither its prices nor its limits.
    listing = {} if provider in _SELF_HOSTED or (address and is_local(address)) else _listing(name, provider)
    arguments = merged(arguments, _options(model, name, provider, address))
    if limit := _default_limit(name, provider, arguments, listing):
        arguments["max_tokens"] = limit
    if model.temperature is not None and (model.temperature or _takes_zero_temperature(name, provider, arguments)):
        arguments["temperature"] = model.temperature
    _require_delivery(model, name, provider, arguments)
    takes = frozenset(load_litellm().get_supported_openai_params(name, provider) or ()) - {"stream", "stream_options"}
    return Route(
        provider=provider,
        address=address,
        arguments=arguments,
        listing=listing,
        takes=takes,
        other_effort=_other_effort(model, _translate(name, provider, arguments)),
    )


def _introduce(name: str, provider: str) -> None:
    """Of a model that it does not list, litellm asks Ollama with every call, and only pretends to stream Responses."""
    model = name.removeprefix("responses/")
    if provider in OLLAMA or (model != name and not _listing(model, provider)):
        facts = {"litellm_provider": provider, "mode": "chat", "supports_native_streaming": True}
        load_litellm().model_cost.setdefault(f"{provider}/{model}", facts)


def _default_limit(name: str, provider: str, arguments: dict[str, Any], listing: dict[str, Any]) -> int | None:
    """The model's own limit, where sending none would mean a far lower one."""
    limit: int | None = listing.get("max_output_tokens")
    if not limit or arguments.keys() & _LIMITS:
        return None
    if _claude_thinks(name, provider, arguments):  # litellm would leave 4,096 for the answer
        return limit
    # Many are listed with their whole context as the limit, and the prompt needs a part of that.
    return min(limit, listing.get("max_input_tokens", 2 * limit) // 2) if provider in LOW_DEFAULT_LIMIT else None


def _require_package(provider: str) -> None:
    if provider.startswith("vertex_ai") and not (find_spec("google") and find_spec("google.auth")):
        raise BadInput("Vertex AI needs Google's libraries. Install them with: uv sync --extra vertex")


def _other_effort(model: ModelSettings, translated: dict[str, Any]) -> str | None:
    """litellm gives some models the nearest effort that they have."""
    sent = re.search(r'(?:effort|thinkingLevel)": "(\w+)"', json.dumps(translated, default=str))
    return sent[1] if model.reasoning_effort and sent and sent[1] != model.reasoning_effort else None


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan"))


def _extra_params(model: ModelSettings) -> dict[str, Any]:
    path = Path(model.settings_file or "")
    return read_settings(path, model.name).extra_params if path.is_file() else {}


def _credentials(model: ModelSettings) -> dict[str, Any]:
    """They are in no manifest, so they come from the settings file each time."""
    extra_params = _extra_params(model)
    secrets = split_secrets(extra_params)[1]
    url = str(extra_params.get("api_base") or extra_params.get("base_url") or "").strip()
    return secrets | ({"api_base": url} if public_url(url) == model.api_base else {})


def _find_provider(arguments: dict[str, Any]) -> tuple[str, str]:
    litellm = load_litellm()
    full_name = str(arguments["model"])
    try:
        name, provider, _, _ = litellm.get_llm_provider(
            full_name, arguments.get("custom_llm_provider"), arguments.get("api_base")
        )
    except litellm.BadRequestError:
        prefix, slash, rest = full_name.partition("/")
        names = [f"{known.value}/{rest}" for known in litellm.LlmProviders] if slash else []
        near = did_you_mean(full_name, names) if did_you_mean(prefix, litellm.provider_list) else ""
        hint = near or did_you_mean(full_name, litellm.model_cost)
        if "api_base" in arguments:
            hint = near or f" For an OpenAI-compatible server, name it openai/{full_name}."
        raise BadInput(f"litellm knows no provider for the model {full_name!r}.{hint}") from None
    return name, provider


def _address_in_environment(provider: str) -> str | None:
    url = os.environ.get(f"{provider.upper()}_BASE_URL") or os.environ.get(f"{provider.upper()}_API_BASE")
    return public_url(url) if url else None


def _require_key(arguments: dict[str, Any], provider: str, address: str | None) -> None:
    if "api_key" in arguments or provider in (*_SELF_HOSTED, *_OWN_SIGN_IN):
        return
    missing = load_litellm().validate_environment(arguments["model"])["missing_keys"]
    keys = [name for name in missing if name.endswith("_KEY")]
    if keys and address:
        arguments["api_key"] = "none"  # the clients insist on one, and a local server takes any
    elif keys:
        raise BadInput(f"{arguments['model']} needs a key. Set {' or '.join(keys)} in the environment or in .env.")


def _listing(name: str, provider: str) -> dict[str, Any]:
    try:
        facts = load_litellm().get_model_info(name, provider)
    except Exception:  # what it raises for a model that it does not know
        return {}
    return {key: value for key, value in facts.items() if value is not None}


def _options(model: ModelSettings, name: str, provider: str, address: str | None) -> dict[str, Any]:
    if model.num_ctx and provider not in OLLAMA:
        source = f"num_ctx in {model.settings_file}" if "num_ctx" in _extra_params(model) else "--num-ctx"
        raise BadInput(f"{source} reaches only Ollama. For {model.name}, set the context size on the server.")
    options: dict[str, Any] = {
        key: value for key in ("max_tokens", "num_ctx", "reasoning_effort") if (value := getattr(model, key))
    }
    if model.reasoning_effort and (
        provider in ("azure", "lm_studio", "llamafile") or (address and provider == "openai")
    ):
        options["allowed_openai_params"] = ["reasoning_effort"]  # only that server knows what it takes
    if model.thinking_tokens is not None:
        options |= _thinking(model.thinking_tokens, name, provider)
    if model.cache_control and "claude" in name:
        options["cache_control_injection_points"] = [{"location": "message", "role": "system"}]
    return options


def _thinking(tokens: int, name: str, provider: str) -> dict[str, Any]:
    if provider == "openrouter":
        return {"extra_body": {"reasoning": {"max_tokens": tokens} if tokens else {"enabled": False}}}
    if provider == "hosted_vllm" and not tokens:  # chat templates know the switch by one of these names
        return {"extra_body": {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}}
    as_budget = tokens or "gemini" in name  # Gemini is turned off by a budget of 0
    return {"thinking": {"type": "enabled", "budget_tokens": tokens} if as_budget else _NO_THINKING}


def _claude_thinks(name: str, provider: str, arguments: dict[str, Any]) -> bool:
    return "claude" in name and _translate(name, provider, arguments).get("thinking", _NO_THINKING) != _NO_THINKING


def _takes_zero_temperature(name: str, provider: str, arguments: dict[str, Any]) -> bool:
    """Zero is only our default, so a model that refuses it gets none."""
    try:
        _translate(name, provider, arguments | {"temperature": 0.0})
    except BadInput:
        return False
    return not _claude_thinks(name, provider, arguments)


def _require_delivery(model: ModelSettings, name: str, provider: str, arguments: dict[str, Any]) -> None:
    """litellm refuses some parameters, and drops others with no error."""
    translated = _translate(name, provider, arguments)
    if model.thinking_tokens and f": {model.thinking_tokens}" not in json.dumps(translated, default=str):
        raise BadInput(f"{model.name} takes no --thinking-tokens. Try --reasoning-effort.")
    if model.reasoning_effort not in (None, "none", "disable", "default"):
        others = {key: value for key, value in arguments.items() if key != "reasoning_effort"}
        if _translate(name, provider, others) == translated:
            raise BadInput(f"--reasoning-effort {model.reasoning_effort} would not reach {model.name}.")


def _translate(name: str, provider: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The parameters as litellm would word them for the provider."""
    litellm = load_litellm()
    names = {*litellm.OPENAI_CHAT_COMPLETION_PARAMS, "thinking", "extra_body", "allowed_openai_params"}
    parameters = json.loads(json.dumps({key: arguments[key] for key in arguments.keys() & names}))
    try:
        return dict(litellm.get_optional_params(model=name, custom_llm_provider=provider, **parameters))
    except Exception as error:  # its classes differ by provider
        cause = one_line(str(error).split("To drop")[0].split("If you want to drop")[0])
        raise BadInput(f"{arguments['model']} cannot take these settings: {cause}") from None
