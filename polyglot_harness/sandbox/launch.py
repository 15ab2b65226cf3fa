"""Hand a command to a warden process, and collect its output."""

import marshal
import math
import os
import selectors
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, last_line
from polyglot_harness.sandbox import limits, scratch, warden
from polyglot_harness.sandbox.command import Caps, Command, Completed

# Imported rather than run, so that its bytecode is cached; and by its bare name, so that nothing else is imported.
START_WARDEN = "import sys; sys.path.append(sys.argv[1]); import warden; warden.main()"
INTERRUPT_CHECK = 0.2  # seconds


class Excerpt:
    """The start and the end of a stream, in bounded memory."""

    def __init__(self, size: int) -> None:
        self._half = size // 2
        self._kept = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        excess = len(self._kept) - 2 * self._half
        if excess > 0:
            del self._kept[self._half : self._half + excess]
            self._dropped += excess

    def text(self) -> str:
        # No count: it differs between runs of an endless loop, and a model reads this.
        gap = b"\n[... output left out ...]\n" if self._dropped else b""
        return (self._kept[: self._half] + gap + self._kept[self._half :]).decode(errors="replace")


def run(
    command: Command,
    caps: Caps,
    control: Control,
    inherited: Sequence[int] = (),
    confinement: warden.Confinement | None = None,
) -> Completed:
    # The order goes through a pipe, because the environment may hold keys.
    order = marshal.dumps(
        (
            (list(command.argv), str(command.cwd), _environment(command), caps.file_size, confinement),
            (command.timeout, caps.lost, caps.memory, caps.tasks),
        )
    )
    argv = [sys.executable, "-I", "-S", "-c", START_WARDEN, str(Path(__file__).parent)]
    pipe = subprocess.PIPE
    try:
        # In a session of its own, the terminal's Ctrl-C does not reach it.
        process = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=inherited, start_new_session=True
        )
    except OSError as error:
        raise ExerciseError(f"Could not run {command.argv[0]}: {error}") from error
    # Leaving this block closes the warden's stdin, which tells it to end everything, and waits for it.
    with suppress(BrokenPipeError), process:
        output, report, free_disk = _converse(process, order, command, caps, control)
        if process.wait() == 0:
            return _completed(output, last_line(report), free_disk, caps)
        control.raise_if_interrupted()
        raise ExerciseError(f"Could not run {command.argv[0]}: {last_line(report) or 'its warden was killed'}")
    raise ExerciseError(f"Could not run {command.argv[0]}: its warden did not start")


def _environment(command: Command) -> dict[str, str]:
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": str(command.scratch / scratch.HOME),
        "TMPDIR": str(command.scratch / scratch.TMPDIR),
        "LANG": "C.UTF-8",
        "USER": "sandbox",  # its uid may have no name
        **command.env,
    }


def _converse(
    process: subprocess.Popen[bytes], order: bytes, command: Command, caps: Caps, control: Control
) -> tuple[str, str, int]:
    """The command's output, the warden's report, and the least free space on the disk."""
    assert process.stdin and process.stdout and process.stderr
    process.stdin.write(struct.pack("Q", len(order)) + order)
    process.stdin.flush()
    os.set_blocking(process.stdin.fileno(), False)
    next_word, free_disk = 0.0, sys.maxsize
    output, report = Excerpt(caps.output), Excerpt(4096)
    with selectors.PollSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, report)
        while selector.get_map():
            control.raise_if_interrupted()
            if time.monotonic() >= next_word:
                next_word = time.monotonic() + INTERRUPT_CHECK
                free_disk = min(free_disk, limits.free_disk(command.scratch.parent))
                excused = -math.inf if command.abandon() else command.excused()
                with suppress(BrokenPipeError, BlockingIOError):  # the warden has just ended, or is paused
                    os.write(process.stdin.fileno(), struct.pack("d", excused))
            ready = selector.select(INTERRUPT_CHECK)
            if not ready and process.stderr not in selector.get_map():
                break  # the warden is gone, and a stray process holds the output open
            for key, _ in ready:
                if chunk := os.read(key.fd, 2**16):
                    key.data.add(chunk)
                else:
                    selector.unregister(key.fileobj)
    return output.text(), report.text(), min(free_disk, limits.free_disk(command.scratch.parent))


def _completed(output: str, report: str, free_disk: int, caps: Caps) -> Completed:
    status, seconds, lost, cause = report.split()
    exceeded = cause if cause in ("memory", "processes") else None
    if int(status) == 128 + signal.SIGXFSZ:
        exceeded = "file size"
    return Completed(
        status=int(status),
        output=output,
        seconds=float(seconds),
        lost=float(lost),
        timed_out=cause == "time",
        stalled=float(lost) > caps.lost,
        free_disk=free_disk,
        exceeded=exceeded,
    )
