"""Calls to a provider that speaks the agent's protocol."""

import json

import httpx
import pytest
from gateway_rig import HELLO, PATHS, post, saying
from hypothesis import given
from hypothesis import strategies as st

from loopback import Answer, Drip, Raw, Refusal, in_turn
from loopback_protocols import PROTOCOLS, Chat, Messages, Responses
from polyglot_harness.errors import ExerciseError
from polyglot_harness.models import model as live
from polyglot_harness.models.gateway import forwarding
from polyglot_harness.models.gateway.forwarding import ResponseReader
from polyglot_harness.records import Failure
from polyglot_harness.runs.logbook import Kind, read_events

KEY = "sk-the-real-key-0123456789"
MODELS = dict(zip(PATHS, ("openai/local", "openai/responses/local", "anthropic/local"), strict=True))
PICTURE = "data:image/png;base64,AAAA"
# What the last release dropped or changed.
OWN_FIELDS = {
    "chat/completions": {
        "messages": [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]},
            {"role": "assistant", "content": "Seen.", "reasoning_details": [{"type": "reasoning.encrypted"}]},
            *HELLO,
        ],
        "tools": [{"type": "function", "function": {"name": "read", "strict": False, "parameters": {}}}],
        "functions": [{"name": "older", "parameters": {}}],
        "temperature": 0.7,
        "stream_options": {"include_usage": True},
    },
    "responses": {
        "input": [{"role": "assistant", "phase": "commentary", "content": "Hm."}, *HELLO],
        "tools": [{"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "definition": "start: x"}}],
        "reasoning": {"effort": "high", "summary": "auto"},
        "text": {"verbosity": "low"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "session",
    },
    "messages": {
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": {"type": "base64", "data": "AAAA"}}]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "signed"}]},
            *HELLO,
        ],
        "thinking": {"type": "adaptive"},
        "max_tokens": 32000,
    },
}
every_protocol = pytest.mark.parametrize("path", PATHS)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(live, "FIRST_WAIT", 0.01)


@every_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_only_the_key_and_the_models_name_change(open_gateway, monkeypatch, path, stream):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    answer = Answer("Yes.", "Hm.", tool_calls=(("read", {"path": "é"}),), prompt_tokens=50, cached_tokens=20)
    gateway, upstream = open_gateway(in_turn(answer), MODELS[path], input_price=1e6, output_price=0)
    request = OWN_FIELDS[path] | {"model": "better", "stream": stream}
    assert post(gateway, f"{path}?beta=true", request, headers={"anthropic-beta": "new"}).status_code == 200
    assert upstream.requests == [request | {"model": "local"}]
    assert upstream.headers[0]["anthropic-beta"] == "new"
    assert (KEY in str(upstream.headers), gateway.token in str(upstream.headers)) == (True, False)
    usage = gateway.log.usage
    assert (usage.prompt_tokens, usage.cached_tokens, usage.cost) == (50, 20, 50)
    assert (usage.completion_tokens, usage.translated_calls) == (upstream.completion_tokens, 0)
    assert gateway.log.details["tools"] == {"read": 1}


def test_a_stream_arrives_byte_for_byte_also_when_it_is_used_again(open_gateway):
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "signature": "s"}]}, {"content": "é"}]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    body = (
        ": waiting\r\n\r\n" + "".join(f"data: {json.dumps(each)}\r\n\r\n" for each in chunks) + "data: [DONE]\r\n\r\n"
    )
    for calls in (1, 0):
        gateway, upstream = open_gateway(in_turn(Raw(body, content_type="text/event-stream")), folder="same")
        assert post(gateway, "chat/completions", {"messages": HELLO, "stream": True}).text == body
        assert len(upstream.requests) == calls


@every_protocol
def test_the_first_event_comes_before_the_provider_has_sent_its_last(open_gateway, path):
    gateway, upstream = open_gateway(in_turn(Answer("word " * 200, seconds=3600)), MODELS[path])
    where = {"url": f"{gateway.url}/v1/{path}", "headers": {"x-api-key": gateway.token}, "timeout": 60}
    with httpx.stream("POST", json=saying(path, stream=True), **where) as response:
        assert next(line for line in response.iter_lines() if line.startswith("data: {"))
        assert gateway.log.usage.agent_calls == 0
        upstream.closed.set()


@pytest.mark.parametrize(
    ("path", "model", "settings", "changed"),
    [
        (
            "chat/completions",
            "openai/local",
            {"temperature": 0.0, "max_tokens": 9},
            {"temperature": 0, "max_tokens": 9},
        ),
        ("chat/completions", "openai/local", {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
        (
            "chat/completions",
            "openai/local",
            {"extra_params": {"top_k": 3, "extra_body": {"a": 1}}},
            {"top_k": 3, "a": 1},
        ),
        (
            "responses",
            "openai/gpt-5.5",
            {"reasoning_effort": "low", "max_tokens": 9},
            {"reasoning": {"effort": "low", "summary": "auto"}, "max_output_tokens": 9},
        ),
        (
            "messages",
            "anthropic/claude-sonnet-4-5",
            {"thinking_tokens": 2048},
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
    ],
)
def test_what_the_user_set_wins(open_gateway, path, model, settings, changed):
    gateway, upstream = open_gateway(in_turn("Yes."), model, **settings)
    post(gateway, path, OWN_FIELDS[path])
    assert upstream.requests == [OWN_FIELDS[path] | changed | {"model": model.partition("/")[2]}]


def test_tokens_are_counted_for_an_agent_that_does_not_ask_for_them(open_gateway):
    gateway, _ = open_gateway(in_turn(Answer("Yes.", completion_tokens=900)))
    assert "usage" not in post(gateway, "chat/completions", {"messages": HELLO, "stream": True}).text
    assert (gateway.log.usage.completion_tokens, gateway.log.usage.estimated_calls) == (900, 0)


@every_protocol
def test_an_outage_is_hidden_from_the_agent(open_gateway, path):
    gateway, upstream = open_gateway(in_turn(Refusal(429), Raw("<html>"), Refusal(529), "Yes."), MODELS[path])
    assert "Yes." in post(gateway, path, saying(path, stream=True)).text
    assert (len(upstream.requests), gateway.log.usage.provider_errors, gateway.handler.ending) == (4, 3, None)


@every_protocol
@pytest.mark.parametrize("break_by", ["drop", "end", "error"])
def test_a_stream_that_breaks_ends_in_an_error_is_charged_and_is_never_used_again(open_gateway, path, break_by):
    broken = Answer("word " * 40, breaks="midway", break_by=break_by)
    gateway, upstream = open_gateway(in_turn(broken, "Whole."), MODELS[path])
    assert '"error"' in post(gateway, path, saying(path, stream=True)).text.strip().rpartition("\n")[2]
    assert isinstance(gateway.handler.ending, ExerciseError)
    assert (len(upstream.requests), gateway.log.usage.estimated_calls) == (1, 1)
    assert "Whole." in post(gateway, path, saying(path, stream=True)).text
    assert gateway.handler.ending is None


def test_the_agent_gets_the_providers_own_refusal_and_may_mend_its_request(open_gateway):
    gateway, _ = open_gateway(in_turn(Refusal(400, "Unknown field: foo"), "Yes."), "anthropic/local")
    refused = post(gateway, "messages", {"messages": HELLO, "foo": 1})
    assert (refused.status_code, refused.json()["error"]["message"]) == (400, "Unknown field: foo")
    assert "Unknown field" in str(gateway.handler.ending)
    assert (post(gateway, "messages", {"messages": HELLO}).status_code, gateway.handler.ending) == (200, None)


@pytest.mark.parametrize(
    ("response", "failure"),
    [
        (Refusal(400, "prompt is too long: 9 tokens > 8 maximum"), Failure.CONTEXT_EXHAUSTED),
        (Answer("cut", finish="length"), Failure.CONTEXT_EXHAUSTED),
        (Refusal(500, "Failed to parse tool call arguments"), Failure.MALFORMED),
    ],
)
def test_the_models_own_failures_are_not_retried(open_gateway, response, failure):
    gateway, upstream = open_gateway(in_turn(response), "anthropic/local")
    assert post(gateway, "messages", {"messages": HELLO}).status_code == getattr(response, "status", 200)
    assert (gateway.handler.ending, len(upstream.requests)) == (failure, 1)


def test_an_empty_response_is_a_reply_only_after_a_tools_result(open_gateway):
    gateway, upstream = open_gateway(in_turn(*[Answer("", completion_tokens=0)] * 2, "Yes."))
    post(gateway, "chat/completions", {"messages": [*HELLO, {"role": "tool", "tool_call_id": "1", "content": "ok"}]})
    assert "Yes." in post(gateway, "chat/completions", {"messages": HELLO}).text
    assert (len(upstream.requests), gateway.log.usage.provider_errors) == (3, 1)


def test_an_overflow_is_known_as_one_and_shows_no_key(open_gateway, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    gateway, _ = open_gateway(in_turn(Refusal(400, f"{KEY}: maximum context length is 8192")))
    assert KEY not in post(gateway, "chat/completions", {"messages": HELLO}).text
    assert ("overflow" in str(gateway.log.details), "'cut'" in str(gateway.log.details)) == (True, False)


def test_a_server_that_only_drips_is_given_up_on(open_gateway):
    gateway, _ = open_gateway(in_turn(Drip(), "Yes."), request_timeout=1.5)
    assert "Yes." in post(gateway, "chat/completions", {"messages": HELLO}).text
    assert "silent" in str(read_events(gateway.log.folder))


def test_a_response_past_the_limit_is_ended(open_gateway, monkeypatch):
    monkeypatch.setattr(forwarding, "LARGEST_RESPONSE", 2**20)
    gateway, _ = open_gateway(in_turn("x" * 2**21))
    assert post(gateway, "chat/completions", {"messages": HELLO}).status_code == 502
    assert "larger than 1 MB" in str(gateway.handler.ending)


def test_a_count_of_tokens_is_passed_through_and_costs_nothing(open_gateway, monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "/count_tokens", Messages)
    gateway, upstream = open_gateway(in_turn(Raw('{"input_tokens": 9}')), "anthropic/local")
    assert post(gateway, "messages/count_tokens", {"messages": HELLO}).json() == {"input_tokens": 9}
    assert (upstream.paths, gateway.log.usage.agent_calls) == (["/v1/messages/count_tokens"], 0)


def test_a_compatible_server_without_responses_is_asked_in_chat(open_gateway):
    gateway, upstream = open_gateway(lambda request: Refusal(404) if "input" in request else "Yes.")
    for text in ("One.", "Two."):
        assert "Yes." in post(gateway, "responses", {"input": text}).text
    assert upstream.paths == ["/responses", "/chat/completions", "/chat/completions"]
    assert (gateway.log.usage.translated_calls, gateway.log.usage.provider_errors) == (2, 0)


def step(today, output, note="Wait 1.5s.", session="a"):
    user = {"id": session, "role": "user", "content": f"<current_date>{today}</current_date> {note}"}
    result = {"id": session, "type": "function_call_output", "call_id": "1", "output": output}
    return {"input": [user, result], "prompt_cache_key": session}


@pytest.mark.parametrize("model", ["openai/local", "hosted_vllm/local"])
@pytest.mark.parametrize(
    ("later", "calls"),
    [
        (step("2031-01-01", "Chunk ID: ff\nWall time: 1.2 seconds\n1 passed in 10.31s", session="b"), 0),
        (step("2030-12-31", "Chunk ID: 0a\nWall time: 0.1 seconds\n2 passed in 0.02s"), 1),
        (step("2030-12-31", "Chunk ID: 0a\nWall time: 0.1 seconds\n1 passed in 0.02s", note="Wait 2.5s."), 1),
    ],
)
def test_a_reply_is_used_again_until_the_conversation_really_differs(open_gateway, model, later, calls):
    first, _ = open_gateway(in_turn("Saved."), model, folder="same")
    post(first, "responses", step("2030-12-31", "Chunk ID: 0a\nWall time: 0.1 seconds\n1 passed in 0.02s"))
    second, upstream = open_gateway(in_turn("New."), model, folder="same")
    assert ["Saved.", "New."][calls] in post(second, "responses", later).text
    assert len(upstream.requests) == calls


@pytest.mark.parametrize(("reply", "calls"), [("Good.", 0), (f"Go on, a{'1' * 16}.", 1)])
def test_a_reply_that_uses_a_name_of_its_own_session_is_not_used_again(open_gateway, reply, calls):
    for digit in "12":
        gateway, upstream = open_gateway(in_turn(reply), folder="same")
        post(gateway, "responses", step("2030-12-31", f"agentId: a{digit * 16} duration_ms: {digit}"))
    assert len(upstream.requests) == calls


def test_an_agent_that_keeps_only_its_last_messages_has_each_stored_once(open_gateway):
    gateway, _ = open_gateway(in_turn("Next."))
    messages = []
    with httpx.Client(headers={"x-api-key": gateway.token}) as client:
        for number in range(60):
            messages += [
                {"role": "assistant", "content": "Next."},
                {"role": "user", "content": f"{number // 2:<2000}."},
            ]
            client.post(f"{gateway.url}/v1/chat/completions", json={"messages": messages[-20:]}, timeout=60)
    assert [event.kind for event in read_events(gateway.log.folder)] == [Kind.MESSAGE, Kind.REPLY] * 60
    assert sum(path.stat().st_size for path in gateway.log.folder.iterdir()) < 3 * 60 * 2000


@given(
    st.sampled_from([Chat, Responses, Messages]),
    st.text(),
    st.text(),
    st.lists(st.tuples(st.sampled_from(["read", "write"]), st.dictionaries(st.text(), st.integers())), max_size=3),
    st.integers(1, 20),
)
def test_a_stream_reads_as_the_whole_response_does(protocol, text, reasoning, calls, size):
    wording = protocol({"model": "any"}, Answer(text, reasoning, tool_calls=tuple(calls), chunk_size=size), 1, 1)
    for documents in ([wording.body()], [event for part in wording.events() for event in part if event != "[DONE]"]):
        reader = ResponseReader()
        for document in documents:
            reader.take(document)
        reply = reader.reply()
        assert (reply.text, reply.reasoning, bool(reader.finish)) == (text, reasoning, True)
        assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == calls
