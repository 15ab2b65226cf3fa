"""The table of languages, whose rows are in languages.toml."""

import re
import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath

import msgspec


@dataclass(frozen=True)
class Language:
    name: str  # as in an exercise's id
    title: str  # as people write it
    suffixes: tuple[str, ...] = ()
    nicknames: tuple[str, ...] = ()  # for --languages
    other_tags: tuple[str, ...] = ()  # what else models tag a fence of its code with
    build_files: tuple[str, ...] = ()  # patterns for the names of files that decide how the tests are built and run
    protected: tuple[str, ...] = ()  # patterns for the ends of further paths that test a repository, or control that
    # The arguments of find_errors in solving/syntax_check.py, or the name of a checker in solving/feedback.py.
    lint: dict[str, object] | str | None = None
    new_file: str | None = None  # a pattern for the names of files that a solver may add beside the editable ones
    new_file_template: str | None = None  # the template that tells a model so
    # A pattern and its replacement, which aider's harness applies to the tests before it runs their own command.
    enable_tests: tuple[str, str] | None = None

    def allows_new_file(self, file_name: str) -> bool:
        return bool(self.new_file and re.fullmatch(self.new_file, file_name, re.ASCII))


_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
LANGUAGES = {name: msgspec.convert({"name": name, **row}, Language) for name, row in _TABLE.items()}
_ROWS = LANGUAGES.values()


def language_named(name: str) -> Language:
    """By its name or a nickname. A language that is not in the table has no lint and allows no new files."""
    return next((row for row in _ROWS if name in (row.name, *row.nicknames)), Language(name, name.capitalize()))


def language_of(path: str) -> Language | None:
    """The row that a file's suffix belongs to."""
    return next((row for row in _ROWS if PurePosixPath(path).suffix in row.suffixes), None)


@cache
def fence_tags(path: str) -> frozenset[str]:
    """What models write after the fence that opens this file's code."""
    if row := language_of(path):
        return frozenset([row.name, *row.nicknames, *row.other_tags, *(suffix[1:] for suffix in row.suffixes)])
    from pygments.lexers import get_all_lexers

    file = PurePosixPath(path)
    lexers = get_all_lexers(plugins=False)
    known = (tags for _, tags, patterns, _ in lexers if any(fnmatchcase(file.name, each) for each in patterns))
    return frozenset([file.suffix[1:].lower()]).union(*known)
