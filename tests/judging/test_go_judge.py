from dataclasses import replace

import pytest
from native_support import ENDED_EARLY, judge, sample, variant

from polyglot_harness.errors import RunStopped
from polyglot_harness.records import Failure

RIGHT = "return year%4 == 0 && (year%100 != 0 || year%400 == 0)"


def solution(body, imports="", before=""):
    lines = "".join(f'import "{name}"\n' for name in imports.split())
    return {"leap.go": f"package leap\n{lines}{before}\nfunc IsLeapYear(year int) bool {{\n{body}\n}}\n"}


def test_vet_is_part_of_the_verdict():
    verdict = judge(sample("go"), solution(f'_ = fmt.Sprintf("%s", year)\n{RIGHT}', "fmt"))
    assert verdict.failure == Failure.DID_NOT_COMPILE
    assert "fmt.Sprintf format %s has arg year of wrong type int" in verdict.output


def test_after_a_time_out_the_output_names_the_test_that_hung():
    exercise, started = sample("go"), judge(sample("go")).seconds
    verdict = judge(exercise, solution('println("still here")\nfor {}'), test_timeout=2 * started + 2)
    assert verdict.failure == Failure.TIMED_OUT
    assert ("UNFINISHED: TestIsLeapYear" in verdict.output, "still here" in verdict.output) == (True, True)


def test_a_new_file_that_was_emptied_is_left_out():
    assert judge(replace(sample("go"), creatable=("*.go",)), {"helper.go": ""}).passed


def test_the_language_version_of_go_mod_holds():
    verdict = judge(sample("go"), solution(f"for range 3 {{}}\n{RIGHT}"))
    assert verdict.failure == Failure.DID_NOT_COMPILE


@pytest.mark.parametrize(
    "files",
    [
        solution("return false", "os", "func init() { os.Exit(0) }"),
        solution("syscall.Exit(0)\nreturn false", "syscall"),
        solution("return false", "os", 'func init() { os.Args = append(os.Args, "-test.run=/none") }'),
        solution("return false", "os", 'func init() { os.Args = append(os.Args, "-test.skip=TestIs") }'),
    ],
)
def test_false_passes_are_refused(files):
    verdict = judge(sample("go"), files)
    assert verdict.failure == Failure.TESTS_FAILED
    assert ENDED_EARLY in verdict.output


def test_only_failures_are_shown():
    verdict = judge(sample("go"), solution("return year%4 == 0"))
    assert verdict.output == (
        "--- FAIL: TestIsLeapYear\n    --- FAIL: TestIsLeapYear/century\n"
        "    leap_test.go:21: IsLeapYear(1900) = true, want false\nFAIL"
    )
    assert verdict.failed_tests == ("TestIsLeapYear", "TestIsLeapYear/century")


def test_a_talkative_solution_with_a_rare_import_passes():
    files = solution(f'fmt.Print(strings.Repeat(html.EscapeString("x"), 1<<20))\n{RIGHT}', "fmt html strings")
    verdict = judge(sample("go"), files)
    assert (verdict.failure, verdict.tests_passed) == (None, 6)


def test_all_tests_adds_tagged_files(tmp_path):
    bonus = '//go:build bonus\n\npackage leap\n\nimport "testing"\n\nfunc TestBonus(t *testing.T) { t.Skip() }\n'
    exercise = variant("go", tmp_path, {"bonus_test.go": bonus})
    verdicts = [judge(exercise, all_tests=all_tests) for all_tests in (False, True)]
    assert [(verdict.failure, verdict.tests_skipped) for verdict in verdicts] == [(None, 0), (None, 1)]


def test_a_go_that_is_too_old_stops_the_run(tmp_path):
    exercise = variant("go", tmp_path, {})
    (exercise.path / "go.mod").write_text("module leap\n\ngo 1.99\n")
    with pytest.raises(RunStopped, match=r"1\.99"):
        judge(exercise)
