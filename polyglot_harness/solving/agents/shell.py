"""A shell command as the solver."""

import re
import shlex
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from polyglot_harness.records import Files, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.sandbox import Command, Completed
from polyglot_harness.settings import Agent
from polyglot_harness.solving.agents.access import readable_paths
from polyglot_harness.solving.agents.workspace import BUILD, FILES, TESTS, Workspace
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording, paragraphs

_PLACEHOLDER = re.compile(r"""(["']?)\{(prompt_file|files)\}\1""")
_FIRST_WORD = re.compile(r"\A[\w.+-]+(?=\s|\Z)")
_WORKSPACE_TEMPLATES = {BUILD: "agent_can_build", TESTS: "agent_sees_tests"}
_Count = Annotated[int, msgspec.Meta(ge=0)]


class AgentPrompts:
    """What an agent is told in each try."""

    def __init__(self, job: Job) -> None:
        self._wording = Wording(job.settings.prompts, job.exercise, job.exercise.stub())
        self._template = _WORKSPACE_TEMPLATES.get(job.agent.workspace)
        self._task: str | None = None

    def prompt(self, message: str, remembers: bool = False) -> str:
        """The first message is the task. An agent that starts each try afresh must be told it again."""
        if self._task is None:
            self._task = paragraphs(message, self._template and self._wording(self._template))
            return self._task
        # Never the bare test output: agents take a leading /, as in /usr/bin/ld, for one of their own commands.
        return self._wording("agent_retry", task="" if remembers else self._task, failures=message).lstrip()


def shell_line(command: str, prompt_file: Path, files: Files, agent: Agent) -> tuple[list[str], Sequence[Path]]:
    """The arguments that run the command, and the paths that it must be able to read."""
    words = {"prompt_file": [str(prompt_file)], "files": list(files)}
    # Quotes that the user put around a placeholder give way to ours.
    filled = _PLACEHOLDER.sub(lambda match: shlex.join(words[match[2]]), command)
    if agent.workspace != FILES:
        # The exercise's toolchain comes first on the agent's PATH, but `python agent.py` means the user's Python.
        filled = _FIRST_WORD.sub(lambda word: shlex.quote(shutil.which(word[0]) or word[0]), filled)
    return ["/bin/sh", "-c", filled], readable_paths(agent, _words(command))


@dataclass(frozen=True)
class _Reported:
    """The file that POLYGLOT_USAGE_FILE names."""

    prompt_tokens: _Count = 0
    completion_tokens: _Count = 0
    cost: Annotated[float, msgspec.Meta(ge=0)] | None = None


class ShellAgent:
    """A command that calls a provider itself, with the user's keys."""

    def __init__(self, job: Job, command: str) -> None:
        self._job = job
        self._command = command
        self._workspace = Workspace(job)
        self._prompts = AgentPrompts(job)

    def solve(self, message: str, files: Files) -> Turn:
        workspace, settings = self._workspace, self._job.settings
        prompt = self._prompts.prompt(message)
        self._job.log.add(Kind.MESSAGE, prompt)
        usage_file = workspace.write("usage.json", "")
        argv, readable = shell_line(self._command, workspace.write("prompt.md", prompt), files, self._job.agent)
        env = {"POLYGLOT_USAGE_FILE": str(usage_file), "POLYGLOT_MODEL": settings.model.name if settings.model else ""}
        done = self._run(workspace.command(argv, env, readable), usage_file)
        workspace.note_ending(done)
        return workspace.turn(files, done)

    def _run(self, command: Command, usage_file: Path) -> Completed:
        job, asked = self._job, time.monotonic()
        with job.control.model_slot():
            job.log.count(Usage(queue_seconds=time.monotonic() - asked))
            job.log.activity.wait_for("the agent")
            try:
                return job.sandbox.run(command, job.control)
            finally:
                # Also after Ctrl-C; and before the slot is free, so that the next try to start sees the spending.
                self._workspace.account(self._usage(usage_file))

    def _usage(self, usage_file: Path) -> Usage:
        text = self._workspace.read(usage_file) or ""
        try:
            reported = msgspec.json.decode(text.lstrip("\ufeff").strip() or "{}", type=_Reported)
        except msgspec.DecodeError as error:
            self._job.control.notify(f"Warning: {self._job.exercise.id}: the agent's usage file is ignored: {error}")
            reported = _Reported()
        prompt, completion, cost = reported.prompt_tokens, reported.completion_tokens, reported.cost
        model = self._job.settings.model
        if prompt + completion and model and (given := model.cost_at_given_prices(prompt, completion)) is not None:
            cost = given
        return Usage(
            prompt_tokens=prompt, completion_tokens=completion, cost=cost or 0.0, unpriced_calls=int(cost is None)
        )


def _words(command: str) -> list[str]:
    with suppress(ValueError):  # a here-document may hold a lone quote
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        return list(lexer)
    return command.split()
