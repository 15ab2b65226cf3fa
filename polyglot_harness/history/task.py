"""Describe one change as a task, from its files alone."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from enum import StrEnum
from pathlib import PurePosixPath
from typing import Any

from polyglot_harness.exercises.languages import LANGUAGES, language_of
from polyglot_harness.exercises.roles import is_protected
from polyglot_harness.history.commits import Commit
from polyglot_harness.history.ecosystems import ECOSYSTEMS
from polyglot_harness.settings import DeclaredToolchain

FORMAT = 1
_MOST_FILES, _MOST_BYTES = 30, 200_000  # of a fix
_NEAR_TESTS = 4  # files that a try runs besides those that the commit touched
_MOST_SEARCHED = 200  # test files, and names to look for in them
_NOT_TEXT = re.compile(r"(?m)^(Binary files |(index \S+|\w+ (file )?mode) 1[26]0000$)|^[-+ ].*\ufffd")
_TOP_LEVEL_NAME = re.compile(
    r"(?m)^(?:export |default |async |pub )*(?:def|class|function|func(?: \(.*?\))?|type|const) ([A-Za-z]\w{2,})"
)


class Reason(StrEnum):
    """Why a change is dropped. A set stores the names."""

    NO_SOURCE = "no source file changes"
    NO_TESTS = "no test changes"
    TOO_LARGE = "the fix is too large, or is not text"
    UNKNOWN_BUILD = "the build is unknown"
    NOT_INSTALLED = "the dependencies cannot be installed"
    FAILS_AFTER = "the fix makes no failing test pass"
    PASSES_BEFORE = "the tests pass without the fix"
    NOT_THE_TREE = "the tests never run the files of the fix"
    FLAKY = "the tests pass only sometimes"


class Dropped(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


def describe(commit: Commit, declared: Mapping[str, DeclaredToolchain]) -> dict[str, Any]:
    """What its task.toml says, as far as that is known with no test run. Raises Dropped."""
    if not (commit.fix and commit.tests):
        raise Dropped(Reason.NO_TESTS if commit.fix else Reason.NO_SOURCE)
    if len(commit.fix) > _MOST_FILES or len(diff := commit.diff(commit.fix)) > _MOST_BYTES or _NOT_TEXT.search(diff):
        raise Dropped(Reason.TOO_LARGE)
    language = next((row.name for row in map(language_of, commit.tests + commit.fix) if row), "")
    ecosystem = ECOSYSTEMS.get(language)
    if language not in declared:
        language = next((name for name in declared if not (ecosystem and name in LANGUAGES)), language)
        ecosystem = ECOSYSTEMS.get(language)
    suffixes = "|".join(re.escape(PurePosixPath(name).suffix) for name in commit.tests)
    tests = _tests_to_run(commit, re.compile(ecosystem.test_file if ecosystem else f"({suffixes})$"))
    if not (tests and (ecosystem or language in declared)):
        raise Dropped(Reason.UNKNOWN_BUILD, f"{commit.tests[0]} is not for pytest, go test, jest, vitest or cargo")
    try:
        toolchain = ecosystem.toolchain(commit, tests[0]) if ecosystem and language not in declared else {}
    except (ValueError, TypeError, AttributeError) as error:  # a manifest in a history may hold anything
        raise Dropped(Reason.UNKNOWN_BUILD, str(error)) from None
    return {
        "format": FORMAT,
        "language": language,
        "repository": f"../{commit.repository.path.name}",
        "parent": commit.parent,
        "commit": commit.sha,
        "edit": [name for name in commit.fix if commit.changed[name] != "A"],
        "create": [name for name in commit.fix if commit.changed[name] == "A"],
        "tests": tests,
        "thin": False,
        "toolchain": toolchain or {key: value for key, value in asdict(declared[language]).items() if value},
    }


def folder_name(commit: Commit) -> str:
    words = re.findall("[a-z0-9]+", commit.repository.run("log", "-1", "--format=%s", commit.messages_from[0]).lower())
    return "-".join([commit.sha[:7], *words[:6]])[:60]


def _tests_to_run(commit: Commit, test_file: re.Pattern[str]) -> list[str]:
    """Those that the commit touched, and the few others that have most to do with the files of its fix."""
    touched = list(filter(test_file.search, commit.tests))
    others = [name for name in commit.names if test_file.search(name) and is_protected(name)]
    folders = tuple(name[: name.rfind("/") + 1] for name in commit.fix + commit.tests)
    others = sorted(set(others) - set(touched), key=lambda name: (not name.startswith(folders), name))[:_MOST_SEARCHED]
    modules = {PurePosixPath(name).stem.strip("_") for name in commit.fix} - {"init", "index", "lib", "main", "mod"}
    # A snapshot or a file of data is often named after the test that reads it.
    modules |= {PurePosixPath(name).name.partition(".")[0] for name in commit.tests if name not in touched}
    names = [*modules, *(found for name in commit.fix for found in _TOP_LEVEL_NAME.findall(commit.before(name)))]
    mentions = commit.repository.mentions(commit.sha, names[:_MOST_SEARCHED], others) if others else set()
    scores = Counter(name for name, _ in sorted(mentions))
    for name in others:
        if re.sub(r"^test_|[._](test|spec)$", "", PurePosixPath(name).stem) in modules:
            scores[name] += _MOST_SEARCHED
    return touched + [name for name, _ in scores.most_common(_NEAR_TESTS)]
