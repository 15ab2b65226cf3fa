"""A program as the solver. It works in a sandbox that holds only the editable files."""

import os
import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from polyglot_harness.errors import ExerciseError, RunStopped, last_line
from polyglot_harness.exercises.exercise import write_files
from polyglot_harness.models.calls import Call, Recorder, paid_for
from polyglot_harness.records import Failure, Files, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.sandbox import Command, Completed
from polyglot_harness.solving.agents.access import environment, readable_paths
from polyglot_harness.solving.solver import Job

_ROLE = "agent"
_CANNOT_START = (126, 127)  # the shell's statuses for "not executable" and "not found"
_PLACEHOLDER = re.compile(r"""(["']?)\{(prompt_file|files)\}\1""")
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Workspace:
    """Lasts across the tries of one exercise, as does the agent's HOME."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.scratch = job.resources.enter_context(job.sandbox.scratch())
        self.directory = self.scratch / "workspace" / job.exercise.name
        write_files(self.directory, job.exercise.stub())
        # An agent's work cannot be taken up again, but what it cost is kept.
        job.log.count(Usage(discarded_cost=paid_for(job.log.folder)))
        self._recorder = Recorder(job.log, _ROLE)

    def write(self, name: str, text: str) -> Path:
        """A new file beside the workspace. Its name is unforeseeable, so the agent cannot have laid a link there."""
        path = self.scratch / f"{os.urandom(4).hex()}-{name}"
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
        return path

    def read(self, path: Path) -> str | None:
        return self.job.sandbox.read_file(self.scratch, path)

    def run(
        self, argv: Sequence[str], env: Mapping[str, str], readable: Sequence[Path], spent: Callable[[str], Usage]
    ) -> Completed:
        job, settings = self.job, self.job.settings
        command = Command(
            argv=argv,
            scratch=self.scratch,
            cwd=self.directory,
            timeout=settings.agent_timeout,
            env={**environment(settings), **env},
            readable=readable,
            network=True,
        )
        asked = time.monotonic()
        with job.control.model_slot():
            job.log.count(Usage(queue_seconds=time.monotonic() - asked))
            output = ""
            try:
                done = job.sandbox.run(command, job.control)
                output = done.output
            finally:
                # Also after Ctrl-C; and before the slot is free, so that the next try to start sees the spending.
                self._account(spent(output))
        job.log.add(Kind.AGENT, done.output)
        if done.timed_out:
            job.log.add(Kind.NOTE, f"The agent was ended after {settings.agent_timeout:g} seconds.")
        elif done.status in _CANNOT_START:
            raise RunStopped(f"The agent cannot start: {last_line(done.output)}")
        return done

    def _account(self, usage: Usage) -> None:
        control = self.job.control
        self._recorder.add(Call(role=_ROLE, messages=(), reply=None, usage=usage, parameters={}))
        control.charge(usage.cost)
        if usage.unpriced_calls and not usage.cost and control.limits.max_cost is not None:
            control.stop(RunStopped("--max-cost cannot be kept: the agent reported no cost."))

    def turn(self, before: Files, done: Completed) -> Turn:
        """Take back the files that may be written. One that is gone, or is a link, counts as unchanged."""
        exercise = self.job.exercise
        folders = {(self.directory / name).parent for name in exercise.editable}
        found = (path.relative_to(self.directory).as_posix() for folder in folders for path in folder.glob("*"))
        texts = {name: self.read(self.directory / name) for name in sorted(found) if exercise.may_write(name)}
        files = {**before, **{name: text for name, text in texts.items() if text is not None}}
        if done.timed_out:
            return Turn(files, Failure.TIMED_OUT)
        if done.status and files == before:
            # Most likely a bad key, an outage or a crash, and none of these says how well a model edits.
            raise ExerciseError(
                f"The agent exited with status {done.status} and made no edit: {last_line(done.output)}"
            )
        return Turn(files)


@dataclass(frozen=True)
class _Reported:
    """The file that POLYGLOT_USAGE_FILE names."""

    prompt_tokens: _Count = 0
    completion_tokens: _Count = 0
    cost: Annotated[float, msgspec.Meta(ge=0)] | None = None


class ShellAgent:
    def __init__(self, job: Job, command: str) -> None:
        self._job = job
        self._command = command
        self._workspace = Workspace(job)

    def solve(self, message: str, files: Files) -> Turn:
        workspace, model = self._workspace, self._job.settings.model
        self._job.log.add(Kind.MESSAGE, message)
        usage_file = workspace.write("usage.json", "")
        words = {"prompt_file": [str(workspace.write("prompt.md", message))], "files": list(files)}
        # Quotes that the user put around a placeholder give way to ours.
        command = _PLACEHOLDER.sub(lambda match: shlex.join(words[match[2]]), self._command)
        env = {"POLYGLOT_USAGE_FILE": str(usage_file), "POLYGLOT_MODEL": model.name if model else ""}
        readable = readable_paths(self._job.settings, _words(self._command))
        done = workspace.run(["/bin/sh", "-c", command], env, readable, lambda _: self._usage(usage_file))
        return workspace.turn(files, done)

    def _usage(self, usage_file: Path) -> Usage:
        text = self._workspace.read(usage_file) or ""
        try:
            reported = msgspec.json.decode(text.lstrip("\ufeff").strip() or "{}", type=_Reported)
        except msgspec.DecodeError as error:
            self._job.control.notify(f"Warning: {self._job.exercise.id}: the agent's usage file is ignored: {error}")
            reported = _Reported()
        return Usage(
            prompt_tokens=reported.prompt_tokens,
            completion_tokens=reported.completion_tokens,
            cost=reported.cost or 0.0,
            unpriced_calls=int(reported.cost is None),
        )


def _words(command: str) -> list[str]:
    with suppress(ValueError):  # a here-document may hold a lone quote
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        return list(lexer)
    return command.split()
