"""What a test runner printed and reported. A solution may have written anything there."""

import re
import runpy
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import msgspec

from polyglot_harness.credentials import mask
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.languages import language_named
from polyglot_harness.exercises.repository_task import RepositoryTask
from polyglot_harness.records import Failure, Verdict
from polyglot_harness.runs.logbook import failing_lines
from polyglot_harness.userfiles import cache_dir

Status = Literal["passed", "failed", "skipped"]

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # some runners copy colour codes into their reports
_TAP_TEST = re.compile(r"(?:    )*(not )?ok(?= |$) *(\d{1,9}\b)? *(?:-(?: |$))?(.*)")
_TAP_DIRECTIVE = re.compile(r"(?i)(?:^|\s)#\s*(?:skip|todo)")
_TAP_DURATION = re.compile(r" (?:# )?(?:in |time=|\()[\d.]+ ?(?:m?s|sec)\)?$")
HEAD_CHARACTERS, TAIL_CHARACTERS = 18_000, 6_000
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_MARGIN = re.compile(r"^(?>(?:E |[\s>])*)(?:\d+ *[|:])?\s*")
# Nine digits and more, so that 32-bit values in a test's data stay as they are.
_ADDRESS = re.compile(r"\b0x(?:0000)?[0-9a-f]{9,12}\b")


@dataclass(frozen=True)
class Test:
    name: str  # may be empty, or shared with other tests
    outcome: Status
    # Tests are compared by their number in each group. Where names are made of data, which may differ between runs or
    # between right solutions, the group is the function or file. A test that a solution brought has none.
    group: str | None


@dataclass(frozen=True)
class Report:
    output: str = ""  # for the model to read
    tests: Sequence[Test] = ()  # in an order that is the same on every run
    built: bool = True
    whole: bool = False  # the runner reached its end
    tolerated: bool = False  # this is a reference's, and its failed tests and its exit status count for no solution

    def named(self, outcome: Status) -> list[str]:
        return [test.name for test in self.tests if test.outcome == outcome]


def outcome_of(word: str) -> Status:
    return "passed" if word.lower().startswith(("pass", "ok")) else "failed" if "fail" in word.lower() else "skipped"


def lacks_passes(report: Report, reference: Report) -> bool:
    """Whether a test that the reference passes did not run. A failed test accounts for the rest of its group."""
    wanted, found = (Counter(t.group for t in each.tests if t.outcome == "passed") for each in (reference, report))
    return bool((wanted - found).keys() - {None, *(test.group for test in report.tests if test.outcome == "failed")})


def read_runner(text: str, output: str, editable: Collection[str]) -> Report:
    """The JSON that our own runners write. Each group starts with the test's file."""
    try:
        report = msgspec.json.decode(text, type=Report)
    except msgspec.DecodeError:
        return Report(output)
    tests = [replace(t, group=None) if str(t.group).partition("::")[0] in editable else t for t in report.tests]
    return replace(report, output=output, tests=tests)


def read_report(text: str) -> Report:
    """In any format that a declared toolchain may use. The output is what it says of each failure, after a NUL."""
    text = text.lstrip("\ufeff \t\r\n")
    return next((read for sign, read in _FORMATS if re.search(sign, text)), read_tap)(text)


def read_junit(text: str) -> Report:
    text = _NOT_XML.sub("", text)
    # Entities could expand to gigabytes, and no runner writes a document type.
    if re.match(r"(?>(?:<\?.*?\?>\s*|<!--.*?-->\s*)*)<!DOCTYPE", text, re.DOTALL):
        return Report()
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError, LookupError):
        return Report()
    tests, said = [], ""
    # Runners nest their suites in many ways, and some put tests or errors outside any.
    suites = [suite for suite in dict.fromkeys([root, *root.iter("testsuite")]) if suite.tag != "testcase"]
    for case in (*root.iter("testcase"), *(suite for suite in suites if suite.findall("error"))):
        name = " ".join(dict.fromkeys(filter(None, [case.get("classname"), case.get("name")])))
        faults = [(each.get("message", ""), each.text or "") for each in case if each.tag in ("failure", "error")]
        # Node writes a failed todo with both elements. GoogleTest and CTest use an attribute.
        skipped = case.findall("skipped") or case.get("status") in ("notrun", "disabled", "skipped")
        tests.append(Test(name, "skipped" if skipped else "failed" if faults else "passed", name.partition("[")[0]))
        if faults and not skipped:
            details = "\n".join(long if short in long else f"{short}\n{long}" for short, long in faults)
            said += f"\0FAILED {name}\n{details.strip()}"
    return Report(said, tests, whole=True)


def read_tap(text: str) -> Report:
    """Subtests count too, since their parent passes when they are skipped. Several streams may follow one another."""
    tests: list[Test] = []
    said, plans, numbers, bailed = [], [], [], False
    for line, in_block in _tap_lines(text):
        if not in_block and (point := _TAP_TEST.match(line[:2000])):
            title, *directive = _TAP_DIRECTIVE.split(point[3], maxsplit=1)
            name = _TAP_DURATION.sub("", title.rstrip()).replace("\\#", "#")
            tests.append(Test(name, "skipped" if directive else "failed" if point[1] else "passed", name))
            said += [f"\0FAILED {name}"] * (tests[-1].outcome == "failed")
            numbers += [int(point[2] or 1)] * (line[0] != " ")
        elif plan := re.match(r"1\.\.(\d{1,9})\b", line):
            plans.append(int(plan[1]))
        elif tests and tests[-1].outcome == "failed" and not line.lstrip().startswith("# Subtest"):
            said.append(f"\n{line}")
        bailed |= not in_block and line.lstrip().lower().startswith("bail out!")
    as_planned = bool(plans) and sum(plans) == len(numbers) and all(0 < each <= sum(plans) for each in numbers)
    return Report("".join(said), tests, whole=as_planned and not bailed)


def _tap_lines(text: str) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is in the YAML block after a test, where it means nothing."""
    block_end, previous = None, ""
    for line in map(str.rstrip, text.split("\n")):
        if not block_end and line.lstrip() == "---" != line and _TAP_TEST.match(previous):
            block_end = line.replace("---", "...")
        yield line, bool(block_end)
        block_end, previous = None if line == block_end else block_end, line


_GoEvent = msgspec.defstruct("_GoEvent", [(name, str, "") for name in ("Action", "Package", "Test", "Output")])


def read_go(text: str) -> Report:
    """What `go test -json` prints, which may have a compiler's errors among the events."""
    tests, said = [], defaultdict[str, list[str]](list)
    for line in text.split("\n"):
        event: Any = _GoEvent(Output=f"{line}\n")
        with suppress(msgspec.DecodeError):
            event = msgspec.json.decode(line, type=_GoEvent)
        name, function = (f"{event.Package} {each}" for each in (event.Test, event.Test.partition("/")[0]))
        said[name] += [] if event.Output.startswith("=== ") else [event.Output]
        if event.Test and event.Action in ("pass", "fail", "skip"):
            tests.append(Test(name, outcome_of(event.Action), function))
            said[name] *= event.Action == "fail"
    output = "".join(chain(*said.values()))
    return Report(f"\0\n{output}", tests, bool(tests) or " failed]" not in output, whole=True)


def read_jest(text: str) -> Report:
    """What `jest --json` and vitest's JSON reporter write."""
    tests, said = [], ""
    try:
        for suite in msgspec.json.decode(text)["testResults"]:
            file, cases = str(suite["name"]), suite["assertionResults"]
            if suite["status"] == "failed" and all(case["status"] != "failed" for case in cases):  # it did not load
                cases = [*cases, {"fullName": "", "status": "failed", "failureMessages": [suite.get("message", "")]}]
            for case in cases:
                tests.append(Test(f"{file} {case['fullName']}", outcome_of(str(case["status"])), file))
                details = [each.partition("\n    at ")[0] for each in case["failureMessages"] or ()]
                said += "".join(f"\0FAILED {tests[-1].name}\n{each}" for each in details)
    except (msgspec.DecodeError, LookupError, TypeError):
        return Report()
    return Report(said, tests, whole=True)


def read_cargo(text: str) -> Report:
    """What `cargo test` prints. A doctest is the solution's own."""
    lines = re.findall(r"(?m)^test (.+?)( \(line \d+\))?(?: - [\w ]+)? \.\.\. (ok|FAIL|ignored)", text)
    tests = [Test(name, outcome_of(word), None if line else name) for name, line, word in lines]
    whole = len(re.findall(r"(?m)^running \d+ tests?$", text)) == text.count("\ntest result: ")
    return Report("", tests, bool(tests) or "error: could not compile" not in text, whole)


_FORMATS = (
    (r"\A<", read_junit),
    (r'\A\{[^\0]{0,2000}?"numTotalTests"', read_jest),
    (r'(?m)^\{.{0,200}"Action":', read_go),
    (r"(?m)^running \d+ tests?$|^error: could not compile", read_cargo),
)


def worded(prompts: Mapping[str, str], exercise: Exercise, name: str, **values: object) -> str:
    """One of the judge's templates, filled in. A judge that was given no prompts uses the default ones."""
    template = (prompts if name in prompts else _default_prompts())[name].strip("\n")
    language = language_named(exercise.language).title
    return template.format(file_list=", ".join(exercise.editable), language=language, fence="```", **values)


@cache
def _default_prompts() -> Mapping[str, str]:
    return runpy.run_path(str(Path(__file__).parents[2] / "prompts.py"))


def cleaned(text: str, work: Path, scratch: Path, noise: Iterable[tuple[str, str]] = ()) -> str:
    """Paths in the exercise become relative. Those of the scratch and cache directories get fixed names."""
    text = text.replace(f"{work}/", "").replace(str(work), ".").replace(str(scratch), "<tmp>")
    text = re.sub(rf"{re.escape(str(cache_dir()))}/([\w-]+)-[0-9a-f]{{16}}", r"<\1>", text)
    for pattern, replacement in noise:
        text = re.sub(pattern, replacement, text)
    return _ADDRESS.sub("0x...", _TERMINAL_CODE.sub("", text)).strip()


def without_hidden_tests(text: str, exercise: Exercise) -> str:
    """Runners quote the source of a failed test, behind a margin, and a repository's new tests must stay unseen."""
    if not isinstance(exercise, RepositoryTask):
        return text
    sources = [exercise.content(name).decode(errors="replace") for name in exercise.test_files() if exercise.has(name)]
    hidden = {line.strip() for each in (*sources, *exercise.inline_tests().values()) for line in each.splitlines()}
    lines = [(line, _MARGIN.sub("", line).rstrip()) for line in text.split("\n")]
    return "\n".join(line for line, bare in lines if not bare or (bare not in hidden and bare.strip("^~ ")))


def one_line(text: str) -> str:
    """For a message. A package manager may print a key, or an address with a password."""
    return " ".join(mask(text).split())[:600]


def cut(text: str, mark: str, keep_end: bool = True) -> str:
    """The start, which has the first errors, and the end, which has the summary; in whole lines where possible."""
    if len(text) <= HEAD_CHARACTERS + TAIL_CHARACTERS:
        return text
    head, tail = text[:HEAD_CHARACTERS], text[-TAIL_CHARACTERS:]
    if "\n" in head[-1000:]:
        head = head.rpartition("\n")[0]
    if "\n" in tail[:1000]:
        tail = tail.partition("\n")[2]
    return f"{head}\n{mark}\n{tail}" if keep_end else f"{head}\n{mark}"


def cause(verdict: Verdict) -> str:
    """Why a try failed, in one line. Empty for a pass."""
    if verdict.failure in (None, Failure.TIMED_OUT):  # the judge's last line says that time ran out
        return "" if verdict.passed else verdict.output.rpartition("\n")[2]
    names = [*verdict.failed_tests[:5], *[f"{len(verdict.failed_tests) - 5} more"] * (len(verdict.failed_tests) > 5)]
    return (failing_lines(verdict.output) or "It printed nothing.") + (f" (in {', '.join(names)})" if names else "")


def is_unexplained(verdict: Verdict, report: Report, exercise: Exercise) -> bool:
    """Whether a try failed as it would under a broken toolchain: no test ran, and no error names a file of the task."""
    errors = verdict.output[first.start() :] if (first := re.search(r"(?im)^.{0,999}error", verdict.output)) else ""
    named = any(Path(name).name in (errors or verdict.output) for name in (*exercise.editable, *exercise.tests))
    return verdict.failure not in (None, Failure.TIMED_OUT) and not report.tests and not named
