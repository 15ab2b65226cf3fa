"""A compiler that stays warm between exercises, in a sandbox of its own. It must run none of the code that it compiles.

The program waits for a byte from ../.requests, does the job in ../.job on the sources in its working directory, leaves
its results in ../.built and its messages in ../.built/output, and writes one byte, its status, to ../.replies.
"""

import atexit
import os
import select
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.errors import HarnessError
from polyglot_harness.judging.toolchain import Trial
from polyglot_harness.sandbox import Command, Completed, Sandbox

JOB, BUILT = "../.job", "../.built"
_LIFETIME = 600.0  # seconds; so that a run which has gone on to other languages does not keep it
_LONGEST_JOB = 30.0  # seconds
_idle: list["_WarmProcess"] = []
_lock = threading.Lock()


@dataclass(frozen=True)
class WarmCompiler:
    argv: Sequence[str | Path]
    readable: Sequence[Path]

    def compile(self, trial: Trial, sources: Sequence[str]) -> Completed | None:
        """Do the trial's JOB, and bring it BUILT. None after a crash or a delay: a fresh compiler must then decide."""
        with suppress(OSError), ExitStack() as unless_answered:
            # A sandbox goes on seeing the old directory after the cache has rebuilt one.
            key = (self, trial.needs.sandbox, [path.stat().st_ctime_ns for path in self.readable])
            with _lock:
                if process := next((each for each in _idle[::-1] if each.key == key and each.thread.is_alive()), None):
                    _idle.remove(process)
            process = process or _WarmProcess(self, trial.needs.sandbox, key)
            unless_answered.callback(process.end)
            if done := process.compile(trial, sources):
                unless_answered.pop_all()
                _idle.append(process)
                end_idle(keep=2 * trial.needs.control.limits.test_slots + 2)
                trial.commands.append(done)
                trial.readable.update(self.readable)
                return done
        return None


class _WarmProcess:
    """It does one job at a time. Like any command, it ends when the harness ends."""

    def __init__(self, compiler: WarmCompiler, sandbox: Sandbox, key: object) -> None:
        self.key, self._control = key, Control()
        with ExitStack() as stack:
            self._scratch = scratch = stack.enter_context(sandbox.scratch())
            self._work = scratch / "work"
            self._work.mkdir()
            pipes = [scratch / ".requests", scratch / ".replies"]
            for pipe in pipes:
                os.mkfifo(pipe)
            self._requests, self._replies = (stack.enter_context(pipe.open("r+b", buffering=0)) for pipe in pipes)
            argv, readable = list(map(str, compiler.argv)), compiler.readable
            command = Command(argv=argv, scratch=scratch, cwd=self._work, timeout=_LIFETIME, readable=readable)
            self.thread = threading.Thread(target=self._serve, args=(sandbox, command), daemon=True)
            self.thread.start()
            self._resources = stack.pop_all()

    def compile(self, trial: Trial, sources: Sequence[str]) -> Completed | None:
        started, work = time.monotonic(), self._work
        (work / BUILT).mkdir()
        for name in (JOB, *sources):
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trial.work / name, work / name)
        for path in (work / JOB, work / BUILT, *work.rglob("*")):
            os.chown(path, self._scratch.stat().st_uid, -1)  # the sandbox may run it as another user
        self._requests.write(b"?")
        if not self._replied(trial.needs.control, started + min(_LONGEST_JOB, trial.seconds_left)):
            return None
        if (output := Sandbox.read_file(self._scratch, ".built/output")) is None:
            return None
        for path in (work / JOB, *work.iterdir()):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        (work / BUILT).rename(trial.work / BUILT)
        return Completed(status=self._replies.read(1)[0], output=output, seconds=time.monotonic() - started)

    def end(self) -> None:
        self._requests.close()
        self._control.interrupt()
        self.thread.join()
        self._resources.close()

    def _replied(self, control: Control, deadline: float) -> bool:
        replies = select.poll()
        replies.register(self._replies, select.POLLIN)
        while self.thread.is_alive() and time.monotonic() < deadline:
            if replies.poll(100):
                return True
            control.raise_if_interrupted()
        return False

    def _serve(self, sandbox: Sandbox, command: Command) -> None:
        with suppress(HarnessError, OSError):  # the fresh compiler meets the same trouble, and reports it
            sandbox.run(command, self._control)


@atexit.register
def end_idle(keep: int = 0) -> None:
    with _lock:
        while len(_idle) > keep:
            _idle.pop(0).end()
