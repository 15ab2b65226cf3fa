"""Read a test runner's report, in JUnit XML or TAP. A solution may have written anything in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal
from xml.etree import ElementTree

from junitparser import TestCase
from tap.parser import Parser  # type: ignore[import-untyped]

_PLAIN_HASH = re.compile(r"(?i)\\#|(?<=\S)#|#(?![ \t]*(?:skip|todo)\b)")  # part of a name, and no directive
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # some runners copy colour codes into their reports
_STAND_IN = "\0"


@dataclass(frozen=True)
class ReportedTest:
    name: str  # may be empty, or shared with other tests
    outcome: Literal["passed", "failed", "skipped"]
    details: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RunnerReport:
    tests: list[ReportedTest]
    whole: bool  # the runner reached its end


def read_junit(text: str) -> RunnerReport:
    text = _NOT_XML.sub("", text).lstrip("\ufeff \t\r\n")
    # Entities could expand to gigabytes, and no runner writes a document type.
    if re.match(r"(?>(?:<\?.*?\?>\s*|<!--.*?-->\s*)*)<!DOCTYPE", text, re.DOTALL):
        return RunnerReport([], False)
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError):
        return RunnerReport([], False)
    # Runners nest their suites in many ways, and some put tests outside any.
    tests = [_junit_test(element) for element in root.iter("testcase")]
    suites = [root, *root.iter("testsuite")]
    errors = [error for suite in dict.fromkeys(suites) for error in suite.findall("error")]
    tests += [ReportedTest("(outside any test)", "failed", [error.text or ""]) for error in errors]
    return RunnerReport(tests, True)


def _junit_test(element: ElementTree.Element) -> ReportedTest:
    case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
    name = " ".join(dict.fromkeys(filter(None, [case.classname, case.name])))
    if case.is_failure or case.is_error:
        said = [(result.message or "", result.text or "") for result in case.result]
        return ReportedTest(name, "failed", [text if short in text else f"{short}\n{text}" for short, text in said])
    # GoogleTest and CTest mark a test that did not run in an attribute.
    skipped = case.is_skipped or element.get("status") in ("notrun", "disabled", "skipped")
    return ReportedTest(name, "skipped" if skipped else "passed")


def read_tap(text: str) -> RunnerReport:
    """Subtests count too, since their parent passes when they are skipped. Several streams may follow one another."""
    tests: list[ReportedTest] = []
    plans, outermost, bailed = [], 0, False
    for raw, line in _tap_lines(text):
        category = line.category if line else None
        if category == "test":
            tests.append(_tap_test(line))
            outermost += not raw.startswith(" ")
        elif category == "plan" and raw.startswith("1.."):
            plans.append(line.expected_tests)
        elif tests and tests[-1].outcome == "failed" and not raw.lstrip().startswith("# Subtest"):
            tests[-1].details.append(raw)
        bailed |= category == "bail"
    return RunnerReport(tests, bool(plans) and sum(plans) == outermost and not bailed)


def _tap_lines(text: str) -> Iterator[tuple[str, Any]]:
    """Each line, with what it means. A line of a YAML block or a comment means nothing."""
    parser, block_end, after_test = Parser(), None, False
    for raw in map(str.rstrip, text.removeprefix("\ufeff").split("\n")):
        bare, line = raw.lstrip(" "), None
        if block_end:
            block_end = None if raw == block_end else block_end
        elif after_test and bare == "---" != raw:
            block_end = raw.replace("---", "...")
        elif (len(raw) - len(bare)) % 4 == 0 and re.match(r"(not )?ok( |$)|1\.\.\d{1,9}\b|Bail out!", bare):
            line = parser.parse_line(_PLAIN_HASH.sub(_STAND_IN, bare[:2000]) if "ok" in bare[:6] else bare)
        after_test = bool(line and line.category == "test")
        yield raw, line


def _tap_test(line: Any) -> ReportedTest:
    name = re.sub(r" # time=[\d.]+m?s$", "", line.description.removeprefix("- ").replace(_STAND_IN, "#"))
    if line.todo or (line.ok and line.skip):
        return ReportedTest(name, "skipped")
    return ReportedTest(name, "passed" if line.ok else "failed")
