"""The real aider as the solver, through its command line."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from polyglot_harness.errors import BadInput, ExerciseError, RunStopped
from polyglot_harness.logbook import Kind
from polyglot_harness.model_settings import ModelSettings
from polyglot_harness.records import Failure, Files, Turn, Usage
from polyglot_harness.settings import Settings
from polyglot_harness.solving.agent import Workspace, last_line
from polyglot_harness.solving.agent_access import readable_paths
from polyglot_harness.solving.models.settings_file import EVERY_MODEL
from polyglot_harness.solving.solver import Job
from polyglot_harness.userfiles import read_text

AIDER = "aider"

_UNATTENDED = """--yes-always --no-git --map-tokens=0 --no-stream --no-pretty --no-fancy-input --no-check-update
--no-analytics --no-show-release-notes --no-show-model-warnings --no-suggest-shell-commands --no-detect-urls"""
# Each try is a new process. Without the high limit, aider would pay for summaries that it does not report.
_KEEP_CONVERSATION = "--restore-chat-history --max-chat-history-tokens=100000000"
# It exits with 0 whatever happens, so its words are all there is to go by.
_MALFORMED = "The LLM did not conform to the edit format."
_TOKEN_LIMIT = re.compile(r"has\s+hit\s+a\s+token\s+limit!")
_PROVIDER_ERROR = re.compile(r"^litellm\.\w+.*(?:\n.+)?", re.MULTILINE)
_FATAL = re.compile(r"Authentication|PermissionDenied|NotFoundError|Provider\s+NOT|quota|credit", re.IGNORECASE)
_VERSION = re.compile(r"^Aider v(\S+)", re.MULTILINE)


@dataclass(frozen=True)
class _Event:
    """A line of --analytics-log, which is written although nothing is sent."""

    event: str
    properties: dict[str, Any]


class AiderAgent:
    def __init__(self, job: Job, model: ModelSettings) -> None:
        self._job = job
        self._model = model
        self._workspace = Workspace(job)

    def solve(self, message: str, files: Files) -> Turn:
        job, workspace = self._job, self._workspace
        program, checkout = find_aider(job.settings)
        job.log.add(Kind.MESSAGE, message)
        event_log = workspace.write("events.jsonl", "")
        argv = [
            program,
            *_UNATTENDED.split(),
            *_KEEP_CONVERSATION.split(),
            *_model_options(job.settings, self._model),
            f"--model-settings-file={workspace.write('models.yml', _model_settings(self._model))}",
            f"--analytics-log={event_log}",
            # A leading / or ! would make the message one of aider's commands.
            f"--message-file={workspace.write('prompt.md', ' ' * message.startswith(('/', '!')) + message)}",
            *(f"--file={name}" for name in files),
        ]
        env = {"BROWSER": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "COLUMNS": "1000"}
        readable = readable_paths(job.settings, [program])
        if checkout:
            env["PYTHONPATH"] = str(checkout)
            readable.append(checkout / AIDER)
        done = workspace.run(argv, env, readable, lambda done: self._usage(self._calls(event_log), done.output))
        if version := _VERSION.search(done.output):
            job.log.details["agent_version"] = f"aider {version[1]}"
        failure = None if done.timed_out else _failure(self._calls(event_log), done.output)
        turn = workspace.turn(files, done)
        return Turn(turn.files, turn.failure or failure)

    def _calls(self, event_log: Path) -> list[_Event]:
        lines = (self._workspace.read(event_log) or "").split("\n")[:-1]
        events = (msgspec.json.decode(line, type=_Event) for line in lines)
        return [event for event in events if event.event.startswith("message_send")]

    def _usage(self, calls: list[_Event], output: str) -> Usage:
        malformed, cut = output.count(_MALFORMED), len(_TOKEN_LIMIT.findall(output))
        usage = Usage(
            num_malformed_responses=malformed,
            num_exhausted_context_windows=cut,
            num_error_outputs=malformed + cut,
            provider_errors=len(_PROVIDER_ERROR.findall(output)),
            unpriced_calls=cut,  # aider reports no tokens for these
        )
        for call in (call.properties for call in calls if call.event == "message_send"):
            prompt, completion, cost = call["prompt_tokens"], call["completion_tokens"], call["cost"]
            priced = bool(cost)
            if self._model.input_price is not None and self._model.output_price is not None:
                cost, priced = (prompt * self._model.input_price + completion * self._model.output_price) / 1e6, True
            usage += Usage(
                prompt_tokens=prompt, completion_tokens=completion, cost=cost, unpriced_calls=int(not priced)
            )
        return usage


def find_aider(settings: Settings) -> tuple[str, Path | None]:
    """The executable, and the checkout whose code it is to run."""
    given = Path(settings.aider_path) if settings.aider_path else None
    checkout = given if given and given.is_dir() else None
    if checkout and not (checkout / AIDER / "__init__.py").is_file():
        raise BadInput(f"--aider-path {checkout} is a directory, but not a checkout of aider.")
    candidates = [checkout / ".venv" / "bin" / AIDER, AIDER] if checkout else [given or AIDER]
    if not (program := next(filter(None, map(shutil.which, candidates)), None)):
        raise BadInput(f"{candidates[-1]} is not installed. Install it with: uv tool install --python 3.12 aider-chat")
    return str(program), checkout


def _failure(calls: list[_Event], output: str) -> Failure | None:
    """How the try ended. A call that started and was never reported has failed."""
    if calls and calls[-1].event == "message_send":
        return Failure.MALFORMED if output.rfind(_MALFORMED) > output.rfind("\nTokens: ") else None
    if calls and _TOKEN_LIMIT.search(output):
        return Failure.CONTEXT_EXHAUSTED
    cause = " ".join([last_line(output), *_PROVIDER_ERROR.findall(output)][-1].split())
    if not calls or _FATAL.search(cause):
        raise RunStopped(f"aider cannot use the model: {cause}")
    raise ExerciseError(f"aider got no reply: {cause}")


def _model_options(settings: Settings, model: ModelSettings) -> list[str]:
    options = {
        "model": model.name,
        "edit-format": settings.edit_format,
        "editor-model": settings.editor and settings.editor.name,
        "editor-edit-format": settings.editor_edit_format,
        "reasoning-effort": model.reasoning_effort,
        "thinking-tokens": model.thinking_tokens,
        "timeout": model.request_timeout,
    }
    # Unless told not to check, it drops the reasoning settings of a model that it does not know.
    switches = ["--no-check-model-accepts-settings", "--auto-lint" if settings.lint else "--no-auto-lint"]
    return [*switches, *(f"--{name}={value}" for name, value in options.items() if value is not None)]


def _model_settings(model: ModelSettings) -> str:
    """The user's file, with the flags that aider lacks added as parameters of every call."""
    entries = yaml.safe_load(read_text(Path(model.settings_file))) if model.settings_file else []
    flags = {"api_base": model.api_base, "max_tokens": model.max_tokens, "num_ctx": model.num_ctx}
    extra = {name: value for name, value in {**flags, "temperature": model.temperature}.items() if value}
    key_name = f"{model.name.partition('/')[0].upper()}_API_KEY"
    if model.api_base and key_name not in os.environ and "api_key" not in json.dumps(entries, default=str):
        extra["api_key"] = "none"  # the clients insist on one, and a local server takes any
    common = next((entry for entry in entries if entry.get("name") == EVERY_MODEL), {})
    others = [entry for entry in entries if entry is not common]
    return yaml.safe_dump([*others, {"name": EVERY_MODEL, "extra_params": common.get("extra_params", {}) | extra}])
