"""A set that is made from a history: fill it, record what was looked at, and have a model rewrite its statements."""

import re
import shutil
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, ExerciseError, LimitReached
from polyglot_harness.exercises import fair
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.task_file import FORMAT, TASK_FILE, read_language
from polyglot_harness.history.commits import Commit, Repository, checked_source, last_commits
from polyglot_harness.history.statement import Statement, is_thin
from polyglot_harness.history.task import INSTRUCTIONS, Dropped, Reason, digest_of, make_task
from polyglot_harness.judging.judge import Judge
from polyglot_harness.models.model import LiveModel
from polyglot_harness.records import Message
from polyglot_harness.runs.logbook import Logbook
from polyglot_harness.runs.rundir import LOCK, locked, read_json, write_json
from polyglot_harness.settings import ModelSettings
from polyglot_harness.userfiles import read_text

_RECORD, _REPOSITORY = "history.json", "repository.git"
_STAGING = ".new"  # runs pass over hidden folders, so a task appears whole or not at all
# These took test runs to find, and no other set-up would change them. The rest are looked at again each time.
_SETTLED = {Reason.PASSES_BEFORE.name, Reason.FLAKY.name}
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


class Finding(msgspec.Struct, omit_defaults=True):
    """What became of one change."""

    task: str = ""  # its folder, if it was kept
    statement: str = ""  # a digest of what we wrote. A statement that a person has edited is never rewritten.
    rewritten_by: str = ""
    dropped: str = ""  # the name of a Reason
    detail: str = ""

    @property
    def reason(self) -> Reason | None:
        return Reason[self.dropped] if self.dropped else None


class Record(msgspec.Struct):
    format: int = FORMAT
    first_commit: str = ""  # tells one repository from another
    changes: dict[str, Finding] = {}


@dataclass
class TaskSet:
    path: Path
    record: Record
    commits: list[Commit]  # those to look at, newest first
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def note(self, commit: Commit, outcome: Finding) -> None:
        with self._lock:
            self.record.changes[commit.sha] = outcome
            write_json(self.path / _RECORD, self.record)

    def fill(self, judge: Judge, most: int, repeats: int) -> Generator[tuple[Commit, Finding], None, None]:
        """Look at the commits, until `most` are kept (-1: all). No more are under way than could all be kept."""
        waiting, kept, threads = self.commits[::-1], 0, judge.control.limits.test_slots
        running: dict[Future[Finding], Commit] = {}
        with ThreadPoolExecutor(threads) as pool:
            try:
                while running or (waiting and kept != most):
                    while waiting and len(running) < threads and kept + len(running) != most:
                        commit = waiting.pop()
                        running[pool.submit(self._examine, commit, judge, repeats)] = commit
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        kept += bool(future.result().task)
                        yield running.pop(future), future.result()
            except BaseException:
                judge.control.interrupt()
                raise

    def _examine(self, commit: Commit, judge: Judge, repeats: int) -> Finding:
        known = self.record.changes.get(commit.sha, Finding())
        if known.task or known.dropped in _SETTLED:
            return known
        try:
            staged, statement = make_task(commit, self.path / _STAGING, judge, repeats)
            outcome = Finding(task=staged.name, statement=statement)
            if not (self.path / staged.name).exists():  # it does if we were killed just before noting it
                staged.rename(self.path / staged.name)
        except Dropped as dropped:
            outcome = Finding(dropped=dropped.reason.name, detail=dropped.detail)
        if outcome.task or outcome.detail or outcome.dropped in _SETTLED:
            self.note(commit, outcome)
        return outcome


@contextmanager
def opened(path: Path, address: str, count: int, notify: Callable[[str], None]) -> Iterator[TaskSet]:
    """The set in this folder, new or not, with the last `count` commits of the repository at `address`."""
    source, is_new = checked_source(address), not (path / _RECORD).exists()
    if is_new and path.exists() and (path.is_file() or {each.name for each in path.iterdir()} - {LOCK}):
        raise BadInput(f"{path} is not empty, and --from-git did not make it. Give --exercises-dir a new folder.")
    path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(locked(path))
        record, repository = Record() if is_new else _load(path / _RECORD), Repository(path / _REPOSITORY)
        write_json(path / _RECORD, record)
        try:
            head = repository.fetch(source)
        except BadInput:
            if is_new:
                shutil.rmtree(path)
            raise
        first = repository.commits("--max-parents=0", "--first-parent", head)[0][0]
        if record.first_commit not in ("", first):
            raise BadInput(f"{path} was made from another repository. Give --exercises-dir a new folder.")
        record.first_commit = first
        write_json(path / _RECORD, record)
        if repository.text(head, ".gitmodules").strip():
            notify("Submodules are not fetched, so only changes whose tests run without them can become tasks.")
        shutil.rmtree(path / _STAGING, ignore_errors=True)
        (path / _STAGING).mkdir()
        stack.callback(shutil.rmtree, path / _STAGING)
        (path / _STAGING / _REPOSITORY).symlink_to(f"../{_REPOSITORY}")
        yield TaskSet(path, record, last_commits(repository, head, count))


def _load(file: Path) -> Record:
    try:
        record = msgspec.convert(read_json(file), Record)
    except (msgspec.DecodeError, ValueError) as error:
        raise BadInput(f"{file} is damaged: {error}. Replace its text with {{}}, and run this again.") from None
    if record.format > FORMAT:
        raise BadInput(f"{file} was written by a later release. Upgrade to add to this set.")
    return record


def rewrite(task_set: TaskSet, commits: list[Commit], model: ModelSettings, control: Control) -> None:
    """A statement stays if a person has edited it, or if this model has written it."""
    for commit in commits:
        try:
            _rewrite(task_set, commit, model, control)
        except ExerciseError as error:
            control.notify(f"The statement of {commit.sha[:7]} stays as it was: {error}")
        except LimitReached as limit:
            raise LimitReached(f"{limit} The set is ready. Repeat the command to rewrite the rest.") from None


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
    request = Message("user", _PROMPT.format(notes=notes, fix=fix, tests=tests))
    reply = LiveModel(model, Logbook(calls), control)([request])
    if reply.exhausted or is_thin(statement.without_the_fix(reply.text)):
        raise ExerciseError("the reply was cut, or says too little.")
    text = statement.text(reply.text)
    (folder / INSTRUCTIONS).write_text(text, encoding="utf-8")
    (folder / TASK_FILE).write_text(re.sub("(?m)^thin = true", "thin = false", read_text(folder / TASK_FILE)), "utf-8")
    task_set.note(commit, msgspec.structs.replace(outcome, statement=digest_of(text), rewritten_by=model.name))
    control.notify(f"Rewrote the statement of {outcome.task}. Spent so far: ${control.spent:.2f}.")
