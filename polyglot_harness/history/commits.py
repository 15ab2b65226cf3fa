"""Walk a history, and tell the fix from the tests in each change."""

import re
from dataclasses import dataclass
from functools import cached_property

from polyglot_harness.exercises.inline_tests import split_tests
from polyglot_harness.exercises.roles import is_protected
from polyglot_harness.history.repository import Repository

_LONGEST_BRANCH = 20  # commits
_SOURCE, _TESTS = range(2)  # the parts that split_tests gives
_TESTING = re.compile(r"(?i)^(?!.*(config|requirements|pytest\.)).*(test|spec|snap|fixture)")  # of the protected files
_CHANGELOG = re.compile(
    r"(?i)(^|/)(change(s|log)|history|news|release.?notes)(\.(md|rst|txt|adoc))?$"
    r"|(^|/)(\.changeset|changelog(\.d)?|changes|news(fragments)?)/.*\.(md|rst|txt|feature|bugfix)$"
)
# No solver is asked for these, and the reference goes without them: prose, examples, and the settings of other tools.
_NOT_SOURCE = re.compile(
    r"(?i)^(docs?|examples?|website|bench(es|marks?)?|fuzz)/|^\.|/\.[^/]*$|^[^/]*\.(md|rst|txt|adoc)$"
    r"|(^|/)(readme|licen[sc]e|authors|contributing|agents|claude)(\.(md|rst|txt))?$"
)


@dataclass(frozen=True)
class Commit:
    """One change: a commit, or a merge that stands for its whole branch."""

    repository: Repository
    sha: str
    parent: str
    messages_from: tuple[str, ...]  # the commits whose messages describe it, oldest first

    @cached_property
    def changed(self) -> dict[str, str]:
        return self.repository.changed(self.parent, self.sha)

    @cached_property
    def names(self) -> list[str]:
        """Every file, once the change is made."""
        return self.repository.names(self.sha)

    @cached_property
    def messages(self) -> list[str]:
        return self.repository.run("log", "--no-walk=unsorted", "-z", "--format=%B", *self.messages_from).split("\0")

    @cached_property
    def changelogs(self) -> list[str]:
        return [name for name in self.changed if _CHANGELOG.search(name)]

    @cached_property
    def fix(self) -> list[str]:
        """The source files that it changes, adds or deletes."""
        names = [name for name in self.changed if not (is_protected(name) or _NOT_SOURCE.search(name))]
        return [name for name in names if name not in self.changelogs and self._differs(name, _SOURCE)]

    @cached_property
    def tests(self) -> list[str]:
        """The files in which it adds or changes tests, or their data."""
        names = [name for name, status in self.changed.items() if status != "D"]
        return [
            name for name in names if (_TESTING.search(name) if is_protected(name) else self._differs(name, _TESTS))
        ]

    def before(self, name: str) -> str:
        return self.repository.text(self.parent, name)

    def after(self, name: str) -> str:
        return self.repository.text(self.sha, name)

    def diff(self, names: list[str]) -> str:
        return self.repository.diff(self.parent, self.sha, names)

    def _differs(self, name: str, part: int) -> bool:
        if not name.endswith(".rs"):  # only Rust keeps tests inside its source files
            return part == _SOURCE
        before, after = (split_tests(name, text)[part].split() for text in (self.before(name), self.after(name)))
        return before != after


def last_commits(repository: Repository, head: str, count: int) -> list[Commit]:
    """Newest first. A merged branch is one change if none of its commits holds both a fix and its tests."""
    listed = repository.commits("--min-parents=1", "--no-merges", f"--max-count={count}", head)
    commits = {sha: Commit(repository, sha, parent, (sha,)) for sha, parent in listed}
    # Oldest first, so that a small branch is settled before a long-lived one that it went into.
    for merge, trunk, tip, *_ in reversed(repository.commits("--merges", f"--max-count={count}", head)):
        found = repository.commits("--no-merges", f"--max-count={_LONGEST_BRANCH + 1}", f"{trunk}..{tip}")
        branch = [sha for sha, *_ in reversed(found)]
        if 1 < len(branch) <= _LONGEST_BRANCH and all(sha in commits and commits[sha].sha == sha for sha in branch):
            whole = Commit(repository, merge, trunk, (*branch, merge))
            if whole.fix and whole.tests and not any(commits[sha].fix and commits[sha].tests for sha in branch):
                commits.update(dict.fromkeys(branch, whole))
    return list(dict.fromkeys(commits.values()))
