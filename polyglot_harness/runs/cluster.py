"""Do exercises on a Ray cluster.

Each node has one Node actor, so its exercises share test slots and one import of litellm, as on a single machine.
Ray places a small task per exercise, which hands it to the actor beside it, and places it again if that node is lost.
"""

import io
import logging
import os
import sys
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from polyglot_harness import __version__
from polyglot_harness.control import Control, Limits
from polyglot_harness.errors import BadInput, HarnessError, Interrupted, RunStopped, last_line
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.folder import file_names
from polyglot_harness.records import LeftOut, Result
from polyglot_harness.runs import rundir
from polyglot_harness.runs.planning import Assignment
from polyglot_harness.sandbox import Sandbox, available_cpus, detect
from polyglot_harness.settings import Settings

GetReady = Callable[[Sequence[Assignment], Control, Sandbox], dict[str, str]]
RunExercise = Callable[[Exercise, Settings, Path, Control, Sandbox], Result | LeftOut]
_SYNC_SECONDS = 0.5
_GRACE_SECONDS = 4  # after Ctrl-C, for a node to send back the replies that it paid for
_RETRIES = 3


class Node:
    """Uses its own machine's keys, so that none travels through Ray."""

    def __init__(self, limits: Limits, test_slots: int | None, get_ready: GetReady, run_exercise: RunExercise) -> None:
        self._notices: list[str] = []
        self._reported = 0.0
        limits = replace(limits, test_slots=test_slots or available_cpus())
        self._control = Control(limits, self._notices.append)
        self._sandbox = detect([Path(".env")])
        self._get_ready, self._run_exercise = get_ready, run_exercise

    def prove(
        self, tasks: Sequence[Assignment], packs: Mapping[str, bytes]
    ) -> tuple[dict[str, str], str] | HarnessError:
        with tempfile.TemporaryDirectory(prefix="polyglot-") as directory:
            for exercise_id, pack in packs.items():
                _unpack(pack, Path(directory, exercise_id))
            try:
                versions = self._get_ready(
                    [_moved(task, Path(directory)) for task in tasks], self._control, self._sandbox
                )
            except HarnessError as error:
                return error
        return versions | {"polyglot-harness": __version__}, self._sandbox.kind

    def run(
        self, task: Assignment, pack: bytes, calls: Mapping[str, bytes]
    ) -> tuple[Result | LeftOut | RunStopped, bytes]:
        """The outcome and the exercise's folder, which holds paid replies even if the run was stopped."""
        with tempfile.TemporaryDirectory(prefix="polyglot-") as directory:
            task = _moved(task, Path(directory))
            _unpack(pack, task.exercise.path)
            folder = rundir.exercise_folder(task.run_dir, task.exercise.id)
            folder.mkdir(parents=True)
            for name, data in calls.items():
                (folder / name).write_bytes(data)
            try:
                result = self._run_exercise(task.exercise, task.settings, task.run_dir, self._control, self._sandbox)
            except RunStopped as reason:
                return reason, _pack(folder)
            return result, _pack(folder)

    def sync(self, reason: RunStopped | None) -> tuple[float, list[str]]:
        """Take the driver's stop signal. Return what was spent and said since the last time."""
        if isinstance(reason, Interrupted):
            self._control.interrupt()
        elif reason:
            self._control.stop(reason)
        earlier, self._reported = self._reported, self._control.spent
        return self._reported - earlier, [self._notices.pop(0) for _ in range(len(self._notices))]


class Cluster:
    def __init__(self, control: Control, nodes: dict[str, Any], cpus_per_task: float) -> None:
        import ray

        self._control = control
        self._nodes = nodes
        self._hand_over = ray.remote(_hand_over).options(
            num_cpus=cpus_per_task,
            max_retries=_RETRIES,
            retry_exceptions=[ray.exceptions.RayActorError],
            # A node that joins later has proved nothing.
            label_selector={"ray.io/node-id": f"in({','.join(nodes)})"},
            scheduling_strategy="SPREAD",
        )

    def get_ready(self, tasks: Sequence[Assignment]) -> tuple[dict[str, str], str]:
        """The toolchains' versions, which all nodes must share, and their kinds of isolation."""
        import ray

        exercises = {task.exercise.id: task.exercise for task in tasks}
        packs = ray.put({exercise_id: _pack_exercise(exercise) for exercise_id, exercise in exercises.items()})
        try:
            proofs = ray.get([node.prove.remote(tasks, packs) for node in self._nodes.values()])
        except ray.exceptions.RayError as error:
            raise RunStopped(f"A node cannot start: {last_line(error)}") from None
        for node_id, proof in zip(self._nodes, proofs, strict=True):
            if isinstance(proof, HarnessError):
                raise type(proof)(f"Node {node_id[:8]}: {proof}")
            for name, version in (proofs[0][0] | {"polyglot-harness": __version__}).items():
                if proof[0][name] != version:
                    raise RunStopped(f"Node {node_id[:8]} has {name} {proof[0][name]}, but others have {version}.")
        versions = {name: version for name, version in proofs[0][0].items() if name != "polyglot-harness"}
        return versions, "; ".join(sorted({isolation for _, isolation in proofs}))

    def run(self, task: Assignment) -> Result | LeftOut:
        import ray

        self._control.permit_call()
        folder = rundir.fresh_folder(task.run_dir, task.exercise)
        calls = {name: (folder / name).read_bytes() for name in (rundir.CALLS, rundir.LENT) if (folder / name).exists()}
        pending = self._hand_over.remote(self._nodes, task, _pack_exercise(task.exercise), calls)
        grace = _GRACE_SECONDS
        while not ray.wait([pending], timeout=1)[0]:
            grace -= self._control.interrupted.is_set()
            if grace < 0:
                ray.cancel(pending)
                self._control.raise_if_stopped()
            if not any(node["Alive"] and node["NodeID"] in self._nodes for node in ray.nodes()):
                raise RunStopped("Every node that was checked at the start is lost.")
        try:
            outcome, pack = cast(tuple[Result | LeftOut | RunStopped, bytes], ray.get(pending))
        except ray.exceptions.RayError as error:
            raise RunStopped(f"The cluster cannot do {task.exercise.id}: {last_line(error)}") from None
        _unpack(pack, folder)
        if isinstance(outcome, RunStopped):
            raise outcome
        return replace(outcome, testdir=str(folder)) if isinstance(outcome, Result) else outcome

    def keep_in_step(self, closed: threading.Event) -> None:
        """Share the budget and the stop signal among the nodes, and pass on what they say."""
        import ray

        asked: dict[Any, Any] = {}
        while not closed.wait(_SYNC_SECONDS):
            with suppress(RunStopped):
                self._control.permit_call()
            idle = [node for node in self._nodes.values() if node not in asked.values()]
            asked |= {node.sync.remote(self._control.reason): node for node in idle}
            # A node that hangs must not hold up the others.
            for answer in ray.wait(list(asked), num_returns=len(asked), timeout=_SYNC_SECONDS)[0]:
                del asked[answer]
                with suppress(ray.exceptions.RayActorError):
                    spent, notices = ray.get(answer)
                    self._control.charge(spent)
                    for notice in notices:
                        self._control.notify(notice)


@contextmanager
def connect(
    address: str, control: Control, test_slots: int | None, get_ready: GetReady, run_exercise: RunExercise
) -> Iterator[Cluster]:
    closed, threads = threading.Event(), control.limits.threads
    # Ray reports a lost node on stdout, where the record goes.
    with redirect_stdout(sys.stderr), _driver(address):
        import ray

        cpus = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]}
        actor = partial(ray.remote(Node).options, num_cpus=0, max_concurrency=threads + 2, max_restarts=_RETRIES)
        nodes = {
            node_id: actor(label_selector={"ray.io/node-id": node_id}).remote(
                control.limits, test_slots, get_ready, run_exercise
            )
            for node_id in cpus
            if cpus[node_id]
        }
        if not nodes:
            raise BadInput(f"The cluster at {address} has no node with a CPU.")
        # So each node takes a share of --threads in proportion to its CPUs.
        cluster = Cluster(control, nodes, min(1.0, round(sum(cpus.values()) / (threads + len(nodes)), 3)))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(cluster.keep_in_step, closed)
            try:
                yield cluster
            finally:
                closed.set()


@contextmanager
def _driver(address: str) -> Iterator[None]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray

        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ImportError:
        raise BadInput("--ray needs the extra `ray`. Install it with: uv sync --extra ray") from None
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise BadInput(f"Cannot reach Ray at {address}: {last_line(error)}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _hand_over(nodes: dict[str, Any], task: Assignment, pack: bytes, calls: Mapping[str, bytes]) -> Any:
    import ray

    # Unlike ray.get, this keeps the task's CPUs while it waits, which is what bounds a node's share.
    return nodes[ray.get_runtime_context().get_node_id()].run.remote(task, pack, calls).future().result()


def _moved(task: Assignment, directory: Path) -> Assignment:
    exercise = replace(task.exercise, path=directory / task.exercise.id)
    return Assignment(exercise, task.settings, directory / ".run")


def _pack_exercise(exercise: Exercise) -> bytes:
    """Without build output, and without inner links to folders, which may lead out of the set."""
    listed = (*exercise.editable, *exercise.tests, *exercise.read_only, *exercise.examples)
    return _pack(exercise.path, file_names(exercise.path, listed=listed))


def _pack(directory: Path, names: Iterable[str] = (".",)) -> bytes:
    with io.BytesIO() as data:
        with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1, dereference=True) as archive:
            for name in names:
                archive.add(directory / name, name)
        return data.getvalue()


def _unpack(pack: bytes, directory: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(pack)) as archive:
        # Not extractall, whose safe filter Python 3.11.2 lacks. A pack holds no links.
        for member in archive:
            path = directory / member.name
            if member.isreg() or member.islnk():
                if not path.resolve().is_relative_to(directory.resolve()):
                    raise RunStopped(f"A node sent {member.name}, which is outside its exercise.")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(cast(io.BufferedReader, archive.extractfile(member)).read())
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
