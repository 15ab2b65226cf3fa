"""Do exercises on a Ray cluster.

Each node has one Node actor, so its exercises share test slots and one import of litellm, as on a single machine.
The thread that gave a node an exercise keeps asking for news, and saves each paid reply as it comes.
"""

import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from polyglot_harness import __version__
from polyglot_harness.control import Control, Limits
from polyglot_harness.errors import BadInput, HarnessError, Interrupted, RunStopped, last_line
from polyglot_harness.exercises.folder import entries
from polyglot_harness.records import LeftOut, Result
from polyglot_harness.runs import rundir
from polyglot_harness.runs.planning import Assignment, RunExercise
from polyglot_harness.runs.tries import fresh_folder
from polyglot_harness.sandbox import Sandbox, available_cpus, detect, scratch

try:
    import ray
except ImportError:
    raise BadInput("--ray needs the extra `ray`. Install it with: uv sync --extra ray") from None

GetReady = Callable[[Sequence[Assignment], Control, Sandbox], tuple[dict[str, str], str]]
Pack = dict[str, tuple[bytes, int] | None]  # by path: a file's content and mode, or None for a folder
_NEWS_SECONDS = 0.5
_GRACE_SECONDS = 4  # after Ctrl-C, for a node to send the replies that it paid for


class Node:
    """Uses its own machine's keys, so that none travels through Ray. The driver's paths lie below a root of its own."""

    def __init__(self, limits: Limits, test_slots: int | None, hidden: list[Path], run_exercise: RunExercise) -> None:
        self._notices: list[str] = []
        self._control = Control(replace(limits, test_slots=test_slots or available_cpus()), self._notices.append)
        self._hidden, self._run_exercise, self._reported = hidden, run_exercise, 0.0
        self._stack, self._lock, self._pool = ExitStack(), threading.Lock(), ThreadPoolExecutor(limits.threads)
        self._root = self._stack.enter_context(scratch.temporary())
        self._under_way: dict[Path, Future[Result | LeftOut]] = {}

    def prove(self, get_ready: GetReady, assignments: list[Assignment], packs: dict[Path, Any]) -> tuple[Any, str]:
        self._sandbox = detect(self._hidden)
        versions, kind = get_ready([self._local(each, packs) for each in assignments], self._control, self._sandbox)
        return versions | {"polyglot-harness": __version__}, kind

    def start(self, assignment: Assignment, packs: dict[Path, Any], saved: Pack) -> Path:
        one = self._local(assignment, packs)
        _unpack(saved, folder := rundir.exercise_folder(one.run_dir, one.exercise.id))
        self._under_way[folder] = self._pool.submit(self._run_exercise, one, self._control, self._sandbox)
        return folder

    def news(self, folder: Path, known: int, reason: RunStopped | None) -> tuple[bytes, float, list[str], Any, Pack]:
        """The calls after the `known` bytes, what the node has spent and said since, and at last the outcome."""
        if isinstance(reason, Interrupted):
            self._control.interrupt()
        elif reason:
            self._control.stop(reason)
        done, calls = wait([self._under_way[folder]], _NEWS_SECONDS).done, b""
        with suppress(FileNotFoundError), (folder / rundir.CALLS).open("rb") as file:
            file.seek(known)
            calls = file.read()
        with self._lock:
            earlier, self._reported = self._reported, self._control.spent
            news = calls, self._reported - earlier, [self._notices.pop(0) for _ in range(len(self._notices))]
        if not done:
            return *news, None, {}
        (folder / rundir.CALLS).unlink(missing_ok=True)
        future, pack = self._under_way.pop(folder), _pack(folder)
        shutil.rmtree(folder, ignore_errors=True)
        return *news, future.exception() or future.result(), pack

    def close(self) -> None:
        self._stack.close()

    def _local(self, assignment: Assignment, packs: dict[Path, Any]) -> Assignment:
        def moved(path: Path) -> Path:
            local = self._root / os.path.abspath(path).lstrip("/")  # noqa: PTH100 (links here are not the driver's)
            with self._lock:
                if path in packs and not local.exists():
                    _unpack(ray.get(packs[path]), local)
            return local

        exercise, source = assignment.exercise, assignment.exercise.repository
        exercise = replace(exercise, path=moved(exercise.path), repository=source and moved(source))
        return assignment._replace(exercise=exercise, run_dir=moved(assignment.run_dir))


class Cluster:
    def __init__(self, control: Control, cpus: dict[Any, float]) -> None:
        self._control, self._cpus, self._lock = control, cpus, threading.Lock()
        self._busy = dict.fromkeys(cpus, 0)
        self._packs: dict[Path, Any] = {}

    def get_ready(self, get_ready: GetReady, assignments: Sequence[Assignment]) -> tuple[dict[str, str], str]:
        """The toolchains' versions, which all nodes must share, and their kinds of isolation."""
        packs = {path: pack for each in assignments for path, pack in self._packed(each).items()}
        try:
            proofs = ray.get([node.prove.remote(get_ready, assignments, packs) for node in self._cpus])
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            kind = type(cause) if isinstance(cause, HarnessError) else RunStopped
            raise kind(f"A node cannot start: {last_line(cause)}") from None
        ours = proofs[0][0] | {"polyglot-harness": __version__}
        for name, version in (pair for versions, _ in proofs for pair in versions.items()):
            if ours.get(name) != version:
                raise RunStopped(f"A node has {name} {version}, but others have {ours.get(name)}.")
        del ours["polyglot-harness"]
        return ours, "; ".join(sorted({isolation for _, isolation in proofs}))

    def run(self, assignment: Assignment) -> Result | LeftOut:
        """On the node that has the least to do for its CPUs. If it is lost, another uses the saved replies."""
        while True:
            self._control.permit_call()
            with self._lock:
                if not (nodes := list(self._cpus)):
                    raise RunStopped("Every node that was checked at the start is lost.")
                self._busy[node := min(nodes, key=lambda node: (self._busy[node] + 1) / self._cpus[node])] += 1
            try:
                return self._run_on(node, assignment)
            except ray.exceptions.RayActorError:
                with self._lock:
                    self._cpus.pop(node, None)
            except ray.exceptions.RayError as error:
                raise RunStopped(f"The cluster cannot do {assignment.exercise.id}: {last_line(error)}") from None
            finally:
                with self._lock:
                    self._busy[node] -= 1

    def _run_on(self, node: Any, assignment: Assignment) -> Result | LeftOut:
        folder = fresh_folder(assignment.run_dir, assignment.exercise)
        outcome: Result | LeftOut | BaseException | None = None
        saved = _pack(folder, (rundir.CALLS, rundir.REUSABLE))
        remote = self._answer(node.start.remote(assignment, self._packed(assignment), saved))
        known = len((saved.get(rundir.CALLS) or [b""])[0])
        while outcome is None:
            with suppress(RunStopped):
                self._control.permit_call()
            calls, spent, notices, outcome, pack = self._answer(node.news.remote(remote, known, self._control.reason))
            self._control.charge(spent)
            if calls:
                with (folder / rundir.CALLS).open("ab") as file:
                    known += file.write(calls)
            for notice in notices:
                self._control.notify(notice)
        _unpack(pack, folder)
        if isinstance(outcome, BaseException):
            raise outcome
        return replace(outcome, testdir=str(folder)) if isinstance(outcome, Result) else outcome

    def _answer(self, pending: Any) -> Any:
        while not ray.wait([pending], timeout=_GRACE_SECONDS)[0]:
            self._control.raise_if_interrupted()
        return ray.get(pending)

    def _packed(self, assignment: Assignment) -> dict[Path, Any]:
        """References, which a node fetches once. Without build output, credentials and links to folders."""
        exercise = assignment.exercise
        if exercise.path not in self._packs:
            listed = (*exercise.editable, *exercise.tests, *exercise.read_only, *exercise.examples)
            self._packs[exercise.path] = ray.put(_pack(exercise.path, entries(exercise.path, listed=listed)))
        if exercise.repository and exercise.repository not in self._packs:
            self._packs[exercise.repository] = ray.put(_pack(exercise.repository))
        return {path: self._packs[path] for path in (exercise.path, exercise.repository) if path}


@contextmanager
def connect(address: str, control: Control, *for_nodes: object) -> Iterator[Cluster]:
    """`for_nodes` are the further arguments of Node."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray reports a lost node on stdout, where the record goes.
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        try:
            stack.enter_context(ray.init(address, log_to_driver=False, logging_level=logging.ERROR))
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise BadInput(f"Cannot reach Ray at {address}: {last_line(error)}") from None
        cpus: dict[Any, float] = {}
        for node in (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")):
            place = {"label_selector": {"ray.io/node-id": node["NodeID"]}, "max_concurrency": control.limits.threads}
            actor = ray.remote(Node).options(num_cpus=0, **place).remote(control.limits, *for_nodes)
            cpus[actor] = node["Resources"]["CPU"]
        if not cpus:
            raise BadInput(f"The cluster at {address} has no node with a CPU.")
        stack.callback(lambda: ray.wait([node.close.remote() for node in cpus], num_returns=len(cpus), timeout=2))
        yield Cluster(control, cpus)


def _pack(directory: Path, names: Iterable[str] | None = None) -> Pack:
    paths = directory.rglob("*") if names is None else (directory / name for name in names)
    found = {str(path.relative_to(directory)): path for path in paths if path.exists()}
    return {name: None if path.is_dir() else (path.read_bytes(), path.stat().st_mode) for name, path in found.items()}


def _unpack(pack: Pack, directory: Path) -> None:
    for name, file in pack.items():
        if not (path := directory / name).resolve().is_relative_to(directory.resolve()):
            raise RunStopped(f"A node sent {name}, which is outside its exercise.")
        (path.parent if file else path).mkdir(parents=True, exist_ok=True)
        if file:
            path.write_bytes(file[0])
            path.chmod(0o755 if file[1] & 0o100 else 0o644)
