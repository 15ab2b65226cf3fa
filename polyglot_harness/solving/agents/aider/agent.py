"""One exercise with aider: what it is told, and what its events mean."""

import re
import time
from posixpath import basename

from polyglot_harness.errors import ExerciseError, RunStopped, last_line
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.lazy_comments import lazy_comments
from polyglot_harness.models.faults import one_line
from polyglot_harness.records import Failure, Files, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.settings import ModelSettings, Settings
from polyglot_harness.solving.agents.aider.process import DriverEvent, DriverProcess
from polyglot_harness.solving.agents.aider.settings_file import flags_as_extra_params, settings_file_for
from polyglot_harness.solving.agents.workspace import Workspace
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import first_message, retry_message
from polyglot_harness.userfiles import read_text

_FATAL = re.compile(r"Authentication|PermissionDenied|NotFoundError|Provider\s+NOT|quota|credit", re.IGNORECASE)
_FAILURES = {"malformed": Failure.MALFORMED, "exhausted": Failure.CONTEXT_EXHAUSTED}


class AiderAgent:
    def __init__(self, job: Job, model: ModelSettings) -> None:
        self._job = job
        self._model = model
        self._workspace = Workspace(job)
        self._process: DriverProcess | None = None
        self._has_called = False

    def solve(self, message: str, files: Files) -> Turn:
        job, asked = self._job, time.monotonic()
        if job.settings.leaderboard:
            message = _as_aiders_harness_words_it(message, job.settings, job.exercise)
        job.log.add(Kind.MESSAGE, message)
        with job.control.model_slot():
            job.log.count(Usage(queue_seconds=time.monotonic() - asked))
            job.log.activity.wait_for("the agent")
            self._process = process = self._process or self._start()
            events = []
            for event in process.make_try(message):
                self._note(event, files)
                events.append(event)
        if not events or events[-1].kind != "finished":
            raise self._why_it_ended(process)
        return Turn(self._workspace.files(files), _failure(events))

    def _start(self) -> DriverProcess:
        settings, model, editor = self._job.settings, self._model, self._job.settings.editor
        assert settings.editing
        driver_job = {
            "model": model.name,
            "edit_format": settings.editing.edit_format,
            "editor_model": editor and editor.name,
            "editor_edit_format": settings.editing.editor_edit_format,
            "settings_files": [str(self._workspace.write("models.yml", settings_file_for(settings, model)))],
            "extra_params": {each.name: flags_as_extra_params(settings, each) for each in (editor, model) if each},
            "reasoning_effort": model.reasoning_effort,
            "thinking_tokens": model.thinking_tokens,
            "request_timeout": model.request_timeout,
            "files": [str(self._workspace.directory / name) for name in self._job.exercise.editable],
            "lint": settings.editing.lint,
            "leaderboard": settings.leaderboard,
        }
        return DriverProcess(self._workspace, driver_job)

    def _note(self, event: DriverEvent, files: Files) -> None:
        log = self._job.log
        self._has_called |= event.kind in ("reply", "error")
        match event.kind:
            case "started":
                log.details["agent_version"] = f"aider {event.text}"
            case "reply":
                lazy = 0 if event.is_summary else len(lazy_comments(event.text, files.values()))
                self._workspace.account(self._usage(event) + Usage(lazy_comments=lazy))
            case "error":
                log.count(Usage(provider_errors=int("ContextWindowExceeded" not in event.text)))
            case "malformed":
                log.count(Usage(num_malformed_responses=1, num_error_outputs=1))
            case "exhausted":
                log.count(Usage(num_exhausted_context_windows=1, num_error_outputs=1))
            case "finished":
                log.count(Usage(num_user_asks=event.user_asks))
                log.add(Kind.AGENT, event.text)

    def _usage(self, reply: DriverEvent) -> Usage:
        prompt, completion, model = reply.prompt_tokens, reply.completion_tokens, self._model
        cost, is_priced = reply.cost, bool(reply.cost)
        # The given prices are the main model's, and serve for another only where aider knows none.
        given = model.cost_at_given_prices(prompt, completion)
        if given is not None and (reply.model == model.name or not cost):
            cost, is_priced = given, bool(prompt)
        return Usage(
            prompt_tokens=prompt,
            completion_tokens=completion,
            cost=cost,
            unpriced_calls=int(not is_priced),
            model_seconds=reply.seconds,
        )

    def _why_it_ended(self, process: DriverProcess) -> Exception:
        """aider spends its time waiting for the provider, so none of these is the model's failure."""
        done = process.ending.result()
        self._workspace.note_ending(done)
        if done.timed_out:
            return ExerciseError("aider had not finished its try when --agent-timeout ran out.")
        if not self._has_called:
            return RunStopped(f"aider cannot start: {last_line(done.output)}")
        return ExerciseError(f"aider ended with status {done.status}: {last_line(done.output)}")


def _failure(events: list[DriverEvent]) -> Failure | None:
    """How a try ended. aider goes on after a call that fails, as if the model had made no edit."""
    *earlier, finished = events
    last = next((event for event in reversed(earlier) if not event.is_summary and event.kind != "started"), None)
    if last is None:
        raise ExerciseError(f"aider made no call: {last_line(finished.text)}")
    if last.kind != "error":
        return _FAILURES.get(last.kind)
    if _FATAL.search(last.text):
        raise RunStopped(f"aider cannot use the model: {one_line(last.text)}")
    raise ExerciseError(f"aider got no reply: {one_line(last.text)}")


def _as_aiders_harness_words_it(message: str, settings: Settings, exercise: Exercise) -> str:
    """It joins the parts as they are, with nothing between them, and names files without their directories."""
    prompts, file_list = settings.prompts, " ".join(map(basename, exercise.editable))
    if exercise.read_only or exercise.declarations or exercise.dependencies or exercise.creatable:
        return message  # it could not describe such a task
    if message == first_message(prompts, exercise):
        paths = [exercise.path / name for name in exercise.instruction_files]
        text, template = "".join(read_text(path) for path in paths if path.is_file()), "instructions_addendum"
    else:
        text, template = message.removesuffix(retry_message(prompts, exercise, "")).rstrip(), "test_failures"
    return text + prompts[template].format(file_list=file_list)
