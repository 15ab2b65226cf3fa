"""What a language provides: it prepares, runs and parses. The judge decides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging.reports import Report
from polyglot_harness.sandbox import Command, Completed, Sandbox

Kit = TypeVar("Kit")  # a language's own record of what it prepared. Its repr must change when that changes.


@dataclass(frozen=True)
class Access:
    """What a command needs beyond the system's directories."""

    env: Mapping[str, str] = field(default_factory=dict)
    readable: Sequence[Path] = ()


@dataclass(frozen=True)
class Needs:
    """What to prepare for."""

    exercise: Exercise
    all_tests: bool
    reference: bool  # only the reference solution may bring dependencies of its own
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
        command = Command(
            argv=[str(word) for word in argv],
            scratch=self.scratch,
            cwd=self.work,
            timeout=max(self.seconds_left, 0),
            env={**access.env, **env},
            readable=access.readable,
        )
        self.readable.update(access.readable)
        completed = self.needs.sandbox.run(command, self.needs.control)
        self.seconds_left -= completed.seconds - completed.lost
        self.commands.append(completed)
        return completed

    def withdraw(self, completed: Completed) -> None:
        """Let the exit status of a command that was only an experiment not count against the solution."""
        self.commands[self.commands.index(completed)] = replace(completed, status=0)

    def product(self, path: Path) -> Path:
        """What a step of preparation made in scratch, to be copied from outside, where a link could lead anywhere."""
        if path.resolve() != path:
            raise BadInput(f"The preparation of {self.needs.exercise.id} replaced its folder or product with a link.")
        return path

    def read(self, path: Path) -> str:
        """A file that a command wrote in scratch. Empty if there is none that is safe to read."""
        return Sandbox.read_file(self.scratch, path) or ""


@dataclass(frozen=True, kw_only=True)
class Toolchain(Generic[Kit]):
    version: Callable[[], str]  # raises RunStopped, with the command that installs it, when a program is missing
    prepare: Callable[[Needs], Kit]  # the only step that may use the network; quick when all is cached
    test: Callable[[Trial, Kit], Report]
    noise: tuple[tuple[str, str], ...]  # patterns for what differs between identical runs, and their replacements
    equip: Callable[[Trial, Kit], Access]  # lends what is prepared to an agent or a --test-command
    equips_commands: bool = True  # if not, a --test-command needs no preparation, and so can judge any exercise
    dependencies: Callable[[Kit], Mapping[str, str]] = lambda _: {}  # the version of each library that was fetched
