"""Follow-ups: lint what a model wrote, and word what was wrong with its edits or its code."""

import ast
import difflib
import json
import subprocess
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from polyglot_harness.errors import ExerciseError
from polyglot_harness.exercises.languages import language_of
from polyglot_harness.exercises.python_syntax import despite_other_threads
from polyglot_harness.records import Files
from polyglot_harness.runs.logbook import fence_for
from polyglot_harness.solving.formats.draft import Mistake, Problem
from polyglot_harness.solving.formats.lines import to_lines
from polyglot_harness.solving.templates import Wording, paragraphs

_MAX_ITEMS = 10
_MAX_QUOTED_LINES = 60
_MAX_LINE_LENGTH = 300
_MARGIN = 2
_SOURCE_NAME = "model-written-code"


@dataclass(frozen=True)
class Complaint:
    template: str  # the name of the one that words it
    path: str
    first: int  # this line and the last are counted from 1
    last: int
    detail: str = ""


def about_problems(problems: Sequence[Problem], files: Files, some_applied: bool, words: Wording) -> str:
    distinct = {(each.mistake, each.path, tuple(each.edit)): each for each in problems}
    texts = [_about(problem, files, words) for problem in list(distinct.values())[:_MAX_ITEMS]]
    return words("edits_partly_failed" if some_applied else "edits_failed", problems=paragraphs(*texts))


def about_complaints(complaints: Sequence[Complaint], files: Files, words: Wording) -> str:
    texts = [
        words(each.template, path=each.path, line=str(each.first), detail=each.detail, excerpt=_excerpt(each, files))
        for each in complaints[:_MAX_ITEMS]
    ]
    return words("lint_errors", complaints=paragraphs(*texts))


def _about(problem: Problem, files: Files, words: Wording) -> str:
    edit, path = _quote(problem.edit), problem.path[:_MAX_LINE_LENGTH]
    fence = {"fence": fence_for([edit])} if edit else {}
    text = words(problem.mistake, path=path, edit=edit, **fence)
    nearest = _nearest(problem.sought, to_lines(files.get(path, ""))) if problem.mistake is Mistake.NO_MATCH else []
    return paragraphs(text, words("nearest_lines", path=path, lines=_quote(nearest)) if nearest else None)


def _nearest(sought: Sequence[str], lines: list[str]) -> list[str]:
    """The part of the file that most of the sought lines agree on."""
    places: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        if key := line.strip()[:_MAX_LINE_LENGTH]:
            places.setdefault(key, []).append(index)
    keys = [line.strip()[:_MAX_LINE_LENGTH] for line in sought[:_MAX_QUOTED_LINES]]
    if longest := max(keys, key=len, default=""):
        # difflib is slow, so it is asked about one line, and only about a file of a sane size.
        keys[keys.index(longest)] = next(iter(difflib.get_close_matches(longest, list(places)[:2000], n=1)), longest)
    votes: Counter[int] = Counter()
    for offset, key in enumerate(keys):
        votes.update({index - offset: len(key) for index in places.get(key, [])[:_MAX_ITEMS]})
    if not votes:
        return []
    start = votes.most_common(1)[0][0]
    return lines[max(start - _MARGIN, 0) : start + len(keys) + _MARGIN]


def _excerpt(complaint: Complaint, files: Files) -> str:
    first, marked = max(complaint.first - _MARGIN, 1), range(complaint.first, complaint.last + 1)
    numbered = enumerate(to_lines(files[complaint.path])[first - 1 : complaint.last + _MARGIN], start=first)
    return _quote([f"{'>' if number in marked else ' '}{number:4} | {line}" for number, line in numbered])


def _quote(lines: Sequence[str]) -> str:
    if len(lines) > _MAX_QUOTED_LINES:
        half = _MAX_QUOTED_LINES // 2
        lines = [*lines[:half], "[...]", *lines[-half:]]
    return "\n".join(line[:_MAX_LINE_LENGTH] for line in lines)


def lint(files: Files, stub: Files | None = None) -> list[Complaint]:
    """Only what the stub did not already have. Where the checker rejects its syntax, it cannot judge that file."""
    complaints: list[Complaint] = []
    for path, text in files.items():
        found = _lint(path, text)
        old = _lint(path, stub[path]) if found and stub and path in stub else []
        if all(each.template == "lint_undefined_name" for each in old):
            complaints += [each for each in found if each.detail not in {name.detail for name in old}]
    return complaints


def _lint(path: str, text: str) -> list[Complaint]:
    checker = language.lint if (language := language_of(path)) else None
    if isinstance(checker, dict):
        return _lint_with_grammar(path, text, checker)
    return _lint_with_pyflakes(path, text) if checker == "pyflakes" else []


def _lint_with_pyflakes(path: str, text: str) -> list[Complaint]:
    from pyflakes import checker, messages

    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    try:
        # Only the compiler finds some errors, such as a `return` outside a function.
        compile(text.encode(), _SOURCE_NAME, "exec", dont_inherit=True)
        found = despite_other_threads(
            lambda: checker.Checker(ast.parse(text.encode(), _SOURCE_NAME), path, withDoctest=False).messages
        )
    except SyntaxError as error:
        return [Complaint("lint_syntax_error", path, error.lineno or 1, error.lineno or 1, error.msg)]
    except (ValueError, RecursionError, MemoryError):
        return []  # a null byte, or nesting too deep to check: the tests will tell
    by_name: dict[str, Complaint] = {}
    for message in sorted(found, key=lambda message: message.lineno):
        if isinstance(message, messages.UndefinedName | messages.UndefinedLocal):
            name = str(message.message_args[0])
            by_name.setdefault(name, Complaint("lint_undefined_name", path, message.lineno, message.lineno, name))
    return list(by_name.values())


def _lint_with_grammar(path: str, text: str, grammar: dict[str, object]) -> list[Complaint]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("syntax_check.py")), json.dumps(grammar)]
    # In its own session, Ctrl-C does not make it look broken.
    done = subprocess.run(command, input=text.encode(), capture_output=True, start_new_session=True, check=False)
    if done.returncode < 0:
        return []  # killed at one of its limits: the compiler will tell
    if done.returncode:
        raise ExerciseError(f"The syntax check failed: {done.stderr.decode().strip().splitlines()[-1]}")
    return [
        Complaint("lint_missing_token" if token else "lint_unparsed", path, first, last, token)
        for first, last, token in json.loads(done.stdout)
    ]
