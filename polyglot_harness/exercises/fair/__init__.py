"""For --fair: show a solver what the tests take for granted, so that it need not guess a name or a type.

Each language that has a module here gives `uses`, the names in a test file, and `outline`, a source's declarations.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import PurePosixPath

from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.fair.declaration import Declaration, OutlineReader
from polyglot_harness.exercises.languages import LANGUAGES, language_named
from polyglot_harness.exercises.roles import is_build_file
from polyglot_harness.records import Files
from polyglot_harness.userfiles import read_text

_WORD = re.compile(r"[\w$]+")
_TEST_FOLDER = "test"  # where Exercism keeps a test framework's own sources


def made_fair(exercise: Exercise) -> Exercise:
    """The exercise with its helper files shown, and the declarations that its tests use and its stub lacks."""
    exercise = replace(exercise, read_only=tuple(dict.fromkeys([*exercise.read_only, *_helper_files(exercise)])))
    lacking = _lacking(exercise)
    return replace(exercise, declarations=tuple((name, _render(found)) for name, found in lacking.items()))


def unshown_names(exercise: Exercise) -> list[str]:
    """What the tests use from the reference or a helper file, and a solver never sees in an ordinary run."""
    shown = set(
        _WORD.findall("\n".join([exercise.instructions(), *exercise.stub().values(), *exercise.context().values()]))
    )
    if not (reader := _reader(exercise)):
        return []
    used = _used(exercise, reader)
    helpers = _outlines(reader, _sources(exercise, _helper_files(exercise)), used)
    found = [each for outline in (helpers | _lacking(exercise)).values() for each in _flattened(outline)]
    return sorted({word for each in found if each.name in used for word in _WORD.findall(each.name)} - shown)


def _reader(exercise: Exercise) -> OutlineReader | None:
    module = f"{__package__}.{exercise.language}"
    return import_module(module) if exercise.language in LANGUAGES and find_spec(module) else None


def _sources(exercise: Exercise, names: Iterable[str]) -> Files:
    suffixes = language_named(exercise.language).suffixes
    return {name: read_text(exercise.path / name) for name in names if name.endswith(suffixes)}


def _used(exercise: Exercise, reader: OutlineReader) -> set[str]:
    return {name for text in _sources(exercise, exercise.test_files()).values() for name in reader.uses(text)}


def _outlines(reader: OutlineReader, files: Files, used: set[str]) -> dict[str, list[Declaration]]:
    return {name: list(reader.outline(text, name, used)) for name, text in files.items()}


def _helper_files(exercise: Exercise) -> list[str]:
    """Those that the exercise lists, and other sources that the stub or the tests refer to. Test data is neither."""
    support = exercise.support_files()
    others = [name for name in support if not (is_build_file(name) or name.startswith((".", f"{_TEST_FOLDER}/")))]
    tests = _sources(exercise, exercise.test_files())
    words = set(_WORD.findall("\n".join([*tests.values(), *exercise.stub().values()])))
    reader = _reader(exercise)

    def is_used(name: str, text: str) -> bool:
        declared = [each.name for each in reader.outline(text, name, set()) if each.is_type] if reader else []
        return not words.isdisjoint([PurePosixPath(name).stem, *declared])

    used = {name for name, text in _sources(exercise, others).items() if is_used(name, text)}
    return [name for name in support if name in exercise.helpers or name in used]


def _lacking(exercise: Exercise) -> dict[str, list[Declaration]]:
    """By file of the reference."""
    if not (exercise.examples and (reader := _reader(exercise))):
        return {}
    used = _used(exercise, reader)
    suffixes = language_named(exercise.language).suffixes
    reference = {name: text for name, text in exercise.reference().items() if name.endswith(suffixes)}
    outlines = _outlines(reader, reference, used)
    # A type that the tests never name is needed all the same, if a declaration that they use mentions it.
    mentioned: set[str] = set()
    before = -1
    while len(mentioned) > before:
        before = len(mentioned)
        reached = {name: list(_reached(outline, used, mentioned)) for name, outline in outlines.items()}
        for outline in reached.values():
            mentioned.update(word for each in _flattened(outline) for word in _WORD.findall(each.text))
    stub = _outlines(reader, _sources(exercise, exercise.editable), used)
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
