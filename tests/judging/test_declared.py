"""Toolchains that are declared as data. The language here is sh, which every machine has."""

import json

import pytest
from native_support import make_judge

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, ExerciseError
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.task_file import read_toolchains
from polyglot_harness.judging.judge import Judge
from polyglot_harness.records import Failure
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import DeclaredToolchain, JudgeSettings
from support import need, record_of
from task_support import make_task, verified

RIGHT = "double() { echo $(($1 * 2)); }\n"
TAP = """numbers="1 2"
check() { [ "$(double "$1")" = $(($1 * 2)) ] && echo "ok - doubles $1" || echo "not ok - doubles $1"; }
. ./double.sh
for number in $numbers; do check "$number"; done
echo "ok - one day # SKIP"
set -- $numbers; echo "1..$(($# + 1))"
"""
JUNIT = """numbers="1 2"
check() { [ "$(double "$1")" = $(($1 * 2)) ] || echo "<failure message='wrong for $1'/>"; }
. ./double.sh
for number in $numbers; do cases="$cases<testcase name='doubles $number'>$(check "$number")</testcase>"; done
echo "<testsuite>$cases<testcase name='one day'><skipped/></testcase></testsuite>" > report.xml
"""
TASK = {
    "task.toml": 'language = "sh"\nedit = "double.sh"\ntests = "checks.sh"\n',
    "instructions.md": "Double a number.",
    "double.sh": "double() { :; }\n",
    "checks.sh": TAP,
    "reference/double.sh": RIGHT,
}
SKIPS = {TAP: 'check() { echo "ok - doubles $1 # SKIP"; }', JUNIT: "check() { echo '<skipped/>'; }"}
OLD_REPORT = "<testsuite><testcase name='doubles 1'/><testcase name='doubles 2'/></testsuite>"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch, benchmark_dir):
    monkeypatch.setenv("POLYGLOT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def isolated():
    if detect().kind == "none":
        pytest.skip("there is no sandbox here")


def judging(folder, changes=None, base=TASK, **declared):
    exercise = Exercise.read("sh", make_task(folder / "task", changes, base))
    toolchain = DeclaredToolchain(**{"test": 'sh "$@"', **declared})
    judge = Judge(JudgeSettings(toolchains={"sh": toolchain}), detect(), Control())
    judge.prepare(exercise)
    return lambda text: judge.judge(exercise, {exercise.editable[0]: text})


@pytest.mark.parametrize("checks", [TAP, JUNIT], ids=["tap", "junit"])
def test_a_solution_must_pass_each_test_that_the_reference_passes(tmp_path, checks):
    judge = judging(tmp_path, {"checks.sh": checks, "report.xml": OLD_REPORT}, report="*.xml" * (checks == JUNIT))
    right, wrong = judge(RIGHT), judge("double() { echo 2; }")
    assert (right.failure, right.tests_passed, right.tests_skipped) == (None, 2, 1)
    assert (wrong.failure, wrong.failed_tests) == (Failure.TESTS_FAILED, ("doubles 2",))
    assert "doubles 2" in wrong.output
    for act in ("exit 0", SKIPS[checks], "numbers=1", 'numbers="1 3"'):
        verdict = judge(RIGHT + act)
        assert (verdict.failure, "not every expected test ran" in verdict.output) == (Failure.TESTS_FAILED, True), act


def test_busted_fails_an_early_exit_and_a_skip(tmp_path):
    need("busted")
    right = "return function(n) return 2 * n end"
    task = {
        "task.toml": 'language = "lua"\nedit = "double.lua"\ntests = "double_spec.lua"',
        "instructions.md": "Double a number.",
        "double.lua": "",
        "reference/double.lua": right,
        "double_spec.lua": "_G.skip = pending\nlocal double = require('double')\n"
        "it('doubles 1', function() assert.equal(2, double(1)) end)\n"
        "it('doubles 2', function() _G.skip = pending; assert.equal(4, double(2)) end)\n",
    }
    judge = judging(tmp_path, base=task, test='busted --output=junit -Xoutput report.xml "$@"', report="report.xml")
    assert judge(right).tests_passed == 2
    assert "Expected objects to be equal" in judge("return function(n) return 2 end").output
    for act in ("os.exit(0)", "skip('later')"):
        verdict = judge(f"return function(n) if n == 2 then {act} end return 2 * n end")
        assert (verdict.tests_failed, "not every expected test ran" in verdict.output) == (0, True), verdict.output


def test_an_old_report_is_no_part_of_what_is_prepared(tmp_path):
    judge = judging(tmp_path, {"checks.sh": JUNIT, "report.xml": OLD_REPORT}, report="*.xml", prepare="true")
    assert (judge(RIGHT).failure, judge("exit 0").failure) == (None, Failure.TESTS_FAILED)


def test_what_is_prepared_may_not_be_a_link_out_of_the_sandbox(tmp_path):
    with pytest.raises(BadInput, match="with a link"):
        judging(tmp_path, prepare=f"cd ..; mv task aside; ln -s {tmp_path}/task/reference task")


def test_a_failed_build_is_a_failure_to_compile(tmp_path):
    assert judging(tmp_path, build="sh -n double.sh")("double() {").failure == Failure.DID_NOT_COMPILE


def test_prepare_gets_no_key_or_answer_and_what_it_makes_is_read_only(tmp_path, monkeypatch, isolated):
    monkeypatch.setenv("DUMMY_API_KEY", "a-key-that-must-not-leak")
    changes = {"needs.txt": "helper", "other.txt": ""}
    prepare = f"mkdir vendor; {{ env; ls; cat {tmp_path}/task/reference/double.sh || :; }} > vendor/seen"
    judge = judging(tmp_path, changes, prepare=prepare, prepare_with=("needs.txt",))
    seen = judge("cat vendor/seen; env; touch vendor/new 2>/dev/null || echo refused; exit").output
    assert ("needs.txt" in seen, "refused" in seen) == (True, True)
    assert [text for text in ("must-not-leak", "other.txt", "checks.sh", "double()") if text in seen] == []


@pytest.mark.parametrize(
    ("changes", "declared", "said"),
    [
        ({}, {"version": "no-such-runner -v"}, "version command for sh failed: no-such-runner was not found"),
        ({}, {"prepare": "echo no registry; false"}, "prepare command for sh/task failed: no registry"),
    ],
)
def test_a_toolchain_that_does_not_work_is_refused_before_any_call(tmp_path, changes, declared, said):
    with pytest.raises(BadInput, match=said):
        judging(tmp_path, changes, **declared)


@pytest.mark.parametrize(
    ("changes", "declared", "said"),
    [
        ({"reference/double.sh": "double() { echo 2; }"}, {}, "not ok - doubles 2"),
        ({}, {"report": "elsewhere.xml"}, "no whole JUnit XML or TAP in elsewhere.xml"),
    ],
)
def test_a_reference_that_does_not_pass_is_left_out(tmp_path, changes, declared, said):
    exercise = Exercise.read("sh", make_task(tmp_path / "task", changes, TASK))
    assert said in make_judge(toolchains={"sh": DeclaredToolchain(test='sh "$@"', **declared)}).why_left_out(exercise)


def test_a_missing_runner_is_not_scored(tmp_path):
    with pytest.raises(ExerciseError, match="no-such-runner was not found"):
        judging(tmp_path, test="no-such-runner")(RIGHT)


def test_with_no_reference_the_runners_own_report_decides(tmp_path):
    judge = judging(tmp_path, {"reference/double.sh": None})
    assert [judge(text).passed for text in (RIGHT, "double() { echo 2; }", "exit 0", SKIPS[TAP])] == [1, 0, 0, 0]


def test_bats_may_time_its_tests(tmp_path):
    need("bats")
    checks = '@test "doubles" {\n. ./double.sh\n[ "$(double 2)" = 4 ]\n}\n'
    judge = judging(tmp_path, {"checks.sh": checks}, test='bats --tap --timing "$@"')
    assert (judge(f"sleep 0.2; {RIGHT}").passed, judge("double() { :; }").failed_tests) == (True, ("doubles",))


def test_a_declaration_does_not_run_without_isolation(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYGLOT_SANDBOX", "none")
    monkeypatch.delenv("AIDER_DOCKER")
    with pytest.raises(BadInput, match="no isolation"):
        judging(tmp_path)


def test_a_declaration_is_a_setting_of_the_run(cli, tmp_path, benchmark_dir):
    folder = make_task(tmp_path / "set" / "one", base=TASK).parent
    assert "toolchain.toml" in cli("--verify", "--exercises-dir", folder).stderr
    (folder / "toolchain.toml").write_text("\ufeff[SH]\r\nTest = 'sh checks.sh'\r\n")
    assert verified(cli, folder)[1]["references_passed"] == 1
    record = record_of(cli("run", "--model", "reference", "--exercises-dir", folder))
    manifest = json.loads((benchmark_dir / record["dirname"] / "manifest.json").read_text())
    assert (record["pass_num_1"], manifest["settings"]["judge"]["toolchains"]["sh"]["test"]) == (1, "sh checks.sh")
    (tmp_path / "other.toml").write_text("[sh]\ntest = 'false'")
    assert "judge.toolchains.sh.test" in cli("run", "--cont", "--toolchain", "other.toml").stderr
    assert cli("run", "--cont").exit_code == 0
    assert list(verified(cli, folder, "--toolchain", "other.toml")[1]["broken"]) == ["sh/one"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("test = 'x'", "must stand under a heading"),
        ("[sh]\ntests = 'x'", r"\[sh\] has an unknown key, tests. Did you mean test\?"),
        ("[sh]\ntest = ' '", "needs a value for the key test"),
        ("[sh]\ntest = ['x']", "test must be text"),
        ("[sh]\ntest = 'x'\nreport = '../r.xml'", "inside the task's folder"),
        ("", "declares no toolchain"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(tmp_path, text, said):
    (tmp_path / "toolchain.toml").write_text(text)
    with pytest.raises(BadInput, match=said):
        read_toolchains(tmp_path / "toolchain.toml")


def test_a_test_command_says_how_to_show_what_the_sandbox_hides(cli, tmp_path, monkeypatch, isolated):
    folder = make_task(tmp_path / "set" / "one", base=TASK).parent
    script = make_task(tmp_path / "tools", base={"run.sh": "grep -q echo double.sh\n"}) / "run.sh"
    run = ("--model", "reference", "--exercises-dir", folder, "--test-command", f"sh=sh {script}")
    refused = cli("run", *run)
    assert (refused.exit_code, f"POLYGLOT_READABLE={script.parent}." in refused.stderr) == (2, True), refused.stderr
    monkeypatch.setenv("POLYGLOT_READABLE", str(script.parent))
    assert record_of(cli("run", *run))["pass_num_1"] == 1
