"""The real aider as the solver, through its command line."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml

from polyglot_harness.errors import BadInput, ExerciseError, RunStopped, last_line
from polyglot_harness.exercises import repositories
from polyglot_harness.models.redaction import split_secrets
from polyglot_harness.models.settings_file import EVERY_MODEL, read_entries
from polyglot_harness.records import Failure, Files, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.settings import ModelSettings, Settings
from polyglot_harness.solving.agents.access import readable_paths
from polyglot_harness.solving.agents.shell import Workspace
from polyglot_harness.solving.solver import Job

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
            f"--model-settings-file={workspace.write('models.yml', _model_settings(job.settings, self._model))}",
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
        done = workspace.run(argv, env, readable, lambda output: self._usage(self._calls(event_log), output))
        if version := _VERSION.search(done.output):
            job.log.details["agent_version"] = f"aider {version[1]}"
        calls = self._calls(event_log)
        if done.timed_out and not (calls and calls[-1].event == "message_send"):
            raise ExerciseError("aider had no reply from the model when --agent-timeout ran out.")
        failure = _failure(calls, done.output)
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
    candidates = [f"{checkout}/.venv/bin/{AIDER}", AIDER] if checkout else [str(given or AIDER)]
    if not (program := next(filter(None, map(shutil.which, candidates)), None)):
        raise BadInput(f"{candidates[-1]} is not installed. Install it with: uv tool install --python 3.12 aider-chat")
    return program, checkout


def aider_inputs(settings: Settings) -> dict[str, str]:
    """What decides aider's scores from outside the settings, so that --cont can refuse a change."""
    inputs = {}
    if settings.aider_path and (revision := repositories.revision(Path(settings.aider_path))):
        inputs["checkout"] = revision
    if settings.model and settings.model.settings_file:
        public, _ = split_secrets(read_entries(Path(settings.model.settings_file)))
        inputs["settings_file"] = hashlib.sha256(repr(public).encode()).hexdigest()[:12]
    return inputs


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


def _model_settings(settings: Settings, model: ModelSettings) -> str:
    """The user's file, with the flags that aider lacks laid over it."""
    entries = dict(_entries_at_start(model.settings_file, settings.aider_inputs.get("settings_file")))
    if own := entries.get(model.name.casefold()):
        use_temperature = model.temperature or model.temperature is not None
        entries[model.name.casefold()] = own | {"name": model.name, "use_temperature": use_temperature}
    flags = {"api_base": model.api_base, "max_tokens": model.max_tokens, "num_ctx": model.num_ctx}
    # A temperature of 0 is left to aider, which knows the models that refuse one.
    extra = {name: value for name, value in {**flags, "temperature": model.temperature}.items() if value}
    key_name = f"{model.name.rpartition('/')[0].partition('/')[0]}_API_KEY".upper()
    has_key = "api_key" in str(entries) or any(name.endswith(key_name) for name in os.environ)
    if model.api_base and not has_key:
        extra["api_key"] = "none"  # the clients insist on one, and a local server takes any
    common = entries.pop(EVERY_MODEL, {}).get("extra_params") or {}
    return yaml.safe_dump([*entries.values(), {"name": EVERY_MODEL, "extra_params": common | extra}])


@cache
def _entries_at_start(settings_file: str | None, digest: str | None) -> dict[str, dict[str, Any]]:
    """Read once, so that an edit to the file does not reach a run under way."""
    entries = read_entries(Path(settings_file)) if settings_file else {}
    split_secrets(entries)  # on a Ray node, this is what masks them
    return entries
