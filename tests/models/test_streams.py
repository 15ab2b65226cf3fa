"""Streamed replies: equal to unstreamed ones, broken off, slow and endless."""

import json
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_rig import ANTHROPIC, BEDROCK, GEMINI, OLLAMA, OPENAI, RESPONSES, ROUTES, Invocation, configured, eventually

from loopback import Answer, Drip, LoopbackModel, Raw, Refusal, in_turn
from polyglot_harness.errors import Interrupted, RunStopped
from polyglot_harness.models import replies
from polyglot_harness.models.litellm import wire
from polyglot_harness.records import Reply
from polyglot_harness.runs.rundir import paid_for
from support import need

on_each_route = pytest.mark.parametrize("name", ROUTES)
PRICES = {"input_price": 1, "output_price": 2}
TEXT = 'leap.py\n```python\nTAG = "<think>\\\\"  # é, 漢, 😀, "content": "x", </think>\n```\n' * 3
COUNTING = " ".join(map(str, range(2000)))


def opened(tmp_path, server, name=OPENAI, **flags):
    return Invocation(tmp_path, configured(name, api_base=server.url, **flags)).open()


@pytest.mark.parametrize(
    "name", ["openai/gpt-4o", "openai/responses/gpt-5", "hosted_vllm/a", ANTHROPIC, OLLAMA, GEMINI, BEDROCK]
)
@pytest.mark.parametrize(
    "answer",
    [
        Answer(TEXT, "Let me think. " * 9, prompt_tokens=900, cached_tokens=400, reasoning_tokens=20, chunk_size=3),
        Answer(TEXT, finish="length"),
    ],
    ids=["reasoned", "cut"],
)
def test_a_streamed_call_equals_an_unstreamed_one(tmp_path, hosted, name, answer):
    with LoopbackModel(in_turn(answer)) as server:
        streamed, whole = (opened(tmp_path / str(on), server, name, streaming=on) for on in (True, False))
        reply = streamed()
        assert reply == whole()
    assert (reply.text, reply.exhausted) == (TEXT, answer.finish == "length")
    assert "".join(streamed.log.activity.pieces).replace("\u2060", "") == reply.reasoning + TEXT
    ours, theirs = streamed.log.usage, whole.log.usage
    assert 0 < ours.first_token_seconds <= ours.model_seconds
    assert (ours.streamed_calls, theirs.streamed_calls) == (1, 0)
    assert ours.cost == pytest.approx(theirs.cost)
    assert bool(ours.cost) == (name not in ("hosted_vllm/a", OLLAMA))
    untimed = {"model_seconds": 0, "queue_seconds": 0, "first_token_seconds": 0, "streamed_calls": 0, "cost": 0}
    assert replace(ours, **untimed) == replace(theirs, **untimed)
    assert ours.completion_tokens + theirs.completion_tokens == server.completion_tokens


@pytest.mark.parametrize("name", [OPENAI, OLLAMA])
def test_a_leading_thought_is_split_off_whether_or_not_it_is_streamed(tmp_path, name):
    with LoopbackModel(in_turn(Answer("<think>Hmm.</think>Hi", chunk_size=7))) as server:
        got = [opened(tmp_path / str(on), server, name, streaming=on)() for on in (True, False)]
    assert got == [Reply("Hi", "Hmm.")] * 2


@pytest.mark.parametrize("streaming", [True, False])
def test_message_items_are_joined_by_a_line_break(tmp_path, streaming):
    with LoopbackModel(in_turn(Answer("I will write it now.", more_text="leap.h\n```"))) as server:
        assert opened(tmp_path, server, RESPONSES, streaming=streaming)().text == "I will write it now.\nleap.h\n```"
    assert bool(server.requests[0].get("stream")) == streaming


@on_each_route
@pytest.mark.parametrize("break_by", ["drop", "end", "error"])
@pytest.mark.parametrize("breaks", ["first", "midway", "usage"])
def test_a_broken_stream_is_not_the_models_failure_and_its_cost_is_estimated(tmp_path, name, breaks, break_by):
    broken = Answer(COUNTING[:800], breaks=breaks, break_by=break_by)
    with LoopbackModel(in_turn(broken, Answer("Again", prompt_tokens=0, completion_tokens=1))) as server:
        ask = opened(tmp_path, server, name, **PRICES)
        reply = ask()
    usage = ask.log.usage
    if (name, breaks) == (OPENAI, "usage"):  # only this protocol says that the reply is whole before it gives the usage
        assert (reply, usage.provider_errors, usage.completion_tokens) == (Reply(broken.text), 0, 200)
    else:
        assert (reply, usage.provider_errors) == (Reply("Again"), 1)
        assert usage.completion_tokens == pytest.approx({"first": 1, "midway": 100, "usage": 200}[breaks], abs=9)
    assert usage.estimated_calls == 1 or (name, breaks) == (OLLAMA, "first")
    assert usage.cost == pytest.approx((usage.prompt_tokens + 2 * usage.completion_tokens) / 1e6)
    assert all(request["stream"] for request in server.requests)


def test_a_gateway_that_needs_streaming_gets_it(tmp_path):
    with LoopbackModel(lambda request: "Hi" if request.get("stream") else Refusal(524)) as server:
        assert opened(tmp_path, server)() == Reply("Hi")
    assert len(server.requests) == 1


@on_each_route
def test_a_server_that_ignores_streaming_is_asked_once(tmp_path, name):
    with LoopbackModel(in_turn(Answer("Hi", "Hmm", streams=False))) as server:
        ask = opened(tmp_path, server, name)
        assert ask() == Reply("Hi", "Hmm")
    assert (len(server.requests), ask.log.usage.completion_tokens) == (1, server.completion_tokens)


@pytest.mark.parametrize(
    "streamed",
    [
        Refusal(400, "Your organization must be verified to stream this model."),
        Refusal(400, "Unrecognized request argument supplied: stream_options"),
        Refusal(422, "stream_options: Extra inputs are not permitted"),
        Refusal(501, "Streaming is not supported"),
        Answer("Hi", usage=False),
        Raw('data: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: [DONE]\n\n', content_type="text/event-stream"),
    ],
)
def test_a_server_that_cannot_stream_properly_is_no_longer_asked_to(tmp_path, streamed):
    with LoopbackModel(lambda request: streamed if request.get("stream") else "Hi") as server:
        run = Invocation(tmp_path, configured(OPENAI, api_base=server.url))
        assert run.open("one")() == run.open("two")() == Reply("Hi")
    assert sum(bool(request.get("stream")) for request in server.requests) == 1
    (line,) = run.lines
    assert "no longer streamed" in line


@pytest.mark.parametrize("entry", ["streaming: false", "extra_params: {stream: false}"])
def test_a_settings_file_turns_streaming_off(tmp_path, entry):
    (tmp_path / "models.yml").write_text(f"- name: {OPENAI}\n  {entry}")
    with LoopbackModel(in_turn("Hi")) as server:
        opened(tmp_path, server, settings_file=tmp_path / "models.yml")()
    assert "stream" not in server.requests[0]


@pytest.mark.parametrize("name", [OPENAI, ANTHROPIC])
def test_a_reply_that_keeps_writing_outlasts_the_time_out(tmp_path, name):
    with LoopbackModel(in_turn("Ready", Answer(COUNTING, seconds=4.5))) as server:
        opened(tmp_path / "warm", server, name)()
        assert opened(tmp_path, server, name, request_timeout=3)() == Reply(COUNTING)
    assert len(server.requests) == 2


def test_a_stream_that_falls_silent_is_hung_up_on_and_asked_again(tmp_path):
    silent = Answer(COUNTING[:64], seconds=600)
    with LoopbackModel(in_turn("Ready", silent, "Hi")) as server:
        opened(tmp_path / "warm", server)()
        ask = opened(tmp_path, server, request_timeout=2)
        assert ask() == Reply("Hi")
    assert "silent for all of --request-timeout" in ask.notes()[0]


def test_an_interrupt_ends_a_stream_and_keeps_what_it_cost(tmp_path):
    with LoopbackModel(in_turn(Answer(COUNTING, seconds=60))) as server, ThreadPoolExecutor() as pool:
        ask = opened(tmp_path, server, **PRICES)
        asking = pool.submit(ask)
        eventually(lambda: ask.log.activity.pieces)
        ask.control.interrupt()
        assert isinstance(asking.exception(), Interrupted)
        eventually(lambda: server.hang_ups == 1)
    assert paid_for(ask.log.folder) == ask.control.spent > 0
    assert ask.log.usage.provider_errors == 0


@pytest.mark.parametrize(("name", "part"), [*((name, "text") for name in ROUTES), (OPENAI, "reasoning")])
def test_an_endless_reply_is_ended_and_is_the_models_failure(tmp_path, name, part):
    endless = Answer(**{part: "I see. " + "Wait, let me check that again.\n" * 20_000}, chunk_size=200, seconds=20)
    with LoopbackModel(in_turn(endless)) as server:
        ask = opened(tmp_path, server, name)
        reply = ask()
        assert opened(tmp_path, server, name)() == reply  # as under --cont
    assert reply.exhausted
    assert len(getattr(reply, part)) < len(getattr(endless, part))
    assert (len(server.requests), ask.log.usage.provider_errors) == (1, 0)
    assert ask.log.details["symptoms"] == {"replies": 1, "endless": 1}


def test_a_slow_reply_that_repeats_itself_is_endless_at_the_time_out(tmp_path):
    answer = Answer("again and " * 4000, chunk_size=1000, seconds=6)
    with LoopbackModel(in_turn("Ready", answer)) as server:
        opened(tmp_path / "warm", server)()
        assert opened(tmp_path, server, request_timeout=3)().exhausted


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{n} green bottles on the wall, {n} green bottles.\nOne falls.\n\n" for n in range(2000, 0, -1)),
        ("[" + "0, " * 99 + "0],\n") * 100,
        "".join(f"{n}, 0, 0, 0, 0, 0, 0, 0, 0\n" for n in range(5000)),
    ],
    ids=["song", "grid", "table"],
)
def test_honest_repetition_is_left_alone(tmp_path, text):
    with LoopbackModel(in_turn(Answer(text, chunk_size=60))) as server:
        assert opened(tmp_path, server)() == Reply(text)


def test_equal_tokens_in_a_row_are_no_error(tmp_path, hosted):
    with LoopbackModel(in_turn(Answer("0, " * 150, chunk_size=3))) as server:
        assert opened(tmp_path, server, BEDROCK)() == Reply("0, " * 150)


@given(st.text(), st.text(min_size=1, max_size=20), st.integers(0, 99))
def test_only_exact_repetition_is_endless(start, passage, at):
    text = start + passage * 100
    assert replies.repeats_itself(text, 100)
    if "§" not in text:
        assert not replies.repeats_itself(text[: len(text) - at - 1] + "§" + text[len(text) - at :], 100)


@given(st.lists(st.tuples(st.sampled_from(["content", "reasoning"]), st.text())), st.integers(1, 50), st.booleans())
def test_joining_events_keeps_the_text_and_its_order(deltas, size, ascii_only):
    lines = [json.dumps({"created": n, key: text}, ensure_ascii=ascii_only) for n, (key, text) in enumerate(deltas)]
    data = "".join(f"data: {line}\r\n\r\n" for line in lines).encode()
    body = (data[at : at + size] for at in range(0, len(data), size))
    joined = [json.loads(event[6:]) for event in wire.joined(wire.split_events(body, b"\n\n"))]
    got = [(key, char) for event in joined for key, text in event.items() if key != "created" for char in text]
    assert got == [(key, char) for key, text in deltas for char in text]


def test_many_events_reach_litellm_as_few(tmp_path):
    with LoopbackModel(in_turn(Answer(COUNTING, chunk_size=4))) as server:
        ask = opened(tmp_path, server)
        assert ask().text == COUNTING
    assert len(ask.log.activity.pieces) < 100


@pytest.mark.parametrize(("streaming", "cells"), [(True, 1), (False, 1), (True, 6)])
def test_a_servers_queue_causes_no_retries(tmp_path, streaming, cells):
    slot = threading.Lock()

    def one_at_a_time(request):
        with slot:
            time.sleep(0.6 if len(server.requests) > 1 else 0)
        return "Hi"

    with LoopbackModel(one_at_a_time) as server, ThreadPoolExecutor(6) as pool:
        opened(tmp_path / "warm", server)()
        model = configured(OPENAI, api_base=server.url, request_timeout=2.5, streaming=streaming)
        run = Invocation(tmp_path, model, threads=6)
        askers = []
        for number in range(6):
            run.model = replace(model, temperature=number % cells / 10)  # as in a grid
            askers.append(run.open(f"task{number}"))
        assert list(pool.map(lambda ask: ask(), askers)) == [Reply("Hi")] * 6
    assert len(server.requests) == 7
    (line,) = run.lines
    assert "--threads" in line


@pytest.mark.slow
def test_200_threads_have_200_calls_in_flight(tmp_path):
    everyone = threading.Barrier(200, timeout=240)
    with LoopbackModel(lambda request: f"{everyone.wait()}") as server, ThreadPoolExecutor(200) as pool:
        run = Invocation(tmp_path, configured(OPENAI, api_base=server.url), threads=200)
        assert len(set(pool.map(lambda name: run.open(name)(), range(200)))) == 200
    assert server.most_at_once == 200


def test_an_overflow_that_is_reported_inside_a_stream_is_the_models_failure(tmp_path):
    error = {"error": {"code": 400, "message": "The request exceeds the available context size."}}
    with LoopbackModel(in_turn(Raw(f"data: {json.dumps(error)}\n\n", content_type="text/event-stream"))) as server:
        ask = opened(tmp_path, server)
        assert ask() == Reply("", exhausted=True)
    assert (len(server.requests), ask.log.usage.prompt_tokens) == (1, 0)


def test_one_error_about_streams_does_not_end_streaming_that_has_worked(tmp_path):
    with LoopbackModel(in_turn("Hi", Refusal(500, "The stream is unavailable."), "Hi")) as server:
        ask = opened(tmp_path, server)
        assert ask("first") == ask("second") == Reply("Hi")
    assert [request["stream"] for request in server.requests] == [True] * 3


@pytest.mark.parametrize("name", [OPENAI, ANTHROPIC])
def test_over_tls_a_certificate_is_checked_and_an_interrupt_hangs_up(tmp_path, monkeypatch, name):
    need("openssl")
    pem = tmp_path / "server.pem"
    making = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *making.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with LoopbackModel(in_turn("Hi", Drip()), tls) as server, ThreadPoolExecutor() as pool:
        with pytest.raises(RunStopped, match="CERTIFICATE_VERIFY_FAILED"):
            opened(tmp_path, server, name)()
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        ask = opened(tmp_path, server, name)
        assert ask("first") == Reply("Hi")
        asking = pool.submit(ask, "second")
        eventually(lambda: len(server.requests) == 2)
        ask.control.interrupt()
        assert isinstance(asking.exception(), Interrupted)
        eventually(lambda: server.hang_ups == 1)
