"""The gateway, called by OpenAI's own client and by litellm's Anthropic one, with a loopback model behind it."""

import json
import threading
import time

import httpx
import openai
import pytest
from gateway_rig import HELLO, PATHS, post, saying
from hypothesis import given, settings
from hypothesis import strategies as st

from loopback import Answer, LoopbackModel, Raw, Refusal, in_turn
from polyglot_harness.control import Control
from polyglot_harness.errors import Interrupted
from polyglot_harness.models.gateway import server
from polyglot_harness.models.litellm import load_litellm
from polyglot_harness.models.litellm.protocols import Translator

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
CALL = Answer("Let me look.", "Hm.", tool_calls=(("read", {"path": "é.py"}),), prompt_tokens=50, completion_tokens=7)
COUNTS = {"include_usage": True}
UPSTREAMS = ("openai/local", "openai/responses/local", "anthropic/claude-local", "ollama_chat/local")


CHAT_ONLY, NO_CHAT = "hosted_vllm/local", "ollama_chat/local"


def client_of(gateway):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=gateway.token, max_retries=0)


def by_chat(gateway, stream):
    """Answer one tool call. Return that call, the first response's tokens and the last text."""
    completions = client_of(gateway).chat.completions
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]

    def ask(messages):
        if not stream:
            return completions.create(model="any", messages=messages, tools=tools)
        with completions.stream(model="any", messages=messages, tools=tools, stream_options=COUNTS) as events:
            return events.get_final_completion()

    first = ask(HELLO)
    (call,) = (message := first.choices[0].message).tool_calls
    last = ask([*HELLO, message.model_dump(), {"role": "tool", "tool_call_id": call.id, "content": "the file"}])
    tokens = first.usage.prompt_tokens, first.usage.completion_tokens
    return call.function.name, call.function.arguments, tokens, last.choices[0].message.content


def by_responses(gateway, stream):
    responses = client_of(gateway).responses
    tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]

    def ask(items):
        if not stream:
            return responses.create(model="any", input=items, tools=tools)
        if gateway.handler.endpoint("main", "responses"):  # the loopback model sends fewer events than the helper needs
            return list(responses.create(model="any", input=items, tools=tools, stream=True))[-1].response
        with responses.stream(model="any", input=items, tools=tools) as events:
            return events.get_final_response()

    first = ask(HELLO)
    call, said = first.output[-1], [item.model_dump(exclude_none=True, warnings=False) for item in first.output]
    last = ask([*HELLO, *said, {"type": "function_call_output", "call_id": call.call_id, "output": "the file"}])
    return call.name, call.arguments, (first.usage.input_tokens, first.usage.output_tokens), last.output_text


def by_messages(gateway, stream):
    litellm = load_litellm()
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
    where = {"api_base": gateway.url, "api_key": gateway.token}

    def ask(messages):
        response = litellm.completion("anthropic/any", messages, tools=tools, stream=stream, **where)
        return litellm.stream_chunk_builder(list(response)) if stream else response

    first = ask(HELLO)
    (call,) = (message := first.choices[0].message).tool_calls
    last = ask([*HELLO, message.model_dump(), {"role": "tool", "tool_call_id": call.id, "content": "the file"}])
    tokens = first.usage.prompt_tokens, first.usage.completion_tokens
    return call.function.name, call.function.arguments, tokens, last.choices[0].message.content


@pytest.mark.parametrize("model", UPSTREAMS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("converse", [by_chat, by_responses, by_messages])
def test_any_protocol_reaches_any_provider(open_gateway, converse, stream, model):
    gateway, upstream = open_gateway(in_turn(CALL, "Done."), model)
    name, arguments, tokens, text = converse(gateway, stream)
    assert (name, json.loads(arguments), tokens, text) == ("read", {"path": "é.py"}, (50, 7), "Done.")
    assert "the file" in json.dumps(upstream.requests[1])
    assert "read" in json.dumps(upstream.requests[1]["tools"])


@pytest.mark.parametrize("converse", [by_chat, by_responses])
def test_claude_gets_its_thinking_back_and_marks_for_its_cache(open_gateway, converse):
    gateway, upstream = open_gateway(in_turn(CALL, "Done."), "anthropic/claude-local")
    converse(gateway, False)
    _, said, result = upstream.requests[1]["messages"]
    assert [block["type"] for block in said["content"]] == ["thinking", "text", "tool_use"]
    assert "cache_control" in json.dumps(result)


@pytest.mark.parametrize("converse", [by_responses, by_messages])
def test_a_provider_gets_its_own_id_back_however_odd(open_gateway, converse):
    odd = "functions.read:0" + "a+/=" * 50
    call = {"id": odd, "type": "function", "function": {"name": "read", "arguments": "{}"}}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}
    body = {"id": "1", "choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 10}}
    gateway, upstream = open_gateway(in_turn(Raw(json.dumps(body)), "Done."), CHAT_ONLY)
    converse(gateway, True)
    _, said, result = upstream.requests[1]["messages"]
    assert said["tool_calls"][0]["id"] == result["tool_call_id"] == odd


@pytest.mark.parametrize("arguments", ['{"path": "cut sh', "[1]", "no JSON", ""])
@pytest.mark.parametrize("converse", [by_chat, by_responses, by_messages])
def test_a_models_broken_arguments_are_left_for_the_agent_to_refuse(open_gateway, converse, arguments):
    gateway, _ = open_gateway(in_turn(Answer(tool_calls=(("read", arguments),)), "Done."), CHAT_ONLY)
    name, given, _, text = converse(gateway, True)
    assert (name, text, gateway.handler.ending) == ("read", "Done.", None)
    assert given in (arguments, "{}")  # never a guess at the rest


def test_parallel_calls_stay_one_message(open_gateway):
    gateway, upstream = open_gateway(in_turn("Done."), CHAT_ONLY)
    calls = [{"type": "function_call", "call_id": name, "name": "read", "arguments": "{}"} for name in "ab"]
    outputs = [{"type": "function_call_output", "call_id": name, "output": name} for name in "ab"]
    post(gateway, "responses", {"input": [*HELLO, {"role": "assistant", "content": "Both."}, *calls, *outputs]})
    shape = [(message["role"], len(message.get("tool_calls", ()))) for message in upstream.requests[0]["messages"]]
    assert shape == [("user", 0), ("assistant", 2), ("tool", 0), ("tool", 0)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("converse", [by_chat, by_responses, by_messages])
def test_clients_skip_the_heartbeats_of_a_slow_call(open_gateway, monkeypatch, converse, stream):
    monkeypatch.setattr(server, "HEARTBEAT_SECONDS", 0.001)
    gateway, _ = open_gateway(in_turn(CALL, "Done."))
    assert converse(gateway, stream)[-1] == "Done."


def test_a_slow_call_is_never_silent(open_gateway, monkeypatch):
    monkeypatch.setattr(server, "HEARTBEAT_SECONDS", 0.01)
    heard = threading.Event()
    gateway, _ = open_gateway(lambda request: "Heard." if heard.wait(60) else "Unheard.")
    url, headers = f"http://127.0.0.1:{gateway.port}/v1/chat/completions", {"x-api-key": gateway.token}
    with httpx.stream("POST", url, json={"messages": HELLO, "stream": True}, headers=headers, timeout=60) as response:
        lines = response.iter_lines()
        assert next(lines).startswith(":")
        heard.set()
        assert "Heard." in "".join(lines)


def test_an_agent_that_hangs_up_and_asks_again_pays_once(open_gateway):
    release = threading.Event()
    gateway, upstream = open_gateway(lambda request: release.wait(60) and "At last.")
    with pytest.raises(httpx.ReadTimeout):
        post(gateway, "chat/completions", {"messages": HELLO}, timeout=httpx.Timeout(60, read=0.5))
    time.sleep(0.5)
    release.set()
    assert "At last." in post(gateway, "chat/completions", {"messages": HELLO}).text
    assert (len(upstream.requests), gateway.settle()) == (1, 0)
    post(gateway, "chat/completions", {"messages": HELLO})
    assert len(upstream.requests) == 2


def test_a_token_is_good_for_one_exercise(open_gateway):
    (gateway, upstream), (other, _) = open_gateway(in_turn("Yes.")), open_gateway(in_turn("Yes."))
    for token in (other.token, "", gateway.token[:-1]):
        for path in ("chat/completions", "responses", "messages", "models"):
            assert post(gateway, path, {"messages": HELLO}, token).status_code == 401
    assert upstream.requests == []
    assert post(gateway, "chat/completions", {"messages": HELLO}).status_code == 200


@pytest.mark.parametrize("model", ["openrouter/local", CHAT_ONLY])
@pytest.mark.parametrize("path", PATHS)
def test_an_agent_chooses_neither_the_model_nor_what_the_provider_fetches(open_gateway, path, model):
    gateway, upstream = open_gateway(in_turn("Yes."), model)
    with LoopbackModel(in_turn("unused")) as elsewhere:
        picture, search = {
            "chat/completions": ({"type": "image_url", "image_url": {"url": elsewhere.url}}, {"type": "web_search"}),
            "responses": ({"type": "input_image", "image_url": elsewhere.url}, {"type": "web_search"}),
            "messages": (
                {"type": "image", "source": {"type": "url", "url": elsewhere.url}},
                {"type": "web_search_20250305", "name": "web_search"},
            ),
        }[path]
        added = [{"type": "additional_tools", "role": "developer", "tools": [search]}] * (path == "responses")
        request = saying(path, [*added, {"role": "user", "content": [picture]}], tools=[search], web_search_options={})
        options = {"model": "better", "models": ["better"], "mcp_servers": [{"url": elsewhere.url}], "api_base": "x"}
        assert post(gateway, path, request | options).status_code == 200
    (sent,) = map(json.dumps, upstream.requests)
    assert [word for word in ("better", "web_search", elsewhere.url) if word in sent] == elsewhere.paths == []


@pytest.mark.parametrize("path", ["responses", "messages"])
def test_images_effort_and_optional_arguments_survive_translation(open_gateway, path):
    gateway, upstream = open_gateway(in_turn("Yes."), CHAT_ONLY)
    picture, more = {
        "responses": (
            {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
            {"reasoning": {"effort": "low"}, "tools": [{"type": "function", "name": "read", "strict": False}]},
        ),
        "messages": (
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
            {"output_config": {"effort": "low"}, "tools": [{"name": "read", "input_schema": SCHEMA, "strict": False}]},
        ),
    }[path]
    post(gateway, path, saying(path, [{"role": "user", "content": [picture]}], **more))
    (request,) = upstream.requests
    assert request["messages"][0]["content"][0]["image_url"]["url"] == "data:image/png;base64,AAAA"
    assert (request["reasoning_effort"], gateway.log.usage.translated_calls) == ("low", 1)


def test_a_tool_that_is_not_strict_stays_so(open_gateway):
    gateway, upstream = open_gateway(in_turn("Yes."), "openai/responses/local")
    tool = {"type": "function", "function": {"name": "read", "parameters": SCHEMA, "strict": False}}
    post(gateway, "chat/completions", {"messages": HELLO, "tools": [tool]})
    assert upstream.requests[0]["tools"][0]["strict"] is False


def test_tools_in_the_older_form_are_translated(open_gateway):
    gateway, upstream = open_gateway(in_turn(CALL, "Done."), "anthropic/claude-local")
    request = {"messages": HELLO, "functions": [{"name": "read", "parameters": SCHEMA}]}
    said = post(gateway, "chat/completions", request).json()["choices"][0]["message"]
    assert said["function_call"]["name"] == upstream.requests[0]["tools"][0]["name"] == "read"
    result = {"role": "function", "name": "read", "content": "the file"}
    assert "Done." in post(gateway, "chat/completions", request | {"messages": [*HELLO, said, result]}).text
    assert upstream.requests[1]["messages"][2]["content"][0]["type"] == "tool_result"


def test_reasoning_goes_back_also_with_a_reply_that_called_no_tool(open_gateway):
    gateway, upstream = open_gateway(in_turn(Answer("Yes.", "Hm.")), "anthropic/claude-local")
    for messages in (HELLO, [*HELLO, {"role": "assistant", "content": "Yes."}, *HELLO]):
        post(gateway, "responses", {"input": messages})
    assert upstream.requests[1]["messages"][1]["content"][0]["signature"] == "signed"


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages"])
def test_an_overflow_is_told_in_words_that_agents_know(open_gateway, monkeypatch, path, late):
    monkeypatch.setattr(server, "HEARTBEAT_SECONDS", 0.001 if late else 60)
    gateway, _ = open_gateway(
        in_turn(Refusal(400, "maximum context length is 8192", "context_length_exceeded")), NO_CHAT
    )
    response = post(gateway, path, {"input" if path == "responses" else "messages": HELLO, "stream": True})
    assert response.status_code == (200 if late else 400)
    assert "context_length_exceeded" in response.text
    assert "prompt is too long" in response.text
    assert gateway.handler.stop is None


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("chat/completions", b"{", 400, "not a JSON object"),
        ("chat/completions", b"[" * 100_000, 400, "not a JSON object"),
        ("chat/completions", {}, 400, "lacks 'messages'"),
        ("chat/completions", {"messages": [{"role": "king"}]}, 400, "no role 'king'"),
        ("responses", {"input": "Hi.", "previous_response_id": "resp_1"}, 400, "whole conversation"),
        ("messages", b" " * (server.LARGEST_REQUEST + 1), 413, "size"),
        ("embeddings", {}, 404, "/v1/responses"),
    ],
    ids=range(7),
)
def test_a_bad_call_is_refused_with_its_cause_and_costs_nothing(open_gateway, path, body, status, cause):
    gateway, upstream = open_gateway(in_turn("unused"), NO_CHAT)
    response = post(gateway, path, body)
    assert (response.status_code, upstream.requests) == (status, [])
    assert cause in response.text


@settings(max_examples=100)
@given(st.lists(st.tuples(st.sampled_from(["system", "developer", "user", "assistant"]), st.text(min_size=1))))
def test_only_the_first_message_is_a_system_one_and_no_text_is_lost(pairs):
    pairs = [*pairs, ("user", "Go on.")]
    messages = Translator("any", True).for_provider([{"role": role, "content": text} for role, text in pairs])
    assert "system" not in [message["role"] for message in messages[1:]]
    assert "\n\n".join(message["content"] for message in messages) == "\n\n".join(text for _, text in pairs)


@pytest.mark.parametrize("model", ["openai/local", NO_CHAT])
def test_an_interrupt_abandons_a_call(open_gateway, model):
    control = Control()
    gateway, upstream = open_gateway(
        lambda _: control.interrupt() or (upstream.closed.wait() and "Late."), model, control=control
    )
    assert "stopped" in post(gateway, "chat/completions", {"messages": HELLO}).text
    assert isinstance(gateway.handler.stop, Interrupted)
