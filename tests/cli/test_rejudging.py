"""Stored tries are judged again with no model, and a lost pass is seen."""

import json

import pytest
import yaml

from loopback import LoopbackModel, text_of
from polyglot_harness.runs.tries import read_turns
from support import answering, asked_about, local, record_of

UNCLOSED = "answer.py\n```python\ndef answer():\n"


def outcomes(results):
    keys = ("passed", "failure", "verdict", "edited", "failed_tests")
    return {name: [[one[key] for key in keys] for one in result["tries"]] for name, result in results.items()}


def test_an_unchanged_run_gives_the_same_outcomes_with_no_request(cli, tiny_set, results, benchmark_dir):
    tiny_set("first", "second", "stubborn", "garbled")

    def respond(request):
        second = answering(42 if "41 == 42" in text_of(request) else 41)
        replies = {"first": answering(42), "second": second, "stubborn": answering(1), "garbled": UNCLOSED}
        return replies[asked_about(request)]

    with LoopbackModel(respond) as server:
        recorded = record_of(cli("run", *local(server), "-t", 4, "--input-price", 100, "--output-price", 100))
        server.requests.clear()
        again = record_of(cli("again", "--rejudge", "run"))
    assert (server.requests, outcomes(results("again"))) == ([], outcomes(results("run")))
    assert again["total_cost"] == again["reused_cost"] == recorded["total_cost"] > 0

    (folder,) = benchmark_dir.glob("*--run/*/*/*/second")
    assert [turn.files["answer.py"].split()[-1] for turn in read_turns(folder)] == ["41", "42"]
    # The same wrong file again is no edit, but what failed is still the tests.
    _, (_, failure, _, edited, (failed_test,)) = outcomes(results("run"))["stubborn"]
    assert (failure, edited, "test_answer" in failed_test) == ("tests_failed", False, True)
    assert outcomes(results("run"))["garbled"][0][1:3] == ["malformed", "tests_failed"]
    assert "--rejudge cannot change model" in cli("other", "--rejudge", "run", "--temperature", 1).stderr


@pytest.mark.parametrize("flag", ["--replay", "--rejudge"])
def test_passes_that_a_stricter_judge_loses_fail_the_gate(cli, tiny_set, results, flag):
    tiny_set(*(f"task{number}" for number in range(10)))
    with LoopbackModel(lambda request: answering("42  # lax" if asked_about(request) < "task2" else 42)) as server:
        record_of(cli("run", *local(server), "-t", 4, "--test-command", "python=grep -q 42 answer.py"))
    stricter = cli("strict", flag, "run", "--test-command", "python=grep -q '42$' answer.py")
    (record,) = yaml.safe_load(stricter.stdout)
    assert (stricter.exit_code, record["pass_rate_2"], results("strict")["task0"]["tests_outcomes"]) == (1, 80, [False])
    assert any("never made" in caveat for caveat in record["caveats"])

    gate = cli("--diffs", "run", "strict", "--fail-on-regression", "--json")
    (comparison,) = json.loads(gate.stdout)
    lost = [(each["exercise"], each["reason"]) for each in comparison["lost"]]
    assert lost == [("python/task0", "tests_failed"), ("python/task1", "tests_failed")]
    assert (gate.exit_code, comparison["pairs"], comparison["change"]) == (3, 10, -20)


def test_an_agents_untested_work_is_judged_later_without_the_agent(cli, tiny_set, monkeypatch):
    tiny_set("one")
    monkeypatch.setenv("ANSWER", "42")
    agent = ("--agent", 'echo "answer = lambda: $ANSWER" > answer.py', "--agent-env", "ANSWER")
    record_of(cli("run", *agent, "--no-unit-tests"))
    monkeypatch.delenv("ANSWER")
    assert record_of(cli("again", "--rejudge", "run", "--all-tests"))["pass_num_1"] == 1


def test_an_edited_folder_is_tested_and_no_score_changes(cli, tiny_set, results, benchmark_dir):
    tiny_set("one", "other")
    record_of(cli("run", "--no-aider", "--tries", 1))
    before = results("run")
    (folder,) = benchmark_dir.glob("*--run/*/*/*/one")
    (folder / "answer.py").write_bytes(b"\xef\xbb\xbfdef answer():\r\n    return 41\r\n")
    (folder / "answer_test.py").write_text("def test_answer():\n    pass\n")
    wrong = cli("--rejudge", "run", "-k", "one")
    assert (wrong.exit_code, "assert 41 == 42" in wrong.stdout) == (1, True)
    (folder / "answer.py").write_text("def answer():\n    return 42\n")
    right = cli("--rejudge", "run", "-k", "one")
    assert (right.exit_code, right.stdout.startswith("python/one: Verdict: passed")) == (0, True)
    assert results("run") == before
    assert "-k" in cli("--rejudge", "run").stderr
