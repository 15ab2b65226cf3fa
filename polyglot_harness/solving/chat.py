"""The chat solver: one request, then follow-ups on malformed edits and lint errors."""

import re
from posixpath import basename

from polyglot_harness.exercises.languages import language_named
from polyglot_harness.records import Failure, Files, Model, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.solving import feedback
from polyglot_harness.solving.conversation import ChatBriefing, Conversation, Said
from polyglot_harness.solving.formats import FORMATS, Applied, tools
from polyglot_harness.solving.lint import Complaint, lint
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording

MAX_FOLLOW_UPS = 3
MAX_SINGLE_CALLS = 20
_LAZY_COMMENT = re.compile(r"^\+?[ \t]*+((?:#|//|/\*).* \.\.\.(?: .*)?)$", re.MULTILINE)


class ChatSolver:
    def __init__(self, job: Job, model: Model, *, as_editor: bool = False) -> None:
        settings = job.settings
        model_settings = (as_editor and settings.editor) or settings.model
        assert model_settings and settings.editing, "a chat needs a model"
        self._job, self._lints = job, settings.editing.lint
        self._format = FORMATS[(as_editor and settings.editing.editor_edit_format) or settings.editing.edit_format]
        chosen = self._format
        briefing = ChatBriefing((chosen.role, chosen.rules), chosen.reminder, chosen.example, chosen.uses_tools)
        self.conversation = Conversation(job, model, model_settings, briefing)

    def solve(self, message: str, files: Files) -> Turn:
        original = files
        for follow_ups_left in range(MAX_FOLLOW_UPS, -1, -1):
            outcome, is_cut = self._get_edits(message, files, original)
            edited, files = outcome.files != files, outcome.files
            if is_cut:
                return Turn(files, Failure.CONTEXT_EXHAUSTED)
            if outcome.problems:
                message = feedback.about_problems(outcome.problems, files, edited, self._words(files))
                continue
            complaints = self._lint(original, files) if edited and follow_ups_left and self._lints else []
            if not complaints:
                return Turn(files)
            self._job.log.count(Usage(num_user_asks=1))
            message = feedback.about_complaints(complaints, files, self._words(files))
        self._job.log.add(Kind.NOTE, f"No follow-up is left, so the model is not told this:\n\n{message}")
        return Turn(files, Failure.MALFORMED)

    def _get_edits(self, message: str, files: Files, original: Files) -> tuple[Applied, bool]:
        """The edits that answer one message, and whether the last reply was cut off.

        That is one reply, except from a model that makes one tool call at a time and waits for its result.
        """
        for step in range(MAX_SINGLE_CALLS):
            said = self.conversation.ask(message, files)
            if said is None or (step and not said.calls and not tools.has_call_in_text(said.text)):
                return Applied(files), said is None  # its closing words may well quote the code
            outcome = self._apply(said, files)
            rewrote_all = all(outcome.files[name] != original.get(name) for name in self._job.exercise.editable)
            is_last = len(said.calls) != 1 or (said.calls[0].name == tools.WRITE_FILE and rewrote_all)
            if is_last or outcome.problems or outcome.files == files:
                break
            files, message = outcome.files, self._words(outcome.files)("more_calls")
        return outcome, False

    def _apply(self, said: Said, files: Files) -> Applied:
        outcome = self._format.apply(said.text, files, self._may_write, self._job.exercise.read_only, said.calls)
        self.conversation.give_results(outcome.calls_applied, self._words(files))
        malformed = int(bool(outcome.problems))
        written = "\n".join(outcome.files.values()) if self._format.uses_tools else said.text
        lazy = count_lazy_comments(written, files)
        self._job.log.count(Usage(num_malformed_responses=malformed, num_error_outputs=malformed, lazy_comments=lazy))
        return outcome

    def _lint(self, original: Files, files: Files) -> list[Complaint]:
        # Only the exercise's own language, since a suffix such as .h belongs to several.
        own = language_named(self._job.exercise.language).suffixes
        return lint({name: text for name, text in files.items() if original.get(name) != text and name.endswith(own)})

    def _words(self, files: Files) -> Wording:
        return Wording(self._job.settings.prompts, self._job.exercise, files)

    def _may_write(self, name: str) -> bool:
        exercise = self._job.exercise
        # A test file whose directory the model left out would pass for a new class. A task's patterns bar tests.
        is_a_test = name not in exercise.editable and basename(name) in map(basename, exercise.tests)
        return exercise.may_write(name) and not (is_a_test and not exercise.creatable)


def count_lazy_comments(answer: str, files: Files) -> int:
    """A comment that the model only quotes from a file is not its own."""
    quoted = {comment.rstrip() for text in files.values() for comment in _LAZY_COMMENT.findall(text)}
    return sum(comment.rstrip() not in quoted for comment in _LAZY_COMMENT.findall(answer.replace("\r\n", "\n")))
