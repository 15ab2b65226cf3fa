"""Hand a command to a supervisor process, and collect its output."""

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
from dataclasses import replace
from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, last_line
from polyglot_harness.sandbox import limits, supervisor
from polyglot_harness.sandbox.command import Caps, Command, Completed
from polyglot_harness.sandbox.supervisor import Confinement

# Imported rather than run, so that its bytecode is cached; and by its bare name, so that nothing else is imported.
START = "import sys; sys.path.append(sys.argv[1]); import supervisor; supervisor.main()"
INTERRUPT_CHECK = 0.2  # seconds
LOW_DISK = 100 * 10**6  # bytes; the free space is only sampled, so this little counts as none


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
    confinement: Confinement | None = None,
) -> Completed:
    # The order goes through a pipe, because the environment may hold keys.
    what = (list(command.argv), str(command.cwd), str(command.scratch), command.env, caps.file_size, confinement)
    order = marshal.dumps((what, (command.timeout, caps.lost, caps.memory, caps.tasks)))
    argv, pipe = [sys.executable, "-I", "-S", "-c", START, Path(__file__).parent], subprocess.PIPE
    memory_kills = limits.memory_kills()
    try:
        # In a session of its own, the terminal's Ctrl-C does not reach it.
        # Leaving this block closes its stdin, which tells it to end everything, and waits for it.
        with subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=inherited, start_new_session=True
        ) as process:
            output, report, free_disk = _converse(process, order, command, caps, control)
            process.wait()
    except OSError as error:
        raise ExerciseError(f"Could not run {command.argv[0]}: {error}") from error
    if process.returncode:
        control.raise_if_interrupted()
        raise ExerciseError(f"Could not run {command.argv[0]}: {last_line(report) or 'its supervisor was killed'}")
    done = _completed(output, last_line(report), free_disk, caps)
    killed = done.status == supervisor.KILLED and not (done.timed_out or done.exceeded)
    faults = {
        f"The disk of {command.scratch.parent} was full.": free_disk < LOW_DISK,
        "The machine ran out of memory.": killed and limits.memory_kills() > memory_kills,
        "The machine was too busy or paused for too long.": done.timed_out and done.stalled,
    }
    return replace(done, machine_fault=next((fault for fault, seen in faults.items() if seen), None))


def _converse(
    process: subprocess.Popen[bytes], order: bytes, command: Command, caps: Caps, control: Control
) -> tuple[str, str, int]:
    """The command's output, the supervisor's report, and the least free space on the disk."""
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
                with suppress(BrokenPipeError, BlockingIOError):  # the supervisor has just ended, or is paused
                    os.write(process.stdin.fileno(), struct.pack("d", excused))
            ready = selector.select(INTERRUPT_CHECK)
            if not ready and process.stderr not in selector.get_map():
                break  # the supervisor is gone, and a stray process holds the output open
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
