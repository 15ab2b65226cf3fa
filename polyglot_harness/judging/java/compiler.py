"""javac, kept warm between exercises. It runs none of a solution's code, and keeps none of it."""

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

REJECTED = 10  # the exit status of polyglot.Compile
_LIFETIME = 600.0  # seconds; so that a run which has gone on to other languages does not keep it
_PATIENCE = 30.0  # seconds for one job
# Compiled frames are smaller than interpreted ones. With less stack, it accepts no code that overflows a cold javac.
_SMALL_STACK = "-Xss512k"
_OPTIONS = ("-g", "-proc:none", "-encoding", "UTF-8", "-sourcepath", "", "-processorpath", "/nonexistent")


@dataclass(frozen=True)
class Javac:
    jvm: Sequence[str | Path]
    jars: Path
    readable: Sequence[Path]

    def compile(self, trial: Trial, tests: Sequence[str]) -> Completed:
        """Leave the classes in scratch/main and scratch/test. If the warm javac gives no answer, a cold one decides."""
        with suppress(OSError):
            if done := _compile_warm(self, trial, _sources(trial.work, tests)):
                trial.commands.append(done)
                trial.readable.update(self.readable)
                return done
        return self.compile_cold(trial, tests)

    def compile_cold(self, trial: Trial, tests: Sequence[str]) -> Completed:
        self.write_job(trial.scratch, _sources(trial.work, tests))
        return trial.run([*self.jvm, "polyglot.Compile", trial.scratch / "job"], readable=self.readable)

    def write_job(self, scratch: Path, sources: dict[str, list[str]]) -> None:
        """Two compilations, so that the solution sees neither the tests nor their libraries."""
        class_paths = {"main": f"{self.jars}/main", "test": f"{scratch}/main{os.pathsep}{self.jars}/test"}
        lines = []
        for part, names in sources.items():
            lines += [[*_OPTIONS, "-cp", class_paths[part], "-d", str(scratch / part)], names]
        (scratch / "job").write_text("\n".join(map("\0".join, lines)), encoding="utf-8")


def _sources(work: Path, listed_tests: Sequence[str]) -> dict[str, list[str]]:
    """By Gradle's layout where the exercise has it. Otherwise every file that is not a test belongs to the solution."""
    names = sorted(path.relative_to(work).as_posix() for path in work.rglob("*.java"))
    tests = dict.fromkeys(name for name in names if name.startswith("src/test/java/") or name in listed_tests)
    others = [name for name in names if name not in tests]
    return {"main": [name for name in others if name.startswith("src/main/java/")] or others, "test": list(tests)}


class _WarmJavac:
    """One JVM in a sandbox of its own, for one job at a time. Its warden ends it when the harness ends."""

    def __init__(self, javac: Javac, sandbox: Sandbox, key: object) -> None:
        self.key = key
        with ExitStack() as stack:
            self._scratch = scratch = stack.enter_context(sandbox.scratch())
            (scratch / "work").mkdir()
            pipes = [scratch / "requests", scratch / "replies"]
            for pipe in pipes:
                os.mkfifo(pipe)
            self._requests, self._replies = (stack.enter_context(pipe.open("r+b", buffering=0)) for pipe in pipes)
            words = [*javac.jvm, _SMALL_STACK, "polyglot.Compile", scratch / "job", *pipes, scratch / "output"]
            argv, readable = list(map(str, words)), javac.readable
            command = Command(argv=argv, scratch=scratch, cwd=scratch / "work", timeout=_LIFETIME, readable=readable)
            self._control = Control()
            self.thread = threading.Thread(target=self._serve, args=(sandbox, command), daemon=True)
            self.thread.start()
            self._resources = stack.pop_all()

    def compile(self, javac: Javac, trial: Trial, sources: dict[str, list[str]]) -> Completed | None:
        started, scratch = time.monotonic(), self._scratch
        for name in (*sources["main"], *sources["test"]):
            (scratch / "work" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trial.work / name, scratch / "work" / name)
        javac.write_job(scratch, sources)
        for path in (scratch / "job", *(scratch / "work").rglob("*")):
            os.chown(path, scratch.stat().st_uid, -1)  # the sandbox may run it as another user
        self._requests.write(b"?")
        if not self._replied(trial.control, started + min(_PATIENCE, trial.seconds_left)):
            return None
        status, output = self._replies.read(1)[0], trial.sandbox.read_file(scratch, "output")
        for path in (scratch / "output", *(scratch / "work").iterdir()):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for part in sources:
            if (scratch / part).exists():
                shutil.move(scratch / part, trial.scratch / part)
        if output is None:
            return None
        output = output.replace(str(scratch), str(trial.scratch))
        return Completed(status=status, output=output, seconds=time.monotonic() - started)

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
        with suppress(HarnessError, OSError):  # the cold javac meets the same trouble, and reports it
            sandbox.run(command, self._control)


_idle: list[_WarmJavac] = []
_lock = threading.Lock()


def _compile_warm(javac: Javac, trial: Trial, sources: dict[str, list[str]]) -> Completed | None:
    # A sandbox goes on seeing the old directory after the cache has rebuilt one.
    key = (javac, trial.sandbox, [path.stat().st_ctime_ns for path in javac.readable])
    with _lock:
        if warm := next((each for each in reversed(_idle) if each.key == key and each.thread.is_alive()), None):
            _idle.remove(warm)
    warm, done = warm or _WarmJavac(javac, trial.sandbox, key), None
    try:
        done = warm.compile(javac, trial, sources)
    finally:
        if done is None:
            warm.end()
    if done:
        _idle.append(warm)
        end_idle(keep=trial.control.limits.test_slots + 2)
    return done


@atexit.register
def end_idle(keep: int = 0) -> None:
    with _lock:
        while len(_idle) > keep:
            _idle.pop(0).end()
