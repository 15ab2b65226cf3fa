"""Run a declaration's `prepare` command, once for each set of inputs, and keep what it makes."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from polyglot_harness.credentials import without_userinfo
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.patterns import matcher
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.declared import programs
from polyglot_harness.judging.toolchain import Access, Needs
from polyglot_harness.runs.excerpt import failing_lines
from polyglot_harness.sandbox import Command, Completed, Sandbox
from polyglot_harness.settings import DeclaredToolchain

_CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT")
_ROUTES = re.compile(r"(HTTPS?|NO|ALL)_PROXY|GOPROXY|NPM_CONFIG_REGISTRY|PIP_INDEX_URL", re.IGNORECASE)


def access_for(declared: DeclaredToolchain) -> Access:
    """Only programs on the user's PATH count: a set must not open a folder to itself by naming a path."""
    words = programs.words_of(" ".join([declared.version, declared.prepare, declared.build, declared.test]))
    return Access({"PATH": os.environ["PATH"]}, programs.readable_for([word for word in words if "/" not in word]))


def complaint(done: Completed, sandbox: Sandbox) -> str:
    if done.status == 127 and (missing := programs.missing_program(done.output)):
        return programs.why_missing(missing, sandbox)
    if done.timed_out or done.exceeded:
        return f"it passed the limit on {done.exceeded or 'time'}."
    return failing_lines(done.output) or f"it ended with status {done.status}."


def prepared(declared: DeclaredToolchain, version: str, needs: Needs) -> Path | None:
    """The folder with what the command made."""
    if not declared.prepare:
        return None
    exercise = needs.exercise
    # A report that the author left behind would come back read-only, where the tests must write theirs.
    old_reports = set(exercise.path.glob(declared.report)) if declared.report else set()
    names = [name for name in exercise.support_files() if exercise.path / name not in old_reports]
    if declared.prepare_with:
        names = [name for name in names if any(matcher(pattern)(name) for pattern in declared.prepare_with)]
    inputs = [(name, hashlib.sha256((exercise.path / name).read_bytes()).hexdigest()) for name in names]
    key = (declared.prepare, version, inputs)
    return cached("declared", key, lambda directory: _make(declared, needs, names, directory / "made")) / "made"


def _make(declared: DeclaredToolchain, needs: Needs, names: Sequence[str], made: Path) -> None:
    access, certificates = access_for(declared), _variables(_CERTIFICATES)
    with needs.workbench() as bench:
        for name in names:
            (bench.work / name).parent.mkdir(parents=True, exist_ok=True)
            _copy(needs.exercise.path / name, bench.work / name)
        command = Command(
            argv=["sh", "-ec", declared.prepare],
            scratch=bench.scratch,
            cwd=bench.work,
            timeout=bench.seconds_left,
            env={**access.env, **certificates, **_variables(_ROUTES)},
            readable=[*access.readable, *map(Path, certificates.values())],
            network=True,
        )
        done = needs.sandbox.run(command, needs.control)
        if done.status or done.timed_out or done.exceeded:
            raise BadInput(f"The prepare command failed for {needs.exercise.id}: {complaint(done, needs.sandbox)}")
        shutil.copytree(bench.product(bench.work), made, symlinks=True, copy_function=_copy)


def _variables(pattern: re.Pattern[str]) -> dict[str, str]:
    return {name: without_userinfo(value) for name, value in os.environ.items() if value and pattern.fullmatch(name)}


def _copy(source: str | Path, destination: str | Path) -> None:
    """With no setuid bit, and no pipes or sockets."""
    if Path(source).is_file():
        shutil.copyfile(source, destination)
        Path(destination).chmod(0o755 if Path(source).stat().st_mode & 0o100 else 0o644)


def link_into(work: Path, made: Path) -> None:
    """Let what was prepared appear among the task's files. Where both have a file, the task's stays."""
    for entry in made.iterdir():
        target = work / entry.name
        if not os.path.lexists(target):
            target.symlink_to(entry)
        elif all(path.is_dir() and not path.is_symlink() for path in (entry, target)):
            link_into(target, entry)
