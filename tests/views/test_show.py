import shutil

import pytest

from loopback import LoopbackModel, in_turn
from made_runs import ORIGINAL_A, ORIGINAL_B, make_run, result_for
from polyglot_harness.records import Failure, Try
from polyglot_harness.runs.logbook import HISTORY, Kind
from polyglot_harness.runs.rundir import RESULTS
from support import answering, local, make_set

TASK = [(Kind.SYSTEM, "Be brief."), (Kind.MESSAGE, "Say the number.")]
WRONG = Try(
    passed=False, failure=Failure.TESTS_FAILED, tests_passed=1, tests_failed=2, failed_tests=("TestZero", "TestOne")
)


def saying(*passages):
    return lambda exercise_id: [[*TASK, *passages]]


def words(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_a_real_runs_conversation_has_its_edits_and_failed_tests(cli, tmp_path):
    exercises = make_set(tmp_path / "set", ["a"])
    with LoopbackModel(in_turn(answering(41), answering(43))) as server:
        cli("run", *local(server), "--exercises-dir", exercises)
    lines = words(cli("--show", "run", "-k", "a").stdout)
    assert lines[0].startswith("python/a in run: failed after 2 tries (")
    landmarks = ["Try 1: 1 of 1 test failed", "Message:", "Reply:", "Edit:", "+ return 41", "Failed tests:"]
    landmarks += ["Try 2: 1 of 1 test failed", "- return 41", "+ return 43"]
    places = [lines.index(line) for line in landmarks]
    assert places == sorted(places)
    assert "test_answer" in lines[lines.index("Failed tests:") + 1]
    assert "test_answer" in words(cli("--show").stdout)[1]


def test_without_a_keyword_each_failure_takes_one_line(cli, benchmark_dir):
    outcomes = {
        "go/broken": result_for("go/broken", "F", failure=Failure.DID_NOT_COMPILE),
        "go/down": "E",
        "go/right": "FP",
        "go/waiting": None,
        "go/wrong": result_for("go/wrong", "F", tries=(WRONG,)),
    }
    output = "Verdict: did_not_compile (0 passed, 0 failed)\n\n# say\n./say.go:3:2: undefined: fmt\nFAIL"
    make_run(benchmark_dir, "run", outcomes, events=saying((Kind.TESTS, output)))
    assert words(cli("--show", "run").stdout) == [
        "run: 3 of 4 exercises did not pass, with 1 more unfinished",
        "go/broken did not compile or load ./say.go:3:2: undefined: fmt",
        "go/down errored, and not scored The provider kept failing.",
        "go/wrong 2 of 3 tests failed TestZero",
    ]


def test_tests_that_cannot_be_imported_are_listed_with_the_exception(cli, tmp_path):
    exercises = make_set(tmp_path / "set", ["a"])
    with LoopbackModel(in_turn(answering("41\nimport nothing_like_it"))) as server:
        cli("run", *local(server), "--exercises-dir", exercises, "--tries", 1)
    assert words(cli("--show").stdout)[1].endswith("ModuleNotFoundError: No module named 'nothing_like_it'")


@pytest.fixture
def two_runs(benchmark_dir):
    right = saying((Kind.REASONING, "Hm."), (Kind.REPLY, "It is\nzero."), (Kind.TESTS, "ok"))
    wrong = saying((Kind.NOTE, "The call failed."), (Kind.REPLY, "It is\nnought."), (Kind.TESTS, "no"))
    make_run(benchmark_dir, "old", {"go/say": "P", "go/say-more": "P"}, events=right)
    make_run(benchmark_dir, "same", {"go/say": "P"}, events=saying((Kind.REPLY, "It is\nzero."), (Kind.TESTS, "ok")))
    make_run(benchmark_dir, "new", {"go/say": result_for("go/say", "F", tries=(WRONG,))}, events=wrong)


def test_two_runs_show_where_their_conversations_part(cli, two_runs):
    lines = words(cli("--show", "old", "new", "-k", "go/say").stdout)
    assert "The conversations part at the reply of try 1" in lines
    start = lines.index("--- old")
    assert lines[start : start + 6] == ["--- old", "+++ new", "@@ -1,2 +1,2 @@", "It is", "-zero.", "+nought."]
    assert lines.index("zero.") < lines.index("From there on, in new") < lines.index("TestOne")
    assert "Say the number." not in lines
    assert "are the same" in cli("--show", "old", "same", "-k", "go/say").stdout


def test_two_runs_with_other_prompts_start_where_the_replies_differ(cli, benchmark_dir):
    def story(system, second):
        first = [(Kind.SYSTEM, system), (Kind.MESSAGE, "Say it.\n" * 500), (Kind.REPLY, "one"), (Kind.TESTS, "no")]
        return lambda _: [first, [(Kind.MESSAGE, "Again."), (Kind.REPLY, second), (Kind.TESTS, "no")]]

    for name, system, second in (
        ("old", "Be full.", "x = 2"),
        ("new", "Be brief.", "# ..."),
        ("same", "Hi.", "x = 2"),
    ):
        make_run(benchmark_dir, name, {"go/say": "FF"}, events=story(system, second))
    lines = words(cli("--show", "old", "new", "-k", "say").stdout)
    assert lines[3] == "The conversations part at the reply of try 2"
    assert lines[9:11] == ["-x = 2", "+# ..."]
    assert "Say it." not in lines
    assert "part at the system prompt of try 1" in cli("--show", "old", "same", "-k", "say").stdout


def test_two_runs_without_a_keyword_list_what_either_failed(cli, two_runs):
    lines = words(cli("--show", "old", "new").stdout)
    assert lines[2:] == ["go/say passed on try 1 2 of 3 tests failed the reply of try 1 TestZero"]


def test_an_exercise_that_only_one_run_has_is_shown_from_that_run(cli, two_runs):
    shown = cli("--show", "new", "old", "-k", "more").stdout
    assert all(text in shown for text in ("go/say-more in new: not run", "Say the number."))


def test_a_whole_id_is_one_exercise_and_a_wrong_keyword_is_named(cli, two_runs):
    assert "say-more" not in cli("--show", "old", "-k", " Go/Say").stdout
    assert "say-more" in cli("--show", "old", "-k", "say").stdout
    refused = cli("--show", "old", "-k", "sya")
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "Did you mean say?" in refused.stderr


def test_an_exercise_under_way_shows_what_there_is_and_no_control_code(cli, benchmark_dir):
    make_run(benchmark_dir, "run", {"go/a": None}, events=saying((Kind.REPLY, "\x1b[2J\x9b1m\rTry 9:\r\n\tend\u202e")))
    lines = cli("--show", "run", "-k", "a").stdout.split("\n")
    assert lines[0] == "go/a in run: unfinished"
    assert lines[-3:] == [r"    \x1b[2J\x9b1m\rTry 9:", r"        end\u202e", ""]


def test_runs_by_aiders_harness_show_their_history_or_why_there_is_none(cli, tmp_path):
    run_dir = shutil.copytree(ORIGINAL_A, tmp_path / ORIGINAL_A.name)
    (run_dir / "go/exercises/practice/say" / HISTORY).write_text("#### Said aloud")
    shown = cli("--show", run_dir, ORIGINAL_B, "-k", "go/say").stdout
    assert all(text in shown for text in ("Said aloud", "No conversation:"))
    assert "ValueError: No config file found" in cli("--show", run_dir).stdout


def test_a_damaged_result_by_aiders_harness_is_unfinished_as_ours_is(cli, tmp_path):
    run_dir = shutil.copytree(ORIGINAL_A, tmp_path / ORIGINAL_A.name)
    (run_dir / "go/exercises/practice/say" / RESULTS).write_text('{"tests_outc')
    assert words(cli("--show", run_dir).stdout)[0].endswith("with 1 more unfinished")
    assert words(cli("--show", run_dir, "-k", "go/say").stdout)[0] == "go/say in fixture-a: unfinished"


def test_a_damaged_event_does_not_hide_its_reply(cli, benchmark_dir):
    cli("run", "--demo", "-k", "leap", "--no-unit-tests")
    (events,) = benchmark_dir.rglob(".aider.events.jsonl")
    events.write_text(events.read_text().replace('"kind":"Reply"', '"kind'))
    assert "This is the exercise's reference solution." in cli("--show", "run", "-k", "leap").stdout
