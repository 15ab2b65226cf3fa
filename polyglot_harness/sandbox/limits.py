"""What this machine and this user's limits leave for commands."""

import os
import re
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polyglot_harness.control import Limits
from polyglot_harness.errors import BadInput, ExerciseError, Interrupted, RunStopped

# Open files: the interpreter's own; a call's socket and logs; an agent's pipes and its connections to the gateway.
_FILES_TO_START, _FILES_A_CALL, _FILES_AN_AGENT, _FILES_A_TEST_SLOT = 32, 4, 24, 16
USUAL_OPEN_FILES = 1024
_UNLIMITED = 2**62
CGROUPS = Path("/sys/fs/cgroup")  # inside a container, the container's own


def available_cpus(cgroups: Path = CGROUPS) -> int:
    """A quota is rounded down, since a test run that is starved of CPU could time out."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    v1 = _number(cgroups / "cpu/cpu.cfs_quota_us", "", _UNLIMITED) // _number(cgroups / "cpu/cpu.cfs_period_us", "", 1)
    v2 = _number(cgroups / "cpu.max", "", _UNLIMITED) // _number(cgroups / "cpu.max", r"\w+ ", 1)
    return max(1, min(cpus, v1, v2))


def require_open_files(limits: Limits, runs: int = 1, agents: bool = False) -> None:
    """Raise the limit on open files as far as the work needs, or refuse the work. Each run holds a lock file."""
    a_thread = _FILES_AN_AGENT if agents else _FILES_A_CALL
    needed = _FILES_TO_START + a_thread * limits.threads + _FILES_A_TEST_SLOT * limits.test_slots + runs
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in (needed, max(2 * needed, USUAL_OPEN_FILES)):
        if wanted > open_files_limit():
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            with suppress(ValueError, OSError):  # macOS allows less than its hard limit says
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    if open_files_limit() < needed:
        raise BadInput(
            f"This needs up to {needed} open files, but the limit is {open_files_limit()}. Raise it with "
            f"`ulimit -n {needed}`, or lower --threads{', --repeat' if runs > 1 else ''} or --test-slots."
        )


def open_files_limit() -> int:
    return _soft(resource.RLIMIT_NOFILE)


def free_disk(directory: Path | None = None) -> int:
    """Bytes that can still be written, by default where scratch directories are made."""
    disk = os.statvfs(directory or tempfile.gettempdir())
    out_of_inodes = disk.f_files > 0 and disk.f_favail < 10
    return 0 if out_of_inodes else disk.f_bavail * disk.f_frsize


def free_memory() -> int:
    return 1024 * _number(Path("/proc/meminfo"), "MemAvailable:", _UNLIMITED)


def memory_kills() -> int:
    """How many processes the kernel has ended since it started, for want of memory."""
    return _number(Path("/proc/vmstat"), "oom_kill", 0)


def free_tasks() -> int:
    """Processes and threads that can still be started, under `ulimit -u` and under a container's limit."""
    processes = [process / "status" for process in Path("/proc").glob("[0-9]*")]
    mine = sum(_number(status, "Threads:", 0) for status in processes if _number(status, "Uid:", -1) == os.getuid())
    groups = (CGROUPS, CGROUPS / "pids")
    in_groups = [_number(each / "pids.max", "", _UNLIMITED) - _number(each / "pids.current", "", 0) for each in groups]
    return min(_soft(resource.RLIMIT_NPROC) - mine, *in_groups)


@contextmanager
def naming_obstacles() -> Iterator[None]:
    """Add the likely cause and its remedy to a toolchain's failure."""
    try:
        yield
    except (ExerciseError, RunStopped) as error:
        if not isinstance(error, Interrupted) and obstacles() not in str(error):
            error.args = (f"{str(error).rstrip('.')}.{obstacles()}",)
        raise


def obstacles() -> str:
    """A sentence on each setting in force that breaks toolchains in obscure ways."""
    found = ""
    if os.statvfs(tempfile.gettempdir()).f_flag & getattr(os, "ST_NOEXEC", 0):
        found += f" Programs cannot run from {tempfile.gettempdir()} (noexec). Set TMPDIR to another directory."
    if _soft(resource.RLIMIT_AS) < _UNLIMITED:
        found += " Virtual memory is limited, and some runtimes reserve far more than they use. Lift `ulimit -v`."
    if _soft(resource.RLIMIT_NPROC) < 1000:
        found += f" Only {_soft(resource.RLIMIT_NPROC)} processes and threads are allowed. Raise `ulimit -u`."
    return found


def _soft(limit: int) -> int:
    soft = resource.getrlimit(limit)[0]
    return _UNLIMITED if soft == resource.RLIM_INFINITY else soft


def _number(path: Path, label: str, default: int) -> int:
    with suppress(OSError):
        if match := re.search(rf"(?m)^{label}\s*(\d+)".encode(), path.read_bytes()):
            return int(match[1])
    return default
