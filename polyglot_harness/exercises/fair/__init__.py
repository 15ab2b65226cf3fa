"""Under fair rules, show a solver what the tests take for granted, so that it need not guess a name or a type.

Names are matched, and types are not resolved, so a declaration may be shown that the tests do not need.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.fair import python, syntax
from polyglot_harness.exercises.fair.syntax import Declaration
from polyglot_harness.exercises.languages import language_named
from polyglot_harness.exercises.repository_task import RepositoryTask
from polyglot_harness.exercises.roles import is_build_file
from polyglot_harness.records import Change

_OUTLINES = {**syntax.OUTLINES, "python": python.outline}
_WORD = re.compile(r"[\w$]+")
_TEST_FOLDER = "test"  # where Exercism keeps a test framework's own sources


def made_fair(exercise: Exercise) -> Exercise:
    """The exercise with its helper files shown, and the declarations that its tests use and its stub lacks."""
    if exercise.repository:
        return exercise  # its instructions hold the declarations, where a person can edit them
    sources = _Sources(exercise)
    read_only = tuple(dict.fromkeys([*exercise.read_only, *sources.helper_files()]))
    lacking = tuple((name, _render(found)) for name, found in sources.lacking().items())
    return replace(exercise, read_only=read_only, declarations=lacking)


def declarations(exercise: Exercise) -> dict[str, str]:
    """By file: what the tests use, the reference declares and the stub lacks."""
    return {name: _render(found) for name, found in _Sources(exercise).lacking().items()}


def unshown_names(exercise: Exercise) -> list[str]:
    """What the tests use from the reference or a helper file, and a solver sees only under fair rules."""
    shown = "\n".join([exercise.instructions(), *exercise.stub().values(), *exercise.context().values()])
    sources = _Sources(exercise)
    outlines = sources.outlines(sources.read(sources.helper_files())) | sources.lacking()
    names = [each.name for outline in outlines.values() for each in _flattened(outline) if each.name in sources.used]
    words = sorted({*_WORD.findall(" ".join(names))} - {*_WORD.findall(shown)})
    return [word for word in words if not (isinstance(exercise, RepositoryTask) and exercise.parent_mentions(word))]


class _Sources:
    """An exercise's files in its own language, and the names that its tests use."""

    def __init__(self, exercise: Exercise) -> None:
        self.exercise, language = exercise, exercise.language
        self.suffixes, self.outline = language_named(language).suffixes, _OUTLINES.get(language)
        self.tests = self.read(exercise.test_files())
        if isinstance(exercise, RepositoryTask):
            self.tests |= exercise.inline_tests()
        self.used: set[str] = set()
        for text in self.tests.values() if self.outline else ():
            self.used.update(python.uses(text) if language == "python" else syntax.uses(language, text))

    def read(self, names: Iterable[str]) -> dict[str, str]:
        """A file that is not text cannot be shown, and is no reason to refuse the task."""
        files = {}
        for name in (name for name in names if name.endswith(self.suffixes)):
            with suppress(BadInput):
                files[name] = self.exercise.text(name)
        return files

    def outlines(self, files: Change) -> dict[str, list[Declaration]]:
        sources = {name: text for name, text in files.items() if text and name.endswith(self.suffixes)}
        return {n: list(self.outline(text, n, self.used)) for n, text in sources.items()} if self.outline else {}

    def helper_files(self) -> list[str]:
        """Those that the exercise lists, and other sources that the stub or the tests refer to by name or by a type."""
        support = [] if self.exercise.repository else self.exercise.support_files()
        others = self.read(n for n in support if not (is_build_file(n) or n.startswith((".", f"{_TEST_FOLDER}/"))))
        words = set(_WORD.findall("\n".join([*self.tests.values(), *self.exercise.stub().values()])))
        used = {name for name in others if PurePosixPath(name).stem in words}
        used |= {n for n, found in self.outlines(others).items() if any(d.is_type and d.name in words for d in found)}
        return [name for name in support if name in self.exercise.helpers or name in used]

    def lacking(self) -> dict[str, list[Declaration]]:
        """By file of the reference."""
        try:
            outlines = self.outlines(self.exercise.reference())
        except BadInput:  # it has none, or a faulty one, which the judge will name
            return {}
        # A type that the tests never name is needed all the same, if a declaration that they use mentions it.
        mentioned: set[str] = set()
        before = -1
        while len(mentioned) > before:
            before = len(mentioned)
            reached = {name: list(_reached(outline, self.used, mentioned)) for name, outline in outlines.items()}
            for outline in reached.values():
                mentioned.update(word for each in _flattened(outline) for word in _WORD.findall(each.text))
        stub = self.outlines(self.exercise.stub())
        lacking = {name: list(_missing(outline, stub.get(name, []))) for name, outline in reached.items()}
        return {name: found for name, found in lacking.items() if not all(each.incidental for each in found)}


def _reached(outline: Sequence[Declaration], used: set[str], mentioned: set[str]) -> Iterator[Declaration]:
    for each in outline:
        is_wanted = not each.name or each.name in used or (each.is_type and each.name.rstrip("(") in mentioned)
        if is_wanted and (not each.owner or each.owner in used or each.owner.rstrip("(") in mentioned):
            members = tuple(_reached(each.members, used, mentioned))
            if not each.is_group or not all(member.incidental for member in members):
                yield replace(each, members=members)


def _missing(outline: Sequence[Declaration], present: Sequence[Declaration]) -> Iterator[Declaration]:
    members_of: dict[str, list[Declaration]] = {}
    for each in present:
        members_of.setdefault(each.signature, []).extend(each.members)
    for each in outline:
        if each.signature not in members_of:
            yield each
        elif not all(member.incidental for member in _missing(each.members, members_of[each.signature])):
            yield replace(each, members=tuple(_missing(each.members, members_of[each.signature])))


def _flattened(outline: Iterable[Declaration]) -> Iterator[Declaration]:
    for each in outline:
        yield each
        yield from _flattened(each.members)


def _render(outline: Iterable[Declaration], depth: int = 0) -> str:
    lines = []
    for each in outline:
        lines += ["    " * depth + line + "\n" for line in each.text.split("\n")]
        lines += [_render(each.members, depth + 1), "    " * depth + each.end + "\n" if each.end else ""]
    return "".join(lines)
