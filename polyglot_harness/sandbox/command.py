"""One command: what it is given and may read, how it is handed to a supervisor process, and how it ended."""

import functools
import marshal
import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.credentials import holds_credentials
from polyglot_harness.errors import ExerciseError, last_line
from polyglot_harness.sandbox import limits, supervisor
from polyglot_harness.sandbox.supervisor import Confinement

# Imported rather than run, so that its bytecode is cached; and by its bare name, so that nothing else is imported.
START = "import sys; sys.path.append(sys.argv[1]); import supervisor; supervisor.main()"
INTERRUPT_CHECK = 0.2  # seconds
LOW_DISK = 100 * 10**6  # bytes; the free space is only sampled, so this little counts as none

# Docker Desktop is reported to refuse Landlock's rules on mounted directories, so nothing of the checkout is here.
# /etc is listed piece by piece, because it also holds passwords and private keys.
# The public certificates are needed offline too: npm ends at once if it is denied those that its settings name.
SYSTEM = """
    usr bin sbin lib lib32 lib64 sys/devices/system/cpu sys/fs/cgroup
    etc/alternatives etc/ld.so.cache etc/passwd etc/group etc/nsswitch.conf etc/hosts etc/localtime etc/os-release
    etc/java* etc/crypto-policies etc/ssl/openssl.cnf etc/pki/tls/openssl.cnf
    etc/ssl/certs/ca-certificates.crt etc/pki/tls/certs/ca-bundle.crt
"""
NETWORK = """
    etc/resolv.conf etc/host.conf etc/gai.conf etc/services etc/protocols etc/mime.types
    etc/ssl/certs etc/ssl/cert.pem etc/ca-certificates etc/pki/ca-trust etc/pki/tls/certs etc/pki/tls/cert.pem
"""
# The parts of an installation that its programs need. The rest may be private, as ~/.cargo/credentials.toml is.
_INSTALLED = "bin conf include lib lib64 libexec pyvenv.cfg share shims ssl/openssl.cnf version versions"


@dataclass(frozen=True)
class Access:
    """What a command needs beyond the system's directories."""

    env: Mapping[str, str] = field(default_factory=dict)  # added to a minimal PATH, HOME, TMPDIR, LANG and USER
    readable: Sequence[Path] = ()  # toolchains and caches, at their own paths
    writable: Sequence[Path] = ()  # directories that it fills in place, such as an entry of the cache
    network: bool = False


@dataclass(frozen=True, kw_only=True)
class Command(Access):
    argv: Sequence[str]
    scratch: Path  # from Sandbox.scratch(): where it can write, and the parent of its HOME and TMPDIR
    cwd: Path  # inside scratch
    timeout: float  # seconds, apart from those that are lost to the machine or excused
    port: int | None = None  # without `network`: the one TCP port of the host that it reaches; see Sandbox.seen_port
    excused: Callable[[], float] = lambda: 0.0  # seconds so far that do not count; asked five times a second
    abandon: Callable[[], bool] = lambda: False  # asked as often; once it is true, the command times out at once


@dataclass(frozen=True, kw_only=True)
class Completed:
    status: int  # 128 + N after signal N
    output: str  # stdout and stderr together; past the cap, the start and the end
    seconds: float
    lost: float = 0.0  # of those seconds, how many it spent paused, or waiting for a processor or the disk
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


def installation(folder: Path) -> Iterator[Path]:
    """What the programs in a directory need beside them."""
    home = Path.home()
    if not home.is_relative_to(folder):
        yield folder
    if folder.name in ("bin", "shims") and not (home / ".local").is_relative_to(folder.parent):
        yield from (folder.parent / name for name in _INSTALLED.split())


@dataclass(frozen=True)
class View:
    """What both kinds let a command read. Of nested paths the inner decides, and one in both lists is hidden."""

    readable: dict[Path, Path]  # the name by which a command knows it -> the same without symlinks
    hidden: frozenset[Path]

    @classmethod
    def of(cls, command: Command, hidden: Sequence[Path]) -> "View":
        concealed = frozenset(path.resolve() for path in hidden if path.exists())
        readable = _matches(SYSTEM) | (_matches(NETWORK) if command.network else {})
        for path in command.readable:
            if path.exists():
                real = path.resolve()
                readable |= {path.absolute(): real, real: real}
        # Users keep keys beside a task set, a run or .env, or above them. That place may be readable, as /usr/src is.
        shown = set(readable.values())
        for folder in {parent for path in hidden for parent in path.resolve().parents}:
            if not shown.isdisjoint((folder, *folder.parents)):
                files = {path.resolve() for path in folder.glob("*") if path.is_file() and holds_credentials(path)}
                concealed |= files - shown
        return cls({name: real for name, real in readable.items() if real not in concealed}, concealed)

    def hidden_in(self, directory: Path) -> list[Path]:
        return [path for path in self.hidden if path.is_relative_to(directory)]


@functools.cache
def _matches(patterns: str) -> dict[Path, Path]:
    return {path: path.resolve() for pattern in patterns.split() for path in Path("/").glob(pattern) if path.exists()}


def keep_ends(kept: bytearray, chunk: bytes, size: int) -> None:
    """Add to the start and the end of a stream, in bounded memory."""
    kept += chunk
    if len(kept) > size:
        # No count: it differs between runs of an endless loop, and a model reads this.
        kept[size // 2 : -size // 2] = b"\n[... output left out ...]\n"


def launch(
    command: Command, caps: Caps, control: Control, fds: Sequence[int] = (), confinement: Confinement | None = None
) -> Completed:
    what = (list(command.argv), str(command.cwd), str(command.scratch), dict(command.env), caps.file_size, confinement)
    order = marshal.dumps((what, (command.timeout, caps.lost, caps.memory, caps.tasks)))
    argv, pipe = [sys.executable, "-I", "-S", "-c", START, str(Path(__file__).parent)], subprocess.PIPE
    memory_kills = limits.memory_kills()
    try:
        # In a session of its own, the terminal's Ctrl-C does not reach it.
        # Leaving this block closes its stdin, which tells it to end everything, and waits for it.
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=fds, start_new_session=True) as run:
            output, report, free_disk = _converse(run, order, command, caps, control)
    except OSError as error:
        raise ExerciseError(f"Could not run {command.argv[0]}: {error}") from error
    if run.returncode:
        control.raise_if_interrupted()
        raise ExerciseError(f"Could not run {command.argv[0]}: {report or 'its supervisor was killed'}")
    status, seconds, lost, ending = report.split()
    stalled, killed = float(lost) > caps.lost, ending == "exit" and int(status) == supervisor.KILLED
    faults = {
        f"The disk of {command.scratch.parent} was full.": free_disk < LOW_DISK,
        "The machine ran out of memory.": killed and limits.memory_kills() > memory_kills,
        "The machine was too busy, or paused for too long.": ending == "time" and stalled,
    }
    exceeded = "file size" if int(status) == 128 + signal.SIGXFSZ else None
    return Completed(
        status=int(status),
        output=output,
        seconds=float(seconds),
        lost=float(lost),
        timed_out=ending == "time",
        stalled=stalled,
        free_disk=free_disk,
        exceeded=ending if ending in ("memory", "processes") else exceeded,
        machine_fault=next((fault for fault, seen in faults.items() if seen), None),
    )


def _converse(
    process: subprocess.Popen[bytes], order: bytes, command: Command, caps: Caps, control: Control
) -> tuple[str, str, int]:
    """The command's output, the supervisor's report, and the least free space on the disk."""
    assert process.stdin and process.stdout and process.stderr
    process.stdin.write(order)  # not an argument, because the environment may hold keys
    process.stdin.flush()
    os.set_blocking(process.stdin.fileno(), False)
    next_word, free_disk, output, poll = 0.0, sys.maxsize, bytearray(), select.poll()
    poll.register(process.stdout, select.POLLIN)
    while True:
        control.raise_if_interrupted()
        ended = process.poll() is not None  # asked first, so that no last output is missed
        ready = poll.poll(1000 * INTERRUPT_CHECK)
        free_disk = min(free_disk, limits.free_disk(command.scratch.parent))
        if ready and (chunk := os.read(process.stdout.fileno(), 2**16)):
            keep_ends(output, chunk, caps.output)
        elif ready or ended:  # if the supervisor was killed, a stray process may hold the output open
            break
        if time.monotonic() >= next_word:
            next_word = time.monotonic() + INTERRUPT_CHECK
            with suppress(BrokenPipeError, BlockingIOError):  # the supervisor has just ended, or is paused
                os.write(process.stdin.fileno(), b"%f\n" % (-math.inf if command.abandon() else command.excused()))
    return output.decode(errors="replace"), last_line(process.stderr.read().decode(errors="replace")), free_disk
