"""A run on disk: its manifest, results and lock."""

import fcntl
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import relative_path
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.records import FORMAT_VERSION, Failure, Result, Try, Usage
from polyglot_harness.runs.logbook import read_lines
from polyglot_harness.settings import Settings

MANIFEST = "manifest.json"
RESULTS = ".aider.results.json"
CALLS = ".aider.calls.jsonl"
REUSABLE = ".aider.lent.json"  # other runs' calls, while the exercise is under way
LOCK = ".lock"


@dataclass(frozen=True, kw_only=True)
class Against:
    """The question that a run was started to answer."""

    baseline: tuple[str, ...]  # its repeats, each as a name in the benchmark directory or a path
    margin: float = 10.0
    fresh: bool = False
    stopped_at: int | None = None  # how many pairs of results made the answer clear, if the run stopped early
    completing: bool = False  # --cont was given after that
    paid_for_baseline: float = 0.0  # in completing and repeating it; --max-cost counts this too

    @property
    def names(self) -> set[str]:
        return {Path(address).name for address in self.baseline}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    harness_version: str
    experiment: str  # `<date>--NAME`, shared by all the runs of one grid
    cell: str = ""  # what sets this run's settings apart in the grid; the same for its repeats
    repeat: int = 1
    position: int = 0  # in the grid
    grid_size: int = 1
    command: str = ""
    exercises_dir: str
    set_revision: str | None = None
    set_sizes: dict[str, int]  # exercises per language in the whole set
    selector: Selector = field(default_factory=Selector)
    selection: dict[str, str]  # each selected exercise's digest, by id
    matching: int | None = None  # how many exercises the selector would take without -n
    toolchains: dict[str, str] = field(default_factory=dict)  # versions by language
    dependencies: dict[str, str] = field(default_factory=dict)  # the libraries' versions, by exercise
    left_out: dict[str, str] = field(default_factory=dict)  # the cause, by exercise
    limits: dict[str, Any] = field(default_factory=dict)  # the options, such as max_cost, that --cont keeps
    isolation: str = "none"
    settings: Settings
    against: Against | None = None

    @property
    def cell_name(self) -> str:
        """The run's directory, less the number of its repeat."""
        return f"{self.experiment}-{self.cell}" if self.cell else self.experiment

    @property
    def names(self) -> set[str]:
        """What the run's directory may be called, until somebody renames it."""
        return {f"{self.cell_name}-r{self.repeat}", *[self.cell_name] * (self.repeat == 1)}


@dataclass(frozen=True)
class Run:
    """A run as read from disk: ours or, with no manifest, one by aider's harness."""

    path: Path
    manifest: Manifest | None
    selection: tuple[str, ...]  # ids of all the exercises that it is to score
    results: Mapping[str, Result]  # by id
    damaged: tuple[str, ...] = ()  # ids whose result file cannot be read; they count as unfinished
    tries: int = Settings.tries
    set_sizes: Mapping[str, int] = field(default_factory=dict)  # exercises per language in the whole set
    repeat: int = 1

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def against(self) -> Against | None:
        return self.manifest.against if self.manifest else None

    @property
    def left_out(self) -> Mapping[str, str]:
        return self.manifest.left_out if self.manifest else {}

    def folder(self, exercise_id: str) -> Path:
        folder, early = exercise_folder(self.path, exercise_id), self.path / exercise_id.partition("/")[2]
        return early if not (self.manifest or folder.exists()) and early.is_dir() else folder

    @property
    def paid(self) -> float:
        """What this run itself was charged, in all its attempts at every exercise. Reused replies cost it nothing."""
        if self.manifest and self.manifest.settings.replay:
            return 0.0  # older releases did not count a replay's replies as reused
        return sum(
            self.results[id_].usage.paid if self.is_finished(id_) else paid_for(self.folder(id_))
            for id_ in (*self.selection, *self.left_out)
        )

    def unfinished_cost(self) -> float:
        """What was paid for unfinished exercises, beyond what an errored result holds."""
        return max(0.0, round(self.paid - sum(result.usage.paid for result in self.results.values()), 9))

    def is_finished(self, exercise_id: str) -> bool:
        return exercise_id in self.results and not self.results[exercise_id].errored


def exercise_folder(run_dir: Path, exercise_id: str) -> Path:
    return run_dir / relative_path(exercise_id)


def load_run(path: Path | str) -> Run:
    run_dir = Path(path).resolve()
    manifest = read_manifest(run_dir)
    if manifest:
        folders = {id_: exercise_folder(run_dir, id_) for id_ in manifest.selection if id_ not in manifest.left_out}
    elif not (folders := _folders_by_aider(run_dir)):
        raise BadInput(f"{path} is not a run: it has no {MANIFEST} and no exercises.")
    selection, results, damaged = sorted(folders), {}, []
    for exercise_id in selection:
        try:
            results[exercise_id] = read_result(folders[exercise_id], exercise_id)
        except FileNotFoundError:
            continue
        except (msgspec.DecodeError, ValueError):
            damaged.append(exercise_id)
    run = Run(run_dir, manifest, tuple(selection), results, tuple(damaged))
    if manifest is None:
        return _from_aider(run)
    return replace(run, tries=manifest.settings.tries, set_sizes=manifest.set_sizes, repeat=manifest.repeat)


def _from_aider(run: Run) -> Run:
    """Work out what aider's harness does not record, so that no report need know who wrote a run."""
    scored = [result for result in run.results.values() if result.tests_outcomes]
    # An exercise that failed used all the tries.
    tries = max((len(result.tests_outcomes) for result in scored), default=0)
    tries = max(tries, Settings.tries) if all(result.passed for result in scored) else tries
    is_unpriced = not any(result.usage.cost for result in run.results.values())  # it gives an unknown price as 0
    results = {}
    for id_, result in run.results.items():
        # It keeps only totals, which tell why a try failed in this one case.
        failure = Failure.TIMED_OUT if result.test_timeouts >= len(result.tests_outcomes) else None
        each = tuple(Try(passed=passed, failure=None if passed else failure) for passed in result.tests_outcomes)
        results[id_] = replace(result, tries=each, usage=replace(result.usage, unpriced_calls=int(is_unpriced)))
    # It copies the whole set into a run, whatever was selected.
    sizes, selection = Counter(id_.partition("/")[0] for id_ in run.selection), sorted([*results, *run.damaged])
    return replace(run, selection=tuple(selection), results=results, tries=tries, set_sizes=sizes)


def read_result(folder: Path, exercise_id: str) -> Result:
    return Result.from_json(read_json(folder / RESULTS), exercise_id)


class _Charge(msgspec.Struct):
    """As much of a saved call as its cost needs."""

    usage: Usage = Usage()
    copied: bool = False


def paid_for(folder: Path) -> float:
    """What all attempts at an exercise have cost."""
    return sum((call.usage.cost for call in read_lines(folder / CALLS, _Charge) if not call.copied), 0.0)


def result_files(run_dir: Path) -> Iterator[Path]:
    return chain(run_dir.glob(f"*/exercises/practice/*/{RESULTS}"), run_dir.glob(f"*/{RESULTS}"))


def _folders_by_aider(run_dir: Path) -> dict[str, Path]:
    """Until December 2024 it had one language, and put each exercise directly in the run."""
    if any(run_dir.glob(f"*/{RESULTS}")):
        markers = chain(run_dir.glob(f"*/{RESULTS}"), run_dir.glob("*/.docs"))
        return {f"python/{marker.parent.name}": marker.parent for marker in markers}
    folders = (folder for folder in run_dir.glob("*/exercises/practice/*") if folder.is_dir())
    return {f"{folder.parts[-4]}/{folder.name}": folder for folder in folders}


def read_manifest(run_dir: Path) -> Manifest | None:
    path = run_dir / MANIFEST
    if not path.is_file():
        return None
    try:
        data = read_json(path)
        if data.get("format_version", 0) > FORMAT_VERSION:
            raise BadInput(f"{run_dir} was written by a newer polyglot-harness. Upgrade to read it.")
        return msgspec.convert(_upgraded(data) if data.get("format_version", 0) < 3 else data, Manifest)
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise BadInput(f"{path} is damaged: {error}.") from None


def _upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 kept the fields of every kind of solver side by side. Each kind now picks its own."""
    flat = {"fair": False} | manifest["settings"]
    kind = "custom" if flat.get("custom_solver") else "agent" if flat.get("agent") else "chat"
    aider = flat | {"editing": flat} if flat.get("agent") == "aider" else None
    solver = flat | {"kind": kind if flat.get("solve", True) else "none", "editing": flat, "aider": aider}
    solver["earlier_rules"] = True
    if flat.get("rejudge"):
        solver = {"kind": "stored", "rejudge": flat["rejudge"], "author": solver}
    left_out = dict.fromkeys(manifest.get("left_out", ()), "its stub already passes")
    return manifest | {"settings": flat | {"solver": solver}, "left_out": left_out}


def create(run_dir: Path, manifest: Manifest) -> None:
    """The directory appears with its manifest in it, so that a run killed at once can still be continued."""
    draft = run_dir.with_name(f".{run_dir.name}.{os.getpid()}")
    try:
        draft.mkdir(parents=True, exist_ok=True)
        write_manifest(draft, manifest)
        draft.rename(run_dir)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        if run_dir.exists():
            raise BadInput(f"{run_dir.name} is in use by another process.") from None
        raise BadInput(f"Cannot create {run_dir}: {error.strerror}.") from None


def write_manifest(run_dir: Path, manifest: Manifest) -> None:
    write_json(run_dir / MANIFEST, manifest)


def update_against(run_dir: Path, **changes: Any) -> None:
    if (manifest := read_manifest(run_dir)) and manifest.against:
        write_manifest(run_dir, replace(manifest, against=replace(manifest.against, **changes)))


def write_result(run_dir: Path, result: Result) -> None:
    write_json(exercise_folder(run_dir, result.id) / RESULTS, result.to_json())
    (exercise_folder(run_dir, result.id) / REUSABLE).unlink(missing_ok=True)


@contextmanager
def locked(run_dir: Path) -> Iterator[None]:
    """The kernel drops the lock when its holder dies, so none is ever stale."""
    with (run_dir / LOCK).open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"{run_dir.name} is in use by another process.") from None
        yield


def read_json(path: Path) -> dict[str, Any]:
    """Not msgspec's decoder, which refuses the surrogates that stand for a name's bytes that are not UTF-8."""
    return msgspec.convert(json.loads(path.read_bytes(), parse_constant=int), dict[str, Any])  # int refuses NaN


def write_json(path: Path, data: Any) -> None:
    """A reader, or a run continued after a crash, finds the old file or the new one, never a part."""
    draft = path.with_name(f"{path.name}.tmp")
    with draft.open("w") as file:
        file.write(json.dumps(msgspec.to_builtins(data), indent=4) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
