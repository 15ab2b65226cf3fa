"""Saved calls: their reuse after an interruption, and replay."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from model_rig import OPENAI, Invocation, configured

from loopback import Answer, LoopbackModel
from polyglot_harness import credentials
from polyglot_harness.errors import ExerciseError
from polyglot_harness.models.store import Call, key_of, pack, read_attempts
from polyglot_harness.records import Message, Reply, Usage
from polyglot_harness.runs.rundir import CALLS, paid_for
from support import ROOT, answering


@pytest.fixture
def server():
    """Each reply is new, and costs ten cents."""
    numbers = itertools.count(1)
    with LoopbackModel(lambda _: Answer(f"reply {next(numbers)}", prompt_tokens=0, completion_tokens=1)) as server:
        yield server


@pytest.fixture
def attempt(tmp_path, server):
    model = configured(OPENAI, api_base=server.url, input_price=0, output_price=100_000)
    return lambda run="run", replay=None: Invocation(tmp_path / run, model, replay and tmp_path / replay).open()


def texts(ask, *requests):
    return [ask(request).text for request in requests]


def test_saved_replies_are_reused_through_several_interruptions(attempt, server):
    assert texts(attempt(), "a", "b", "c") == ["reply 1", "reply 2", "reply 3"]
    assert texts(attempt(), "a") == ["reply 1"]
    last = attempt()
    assert texts(last, "a", "b", "c", "d") == ["reply 1", "reply 2", "reply 3", "reply 4"]
    assert len(server.requests) == 4
    assert last.log.usage.cost == paid_for(last.log.folder) == pytest.approx(0.4)
    assert last.control.spent == pytest.approx(0.1)
    assert (last.log.usage.discarded_cost, last.log.usage.completion_tokens) == (0, 4)


def test_a_reply_to_another_request_is_discarded_and_its_cost_shown(attempt):
    texts(attempt(), "a", "b")
    last = attempt()
    assert texts(last, "a", "changed") == ["reply 1", "reply 3"]
    assert (last.log.usage.cost, last.log.usage.discarded_cost) == pytest.approx((0.2, 0.1))
    assert paid_for(last.log.folder) == pytest.approx(0.3)


def test_a_repeated_request_gets_each_saved_reply_once(attempt):
    texts(attempt(), "a", "a")
    assert texts(attempt(), "a", "a", "a") == ["reply 1", "reply 2", "reply 3"]


def test_a_file_cut_by_a_crash_keeps_its_whole_calls(attempt):
    first = attempt()
    texts(first, "a", "é")
    path = first.log.folder / CALLS
    whole = path.read_bytes()
    last_line = whole.rindex(b"\n", 0, -1)
    for length in (*range(last_line, len(whole), 20), whole.index("é".encode()) + 1, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert texts(attempt(), "a") == texts(attempt("copy", replay="run"), "a") == ["reply 1"]


def test_replay_gives_the_last_attempt_and_spends_nothing(attempt, server):
    texts(attempt(), "a", "abandoned")
    recorded = attempt()
    replies = texts(recorded, "a", "b")
    replay = attempt("copy", replay="run")
    assert texts(replay, "a", "b") == replies == ["reply 1", "reply 3"]
    with pytest.raises(ExerciseError, match="run has no recorded reply for call 3"):
        replay("c")
    assert (len(server.requests), replay.control.spent, replay.log.usage.replay_mismatches) == (3, 0, 0)
    assert (replay.log.usage.cost, replay.log.details) == (recorded.log.usage.cost, recorded.log.details)
    assert texts(attempt("copy of copy", replay="copy"), "a", "b") == replies


def test_replay_says_where_a_request_differs(attempt):
    texts(attempt(), "same\nold\nsame")
    replay = attempt("copy", replay="run")
    assert texts(replay, "same\nnew\nsame") == ["reply 1"]
    assert replay.log.usage.replay_mismatches == 1
    assert replay.notes() == ["Replay: call 1 to the main model differs (- recorded, + now):\n@@ -5 +5 @@\n-old\n+new"]


def test_replay_of_an_exercise_with_no_calls_is_an_error(attempt, server):
    with pytest.raises(ExerciseError, match="no recorded reply for call 1"):
        attempt("copy", replay="run")()
    assert not server.requests


def test_the_editor_has_calls_of_its_own(attempt):
    def both(ask):
        editor = ask.open("editor")
        return [editor([Message("system", "Be brief."), Message("user", "a")]).text, ask("a").text], ask.log

    assert both(attempt())[0] == both(attempt("copy", replay="run"))[0] == ["reply 1", "reply 2"]
    replies, log = both(attempt())
    assert (replies, log.usage.discarded_cost) == (["reply 1", "reply 2"], 0)
    assert set(log.details) == {"parameters", "editor_parameters", "calls", "symptoms"}
    assert log.details["calls"]["editor_served_model"] == ["local"]


def passing_through(ask, sent):
    def call(body):
        packed = pack(b"data: \xff%r\n\n" % body[-1].encode() * 200)
        outcome = Call(reply=Reply("ok"), usage=Usage(cost=0.1), packed=packed), None
        return ask.model.ask(key_of(body), lambda: sent.append(body) or outcome).raw

    return call


def test_passed_through_calls_come_back_byte_for_byte_in_any_order_and_stay_small(attempt):
    outputs, sent = [f"output {number} " * 300 for number in range(300)], []
    bodies = [outputs[max(0, last - 100) : last] for last in range(1, 301)]
    first = list(map(passing_through(attempt(), sent), bodies))
    for _ in range(2):
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(passing_through(last := attempt(), sent), bodies[::-1])) == first[::-1]
    assert (len(sent), last.log.usage.discarded_cost, last.log.usage.paid) == (300, 0, pytest.approx(30))
    assert (last.log.folder / CALLS).stat().st_size < 4 * sum(map(len, outputs))


@pytest.mark.parametrize("variable", ["DJANGO_SECRET_KEY", "OPENAI_API_KEY"])
def test_hiding_keys_changes_no_reply_that_is_used_again(attempt, server, monkeypatch, variable):
    monkeypatch.setattr(credentials, "_remembered", set())
    monkeypatch.setenv(variable, "abcdefghijklmnop")
    server.respond = lambda _: "LETTERS = 'abcdefghijklmnopqrstuvwxyz'"
    ask = attempt()
    bought = texts(ask, "Fix abcdefghijklmnopq")
    assert ("abcdefghijklmnop" in (ask.log.folder / CALLS).read_text()) == (variable == "DJANGO_SECRET_KEY")
    monkeypatch.delenv("DJANGO_SECRET_KEY", raising=False)
    replay = attempt("copy", replay="run")
    assert texts(attempt(), "Fix abcdefghijklmnopq") == texts(replay, "Fix abcdefghijklmnopq") == bought
    assert (len(server.requests), replay.log.usage.replay_mismatches) == (1, 0)


@pytest.mark.parametrize("version", [1, 2])
def test_replies_that_older_formats_stored_are_used_again(attempt, server, version):
    (stored,) = (ROOT / "tests" / "data" / f"format-{version}").glob(f"*/python/exercises/practice/second/{CALLS}")
    shutil.copy(stored, attempt().log.folder)
    (calls,) = read_attempts(stored.parent, "main")
    ask = attempt()
    assert [ask.model(call.messages).text for call in calls] == [answering(41), answering(42)]
    assert (server.requests, ask.log.usage.paid) == ([], pytest.approx(0.004))
