"""Make one change into a task, and prove with the judge that its tests tell the fix from no fix."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises import fair
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.languages import LANGUAGES, language_of
from polyglot_harness.exercises.roles import is_protected
from polyglot_harness.exercises.task_file import FORMAT, TASK_FILE
from polyglot_harness.history.commits import Commit
from polyglot_harness.history.ecosystems import ECOSYSTEMS
from polyglot_harness.history.statement import Statement, is_thin, module_of
from polyglot_harness.judging.judge import Judge
from polyglot_harness.judging.output import cause
from polyglot_harness.settings import DeclaredToolchain

_MOST_FILES, _MOST_BYTES = 30, 200_000  # of a fix
_QUICK_ROUNDS, _QUICK_SECONDS = 4, 5.0  # where it costs little, more rounds than were asked for look for chance
_NEAR_TESTS = 4  # files that a try runs besides those that the commit touched
_MOST_SEARCHED = 200  # test files, and names to look for in them
_NOT_TEXT = re.compile(r"(?m)^(Binary files |(index \S+|\w+ (file )?mode) 1[26]0000$)|^[-+ ].*\ufffd")
_TOP_LEVEL_NAME = re.compile(
    r"(?m)^(?:export |default |async |pub )*(?:def|class|function|func(?: \(.*?\))?|type|const) ([A-Za-z]\w{2,})"
)
INSTRUCTIONS = "instructions.md"


class Reason(StrEnum):
    """Why a change is dropped. A set stores the names."""

    NO_SOURCE = "no source file changes"
    NO_TESTS = "no test changes"
    TOO_LARGE = "the fix is too large, or is not text"
    UNKNOWN_BUILD = "the build is unknown"
    NOT_INSTALLED = "the dependencies cannot be installed"
    FAILS_AFTER = "the fix makes no failing test pass"
    PASSES_BEFORE = "the tests pass without the fix"
    NOT_THE_TREE = "the tests never run the files of the fix"
    FLAKY = "the tests pass only sometimes"


class Dropped(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


def describe(commit: Commit, declared: Mapping[str, DeclaredToolchain]) -> dict[str, Any]:
    """What its task.toml says, as far as that is known with no test run. Raises Dropped."""
    if not (commit.fix and commit.tests):
        raise Dropped(Reason.NO_TESTS if commit.fix else Reason.NO_SOURCE)
    if len(commit.fix) > _MOST_FILES or len(diff := commit.diff(commit.fix)) > _MOST_BYTES or _NOT_TEXT.search(diff):
        raise Dropped(Reason.TOO_LARGE)
    language = next((row.name for row in map(language_of, commit.tests + commit.fix) if row), "")
    if language not in declared:
        language = next((name for name in declared if not (language in ECOSYSTEMS and name in LANGUAGES)), language)
    ecosystem = ECOSYSTEMS.get(language)
    suffixes = "|".join(re.escape(PurePosixPath(name).suffix) for name in commit.tests)
    tests = _tests_to_run(commit, re.compile(ecosystem.test_file if ecosystem else f"({suffixes})$"))
    if not (tests and (ecosystem or language in declared)):
        raise Dropped(Reason.UNKNOWN_BUILD, f"{commit.tests[0]} is not for pytest, go test, jest, vitest or cargo")
    try:
        toolchain = ecosystem.toolchain(commit, tests[0]) if ecosystem and language not in declared else {}
    except (ValueError, TypeError, AttributeError) as error:  # a manifest in a history may hold anything
        raise Dropped(Reason.UNKNOWN_BUILD, str(error)) from None
    return {
        "format": FORMAT,
        "language": language,
        "repository": f"../{commit.repository.path.name}",
        "parent": commit.parent,
        "commit": commit.sha,
        "edit": [name for name in commit.fix if commit.changed[name] != "A"],
        "create": [name for name in commit.fix if commit.changed[name] == "A"],
        "tests": tests,
        "thin": False,
        "toolchain": toolchain or {key: value for key, value in asdict(declared[language]).items() if value},
    }


def _tests_to_run(commit: Commit, test_file: re.Pattern[str]) -> list[str]:
    """Those that the commit touched, and the few others that have most to do with the files of its fix."""
    touched = list(filter(test_file.search, commit.tests))
    others = [name for name in commit.names if test_file.search(name) and is_protected(name)]
    folders = tuple(name[: name.rfind("/") + 1] for name in commit.fix + commit.tests)
    others = sorted(set(others) - set(touched), key=lambda name: (not name.startswith(folders), name))[:_MOST_SEARCHED]
    modules = {module_of(name).strip("_") for name in commit.fix}
    # A snapshot or a file of data is often named after the test that reads it.
    modules |= {PurePosixPath(name).name.partition(".")[0] for name in commit.tests if name not in touched}
    names = sorted(modules) + _TOP_LEVEL_NAME.findall("\n".join(map(commit.before, commit.fix)))
    mentions = commit.repository.mentions(commit.sha, names[:_MOST_SEARCHED], others) if others else set()
    scores = Counter(name for name, _ in sorted(mentions))
    for name in others:
        if re.sub(r"^test_|[._](test|spec)$", "", PurePosixPath(name).stem) in modules:
            scores[name] += _MOST_SEARCHED
    return touched + [name for name, _ in scores.most_common(_NEAR_TESTS)]


def make_task(commit: Commit, parent: Path, judge: Judge, repeats: int) -> tuple[Path, str]:
    """Return its folder, which is made in `parent`, and the digest of its statement. Raises Dropped."""
    keys = describe(commit, judge.settings.toolchains)
    judge = replace(judge, fair=True, settings=replace(judge.settings, toolchains={}))  # the task has its own by now
    title = re.findall("[a-z0-9]+", commit.repository.run("log", "-1", "--format=%s", commit.messages_from[0]).lower())
    (folder := parent / "-".join([commit.sha[:7], *title[:6]])[:60]).mkdir()
    (folder / "fix.diff").write_text(commit.diff(commit.fix), encoding="utf-8")  # only for people to read
    own_tests = [name for name in keys["tests"] if name in commit.tests] or keys["tests"]
    try:
        draft = _written(folder, keys | {"tests": own_tests}, "To be written.")
        judge.prepare(draft)
    except BadInput as error:
        raise Dropped(Reason.NOT_INSTALLED, str(error)) from None
    # `_fault` runs the parent once more, and the reference twice, with the tests near the change as well.
    failures, unsteady = _tell_apart(draft, judge, repeats - 2)
    statement = Statement(commit, fair.declarations(draft))
    keys["thin"] = is_thin(statement.description)
    if unsteady:
        keys["toolchain"]["ignore"] = [*keys["toolchain"].get("ignore", ()), *unsteady]
    text = statement.text(statement.description, failures if keys["thin"] else "")
    fault = _fault(_written(folder, keys, text), judge)
    if fault and own_tests != keys["tests"]:  # a test near the change may be flaky, or too slow
        fault = _fault(_written(folder, keys | {"tests": own_tests}, text), judge)
    if fault:
        raise Dropped(Reason.FLAKY, fault)
    return folder, digest_of(text)


def digest_of(statement: str) -> str:
    return hashlib.sha256(statement.encode()).hexdigest()[:12]


def _tell_apart(task: Exercise, judge: Judge, rounds: int) -> tuple[str, list[str]]:
    """How the tests fail on the parent, and the names of those that pass only sometimes with the fix.

    The two sides differ in nothing but the tree's code, so a test that fails on one and passes on the other runs it.
    """
    passed_before: set[str] = set()
    passed_after: list[set[str]] = []
    for done in range(1, max(rounds, _QUICK_ROUNDS) + 1):
        before, report = judge.run(task, task.stub())
        if before.passed and not passed_after:
            destroyed = judge.run(task, dict.fromkeys(task.editable, "This is ( no code.\n"))[0]
            raise Dropped(Reason.NOT_THE_TREE if task.editable and destroyed.passed else Reason.PASSES_BEFORE)
        passed_before.update(report.named("passed"))
        after, report = judge.run(task, task.reference())
        passed_after.append(set(report.named("passed")))
        if not set.intersection(*passed_after) - passed_before:
            raise Dropped(Reason.FLAKY if len(passed_after) > 1 else Reason.FAILS_AFTER, cause(after))
        if done >= rounds and (done + 1) * (before.seconds + after.seconds) > _QUICK_SECONDS:
            break
    return before.output, sorted(set.union(*passed_after) - set.intersection(*passed_after))


def _fault(task: Exercise, judge: Judge) -> str:
    return judge.why_left_out(task) or cause(judge.judge(task, task.reference()))


def _written(folder: Path, keys: dict[str, Any], statement: str) -> Exercise:
    toolchain = dict(keys["toolchain"])
    for key, value in toolchain.items():
        if isinstance(value, str) and "\n" in value and "'''" not in value:  # a script keeps its lines and quotes
            toolchain[key] = tomlkit.string(value, literal=True, multiline=True)
    (folder / TASK_FILE).write_text(tomlkit.dumps(keys | {"toolchain": toolchain}), encoding="utf-8")
    (folder / INSTRUCTIONS).write_text(statement, encoding="utf-8")
    return Exercise.read(keys["language"], folder)
