"""Turn settings and a selection into runs, new or continued. Nothing is written until `open_runs`."""

import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

from polyglot_harness import __version__
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises import repositories
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import ExerciseSet
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.records import FORMAT_VERSION
from polyglot_harness.runs import catalog, rundir
from polyglot_harness.runs.rundir import Against, Manifest, Run
from polyglot_harness.settings import Settings
from polyglot_harness.userfiles import benchmark_dir, is_path, user_path

MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class Assignment:
    """One exercise, to be done in one run."""

    exercise: Exercise
    settings: Settings
    run_dir: Path


@dataclass(frozen=True)
class Plan:
    path: Path
    manifest: Manifest
    exercise_set: ExerciseSet
    exercises: Sequence[Exercise]  # to do now, in order
    is_new: bool = False
    replaces: Sequence[Path] = ()  # the earlier runs that --clean sets aside
    is_only_one: bool = False  # no other run may have its name

    @property
    def label(self) -> str:
        """What sets it apart from the other runs of its grid."""
        return self.path.name.removeprefix(self.manifest.experiment).lstrip("-")


def checked_name(name: str) -> str:
    length = len(catalog.undated(name.rstrip("/").rpartition("/")[2]).encode(errors="replace"))
    if not (name.isprintable() and 0 < length <= MAX_NAME_LENGTH):
        raise BadInput(f"A run's name must be 1 to {MAX_NAME_LENGTH} bytes of printable text.")
    return name


def plan_new(
    name: str,
    cells: Mapping[str, Settings],
    repeats: int,
    exercise_set: ExerciseSet,
    selector: Selector,
    ids: Collection[str],
    against: Against | None = None,
) -> list[Plan]:
    """`cells` holds the settings of a grid by label; a single run has the empty label."""
    exercises = [exercise_set.read(id_) for id_ in selector.ordered(ids)]
    first = next(iter(cells.values()))
    for language in first.judge.test_commands.keys() - exercise_set.sizes.keys():
        hint = did_you_mean(language, exercise_set.sizes)
        raise BadInput(f"--test-command names {language}, which the set does not have.{hint}")
    experiment = _new_path(name)
    shared = Manifest(
        harness_version=__version__,
        experiment=experiment.name,
        grid_size=len(cells) * repeats,
        exercises_dir=exercise_set.address,
        set_revision=repositories.revision(exercise_set.path),
        set_sizes=exercise_set.sizes,
        selector=selector,
        selection={exercise.id: exercise.digest() for exercise in exercises},
        matching=None if against or first.replay or first.rejudge else sum(map(selector.matches, exercise_set.folders)),
        settings=first,
        against=against,
    )
    shown = [as_shown(exercise, first) for exercise in exercises]
    plans: list[Plan] = []
    for (label, settings), repeat in product(cells.items(), range(1, repeats + 1)):
        path = experiment.with_name("-".join(filter(None, (experiment.name, label, f"r{repeat}" * (repeats > 1)))))
        place: dict[str, Any] = {"cell": label, "repeat": repeat, "position": len(plans)}
        manifest = replace(shared, settings=settings, **place)
        plans.append(Plan(path, manifest, exercise_set, shown, is_new=True))
    return plans


def plan_continued(
    manifests: Mapping[Path, Manifest],
    exercise_set: ExerciseSet,
    selector: Mapping[str, Any],
    notify: Callable[[str], None],
) -> list[Plan]:
    """`selector` holds the selecting options that were given this time."""
    path, first = next(iter(manifests.items()))
    grid = catalog.find_experiments(str(path.with_name(first.experiment)))
    if grid and len(grid[0]) < first.grid_size:
        notify(f"Warning: only {len(grid[0])} of the grid's {first.grid_size} runs exist.")
    return [_widened(path, manifest, exercise_set, selector) for path, manifest in manifests.items()]


def as_shown(exercise: Exercise, settings: Settings) -> Exercise:
    """The exercise as its solver sees it."""
    if not settings.fair:
        return exercise
    from polyglot_harness.exercises.fair import made_fair

    return made_fair(exercise)


def unfinished(plans: Sequence[Plan]) -> list[Assignment]:
    """What is yet to do, or errored. A grid's runs advance together, so that a part of it can be compared."""
    queues = []
    for plan in plans:
        run = rundir.load_run(plan.path) if plan.path.exists() else None
        exercises = [exercise for exercise in plan.exercises if not (run and run.is_finished(exercise.id))]
        queues.append([Assignment(exercise, plan.manifest.settings, plan.path) for exercise in exercises])
    return [assignment for row in zip_longest(*queues) for assignment in row if assignment]


def find_again(address: str) -> Path:
    """A run that another one names, although it, or the whole benchmark directory, has been moved or renamed."""
    name = Path(address).name
    for path in (benchmark_dir() / address, benchmark_dir() / name):
        if path.is_dir():
            return path
    raise BadInput(f"The run {address} is gone. Put it back in {benchmark_dir()}.")


def common_path(plans: Sequence[Plan]) -> Path:
    """What to give --cont for just these runs."""
    path, manifest = plans[0].path, plans[0].manifest
    if len(plans) == 1:
        return path
    one_cell = all(plan.manifest.cell == manifest.cell for plan in plans)
    return path.with_name(manifest.cell_name if one_cell else manifest.experiment)


def paid_so_far(runs: Sequence[Run]) -> float:
    return sum(run.paid for run in runs)


@contextmanager
def open_runs(
    plans: Sequence[Plan], toolchains: Mapping[str, str], isolation: str, notify: Callable[[str], None]
) -> Iterator[None]:
    """Create the runs or update their manifests, and hold their locks. `toolchains` is by language and by exercise."""
    for path in plans[0].replaces:
        notify(f"Moved {path.name} to {_set_aside(path)}")
    with ExitStack() as locks:
        for plan in plans:
            manifest = _with_machine(plan, toolchains, isolation, notify)
            if plan.is_new:
                rundir.create(plan.path, manifest)
                if plan is plans[0] and plan.is_only_one:
                    _yield_to_namesake(plan)
            locks.enter_context(rundir.locked(plan.path))
            rundir.write_manifest(plan.path, manifest)
            notify(f"Run: {plan.path}")
        yield


def _set_aside(run_dir: Path) -> Path:
    destination = run_dir.parent / "OLD" / f"{datetime.now().strftime(catalog.DATE_FORMAT)}{run_dir.name}"
    destination.parent.mkdir(exist_ok=True)
    with rundir.locked(run_dir):
        return run_dir.rename(destination)


def _yield_to_namesake(plan: Plan) -> None:
    """Another process may have started the same run while this one got ready. Of two, the later one sees both."""
    name = plan.path.with_name(catalog.undated(plan.manifest.experiment))
    if len(catalog.find_experiments(str(name))) > 1:
        shutil.rmtree(plan.path)
        raise BadInput(f"{name.name} is in use by another process, which has just started it.")


def _with_machine(plan: Plan, toolchains: Mapping[str, str], isolation: str, notify: Callable[[str], None]) -> Manifest:
    earlier = plan.manifest.toolchains | plan.manifest.dependencies
    versions = earlier | {name: _joined(earlier.get(name), version) for name, version in toolchains.items()}
    for name in earlier:
        if versions[name] != earlier[name]:
            notify(f"Warning: {name} was judged with {earlier[name]}, and now with {toolchains[name]}.")
    return replace(
        plan.manifest,
        format_version=FORMAT_VERSION,
        toolchains={name: version for name, version in versions.items() if "/" not in name},
        dependencies={name: version for name, version in sorted(versions.items()) if "/" in name},
        isolation=_joined(None if plan.is_new else plan.manifest.isolation, isolation),
    )


def _widened(path: Path, manifest: Manifest, exercise_set: ExerciseSet, given: Mapping[str, Any]) -> Plan:
    asked, against = replace(manifest.selector, **given), manifest.against
    pool = catalog.load_baseline(against)[0].selection if against and given else exercise_set.folders
    chosen = asked.select(pool, having={*manifest.selection, *manifest.left_out}) if given else []
    # A sample stays the same sample unless -n asks for another size.
    may_widen = ("count" in given or asked.count < 0) and not (manifest.settings.replay or manifest.settings.rejudge)
    added, selector = chosen if may_widen else [], replace(manifest.selector, count=asked.count)
    ids = selector.ordered({*manifest.selection, *added})
    exercises = [exercise_set.read(id_, manifest.selection.get(id_)) for id_ in ids]
    digests = {exercise.id: exercise.digest() for exercise in exercises}
    # A filter given now limits what is paid for now, though the run's selection never shrinks.
    exercises = [exercise for exercise in exercises if Selector(**given).matches(exercise.id)]
    if against:
        # A wider selection is a new question.
        stopped_at = against.stopped_at if len(digests) == len(manifest.selection) else None
        against = replace(against, stopped_at=stopped_at, completing=bool(stopped_at))
    # What was left out is checked again, since the machine may have been mended.
    again = {exercise.id for exercise in exercises}
    left_out = {id_: cause for id_, cause in manifest.left_out.items() if id_ not in again}
    manifest = replace(manifest, selector=selector, selection=digests, left_out=left_out, against=against)
    manifest = replace(manifest, exercises_dir=exercise_set.address)
    return Plan(path, manifest, exercise_set, [as_shown(exercise, manifest.settings) for exercise in exercises])


def without_date(name: str) -> str:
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


def _joined(earlier: str | None, now: str) -> str:
    """A continued run keeps every value that it has run under."""
    return "; ".join(dict.fromkeys([*(earlier.split("; ") if earlier else []), *now.split("; ")]))
