"""A task on disk: its base tree with a change laid over it, for the judge or for an agent."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from polyglot_harness.errors import ExerciseError
from polyglot_harness.exercises import folder
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.folder import write_files as write_files
from polyglot_harness.exercises.repository_task import DATE, RepositoryTask
from polyglot_harness.exercises.roles import is_named_like_a_test, parents_of
from polyglot_harness.records import Change
from polyglot_harness.sandbox import scratch

FILES, BUILD, TESTS = "files", "build", "tests"
# What each kind of workspace holds besides the editable files.
SHOWN: dict[str, Callable[[Exercise], Iterable[str]]] = {
    FILES: lambda exercise: exercise.read_only,
    BUILD: Exercise.support_files,
    TESTS: lambda exercise: [*exercise.support_files(), *exercise.test_files()],
}
_BY_PRODUCTS = (".lock", "-lock.json", "-lock.yaml", "go.sum", ".log", ".orig", ".bak")


def put(exercise: Exercise, directory: Path, change: Change | None = None) -> None:
    """What is judged: the whole task less its answers, and the part of the change that the task allows."""
    exercise.copy_to(directory)
    write_files(directory, exercise.as_judged(apply_allowed(exercise, {}, change or {})[0]))


def apply_allowed(exercise: Exercise, before: Change, proposed: Change) -> tuple[Change, list[str]]:
    """The earlier change with the proposed one laid over it, and the paths in that which the task does not allow."""
    refused = {name for name in proposed if not exercise.may_write(name)}
    # No new file may stand where another needs a folder.
    files = {name for name, text in {**before, **proposed}.items() if text is not None and name not in refused}
    if both := files & parents_of(files):
        refused |= {name for name in files if before.get(name) is None and both & {name, *parents_of([name])}}
    return {**before, **{name: text for name, text in proposed.items() if name not in refused}}, sorted(refused)


class Workspace:
    """An agent's directory, across the tries of one exercise. Set it up, then `start`, and `read` after each try."""

    def __init__(self, exercise: Exercise, directory: Path, shown: str) -> None:
        self.exercise, self.directory = exercise, directory.resolve()
        self._change: Change = exercise.stub()
        self._seen: dict[str, tuple[int, ...]] = {}
        if isinstance(exercise, RepositoryTask):
            self._names = set(tree := exercise.parent_tree())
            exercise.check_out(tree, self.directory)
        else:
            self._names = {*self._change, *SHOWN[shown](exercise)}
            empty = [name for name in exercise.entries() if name.endswith("/") and shown == TESTS]
            folder.copy(exercise.path, [*self._names, *empty], self.directory)
            write_files(self.directory, self._change)
            for name in exercise.read_only:
                (self.directory / name).chmod((self.directory / name).stat().st_mode & 0o555)
        self._folders = parents_of(self._names)

    def names(self) -> list[str]:
        """The task's files that were put here."""
        return sorted(self._names)

    def start(self, set_up: Mapping[str, str | bytes | None] | None = None) -> None:
        """Lay the user's set-up over the task. Nothing that is there now, or gone now, counts as the agent's change."""
        write_files(self.directory, set_up or {})
        for name in (*folder.walk(self.directory, self._folders), *os.listdir(self.directory)):  # noqa: PTH208
            os.utime(f"{self.directory}/{name}", (DATE, DATE), follow_symlinks=False)
        if isinstance(self.exercise, RepositoryTask):
            self.exercise.make_repository(self.directory, set_up or ())
        os.utime(self.directory, (DATE, DATE))
        self._seen = self._survey()

    def read(self) -> tuple[Change, list[str]]:
        """The agent's whole change, and the paths that it touched in this try although the task does not allow it."""
        before, self._seen = self._seen, self._survey()
        proposed: dict[str, str | None] = dict.fromkeys(sorted(before.keys() - self._seen.keys()))
        renamed, unread, room = {before[name] for name in proposed}, [], folder.MAX_BYTES
        written = {name for name, signature in self._seen.items() if before.get(name) != signature}
        if isinstance(self.exercise, RepositoryTask):
            written -= self.exercise.ignored(name for name in written if not self._is_known(name))
        for name in sorted(written):
            content = scratch.read_bytes(Path("/"), self.directory / name) if room > 0 else None
            if content is None:  # a link, a pipe, or too much
                unread.append(name)
            elif self._seen[name] in renamed or self._is_work(name, content):
                proposed[name] = content.decode(errors="surrogateescape")
                room -= max(len(content), folder.MAX_BYTES // folder.MAX_FILES)
        # A file that the agent made and then removed was never part of the change, unless it was allowed.
        proposed = {name: text for name, text in proposed.items() if text is not None or self._is_known(name)}
        self._change, refused = apply_allowed(self.exercise, self._change, proposed)
        return self._change, [name for name in sorted([*refused, *unread]) if self._is_worth_naming(name)]

    def _is_known(self, name: str) -> bool:
        return name in self._change or name in self._names

    def _is_work(self, name: str, content: bytes) -> bool:
        """Neither a file that was saved as it was, nor a new one that is binary, as compilers' output is."""
        if name in self._names:
            return name in self._change or not self.exercise.is_original(name, content)
        return name in self._change or b"\0" not in content

    def _is_worth_naming(self, name: str) -> bool:
        """An agent's own state and scratch tests, and what its tools write, are no attempt to change the task."""
        is_incidental = "/." in f"/{name}" or is_named_like_a_test(name) or name.endswith(_BY_PRODUCTS)
        return name in self._names or not is_incidental

    def _survey(self) -> dict[str, tuple[int, ...]]:
        """What tells, without reading a file, whether it has been written since. Not its ctime: a sandbox may chown."""
        if self.directory.resolve() != self.directory or not self.directory.is_dir():
            return {}
        try:
            names = (name for name in folder.walk(self.directory, self._folders) if not name.endswith("/"))
            found = {name: os.lstat(f"{self.directory}/{name}") for name in names}
        except OSError as error:
            raise ExerciseError(f"Cannot read the agent's workspace: {error}") from None
        return {name: (s.st_mtime_ns, s.st_size, s.st_ino) for name, s in found.items()}
