"""Judge by a declaration. A solution must pass every test that the reference passes, by name."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import msgspec

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import write_files
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.declared import programs
from polyglot_harness.judging.declared.preparation import access_for, complaint, link_into, prepared
from polyglot_harness.judging.declared.reports import ReportedTest, RunnerReport, read_junit, read_tap
from polyglot_harness.judging.output import without_noise, without_paths
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.runs.excerpt import failing_lines
from polyglot_harness.sandbox import Command, Sandbox
from polyglot_harness.settings import DeclaredToolchain

_VERSION_SECONDS = 300.0


@dataclass(frozen=True)
class DeclaredKit:
    declared: DeclaredToolchain
    made: Path | None  # by the `prepare` command
    expected: tuple[str, ...] = ()


@cache
def toolchain(language: str, declared: DeclaredToolchain, sandbox: Sandbox, seconds: float) -> Toolchain[DeclaredKit]:
    """`seconds` is the time limit, which holds for the reference too."""
    version = cache(partial(_version, language, declared, sandbox))
    return Toolchain(
        language=language,
        version=version,
        prepare=lambda needs: _prepare(declared, version(), seconds, needs),
        test=_test,
        clean=programs.without_durations,
        equip=_equip,
    )


def _version(language: str, declared: DeclaredToolchain, sandbox: Sandbox) -> str:
    try:
        sandbox.require_safe()
    except BadInput as error:
        raise BadInput(f"The commands for {language} are trusted no more than a model's code. {error}") from None
    if not declared.version:
        return "declared"
    access = access_for(declared)
    with sandbox.scratch() as scratch:
        argv = ["sh", "-ec", declared.version]
        command = Command(argv=argv, scratch=scratch, cwd=scratch, timeout=_VERSION_SECONDS, **vars(access))
        done = sandbox.run(command, Control())
    if done.status or done.timed_out:
        raise BadInput(f"The version command for {language} failed: {complaint(done, sandbox)}")
    return "declared: " + " ".join(without_noise(done.output).split())[:200]


def _prepare(declared: DeclaredToolchain, version: str, seconds: float, needs: Needs) -> DeclaredKit:
    exercise = needs.exercise
    if not exercise.examples:
        raise BadInput(f"{exercise.id} needs a reference solution, whose report tells which tests to expect.")
    kit = DeclaredKit(declared, prepared(declared, version, needs))

    def record(directory: Path) -> None:
        (directory / "tests.json").write_bytes(msgspec.json.encode(_passed_by_reference(kit, seconds, needs)))

    directory = cached("declared-tests", (kit, version, exercise.name, exercise.digest(), exercise.reference()), record)
    return replace(kit, expected=msgspec.json.decode((directory / "tests.json").read_bytes(), type=tuple[str, ...]))


def _passed_by_reference(kit: DeclaredKit, seconds: float, needs: Needs) -> list[str]:
    with needs.workbench() as bench:
        trial = replace(bench, seconds_left=seconds)
        needs.exercise.copy_to(trial.work)
        write_files(trial.work, needs.exercise.reference())
        output, report = _run(trial, kit)
    done, tests = trial.commands[-1], report.tests if report else []
    output = without_noise(without_paths(output, trial.work, trial.scratch))
    failure = f"The reference of {needs.exercise.id} does not pass:"
    if done.status or done.timed_out or done.exceeded or any(test.outcome == "failed" for test in tests):
        raise BadInput(f"{failure} {complaint(replace(done, output=output), needs.sandbox)}")
    passed = [test.name for test in tests if test.outcome == "passed"]
    if not (passed and report and report.whole):
        place = f"JUnit XML or TAP in {kit.declared.report}" if kit.declared.report else "TAP in the command's output"
        raise BadInput(f"{failure} there is no whole {place} with a passed test. {failing_lines(output)}".strip())
    return passed


def _test(trial: Trial, kit: DeclaredKit) -> Report:
    output, report = _run(trial, kit)
    if report is None:
        return Report(output=output, compiled=False)
    outcomes = Counter(test.outcome for test in report.tests)
    absent = Counter(kit.expected) - Counter(test.name for test in report.tests if test.outcome != "skipped")
    skipped = Counter(test.name for test in report.tests if test.outcome == "skipped")
    return Report(
        output=output,
        passed=outcomes["passed"],
        failed=outcomes["failed"],
        failed_tests=tuple(sorted(test.name or "(unnamed)" for test in report.tests if test.outcome == "failed")),
        skipped=(skipped - absent).total(),
        complete=report.whole and not absent,
    )


def _equip(trial: Trial, kit: DeclaredKit) -> Access:
    access = access_for(kit.declared)
    if not kit.made:
        return access
    link_into(trial.work, kit.made)
    return replace(access, readable=[*access.readable, kit.made])


def _run(trial: Trial, kit: DeclaredKit) -> tuple[str, RunnerReport | None]:
    """What the model is to read, and the report. There is none if the build failed."""
    declared, exercise = kit.declared, trial.needs.exercise
    # A report that the author's own test run left behind would pass any solution that exits early.
    for path in _report_files(trial, declared):
        path.unlink()
    access = _equip(trial, kit)
    for step in filter(None, [declared.build, declared.test]):
        done = trial.run(["sh", "-ec", step, "sh", *exercise.tests], env=access.env, readable=access.readable)
        if step is not declared.test and (done.status or done.timed_out or done.exceeded):
            return done.output, None
    if declared.report:
        texts = [trial.read(path) for path in _report_files(trial, declared)]
        parts = [read_junit(text) if text.lstrip("\ufeff \t\r\n").startswith("<") else read_tap(text) for text in texts]
    else:
        parts = [read_tap(done.output)]
    tests = [replace(t, name=without_paths(t.name, trial.work, trial.scratch)) for part in parts for t in part.tests]
    report = RunnerReport(tests, bool(parts) and all(part.whole for part in parts))
    return _with_failures(done.output, tests) if declared.report else done.output, report


def _report_files(trial: Trial, declared: DeclaredToolchain) -> list[Path]:
    return sorted(path for path in trial.work.glob(declared.report) if path.is_file()) if declared.report else []


def _with_failures(output: str, tests: list[ReportedTest]) -> str:
    """Some runners print nothing once they write a report, and the model must still learn what failed."""
    printed = {line.strip() for line in output.splitlines()}
    blocks = [output.rstrip()]
    for test in tests:
        details = "\n".join(test.details).strip()
        if test.outcome == "failed" and not (details and {line.strip() for line in details.splitlines()} <= printed):
            blocks.append(f"FAILED {test.name}\n{details}".rstrip())
    return "\n\n".join(blocks)
