"""Each row of the fault table, and the retries, through litellm."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_rig import ANTHROPIC, GEMINI, OLLAMA, OPENAI, Invocation, configured, eventually

from loopback import Answer, Drip, Drop, LoopbackModel, Raw, Refusal, in_turn, text_of
from polyglot_harness.errors import ExerciseError, Interrupted, RunStopped
from polyglot_harness.models import faults
from polyglot_harness.models.model import PROBE
from polyglot_harness.records import Message, Reply, ToolCall

on_both_routes = pytest.mark.parametrize("name", [OPENAI, ANTHROPIC])
GEMINI_LIMIT = "You exceeded your current quota, please check your plan. Please retry in 3.5s."
DASHSCOPE_LIMIT = "You exceeded your current quota. For details, see: https://example.com/error-code#token-limit"
VLLM_OVERFLOW = (
    "This model's maximum context length is {} tokens. "
    "However, you requested {} tokens ({} in the messages, {} in the completion)."
)


def invocation(tmp_path, server, name=OPENAI, flags=None, **limits):
    return Invocation(tmp_path, configured(name, api_base=server.url, **flags or {}), **limits)


@on_both_routes
@pytest.mark.parametrize(
    "fault",
    [
        *(Refusal(status) for status in (408, 429, 500, 502, 503, 504, 529)),
        Refusal(429, GEMINI_LIMIT),
        Refusal(429, DASHSCOPE_LIMIT, "insufficient_quota"),
        Refusal(429, "Allocated quota exceeded, please increase your quota limit.", "insufficient_quota"),
        Refusal(503, "invalid_request_error: prompt is too long to schedule"),
        Drop(),
        Raw("<html>Sign in</html>", content_type="text/html"),
        Raw("<html>Bad gateway</html>", 502, "text/html"),
        Raw('{"choices": []}'),
        Raw('{"error": {"message": "Upstream failed"}}'),
        Raw('{"choices": [{"message": '),
        Answer(None, usage=False),
        Answer("", prompt_tokens=100, completion_tokens=0),
    ],
    ids=lambda fault: str(getattr(fault, "status", type(fault).__name__)),
)
def test_a_providers_fault_is_retried_and_counted_apart(tmp_path, name, fault):
    with LoopbackModel(in_turn(fault, "Hi")) as server:
        ask = invocation(tmp_path, server, name).open()
        assert ask() == Reply("Hi")
    assert len(server.requests) == 2
    assert (ask.log.usage.provider_errors, ask.log.usage.num_error_outputs) == (1, 0)
    assert ask.log.usage.completion_tokens == server.completion_tokens
    assert ask.log.usage.retry_seconds > 0


@pytest.mark.parametrize("finish", ["error", "abort", "insufficient_system_resource"])
def test_a_reply_broken_off_is_retried_and_its_tokens_count(tmp_path, finish):
    with LoopbackModel(in_turn(Answer("Half a rep", finish=finish), "Hi")) as server:
        ask = invocation(tmp_path, server).open()
        assert ask() == Reply("Hi")
    assert (ask.log.usage.provider_errors, ask.log.usage.completion_tokens) == (1, server.completion_tokens)


@on_both_routes
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Refusal(401), "key is refused"),
        (Refusal(400, "API key not valid. Please pass a valid API key."), "key is refused"),
        (Refusal(402), "no credit"),
        (Refusal(429, code="insufficient_quota"), "no credit"),
        (Refusal(400, "Your credit balance is too low to access the API."), "no credit"),
        (Refusal(403), "access is denied"),
        (Refusal(404), "model or the address is unknown"),
        (Refusal(400, "x/y is not a valid model ID"), "model is unknown"),
    ],
)
def test_a_fault_that_every_call_would_meet_stops_the_run(tmp_path, name, fault, cause):
    with LoopbackModel(in_turn(fault, "Hi")) as server:
        run = invocation(tmp_path, server, name)
        for exercise in ("one", "two"):
            with pytest.raises(RunStopped, match=cause):
                run.open(exercise)()
    assert len(server.requests) == 1


@on_both_routes
@pytest.mark.parametrize(
    ("response", "text"),
    [
        (Refusal(400, "prompt is too long: 9000 tokens > 8192 maximum"), ""),
        (Refusal(400, "This model's maximum context length is 8192 tokens."), ""),
        (Refusal(400, "Your input exceeds the context window of this model."), ""),
        (Refusal(400, code="context_length_exceeded"), ""),
        (Answer("Half a rep", finish="length"), "Half a rep"),
        (Answer(None, finish="length", completion_tokens=100), ""),
    ],
)
def test_running_out_of_tokens_is_the_models_failure(tmp_path, name, response, text):
    with LoopbackModel(in_turn(response, "Hi")) as server:
        ask = invocation(tmp_path, server, name, {"input_price": 1, "output_price": 1}).open()
        assert ask() == Reply(text, exhausted=True)
    usage = ask.log.usage
    assert (usage.provider_errors, usage.unpriced_calls, usage.completion_tokens) == (0, 0, server.completion_tokens)


@on_both_routes
@pytest.mark.parametrize(
    "fault",
    [
        Refusal(400),
        Refusal(413),
        Refusal(403, "This model requires moderation. Your input was flagged."),
        Refusal(422),
        Refusal(429, "Request too large for m"),
        Answer("", finish="refusal"),
    ],
)
def test_a_refused_request_errors_only_its_exercise(tmp_path, name, fault):
    with LoopbackModel(in_turn(fault, "Hi")) as server:
        run = invocation(tmp_path, server, name)
        with pytest.raises(ExerciseError):
            run.open("one")()
        assert run.open("two")() == Reply("Hi")
    assert len(server.requests) == 2


@on_both_routes
def test_a_refused_default_temperature_is_left_out_from_then_on(tmp_path, name):
    refusal = Refusal(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    with LoopbackModel(lambda request: refusal if "temperature" in request else "Hi") as server:
        run = invocation(tmp_path, server, name)
        ask = run.open("one")
        assert ask() == run.open("two")() == Reply("Hi")
        assert len(server.requests) == 3
        assert "temperature" not in ask.log.details["parameters"]
        assert run.lines == [f"{name} refuses a temperature of 0, so none is sent."]
        with pytest.raises(RunStopped, match="temperature is refused"):
            invocation(tmp_path, server, name, {"temperature": 0.6}).open("three")()


@on_both_routes
def test_the_time_out_is_a_wall_clock(tmp_path, name):
    with LoopbackModel(lambda request: "Hi" if len(server.requests) > 1 else Drip()) as server:
        ask = invocation(tmp_path, server, name, {"request_timeout": 1.5}).open()
        assert ask() == Reply("Hi")
    assert "--request-timeout" in ask.notes()[0]


def test_a_request_that_always_fails_is_errored_while_others_are_answered(tmp_path):
    with LoopbackModel(lambda request: Refusal(500) if "poison" in text_of(request) else "Hi") as server:
        run = invocation(tmp_path, server)
        ask = run.open("one")
        with pytest.raises(ExerciseError, match=r"failed 12 times.*HTTP 500"):
            ask("poison")
        assert run.open("two")() == Reply("Hi")
        assert [text_of(request) for request in server.requests].count(PROBE) == 3
    assert ask.log.usage.completion_tokens == 3  # the probes are counted


@pytest.mark.parametrize("fault", [Refusal(503), Refusal(429)])
def test_a_general_outage_is_waited_out_with_few_lines(tmp_path, fault):
    with LoopbackModel(in_turn(*[fault] * 30, "Hi")) as server:
        run = invocation(tmp_path, server, outage_limit=24 * 3600)
        ask = run.open()
        assert ask() == Reply("Hi")
    assert ask.log.usage.provider_errors == 30
    assert 1 <= len(run.lines) <= 2
    assert "Trying again in" in run.lines[0]


def test_a_server_that_restarts_is_waited_for(tmp_path):
    with LoopbackModel(in_turn("Hi", *[Drop()] * 15, "Back")) as server:
        ask = invocation(tmp_path, server).open()
        assert [ask("first").text, ask("second").text] == ["Hi", "Back"]


@pytest.mark.parametrize("fault", [Refusal(503), Refusal(429)])
def test_an_outage_beyond_the_limit_stops_the_run(tmp_path, fault):
    with LoopbackModel(in_turn(fault)) as server, pytest.raises(RunStopped, match=r"--outage-limit 0\.2"):
        invocation(tmp_path, server, outage_limit=0.2).open()()


@on_both_routes
def test_an_address_with_no_model_server_is_not_waited_for(tmp_path, name):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(RunStopped, match=f"no model server answers at {url}.*refused"):
            Invocation(tmp_path, configured(name, api_base=url)).open()()
    web_page = Raw("<html>Welcome</html>", content_type="text/html")
    with LoopbackModel(in_turn(web_page)) as server, pytest.raises(RunStopped, match="no model server"):
        invocation(tmp_path, server, name).open()()


@on_both_routes
def test_retry_after_holds_back_every_thread(tmp_path, name):
    arrivals = []
    responses = in_turn(Refusal(429, headers={"Retry-After": "0.5"}), "Hi")
    with LoopbackModel(lambda request: arrivals.append(time.monotonic()) or responses(request)) as server:
        run = invocation(tmp_path, server, name)
        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(lambda exercise: run.open(exercise)(), ["one", "two", "three"]))
    assert replies == [Reply("Hi")] * 3
    assert min(arrivals[1:]) - arrivals[0] >= 0.5


@pytest.mark.parametrize("wait", [lambda: "7200", lambda: formatdate(time.time() + 7200, usegmt=True)])
def test_a_retry_after_beyond_the_outage_limit_stops_the_run(tmp_path, wait):
    refusal = Refusal(429, headers={"Retry-After": wait()})
    with LoopbackModel(in_turn(refusal)) as server, pytest.raises(RunStopped, match=r"asks to wait 7\d\d\d s"):
        invocation(tmp_path, server).open()()


@given(st.text() | st.sampled_from(["nan", "inf", "-5", "Mon, 01 Jan 99999999999 00:00:00 GMT"]))
def test_any_retry_after_gives_a_wait(value):
    assert 0 <= faults._retry_after({"retry-after": value}) < float("inf")


@on_both_routes
def test_an_interrupt_abandons_the_call_and_closes_its_connection(tmp_path, name):
    with LoopbackModel(lambda request: run.control.interrupt() or Drip()) as server:
        run = invocation(tmp_path, server, name)
        with pytest.raises(Interrupted):
            run.open()()
        eventually(lambda: server.hang_ups == 1)


def test_a_stop_lets_a_paid_call_finish(tmp_path):
    with LoopbackModel(lambda request: run.control.stop(RunStopped("Enough.")) or time.sleep(0.3) or "Hi") as server:
        run = invocation(tmp_path, server)
        assert run.open()() == Reply("Hi")


def test_an_error_shows_no_key_and_no_control_characters(tmp_path, monkeypatch):
    key = "made-up-for-this-test-123"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    refusal = Raw(f"Wrong key {key}\n\x1b[2J" + "x" * 5000, 401, "text/plain")
    with LoopbackModel(in_turn(refusal)) as server, pytest.raises(RunStopped) as stop:
        invocation(tmp_path, server).open()()
    assert server.headers[0]["authorization"] == f"Bearer {key}"
    assert "Wrong key [hidden]" in str(stop.value)
    assert str(stop.value).isprintable()
    assert len(str(stop.value)) < 400
    assert not any(key in path.read_text() for path in tmp_path.rglob(".aider*"))


def test_half_a_surrogate_pair_does_not_lose_the_reply(tmp_path):
    body = {"choices": [{"message": {"role": "assistant", "content": "a\ud83db"}, "finish_reason": "stop"}]}
    with LoopbackModel(in_turn(Raw(json.dumps(body)))) as server:
        assert invocation(tmp_path, server).open()("c\ud83d") == Reply("a?b")


@pytest.mark.parametrize(
    ("flags", "message", "named"),
    [
        ({"max_tokens": 4096}, VLLM_OVERFLOW.format(4096, 4796, 700, 4096), "--max-tokens"),
        ({"max_tokens": 99_000}, "max_tokens is too large: 99000. This model supports at most 16384.", "--max-tokens"),
        ({"reasoning_effort": "max"}, "Invalid value for 'reasoning_effort': max", "--reasoning-effort"),
    ],
)
def test_a_request_refused_for_our_settings_stops_the_run_with_the_servers_words(tmp_path, flags, message, named):
    with LoopbackModel(in_turn(Refusal(400, message))) as server, pytest.raises(RunStopped) as stop:
        invocation(tmp_path, server, flags=flags).open()()
    assert named in str(stop.value)
    assert message in str(stop.value)
    assert len(server.requests) == 1


def test_a_conversation_that_outgrows_a_fair_context_is_the_models_failure(tmp_path):
    message = VLLM_OVERFLOW.format(32768, 34096, 30000, 4096)
    with LoopbackModel(in_turn(Refusal(400, message))) as server:
        ask = invocation(tmp_path, server, flags={"max_tokens": 4096}).open()
        assert ask() == Reply("", exhausted=True)
    assert message in ask.notes()[0]


def test_settings_that_were_answered_are_not_blamed(tmp_path):
    with LoopbackModel(in_turn("Hi", Refusal(400, "Bad input near 'max_tokens'"))) as server:
        ask = invocation(tmp_path, server, flags={"max_tokens": 99}).open()
        ask("first")
        with pytest.raises(ExerciseError):
            ask("second")


def test_an_empty_reply_after_a_tools_result_ends_the_turn(tmp_path):
    with LoopbackModel(in_turn(Answer("", completion_tokens=0))) as server:
        ask = invocation(tmp_path, server).open()
        calling = Message("assistant", "", (ToolCall("1", "read", "{}"),))
        assert ask.model([Message("user", "Go"), calling, Message("tool", "ok", tool_call_id="1")]) == Reply("")
    assert ask.log.details["symptoms"] == {"replies": 1}


TOOLS = [{"type": "function", "function": {"name": "write", "parameters": {"type": "object"}}}]
LM_STUDIO = (
    "Trying to keep the first 111490 tokens when context the overflows. However, the model is loaded with context "
    "length of only 32768 tokens, which is not enough."
)


def event_stream(*documents):
    return Raw("".join(f"data: {json.dumps(each)}\n\n" for each in documents), content_type="text/event-stream")


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize(("tokens", "cut"), [(50, True), (49, False)])
def test_a_tool_call_of_exactly_the_limit_is_known_as_cut(tmp_path, streaming, tokens, cut):
    with LoopbackModel(in_turn(Answer(tool_calls=(("write", '{"path": "a'),), completion_tokens=tokens))) as server:
        ask = invocation(tmp_path, server, flags={"max_tokens": 50, "streaming": streaming}).open()
        assert ask.model([Message("user", "Go")], tools=TOOLS).exhausted == cut
    assert ("cut" in ask.log.details["symptoms"]) == cut


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        (OPENAI, Refusal(500, "Failed to parse tool call arguments as JSON: [json.exception.parse_error.101]")),
        (OPENAI, event_stream({"error": {"code": 500, "message": "Failed to parse tool call arguments as JSON"}})),
        (
            OLLAMA,
            Raw(json.dumps({"error": "error parsing tool call: raw='raise UnknownModel(\"invalid model\")'"}), 500),
        ),
        (OPENAI, Answer("", finish="MALFORMED_FUNCTION_CALL")),
    ],
)
def test_a_tool_call_that_the_server_cannot_parse_is_the_models_and_is_not_asked_again(tmp_path, name, fault):
    with LoopbackModel(in_turn(fault, "Hi")) as server:
        ask = invocation(tmp_path, server, name).open()
        assert ask() == Reply("", malformed=True)
    assert (len(server.requests), ask.log.usage.provider_errors) == (1, 0)


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("reason", ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "MALFORMED_RESPONSE"])
def test_geminis_malformed_replies_are_malformed_and_their_tokens_count(tmp_path, reason, streaming):
    counts = {"promptTokenCount": 70, "candidatesTokenCount": 9, "totalTokenCount": 79}
    body = {"candidates": [{"content": {"role": "model"}, "finishReason": reason}], "usageMetadata": counts}
    with LoopbackModel(in_turn(event_stream(body) if streaming else Raw(json.dumps(body)), "Hi")) as server:
        ask = invocation(tmp_path, server, GEMINI, {"streaming": streaming}).open()
        assert ask() == Reply("", malformed=True)
    assert (ask.log.usage.prompt_tokens, ask.log.usage.completion_tokens) == (70, 9)


def test_a_proxys_spent_budget_stops_the_run(tmp_path):
    spent = Refusal(400, "Budget has been exceeded! Current cost: 10.2, Max budget: 10.0")
    with LoopbackModel(in_turn(spent)) as server, pytest.raises(RunStopped, match="no credit"):
        invocation(tmp_path, server).open()()


def test_credit_that_is_held_by_calls_under_way_is_waited_for(tmp_path):
    error = {
        "message": "This would exceed your available credits.",
        "metadata": {"reason": "in_flight_budget_exhausted"},
    }
    with LoopbackModel(in_turn(*[Raw(json.dumps({"error": error}), 402)] * 14, "Hi")) as server:
        assert invocation(tmp_path, server, "openrouter/a/b").open()() == Reply("Hi")


@pytest.mark.parametrize(
    "fault",
    [
        Raw(json.dumps({"error": LM_STUDIO}), 400),
        Raw(json.dumps({"error": LM_STUDIO})),
        event_stream({"error": LM_STUDIO}),
    ],
)
def test_lm_studios_older_words_are_an_overflow(tmp_path, fault):
    with LoopbackModel(in_turn(fault)) as server:
        assert invocation(tmp_path, server, "lm_studio/local").open()() == Reply("", exhausted=True)


@pytest.mark.parametrize("name", [OPENAI, ANTHROPIC, OLLAMA])
def test_a_server_on_this_machine_is_called_past_the_proxy(tmp_path, monkeypatch, name):
    with LoopbackModel(in_turn("direct")) as server, LoopbackModel(in_turn("proxied")) as proxy:
        for variable in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(variable, proxy.url)
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        assert invocation(tmp_path, server, name).open()() == Reply("direct")


@pytest.mark.parametrize("streaming", [True, False])
def test_of_a_list_of_thinking_and_text_parts_only_the_text_is_the_answer(tmp_path, streaming):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "A draft."}]}, {"type": "text", "text": "Hi"}]
    deltas = [*({"delta": {"content": [part]}} for part in parts), {"delta": {}, "finish_reason": "stop"}]
    whole = {"choices": [{"index": 0, "message": {"role": "assistant", "content": parts}, "finish_reason": "stop"}]}
    body = (
        event_stream(*({"choices": [{"index": 0, **each}]} for each in deltas)) if streaming else Raw(json.dumps(whole))
    )
    with LoopbackModel(in_turn(body)) as server:
        assert invocation(tmp_path, server, flags={"streaming": streaming}).open()() == Reply("Hi", "A draft.")


@pytest.mark.parametrize(("megabytes", "streaming"), [(15, True), (40, False), (6, True), (6, False)])
def test_a_huge_reply_is_ended_at_the_limit(tmp_path, megabytes, streaming):
    huge = Answer("word " * (megabytes * 200_000), chunk_size=10**9)
    with LoopbackModel(in_turn(huge)) as server:
        ask = invocation(tmp_path, server, flags={"streaming": streaming}).open()
        reply = ask()
    assert (reply.exhausted, len(server.requests)) == (True, 1)
    assert sum(path.stat().st_size for path in ask.log.folder.iterdir()) < 4_100_000
