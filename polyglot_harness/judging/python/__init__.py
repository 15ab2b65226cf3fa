"""Python: pytest, with nothing else to import but the standard library and the exercise's own requirements."""

import ast
import os
import platform
import re
import shlex
import shutil
import sys
import venv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.exercises.python_syntax import despite_other_threads
from polyglot_harness.judging.cache import cached, run_tool
from polyglot_harness.judging.output import substitute
from polyglot_harness.judging.python import requirements
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_PACKAGES = ("pytest", "iniconfig", "packaging", "pluggy", "pygments")
_COPIED = (".py", "METADATA")
_RUNNER = Path(__file__).with_name("pytest_runner.py")
_UNUSED_PLUGINS = ("cacheprovider", "doctest", "junitxml", "pastebin", "setuponly", "setupplan", "stepwise")
_OPTIONS = ("--no-header", "--rootdir=.", *(f"-pno:{name}" for name in _UNUSED_PLUGINS))
_ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_TEST_FILE = re.compile(r"(^|/)test_[^/]*\.py$|_test\.py$")
_SKIPS = re.compile(r"\b(?:unittest|pytest|mark)\.(?:skip|Skip|xfail|expectedFailure)|\.skipTest\(|@skip|@expectedF")
_NOISE = (
    (r"(?m)^=+ (.+) in \d+\.\d+s(?: \([\d:]+\))? =+$", r"=== \1 ==="),
    (r"(?<![\w./+-])[\w./+-]*/lib(?:64)?/(python3\.\d+/)", r"\1"),
    (r"(?<![\w./+-])[\w./+-]*/python-(?:libraries-)?[0-9a-f]{16}/", ""),
    (r"\bid='\d+", "id='..."),
    # pytest and unittest shorten long values, often in the middle of an address.
    (r"(?<=\bat 0x)[0-9a-f]+", "..."),
    (r"(\.\.\.|chars\])x?[0-9a-f]{1,12}>", r"\1>"),
)


@dataclass(frozen=True)
class PythonKit:
    packages: Path
    libraries: tuple[Path, ...]
    files: tuple[str, ...]  # test files that pytest would not find by their names
    expected: dict[str, bool]  # by pytest's id: whether the pristine tests may skip it


@dataclass(frozen=True)
class _PytestRecord:
    imported: bool
    outcomes: dict[str, str]


def _version() -> str:
    return f"Python {platform.python_version()}, pytest {metadata.version('pytest')}"


def _prepare(needs: Needs) -> PythonKit:
    exercise = needs.exercise
    names = {*exercise.tests, *(name for name in exercise.file_names() if "/" not in name)}
    usual = sorted(filter(_TEST_FILE.search, names - {*exercise.editable}))
    unusual = () if usual else tuple(name for name in exercise.tests if name.endswith(".py"))
    expected = dict(test for name in usual or unusual for test in _declared_tests(exercise, name))
    return PythonKit(cached("python", _cache_key(), _copy_pytest), requirements.install(exercise), unusual, expected)


@cache
def _cache_key() -> object:
    return sys.version, [metadata.version(name) for name in _PACKAGES], _COPIED, _RUNNER.read_bytes()


def _copy_pytest(directory: Path) -> None:
    for package in _PACKAGES:
        for file in metadata.files(package) or ():
            if file.name.endswith(_COPIED) and ".." not in file.parts:
                (directory / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.locate(), directory / file)
    shutil.copyfile(_RUNNER, directory / _RUNNER.name)
    # Writes bytecode for just the modules in use, which are a small part of pygments.
    env = {**_ENV, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": "", "PYTHONOPTIMIZE": "", "PYTHONPATH": ""}
    script = "import pytest, pygments.lexers.diff; pytest.main(['--noconftest', '-c', '/dev/null', '--help'])"
    run_tool([_interpreter(), "-S", "-c", script], cwd=directory, env=env)


def _interpreter() -> Path:
    """The real interpreter, outside any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def _declared_tests(exercise: Exercise, name: str) -> Iterator[tuple[str, bool]]:
    try:
        module = despite_other_threads(lambda: ast.parse(read_text(exercise.path / name)))
    except SyntaxError as error:
        raise BadInput(f"{exercise.path / name} is not valid Python {platform.python_version()}: {error}.") from None
    return _tests_in(module.body, name, may_skip=False)


def _tests_in(body: list[ast.stmt], parent: str, may_skip: bool) -> Iterator[tuple[str, bool]]:
    # A mark, or a skip in a fixture, applies to all the tests beside it.
    shared = [node for node in body if not isinstance(node, ast.ClassDef) and not _is_test(node)]
    may_skip = may_skip or any(_SKIPS.search(ast.unparse(node)) for node in shared)
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and _is_test(node):
            yield f"{parent}::{node.name}", may_skip or bool(_SKIPS.search(ast.unparse(node)))
        elif isinstance(node, ast.ClassDef) and _is_suite(node):
            marked = any(_SKIPS.search(f"@{ast.unparse(mark)}") for mark in node.decorator_list)
            yield from _tests_in(node.body, f"{parent}::{node.name}", may_skip or marked)


def _is_suite(node: ast.ClassDef) -> bool:
    return node.name.startswith("Test") or any(ast.unparse(base).endswith("TestCase") for base in node.bases)


def _is_test(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")


def _pytest(trial: Trial, kit: PythonKit, *options: str) -> Completed:
    (trial.scratch / "pytest.ini").touch()  # ends pytest's search of parent directories for settings
    argv: list[str | Path] = [_interpreter(), "-S", kit.packages / _RUNNER.name, trial.scratch / "report.json"]
    env = dict(_ENV)
    if kit.libraries:  # pytest's plugins among them are loaded
        env |= {"PYTHONPATH": str(kit.libraries[0]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
    return trial.run([*argv, *options], env=env, readable=_readable(kit))


def _readable(kit: PythonKit) -> list[Path]:
    return [kit.packages, *kit.libraries, Path(sys.base_prefix).resolve()]


def _equip(trial: Trial, kit: PythonKit) -> Access:
    """An agent gets a Python that can import just what the judge's can."""
    home = trial.scratch / "python"
    venv.create(home, symlinks=True)
    paths = "\n".join(map(str, (*kit.libraries, kit.packages, trial.work, trial.work / "src")))
    script = f'#!/bin/sh\nexec {shlex.quote(str(home / "bin/python"))} -m pytest "$@"\n'
    write_files(next(home.glob("lib/*/site-packages")), {"task.pth": paths})
    write_files(home, {"bin/pytest": script})
    (home / "bin/pytest").chmod(0o755)
    return Access({"PATH": f"{home / 'bin'}{os.pathsep}{os.defpath}"}, _readable(kit))


def _test(trial: Trial, kit: PythonKit) -> Report:
    output = _pytest(trial, kit, *_OPTIONS, *kit.files).output
    try:
        record = msgspec.json.decode(trial.read(trial.scratch / "report.json"), type=_PytestRecord)
    except msgspec.DecodeError:
        return Report(output=output)
    outcomes = [(test.partition("[")[0], outcome) for test, outcome in record.outcomes.items()]
    allowed = [(test, outcome) for test, outcome in outcomes if outcome != "skipped" or kit.expected.get(test)]
    counts = Counter(outcome for _, outcome in allowed)
    return Report(
        output=output,
        compiled=record.imported,
        passed=counts["passed"],
        failed=counts["failed"],
        failed_tests=tuple(test for test, outcome in record.outcomes.items() if outcome == "failed"),
        skipped=counts["skipped"],
        complete=len(allowed) == len(outcomes) and kit.expected.keys() <= {test for test, _ in allowed},
    )


def _probe(trial: Trial, kit: PythonKit) -> Completed:
    """Judge a test whose outcome is known. The exit status is not enough: an empty runner also gives 0."""
    write_files(trial.scratch, {"probe/test_probe.py": "def test_probe(): pass"})
    report = _test(replace(trial, work=trial.scratch / "probe"), replace(kit, files=(), expected={}))
    return replace(trial.commands[-1], status=int(report.passed != 1))


TOOLCHAIN = Toolchain(
    language="python",
    version=_version,
    prepare=_prepare,
    probe=_probe,
    test=_test,
    equip=_equip,
    equips_commands=False,
    dependencies=lambda kit: requirements.versions(kit.libraries),
    clean=lambda text: substitute(_NOISE, text),
)
