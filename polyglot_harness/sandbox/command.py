"""One command to run in isolation, and how it ended."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Command:
    argv: Sequence[str]
    scratch: Path  # from Sandbox.scratch(): where it can write, and the parent of its HOME and TMPDIR
    cwd: Path  # inside scratch
    timeout: float  # seconds, apart from those that are lost to the machine or excused
    env: Mapping[str, str] = field(default_factory=dict)  # added to a minimal PATH, HOME, TMPDIR, LANG and USER
    readable: Sequence[Path] = ()  # toolchains and caches beyond the system's directories, at their own paths
    writable: Sequence[Path] = ()  # directories that it fills in place, such as an entry of the cache
    network: bool = False
    port: int | None = None  # without `network`: the one TCP port of the host that it reaches; see Sandbox.seen_port
    excused: Callable[[], float] = lambda: 0.0  # seconds so far that do not count; asked five times a second
    abandon: Callable[[], bool] = lambda: False  # asked as often; once it is true, the command times out at once


@dataclass(frozen=True, kw_only=True)
class Completed:
    status: int  # 128 + N after signal N
    output: str  # stdout and stderr together; past the cap, the start and the end
    seconds: float
    lost: float = 0.0  # of those seconds, how many it spent paused or waiting for a processor
    timed_out: bool = False
    stalled: bool = False  # it lost more time than its deadline can be put off
    free_disk: int = sys.maxsize  # the fewest bytes that were free in scratch while it ran
    exceeded: str | None = None  # the cap for which it was ended, such as "memory"
    machine_fault: str | None = None  # a sentence, if the machine may have spoilt its work


@dataclass(frozen=True, kw_only=True)
class Caps:
    """Far above what an honest solution needs."""

    memory: int = 4 * 2**30  # bytes, of all the command's processes together
    tasks: int = 4096  # processes and threads; one Java exercise starts 1,000 threads at a time
    file_size: int = 512 * 2**20
    lost: float = 900.0  # seconds by which a busy or paused machine can put off the deadline
    output: int = 2**20  # bytes kept; the command may print more
