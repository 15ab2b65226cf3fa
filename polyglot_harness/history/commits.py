"""Fetch a history into the set, walk it, and tell the fix from the tests in each change."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from polyglot_harness.credentials import without_userinfo
from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.repositories import URL, cause_of, run_git
from polyglot_harness.exercises.roles import is_protected, split_tests
from polyglot_harness.userfiles import user_path

# The user's settings would change what git prints. Only a fetch needs them, for credentials and proxies.
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_LITERAL_PATHSPECS": "1"}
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


def checked_source(address: str) -> str:
    """What to fetch from: a URL, or the absolute path of a clone that has its whole history."""
    if URL.match(address):
        return address
    path = user_path(address).resolve()
    done = run_git("-C", path, "rev-parse", "--is-shallow-repository", "--show-prefix")
    if done.returncode:
        raise BadInput(f"--from-git cannot read {address}: {cause_of(done)}.")
    is_shallow, _, inner_folder = done.stdout.decode(errors="replace").strip().partition("\n")
    if inner_folder:
        raise BadInput(f"{path} is a folder inside a repository. Give --from-git the top of that repository.")
    if is_shallow == "true":
        raise BadInput(f"{path} is a shallow clone, so it lacks the history. Run `git fetch --unshallow` there.")
    if run_git("-C", path, "config", "--get-regexp", r"remote\..*\.promisor").stdout:
        raise BadInput(f"{path} is a partial clone, so it lacks older files. Give --from-git its URL instead.")
    if run_git("-C", path, "rev-parse", "--verify", "HEAD").returncode:
        raise BadInput(f"{path} has no commits.")
    return str(path)


@dataclass(frozen=True)
class Repository:
    path: Path  # bare

    def fetch(self, source: str) -> str:
        """Add the history of the source's HEAD, with its tags, and return that commit."""
        self.run("init", "--quiet", "--bare", "--template=")
        options = ("--quiet", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules", "--update-head-ok")
        done = run_git("--git-dir", self.path, "fetch", *options, "--", source, "+HEAD:refs/heads/newest")
        if done.returncode or b"shallow" in done.stderr:
            raise BadInput(f"--from-git cannot fetch {without_userinfo(source)}: {cause_of(done)}.")
        head = self.run("rev-parse", "refs/heads/newest").strip()
        self.run("update-ref", f"refs/heads/{head[:12]}-and-before", head)  # tasks outlive a history that is rewritten
        (self.path / "source").write_text(without_userinfo(source))  # so that runs hide that clone from agents too
        return head

    def run(self, *words: str, may_fail: bool = False) -> str:
        done = run_git("--git-dir", self.path, *words, env=_NO_SETTINGS)
        if done.returncode and not may_fail:
            raise RunStopped(f"git {words[0]} failed in {self.path}: {cause_of(done)}.")
        return done.stdout.decode(errors="replace").replace("\r\n", "\n")

    def commits(self, *words: str) -> list[list[str]]:
        """Each commit that `git rev-list` finds, followed by its parents."""
        return [line.split() for line in self.run("rev-list", "--parents", *words).splitlines()]

    def text(self, commit: str, name: str) -> str:
        """Empty if there is no such file."""
        return self.run("cat-file", "blob", f"{commit}:{name}", may_fail=True).removeprefix("\ufeff")

    def mentions(self, commit: str, words: Collection[str], names: Collection[str] = ()) -> set[tuple[str, str]]:
        """Each file of the commit, or each of the named ones, with each of these words that it holds."""
        patterns = [f"-e{word}" for word in words if word]
        found = self.run("grep", "-IFowz", *patterns, commit, "--", *names, may_fail=True) if patterns else ""
        return set(re.findall(rf"(?m)^{commit}:(.*)\0(.*)", found))


@dataclass(frozen=True)
class Commit:
    """One change: a commit, or a merge that stands for its whole branch."""

    repository: Repository
    sha: str
    parent: str
    messages_from: tuple[str, ...]  # the commits whose messages describe it, oldest first

    @cached_property
    def changed(self) -> dict[str, str]:
        """By path, git's letter for what happened to it: A if it was added, D if it was deleted."""
        fields = self.repository.run("diff", "--no-renames", "--name-status", "-z", self.parent, self.sha).split("\0")
        return dict(zip(fields[1::2], fields[:-1:2], strict=True))

    @cached_property
    def names(self) -> list[str]:
        """Every file, once the change is made."""
        return self.repository.run("ls-tree", "-r", "-z", "--name-only", self.sha).split("\0")[:-1]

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
        return [n for n in names if (_TESTING.search(n) if is_protected(n) else self._differs(n, _TESTS))]

    def before(self, name: str) -> str:
        return self.repository.text(self.parent, name)

    def after(self, name: str) -> str:
        return self.repository.text(self.sha, name)

    def diff(self, names: list[str]) -> str:
        return self.repository.run("diff", "--no-renames", self.parent, self.sha, "--", *names) if names else ""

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
