"""Where an agent works: a directory in a sandbox, which holds as much of the exercise as --agent-workspace shows."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from polyglot_harness.credentials import mask
from polyglot_harness.errors import ExerciseError, RunStopped, last_line
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.models.store import Call, Store
from polyglot_harness.records import Failure, Files, Turn, Usage
from polyglot_harness.runs import symptoms
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.sandbox import Command, Completed
from polyglot_harness.solving.agents.access import environment
from polyglot_harness.solving.solver import Job

FILES, BUILD, TESTS = "files", "build", "tests"
# What each kind of workspace holds besides the editable files.
SHOWN: dict[str, Callable[[Exercise], Sequence[str]]] = {
    FILES: lambda exercise: exercise.read_only,
    BUILD: Exercise.support_files,
    TESTS: lambda exercise: [*exercise.support_files(), *exercise.test_files()],
}

_ROLE = "agent"
_CANNOT_START = (126, 127)  # the shell's statuses for "not executable" and "not found"
_SYSTEM_PATH = ("", "/bin", "/usr/bin", "/usr/local/bin")
_LAST_OUTPUT = 400  # characters
_ESCAPES = re.compile(r"\x1b\[[\d;?]*\w|[\x00-\x08\x0e-\x1f\x7f-\x9f]")  # that a terminal would obey
_DEEPEST = 32  # folders; an agent can make a tree of any depth


class Workspace:
    """Lasts across the tries of one exercise, as does the agent's HOME."""

    def __init__(self, job: Job) -> None:
        exercise, kind = job.exercise, job.agent.workspace
        self.job = job
        self.scratch = job.resources.enter_context(job.sandbox.scratch())
        self.directory = self.scratch / "workspace" / exercise.name
        write_files(self.directory, exercise.stub())
        for name in SHOWN[kind](exercise):
            _copy(exercise.path / name, self.directory / name, writable=name not in exercise.read_only)
        self._toolchain = job.equip(exercise, self.scratch, self.directory) if job.equip and kind != FILES else None
        self._was_used, self._changed, self._last_output = False, False, ""
        job.resources.push(self._diagnose)
        if not job.agent.gateway:
            # Without the gateway no reply is saved to use again, but what an earlier attempt cost is kept.
            self._store = Store(job.log, _ROLE)

    def write(self, name: str, text: str) -> Path:
        """A new file beside the workspace. Its name is unforeseeable, so the agent cannot have laid a link there."""
        path = self.scratch / f"{os.urandom(4).hex()}-{name}"
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
        return path

    def read(self, path: Path) -> str | None:
        return self.job.sandbox.read_file(self.scratch, path)

    def command(self, argv: Sequence[str], env: Mapping[str, str], readable: Sequence[Path]) -> Command:
        env = {**environment(self.job.agent), **env}
        if toolchain := self._toolchain:
            # The system's folders stay where the user has them, or an old Node there would run the agent.
            own = [folder for folder in toolchain.env.get("PATH", "").split(os.pathsep) if folder not in _SYSTEM_PATH]
            path = os.pathsep.join([*own, env.get("PATH", os.defpath)])
            env, readable = {**toolchain.env, **env, "PATH": path}, [*readable, *toolchain.readable]
        return Command(
            argv=argv,
            scratch=self.scratch,
            cwd=self.directory,
            timeout=self.job.agent.timeout,
            env=env,
            readable=readable,
            network=not self.job.agent.gateway,
        )

    def note_ending(self, done: Completed) -> None:
        log, self._was_used = self.job.log, True
        log.add(Kind.AGENT, done.output)
        self._last_output = " ".join(_ESCAPES.sub("", mask(done.output)).split())[-_LAST_OUTPUT:]
        if done.timed_out:
            log.add(Kind.NOTE, f"The agent was ended after {self.job.agent.timeout:g} seconds.")
        elif done.exceeded:
            log.add(Kind.NOTE, f"The agent was ended: it exceeded the limit on {done.exceeded}.")
        elif done.status in _CANNOT_START:
            raise RunStopped(f"The agent cannot start: {last_line(done.output)}")

    def account(self, usage: Usage) -> None:
        """Save and charge what an agent says that it has spent."""
        control = self.job.control
        self._store.add(Call(usage=usage))
        control.charge(usage.cost)
        if usage.unpriced_calls and not usage.cost and control.limits.max_cost is not None:
            control.stop(RunStopped("--max-cost cannot be kept: the agent reported no cost."))

    def files(self, before: Files) -> Files:
        """Take back the files that may be written, less new ones that are binary, as compilers' output is.

        An editable file that is gone, or is a link, counts as unchanged. One that the agent had added is emptied.
        """
        names = sorted(filter(self.job.exercise.may_write, {*before, *self._names()}))
        texts = {name: self.read(self.directory / name) for name in names}
        files = {name: text if name in self.job.exercise.editable else "" for name, text in before.items()}
        files |= {
            name: text for name, text in texts.items() if text is not None and (name in before or "\0" not in text)
        }
        self._was_used, self._changed = True, self._changed or files != before
        return files

    def turn(self, before: Files, done: Completed) -> Turn:
        files = self.files(before)
        if done.timed_out:
            return Turn(files, Failure.TIMED_OUT)
        if done.status and files == before:
            # Most likely a bad key, an outage or a crash, and none of these says how well a model edits.
            raise ExerciseError(
                f"The agent exited with status {done.status} and made no edit: {last_line(done.output)}"
            )
        return Turn(files)

    def _diagnose(self, error: type[BaseException] | None, *_: object) -> None:
        """At the end of the exercise, tell the run's diagnosis whether the agent did any work."""
        log = self.job.log
        if not self._was_used or (error and not issubclass(error, ExerciseError)):
            return
        no_call = self.job.agent.gateway and not log.usage.agent_calls
        shown = ["no_call"] if no_call else [] if self._changed else ["no_change"]
        if shown and self._last_output:
            log.details[symptoms.LAST_OUTPUT] = self._last_output
        symptoms.note(log, symptoms.EXERCISES, shown)

    def _names(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.directory):
            inside = Path(folder).relative_to(self.directory)
            if len(inside.parts) == _DEEPEST:
                folders.clear()
            yield from ((inside / name).as_posix() for name in names)


def _copy(source: Path, target: Path, writable: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod((0o644 if writable else 0o444) | source.stat().st_mode & 0o111)
