"""A toolchain that a set or a user declares as shell commands."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from polyglot_harness.credentials import without_userinfo
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.roles import matcher
from polyglot_harness.judging import command
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.output import cleaned, one_line
from polyglot_harness.judging.reports import Report, Test, read_report
from polyglot_harness.judging.toolchain import Access, Needs, Toolchain, Trial
from polyglot_harness.runs.excerpt import failing_lines
from polyglot_harness.sandbox import Command, Completed, Sandbox
from polyglot_harness.settings import DeclaredToolchain

_CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT")
_ROUTES = re.compile(r"(HTTPS?|NO|ALL)_PROXY|GOPROXY|NPM_CONFIG_REGISTRY|PIP_INDEX_URL", re.IGNORECASE)


@dataclass(frozen=True)
class DeclaredKit:
    declared: DeclaredToolchain
    made: Path | None  # by the `prepare` command


@cache
def toolchain(language: str, declared: DeclaredToolchain, sandbox: Sandbox) -> Toolchain[DeclaredKit]:
    version = cache(partial(_version, language, declared, sandbox))
    prepare = partial(_prepare, declared, version)
    return Toolchain(version=version, prepare=prepare, test=_test, noise=(command.DURATIONS,), equip=_equip)


def _access(declared: DeclaredToolchain) -> Access:
    """Only programs on the user's PATH count: a set must not open a folder to itself by naming a path."""
    words = command.WORD.findall(" ".join([declared.version, declared.prepare, declared.build, declared.test]))
    return command.access_to([word for word in words if "/" not in word])


def _require_success(what: str, done: Completed, sandbox: Sandbox) -> None:
    if done.status == 127 and (missing := command.NOT_FOUND.search(done.output)):
        raise BadInput(f"{what} failed: {command.why_missing(missing[1], sandbox)}")
    if done.timed_out or done.exceeded:
        raise BadInput(f"{what} failed: it passed the limit on {done.exceeded or 'time'}.")
    if done.status:
        raise BadInput(f"{what} failed: {failing_lines(done.output) or f'it ended with status {done.status}.'}")


def _version(language: str, declared: DeclaredToolchain, sandbox: Sandbox) -> str:
    try:
        sandbox.require_safe()
    except BadInput as error:
        raise BadInput(f"The commands for {language} are trusted no more than a model's code. {error}") from None
    if not declared.version:
        return "declared"
    done = command.run_alone(["sh", "-ec", declared.version], _access(declared), sandbox)
    _require_success(f"The version command for {language}", done, sandbox)
    return f"declared: {one_line(done.output)[:200]}"


def _prepare(declared: DeclaredToolchain, version: Callable[[], str], needs: Needs) -> DeclaredKit:
    """Run the `prepare` command once for each set of inputs, and keep what it makes."""
    installed = version()
    if not declared.prepare:
        return DeclaredKit(declared, None)
    # A report that the author left behind would come back read-only, where the tests must write theirs.
    names = [name for name in needs.exercise.support_files() if not Path(name).match(declared.report or "/")]
    if declared.prepare_with:
        names = [name for name in names if any(matcher(pattern)(name) for pattern in declared.prepare_with)]
    key = (declared.prepare, installed, [(name, needs.exercise.content(name)) for name in names])
    return DeclaredKit(declared, cached("declared", key, partial(_make, declared, needs, names)) / "made")


def _make(declared: DeclaredToolchain, needs: Needs, names: Sequence[str], directory: Path) -> None:
    access, certificates = _access(declared), _variables(_CERTIFICATES)
    with needs.trial() as trial:
        for name in names:
            (trial.work / name).parent.mkdir(parents=True, exist_ok=True)
            _copy(needs.exercise.path / name, trial.work / name)
        online = Command(
            argv=["sh", "-ec", declared.prepare],
            scratch=trial.scratch,
            cwd=trial.work,
            timeout=trial.seconds_left,
            env={**access.env, **certificates, **_variables(_ROUTES)},
            readable=[*access.readable, *map(Path, certificates.values())],
            network=True,
        )
        done = needs.sandbox.run(online, needs.control)
        _require_success(f"The prepare command for {needs.exercise.id}", done, needs.sandbox)
        shutil.copytree(trial.product(trial.work), directory / "made", symlinks=True, copy_function=_copy)


def _variables(pattern: re.Pattern[str]) -> dict[str, str]:
    return {name: without_userinfo(value) for name, value in os.environ.items() if value and pattern.fullmatch(name)}


def _copy(source: str | Path, destination: str | Path) -> None:
    """With no setuid bit, and no pipes or sockets."""
    if Path(source).is_file():
        shutil.copyfile(source, destination)
        Path(destination).chmod(0o755 if Path(source).stat().st_mode & 0o100 else 0o644)


def _equip(trial: Trial, kit: DeclaredKit) -> Access:
    access = _access(kit.declared)
    if kit.made:
        _link_into(trial.work, kit.made)
    return replace(access, readable=[*access.readable, *filter(None, [kit.made])])


def _link_into(work: Path, made: Path) -> None:
    """Let what was prepared appear among the task's files. Where both have a file, the task's stays."""
    for entry in made.iterdir():
        target = work / entry.name
        if not os.path.lexists(target):
            target.symlink_to(entry)
        elif all(path.is_dir() and not path.is_symlink() for path in (entry, target)):
            _link_into(target, entry)


def _test(trial: Trial, kit: DeclaredKit) -> Report:
    declared = kit.declared
    # A report that the author's own test run left behind would pass any solution that exits early.
    for path in _report_files(trial, declared):
        path.unlink()
    run = partial(command.run_script, trial, access=_equip(trial, kit))
    if declared.build and ((done := run(declared.build)).status or done.timed_out or done.exceeded):
        return Report(done.output, built=False)
    output = run(declared.test).output
    texts = [trial.read(path) for path in _report_files(trial, declared)] if declared.report else [output]
    parts = list(map(read_report, texts))
    if declared.report:  # some runners print nothing once they write a report, and the model must learn what failed
        printed = {line.strip() for line in output.splitlines()}
        failures = [block.rstrip() for part in parts for block in part.output.split("\0")[1:]]
        unsaid = [each for each in failures if {*map(str.strip, each.split("\n")[1:] or [each])} - printed]
        output = "\n\n".join([output.rstrip(), *unsaid])
    if declared.report and not parts and trial.needs.reference:
        output += f"\nThere is no whole JUnit XML or TAP in {declared.report}."
    named = [(cleaned(test.name, trial.work, trial.scratch), test.outcome) for part in parts for test in part.tests]
    tests = [Test(name, outcome, name) for name, outcome in sorted(named)]
    return Report(output, tests, whole=bool(tests) and all(part.whole for part in parts))


def _report_files(trial: Trial, declared: DeclaredToolchain) -> list[Path]:
    return sorted(path for path in trial.work.glob(declared.report) if path.is_file()) if declared.report else []
