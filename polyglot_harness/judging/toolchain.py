"""What a language provides: it prepares, runs and parses. The judge decides."""

import atexit
import os
import pkgutil
import select
import shutil
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, ExerciseError, HarnessError
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.languages import LANGUAGES
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.output import Report, one_line
from polyglot_harness.sandbox import Access, Command, Completed, Sandbox
from polyglot_harness.settings import DeclaredToolchain

JOB, BUILT = "../.job", "../.built"


class UnmetDependency(BadInput):
    """An exercise's libraries cannot be had, so no command could test it."""


@dataclass(frozen=True)
class Needs:
    """What to prepare for."""

    exercise: Exercise
    all_tests: bool
    reference: bool  # only the reference solution may bring dependencies of its own
    declared: DeclaredToolchain | None = None  # or a --test-command, as its `test`
    sandbox: Sandbox = field(default_factory=Sandbox, compare=False)
    control: Control = field(default_factory=Control, compare=False)

    @contextmanager
    def trial(self, seconds: float = 3600.0) -> Iterator["Trial"]:
        """An empty folder in the sandbox, for a judging or for a step of preparation that runs a set's code."""
        with self.sandbox.scratch() as scratch:
            work = scratch / "exercise" / self.exercise.name  # build files take the project's name from it
            work.mkdir(parents=True)
            yield Trial(self, scratch, work, seconds)


@dataclass
class Trial:
    """Commands that share one folder and one time limit."""

    needs: Needs
    scratch: Path
    work: Path  # inside scratch
    seconds_left: float
    for_agent: bool = False  # `work` is an agent's workspace, which must get no test and no answer
    commands: list[Completed] = field(default_factory=list)
    readable: set[Path] = field(default_factory=set)  # all that its commands could read

    def run(self, argv: Sequence[str | Path], access: Access, **env: str) -> Completed:
        access = replace(access, env={**access.env, **env})
        limit = max(self.seconds_left, 0)
        command = Command(argv=list(map(str, argv)), scratch=self.scratch, cwd=self.work, timeout=limit, **vars(access))
        self.readable.update(access.readable)
        completed = self.needs.sandbox.run(command, self.needs.control)
        self.seconds_left -= completed.seconds - completed.lost
        self.commands.append(completed)
        return completed

    def require_started(self, name: str, started: bool) -> None:
        """What went wrong in the last command before any of a solution's code ran is not the solution's failure."""
        if not (started or (done := self.commands[-1]).timed_out or done.exceeded):
            raise ExerciseError(f"{name} did not start (status {done.status}): {one_line(done.output)}")

    def withdraw(self, completed: Completed) -> None:
        """Let the exit status of a command that was only an experiment not count against the solution."""
        self.commands[self.commands.index(completed)] = replace(completed, status=0)

    def keep(self, product: Path, destination: Path) -> None:
        """Copy what a step of preparation made in scratch. That is done outside, where a link could lead anywhere."""
        if product.resolve() != product:
            raise BadInput(f"The preparation of {self.needs.exercise.id} replaced its folder or product with a link.")
        if product.is_dir():
            shutil.copytree(product, destination, symlinks=True, copy_function=_copy)
        else:
            shutil.copyfile(product, destination)

    def read(self, path: Path) -> str:
        """A file that a command wrote in scratch. Empty if there is none that is safe to read."""
        return Sandbox.read_file(self.scratch, path) or ""


def _copy(source: str, destination: str) -> None:
    """With no setuid bit, and no pipes or sockets. With its times, by which cargo tells what is built."""
    if Path(source).is_file():
        found = Path(source).stat()
        shutil.copyfile(source, destination)
        Path(destination).chmod(0o755 if found.st_mode & 0o100 else 0o644)
        os.utime(destination, ns=(found.st_atime_ns, found.st_mtime_ns))


class Toolchain(ABC):
    """Making one prepares an exercise."""

    version: Callable[[Needs], str]  # for a missing program it raises RunStopped, as `installed` in cache.py does
    noise: tuple[tuple[str, str], ...] = ()  # patterns for what differs between identical runs, and their replacements
    equips_commands = True  # if not, a --test-command needs no preparation, and so can judge any exercise
    dependencies: Mapping[str, str] = {}  # the version of each library that was fetched

    def __init__(self, needs: Needs) -> None:
        self.exercise, self.all_tests = needs.exercise, needs.all_tests
        self.prepare(needs)

    def __repr__(self) -> str:
        """Changes with whatever was prepared."""
        return repr({**vars(self), "exercise": self.exercise.id})

    @abstractmethod
    def prepare(self, needs: Needs) -> None:
        """The only step that may use the network. It is quick once cached."""

    @abstractmethod
    def test(self, trial: Trial) -> Report: ...

    @abstractmethod
    def equip(self, trial: Trial) -> Access:
        """Lend what is prepared to an agent or a --test-command."""


def built_in(language: str) -> type[Toolchain] | None:
    """The class of the language's name, in the module of its name. Optional beside it are a sample `leap`, to tell a
    broken toolchain from a broken task, and an outline in exercises/fair/, to show declarations."""
    module = f"{__package__}.{'javascript' if language == 'typescript' else language}"  # these two share their runner
    return pkgutil.resolve_name(f"{module}:{language.title()}") if language in LANGUAGES and find_spec(module) else None


class WarmCompiler:
    """A compiler that stays warm between exercises, in a sandbox of its own. It must run none of the code that it gets.

    It waits for a byte from ../.requests, does the job in ../.job on the sources in its working directory, leaves its
    results in ../.built and its messages in ../.built/output, and writes one byte, its status, to ../.replies.
    """

    idle: ClassVar[list["WarmCompiler"]] = []
    _lock = threading.Lock()

    @classmethod
    def compile(cls, argv: Sequence[str | Path], access: Access, trial: Trial, names: list[str]) -> Completed | None:
        """Do the trial's JOB, and bring it BUILT. None after a crash or a delay: a fresh compiler must then decide."""
        with suppress(OSError), ExitStack() as unless_answered:
            # A sandbox goes on seeing the old directory after the cache has rebuilt one.
            key = (argv, trial.needs.sandbox, [path.stat().st_ctime_ns for path in access.readable])
            with cls._lock:
                if found := next((each for each in cls.idle[::-1] if each.key == key and each.thread.is_alive()), None):
                    cls.idle.remove(found)
            compiler = found or cls(argv, access, trial.needs, key)
            unless_answered.callback(compiler.resources.close)
            if done := compiler._do_job(trial, names):
                unless_answered.pop_all()
                cls.idle.append(compiler)
                cls.end_idle(keep=2 * trial.needs.control.limits.test_slots + 2)
                trial.commands.append(done)
                trial.readable.update(access.readable)
                return done
        return None

    @classmethod
    def end_idle(cls, keep: int = 0) -> None:
        with cls._lock:
            while len(cls.idle) > keep:
                cls.idle.pop(0).resources.close()

    def __init__(self, argv: Sequence[str | Path], access: Access, needs: Needs, key: object) -> None:
        def serve() -> None:
            with suppress(HarnessError, OSError):  # the fresh compiler meets the same trouble, and reports it
                self.own.run(argv, access)

        self.key, self.thread, control = key, threading.Thread(target=serve, daemon=True), Control()
        with ExitStack() as stack:
            # Its own trial ends in ten minutes, so that a run which has gone on to other languages does not keep it.
            self.own = stack.enter_context(replace(needs, control=control).trial(600))
            for pipe in (pipes := [self.own.work / "../.requests", self.own.work / "../.replies"]):
                os.mkfifo(pipe)
            self._requests, self._replies = (stack.enter_context(pipe.open("r+b", buffering=0)) for pipe in pipes)
            self.thread.start()
            for ending in (self.thread.join, control.interrupt, self._requests.close):
                stack.callback(ending)
            self.resources = stack.pop_all()

    def _do_job(self, trial: Trial, names: list[str]) -> Completed | None:
        started, work, replies = time.monotonic(), self.own.work, select.poll()
        (work / BUILT).mkdir()
        write_files(work, {name: (trial.work / name).read_bytes() for name in (JOB, *names)})
        for path in (work / JOB, work / BUILT, *work.rglob("*")):
            os.chown(path, self.own.scratch.stat().st_uid, -1)  # the sandbox may run it as another user
        self._requests.write(b"?")
        replies.register(self._replies, select.POLLIN)
        while not replies.poll(100):
            trial.needs.control.raise_if_interrupted()
            if not self.thread.is_alive() or time.monotonic() > started + min(30, trial.seconds_left):
                return None
        if (output := Sandbox.read_file(self.own.scratch, work.parent / ".built/output")) is None:
            return None
        for path in (work / JOB, *work.iterdir()):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        (work / BUILT).rename(trial.work / BUILT)
        return Completed(status=self._replies.read(1)[0], output=output, seconds=time.monotonic() - started)


atexit.register(WarmCompiler.end_idle)
