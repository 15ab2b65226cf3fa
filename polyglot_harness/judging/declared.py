"""A toolchain that a set or a user declares as shell commands."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from glob import escape
from pathlib import Path
from string import Template

from polyglot_harness.credentials import without_userinfo
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises import folder
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.roles import matcher
from polyglot_harness.exercises.workspace import put
from polyglot_harness.judging import command
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.output import cleaned, one_line
from polyglot_harness.judging.reports import Report, Test, read_report
from polyglot_harness.judging.toolchain import Access, Needs, Toolchain, Trial
from polyglot_harness.runs.excerpt import failing_lines
from polyglot_harness.sandbox import Command, Completed, Sandbox, scratch
from polyglot_harness.settings import DeclaredToolchain

_CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT")
_ROUTES = re.compile(r"(HTTPS?|NO|ALL)_PROXY|GOPROXY|NPM_CONFIG_REGISTRY|PIP_INDEX_URL", re.IGNORECASE)


@dataclass(frozen=True)
class DeclaredKit:
    declared: DeclaredToolchain
    entry: Path | None  # holds $PREPARED, and what the `prepare` command made beside a task's files


@cache
def toolchain(language: str, declared: DeclaredToolchain, sandbox: Sandbox) -> Toolchain[DeclaredKit]:
    version = cache(partial(_version, language, declared, sandbox))
    prepare = partial(_prepare, declared, version)
    return Toolchain(version=version, prepare=prepare, test=_test, noise=(command.DURATIONS,), equip=_equip)


def _access(declared: DeclaredToolchain, trial: Trial | None = None, entry: Path | None = None) -> Access:
    """Only programs on the user's PATH count: a set must not open a folder to itself by naming a path."""
    script = " ".join([declared.version, declared.prepare, declared.install, declared.build, declared.test])
    access = command.access_to([word for word in command.WORD.findall(script) if "/" not in word])
    if not trial:
        return access
    env = {**access.env, "PREPARED": str(entry / "prepared") if entry else ""}
    known = {**env, "HOME": trial.scratch / scratch.HOME, "PWD": trial.work}
    env |= {name: Template(value).safe_substitute(known) for name, value in declared.env.items()}
    return Access(env, [*access.readable, *filter(None, [entry])])


def published_copies(exercise: Exercise) -> list[Path]:
    """Where this machine has the repository's own project installed, perhaps in a release that holds the fix."""
    names = {part for name in exercise.examples if exercise.repository for part in Path(name).parts[:-1] or [name]}
    roots = [Path("/usr/lib"), Path("/usr/local/lib"), *command.access_to([]).readable] if names else []
    places = ("python3*/*-packages", "*/lib/python3*/*-packages", "node_modules")
    return sorted({path for root in roots for at in places for n in names for path in root.glob(f"{at}/{escape(n)}")})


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
    exercise, installed = needs.exercise, version()
    if not declared.prepare:
        return DeclaredKit(declared, None)
    # A report that the author left behind would come back read-only, where the tests must write theirs.
    names = [name for name in exercise.support_files() if not Path(name).match(declared.report or "/")]
    if patterns := list(map(matcher, declared.prepare_with)):
        names = [name for name in names if any(matches(name) for matches in patterns)]
    inputs = exercise.digest() if exercise.repository and not patterns else [(n, exercise.content(n)) for n in names]
    key = (declared.prepare, declared.env, installed, inputs, bool(exercise.repository))
    return DeclaredKit(declared, cached("declared", key, partial(_make, declared, needs, names)))


def _make(declared: DeclaredToolchain, needs: Needs, names: Sequence[str], entry: Path) -> None:
    exercise, certificates = needs.exercise, _variables(_CERTIFICATES)
    (entry / "prepared").mkdir()
    with needs.trial() as trial:
        if exercise.repository:  # its tools may need the whole tree, and nothing of that is kept
            put(exercise, trial.work, exercise.reference())
        else:
            folder.copy(exercise.path, names, trial.work)
        access = _access(declared, trial, entry)
        online = Command(
            argv=["sh", "-ec", declared.prepare],
            scratch=trial.scratch,
            cwd=trial.work,
            timeout=trial.seconds_left,
            env={**certificates, **_variables(_ROUTES), **access.env},
            readable=[*_access(declared).readable, *map(Path, certificates.values())],
            writable=[entry / "prepared"],
            network=True,
        )
        done = needs.sandbox.run(online, needs.control)
        _require_success(f"The prepare command for {exercise.id}", done, needs.sandbox)
        if not exercise.repository:
            shutil.copytree(trial.product(trial.work), entry / "made", symlinks=True, copy_function=_copy)


def _variables(pattern: re.Pattern[str]) -> dict[str, str]:
    return {name: without_userinfo(value) for name, value in os.environ.items() if value and pattern.fullmatch(name)}


def _copy(source: str | Path, destination: str | Path) -> None:
    """With no setuid bit, and no pipes or sockets."""
    if Path(source).is_file():
        shutil.copyfile(source, destination)
        Path(destination).chmod(0o755 if Path(source).stat().st_mode & 0o100 else 0o644)


def _equip(trial: Trial, kit: DeclaredKit) -> Access:
    access = _access(kit.declared, trial, kit.entry)
    if kit.entry and (kit.entry / "made").exists():
        _link_into(trial.work, kit.entry / "made")
    if kit.declared.install and trial.for_agent:
        done = trial.run(["sh", "-ec", kit.declared.install], access)
        _require_success(f"The install command for {trial.needs.exercise.id}", done, trial.needs.sandbox)
    return access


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
    for step in filter(None, [declared.install, declared.build]):
        if (done := run(step)).status or done.timed_out or done.exceeded:
            return Report(done.output, built=False)
    output = (done := run(declared.test)).output
    texts = [trial.read(path) for path in _report_files(trial, declared)] if declared.report else [output]
    parts = list(map(read_report, texts))
    # Some runners print nothing once they write a report, or only JSON, and the model must still learn what failed.
    if (output := re.sub(r'(?m)^\{.*"(Action|numTotalTests)":.*\n?', "", output)) != done.output or declared.report:
        printed = {"", *map(str.strip, output.splitlines())}
        failures = [block.rstrip() for part in parts for block in part.output.split("\0")[1:]]
        unsaid = [each for each in failures if {*map(str.strip, each.split("\n")[1:] or [each])} - printed]
        output = "\n\n".join([output.rstrip(), *unsaid])
    if not parts and trial.needs.reference:
        output += f"\nThere is no whole JUnit XML or TAP in {declared.report}."
    clean = partial(cleaned, work=trial.work, scratch=trial.scratch)
    tests = [Test(clean(t.name), t.outcome, t.group and clean(t.group)) for part in parts for t in part.tests]
    if any(test.name in declared.ignore and test.outcome == "failed" for test in tests):
        trial.withdraw(done)
    tests = sorted((test for test in tests if test.name not in declared.ignore), key=lambda test: test.name)
    return Report(output, tests, all(part.built for part in parts), bool(tests) and all(part.whole for part in parts))


def _report_files(trial: Trial, declared: DeclaredToolchain) -> list[Path]:
    return sorted(path for path in trial.work.glob(declared.report) if path.is_file()) if declared.report else []
