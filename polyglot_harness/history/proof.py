"""Write a task's folder, and prove with the judge that its tests tell the fix from no fix."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises import fair
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.task_file import TASK_FILE
from polyglot_harness.history.commits import Commit
from polyglot_harness.history.statement import Statement, is_thin
from polyglot_harness.history.task import Dropped, Reason
from polyglot_harness.judging.judge import Judge
from polyglot_harness.judging.output import cause

INSTRUCTIONS = "instructions.md"


def make_task(commit: Commit, keys: dict[str, Any], folder: Path, judge: Judge, repeats: int) -> str:
    """Return the digest of its statement. Raises Dropped."""
    folder.mkdir()
    (folder / "fix.diff").write_text(commit.diff(commit.fix), encoding="utf-8")  # only for people to read
    own_tests = [name for name in keys["tests"] if name in commit.tests] or keys["tests"]
    try:
        draft = _written(folder, keys | {"tests": own_tests}, "To be written.")
        judge.prepare(draft)
    except BadInput as error:
        raise Dropped(Reason.NOT_INSTALLED, str(error)) from None
    # The commit's own tests are quick, so they are repeated. The last round is the judging that a run does.
    failures, unsteady = _tell_apart(draft, judge, max(repeats - 1, 1))
    statement = Statement(commit, fair.declarations(draft))
    keys["thin"] = is_thin(statement.description)
    keys["toolchain"] |= {"ignore": unsteady} if unsteady else {}
    text = statement.text(statement.description, failures if keys["thin"] else "")
    fault = _fault(_written(folder, keys, text), judge)
    if fault and own_tests != keys["tests"]:  # a test near the change may be flaky, or too slow
        fault = _fault(_written(folder, keys | {"tests": own_tests}, text), judge)
    if fault:
        raise Dropped(Reason.FLAKY, fault)
    return digest_of(text)


def digest_of(statement: str) -> str:
    return hashlib.sha256(statement.encode()).hexdigest()[:12]


def _tell_apart(task: Exercise, judge: Judge, rounds: int) -> tuple[str, list[str]]:
    """How the tests fail on the parent, and the names of those that pass only sometimes with the fix.

    The two sides differ in nothing but the tree's code, so a test that fails on one and passes on the other runs it.
    """
    passed_before: set[str] = set()
    passed_after: list[set[str]] = []
    for _ in range(rounds):
        before, report = judge.run(task, task.stub())
        if before.passed and not passed_after:
            destroyed = judge.run(task, dict.fromkeys(task.editable, "This is ( no code.\n"))[0]
            raise Dropped(Reason.NOT_THE_TREE if task.editable and destroyed.passed else Reason.PASSES_BEFORE)
        passed_before.update(report.named("passed"))
        after, report = judge.run(task, task.reference())
        passed_after.append(set(report.named("passed")))
        if not set.intersection(*passed_after) - passed_before:
            raise Dropped(Reason.FLAKY if len(passed_after) > 1 else Reason.FAILS_AFTER, cause(after))
    return before.output, sorted(set.union(*passed_after) - set.intersection(*passed_after))


def _fault(task: Exercise, judge: Judge) -> str:
    return replace(judge, fair=True).why_left_out(task) or cause(judge.judge(task, task.reference()))


def _written(folder: Path, keys: dict[str, Any], statement: str) -> Exercise:
    toolchain = {key: _readable(value) for key, value in keys["toolchain"].items()}
    (folder / TASK_FILE).write_text(tomlkit.dumps(keys | {"toolchain": toolchain}), encoding="utf-8")
    (folder / INSTRUCTIONS).write_text(statement, encoding="utf-8")
    return Exercise.read(keys["language"], folder)


def _readable(value: Any) -> Any:
    """A script keeps its lines and its quotes."""
    is_script = isinstance(value, str) and "\n" in value and "'''" not in value
    return tomlkit.string(value, literal=True, multiline=True) if is_script else value
