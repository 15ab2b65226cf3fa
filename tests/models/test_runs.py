"""Whole runs through the command line, against a provider that fails, charges and is replayed."""

import json
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
import yaml
from model_rig import ANTHROPIC, OPENAI

from loopback import Answer, Drip, Drop, LoopbackModel, Raw, Refusal, in_turn, text_of
from polyglot_harness.runs.rundir import load_run
from support import ROOT, answering, asked_about, make_set, record_of

# It costs a fraction of what starting pytest does.
QUICK_JUDGE = ["--test-command", "python=grep -q 42 answer.py"]
TEN_CENTS_A_CALL = ["--input-price", 0, "--output-price", 100_000]
FAULTS = [
    *(Refusal(status) for status in (408, 429, 500, 502, 503, 529)),
    Refusal(429, headers={"Retry-After": "0.01"}),
    Drop(),
    Raw("<html>Try again</html>", content_type="text/html"),
    Raw('{"choices": []}'),
]


def pupil(request):
    """Of every three exercises, it passes one on try 1, one on try 2, and one never."""
    found = re.search(r"Exercise e(\d+):", text_of(request))
    if not found:
        return "OK"
    first_try = "return 7" not in text_of(request)
    value = [42, 7 if first_try else 42, 7][int(found[1]) % 3]
    return Answer(answering(value), prompt_tokens=10, completion_tokens=1)


def expected_outcomes(count):
    return {f"python/e{n}": [(True,), (False, True), (False, False)][n % 3] for n in range(count)}


def unreliable(respond, share):
    """Whether a call fails depends on its text and its number, and so not on the order of the threads."""
    numbers, lock = Counter(), threading.Lock()

    def respond_or_fail(request):
        text = text_of(request)
        with lock:
            numbers[text] += 1
            dice = random.Random(f"{numbers[text]} {text}")
        return dice.choice(FAULTS) if dice.random() < share else respond(request)

    return respond_or_fail


@pytest.fixture
def options(tmp_path):
    def options(server, count, model=OPENAI):
        exercises = make_set(tmp_path / "set", [f"e{n}" for n in range(count)])
        return ["--model", model, "--api-base", server.url, "--exercises-dir", exercises]

    return options


@pytest.fixture
def results(benchmark_dir):
    return lambda name: load_run(next(benchmark_dir.glob(f"*--{name}"))).results


def outcomes(results):
    return {exercise: result.tests_outcomes for exercise, result in results.items()}


@pytest.mark.parametrize(
    ("model", "count"), [(OPENAI, 24), (ANTHROPIC, 12), pytest.param(OPENAI, 200, marks=pytest.mark.slow)]
)
def test_a_run_in_which_30_percent_of_calls_fail_scores_as_a_clean_one(cli, options, results, model, count):
    records, calls = {}, {}
    for name, share in (("clean", 0), ("faulty", 0.3)):
        with LoopbackModel(unreliable(pupil, share)) as server:
            done = cli(name, *options(server, count, model), *QUICK_JUDGE, "--threads", 10)
        assert done.exit_code == 0, done.stderr
        (records[name],), calls[name] = yaml.safe_load(done.stdout), len(server.requests)
        assert records[name]["completion_tokens"] == server.completion_tokens
        assert records[name]["error_outputs"] == 0
        assert server.most_at_once <= 10
    assert outcomes(results("faulty")) == outcomes(results("clean")) == expected_outcomes(count)
    failed = records["faulty"]["provider_errors"]
    print(f"{failed} of {calls['faulty']} calls failed; the clean run made {calls['clean']}")
    assert 0.1 < failed / calls["faulty"] < 0.5
    assert records["clean"]["provider_errors"] == 0


def test_one_exercise_that_always_gets_a_500_is_errored_and_cont_redoes_only_it(cli, options, results):
    with LoopbackModel(
        lambda request: Refusal(500) if "Exercise e1:" in text_of(request) else pupil(request)
    ) as server:
        assert cli("run", *options(server, 3), *QUICK_JUDGE).exit_code == 1
        assert [name for name, result in results("run").items() if result.errored] == ["python/e1"]
        server.respond, before = pupil, len(server.requests)
        assert cli("run", "--cont").exit_code == 0
    assert len(server.requests) - before == 2
    assert outcomes(results("run")) == expected_outcomes(3)


def test_a_bad_key_stops_the_run_and_scores_nothing(cli, options, results):
    with LoopbackModel(in_turn(Refusal(401, "Incorrect API key"))) as server:
        done = cli("run", *options(server, 5), *QUICK_JUDGE)
    assert (done.exit_code, done.stdout, len(server.requests), results("run")) == (1, "", 1, {})
    assert "the key is refused" in done.stderr


def test_a_missing_key_is_found_before_a_run_is_made(cli, tmp_path, benchmark_dir):
    done = cli("run", "--model", ANTHROPIC, "--exercises-dir", make_set(tmp_path / "set", ["e0"]), *QUICK_JUDGE)
    assert (done.exit_code, list(benchmark_dir.glob("*--run"))) == (2, [])
    assert "Set ANTHROPIC_API_KEY" in done.stderr


def test_max_cost_stops_and_cont_finishes_without_paying_twice(cli, options, results):
    with LoopbackModel(pupil) as server:
        stopped = cli("run", *options(server, 6), *QUICK_JUDGE, *TEN_CENTS_A_CALL, "--max-cost", 0.35)
        assert (stopped.exit_code, len(server.requests)) == (1, 4)
        assert "--max-cost" in stopped.stderr
        done = cli("run", "--cont", "--max-cost", 5)
    assert (done.exit_code, len(server.requests)) == (0, 10)
    (record,) = yaml.safe_load(done.stdout)
    assert (record["total_cost"], record["discarded_cost"], record["price_known"]) == (1, 0, True)
    assert outcomes(results("run")) == expected_outcomes(6)


def test_cont_with_the_same_max_cost_spends_nothing_more(cli, options):
    with LoopbackModel(lambda request: Answer(answering(7), completion_tokens=1)) as server:
        limit = ["--max-cost", 0.45, "--sleep", 0.001]  # with a pause, exercises run strictly one at a time
        cli("run", *options(server, 4), *QUICK_JUDGE, *TEN_CENTS_A_CALL, *limit)
        assert cli("run", "--cont", *limit).exit_code == 1
    assert len(server.requests) == 5


def test_replay_needs_no_server_and_gives_the_same_record(cli, options, results):
    with LoopbackModel(pupil) as server:
        recorded = cli("run", *options(server, 3), *TEN_CENTS_A_CALL)
        replayed = cli("again", "--replay", "run")
        longer = cli("longer", "--replay", "run", "--tries", 3)
    assert (recorded.exit_code, replayed.exit_code, longer.exit_code, len(server.requests)) == (0, 0, 1, 5)
    assert outcomes(results("again")) == outcomes(results("run")) == expected_outcomes(3)
    (old,), (new,) = yaml.safe_load(recorded.stdout), yaml.safe_load(replayed.stdout)
    assert new["total_cost"] == old["total_cost"] == 0.5
    assert not any(result.usage.replay_mismatches for result in results("again").values())
    assert "no recorded reply for call 3" in results("longer")["python/e2"].exception


def test_the_editors_calls_are_counted_and_replayed(cli, options, results):
    def respond(request):
        return Answer(answering(42) if request["model"] == "editor" else "Return 42.", completion_tokens=1)

    with LoopbackModel(respond) as server:
        architect = ["-e", "architect", "--editor-model", "openai/editor", "--editor-edit-format", "editor-whole"]
        assert cli("run", *options(server, 1), *QUICK_JUDGE, *architect).exit_code == 0
        assert cli("again", "--replay", "run").exit_code == 0
    assert [request["model"] for request in server.requests] == ["local", "editor"]
    for name in ("run", "again"):
        result = results(name)["python/e0"]
        assert (result.passed, result.usage.completion_tokens) == (True, 2)
        assert result.details["editor_parameters"]["model"] == "editor"


def test_ctrl_c_ends_the_process_during_a_call_and_keeps_the_paid_reply(cli, options, results):
    second_call = threading.Event()
    replies = iter([answering(7)])
    with LoopbackModel(lambda request: next(replies, None) or second_call.set() or Drip()) as server:
        command = [sys.executable, ROOT / "benchmark.py", "run", *options(server, 1), *QUICK_JUDGE]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        try:
            assert second_call.wait(300)
            process.send_signal(signal.SIGTERM)  # it acts as Ctrl-C, which a background job would ignore
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
        assert (process.returncode, stdout) == (130, "")
        assert "Traceback" not in stderr
        server.respond = in_turn(answering(42))
        assert cli("run", "--cont").exit_code == 0
    assert len(server.requests) == 3
    assert results("run")["python/e0"].tests_outcomes == (False, True)


@pytest.mark.slow
def test_replies_that_arrive_while_the_process_is_suspended_are_used(options, results):
    asked, suspended = threading.Barrier(4, timeout=300), threading.Event()

    def respond(request):
        asked.wait()
        suspended.wait()
        return answering(42)

    with LoopbackModel(respond) as server:
        flags = [*options(server, 3), *QUICK_JUDGE, "--threads", "3", "--request-timeout", "8"]
        with subprocess.Popen(
            [sys.executable, ROOT / "benchmark.py", "run", *flags], stdout=subprocess.PIPE
        ) as process:
            try:
                asked.wait()
                process.send_signal(signal.SIGSTOP)  # as Ctrl-Z does
                suspended.set()
                time.sleep(9)
                process.send_signal(signal.SIGCONT)
                assert process.wait(300) == 0
            finally:
                process.kill()
    assert len(server.requests) == 3
    assert set(outcomes(results("run")).values()) == {(True,)}


def test_every_dollar_of_a_stopped_run_is_in_its_record(cli, options):
    with LoopbackModel(lambda request: Answer(answering(7), completion_tokens=1)) as server:
        limit = ["--max-cost", 0.25, "--sleep", 0.001]
        assert "Spent $0.3000" in cli("run", *options(server, 4), *QUICK_JUDGE, *TEN_CENTS_A_CALL, *limit).stderr
        record = record_of(cli("run", "--stats"))
        assert (record["total_cost"], record["unfinished_cost"]) == (0.2, 0.1)
        assert any("$0.1000" in caveat for caveat in record["caveats"])
        record = record_of(cli("run", "--cont", "--max-cost", 9))
    assert (record["total_cost"], record.get("unfinished_cost")) == (0.8, None)


@pytest.mark.parametrize(
    ("useless", "cause"),
    [
        (Answer("def ans", finish="length"), "--max-tokens"),
        (Answer(reasoning=answering(42)), "reasoning and no answer"),
        (Answer(tool_calls=(("write", {}),)), "only a tool call"),
        (Refusal(400, code="context_length_exceeded"), "overflowed the context"),
    ],
)
def test_five_useless_replies_stop_the_run_and_cont_goes_on(cli, options, useless, cause):
    with LoopbackModel(in_turn(useless)) as server:
        stopped = cli("run", *options(server, 4), *QUICK_JUDGE)
        assert (stopped.exit_code, len(server.requests)) == (1, 5)
        assert re.search(f"The first 5 replies all .*{cause}", " ".join(stopped.stderr.split()))
        assert "start again with --clean" in stopped.stderr
        continued = cli("run", "--cont")
    assert len(server.requests) == 8
    assert "Warning: " in continued.stderr
    assert any(caveat.startswith("8 of 8 replies") and cause in caveat for caveat in record_of(continued)["caveats"])


def test_a_common_symptom_is_in_the_record_the_comparison_and_the_page(cli, options, tmp_path):
    def respond(request):
        return Answer("def ans", finish="length") if asked_about(request) > "e2" else answering(42)

    with LoopbackModel(in_turn(answering(42))) as server:
        clean = cli("clean", *options(server, 5), *QUICK_JUDGE)
        server.respond = respond
        cut = cli("cut", *options(server, 5), *QUICK_JUDGE, "--reasoning-effort", "high")
    assert "replies" not in str(record_of(clean).get("caveats"))
    assert cut.stderr.index("were cut at the token limit") < cut.stderr.index("5/5")
    compared = cli("--diffs", "clean", "cut")
    assert cli("cut", "--report", tmp_path / "page.html").exit_code == 0
    for shown in (str(record_of(cut)["caveats"]), compared.output, (tmp_path / "page.html").read_text()):
        assert "4 of 7 replies were cut at the token limit" in " ".join(shown.split())
        assert "7 of 7 replies showed no reasoning" in " ".join(shown.split())


def test_the_record_says_who_answered_and_a_change_is_a_caveat(cli, options):
    def served_by(model, host):
        fields = {"model": model, "provider": host, "system_fingerprint": "fp_1"}
        return LoopbackModel(in_turn(Answer(answering(42), completion_tokens=1, fields=fields)))

    with served_by("m-0501", "North") as first, served_by("m-0902", "South") as second:
        flags = [*options(first, 2), *QUICK_JUDGE, *TEN_CENTS_A_CALL, "--max-tokens", "1k"]
        record = record_of(cli("one", *flags))
        cli("mixed", *flags, "--max-cost", 0.05, "--no-stream")
        mixed = record_of(cli("mixed", "--cont", "--max-cost", 9, "--api-base", second.url))
    assert {
        "served_model": "m-0501",
        "upstream_host": "North",
        "system_fingerprint": "fp_1",
        "api_base": first.url,
        "temperature": 0,
        "max_tokens": 1024,
        "prices": "$0 in, $100000 out per million tokens (given)",
    }.items() <= record.items()
    assert "seconds_to_first_token" in record.keys() - mixed.keys()
    assert [request.get("stream", False) for request in first.requests + second.requests] == [True, True, False, False]
    for change in ("m-0501, m-0902", "North, South", second.url):
        assert any(change in caveat for caveat in mixed["caveats"])
    (comparison,) = json.loads(cli("--diffs", "one", "mixed", "--json").stdout)
    assert {"served_model", "upstream_host", "api_base"} <= comparison["settings"].keys()


@pytest.mark.parametrize(("alias", "name"), [("sonnet", "claude-sonnet-4-6"), ("4o", "gpt-4o")])
def test_aiders_aliases_resolve_and_the_record_has_the_full_name(cli, options, alias, name):
    with LoopbackModel(in_turn(answering(42))) as server:
        assert record_of(cli("run", *options(server, 1, alias), *QUICK_JUDGE))["model"] == name
        assert cli("run", "--cont", "--model", alias).exit_code == 0
    assert [request["model"] for request in server.requests] == [name]


def test_a_result_that_is_removed_by_hand_gets_its_saved_reply_and_one_line_says_so(cli, options, benchmark_dir):
    with LoopbackModel(in_turn(answering(42))) as server:
        assert "saved replies" not in cli("run", *options(server, 2), *QUICK_JUDGE).stderr
        first, second = benchmark_dir.glob("*--run/*/*/*/*/.aider.results.json")
        first.unlink()
        second.unlink()
        said = " ".join(cli("run", "--cont").stderr.split())
        assert (said.count("saved replies"), "delete its whole folder" in said, len(server.requests)) == (1, True, 2)
        shutil.rmtree(first.parent)
        assert "saved replies" not in cli("run", "--cont").stderr
    assert len(server.requests) == 3


@pytest.mark.parametrize("edit_format", ["tools", "whole"])
def test_a_call_that_the_server_cannot_parse_is_scored_as_malformed(cli, options, results, edit_format):
    with LoopbackModel(in_turn(Refusal(500, "Failed to parse tool call arguments as JSON"))) as server:
        record = record_of(cli("run", *options(server, 1), *QUICK_JUDGE, "-e", edit_format, "--tries", 1))
    assert (record["num_malformed_responses"], record["provider_errors"], len(server.requests)) == (4, 0, 4)
    assert results("run")["python/e0"].tries[0].failure == "malformed"


def test_a_draft_between_marks_of_thought_is_not_applied(cli, options):
    draft = f"<|begin_of_thought|>\n{answering(7)}<|end_of_thought|>\n"
    with LoopbackModel(in_turn(f"{draft}<|begin_of_solution|>{answering(42).rstrip()}<|end_of_solution|>")) as server:
        assert record_of(cli("run", *options(server, 1), *QUICK_JUDGE))["pass_num_1"] == 1
    assert len(server.requests) == 1
