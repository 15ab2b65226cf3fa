"""Tell the machine's failure from the solution's.

A failure that shows signs of a trouble in the table below is set aside. Once the trouble has passed, the same files
are judged again; if it does not pass, nothing is scored. Any other failure stands at once, however busy the machine.
"""

import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, HarnessError, RunStopped
from polyglot_harness.judging import cache
from polyglot_harness.records import Failure, Verdict
from polyglot_harness.sandbox import Completed, Sandbox, limits
from polyglot_harness.sandbox.command import LOW_DISK
from polyglot_harness.userfiles import cache_dir

ENOUGH_MEMORY = 512 * 2**20
ENOUGH_TASKS = 1500  # one public exercise starts 1,000 threads
# Both in times slower than alone.
STARVED = 2.0  # the slowest public test needs nearly half of its runner's time limit
BUSY = 2.5  # above the 2 that a local model causes when it keeps every core busy

# How runners and tests say that a time limit of their own ran out, and how runtimes say that they cannot start a task.
_TOO_SLOW = r"\btimed[- ]?out\b|exceeded timeout|timeout(error|exception| of \d| \(?>)|deadline exceeded|took too long"
_NO_TASKS = r"resource temporarily unavailable|\bEAGAIN\b|\b(can(no|')t|unable to|failed to) (fork|[\w ]{1,25} thread)"
_NO_ROOM = "No space left on device|quota exceeded"
_MAYBE_TOO_SLOW = rf"{_TOO_SLOW}|\btimes?[- ]?outs?\b"  # as often a name in a quoted line of code

_taking_all_slots = threading.Lock()


@dataclass
class Evidence:
    """What is known of one judging."""

    commands: list[Completed] = field(default_factory=list)
    readable: set[Path] = field(default_factory=set)
    text: str = ""  # the runner's whole output, or the error that ended the judging
    failure: Failure | None = None
    started: float = field(default_factory=time.time)
    memory_kills: int = field(default_factory=limits.memory_kills)
    leftovers: ExitStack = field(default_factory=ExitStack)  # removes the judging's files

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.IGNORECASE))

    @property
    def lost(self) -> float:
        return sum(done.lost for done in self.commands)

    @property
    def slowdown(self) -> float:
        """Of the command that lost the most, so that an undisturbed build does not hide starved tests."""
        worst = max(self.commands, key=lambda done: done.lost)
        return worst.seconds / max(worst.seconds - worst.lost, 0.01)

    def crowded(self) -> bool:
        """A runner's time limit ran out under load. Tests that want several processors lose more than is measured."""
        return self.failure != Failure.DID_NOT_COMPILE and self.lost >= 1 and self.says(_TOO_SLOW)

    def starved(self) -> bool:
        """A time limit ran out that measured the machine. Ours leaves out lost time, but only up to a point."""
        stalled = any(done.timed_out and done.stalled for done in self.commands)
        return stalled or (self.crowded() and self.lost >= 3 and self.slowdown >= STARVED)

    def delayed(self) -> bool:
        """A lesser doubt, worth one more run but no wait. A test may watch the clock without saying so."""
        failed_slowly = self.lost >= 10 and self.slowdown >= STARVED and self.failure == Failure.TESTS_FAILED
        return failed_slowly or (self.lost >= 1 and self.says(_MAYBE_TOO_SLOW))


@dataclass(frozen=True, kw_only=True)
class Trouble:
    cause: str
    seen: Callable[[Evidence], bool]
    lasts: Callable[[Sandbox, Control], bool | None]
    patience: float = 30.0  # seconds for which it is waited out
    raises: type[HarnessError] = ExerciseError
    alone: bool = True  # another exercise's tests may be the cause, so none run beside the next judging
    halts: bool = True  # no tests run while it is waited out
    may_be_own: bool = True  # if it comes again, and goes with the solution's processes and files, the failure stands

    def error(self) -> HarnessError:
        return self.raises(self.cause.format(tmp=tempfile.gettempdir(), cache=cache_dir()))


def _is_busy(sandbox: Sandbox, control: Control) -> bool:
    control.raise_if_interrupted()
    return Evidence([sandbox.run_once(["sh", "-c", "while :; do :; done"], timeout=0.5)]).slowdown >= BUSY


FULL_DISK = Trouble(
    cause="The disk that holds {tmp} is nearly full. Make room, or set TMPDIR to another directory.",
    seen=lambda evidence: evidence.says(_NO_ROOM) or any(done.free_disk < LOW_DISK for done in evidence.commands),
    lasts=lambda *_: limits.free_disk() < LOW_DISK,
    raises=RunStopped,
)
_LOAD = Trouble(
    cause="The machine is too busy for the tests' time limits. Lower its load, or --test-slots.",
    seen=lambda evidence: evidence.crowded() and not evidence.starved(),
    lasts=_is_busy,
    patience=900.0,
    halts=False,
)
TROUBLES = (
    replace(_LOAD, seen=Evidence.starved, may_be_own=False),
    _LOAD,
    Trouble(cause="The tests were held up.", seen=Evidence.delayed, lasts=lambda *_: False, alone=False),
    FULL_DISK,
    Trouble(
        cause="The machine is out of memory. Free some, or lower --test-slots.",
        seen=lambda evidence: limits.memory_kills() > evidence.memory_kills or evidence.says("Cannot allocate memory"),
        lasts=lambda *_: limits.free_memory() < ENOUGH_MEMORY,
    ),
    Trouble(
        cause="Too few processes can be started. Raise `ulimit -u`, or the container's limit.",
        seen=lambda evidence: evidence.says(_NO_TASKS),
        lasts=lambda *_: limits.free_tasks() < ENOUGH_TASKS,
    ),
    Trouble(
        cause="Too few files can be opened. Raise `ulimit -n`.",
        seen=lambda evidence: evidence.says("Too many open files"),
        lasts=lambda *_: limits.open_files_limit() < limits.USUAL_OPEN_FILES,
    ),
    Trouble(
        cause="Something keeps changing the prepared files in {cache}.",
        seen=lambda evidence: cache.was_damaged(evidence.readable, evidence.started),
        lasts=lambda *_: cache.repair(),
        raises=RunStopped,
        may_be_own=False,
    ),
)


def despite_trouble(judge_once: Callable[[Evidence], Verdict], sandbox: Sandbox, control: Control) -> Verdict:
    """Of up to three, the first verdict that the machine had no hand in. `judge_once` fills in the evidence."""
    troubles: list[Trouble] = []
    for number in range(3):
        alone = any(trouble.alone for trouble in troubles)
        with _turn(troubles, alone, sandbox, control) as slots:
            outcome: Verdict | Exception
            evidence = Evidence()
            try:
                with evidence.leftovers:
                    outcome = judge_once(evidence)
                    if not alone:  # the next tests need not wait while thousands of files are removed or checked
                        slots.close()
                evidence.failure = outcome.failure
            except (OSError, ExerciseError) as error:
                outcome, evidence.text = error, f"{evidence.text}\n{error}"
            passed = isinstance(outcome, Verdict) and outcome.passed
            troubles = [] if passed else [trouble for trouble in TROUBLES if trouble.seen(evidence)]
            if number:
                own = [each for each in troubles if each.may_be_own and (alone or not each.alone)]
                troubles = [each for each in troubles if each not in own or each.lasts(sandbox, control)]
        if not troubles:
            if isinstance(outcome, Exception):
                raise outcome
            return replace(outcome, rejudged=number > 0)
    raise troubles[0].error()


@contextmanager
def _turn(troubles: Sequence[Trouble], alone: bool, sandbox: Sandbox, control: Control) -> Iterator[ExitStack]:
    """Hold a test slot, or all of them, on a machine that is free of these troubles."""
    # With no slot held, so that the other exercises are judged meanwhile.
    _wait_out([trouble for trouble in troubles if not trouble.halts], sandbox, control)
    with ExitStack() as slots:
        if alone:
            slots.enter_context(_taking_all_slots)
        for _ in range(control.limits.test_slots if alone else 1):
            slots.enter_context(control.test_slot())
        _wait_out([trouble for trouble in troubles if trouble.halts], sandbox, control)
        yield slots


def _wait_out(troubles: Sequence[Trouble], sandbox: Sandbox, control: Control) -> None:
    for trouble in troubles:
        waited = 0.0  # not read from the clock, which a pause would run down
        while trouble.lasts(sandbox, control):
            if waited >= trouble.patience:
                raise trouble.error()
            if not waited:
                control.notify(f"{trouble.error()} Waiting up to {trouble.patience:g} s to judge a try again.")
            pause = min(max(waited, 1.0), 20.0, trouble.patience - waited)
            control.sleep(pause)
            waited += pause
