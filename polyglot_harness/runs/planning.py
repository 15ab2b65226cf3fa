"""Turn a request into runs, new or continued. Nothing is written until `open_run`."""

import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from polyglot_harness import __version__
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises import repositories
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import DEFAULT_SET, ExerciseSet, open_set
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.runs import catalog, rundir
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.settings import Settings
from polyglot_harness.userfiles import benchmark_dir, is_path, user_path

MAX_NAME_LENGTH = 100
MAX_RUNS = 1000


@dataclass(frozen=True)
class Cell:
    """One combination of the options that may be repeated."""

    label: str
    settings: Callable[[Settings | None], Settings]  # lays the options over earlier settings, or over the defaults


@dataclass(frozen=True, kw_only=True)
class Request:
    """None, and a key missing from `selector`, stand for an option that was not given."""

    name: str | None  # only --cont may go without, and takes the latest run
    mode: Literal["first", "new", "cont", "clean"]
    cells: Sequence[Cell]
    repeat: int | None
    replay: str | None
    exercises_dir: str | None
    selector: Mapping[str, Any]
    notify: Callable[[str], None]


@dataclass(frozen=True)
class Task:
    exercise: Exercise
    settings: Settings
    run_dir: Path


@dataclass(frozen=True)
class Plan:
    path: Path
    manifest: Manifest
    exercise_set: ExerciseSet
    exercises: Sequence[Exercise]  # to do now, in order


def plan_runs(request: Request) -> tuple[list[Plan], list[Path]]:
    """The runs to work on, and the earlier runs that --clean sets aside."""
    name = catalog.latest() if request.name is None else request.name
    if not (
        name.isprintable() and 0 < len(catalog.undated(name.rstrip("/").rpartition("/")[2]).encode()) <= MAX_NAME_LENGTH
    ):
        raise BadInput(f"A run's name must be 1 to {MAX_NAME_LENGTH} bytes of printable text.")
    if not catalog.find_experiments(name):
        return _plan_new(name, request), []
    if request.mode == "first":
        raise BadInput(f"A run named {name} exists. Add --cont to continue it, or --new to start another.")
    if request.mode == "new":
        return _plan_new(_without_date(name), request), []
    earlier = catalog.load_experiment(name)
    if request.mode == "clean":
        plans, replaced = _plan_new(_without_date(name), request), [run.path for run in earlier]
        if plans[0].manifest.settings.replay in [str(path) for path in replaced]:
            raise BadInput("--clean would move the run that --replay reads. Give the replay another name.")
        return plans, replaced
    return _plan_continued(request, earlier), []


def unfinished(plans: Sequence[Plan]) -> list[Task]:
    """What is yet to do, or errored. A grid's runs advance together, so that a part of it can be compared."""
    queues = []
    for plan in plans:
        run = rundir.load_run(plan.path) if plan.path.exists() else None
        exercises = (exercise for exercise in plan.exercises if not (run and run.is_finished(exercise.id)))
        queues.append([Task(exercise, plan.manifest.settings, plan.path) for exercise in exercises])
    return [task for row in zip_longest(*queues) for task in row if task]


def name_of(plans: Sequence[Plan]) -> str:
    """What to give --cont for just these runs, as a word for the shell."""
    path, manifest = plans[0].path, plans[0].manifest
    if len(plans) > 1:
        one_cell = all(plan.manifest.cell == manifest.cell for plan in plans)
        path = path.with_name(manifest.cell_name if one_cell else manifest.experiment)
    return shlex.quote(path.name if path.parent == benchmark_dir() else str(path))


def set_aside(run_dir: Path) -> Path:
    destination = run_dir.parent / "OLD" / f"{datetime.now().strftime(catalog.DATE_FORMAT)}{run_dir.name}"
    destination.parent.mkdir(exist_ok=True)
    with rundir.locked(run_dir):
        return run_dir.rename(destination)


@contextmanager
def open_run(
    plan: Plan, toolchains: Mapping[str, str], isolation: str, notify: Callable[[str], None]
) -> Iterator[None]:
    """Create the run or update its manifest, and hold its lock."""
    earlier = plan.manifest.toolchains
    versions = {language: _joined(earlier.get(language), version) for language, version in toolchains.items()}
    isolation = _joined(plan.manifest.isolation if plan.path.exists() else None, isolation)
    manifest = replace(plan.manifest, toolchains=earlier | versions, isolation=isolation)
    for language in earlier:
        if manifest.toolchains[language] != earlier[language]:
            notify(f"Warning: {language} was judged with {earlier[language]}, and now with {toolchains[language]}.")
    if not plan.path.exists():
        rundir.create(plan.path, manifest)
    with rundir.locked(plan.path):
        rundir.write_manifest(plan.path, manifest)
        notify(f"Run: {plan.path}")
        yield


def _plan_new(name: str, request: Request) -> list[Plan]:
    if len(request.cells) * (request.repeat or 1) > MAX_RUNS:
        raise BadInput(f"The grid has more than {MAX_RUNS} runs.")
    base, source = _replay_source(request.replay) if request.replay else (None, None)
    settings = [cell.settings(base) for cell in request.cells]
    address = request.exercises_dir or (source.exercises_dir if source else DEFAULT_SET)
    exercise_set = open_set(address, request.notify)
    selector = Selector(**request.selector)
    exercises = [
        exercise_set.read(id_) for id_ in selector.select(source.selection if source else exercise_set.folders)
    ]
    for language in settings[0].judge.test_commands.keys() - exercise_set.sizes.keys():
        hint = did_you_mean(language, exercise_set.sizes)
        raise BadInput(f"--test-command names {language}, which the set does not have.{hint}")
    experiment = _new_path(name)
    shared = Manifest(
        harness_version=__version__,
        experiment=experiment.name,
        grid_size=len(settings) * (request.repeat or 1),
        exercises_dir=exercise_set.address,
        set_revision=repositories.revision(exercise_set.path),
        set_sizes=exercise_set.sizes,
        selector=selector,
        selection={exercise.id: exercise.digest() for exercise in exercises},
        settings=settings[0],
    )
    plans: list[Plan] = []
    for label, cell_settings in zip(_labels(request.cells), settings, strict=True):
        for repeat in range(1, (request.repeat or 1) + 1):
            parts = (experiment.name, label, f"r{repeat}" if (request.repeat or 1) > 1 else "")
            path = experiment.with_name("-".join(filter(None, parts)))
            manifest = replace(shared, cell=label, settings=cell_settings, command=cell_settings.command)
            manifest = replace(manifest, repeat=repeat, position=len(plans))
            plans.append(Plan(path, manifest, exercise_set, exercises))
    return plans


def _plan_continued(request: Request, runs: Sequence[Run]) -> list[Plan]:
    manifests = {run.path: _own_manifest(run, "continued") for run in runs}
    first = next(iter(manifests.values()))
    grid = catalog.find_experiments(str(runs[0].path.with_name(first.experiment)))
    if grid and len(grid[0]) < first.grid_size:
        request.notify(f"Warning: only {len(grid[0])} of the grid's {first.grid_size} runs exist.")
    repeats = max(manifest.repeat for manifest in manifests.values())
    if request.repeat not in (None, repeats):
        raise BadInput(f"--cont cannot change repeat, which was {repeats}. Use --new for another run.")
    if request.replay and _replay_source(request.replay)[0].replay != first.settings.replay:
        raise BadInput("--cont cannot change replay. Use --new for another run.")
    # Every run must be among the cells given, and every cell among the runs.
    wanted = {path: [cell.settings(old.settings) for cell in request.cells] for path, old in manifests.items()}
    for index in range(len(request.cells)):
        _unchanged([(old.settings, wanted[path][index]) for path, old in manifests.items()])
    exercise_set = open_set(request.exercises_dir or first.exercises_dir, request.notify)
    plans = []
    for path, old in manifests.items():
        settings = _unchanged([(old.settings, new) for new in wanted[path]])
        plans.append(_widened(path, replace(old, settings=settings), exercise_set, request.selector))
    return plans


def _unchanged(pairs: Sequence[tuple[Settings, Settings]]) -> Settings:
    """The new settings of a pair that scores alike; or else a refusal that names what differs in the nearest."""
    old, new = min(pairs, key=lambda pair: len(pair[0].differences(pair[1])))
    if changes := old.differences(new):
        named = ", ".join(
            name if name.startswith("prompts.") else f"{name} ({was!r} -> {now!r})"
            for name, (was, now) in changes.items()
        )
        raise BadInput(f"--cont cannot change what affects scores: {named}. Use --new for another run.")
    return new


def _widened(path: Path, manifest: Manifest, exercise_set: ExerciseSet, given: Mapping[str, Any]) -> Plan:
    asked = replace(manifest.selector, **given)
    chosen = asked.select(exercise_set.folders) if given else []
    # A sample stays the same sample unless -n asks for another size.
    may_widen = ("count" in given or asked.count < 0) and not manifest.settings.replay
    added, selector = chosen if may_widen else [], replace(manifest.selector, count=asked.count)
    exercises = [exercise_set.read(id_) for id_ in selector.shuffled({*manifest.selection, *added})]
    digests = {exercise.id: exercise.digest() for exercise in exercises}
    if changed := [id_ for id_, digest in manifest.selection.items() if digests[id_] != digest]:
        raise BadInput(f"--cont cannot go on: {changed[0]} has changed in {exercise_set.path} since the run began.")
    # A filter given now limits what is paid for now, though the run's selection never shrinks.
    exercises = [exercise for exercise in exercises if Selector(**given).matches(exercise.id)]
    manifest = replace(manifest, selector=selector, selection=digests, exercises_dir=exercise_set.address)
    return Plan(path, manifest, exercise_set, exercises)


def _replay_source(name: str) -> tuple[Settings, Manifest]:
    """A recorded run's settings, and its manifest narrowed to the exercises that it finished."""
    run, *others = catalog.load_experiment(name)
    if others:
        raise BadInput(f"{name} is a grid. Replay one of its runs, such as {run.name}.")
    manifest = _own_manifest(run, "replayed")
    finished = {id_: digest for id_, digest in manifest.selection.items() if run.is_finished(id_)}
    if not (finished and (manifest.settings.called_models or manifest.settings.replay)):
        raise BadInput(f"{run.name} has no finished exercise with recorded replies.")
    return replace(manifest.settings, replay=str(run.path)), replace(manifest, selection=finished)


def _own_manifest(run: Run, purpose: str) -> Manifest:
    if run.manifest is None:
        raise BadInput(f"{run.name} cannot be {purpose}: it has no manifest, as when aider's harness wrote it.")
    return run.manifest


def _without_date(name: str) -> str:
    path = user_path(name).resolve() if is_path(name) else Path(name)
    return str(path.with_name(catalog.undated(path.name)))


def _new_path(name: str) -> Path:
    path = user_path(name).resolve() if is_path(name) else benchmark_dir() / name
    if catalog.undated(path.name) != path.name:
        return path
    while True:
        dated = path.with_name(datetime.now().strftime(catalog.DATE_FORMAT) + path.name)
        if not catalog.find_experiments(str(dated)):
            return dated
        time.sleep(0.1)  # a run of this name started within the same second


def _labels(cells: Sequence[Cell]) -> list[str]:
    labels = [re.sub(r"[^A-Za-z0-9.]+", "-", cell.label).strip("-")[-MAX_NAME_LENGTH:] for cell in cells]
    if len({label.lower() for label in labels}) < len(labels):
        return [f"{number}-{label}" for number, label in enumerate(labels, 1)]
    return labels


def _joined(earlier: str | None, now: str) -> str:
    """A continued run keeps every value that it has run under."""
    return "; ".join(dict.fromkeys([*(earlier.split("; ") if earlier else []), *now.split("; ")]))
