"""--against takes replies from any run, by the server's own count and bill. No two of its replies are alike."""

import itertools
import json
import shutil
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loopback import Answer, LoopbackModel, Refusal, text_of
from polyglot_harness.models.store import read_attempts
from polyglot_harness.runs.rundir import RESULTS, load_run
from support import answering, asked_about, local, make_set

PRICE = 0.01
VERSIONS = {
    "v1": {"test_failures": "Look again at {file_list}."},
    "v2": {"instructions_addendum": "Kindly change {file_list}."},
    "v3": {"instructions_addendum": "Kindly change {file_list}.", "test_failures": "Look again at {file_list}."},
}


@pytest.fixture
def server():
    """Exercise e0 passes at once, and e1 on the second try."""
    numbers = itertools.count()

    def respond(request):
        passes = asked_about(request) == "e0" or "return 0" in text_of(request)
        text = f"{answering(42 * passes)}\nSample {next(numbers)}." if server.varies else answering(42 * passes)
        return Answer(text, prompt_tokens=0, completion_tokens=1, fields={"model": server.serves})

    with LoopbackModel(respond) as server:
        server.varies, server.serves = True, "first"
        yield server


@pytest.fixture
def run(cli, server, tmp_path):
    """Runs a command, and returns how many replies it bought."""
    for name, templates in VERSIONS.items():
        (tmp_path / f"{name}.py").write_text("".join(f"{key} = {text!r}\n" for key, text in templates.items()))
    plain = ("--exercises-dir", make_set(tmp_path / "set", ["e0", "e1"]), *local(server), "--input-price", 0)
    plain += ("--output-price", PRICE * 1e6, "--test-command", "python=grep -q 42 answer.py")

    def run(name, *options, status=0):
        before = len(server.requests)
        done = cli(name, *(() if {"--against", "--rejudge", "--replay", "--cont"} & {*options} else plain), *options)
        assert status in (None, done.exit_code), done.stderr
        return len(server.requests) - before

    return run


@pytest.fixture
def replies(benchmark_dir):
    """Those of each repeat of a run."""

    def replies(name):
        runs = sorted([*benchmark_dir.glob(f"*--{name}"), *benchmark_dir.glob(f"*--{name}-r?")])
        folders = (sorted(run.glob("python/exercises/practice/*")) for run in runs)
        return [[c.reply.text for folder in own for c in last_attempt(folder)] for own in folders]

    return replies


def last_attempt(folder):
    return (read_attempts(folder, "main") or [[]])[-1]


def paid(benchmark_dir):
    return sum(load_run(path.parent).paid for path in benchmark_dir.rglob("manifest.json"))


def test_three_versions_never_buy_the_same_request_twice(run, server, benchmark_dir):
    assert run("base") == 3
    assert [run(name, "--against", "base", "--prompts", f"{name}.py") for name in VERSIONS] == [1, 3, 1]
    assert [run(f"{name}-again", "--against", "base", "--prompts", f"{name}.py") for name in VERSIONS] == [0, 0, 0]
    assert set(Counter(json.dumps(request) for request in server.requests).values()) == {1}
    assert paid(benchmark_dir) == pytest.approx(PRICE * server.completion_tokens)


def test_a_plain_run_and_fresh_buy_their_own_and_the_baselines_replies_come_first(run, replies):
    assert [run("earlier"), run("base"), run("fresh", "--against", "base", "--fresh")] == [3, 3, 3]
    assert run("same", "--against", "base") == 0
    assert replies("same") == replies("base") != replies("earlier")


def test_an_unchanged_candidate_is_identical_repeat_for_repeat_and_further_repeats_are_new(run, replies):
    run("base", "--repeat", 2)
    assert run("same", "--against", "base", "--repeat", 3, "-t", 6) == 3
    assert replies("same")[:2] == replies("base")
    assert run("again", "--against", "base", "--repeat", 3, "-t", 6) == 0
    assert replies("again") == replies("same")


def test_a_reply_that_an_earlier_version_borrowed_counts_once(run, replies):
    run("base", "--repeat", 2)
    assert run("one", "--against", "base-r2") == 0
    assert run("two", "--against", "base", "--repeat", 3, "-t", 6) == 3
    assert replies("two")[:2] == replies("base")


def test_separate_runs_fill_further_repeats(run, replies):
    run("base")
    run("other")
    assert run("same", "--against", "base", "--repeat", 2) == 0
    assert replies("same") == replies("base") + replies("other")


def test_a_later_request_is_found_in_a_run_that_bought_its_own_first_reply(run, server):
    server.varies = False
    run("base")
    run("own", "--prompts", "v1.py")
    assert run("v1", "--against", "base", "--prompts", "v1.py") == 0


@pytest.mark.parametrize("renamed", [False, True])
def test_repeats_that_are_added_to_buy_an_answer_share_no_reply(run, replies, server, benchmark_dir, renamed):
    run("base")
    run("v1", "--against", "base", "--prompts", "v1.py")
    name = "moved" if renamed else "v1"
    if renamed:
        next(benchmark_dir.glob("*--v1")).rename(benchmark_dir / "2020-01-01-00-00-00--moved")
    run(name, "--cont", "--max-cost", 8.5 * PRICE, status=None)
    ours, theirs = ([repeat for repeat in replies(each) if len(repeat) == 3] for each in (name, "base"))
    assert len({text for repeat in ours for text in repeat}) == 3 * len(ours) > 3
    assert [repeat[:2] for repeat in ours] == [repeat[:2] for repeat in theirs[: len(ours)]]
    assert paid(benchmark_dir) == pytest.approx(PRICE * server.completion_tokens)


STEP = st.tuples(st.integers(0, 9), st.sampled_from([None, "v1", "v2"]), st.integers(1, 3), st.booleans())


@settings(max_examples=4, suppress_health_check=list(HealthCheck))
@given(st.lists(STEP, min_size=3, max_size=3))
def test_no_history_of_runs_makes_a_reply_count_twice_on_one_side(run, replies, benchmark_dir, steps):
    shutil.rmtree(benchmark_dir, ignore_errors=True)
    run("s0", "--repeat", 2)
    for number, (pick, version, repeats, one_repeat) in enumerate(steps, 1):
        baseline = f"s{pick % number}"
        baseline += f"-r{len(replies(baseline))}" * (one_repeat and len(replies(baseline)) > 1)
        prompts = ("--prompts", f"{version}.py") if version else ()
        run(f"s{number}", "--against", baseline, *prompts, "--repeat", repeats, "-t", 6)
        texts = [text for repeat in replies(f"s{number}") for text in repeat]
        assert len(texts) == len(set(texts)) == 3 * repeats


@pytest.mark.parametrize(("place", "bought"), [("renamed", 0), ("archive/kept", 0), ("OLD/cleaned", 3)])
def test_a_moved_run_still_serves_unless_clean_set_it_aside(run, benchmark_dir, place, bought):
    run("base")
    run("v2", "--against", "base", "--prompts", "v2.py")
    (benchmark_dir / place).parent.mkdir(exist_ok=True)
    next(benchmark_dir.glob("*--v2")).rename(benchmark_dir / place)
    assert run("again", "--against", "base", "--prompts", "v2.py") == bought


def test_a_baseline_that_is_renamed_midway_still_serves(run, server, benchmark_dir, replies):
    run("base")
    run("other")
    respond = server.respond

    def renaming(request):
        for path in benchmark_dir.glob("*--base"):
            path.rename(benchmark_dir / "2020-01-01-00-00-00--renamed")
        return respond(request)

    server.respond = renaming
    assert run("v1", "--against", "base", "--prompts", "v1.py", "--sleep", 0.001) == 1
    shutil.rmtree(next(benchmark_dir.glob("*--v1/python/exercises/practice/e0")))
    assert run("v1", "--cont") == 0
    assert replies("v1")[0][:2] == replies("renamed")[0][:2]


def test_a_rejudge_of_a_rejudge_serves_after_the_directory_has_moved(run, replies, benchmark_dir, monkeypatch):
    run("base")
    run("later")
    run("once", "--rejudge", "base")
    run("twice", "--rejudge", "once")
    expected = replies("base")
    moved = benchmark_dir.rename(benchmark_dir.with_name("moved"))
    monkeypatch.setenv("AIDER_BENCHMARK_DIR", str(moved))
    assert run("same", "--against", "twice") == 0
    moved.rename(benchmark_dir)
    assert replies("same") == expected


def test_replies_of_another_model_behind_the_same_name_are_left_alone(run, server):
    run("old", "--prompts", "v2.py")
    server.serves = "second"
    run("base")
    assert run("v2", "--against", "base", "--prompts", "v2.py") == 3


def test_a_damaged_run_is_in_nobodys_way(run, benchmark_dir):
    run("base")
    (benchmark_dir / "damaged").mkdir()
    (benchmark_dir / "damaged" / "manifest.json").write_text("{")
    assert run("same", "--against", "base") == 0


def test_what_runs_paid_is_the_servers_bill_whatever_became_of_their_exercises(run, server, benchmark_dir):
    def agrees():
        return paid(benchmark_dir) == pytest.approx(PRICE * server.completion_tokens)

    run("base")
    respond = server.respond
    server.respond = lambda request: Refusal(400) if "return 0" in text_of(request) else respond(request)
    run("errored", "--against", "base", "--prompts", "v2.py", status=1)
    assert agrees()
    server.respond = respond
    run("stopped", "--max-cost", PRICE / 2, "--sleep", 0.001, status=1)
    assert agrees()
    assert [run("errored", "--cont"), run("stopped", "--cont", "--max-cost", 5)] == [1, 2]
    next(benchmark_dir.glob(f"*--errored/*/*/*/e1/{RESULTS}")).unlink()
    assert [run("errored", "--cont"), run("replayed", "--replay", "base"), run("judged", "--rejudge", "base")] == [
        0
    ] * 3
    assert agrees()
