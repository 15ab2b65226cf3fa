"""Python: pytest, with nothing else to import but the standard library and the exercise's own requirements."""

import os
import platform
import re
import sys
import venv
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.cache import cached, fetching, run_tool
from polyglot_harness.judging.output import Report, read_runner
from polyglot_harness.judging.toolchain import Needs, Toolchain, Trial
from polyglot_harness.sandbox import Access

_PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()  # outside any virtual environment
# Only wheels: building anything else would run its setup.py, with the user's files and keys in reach.
_PIP = ("-m", "pip", "install", "--quiet", "--only-binary=:all:", "--no-user", "--disable-pip-version-check")
_PACKAGES = ("pytest", "iniconfig", "packaging", "pluggy", "pygments")
_RUNNER = Path(__file__).with_name("pytest_runner.py")
_CACHE_KEY = (sys.version, [metadata.version(name) for name in _PACKAGES], _RUNNER.read_bytes())
_UNUSED_PLUGINS = ("cacheprovider", "doctest", "junitxml", "pastebin", "setuponly", "setupplan", "stepwise")
_OPTIONS = ("--no-header", "--rootdir=.", *(f"-pno:{name}" for name in _UNUSED_PLUGINS))
_ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_TEST_FILE = re.compile(r"(^|/)test_[^/]*\.py$|_test\.py$")
_NOISE = (
    (r"(?m)^=+ (.+) in \d+\.\d+s(?: \([\d:]+\))? =+$", r"=== \1 ==="),
    (r"(?<![\w./+-])[\w./+-]*/lib(?:64)?/(python3\.\d+/)", r"\1"),
    (r"(?<![\w./+-])[\w./+-]*/python-(?:libraries-)?[0-9a-f]{16}/", ""),
    (r"\bid='\d+", "id='..."),
    # pytest and unittest shorten long values, often in the middle of an address.
    (r"(?<=\bat 0x)[0-9a-f]+", "..."),
    (r"(\.\.\.|chars\])x?[0-9a-f]{1,12}>", r"\1>"),
)


class Python(Toolchain):
    noise, equips_commands = _NOISE, False
    version = staticmethod(lambda _: f"Python {platform.python_version()}, pytest {_CACHE_KEY[1][0]}")

    def prepare(self, needs: Needs) -> None:
        exercise, self.packages = needs.exercise, cached("python", _CACHE_KEY, _copy_pytest)
        self.libraries = _install(exercise)
        self.dependencies = {d.name: d.version for d in metadata.distributions(path=list(map(str, self.libraries)))}
        self.readable = [self.packages, *self.libraries, Path(sys.base_prefix).resolve()]
        names = {*exercise.tests, *(name for name in exercise.file_names() if "/" not in name)} - {*exercise.editable}
        # Test files that pytest would not find by their names.
        self.files = [] if any(map(_TEST_FILE.search, names)) else [n for n in exercise.tests if n.endswith(".py")]

    def test(self, trial: Trial) -> Report:
        (trial.scratch / "pytest.ini").touch()  # ends pytest's search of parent directories for settings
        report = trial.scratch / "report.json"
        # pytest's plugins among the libraries are loaded.
        env = {"PYTHONPATH": str(self.libraries[0]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""} if self.libraries else {}
        argv: list[str | Path] = [_PYTHON, "-S", self.packages / _RUNNER.name, report, *_OPTIONS, *self.files]
        output = trial.run(argv, Access(_ENV | env, self.readable)).output
        return read_runner(trial.read(report), output, self.exercise.editable)

    def equip(self, trial: Trial) -> Access:
        """An agent gets a Python that can import just what the judge's can."""
        home, work = trial.scratch / "python", trial.needs.sandbox.seen(trial.work)
        venv.create(home, symlinks=True)
        paths = "\n".join(map(str, (*self.libraries, self.packages, work, work / "src")))
        write_files(next(home.glob("lib/*/site-packages")), {"task.pth": paths})
        write_files(home, {"bin/pytest": '#!/bin/sh\nexec "${0%/*}/python" -m pytest "$@"\n'})
        return Access({"PATH": f"{home / 'bin'}{os.pathsep}{os.defpath}"}, self.readable)


def _copy_pytest(directory: Path) -> None:
    for file in (file for package in _PACKAGES for file in metadata.files(package) or ()):
        if file.name.endswith((".py", "METADATA")) and ".." not in file.parts:
            write_files(directory, {str(file): file.read_binary()})
    write_files(directory, {_RUNNER.name: _RUNNER.read_bytes()})
    # Writes bytecode for just the modules in use, which are a small part of pygments.
    env = {**_ENV, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": "", "PYTHONOPTIMIZE": "", "PYTHONPATH": ""}
    script = "import pytest, pygments.lexers.diff; pytest.main(['--noconftest', '-c', '/dev/null', '--help'])"
    run_tool([_PYTHON, "-S", "-c", script], cwd=directory, env=env)


def _install(exercise: Exercise) -> tuple[Path, ...]:
    """The directory that holds the exercise's requirements, if it has any."""
    path = exercise.path / "requirements.txt"
    lines = sorted(_requirements(path, exercise.text(path.name))) if exercise.has(path.name) else []

    def build(directory: Path) -> None:
        write_files(directory, {path.name: "\n".join(lines)})
        with fetching(f"{path} cannot be installed from wheels."):
            run_tool([sys.executable, "-P", *_PIP, "--target=.", "-r", path.name], cwd=directory)

    return (cached("python-libraries", (sys.version, lines), build),) if lines else ()


def _requirements(path: Path, text: str) -> Iterator[str]:
    for line in filter(str.strip, re.sub(r"(?m)(?:^|[ \t])#.*|\\[ \t]*\n", " ", text).splitlines()):
        wanted, *hashes = re.split(r"\s+(?=--hash=)", line.strip())
        try:
            # pip would build a folder, an archive or an address, and would put the user's variables into ${NAME}.
            if Requirement(wanted).url or re.search(r"(?i)\$|\.(?:zip|tar|tgz|tbz|txz|tlz|whl)\b", line):
                raise InvalidRequirement
        except InvalidRequirement:
            raise BadInput(f"{path} has the line {wanted!r}. Give a name and a version, as in attrs==25.3.0.") from None
        yield " ".join([str(Requirement(wanted)), *(each.split()[0] for each in hashes)])
