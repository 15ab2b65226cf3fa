"""A program as the solver: a preset, aider, or a command of the user's own."""

import re
import time
from dataclasses import replace
from string import Template
from typing import Annotated

import msgspec
from msgspec import structs

from polyglot_harness.credentials import mask
from polyglot_harness.errors import ExerciseError, RunStopped, last_line
from polyglot_harness.exercises.lazy_comments import lazy_comments
from polyglot_harness.exercises.workspace import BUILD, FILES, TESTS, Workspace, write_files
from polyglot_harness.models.gateway.handler import CallHandler
from polyglot_harness.models.gateway.server import Gateway
from polyglot_harness.models.litellm.protocols import PATHS
from polyglot_harness.models.store import Call, Store
from polyglot_harness.records import Change, Failure, Turn, Usage
from polyglot_harness.runs import symptoms
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.sandbox import Command, Completed
from polyglot_harness.sandbox.scratch import HOME, TMPDIR
from polyglot_harness.solving.agents import access, aider, setup
from polyglot_harness.solving.agents.presets import PRESETS, Preset, preset_name
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording, paragraphs

_WORKSPACE_TEMPLATES = {BUILD: "agent_can_build", TESTS: "agent_sees_tests"}
_CANNOT_START = (126, 127)  # the shell's statuses for "not executable" and "not found"
_VERSION = re.compile(r"\d+\.\d+\.\d+(?:[-.][\w.]*\w)?")
_ESCAPES = re.compile(r"\x1b\[[\d;?]*\w|[\x00-\x08\x0e-\x1f\x7f-\x9f]")  # that a terminal would obey
_LAST_OUTPUT = 400  # characters
_MOST_NAMED = 50  # files
# All that shows a provider's fault in an agent that makes its own calls.
_PROVIDER_FAULT = re.compile(
    r"(error|status|http|code)\W{0,3}(40[123]|413|429|5[02]\d)\b|rate.?limit|overloaded|quota|connection.?(error|re)",
    re.I,
)
_SEALED = " (If it needs your keys or the network, give --no-gateway.)"
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Report(msgspec.Struct):
    """The file that POLYGLOT_USAGE_FILE names. Only aider's driver writes more than the first three."""

    prompt_tokens: _Count = 0
    completion_tokens: _Count = 0
    cost: Annotated[float, msgspec.Meta(ge=0)] | None = None
    failure: Failure | None = None
    usage: Usage = Usage()
    replies: list[str] = []


class AgentSolver:
    """Its workspace and its home last across the tries of one exercise."""

    def __init__(self, job: Job) -> None:
        self._job, self._name = job, preset_name(job.agent)
        agent, exercise = job.agent, job.exercise
        # The same on every run that could use this one's replies, since the paths may be made from it.
        repeat = re.findall(r"-r(\d+)$", job.log.activity.run_dir.name) or ["1"]
        identity = f"{exercise.id} {self._name} {agent.model and agent.model.name} {repeat}"
        self._scratch = job.resources.enter_context(job.sandbox.scratch(identity, job.control))
        self._workspace = Workspace(exercise, self._scratch / "workspace" / exercise.name, agent.workspace)
        equip = job.equip if agent.workspace != FILES else None
        self._toolchain = equip and equip(exercise, self._scratch, self._workspace.directory)
        self._workspace.start(setup.for_workspace(agent, self._workspace.names()))
        self._gateway = self._open_gateway(access.token(identity)) if agent.gateway and agent.model else None
        self._store = None if self._gateway else Store(job.log, "agent")
        self._env = self._variables()
        self._preset = self._find_preset()
        write_files(self._scratch / HOME, {**self._preset.home, **setup.files_under(setup.HOME_PREFIX, agent)})
        self._task = self._not_allowed = self._last_output = ""
        self._change: Change = exercise.stub()  # unlike a try's `files`, it holds deleted files too
        job.resources.push(self._diagnose)
        if self._name:
            line = self._preset.version or f"{self._name} --version"
            job.log.details["agent_version"] = job.control.once(("version", line), lambda: self._version(line))

    def solve(self, message: str, files: Change) -> Turn:
        job, preset = self._job, self._preset
        resume = preset.resume if self._task else None
        prompt = self._prompt(message, remembers=bool(resume))
        if not self._gateway:  # which shows the prompt as the model gets it
            job.log.add(Kind.MESSAGE, prompt)
        write_files(self._scratch, {"prompt.md": None, "usage.json": None})  # it may have left anything in their place
        write_files(self._scratch, {"prompt.md": prompt, "usage.json": ""})
        before = job.log.usage
        arguments = job.agent.command.removeprefix(self._name) if self._name else ""
        line = f"{preset.program}{arguments} {resume or preset.first}".removesuffix(" ")
        done, report, abandoned = self._run(self._command(line, files))
        self._note_ending(done)
        earlier, self._change = self._change, self._read_change()
        lazy = sum(len(lazy_comments(reply, filter(None, files.values()))) for reply in report.replies)
        job.log.count(report.usage + Usage(lazy_comments=lazy))
        if abandoned and not done.timed_out and (done.status or job.log.usage.provider_errors > before.provider_errors):
            raise ExerciseError(f"The agent gave up while it waited for the model: {last_line(done.output)}")
        called = job.log.usage.agent_calls > before.agent_calls
        return Turn(self._change, self._failure(done, report, called, edited=self._change != earlier))

    def _open_gateway(self, token: str) -> Gateway:
        job, agent = self._job, self._job.agent
        assert agent.model
        models = aider.models(job.settings) if agent.aider else {"main": agent.model}
        handler = CallHandler(agent, models, job.log, job.control)
        handler.transcript.watch(setup.identifying_lines(agent, job.exercise, self._workspace.names()))
        if gaps := job.sandbox.port_gaps():
            job.log.details["agent_network"] = " ".join(gaps)
        return job.resources.enter_context(Gateway(handler, token))

    def _variables(self) -> dict[str, str]:
        agent, gateway = self._job.agent, self._gateway
        name = agent.model.name if agent.model else ""
        env = access.environment(agent, self._toolchain.env if self._toolchain else {})
        env |= {"POLYGLOT_USAGE_FILE": str(self._scratch / "usage.json"), "POLYGLOT_MODEL": name}
        env["GATEWAY_MODEL"] = name.rpartition("/")[2]  # agents choose their prompts by it, and know no provider
        if gateway:
            url = f"http://127.0.0.1:{self._job.sandbox.seen_port(self._scratch, gateway.port)}"
            env |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_BASE": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
            env |= {"OPENAI_API_KEY": gateway.token, "ANTHROPIC_API_KEY": gateway.token}
        elif self._name:
            env.setdefault("OPENAI_BASE_URL", env.get("OPENAI_API_BASE", "https://api.openai.com/v1"))
        return env

    def _find_preset(self) -> Preset:
        job, agent = self._job, self._job.agent
        if agent.aider:
            return aider.preset(job.settings, job.exercise, self._for_aider if self._gateway else None)
        if not self._name:
            return Preset(program=agent.command)
        preset, model = PRESETS[self._name], self._env["POLYGLOT_MODEL"]
        is_anthropics = model.startswith(("anthropic/", "claude")) and not agent.earlier_rules
        env = preset.env if is_anthropics else {**preset.env, **preset.translated_env}
        known = self._env | {"HOME": str(self._scratch / HOME), "TMPDIR": str(self._scratch / TMPDIR)}
        return structs.replace(preset, env={name: Template(text).substitute(known) for name, text in env.items()})

    def _for_aider(self, role: str) -> dict[str, str]:
        """Under its own name, a model is asked in its provider's protocol. If the gateway lacks that, chat serves."""
        assert self._gateway
        name, handler = aider.models(self._job.settings)[role].name, self._gateway.handler
        address = {"api_base": f"{self._env['ANTHROPIC_BASE_URL']}/{role}/v1", "api_key": self._gateway.token}
        is_spoken = "azure/" not in name and any(handler.endpoint(role, protocol) for protocol in PATHS)
        return address if is_spoken else address | {"model": f"litellm_proxy/{name}"}

    def _prompt(self, message: str, remembers: bool) -> str:
        """The first message is the task. An agent that starts each try afresh must be told it again."""
        job, is_first = self._job, not self._task
        words = Wording(job.settings.prompts, job.exercise, job.exercise.stub())
        template = "agent_in_repository" if job.exercise.repository else _WORKSPACE_TEMPLATES.get(job.agent.workspace)
        self._task = self._task or paragraphs(message, template and words(template))
        if self._preset.wording:
            return self._preset.wording(message)
        if is_first:
            return self._task
        # Never the bare test output: agents take a leading /, as in /usr/bin/ld, for one of their own commands.
        retry = words("agent_retry", task="" if remembers else self._task, failures=message).lstrip()
        return paragraphs(retry, self._not_allowed and words("agent_not_allowed", paths=self._not_allowed))

    def _command(self, line: str, files: Change) -> Command:
        agent, toolchain = self._job.agent, self._toolchain
        names = [name for name, text in files.items() if text is not None and not self._job.exercise.repository]
        readable = [*access.readable_paths(agent, line), *self._preset.readable]
        return Command(
            argv=access.shell_line(line, self._scratch / "prompt.md", names, own_first_word=toolchain is not None),
            scratch=self._scratch,
            cwd=self._workspace.directory,
            timeout=agent.timeout,
            env={**self._env, **self._preset.env},
            readable=[*readable, *(toolchain.readable if toolchain else ())],
            network=not agent.gateway,
        )

    def _run(self, command: Command) -> tuple[Completed, _Report, int]:
        """The number is that of the calls whose response the agent did not wait for."""
        job, gateway, asked = self._job, self._gateway, time.monotonic()
        if gateway:
            handler, earlier = gateway.handler, gateway.handler.waiting.seconds()
            command = replace(command, port=gateway.port, abandon=lambda: handler.stop is not None)
            command = replace(command, excused=lambda: handler.waiting.seconds() - earlier)
            handler.ending = None
        with job.control.agent_slot():
            queued = job.log.usage.queue_seconds + time.monotonic() - asked
            job.log.activity.wait_for("the agent")
            try:
                done = job.sandbox.run(command, job.control)
                abandoned = gateway.settle() if gateway else 0
            finally:  # also after Ctrl-C; and before the slot is free, so that the next try sees the spending
                report = self._read_report()
                # Its calls may queue many at a time, while its own clock runs on.
                job.log.count(Usage(queue_seconds=queued - job.log.usage.queue_seconds))
        return done, report, abandoned

    def _read_report(self) -> _Report:
        job, model = self._job, self._job.agent.model
        text = job.sandbox.read_file(self._scratch, "usage.json") or ""
        try:
            report = msgspec.json.decode(text.lstrip("\ufeff").strip() or "{}", type=_Report)
        except msgspec.DecodeError as error:
            job.control.notify(f"Warning: {job.exercise.id}: the agent's usage file is ignored: {error}")
            report = _Report()
        if self._store:
            prompt, completion = report.prompt_tokens, report.completion_tokens
            given = model.cost_at_given_prices(prompt, completion) if model and prompt + completion else None
            cost = report.cost if given is None else given
            usage = Usage(prompt_tokens=prompt, completion_tokens=completion, cost=cost or 0)
            self._store.add(Call(usage=usage + Usage(unpriced_calls=cost is None)))
            job.control.charge(usage.cost)
            if cost is None and job.control.limits.max_cost is not None and not job.agent.gateway:
                job.control.stop(RunStopped("--max-cost cannot be kept: the agent reported no cost."))
        return report if job.agent.aider else _Report()

    def _note_ending(self, done: Completed) -> None:
        log = self._job.log
        log.add(Kind.AGENT, done.output)
        self._last_output = " ".join(_ESCAPES.sub("", mask(done.output)).split())[-_LAST_OUTPUT:]
        if self._gateway and self._gateway.handler.stop:
            raise self._gateway.handler.stop
        if done.machine_fault:
            raise ExerciseError(done.machine_fault)
        if done.timed_out:
            log.add(Kind.NOTE, f"The agent was ended after {self._job.agent.timeout:g} seconds.")
        elif done.exceeded:
            log.add(Kind.NOTE, f"The agent was ended: it exceeded the limit on {done.exceeded}.")
        elif done.status in _CANNOT_START and not (self._gateway and self._gateway.handler.ending):
            raise RunStopped(f"The agent cannot start: {last_line(done.output)}")

    def _read_change(self) -> Change:
        log, (change, refused) = self._job.log, self._workspace.read()
        self._not_allowed = ", ".join(refused[:_MOST_NAMED])
        if refused:
            log.add(Kind.NOTE, f"The task does not allow these changes, so they are not judged: {self._not_allowed}")
            log.details["not_allowed"] = sorted({*log.details.get("not_allowed", ()), *refused})[:_MOST_NAMED]
        return change

    def _failure(self, done: Completed, report: _Report, called: bool, edited: bool) -> Failure | None:
        """A try is scored only if the model had its say."""
        agent, said = self._job.agent, last_line(done.output)
        ending = self._gateway.handler.ending if self._gateway else None
        if isinstance(ending, ExerciseError):
            raise ending
        if self._gateway and not (called or edited):
            raise ExerciseError(f"The agent made no call to the model, and no edit: {said}{_SEALED * (not self._name)}")
        if done.timed_out and agent.aider:  # it does little but wait for the provider
            raise ExerciseError("aider had not finished its try when --agent-timeout ran out.")
        if not agent.gateway and (done.status or not edited) and _PROVIDER_FAULT.search(self._last_output):
            raise ExerciseError(f"The agent seems to have met a provider's fault: {said}")
        if done.timed_out or ending or not done.status:
            return report.failure or ending or (Failure.TIMED_OUT if done.timed_out else None)
        # One that has done nothing at all most likely has a bad key or a broken installation.
        if agent.aider or not (called or self._change != self._job.exercise.stub()):
            unedited, hint = "" if edited else " and made no edit", _SEALED * (agent.gateway and not called)
            raise ExerciseError(f"The agent exited with status {done.status}{unedited}: {said}{hint}")
        self._job.log.count(Usage(agent_crashes=1))
        self._job.log.add(Kind.NOTE, f"The agent exited with status {done.status}. Its edits are judged as they stand.")
        return None

    def _version(self, line: str) -> str:
        """Asking also shows, before any money is spent, that the program starts in the sandbox."""
        with self._job.sandbox.scratch() as apart:  # or the first exercise's home would differ from the others'
            command = replace(self._command(line, {}), scratch=apart, cwd=apart, timeout=300)
            env = {key: text.replace(str(self._scratch), str(apart)) for key, text in command.env.items()}
            done = self._job.sandbox.run(replace(command, env=env), self._job.control)
        if done.status:
            hint = "If it needs a file that it cannot see, give --agent-read PATH."
            raise RunStopped(f"{self._name} cannot start: {last_line(done.output)} {hint}")
        return f"{self._name} {version[0] if (version := _VERSION.search(done.output)) else last_line(done.output)}"

    def _diagnose(self, error: type[BaseException] | None, *_: object) -> None:
        """At the end of the exercise, tell the run's diagnosis whether the agent did any work."""
        log = self._job.log
        if self._task and (error is None or issubclass(error, ExerciseError)):
            made_no_call = self._gateway and not log.usage.agent_calls
            shown = ["no_call"] if made_no_call else ["no_change"] * (self._change == self._job.exercise.stub())
            if shown and self._last_output:
                log.details[symptoms.LAST_OUTPUT] = self._last_output
            symptoms.note(log, symptoms.EXERCISES, shown)
