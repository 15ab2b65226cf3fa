"""Count the CPU time of this process and of all that it starts, daemons included. Linux only."""

import ctypes
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from polyglot_harness.sandbox.command import START

_PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Cost:
    cpu: float = 0.0
    wall: float = 0.0

    @contextmanager
    def counting(self, *, daemons: bool) -> Iterator[None]:
        """Without `daemons`, leave out processes that were running already, but for the judge's warm compiler."""
        ignored = set() if daemons else _descendants().keys() - _sandboxed().keys()
        cpu, wall = _seconds(ignored), time.monotonic()
        yield
        self.wall += time.monotonic() - wall
        self.cpu += _seconds(ignored) - cpu


def adopt_daemons() -> None:
    """Keep a process that detaches itself among our descendants."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def end_descendants() -> None:
    for pid in _descendants():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


def sandboxed_seconds() -> float:
    """The CPU time so far of what is running in a sandbox now, and of its supervisors."""
    return sum(_sandboxed().values())


def _sandboxed() -> dict[int, float]:
    supervisors = []
    for pid in _descendants():
        with suppress(OSError):
            if START.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                supervisors.append(pid)
    return _trees(supervisors)


def _seconds(ignored: set[int]) -> float:
    return sum(os.times()[:4]) + sum(seconds for pid, seconds in _descendants().items() if pid not in ignored)


def _descendants() -> dict[int, float]:
    return {pid: seconds for pid, seconds in _trees([os.getpid()]).items() if pid != os.getpid()}


def _trees(roots: list[int]) -> dict[int, float]:
    """By id, the CPU seconds of the roots and their descendants, each with the children that it has waited for."""
    parents, seconds = {}, {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            parents[int(path.name)] = int(fields[1])
            seconds[int(path.name)] = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    found = [pid for pid in roots if pid in seconds]
    for ancestor in found:
        found.extend(pid for pid, parent in parents.items() if parent == ancestor)
    return {pid: seconds[pid] for pid in found}
