"""The benchmark directory: which runs a name stands for."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.runs.rundir import MANIFEST, Against, Manifest, Run, load_run, read_manifest, result_files
from polyglot_harness.userfiles import benchmark_dir, is_path, user_path

DATE_FORMAT = "%Y-%m-%d-%H-%M-%S--"
_DATE = re.compile(r"^\d{4}(-\d\d){5}--")


@dataclass(frozen=True)
class _FoundRun:
    path: Path
    manifest: Manifest | None

    @property
    def experiment(self) -> str:
        """A copied or renamed run stands alone, whatever its manifest says."""
        return self.manifest.experiment if self.manifest and self._is_in_place() else self.path.name

    def _is_in_place(self) -> bool:
        names = (self.manifest.cell_name, f"{self.manifest.cell_name}-r{self.manifest.repeat}") if self.manifest else ()
        return self.path.name in names

    def answers_to(self, name: str) -> bool:
        names = {self.path.name, self.experiment}
        if self.manifest and self._is_in_place():
            names.add(self.manifest.cell_name)
        return name in names or name in map(undated, names)


def undated(name: str) -> str:
    return _DATE.sub("", name)


def find_experiments(name: str) -> list[list[Path]]:
    """The runs that a name or path stands for, oldest first, with the runs of one grid in one list."""
    if is_path(name):
        path = user_path(name).resolve()
        if _is_run(path):
            return [[path]]
        return _named(path.name, path.parent)
    return _named(name, benchmark_dir()) or ([[Path(name).resolve()]] if _is_run(Path(name)) else [])


def load_runs(names: Iterable[str]) -> list[Run]:
    """Every run that the names stand for, or with no name the latest."""
    experiments = [paths for name in list(names) or [latest()] for paths in _require(name)]
    return [load_run(path) for path in dict.fromkeys(path for paths in experiments for path in paths)]


def load_experiment(name: str) -> list[Run]:
    """One run, or the runs of one grid."""
    experiments = _require(name)
    if len(experiments) > 1:
        dated = ", ".join(_FoundRun(paths[0], read_manifest(paths[0])).experiment for paths in experiments)
        raise BadInput(f"{name} matches {len(experiments)} runs. Name one of them: {dated}")
    return [load_run(path) for path in experiments[0]]


def load_cells(name: str) -> list[list[Run]]:
    return by_cell(load_experiment(name))


def by_cell(runs: Iterable[Run]) -> list[list[Run]]:
    """The runs of one experiment, with the repeats of each setting in one list."""
    cells: dict[str, list[Run]] = {}
    for run in runs:
        cells.setdefault(run.manifest.cell if run.manifest else "", []).append(run)
    return list(cells.values())


def address_of(run_dir: Path) -> str:
    """What finds the run again. A bare name works both in the container and on its host."""
    return run_dir.name if run_dir.parent == benchmark_dir() else str(run_dir)


def load_baseline(against: Against) -> list[Run]:
    paths = [benchmark_dir() / address for address in against.baseline]
    if missing := [path for path in paths if not path.is_dir()]:
        raise BadInput(f"The baseline {missing[0]} is gone.")
    return [load_run(path) for path in paths]


def latest() -> str:
    """The dated name of the most recently updated run or grid."""
    if not (paths := _runs_in(benchmark_dir())):
        raise BadInput(f"There are no runs in {benchmark_dir()}.")
    path = max(paths, key=_updated)
    return _FoundRun(path, read_manifest(path)).experiment


def newest_first() -> Iterator[Run]:
    """Every run in the benchmark directory that can be opened."""
    for path in sorted(_runs_in(benchmark_dir()), reverse=True):
        with suppress(BadInput):
            yield load_run(path)


def _require(name: str) -> list[list[Path]]:
    if experiments := find_experiments(name):
        return experiments
    if is_path(name):
        raise BadInput(f"{name} is not a run.")
    known = (undated(path.name) for path in _runs_in(benchmark_dir()))
    raise BadInput(f"There is no run named {name} in {benchmark_dir()}.{did_you_mean(name, known)}")


def _named(name: str, directory: Path) -> list[list[Path]]:
    # Only likely runs are opened, so a damaged one does not get in the way of the others.
    likely = (path for path in _runs_in(directory) if undated(path.name).startswith(undated(name)))
    entries = [entry for entry in (_FoundRun(path, read_manifest(path)) for path in likely) if entry.answers_to(name)]
    experiments: dict[str, list[Path]] = {}
    for entry in sorted(
        entries, key=lambda entry: (entry.experiment, entry.manifest.position if entry.manifest else 0)
    ):
        experiments.setdefault(entry.experiment, []).append(entry.path)
    return list(experiments.values())


def _runs_in(directory: Path) -> list[Path]:
    return [path for path in directory.glob("[!.]*") if _is_run(path)]


def _is_run(path: Path) -> bool:
    if not (os.access(path, os.R_OK | os.X_OK) and path.is_dir()):
        return False  # such as lost+found
    return (path / MANIFEST).is_file() or bool(_DATE.match(path.name)) or any(result_files(path))


def _updated(path: Path) -> float:
    return max(file.stat().st_mtime for file in (path, *result_files(path)))
