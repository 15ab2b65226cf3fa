"""An exercise's tries: the files that each left, and the result that they add up to."""

import difflib
import json
import re
import shutil
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from polyglot_harness.credentials import hide, mask, reveal
from polyglot_harness.errors import BadInput, HarnessError, LastingError, RanOut
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.folder import file_names, write_files
from polyglot_harness.records import FORMAT_VERSION, Change, Failure, Files, Result, Try, Turn, Verdict
from polyglot_harness.runs import rundir
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.settings import Settings
from polyglot_harness.userfiles import read_text

TRIES = ".aider.tries.jsonl"
_MOST_NAMES = 200  # of failed tests, in one try
Judged = Sequence[tuple[Try, Verdict]]


def fresh_folder(run_dir: Path, exercise: Exercise) -> Path:
    """A copy of the exercise as it starts. Of an earlier attempt, only what records paid work is kept."""
    (folder := rundir.exercise_folder(run_dir, exercise.id)).mkdir(parents=True, exist_ok=True)
    for path in folder.glob("*"):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name not in (rundir.CALLS, rundir.REUSABLE, rundir.RESULTS):
            path.unlink()
    if not exercise.repository:  # that is too large to copy for each result, so the folder will hold the change alone
        exercise.copy_to(folder)
    return folder


def store_turn(folder: Path, turn: Turn) -> None:
    """Add the turn to the record, and leave its files in the folder for people to read and edit."""
    files = _through(hide, turn.files)
    write_files(folder, files)
    # Not msgspec, which refuses the surrogates that stand for bytes that are not UTF-8.
    with (folder / TRIES).open("a") as file:
        file.write(json.dumps({"files": files, "failure": turn.failure}) + "\n")


def read_turns(folder: Path) -> list[Turn]:
    """Empty for a run of format 1, or by aider's harness."""
    lines = (folder / TRIES).read_bytes().split(b"\n")[:-1] if (folder / TRIES).exists() else []  # less a torn one
    turns = [(each["files"], each["failure"] and Failure(each["failure"])) for each in map(json.loads, lines)]
    return [Turn(_through(reveal, files), failure) for files, failure in turns]


def files_in(folder: Path, exercise: Exercise) -> Change:
    """The files that a solver may write, as they now stand in an exercise's folder."""
    if not folder.is_dir():
        raise BadInput(f"The run has not started {exercise.id}, so it has no folder to test.")
    last: Change = turns[-1].files if (turns := read_turns(folder)) else {}
    names = filter(exercise.may_write, file_names(folder, listed={*exercise.editable, *last}))
    deleted = {name: None for name, text in last.items() if text is None}
    # What an agent left is taken as it is, since it need not be UTF-8.
    found = {name: (folder / name).read_bytes().decode(errors="surrogateescape") for name in names}
    edited = {name: read_text(folder / name) for name, text in found.items() if text != last.get(name)}
    return _through(reveal, {**exercise.stub(), **deleted, **found, **edited})


def _through(function: Callable[[str], str], change: Change) -> Change:
    return {name: text and function(text) for name, text in change.items()}


def record_try(settings: Settings, stub: Files, before: Change, turn: Turn, verdict: Verdict) -> Try:
    # The earliest cause is the one to report: after a malformed edit, or none, the tests were bound to fail.
    cause = turn.failure or (Failure.NO_EDIT if settings.solves and turn.files == before == stub else verdict.failure)
    return Try(
        passed=verdict.passed,
        failure=None if verdict.passed else cause,
        verdict=verdict.failure,
        edited=turn.files != before,
        tests_passed=verdict.tests_passed,
        tests_failed=verdict.tests_failed,
        tests_skipped=verdict.tests_skipped,
        failed_tests=tuple(mask(name)[:300] for name in verdict.failed_tests[:_MOST_NAMES]),
        test_seconds=round(verdict.seconds, 3),
        rejudged=verdict.rejudged,
    )


def score(exercise: Exercise, settings: Settings, log: Logbook, tries: Judged) -> Result:
    verdicts = [verdict for _, verdict in tries]
    return Result(
        language=exercise.language,
        testcase=exercise.name,
        format_version=FORMAT_VERSION,
        testdir=str(log.folder),
        model=settings.solver_name,
        edit_format=settings.editing.edit_format if settings.editing else None,
        editor_model=settings.editor.name if settings.editor else None,
        editor_edit_format=settings.editing.editor_edit_format if settings.editing else None,
        reasoning_effort=settings.model.reasoning_effort if settings.model else None,
        thinking_tokens=settings.model.thinking_tokens if settings.model else None,
        commit_hash=settings.commit_hash,
        tests_outcomes=tuple(verdict.passed for verdict in verdicts),
        tries=tuple(one for one, _ in tries),
        test_seconds=round(sum(verdict.seconds for verdict in verdicts), 3),
        test_timeouts=sum(verdict.failure is Failure.TIMED_OUT for verdict in verdicts),
        syntax_errors=_count("SyntaxError", verdicts),
        indentation_errors=_count("IndentationError", verdicts),
        details=log.details,
        usage=log.usage,
    )


def errored(exercise: Exercise, settings: Settings, log: Logbook, tries: Judged, error: Exception) -> Result:
    # An expected failure needs one line. Any other is a bug, and needs its traceback.
    cause = mask(str(error) if isinstance(error, HarnessError) else "".join(traceback.format_exception(error)))
    log.add(Kind.NOTE, f"Errored, and not scored: {cause}")
    result = replace(score(exercise, settings, log, tries), exception=cause)
    return replace(result, transient=not isinstance(error, LastingError), ran_out=isinstance(error, RanOut))


def describe_verdict(verdict: Verdict) -> str:
    counts = f"{verdict.tests_passed} passed, {verdict.tests_failed} failed, {verdict.tests_skipped} skipped"
    finding = "did not compile or load" if verdict.failure is Failure.DID_NOT_COMPILE else verdict.failure
    return f"Verdict: {finding or 'passed'} ({counts})\n\n{verdict.output}"


def unified_diff(exercise: Exercise, before: Change, after: Change) -> str:
    lines: list[str] = []
    for name, new in after.items():
        old = before.get(name)
        if name not in before and exercise.has(name):
            old = exercise.content(name).decode(errors="surrogateescape")  # a repository's file may be binary
        names = [name if text is not None else "/dev/null" for text in (old, new)]
        hunks = list(difflib.unified_diff((old or "").splitlines(), (new or "").splitlines(), lineterm=""))[2:]
        lines += [f"--- {names[0]}", f"+++ {names[1]}", *hunks] if hunks or names[0] != names[1] else []
    return "\n".join(lines)


def _count(error_name: str, verdicts: Sequence[Verdict]) -> int:
    # pytest puts an E before the line.
    return sum(len(re.findall(rf"^E? *{error_name}\b", verdict.output, re.MULTILINE)) for verdict in verdicts)
