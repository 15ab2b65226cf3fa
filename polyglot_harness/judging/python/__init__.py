"""Python: pytest, with nothing else to import but the standard library."""

import ast
import platform
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging.cache import cached, run_tool
from polyglot_harness.judging.output import substitute
from polyglot_harness.judging.toolchain import Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_PACKAGES = ("pytest", "iniconfig", "packaging", "pluggy", "pygments")
_RUNNER = Path(__file__).with_name("pytest_runner.py")
_UNUSED_PLUGINS = ("cacheprovider", "doctest", "junitxml", "pastebin", "setuponly", "setupplan", "stepwise")
_OPTIONS = ("--no-header", "--rootdir=.", *(f"-pno:{name}" for name in _UNUSED_PLUGINS))
_ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_SKIPS = re.compile(r"\b(?:unittest|pytest|mark)\.(?:skip|Skip|xfail|expectedFailure)|\.skipTest\(|@skip|@expectedF")
_NOISE = (
    (r"(?m)^=+ (.+) in \d+\.\d+s(?: \([\d:]+\))? =+$", r"=== \1 ==="),
    (r"(?<![\w./+-])[\w./+-]*/lib(?:64)?/(python3\.\d+/)", r"\1"),
    (r"(?<![\w./+-])[\w./+-]*/python-[0-9a-f]{16}/", ""),
    (r"\bid='\d+", "id='..."),
    # pytest and unittest shorten long values, often in the middle of an address.
    (r"(?<=\bat 0x)[0-9a-f]+", "..."),
    (r"(\.\.\.|chars\])x?[0-9a-f]{1,12}>", r"\1>"),
)


@dataclass(frozen=True)
class Kit:
    packages: Path
    expected: dict[str, bool]  # by pytest's id: whether the pristine tests may skip it


@dataclass(frozen=True)
class _Record:
    imported: bool
    outcomes: dict[str, str]


def _version() -> str:
    return f"Python {platform.python_version()}, pytest {metadata.version('pytest')}"


def _prepare(needs: Needs) -> Kit:
    return Kit(cached("python", _cache_key(), _copy_pytest), dict(_declared_tests(needs.exercise)))


@cache
def _cache_key() -> object:
    return sys.version, [metadata.version(name) for name in _PACKAGES], _RUNNER.read_bytes()


def _copy_pytest(directory: Path) -> None:
    for package in _PACKAGES:
        for file in metadata.files(package) or ():
            if file.suffix == ".py" and ".." not in file.parts:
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


def _declared_tests(exercise: Exercise) -> Iterator[tuple[str, bool]]:
    paths = {*exercise.path.glob("*_test.py"), *exercise.path.glob("test_*.py")}
    paths |= {exercise.path / name for name in exercise.tests if re.search(r"(^|/)test_[^/]*\.py$|_test\.py$", name)}
    for path in sorted(paths):
        name = path.relative_to(exercise.path).as_posix()
        if name in exercise.editable or name in exercise.examples:
            continue
        try:
            module = ast.parse(read_text(path))
        except SyntaxError as error:
            raise BadInput(f"{path} is not valid Python {platform.python_version()}: {error.msg}.") from None
        yield from _tests_in(module.body, name, may_skip=False)


def _tests_in(body: list[ast.stmt], parent: str, may_skip: bool) -> Iterator[tuple[str, bool]]:
    # A mark, or a skip in a fixture, applies to all the tests beside it.
    shared = [node for node in body if not isinstance(node, ast.ClassDef) and not _is_test(node)]
    may_skip = may_skip or any(_SKIPS.search(ast.unparse(node)) for node in shared)
    for node in body:
        if isinstance(node, ast.FunctionDef) and _is_test(node):
            yield f"{parent}::{node.name}", may_skip or bool(_SKIPS.search(ast.unparse(node)))
        elif isinstance(node, ast.ClassDef) and _is_suite(node):
            marked = any(_SKIPS.search(f"@{ast.unparse(mark)}") for mark in node.decorator_list)
            yield from _tests_in(node.body, f"{parent}::{node.name}", may_skip or marked)


def _is_suite(node: ast.ClassDef) -> bool:
    return node.name.startswith("Test") or any(ast.unparse(base).endswith("TestCase") for base in node.bases)


def _is_test(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def _pytest(trial: Trial, kit: Kit, *options: str) -> Completed:
    (trial.scratch / "pytest.ini").touch()  # ends pytest's search of parent directories for settings
    argv: list[str | Path] = [_interpreter(), "-S", kit.packages / _RUNNER.name, trial.scratch / "report.json"]
    return trial.run([*argv, *options], env=_ENV, readable=[kit.packages, Path(sys.base_prefix).resolve()])


def _test(trial: Trial, kit: Kit) -> Report:
    output = _pytest(trial, kit, *_OPTIONS).output
    try:
        record = msgspec.json.decode(trial.read(trial.scratch / "report.json"), type=_Record)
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
        skipped=counts["skipped"],
        complete=len(allowed) == len(outcomes) and kit.expected.keys() <= {test for test, _ in allowed},
    )


TOOLCHAIN = Toolchain(
    language="python",
    version=_version,
    prepare=_prepare,
    probe=lambda trial, kit: _pytest(trial, kit, "--version"),
    test=_test,
    clean=lambda text: substitute(_NOISE, text),
)
