"""The benchmark directory: which runs a name stands for."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.runs.rundir import MANIFEST, Against, Manifest, Run, load_run, read_manifest, result_files
from polyglot_harness.userfiles import benchmark_dir, is_path, user_path

DATE_FORMAT = "%Y-%m-%d-%H-%M-%S--"
_DATE = re.compile(r"^\d{4}(-\d\d){5}--")


def undated(name: str) -> str:
    return _DATE.sub("", name)


def find_experiments(name: str) -> list[list[Path]]:
    """The runs that a name or path stands for, oldest first, with the runs of one grid in one list."""
    if is_path(name):
        path = user_path(name).resolve()
        if _is_run(path) and not path.with_name(f"{path.name}-r2").exists():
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
        dated = ", ".join(_names(paths[0], read_manifest(paths[0]))[0] for paths in experiments)
        raise BadInput(f"{name} matches {len(experiments)} runs. Name one of them: {dated}")
    return [load_run(path) for path in experiments[0]]


def by_cell(runs: Iterable[Run]) -> list[list[Run]]:
    """The runs of one experiment, with the repeats of each setting in one list."""
    cells: dict[str, list[Run]] = {}
    for run in runs:
        cells.setdefault(run.manifest.cell if run.manifest else "", []).append(run)
    return list(cells.values())


def address_of(run_dir: Path) -> str:
    """What finds the run again. A bare name works both in the container and on its host."""
    return run_dir.name if run_dir.parent == benchmark_dir() else str(run_dir)


def find_again(address: str) -> Path:
    """A run that another one names, although it, or the whole benchmark directory, has been moved or renamed."""
    name = Path(address).name
    for path in (benchmark_dir() / address, benchmark_dir() / name):
        if path.is_dir():
            return path
    for path in (*benchmark_dir().glob(f"*/{MANIFEST}"), *benchmark_dir().glob(f"*/*/{MANIFEST}")):
        with suppress(BadInput):
            if (manifest := read_manifest(path.parent)) and name in manifest.names:
                return path.parent
    raise BadInput(f"The run {address} is gone. Put it back in {benchmark_dir()}.")


def load_baseline(against: Against) -> list[Run]:
    return [load_run(find_again(address)) for address in against.baseline]


def new_path(name: str) -> Path:
    """Where a new run of this name goes. A name that has a date keeps it."""
    path = user_path(name).resolve() if is_path(name) else benchmark_dir() / name
    while not _DATE.match(path.name):
        dated = path.with_name(datetime.now().strftime(DATE_FORMAT) + path.name)
        if not find_experiments(str(dated)):
            return dated
        time.sleep(0.1)  # a run of this name started within the same second
    return path


def latest() -> str:
    """The dated name of the most recently updated run or grid."""
    if not (paths := _runs_in(benchmark_dir())):
        raise BadInput(f"There are no runs in {benchmark_dir()}.")
    path = max(paths, key=_updated)
    return _names(path, read_manifest(path))[0]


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
    likely = {path: read_manifest(path) for path in _runs_in(directory) if undated(path.name).startswith(undated(name))}
    experiments: dict[str, list[Path]] = {}
    for path, manifest in sorted(likely.items(), key=lambda item: item[1].position if item[1] else 0):
        if name in (names := _names(path, manifest)) or name in map(undated, names):
            experiments.setdefault(names[0], []).append(path)
    return [experiments[experiment] for experiment in sorted(experiments)]


def _names(path: Path, manifest: Manifest | None) -> list[str]:
    """Its experiment's, its setting's and its own. A copied or renamed run stands alone, whatever its manifest says."""
    if manifest and path.name in manifest.names:
        return [manifest.experiment, manifest.cell_name, path.name]
    is_added = manifest and manifest.position >= manifest.grid_size  # by --against, to a run that had been renamed
    return [re.sub(r"-r\d+$", "", path.name) if is_added else path.name, path.name]


def _runs_in(directory: Path) -> list[Path]:
    return [path for path in directory.glob("[!.]*") if _is_run(path)]


def _is_run(path: Path) -> bool:
    if not (os.access(path, os.R_OK | os.X_OK) and path.is_dir()):
        return False  # such as lost+found
    return (path / MANIFEST).is_file() or bool(_DATE.match(path.name)) or any(result_files(path))


def _updated(path: Path) -> float:
    return max(file.stat().st_mtime for file in (path, *result_files(path)))
