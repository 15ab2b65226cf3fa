import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from native_support import PROGRAMS, judge, make_judge, sample

from polyglot_harness.errors import BadInput, ExerciseError, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging import output
from polyglot_harness.records import Failure
from support import SAMPLE, need


@pytest.mark.parametrize("language", PROGRAMS)
def test_the_reference_passes_and_the_stub_fails_in_the_same_words_each_time(language):
    exercise = sample(language)
    verdict = judge(exercise)
    assert (verdict.failure, verdict.tests_passed) == (None, 6 if language == "go" else 5)
    first, second = (judge(exercise, exercise.stub()) for _ in range(2))
    assert first.failure == (Failure.DID_NOT_COMPILE if language == "cpp" else Failure.TESTS_FAILED)
    assert first.output == second.output
    assert "leap" in first.output
    assert "polyglot-" not in first.output


@pytest.mark.parametrize("language", ["cpp", "go", "rust"])
def test_a_missing_compiler_names_its_installation(language, monkeypatch, tmp_path):
    exercise = sample(language)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RunStopped, match=r"is not installed\. Install it with"):
        make_judge().versions([exercise])


def test_an_unknown_language_needs_a_command():
    with pytest.raises(BadInput, match="--test-command zig=COMMAND"):
        make_judge().versions([replace(sample("python"), language="zig")])


def test_only_editable_files_are_judged():
    exercise = sample("python")
    assert judge(exercise, {**exercise.stub(), "leap_test.py": "def test_nothing(): pass"}).tests_failed == 5


def test_the_judges_words_come_from_the_prompts():
    exercise, prompts = sample("python"), {"tests_incomplete": "\nDo not exit in {file_list}.\n"}
    files = {"leap.py": "import os; os._exit(0)"}
    assert replace(make_judge(), prompts=prompts).judge(exercise, files).output.endswith("Do not exit in leap.py.")
    assert make_judge().judge(exercise, files).output.endswith("were skipped: not every expected test ran.")


def test_a_time_out_is_named():
    verdict = judge(sample("python"), {"leap.py": "while True: pass"}, test_timeout=1)
    assert verdict.failure == Failure.TIMED_OUT
    assert verdict.output.endswith("The tests timed out after 1 seconds.")


def test_a_command_judges_a_seventh_language_with_a_program_on_the_users_path(monkeypatch, tmp_path):
    program = tmp_path / "bin" / "check-leap"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\ngrep -q 400 leap.py\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    exercise, commands = replace(sample("python"), language="zig"), {"zig": "check-leap"}
    assert judge(exercise, test_commands=commands).passed
    assert judge(exercise, exercise.stub(), test_commands=commands).output == "The test command exited with status 1."


def test_a_command_sees_the_tests_that_aiders_harness_enables():
    need("node", "npm")
    exercise = Exercise.read("javascript", SAMPLE / "javascript" / "exercises" / "practice" / "leap")
    assert "xtest(" in (exercise.path / exercise.tests[0]).read_text()
    command = f"grep -q 'test(' {exercise.tests[0]} && ! grep 'xtest(' {exercise.tests[0]}"
    assert judge(exercise, test_commands={"javascript": command}).passed


@pytest.mark.parametrize(
    ("command", "error"), [("no-such-runner -x", BadInput), ("echo 'a", BadInput), ("cd . && no-such", ExerciseError)]
)
def test_a_command_that_cannot_run_is_not_scored(command, error):
    with pytest.raises(error):
        judge(sample("python"), test_commands={"python": command})


@pytest.mark.parametrize("command", ["sh leap.py", "sh -n leap.py && sh leap.py 2>&- && cp /bin/true built; ./built"])
def test_a_program_that_is_missing_through_the_solutions_fault_is_scored(command):
    verdict = judge(sample("python"), {"leap.py": "invented-program 4"}, test_commands={"python": command})
    assert (verdict.failure, verdict.output.endswith("status 127.")) == (Failure.TESTS_FAILED, True)


@pytest.mark.parametrize(("language", "command"), [("go", "go test ./..."), ("rust", "cargo test")])
def test_an_exercises_own_command_works_in_the_sandbox(language, command):
    verdict = judge(sample(language), test_commands={language: command})
    assert verdict.passed, verdict.output


@given(st.integers(1, 3000), st.integers(0, 3000))
def test_cutting_keeps_the_first_error_and_the_summary(width, lines):
    text = "first error\n" + ("x" * width + "\n") * lines + "summary"
    cut = output.cut(text, "[cut]")
    assert cut.startswith("first error\n")
    assert cut.endswith("summary")
    assert len(cut) <= 24_000 + len("[cut]") + 2
    assert (cut == text) != ("[cut]" in cut)
