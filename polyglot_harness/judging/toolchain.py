"""What a language must provide."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.sandbox import Command, Completed, Sandbox

Kit = TypeVar("Kit")
"""A language's own record of what it prepared: paths, flags, expected tests."""

_PREPARATION_SECONDS = 3600.0


@dataclass(frozen=True)
class Needs:
    """What to prepare for."""

    exercise: Exercise
    all_tests: bool
    reference: bool  # only the reference solution may bring dependencies of its own
    sandbox: Sandbox = field(default_factory=Sandbox, compare=False)
    control: Control = field(default_factory=Control, compare=False)

    @contextmanager
    def workbench(self) -> Iterator["Trial"]:
        """An empty folder in the sandbox, for steps of preparation that run a set's code, such as a build script."""
        with self.sandbox.scratch() as scratch:
            work = scratch / "exercise" / self.exercise.name  # build files take the project's name from it
            work.mkdir(parents=True)
            yield Trial(self, scratch, work, _PREPARATION_SECONDS, self.sandbox, self.control)


@dataclass
class Trial:
    """One judging, in a fresh copy of the exercise. All its commands share one time limit."""

    needs: Needs
    scratch: Path
    work: Path  # the copy, inside scratch and named after the exercise
    seconds_left: float
    sandbox: Sandbox
    control: Control
    commands: list[Completed] = field(default_factory=list)
    for_agent: bool = False  # `work` is an agent's workspace, which must get no test and no answer
    readable: set[Path] = field(default_factory=set)  # all that its commands could read

    def run(
        self, argv: Sequence[str | Path], *, env: Mapping[str, str] | None = None, readable: Sequence[Path] = ()
    ) -> Completed:
        command = Command(
            argv=[str(word) for word in argv],
            scratch=self.scratch,
            cwd=self.work,
            timeout=max(self.seconds_left, 0),
            env=env or {},
            readable=readable,
        )
        self.readable.update(readable)
        completed = self.sandbox.run(command, self.control)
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
        return self.sandbox.read_file(self.scratch, path) or ""


@dataclass(frozen=True)
class Access:
    """What a command needs beyond the system's directories."""

    env: Mapping[str, str] = field(default_factory=dict)
    readable: Sequence[Path] = ()


@dataclass(frozen=True, kw_only=True)
class Report:
    """What the test runner said. A pass needs every expected test to pass, and every command to exit with 0."""

    output: str
    compiled: bool = True
    passed: int = 0
    failed: int = 0
    failed_tests: tuple[str, ...] = ()  # their names, in an order that is the same on every run
    skipped: int = 0  # by the pristine tests' own choice
    complete: bool = False  # the runner reached its end, and every test that the pristine files declare has run


@dataclass(frozen=True, kw_only=True)
class Toolchain(Generic[Kit]):
    language: str
    version: Callable[[], str]  # raises RunStopped, with the command that installs it, when a program is missing
    prepare: Callable[[Needs], Kit]  # the only step that may use the network; quick when all is cached
    test: Callable[[Trial, Kit], Report]
    clean: Callable[[str], str]  # drops what differs between identical runs
    probe: Callable[[Trial, Kit], Completed] | None = None  # a quick use of the kit, once a run, that must exit with 0
    equip: Callable[[Trial, Kit], Access] | None = None  # lends what is prepared to a --test-command or an agent
    equips_commands: bool = True  # if not, a --test-command needs no preparation, and so can judge any exercise
    dependencies: Callable[[Kit], Mapping[str, str]] | None = None  # the version of each library that was fetched
