"""The architect solver: one model says what to change, and a second makes the edits."""

from polyglot_harness.records import Failure, Files, Model, Turn
from polyglot_harness.runs.logbook import Kind
from polyglot_harness.solving.chat import ChatSolver
from polyglot_harness.solving.conversation import ChatBriefing, Conversation
from polyglot_harness.solving.formats import FORMATS
from polyglot_harness.solving.solver import Job
from polyglot_harness.solving.templates import Wording

ARCHITECT = "architect"


def default_editor_format(edit_format: str | None) -> str:
    """The editor's format, given the one that its settings suggest for a model that works alone."""
    name = f"editor-{(edit_format or 'whole').removeprefix('editor-')}"
    return name if name in FORMATS else "editor-diff"


class ArchitectSolver:
    def __init__(self, job: Job, architect: Model, editor: Model) -> None:
        assert job.settings.model, "an architect needs a model"
        self._job = job
        briefing = ChatBriefing(("architect_role",), "architect_reminder")
        self._architect = Conversation(job, architect, job.settings.model, briefing)
        self._editor = ChatSolver(job, editor, as_editor=True)

    def solve(self, message: str, files: Files) -> Turn:
        plan = self._architect.ask(message, files)
        if plan is None:
            return Turn(files, Failure.CONTEXT_EXHAUSTED)
        if not plan.text.strip():
            return Turn(files)
        self._job.log.add(Kind.NOTE, "The editor takes over, in a fresh conversation.")
        self._editor.conversation.forget()
        words = Wording(self._job.settings.prompts, self._job.exercise, files)
        return self._editor.solve(words("editor_message", plan=plan.text.strip()), files)
