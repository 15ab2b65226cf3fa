"""Make test output the same on every run, and short enough to send to a model."""

import re
import runpy
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.languages import language_named
from polyglot_harness.exercises.repository_task import RepositoryTask
from polyglot_harness.records import Failure, Verdict
from polyglot_harness.runs.excerpt import failing_lines
from polyglot_harness.userfiles import cache_dir

HEAD_CHARACTERS, TAIL_CHARACTERS = 18_000, 6_000
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_MARGIN = re.compile(r"^(?>(?:E |[\s>])*)(?:\d+ *[|:])?\s*")
# Nine digits and more, so that 32-bit values in a test's data stay as they are.
_ADDRESS = re.compile(r"\b0x(?:0000)?[0-9a-f]{9,12}\b")


def worded(prompts: Mapping[str, str], exercise: Exercise, name: str, **values: object) -> str:
    """One of the judge's templates, filled in. A judge that was given no prompts uses the default ones."""
    template = (prompts if name in prompts else _default_prompts())[name].strip("\n")
    language = language_named(exercise.language).title
    return template.format(file_list=", ".join(exercise.editable), language=language, fence="```", **values)


@cache
def _default_prompts() -> Mapping[str, str]:
    return runpy.run_path(str(Path(__file__).parents[2] / "prompts.py"))


def cleaned(text: str, work: Path, scratch: Path, noise: Iterable[tuple[str, str]] = ()) -> str:
    """Paths in the exercise become relative. Those of the scratch and cache directories get fixed names."""
    text = text.replace(f"{work}/", "").replace(str(work), ".").replace(str(scratch), "<tmp>")
    text = re.sub(rf"{re.escape(str(cache_dir()))}/([\w-]+)-[0-9a-f]{{16}}", r"<\1>", text)
    for pattern, replacement in noise:
        text = re.sub(pattern, replacement, text)
    return _ADDRESS.sub("0x...", _TERMINAL_CODE.sub("", text)).strip()


def without_hidden_tests(text: str, exercise: Exercise) -> str:
    """Runners quote the source of a failed test, behind a margin, and a repository's new tests must stay unseen."""
    if not isinstance(exercise, RepositoryTask):
        return text
    sources = [exercise.content(name).decode(errors="replace") for name in exercise.test_files() if exercise.has(name)]
    hidden = {line.strip() for each in (*sources, *exercise.inline_tests().values()) for line in each.splitlines()}
    hidden.discard("")
    return "\n".join(line for line in text.split("\n") if _MARGIN.sub("", line).rstrip() not in hidden)


def one_line(text: str) -> str:
    return " ".join(text.split())[:600]


def cut(text: str, mark: str, keep_end: bool = True) -> str:
    """The start, which has the first errors, and the end, which has the summary; in whole lines where possible."""
    if len(text) <= HEAD_CHARACTERS + TAIL_CHARACTERS:
        return text
    head, tail = text[:HEAD_CHARACTERS], text[-TAIL_CHARACTERS:]
    if "\n" in head[-1000:]:
        head = head.rpartition("\n")[0]
    if "\n" in tail[:1000]:
        tail = tail.partition("\n")[2]
    return f"{head}\n{mark}\n{tail}" if keep_end else f"{head}\n{mark}"


def cause(verdict: Verdict) -> str:
    """Why a try failed, in one line. Empty for a pass."""
    if verdict.failure in (None, Failure.TIMED_OUT):  # the judge's last line says that time ran out
        return "" if verdict.passed else verdict.output.rpartition("\n")[2]
    names = [*verdict.failed_tests[:5], *[f"{len(verdict.failed_tests) - 5} more"] * (len(verdict.failed_tests) > 5)]
    return (failing_lines(verdict.output) or "It printed nothing.") + (f" (in {', '.join(names)})" if names else "")
