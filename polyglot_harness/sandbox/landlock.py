"""Isolation without namespaces, for root in an unprivileged container: a uid of its own, Landlock and seccomp."""

import os
import random
import socket
import stat
import struct
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, RunStopped
from polyglot_harness.sandbox import relay, seccomp
from polyglot_harness.sandbox.command import Caps, Command, Completed, View, launch
from polyglot_harness.sandbox.scratch import SPARE_UIDS
from polyglot_harness.sandbox.supervisor import CAP_DAC_READ_SEARCH, libc

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
SHARED_MEMORY = Path("/dev/shm")
TERMINALS = ("/dev/ptmx", "/dev/pts")

# From linux/landlock.h.
CREATE_RULESET, ADD_RULE = 444, 445
ASK_VERSION = PATH_BENEATH = 1
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_FILE, MAKE_REG = 1, 2, 4, 8, 2**5, 2**8
TRUNCATE, IOCTL_DEV = 2**14, 2**15
RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}  # how many there are, from that version on
SCOPE_SOCKETS_AND_SIGNALS = 3
NET_PORT = CONNECT_TCP = 2
FIRST_ABI_WITH_PORTS, FIRST_ABI_WITH_SCOPES, FIRST_ABI_WITH_UNIX_SOCKETS = 4, 6, 9


def abi() -> int:
    try:
        return libc("syscall", CREATE_RULESET, None, 0, ASK_VERSION)
    except OSError as error:
        raise RunStopped(f"the kernel does not offer it ({error.strerror})") from error


def spare_uid(name: str, stack: ExitStack) -> int:
    """A uid that no other scratch directory has. The claim is a socket's name, so it ends when the harness does."""
    if os.geteuid() != 0:
        raise RunStopped("only root can give each command a uid of its own")
    claim = stack.enter_context(socket.socket(socket.AF_UNIX))
    # `ls -l` shows the uid, so a name prefers the same one on every run.
    for uid in random.Random(name or None).sample(SPARE_UIDS, len(SPARE_UIDS)):
        with suppress(OSError):
            claim.bind(f"\0polyglot-harness-uid-{uid}")
            return uid
    raise ExerciseError(f"All {len(SPARE_UIDS)} uids of the sandbox are in use. Use fewer threads.")


def run(command: Command, view: View, port: int | None, caps: Caps, control: Control) -> Completed:
    if not seccomp.SUPPORTED:
        raise RunStopped("there is no system-call filter for this processor")
    uid = command.scratch.stat().st_uid
    if uid not in SPARE_UIDS:
        raise ExerciseError(f"{command.scratch} was not made by this sandbox.")
    families: list[int] = [socket.AF_UNIX] if abi() >= FIRST_ABI_WITH_UNIX_SOCKETS else []
    families += seccomp.INTERNET if command.network or port else ()
    call_filter = seccomp.program(families, only_tcp=bool(port), notify_tmpfile=True)
    with ExitStack() as stack:
        stack.callback(_empty_shared_memory, uid)
        _hand_over([str(command.scratch), *map(str, command.writable)], uid)
        if command.writable:  # or whoever has the uid next could change its modes
            stack.callback(subprocess.call, ["chown", "-hRf", f"--from={uid}", "0:0", *map(str, command.writable)])
        if port and command.port and port != command.port:
            listener = socket.create_server((relay.LOOPBACK, port)).detach()
            stack.enter_context(relay.forwarding(lambda: [listener], command.port))
        ruleset = _ruleset(command, view, port, stack)
        confinement = (uid, ruleset, _needs_search_right(command), seccomp.SECCOMP[seccomp.COLUMN], call_filter)
        return launch(command, caps, control, [ruleset], confinement)


def _hand_over(pending: list[str], uid: int) -> None:
    """Give the uid what the harness has put there. A hard link may be a shared cache's file, and is left alone."""
    while pending:
        # Only an earlier command can have made a path too long to open, and that is the uid's already.
        with suppress(OSError):
            found = os.lstat(path := pending.pop())
            if is_directory := stat.S_ISDIR(found.st_mode):
                pending += [entry.path for entry in os.scandir(path)]
            if found.st_uid != uid and (is_directory or found.st_nlink == 1):
                os.lchown(path, uid, uid)


def _empty_shared_memory(uid: int) -> None:
    for path in SHARED_MEMORY.glob("*"):
        with suppress(OSError):
            if path.lstat().st_uid == uid:
                path.unlink()


def _needs_search_right(command: Command) -> bool:
    """Whether a toolchain lies behind a private directory, such as /root. Landlock still decides what is read."""
    paths = [path.resolve() for path in (*command.readable, *command.writable) if path.exists()]
    on_the_way = {*command.scratch.parents, *(parent for path in paths for parent in path.parents)}
    closed = [path for path in on_the_way if not path.stat().st_mode & stat.S_IXOTH]
    closed += [path for path in paths if not path.stat().st_mode & stat.S_IROTH]
    if closed and not _holds(CAP_DAC_READ_SEARCH):
        raise RunStopped(
            f"Tests run under another uid, which may not read {min(closed)}. Open it to all users, or move "
            "the toolchain or the cache (POLYGLOT_CACHE_DIR) that is in it."
        )
    return bool(closed)


def _holds(capability: int) -> bool:
    effective = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
    return bool(int(effective, 16) >> capability & 1)


def _ruleset(command: Command, view: View, port: int | None, stack: ExitStack) -> int:
    version = abi()
    everything = (1 << max(count for first, count in RIGHTS_BY_ABI.items() if first <= version)) - 1
    network = CONNECT_TCP if port and version >= FIRST_ABI_WITH_PORTS else 0
    scopes = SCOPE_SOCKETS_AND_SIGNALS if version >= FIRST_ABI_WITH_SCOPES else 0
    rules = [(directory, everything) for directory in (command.scratch, *command.writable)]
    rules.append((Path("/proc"), READ_FILE | READ_DIR))
    if not view.hidden_in(SHARED_MEMORY):  # for semaphores. It is shared, so it cannot be listed.
        rules.append((SHARED_MEMORY, READ_FILE | WRITE_FILE | REMOVE_FILE | MAKE_REG | TRUNCATE))
    rules += [(Path(device), READ_FILE | WRITE_FILE) for device in DEVICES]
    if command.network or port:  # agents run commands in terminals; file modes keep them from other users' ones
        rules += [(Path(device), READ_FILE | WRITE_FILE | IOCTL_DEV) for device in TERMINALS]
    # Python imports a readable package only if it can list the folder that holds it, as it can under bubblewrap.
    holders = {path.parent for path in command.readable} & {*map(Path, command.env.get("PYTHONPATH", "").split(":"))}
    rules += [(folder, READ_DIR) for folder in holders]
    for path in set(view.readable.values()):
        rules += _read_rules(path, view)
    ruleset = libc("syscall", CREATE_RULESET, struct.pack("QQQ", everything, network, scopes), 24, 0)
    stack.callback(os.close, ruleset)
    for path, rights in rules:
        with suppress(FileNotFoundError), ExitStack() as one:  # it may have been removed since it was listed
            one.callback(os.close, opened := os.open(path, os.O_PATH))
            libc("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights & everything, opened), 0)
    if network:
        libc("syscall", ADD_RULE, ruleset, NET_PORT, struct.pack("QQ", CONNECT_TCP, port), 0)
    return ruleset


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
