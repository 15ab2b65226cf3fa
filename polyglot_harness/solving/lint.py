"""Find syntax errors, and undefined names where a checker can, without running anything."""

import ast
import json
import subprocess
import sys
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

from polyglot_harness.errors import ExerciseError
from polyglot_harness.exercises.languages import Grammar, language_of
from polyglot_harness.exercises.python_syntax import despite_other_threads
from polyglot_harness.records import Files

_SOURCE_NAME = "model-written-code"


@dataclass(frozen=True)
class Complaint:
    template: str  # the name of the one that words it
    path: str
    lines: range  # counted from 1
    detail: str = ""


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
    if isinstance(checker, Grammar):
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
        return [Complaint("lint_syntax_error", path, _line(error.lineno or 1), error.msg)]
    except (ValueError, RecursionError, MemoryError):
        return []  # a null byte, or nesting too deep to check: the tests will tell
    by_name: dict[str, Complaint] = {}
    for message in sorted(found, key=lambda message: message.lineno):
        if isinstance(message, messages.UndefinedName | messages.UndefinedLocal):
            name = str(message.message_args[0])
            by_name.setdefault(name, Complaint("lint_undefined_name", path, _line(message.lineno), name))
    return list(by_name.values())


def _lint_with_grammar(path: str, text: str, grammar: Grammar) -> list[Complaint]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("syntax_check.py")), json.dumps(asdict(grammar))]
    # In its own session, Ctrl-C does not make it look broken.
    done = subprocess.run(command, input=text.encode(), capture_output=True, start_new_session=True, check=False)
    if done.returncode < 0:
        return []  # killed at one of its limits: the compiler will tell
    if done.returncode:
        raise ExerciseError(f"The syntax check failed: {done.stderr.decode().strip().splitlines()[-1]}")
    return [
        Complaint("lint_missing_token" if token else "lint_unparsed", path, range(first, last + 1), token)
        for first, last, token in json.loads(done.stdout)
    ]


def _line(number: int) -> range:
    return range(number, number + 1)
