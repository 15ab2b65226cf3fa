"""The exercises' own test commands, run as aider's harness runs them: unsandboxed, with warm shared caches."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import cpu
from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import ExerciseSet
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging import javascript
from polyglot_harness.judging.toolchain import Needs
from polyglot_harness.records import Change
from polyglot_harness.userfiles import read_text

COMMANDS = {
    "cpp": 'mkdir -p build && cd build && cmake -DEXERCISM_RUN_ALL_TESTS=1 -G "Unix Makefiles" .. && make',
    "go": "go test ./...",
    "java": "gradle test",
    "javascript": "npm run test",
    "python": "pytest",
    "rust": "cargo test -- --include-ignored",
}
TIME_LIMIT = 180.0
_WARM_UP_LIMIT = 1800.0  # a first build downloads its dependencies
_ENABLE_TESTS = {"java": (r"@Disabled\([^)]*\)", ""), "javascript": (r"\bxtest\(", "test(")}
_SLOW_BY_ITSELF = "alphametics"  # its time is the solution's own


@dataclass(frozen=True)
class Outcome:
    passed: bool
    output: str
    timed_out: bool


def parse_languages(text: str) -> list[str]:
    languages = [word.strip().lower() for word in text.split(",")]
    for language in languages:
        if language not in COMMANDS:
            raise BadInput(f"Unknown language {language!r}. Choose from {', '.join(COMMANDS)}.")
    return list(dict.fromkeys(languages))


def shuffled(exercise_set: ExerciseSet, language: str, seed: int) -> list[Exercise]:
    ids = [each for each in exercise_set.folders if each.startswith(f"{language}/")]
    ids = [each for each in ids if each != f"{language}/{_SLOW_BY_ITSELF}"]
    if not ids:
        raise BadInput(f"{exercise_set.path} has no {language} exercises.")
    random.Random(f"{seed} {language}").shuffle(ids)
    return [exercise_set.read(each) for each in ids]


@dataclass
class Project:
    """A copy of one exercise. Its build output stays from one run to the next, as it does between tries."""

    language: str
    path: Path
    env: dict[str, str]
    written: set[str] = field(default_factory=set)

    def test(self, change: Change, seconds: float = TIME_LIMIT) -> Outcome:
        files = {name: text or "" for name, text in change.items()}
        paths = {name: self.path / name for name in files}
        changed = [name for name, path in paths.items() if not path.exists() or read_text(path) != files[name]]
        for name in self.written - files.keys():
            (self.path / name).unlink()  # a class that only the reference has
        self.written = set(files)
        write_files(self.path, {name: files[name] for name in changed})
        for name in changed:
            # Python trusts bytecode when its source has the same size and the same second.
            for bytecode in self.path.glob(f"__pycache__/{Path(name).stem}.*"):
                bytecode.unlink()
        return self.run(COMMANDS[self.language], seconds)

    def run(self, command: str, seconds: float) -> Outcome:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                ["sh", "-c", command],
                cwd=self.path,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(seconds)
            finally:
                if timed_out := process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            note = f"\nTimed out after {seconds:g} seconds." if timed_out else ""
            return Outcome(process.wait() == 0, log.read(1_000_000) + note, timed_out)


@dataclass(frozen=True)
class Workshop:
    root: Path

    def project(self, exercise: Exercise) -> Project:
        path = Path(tempfile.mkdtemp(dir=self.root), exercise.name)
        exercise.copy_to(path)
        project = Project(exercise.language, path, self._environment())
        if rule := _ENABLE_TESTS.get(exercise.language):
            write_files(path, {name: re.sub(*rule, read_text(path / name)) for name in exercise.tests})
        if exercise.language == "javascript":
            (path / "node_modules").symlink_to(javascript.Javascript(Needs(exercise, False, True)).modules)
        if exercise.language == "rust":
            for manifest in exercise.path.glob(".meta/Cargo-example.toml"):
                shutil.copyfile(manifest, path / "Cargo.toml")
            project.run("cargo fetch", _WARM_UP_LIMIT)
        return project

    def warm_up(self, exercise: Exercise) -> Project:
        """Fill the command's caches. A baseline that cannot pass a reference would prove nothing."""
        project = self.project(exercise)
        outcome = project.test(exercise.reference(), _WARM_UP_LIMIT)
        if not outcome.passed:
            command = COMMANDS[exercise.language]
            raise RunStopped(f"`{command}` fails on the reference of {exercise.id}:\n{outcome.output[-2000:]}")
        return project

    def _environment(self) -> dict[str, str]:
        return {
            **os.environ,
            "PYTEST_ADDOPTS": "",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "TMPDIR": str(self.root),
            # A registry of our own, so that no daemon of the user's is used or counted.
            "GRADLE_OPTS": f'"-Dorg.gradle.daemon.registry.base={self.root}/daemons"',
            # This project's development plugins would slow the baseline.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "npm_config_update_notifier": "false",
        }


@contextmanager
def workshop() -> Iterator[Workshop]:
    """A place for projects. The daemons that their commands start end with it."""
    cpu.adopt_daemons()
    with tempfile.TemporaryDirectory(prefix="own-commands-", ignore_cleanup_errors=True) as root:
        try:
            yield Workshop(Path(root))
        finally:
            cpu.end_descendants()
