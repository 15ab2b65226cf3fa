"""How an agent's call reaches a provider: as it is, where the provider speaks its protocol, or else translated."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import httpx

from polyglot_harness.credentials import remember
from polyglot_harness.models.litellm import load_litellm
from polyglot_harness.models.litellm.call import worded
from polyglot_harness.models.litellm.route import Json, Route, is_local
from polyglot_harness.models.litellm.wire import http_client, json_object
from polyglot_harness.models.store import Call
from polyglot_harness.records import Message, Reply, ToolCall

PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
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
_NOT_FORWARDED = re.compile(
    "host|connection|keep-alive|te|upgrade|expect|proxy-.*|content-.*|.*-encoding|authorization|(x-)?api-key"
)
_LITELLMS_OWN = ("model", "extra_headers", "extra_body", "cache_control_injection_points")
_NEEDED = ("tools", "tool_choice", "parallel_tool_calls", "stop", "response_format")
_AGENTS_OPTIONS = ("temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort", "num_ctx")
_PROVIDER = "polyglot_gateway"
_MODEL = f"{_PROVIDER}/translator"
_complete: ContextVar[Callable[[Json], Json]] = ContextVar("complete")  # from a request to a response, both in chat


@dataclass
class Endpoint:
    protocol: str
    url: httpx.URL
    client: httpx.Client
    headers: dict[str, str]  # with the key
    options: Json  # to lay over a request: the model's name, and what the user set
    is_certain: bool  # a server that calls itself compatible may have chat alone
    has_answered: bool = False

    def request(self, body: Json, headers: dict[str, str], query: str, suffix: str = "") -> httpx.Request:
        url = self.url.copy_with(path=self.url.path + suffix, params=self.url.params.merge(query))
        headers = {name: value for name, value in headers.items() if not _NOT_FORWARDED.fullmatch(name)} | self.headers
        return self.client.build_request("POST", url, content=json.dumps(body), headers=headers)


def find_endpoint(route: Route, protocol: str, applies_options: bool) -> Endpoint | None:
    """None if the call must be translated."""
    litellm, arguments, provider = load_litellm(), route.arguments, route.provider
    compatible = ("chat",) if provider in litellm.openai_compatible_providers else ()
    protocols, usual_address = _PROVIDERS.get(provider, (compatible, None))
    only_responses = route.name.startswith("responses/") or route.listing.get("mode") == "responses"
    _, _, key, address = litellm.get_llm_provider(arguments["model"], provider, arguments.get("api_base"))
    prefix = provider.upper()
    address = address or os.getenv(f"{prefix}_BASE_URL") or os.getenv(f"{prefix}_API_BASE") or usual_address
    key = arguments.get("api_key") or key or os.getenv(f"{prefix}_API_KEY")
    is_spoken = protocol in protocols and not (protocol == "chat" and only_responses)
    # With no key, it signs in some other way, which litellm knows.
    if not (is_spoken and address and (key or is_local(address))):
        return None
    remember(key := key or "none")
    bearer = os.getenv("ANTHROPIC_AUTH_TOKEN") if provider == "anthropic" else key
    headers = {"authorization": f"Bearer {bearer}"} if bearer else {"x-api-key": key}
    headers |= {name.lower(): str(value) for name, value in (arguments.get("extra_headers") or {}).items()}
    url = httpx.URL(address)
    path = url.path.rstrip("/").removesuffix(f"/{PATHS[protocol]}")
    path = f"{path.partition('/openai')[0]}/openai/v1" if provider == "azure" else path
    path = f"{path.removesuffix('/v1')}/v1/messages" if protocol == "messages" else f"{path}/{PATHS[protocol]}"
    client = http_client(address, arguments.get("ssl_verify"))
    client.timeout, headers["content-type"] = httpx.Timeout(route.model.request_timeout, connect=15), "application/json"
    options = (_options(route, protocol) if applies_options else {}) | {"model": route.name.removeprefix("responses/")}
    is_certain = provider != "azure" and (protocol == protocols[0] or only_responses or not route.address)
    return Endpoint(protocol, url.copy_with(path=path), client, headers, options, is_certain)


def _options(route: Route, protocol: str) -> Json:
    """What the user set, as the protocol words it."""
    model, own = route.model, (*load_litellm().types.utils.all_litellm_params, *_LITELLMS_OWN)
    limit, effort, tokens = model.max_tokens, model.reasoning_effort, model.thinking_tokens
    options = {name: value for name, value in model.extra_params.items() if name not in own}
    options |= {"temperature": model.temperature, **route.arguments.get("extra_body", {})}
    if protocol == "responses":
        options |= {"max_output_tokens": limit} | ({"reasoning": {"effort": effort}} if effort else {})
    elif protocol == "chat" or route.provider == "anthropic":  # there, litellm knows each model's words
        asked = _only(route.arguments, "reasoning_effort", "thinking", "allowed_openai_params") | {"max_tokens": limit}
        said = route.translate(_only(asked, *asked))
        options |= _only(said, "reasoning_effort", "thinking", "output_config") | (said.get("extra_body") or {})
        options |= _only(said, "max_tokens", "max_completion_tokens") if limit else {}
    else:
        thinking = {"type": "enabled", "budget_tokens": tokens} if tokens else {"type": "disabled"}
        options |= {"max_tokens": limit, "output_config": effort and {"effort": effort}, "reasoning": None}
        options |= {} if tokens is None else {"thinking": thinking}
    return _only(options, *options)


class Translator:
    """Through OpenAI's chat. It keeps what the provider wants back, such as signed reasoning and its own ids."""

    def __init__(self, model_name: str, passes_options: bool) -> None:
        self._name, self._passes_options = model_name.rpartition("/")[2], passes_options
        takes_thinking = re.search("claude|gemini", model_name)
        self._option_names = (*_AGENTS_OPTIONS, "thinking") if takes_thinking else _AGENTS_OPTIONS
        self._carried: dict[str, Json] = {}  # by the id of a reply's first tool call, or else by its text
        self._real_ids: dict[str, str] = {}

    def answer(self, protocol: str, request: Json, ask: Callable[[list[Json], Json], Call]) -> bytes:
        """The response's body. The events of a stream come at once, when the reply is whole."""
        options, errors = _only(request, *self._option_names), list[Exception]()
        if protocol != "chat":  # its limit on tokens is made for a model of the protocol's own provider
            effort = (request.get("reasoning") or request.get("output_config") or {}).get("effort")
            options |= {"max_tokens": None, "reasoning_effort": effort}

        def complete(chat: Json) -> Json:
            try:
                parameters = _only(chat, *_NEEDED) | (_only(options, *options) if self._passes_options else {})
                return self._for_agent(ask(self.for_provider(chat["messages"]), parameters), protocol)
            except Exception as error:
                errors.append(error)  # litellm would raise one of its own in place of it
                raise

        _complete.set(complete)
        try:
            respond = {"chat": _chat, "responses": _responses, "messages": _messages}[protocol]
            whole, events = respond(request, self._name)
        except Exception as error:
            raise errors[0] if errors else error from None
        return ("".join(events) if request.get("stream") else whole).encode()

    def for_provider(self, given: list[Json]) -> list[Json]:
        """Many servers take only one system message, and only at the start."""
        messages = [self._message(each) for each in given]
        opening = [each["content"] for each in takewhile(lambda each: each["role"] == "system", messages)]
        rest = [each | {"role": "user"} if each["role"] == "system" else each for each in messages[len(opening) :]]
        if not rest:
            raise ValueError("there is no message to answer")
        return [{"role": "system", "content": "\n\n".join(opening)}, *rest] if opening else rest

    def _message(self, given: Json) -> Json:
        role, content, real = given["role"].replace("developer", "system"), given.get("content") or "", self._real_ids
        if role not in ("system", "user", "assistant", "tool"):
            raise ValueError(f"there is no role {role!r}")
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        functions = [(real.get(call["id"], call["id"]), call["function"]) for call in given.get("tool_calls") or ()]
        calls = tuple(ToolCall(call_id, each["name"], each["arguments"] or "") for call_id, each in functions)
        answered = real.get(given["tool_call_id"], given["tool_call_id"]) if role == "tool" else None
        message = worded(Message(role, text, calls, answered), self._carried)
        if role == "assistant" and not calls:
            return message | self._carried.get(text.strip(), {})
        if not isinstance(content, str) and any("image_url" in part for part in content):
            return message | {"content": content if self._passes_options else text or "[image_url]"}
        return message

    def _for_agent(self, saved: Call, protocol: str) -> Json:
        reply, usage = saved.reply or Reply(""), saved.usage
        if reply == Reply("", exhausted=True) and not usage.completion_tokens:
            raise OverflowError
        self._carried[reply.tool_calls[0].id if reply.tool_calls else reply.text.strip()] = saved.carried
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
        for call in reply.tool_calls:
            # Gemini's ids hold a long signature, which agents and other protocols would cut or respell.
            is_plain = re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII)
            call_id = call.id if is_plain else f"call_{hashlib.sha256(call.id.encode()).hexdigest()[:24]}"
            self._real_ids[call_id] = call.id
            # In Messages a tool's input is an object. A broken one goes empty, so that the agent refuses it.
            is_broken = protocol == "messages" and json_object(call.arguments) is None
            function = {"name": call.name, "arguments": "{}" if is_broken else call.arguments}
            message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        finish = "length" if reply.exhausted else "tool_calls" if reply.tool_calls else "stop"
        counts = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": counts}


def _messages(request: Json, name: str) -> tuple[str, list[str]]:
    """Each of these three gives a response whole, and as events."""
    from litellm.llms.anthropic.messages.native.fake_stream_iterator import FakeAnthropicMessagesStreamIterator

    arguments = _only(request, "messages", "system", "tools", "tool_choice", "stop_sequences", "output_config")
    message = _with_provider().anthropic.messages.create(model=_MODEL, drop_params=True, max_tokens=1, **arguments)
    message["model"] = name
    return json.dumps(message), [event.decode() for event in FakeAnthropicMessagesStreamIterator(message)]


def _responses(request: Json, name: str) -> tuple[str, list[str]]:
    from litellm.responses.streaming_iterator import build_synthetic_response_events

    if request.get("previous_response_id") or request.get("conversation"):
        raise ValueError("a translated request must hold the whole conversation")
    arguments = _only(request, "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text")
    response = _with_provider().responses(model=_MODEL, drop_params=True, **arguments)
    response.model = name
    events = map(_json, build_synthetic_response_events(transformed=response, logging_obj=None, chunk_size=2**30))
    return _json(response), [f"event: {json.loads(text)['type']}\ndata: {text}\n\n" for text in events]


def _chat(request: Json, name: str) -> tuple[str, list[str]]:
    """In the older form, tools are `functions`, and their calls have no ids."""
    from litellm.llms.base_llm.base_model_iterator import convert_model_response_to_streaming

    messages, older = list(request["messages"]), request.get("functions") or ()
    for at, message in enumerate(messages):
        if call := message.get("function_call"):
            messages[at] = message | {"tool_calls": [{"id": f"call_{at}", "function": call}]}
        elif message["role"] == "function":
            messages[at] = message | {"role": "tool", "tool_call_id": f"call_{at - 1}"}
    tools = request.get("tools") or [{"type": "function", "function": function} for function in older]
    answer = _complete.get()(request | {"messages": messages, "tools": tools})
    (choice,) = answer["choices"]
    if older and (calls := choice["message"].pop("tool_calls", None)):
        choice["message"]["function_call"], choice["finish_reason"] = calls[0]["function"], "function_call"
    response = load_litellm().ModelResponse(model=name, **answer)
    return _json(response), [f"data: {_json(convert_model_response_to_streaming(response))}\n\ndata: [DONE]\n\n"]


def _json(value: Any) -> str:
    return str(value.model_dump_json(exclude_none=True, warnings=False))


def _only(fields: Json, *names: str) -> Json:
    """Those that are set. litellm would take any other field of a request for an option of its own."""
    return {name: fields[name] for name in names if fields.get(name) not in (None, [])}


@functools.cache
def _with_provider() -> Any:
    """litellm translates a request for any provider that speaks only chat, so `_complete` poses as one."""
    litellm = load_litellm()

    def completion(*, messages: list[Json], optional_params: Json, **_: Any) -> Any:
        return litellm.ModelResponse(model=_MODEL, **_complete.get()({**optional_params, "messages": messages}))

    handler = litellm.CustomLLM()
    handler.completion = completion
    litellm.custom_provider_map.append({"provider": _PROVIDER, "custom_handler": handler})
    litellm.utils.custom_llm_setup()
    # Nobody reads this price, but at each call litellm would search its whole table for one.
    price = {"input_cost_per_token": 1e-9, "output_cost_per_token": 1e-9}
    litellm.register_model({_MODEL: {"litellm_provider": _PROVIDER, "mode": "chat", **price}})
    return litellm
