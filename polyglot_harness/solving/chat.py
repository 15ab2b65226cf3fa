"""The chat solver: one request, then follow-ups on malformed edits and lint errors. An architect may plan for it."""

from collections import Counter
from dataclasses import replace
from posixpath import basename

from polyglot_harness.exercises.languages import language_named
from polyglot_harness.exercises.lazy_comments import lazy_comments
from polyglot_harness.records import Failure, Files, Model, Reply, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.solving import feedback
from polyglot_harness.solving.conversation import Conversation
from polyglot_harness.solving.formats import FORMATS, PLAN, Applied, tools
from polyglot_harness.solving.formats.draft import Mistake, Problem
from polyglot_harness.solving.lint import Complaint, lint
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import named_files

MAX_FOLLOW_UPS = 3
MAX_SINGLE_CALLS = 20
_UNPARSED = Problem(Mistake.BAD_ARGUMENTS, "a tool", ["the server could not parse them."])


class ChatSolver:
    def __init__(self, job: Job, model: Model, *, as_editor: bool = False) -> None:
        settings = job.settings
        model_settings = (as_editor and settings.editor) or settings.model
        assert model_settings and settings.editing, "a chat needs a model"
        self._job, self._lints = job, settings.editing.lint
        self._format = FORMATS[(as_editor and settings.editing.editor_edit_format) or settings.editing.edit_format]
        self.conversation = Conversation(job, model, model_settings, self._format)
        self._words = self.conversation.words

    def solve(self, message: str, files: Files) -> Turn:
        edited, failure = self._edit(message, files)
        return Turn({**dict.fromkeys(files), **edited}, failure)  # None for each that is gone

    def _edit(self, message: str, files: Files) -> tuple[Files, Failure | None]:
        original = files
        for follow_ups_left in range(MAX_FOLLOW_UPS, -1, -1):
            outcome, is_cut = self._get_edits(message, files, original)
            edited, files = outcome.files != files, outcome.files
            if is_cut:
                return files, Failure.CONTEXT_EXHAUSTED
            if outcome.problems:
                message = feedback.about_problems(outcome.problems, files, edited, self._words(files))
                continue
            complaints = self._lint(original, files) if edited and follow_ups_left and self._lints else []
            if not complaints:
                return files, None
            self._job.log.count(Usage(num_user_asks=1))
            message = feedback.about_complaints(complaints, files, self._words(files))
        self._job.log.add(Kind.NOTE, f"No follow-up is left, so the model is not told this:\n\n{message}")
        return files, Failure.MALFORMED

    def _get_edits(self, message: str, files: Files, original: Files) -> tuple[Applied, bool]:
        """The edits that answer one message, and whether the last reply was cut off.

        That is one reply, except from a model that makes one tool call at a time and waits for its result.
        """
        for step in range(MAX_SINGLE_CALLS):
            reply = self.conversation.ask(message, files)
            calls = reply.tool_calls
            if reply.exhausted or (step and not (calls or reply.malformed or tools.has_call_in_text(reply.text))):
                return Applied(files), reply.exhausted  # its closing words may well quote the code
            outcome = self._apply(reply, files)
            rewrote_all = all(outcome.files.get(name) != original.get(name) for name in named_files(self._job.exercise))
            is_last = len(calls) != 1 or (calls[0].name == tools.WRITE_FILE and rewrote_all)
            if is_last or outcome.problems or outcome.files == files:
                break
            files, message = outcome.files, self._words(outcome.files)("more_calls")
        return outcome, False

    def _apply(self, reply: Reply, files: Files) -> Applied:
        log, exercise = self._job.log, self._job.exercise
        known = (*exercise.read_only, *named_files(exercise))
        outcome = self._format.apply(reply.text, files, self._may_write, known, reply.tool_calls, exercise.deletable)
        if reply.malformed and outcome.files == files and not outcome.problems:
            outcome = replace(outcome, problems=(_UNPARSED,))
        self.conversation.give_results(outcome.calls_applied, self._words(files))
        written = "\n".join(outcome.files.values()) if self._format.uses_tools else reply.text
        log.count(Usage(lazy_comments=len(lazy_comments(written, files.values()))))
        if mistakes := Counter({problem.mistake.value: 1 for problem in outcome.problems}):
            log.count(Usage(num_malformed_responses=1, num_error_outputs=1))
            log.details["malformed"] = dict(mistakes + Counter(log.details.get("malformed")))
        return outcome

    def _lint(self, original: Files, files: Files) -> list[Complaint]:
        # Only the exercise's own language, since a suffix such as .h belongs to several.
        own = language_named(self._job.exercise.language).suffixes
        changed = {name: text for name, text in files.items() if original.get(name) != text and name.endswith(own)}
        return lint(changed, self._job.exercise.stub())

    def _may_write(self, name: str) -> bool:
        exercise = self._job.exercise
        if exercise.repository:  # an agent may write any source, but a chat would overwrite one that it has not seen
            return name in named_files(exercise)
        # A test file whose directory the model left out would pass for a new class. A task's patterns bar tests.
        is_a_test = name not in exercise.editable and basename(name) in map(basename, exercise.tests)
        return exercise.may_write(name) and not (is_a_test and not exercise.creatable)


class ArchitectSolver:
    """One model says what to change, and a second makes the edits."""

    def __init__(self, job: Job, architect: Model, editor: Model) -> None:
        assert job.settings.model, "an architect needs a model"
        self._log, self._editor = job.log, ChatSolver(job, editor, as_editor=True)
        self._architect = Conversation(job, architect, job.settings.model, PLAN)

    def solve(self, message: str, files: Files) -> Turn:
        plan = self._architect.ask(message, files)
        if plan.exhausted or not plan.text.strip():
            return Turn(files, Failure.CONTEXT_EXHAUSTED if plan.exhausted else None)
        self._log.add(Kind.NOTE, "The editor takes over, in a fresh conversation.")
        self._editor.conversation.forget()
        return self._editor.solve(self._architect.words(files)("editor_message", plan=plan.text.strip()), files)
