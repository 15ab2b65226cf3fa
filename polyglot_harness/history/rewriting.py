"""Let a model write a task's statement, as the issue that the commit might have closed."""

import re

from msgspec import structs

from polyglot_harness.control import Control
from polyglot_harness.errors import ExerciseError, LimitReached
from polyglot_harness.exercises import fair
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.task_file import TASK_FILE, read_language
from polyglot_harness.history.commits import Commit
from polyglot_harness.history.proof import INSTRUCTIONS, digest_of
from polyglot_harness.history.statement import Statement, is_thin
from polyglot_harness.history.task_set import TaskSet
from polyglot_harness.models import LiveModel
from polyglot_harness.records import Message
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.settings import ModelSettings
from polyglot_harness.userfiles import read_text

_MOST_CHARACTERS = 40_000  # of each diff
_PROMPT = """\
Below are the notes, the fix and the tests of one change to a repository. Write the issue that asked for it.

A developer will get only your text and the repository as it was before, and must pass those tests without seeing them.
So describe every behaviour that the tests check: what happens now, and what should happen instead. Give the exact names
and wording that the tests depend on. Do not say how to make the change or which files to edit, and quote no line of the
fix or of the tests. Reply with the issue alone, in Markdown.

# Notes
{notes}
# Fix
{fix}
# Tests
{tests}"""


def rewrite(task_set: TaskSet, commits: list[Commit], model: ModelSettings, control: Control) -> None:
    """A statement stays if a person has edited it, or if this model has written it."""
    for commit in commits:
        try:
            _rewrite(task_set, commit, model, control)
        except ExerciseError as error:
            control.notify(f"The statement of {commit.sha[:7]} stays as it was: {error}")
        except LimitReached as limit:
            raise LimitReached(
                f"{limit} The set is ready. Repeat the command to rewrite the other statements."
            ) from None


def _rewrite(task_set: TaskSet, commit: Commit, model: ModelSettings, control: Control) -> None:
    outcome = task_set.record.changes[commit.sha]
    folder = task_set.path / outcome.task
    notes = read_text(folder / INSTRUCTIONS) if folder.exists() else ""
    if digest_of(notes) != outcome.statement or outcome.rewritten_by == model.name:
        return
    statement = Statement(commit, fair.declarations(Exercise.read(read_language(folder), folder)))
    fix, tests = (commit.diff(names)[:_MOST_CHARACTERS] for names in (commit.fix, commit.tests))
    # The reply is saved there as it comes, so that it is never paid for twice.
    (calls := task_set.path / ".calls" / digest_of(model.name) / outcome.task).mkdir(parents=True, exist_ok=True)
    reply = LiveModel(model, Logbook(calls), control)(
        [Message("user", _PROMPT.format(notes=notes, fix=fix, tests=tests))]
    )
    if reply.exhausted or is_thin(statement.without_the_fix(reply.text)):
        raise ExerciseError("the reply was cut, or says too little.")
    text = statement.text(reply.text)
    (folder / INSTRUCTIONS).write_text(text, encoding="utf-8")
    (folder / TASK_FILE).write_text(re.sub("(?m)^thin = true", "thin = false", read_text(folder / TASK_FILE)), "utf-8")
    task_set.note(commit, structs.replace(outcome, statement=digest_of(text), rewritten_by=model.name))
    control.notify(f"Rewrote the statement of {outcome.task}. Spent so far: ${control.spent:.2f}.")
