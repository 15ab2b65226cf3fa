"""The chat solver: one request, then follow-ups on malformed edits and lint errors."""

import re
from posixpath import basename

from polyglot_harness.exercises.languages import language_named
from polyglot_harness.records import Failure, Files, Model, Turn, Usage
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.solving import feedback
from polyglot_harness.solving.conversation import Briefing, Conversation
from polyglot_harness.solving.formats import FORMATS, Applied
from polyglot_harness.solving.lint import lint
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording

MAX_FOLLOW_UPS = 3
_LAZY_COMMENT = re.compile(r"^\+?[ \t]*+((?:#|//|/\*).* \.\.\.(?: .*)?)$", re.MULTILINE)


class ChatSolver:
    def __init__(self, job: Job, model: Model, *, as_editor: bool = False) -> None:
        settings = job.settings
        model_settings = (as_editor and settings.editor) or settings.model
        assert model_settings, "a chat needs a model"
        self._job = job
        self._format = FORMATS[(as_editor and settings.editor_edit_format) or settings.edit_format]
        briefing = Briefing((self._format.role, self._format.rules), self._format.reminder, self._format.example)
        self.conversation = Conversation(job, model, model_settings, briefing)

    def solve(self, message: str, files: Files) -> Turn:
        original = files
        for follow_ups_left in range(MAX_FOLLOW_UPS, -1, -1):
            answer = self.conversation.ask(message, files)
            if answer is None:
                return Turn(files, Failure.CONTEXT_EXHAUSTED)
            outcome = self._apply(answer, files)
            edited, files = outcome.files != files, outcome.files
            words = Wording(self._job.settings.prompts, self._job.exercise, files)
            if outcome.problems:
                message = feedback.about_problems(outcome.problems, files, edited, words)
                continue
            should_lint = edited and follow_ups_left and self._job.settings.lint
            # A suffix can mislead in another language's exercise, as .h does.
            suffixes = language_named(self._job.exercise.language).suffixes
            changed = {name: text for name, text in files.items() if original.get(name) != text}
            own = {name: text for name, text in changed.items() if name.endswith(suffixes)}
            complaints = lint(own) if should_lint else []
            if not complaints:
                return Turn(files)
            self._job.log.count(Usage(num_user_asks=1))
            message = feedback.about_complaints(complaints, files, words)
        self._job.log.add(Kind.NOTE, f"No follow-up is left, so the model is not told this:\n\n{message}")
        return Turn(files, Failure.MALFORMED)

    def _apply(self, answer: str, files: Files) -> Applied:
        outcome = self._format.apply(answer, files, self._may_write)
        malformed = int(bool(outcome.problems))
        lazy = _count_lazy_comments(answer, files)
        self._job.log.count(Usage(num_malformed_responses=malformed, num_error_outputs=malformed, lazy_comments=lazy))
        return outcome

    def _may_write(self, name: str) -> bool:
        exercise = self._job.exercise
        # A test file whose directory the model left out would pass for a new file.
        is_a_test = name not in exercise.editable and basename(name) in map(basename, exercise.tests)
        return exercise.may_write(name) and not is_a_test


def _count_lazy_comments(answer: str, files: Files) -> int:
    """A comment that the model only quotes from a file is not its own."""
    quoted = {comment.rstrip() for text in files.values() for comment in _LAZY_COMMENT.findall(text)}
    return sum(comment.rstrip() not in quoted for comment in _LAZY_COMMENT.findall(answer.replace("\r\n", "\n")))
