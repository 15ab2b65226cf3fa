import pytest
from native_support import ENDED_EARLY, judge, sample

from polyglot_harness.records import Failure

DECLARED = "namespace leap { bool is_leap_year(int year); }\n"
RULE = "year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)"


def returning(expression, before=""):
    return {"leap.cpp": f'#include "leap.h"\n{before}\nbool leap::is_leap_year(int year) {{ return {expression}; }}\n'}


@pytest.mark.parametrize(
    ("files", "said"),
    [
        # Catch includes <string>, and so does the source file; the header still needs it.
        (
            {"leap.h": f"{DECLARED}std::string name();\n", "leap.cpp": '#include <string>\n#include "leap.h"\n'},
            "string",
        ),
        (returning(RULE, "static int unused;"), "-Werror=unused-variable"),
        ({"leap.cpp": ""}, "is_leap_year"),
    ],
)
def test_what_the_exercises_own_build_refuses(files, said):
    verdict = judge(sample("cpp"), files)
    assert verdict.failure == Failure.DID_NOT_COMPILE
    assert said in verdict.output


@pytest.mark.parametrize(
    "files",
    [
        returning("std::exit(0), year", "#include <cstdlib>"),
        {"leap.h": f"#undef EXERCISM_RUN_ALL_TESTS\n{DECLARED}", **returning("year == 0")},
    ],
)
def test_false_passes_are_refused(files):
    verdict = judge(sample("cpp"), files)
    assert verdict.failure == Failure.TESTS_FAILED
    assert ENDED_EARLY in verdict.output


def test_a_wrong_answer_is_counted_and_shown():
    verdict = judge(sample("cpp"), returning("year % 4 == 0"))
    assert (verdict.failure, verdict.tests_passed, verdict.tests_failed) == (Failure.TESTS_FAILED, 4, 1)
    assert verdict.failed_tests == ("century",)
    assert "REQUIRE_FALSE( leap::is_leap_year(1900) )" in verdict.output


def test_a_header_that_compiles_only_before_catch_passes():
    header = f"namespace leap {{ inline bool is_leap_year(int year) {{ return {RULE}; }} int INFO(int, int); }}\n"
    verdict = judge(sample("cpp"), {"leap.h": header, "leap.cpp": ""})
    assert verdict.passed, verdict.output
