"""An agent whose calls go through the gateway: a preset, or a command with --gateway."""

import re
import shutil
import threading
import time
from dataclasses import replace
from string import Template
from weakref import WeakKeyDictionary

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, RunStopped, last_line
from polyglot_harness.exercises.exercise import write_files
from polyglot_harness.models.gateway import Gateway, Relay
from polyglot_harness.records import Failure, Files, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.sandbox import Command, Completed
from polyglot_harness.sandbox.scratch import HOME, TMPDIR
from polyglot_harness.settings import ModelSettings
from polyglot_harness.solving.agents.presets import PRESETS, Preset
from polyglot_harness.solving.agents.shell import AgentPrompts, shell_line
from polyglot_harness.solving.agents.workspace import Workspace
from polyglot_harness.solving.solver import Job

_VERSION = re.compile(r"\d+\.\d+\.\d+(?:-[\w.]*\w)?")
_versions: WeakKeyDictionary[Control, str] = WeakKeyDictionary()
_versions_lock = threading.Lock()


class MeteredAgent:
    def __init__(self, job: Job, agent: str, model: ModelSettings) -> None:
        self._job = job
        self._preset = PRESETS.get(agent) or Preset(install="", command=agent)
        self._workspace, self._prompts = Workspace(job), AgentPrompts(job)
        self._relay = Relay(model, job.log, job.control)
        self._gateway = job.resources.enter_context(Gateway(self._relay))
        self._remembers = False
        given = self._gateway.environment | {"POLYGLOT_MODEL": model.name}
        fill = given | {"TMPDIR": str(self._workspace.scratch / TMPDIR)}
        self._env = given | {name: Template(text).substitute(fill) for name, text in self._preset.env.items()}
        home = {name: Template(text).substitute(fill) for name, text in self._preset.home.items()}
        write_files(self._workspace.scratch / HOME, home)
        if gaps := job.sandbox.port_gaps():
            job.log.details["agent_network"] = " ".join(gaps)
        if agent in PRESETS:
            job.log.details["agent_version"] = self._version(agent)

    def solve(self, message: str, files: Files) -> Turn:
        job, relay = self._job, self._relay
        line = self._preset.resume if self._remembers and self._preset.resume else self._preset.command
        command = self._command(line, self._prompts.prompt(message, self._remembers), files)
        before, asked = job.log.usage, time.monotonic()
        with job.control.agent_slot():
            job.log.count(Usage(queue_seconds=time.monotonic() - asked))
            job.log.activity.wait_for("the agent")
            done = job.sandbox.run(command, job.control)
            abandoned = self._gateway.settle()
        if relay.failure:
            job.log.add(Kind.AGENT, done.output)
            raise relay.failure
        self._workspace.note_ending(done)
        self._remembers = bool(self._preset.resume)
        return self._turn(files, done, before, abandoned)

    def _command(self, line: str, prompt: str, files: Files) -> Command:
        argv, readable = shell_line(line, self._workspace.write("prompt.md", prompt), files, self._job.agent)
        excuses = self._relay.excuses
        earlier = excuses.seconds()
        return replace(
            self._workspace.command(argv, self._env, readable),
            port=self._gateway.port,
            excused=lambda: excuses.seconds() - earlier,
            abandon=lambda: self._relay.failure is not None,
        )

    def _turn(self, files: Files, done: Completed, before: Usage, abandoned: int) -> Turn:
        """The try is scored only if the model had its say."""
        relay, usage = self._relay, self._job.log.usage
        edited = self._workspace.files(files)
        if relay.unreadable:
            raise ExerciseError(relay.unreadable)
        if abandoned and not done.timed_out and (done.status or usage.provider_errors > before.provider_errors):
            raise ExerciseError(f"The agent gave up while it waited for the model: {last_line(done.output)}")
        if usage.agent_calls == before.agent_calls:
            if edited == files:
                raise ExerciseError(f"The agent made no call to the model, and no edit: {last_line(done.output)}")
        elif relay.last_reply and relay.last_reply.exhausted:
            return Turn(edited, Failure.CONTEXT_EXHAUSTED)
        return self._workspace.turn(files, done)

    def _version(self, name: str) -> str:
        """Asked once a run. It also shows, before any money is spent, that the program starts in the sandbox."""
        job = self._job
        with _versions_lock:
            if job.control not in _versions:
                command = self._command(self._preset.version or f"{name} --version", "", {})
                done = job.sandbox.run(replace(command, timeout=300), job.control)
                if done.status or not (version := _VERSION.search(done.output)):
                    raise RunStopped(
                        f"{shutil.which(name)} does not start in the sandbox: {last_line(done.output)} "
                        "If it needs a file that it cannot see, give --agent-read PATH."
                    )
                _versions[job.control] = f"{name} {version[0]}"
            return _versions[job.control]
