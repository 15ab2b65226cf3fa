"""Reading what test runners write."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyglot_harness.judging.output import read_junit, read_report, read_tap


@pytest.mark.parametrize(
    ("line", "name", "outcome"),
    [
        ("ok 1 - later # Skipped: no network", "later", "skipped"),
        ("not ok 1 - later # SKIP", "later", "skipped"),
        (r"not ok 1 - a \# SKIP", "a # SKIP", "failed"),
        ("ok 1 adds in 12ms", "adds", "passed"),
        ("ok 1 adds in 0ms # skip", "adds", "skipped"),
        ("ok 1 - adds # time=1.5ms", "adds", "passed"),
    ],
)
def test_a_line_of_tap(line, name, outcome):
    report = read_tap(f"1..1\n{line}\n")
    assert (report.whole, report.named(outcome)) == (True, [name])


@pytest.mark.parametrize("text", ["1..1\nok 1\nbail out! no database", "1..2\nok 1\nok 3", "1..1\nok 0"])
def test_tap_that_leaves_its_plan_is_not_whole(text):
    assert not read_tap(text).whole


def test_a_todo_that_fails_is_skipped_in_junit():
    report = read_junit("<testsuites><testcase name='a'><skipped type='todo'/><failure/></testcase></testsuites>")
    assert (report.named("skipped"), report.output) == (["a"], "")


def test_tap_subtests_directives_and_blocks():
    text = (
        "TAP version 13\n    ok 1 - a # SKIP\n    not ok 2 - List#size\n      ---\n      said: |\n        ok 9\n"
        "      ...\n    1..2\nnot ok 1 - suite\nok 2 - #2 # skip why\nnot ok 3 # TODO\nokay\n1..3\n"
    )
    report = read_tap(text)
    found = [(test.name, test.outcome) for test in report.tests]
    assert found == [("a", "skipped"), ("List#size", "failed"), ("suite", "failed"), ("#2", "skipped"), ("", "skipped")]
    assert report.whole
    assert not any(read_tap(cut).whole for cut in (text.removesuffix("1..3\n"), text + "Bail out!", "1..2\nok"))


def test_junit_suites_nest_and_entities_are_refused():
    case = "<testcase classname='A' name='b'><error>\x1bboom</error></testcase>"
    inner = f"<testsuite><testsuite>{case}</testsuite></testsuite>"
    report = read_junit(f"<?xml version='1.0' encoding='UTF-8'?><testsuites><testcase name='a'/>{inner}</testsuites>")
    assert [(test.name, test.outcome) for test in report.tests] == [("a", "passed"), ("A b", "failed")]
    assert not read_junit("<!DOCTYPE a [<!-- <testsuite --><!ENTITY b 'c'>]><testsuite/>").whole


PIECES = [
    "ok",
    "not ok",
    " 1",
    "1..",
    "9" * 5000,
    "\n",
    "    ",
    "#",
    " SKIP",
    "---",
    "...",
    "TAP version 1",
    "Bail out!",
]
PIECES += ['{"numTotalTests":1,"testResults":[', '{"Action":"fail","Test":', '"a"', "{}", "]}", "}", "running 1 test"]
PIECES += ["<testsuite>", "</testsuite>", "<testcase/>", "<error/>", "&", "\0", "<?xml version='1.0' encoding='x'?>"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_as_no_more_tests_than_it_mentions(text):
    assert len(read_tap(text).tests) <= text.count("ok")
    assert len(read_report(text).tests) <= len(text)
    assert len(read_junit(text).tests) <= text.count("<testcase") + text.count("<error")
