"""Isolation without namespaces, for root in an unprivileged container: a uid of its own, Landlock and seccomp."""

import errno
import os
import random
import socket
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, RunStopped
from polyglot_harness.sandbox import launch, seccomp, warden
from polyglot_harness.sandbox.command import Caps, Command, Completed
from polyglot_harness.sandbox.view import View

SPARE_UIDS = range(60706, 61184)  # given out by neither Debian nor systemd, and mapped in a rootless container
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
TERMINALS = ("/dev/ptmx", "/dev/pts")

# From linux/landlock.h.
CREATE_RULESET, ADD_RULE = 444, 445
ASK_VERSION = PATH_BENEATH = 1
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, IOCTL_DEV = 1, 2, 4, 8, 2**15
RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15}  # how many there are; 16 from ABI 5 on
SCOPE_SOCKETS_AND_SIGNALS = 3
NET_PORT = CONNECT_TCP = 2
FIRST_ABI_WITH_PORTS = 4


def abi() -> int:
    try:
        return warden.libc("syscall", CREATE_RULESET, None, 0, ASK_VERSION)
    except OSError as error:
        raise RunStopped(f"the kernel does not offer it ({error.strerror})") from error


def gaps(version: int) -> tuple[str, ...]:
    """The uid and the filter stand in for what later versions add: rules for TCP, signals and abstract sockets."""
    found = ["A model's code can see command lines, and the names and sizes of files that it cannot read."]
    found.append("There is no /dev/shm or /tmp to write, so honest code that needs either fails.")
    if version < 3:
        found.append("Before Linux 6.2, a model's code can empty a file that every user may write.")
    if version < 2:
        found.append("Before Linux 5.19, moving a file between directories fails, which can break an honest build.")
    return tuple(found)


def port_gaps(version: int) -> tuple[str, ...]:
    if version < FIRST_ABI_WITH_PORTS:
        return ("Before Linux 6.7, Landlock cannot limit TCP, so any host can be reached by its address.",)
    return ("Landlock limits the TCP port but not the host, so the same port of another host can be reached.",)


@contextmanager
def spare_uid() -> Iterator[int]:
    """A uid that no other scratch directory has. The claim is a socket's name, so it ends when the harness does."""
    if os.geteuid() != 0:
        raise RunStopped("only root can give each command a uid of its own")
    with socket.socket(socket.AF_UNIX) as claim:
        for uid in random.SystemRandom().sample(SPARE_UIDS, len(SPARE_UIDS)):
            try:
                claim.bind(f"\0polyglot-harness-uid-{uid}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                yield uid
                return
    raise ExerciseError(f"All {len(SPARE_UIDS)} uids of the sandbox are in use. Use fewer threads.")


def run(command: Command, hidden: Sequence[Path], caps: Caps, control: Control) -> Completed:
    if not seccomp.supported():
        raise RunStopped("there is no system-call filter for this processor")
    uid = command.scratch.stat().st_uid
    if uid not in SPARE_UIDS:
        raise ExerciseError(f"{command.scratch} was not made by this sandbox.")
    _hand_over(command.scratch, uid)
    port = None if command.network else command.port
    call_filter = seccomp.program(seccomp.INTERNET if command.network or port else (), only_tcp=bool(port))
    with _ruleset(command, View.of(command, hidden), port) as ruleset:
        confinement = (uid, ruleset, call_filter, _needs_search_right(command))
        return launch.run(command, caps, control, inherited=[ruleset], confinement=confinement)


def _hand_over(scratch: Path, uid: int) -> None:
    """Give the uid what the harness has put there. A hard link may be a shared cache's file, and is left alone."""
    directories = [str(scratch)]
    while directories:
        # Only an earlier command can have made a path too long to open, and that is the uid's already.
        with suppress(OSError), os.scandir(directories.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                elif entry.is_symlink() or entry.stat().st_nlink > 1:
                    continue
                os.lchown(entry.path, uid, uid)


def _needs_search_right(command: Command) -> bool:
    """Whether a toolchain lies behind a private directory, such as /root. Landlock still decides what is read."""
    paths = [path.resolve() for path in command.readable if path.exists()]
    on_the_way = {*command.scratch.parents, *(parent for path in paths for parent in path.parents)}
    closed = [path for path in on_the_way if not path.stat().st_mode & stat.S_IXOTH]
    closed += [path for path in paths if not path.stat().st_mode & stat.S_IROTH]
    if closed and not _holds(warden.CAP_DAC_READ_SEARCH):
        raise RunStopped(
            f"Tests run under another uid, which may not read {min(closed)}. Open it to all users, or move "
            "the toolchain or the cache (POLYGLOT_CACHE_DIR) that is in it."
        )
    return bool(closed)


def _holds(capability: int) -> bool:
    effective = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
    return bool(int(effective, 16) >> capability & 1)


@contextmanager
def _ruleset(command: Command, view: View, port: int | None) -> Iterator[int]:
    version = abi()
    everything = (1 << RIGHTS_BY_ABI.get(version, 16)) - 1
    network = CONNECT_TCP if port and version >= FIRST_ABI_WITH_PORTS else 0
    handled = struct.pack("QQQ", everything, network, SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    rules = [(command.scratch, everything), (Path("/proc"), READ_FILE | READ_DIR)]
    rules += [(Path(device), READ_FILE | WRITE_FILE) for device in DEVICES]
    if command.network or port:  # agents run commands in terminals; file modes keep them from other users' ones
        rules += [(Path(device), (READ_FILE | WRITE_FILE | IOCTL_DEV) & everything) for device in TERMINALS]
    for path in set(view.readable.values()):
        rules += _read_rules(path, view)
    ruleset = warden.libc("syscall", CREATE_RULESET, handled, len(handled), 0)
    try:
        for path, rights in rules:
            _allow(ruleset, path, rights)
        if network:
            warden.libc("syscall", ADD_RULE, ruleset, NET_PORT, struct.pack("QQ", CONNECT_TCP, port), 0)
        yield ruleset
    finally:
        os.close(ruleset)


def _read_rules(path: Path, view: View) -> Iterator[tuple[Path, int]]:
    """Landlock has no rule that denies, so a directory that holds something hidden is allowed entry by entry."""
    if path in view.hidden or path.is_symlink():
        return
    if not path.is_dir():
        yield path, EXECUTE | READ_FILE
    elif not view.hidden_in(path):
        yield path, EXECUTE | READ_FILE | READ_DIR
    else:
        yield path, READ_DIR
        for entry in path.iterdir():
            yield from _read_rules(entry, view)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    with suppress(FileNotFoundError):  # removed since it was listed
        opened = os.open(path, os.O_PATH)
        try:
            warden.libc("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
        finally:
            os.close(opened)
