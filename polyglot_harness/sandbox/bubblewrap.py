"""Isolation by namespaces, for a Linux host."""

import os
import shutil
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, RunStopped, last_line
from polyglot_harness.sandbox import launch, relay, scratch, seccomp
from polyglot_harness.sandbox.command import Caps, Command, Completed
from polyglot_harness.sandbox.view import View

OPTIONS = "--unshare-user-try --unshare-pid --unshare-ipc --unshare-uts --cap-drop ALL --die-with-parent --new-session"


APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def remedy() -> str:
    """What to do where it does not work, as the start of a sentence."""
    if not shutil.which("bwrap"):
        return "Install bubblewrap (Linux)"
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        return "AppArmor denies bubblewrap its user namespaces. Give it a profile, as docs/isolation.md shows"
    return "Allow bubblewrap to create user namespaces"


def gaps() -> tuple[str, ...]:
    if seccomp.supported():
        return ()
    return ("There is no system-call filter for this processor, so a model's code can read the kernel's keyrings.",)


def run(command: Command, hidden: Sequence[Path], caps: Caps, control: Control) -> Completed:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise RunStopped("bwrap is not installed")
    program = command.argv[0]
    with ExitStack() as stack:
        status, status_writer = _pipe(stack)
        inherited = [status_writer.fileno()]
        argv = [bwrap, *OPTIONS.split(), "--json-status-fd", str(inherited[-1])]
        if not command.network:
            argv.append("--unshare-net")
        if command.port and not command.network:
            inherited.append(stack.enter_context(relay.forwarding(command.port, program)))
            command = relay.opening_port(command, inherited[-1])
        if seccomp.supported():
            call_filter, writer = _pipe(stack)
            # On the host's network, a Unix socket would reach the desktop's abstract sockets.
            writer.write(seccomp.program([*seccomp.INTERNET, *([] if command.network else [socket.AF_UNIX])]))
            writer.close()
            inherited.append(call_filter.fileno())
            argv += ["--seccomp", str(inherited[-1])]
        # Some code ignores TMPDIR. This is new for each command, so that no trap awaits the mounts inside it.
        argv += ["--bind", str(stack.enter_context(scratch.temporary()) / scratch.TMPDIR), "/tmp"]
        argv += [*_mounts(command, View.of(command, hidden)), "--chdir", str(command.cwd), "--", *command.argv]
        completed = launch.run(replace(command, argv=argv, cwd=Path("/")), caps, control, inherited=inherited)
        status_writer.close()
        started = b'"exit-code"' in status.read()  # bwrap's own failures give status 1, as a failing test does
    if not (started or completed.timed_out or completed.exceeded):
        raise ExerciseError(f"Could not run {program}: {last_line(completed.output)}")
    return completed


def _pipe(stack: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """Not a file, since the disk may be full; and some builds of Python lack memfd_create."""
    reader, writer = os.pipe()
    return stack.enter_context(os.fdopen(reader, "rb")), stack.enter_context(os.fdopen(writer, "wb"))


def _mounts(command: Command, view: View) -> list[str]:
    # Outer paths come first, since a later mount covers an earlier one.
    masks = {
        name / path.relative_to(real): path for name, real in view.readable.items() for path in view.hidden_in(real)
    }
    words: list[str | Path] = ["--proc", "/proc", "--dev", "/dev"]
    sealed: list[str | Path] = ["--remount-ro", "/dev", "--remount-ro", "/"]
    shown: dict[Path, bool] = {}
    for name in sorted({*view.readable, *masks}, key=lambda path: len(path.parts)):
        already_shown = next((shown[parent] for parent in name.parents if parent in shown), False)
        shown[name] = name not in masks
        if shown[name] == already_shown:
            continue
        if shown[name]:
            words += ["--ro-bind", view.readable[name], name]
        elif masks[name].is_dir():
            words += ["--tmpfs", name]
            sealed += ["--remount-ro", name]
        else:
            words += ["--ro-bind", os.devnull, name]
    # Semaphores live in /dev/shm. A tmpfs there would hold memory that no cap counts.
    words += ["--bind", command.scratch, command.scratch, "--bind", command.scratch, "/dev/shm"]
    return [str(word) for word in words + sealed]
