"""The set's own copy of a repository. The user's is only ever fetched from."""

import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from polyglot_harness.credentials import without_userinfo
from polyglot_harness.errors import BadInput, RunStopped, last_line
from polyglot_harness.userfiles import user_path

_URL = re.compile(r"[a-z+]+://|[\w.-]+@[\w.-]+:")
# A hook or a CI job may have set these, and they would point git at the user's own repository.
_ELSEWHERE = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|\w*OBJECT_DIRECTOR\w+)")
# The user's settings would change what git prints. Only a fetch needs them, for credentials and proxies.
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_LITERAL_PATHSPECS": "1"}


def _git(*words: str | Path, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[bytes]:
    inherited = {name: value for name, value in os.environ.items() if not _ELSEWHERE.fullmatch(name)}
    environment = {**inherited, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(env or {})}
    try:
        return subprocess.run(["git", *words], env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise BadInput("--from-git needs git, which is not installed.") from None


def _cause(done: subprocess.CompletedProcess[bytes]) -> str:
    said = done.stderr.decode(errors="replace")
    return without_userinfo(match[1] if (match := re.search(r"fatal: (.*)", said)) else last_line(said)).rstrip(".")


def checked_source(address: str) -> str:
    """What to fetch from: a URL, or the absolute path of a clone that has its whole history."""
    if _URL.match(address):
        return address
    path = user_path(address).resolve()
    done = _git("-C", path, "rev-parse", "--is-shallow-repository", "--show-prefix")
    if done.returncode:
        raise BadInput(f"--from-git cannot read {address}: {_cause(done)}.")
    is_shallow, _, inner_folder = done.stdout.decode(errors="replace").strip().partition("\n")
    if inner_folder:
        raise BadInput(f"{path} is a folder inside a repository. Give --from-git the top of that repository.")
    if is_shallow == "true":
        raise BadInput(f"{path} is a shallow clone, so it lacks the history. Run `git fetch --unshallow` there.")
    if _git("-C", path, "config", "--get-regexp", r"remote\..*\.promisor").stdout:
        raise BadInput(f"{path} is a partial clone, so it lacks older files. Give --from-git its URL instead.")
    if _git("-C", path, "rev-parse", "--verify", "HEAD").returncode:
        raise BadInput(f"{path} has no commits.")
    return str(path)


@dataclass(frozen=True)
class Repository:
    path: Path  # bare

    def fetch(self, source: str) -> str:
        """Add the history of the source's HEAD, with its tags, and return that commit."""
        self.run("init", "--quiet", "--bare", "--template=")
        options = ("--quiet", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules", "--update-head-ok")
        done = _git("--git-dir", self.path, "fetch", *options, "--", source, "+HEAD:refs/heads/newest")
        if done.returncode or b"shallow" in done.stderr:
            raise BadInput(f"--from-git cannot fetch {without_userinfo(source)}: {_cause(done)}.")
        head = self.run("rev-parse", "refs/heads/newest").strip()
        self.run("update-ref", f"refs/heads/{head[:12]}-and-before", head)  # tasks outlive a history that is rewritten
        return head

    def run(self, *words: str, may_fail: bool = False) -> str:
        done = _git("--git-dir", self.path, *words, env=_NO_SETTINGS)
        if done.returncode and not may_fail:
            raise RunStopped(f"git {words[0]} failed in {self.path}: {_cause(done)}.")
        return done.stdout.decode(errors="replace").replace("\r\n", "\n")

    def commits(self, *words: str) -> list[list[str]]:
        """Each commit that `git rev-list` finds, followed by its parents."""
        return [line.split() for line in self.run("rev-list", "--parents", *words).splitlines()]

    def names(self, commit: str) -> list[str]:
        return self.run("ls-tree", "-r", "-z", "--name-only", commit).split("\0")[:-1]

    def text(self, commit: str, name: str) -> str:
        """Empty if there is no such file."""
        return self.run("cat-file", "blob", f"{commit}:{name}", may_fail=True).removeprefix("\ufeff")

    def changed(self, parent: str, commit: str) -> dict[str, str]:
        """By path, git's letter for what happened to it: A if it was added, D if it was deleted."""
        fields = self.run("diff", "--no-renames", "--name-status", "-z", parent, commit).split("\0")[:-1]
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def diff(self, parent: str, commit: str, names: Collection[str]) -> str:
        return self.run("diff", "--no-renames", parent, commit, "--", *names) if names else ""

    def mentions(self, commit: str, words: Collection[str], names: Collection[str] = ()) -> set[tuple[str, str]]:
        """Each file of the commit, or each of the named ones, with each of these words that it holds."""
        patterns = [f"-e{word}" for word in words if word]
        found = self.run("grep", "-IFowz", *patterns, commit, "--", *names, may_fail=True) if patterns else ""
        return set(re.findall(rf"(?m)^{commit}:(.*)\0(.*)", found))
