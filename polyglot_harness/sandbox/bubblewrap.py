"""Isolation by namespaces, for a Linux host."""

import os
import re
import shutil
import socket
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, last_line
from polyglot_harness.sandbox import relay, scratch, seccomp
from polyglot_harness.sandbox.command import Caps, Command, Completed, View, launch

OPTIONS = """
    --unshare-user-try --unshare-pid --unshare-ipc --unshare-uts --hostname sandbox
    --cap-drop ALL --die-with-parent --new-session
"""
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def remedy() -> str:
    """What to do where it does not work, as the start of a sentence."""
    if not shutil.which("bwrap"):
        return "Install bubblewrap (Linux)"
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        return "AppArmor denies bubblewrap its user namespaces. Give it a profile, as docs/isolation.md shows"
    return "Allow bubblewrap to create user namespaces"


def seen(text: str) -> str:
    """With the paths of a named scratch directory as its commands see them."""
    return re.sub(rf"{re.escape(str(scratch.parent()))}/{scratch.PREFIX}\w+{scratch.NAMED}", "/sandbox", text)


def run(command: Command, view: View, port: int | None, caps: Caps, control: Control) -> Completed:
    program = command.argv[0]
    with ExitStack() as stack:
        status, status_writer = _pipe(stack)
        inherited = [status_writer.fileno()]
        argv = [shutil.which("bwrap") or "bwrap", *OPTIONS.split(), "--json-status-fd", str(inherited[-1])]
        if not command.network:
            argv.append("--unshare-net")
        inner = [seen(word) for word in command.argv]
        if port and command.port:
            inherited.append(stack.enter_context(relay.from_namespace(command.port, program)))
            inner = [*relay.OPEN_PORT, str(inherited[-1]), str(port), *inner]
        if seccomp.SUPPORTED:
            call_filter, writer = _pipe(stack)
            # On the host's network, a Unix socket would reach the desktop's abstract sockets.
            writer.write(seccomp.program([*seccomp.INTERNET, *([] if command.network else [socket.AF_UNIX])]))
            writer.close()
            inherited.append(call_filter.fileno())
            argv += ["--seccomp", str(inherited[-1])]
        argv += _mounts(command, view, private=stack.enter_context(scratch.temporary()))
        argv += ["--chdir", seen(str(command.cwd)), "--", *inner]
        env = {name: seen(value) for name, value in command.env.items()}
        completed = launch(replace(command, argv=argv, cwd=Path("/"), env=env), caps, control, inherited)
        status_writer.close()
        started = b'"exit-code"' in status.read()  # bwrap's own failures give status 1, as a failing test does
    if not (started or completed.timed_out or completed.exceeded):
        raise ExerciseError(f"Could not run {program}: {last_line(completed.output)}")
    return completed


def _pipe(stack: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """Not a file, since the disk may be full; and some builds of Python lack memfd_create."""
    reader, writer = os.pipe()
    return stack.enter_context(os.fdopen(reader, "rb")), stack.enter_context(os.fdopen(writer, "wb"))


def _mounts(command: Command, view: View, private: Path) -> list[str]:
    # Outer paths come first, since a later mount covers an earlier one.
    masks = {at / path.relative_to(real): path for at, real in view.readable.items() for path in view.hidden_in(real)}
    words: list[str | Path] = ["--proc", "/proc", "--dev", "/dev"]
    # Some code ignores TMPDIR, and semaphores live in /dev/shm. A tmpfs would hold memory that no cap counts.
    # `private` is new for each command, so that no trap awaits the mounts inside it.
    words += ["--bind", private / scratch.TMPDIR, "/tmp", "--bind", private / scratch.HOME, "/dev/shm"]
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
    for directory in (command.scratch, *command.writable):
        words += ["--bind", directory, seen(str(directory))]
    return [str(word) for word in words + sealed]
