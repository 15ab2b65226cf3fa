"""The seam of solving: a solver, and the job that it is made from."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from polyglot_harness.control import Control
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.records import Files, Turn
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.sandbox import Access, Sandbox
from polyglot_harness.settings import Agent, Settings


@dataclass(frozen=True)
class Job:
    """What a solver is made from. It lives for one exercise."""

    exercise: Exercise
    settings: Settings
    log: Logbook
    control: Control
    sandbox: Sandbox
    resources: ExitStack = field(default_factory=ExitStack)  # closed when the exercise ends
    equip: Callable[[Exercise, Path, Path], Access] | None = None  # given a scratch directory and a workspace in it

    @property
    def agent(self) -> Agent:
        assert self.settings.agent, "only an agent's solver asks"
        return self.settings.agent


class Solver(Protocol):
    def solve(self, message: str, files: Files) -> Turn:
        """Make one try. Usage goes to the job's logbook as it happens."""


SolverFactory = Callable[[Job], Solver]
