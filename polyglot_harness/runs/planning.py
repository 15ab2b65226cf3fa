"""What a command is to do in each run. Nothing is written until `open_runs`."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import ExerciseSet
from polyglot_harness.records import FORMAT_VERSION, LeftOut, Result
from polyglot_harness.runs import catalog, rundir
from polyglot_harness.runs.rundir import Manifest
from polyglot_harness.settings import Settings

RunExercise = Callable[..., Result | LeftOut]  # as in benchmark.py


class Assignment(NamedTuple):
    """One exercise, to be done in one run."""

    exercise: Exercise
    settings: Settings
    run_dir: Path

    @property
    def key(self) -> tuple[Path, str]:
        return self.run_dir, self.exercise.id


@dataclass(frozen=True)
class Plan:
    path: Path
    manifest: Manifest
    exercise_set: ExerciseSet
    exercises: Sequence[Exercise]  # to do now, in order
    is_new: bool = False
    is_baseline: bool = False  # it is worked on for the sake of a comparison with it
    replaces: Sequence[Path] = ()  # the earlier runs that --clean sets aside
    is_only_one: bool = False  # no other run may have its name

    @property
    def label(self) -> str:
        """What sets it apart from the other runs that are being worked on."""
        in_grid = self.path.name.removeprefix(self.manifest.experiment).lstrip("-")
        return catalog.undated(self.path.name) if self.is_baseline else in_grid


def unfinished(plans: Sequence[Plan], head_start: int = 0) -> list[Assignment]:
    """What is yet to do, or errored. A grid's runs advance together, so that a part of it can be compared.

    In a comparison each setting runs `head_start` exercises ahead of the next, which then seldom waits for its replies.
    """
    found, settings = [], [(plan.is_baseline, plan.manifest.cell_name) for plan in plans]
    order = sorted(dict.fromkeys(settings), key=lambda setting: not setting[0])
    for plan, rank in zip(plans, map(order.index, settings), strict=True):
        run = rundir.load_run(plan.path) if plan.path.exists() else None
        # A comparison is looked at repeat by repeat, and may not need the later ones.
        stage, lag = (plan.manifest.repeat, rank * head_start) if plan.manifest.against or plan.is_baseline else (0, 0)
        for place, exercise in enumerate(plan.exercises, lag):
            if not (run and run.is_finished(exercise.id)):
                found.append(((stage, place, rank), Assignment(exercise, plan.manifest.settings, plan.path)))
    return [assignment for _, assignment in sorted(found, key=itemgetter(0))]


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
                    _require_sole_name(plan)
            locks.enter_context(rundir.locked(plan.path))
            rundir.write_manifest(plan.path, manifest)
            notify(f"Run: {plan.path}")
        yield


def _set_aside(run_dir: Path) -> Path:
    destination = run_dir.parent / "OLD" / f"{datetime.now().strftime(catalog.DATE_FORMAT)}{run_dir.name}"
    destination.parent.mkdir(exist_ok=True)
    with rundir.locked(run_dir):
        return run_dir.rename(destination)


def _require_sole_name(plan: Plan) -> None:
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


def _joined(earlier: str | None, now: str) -> str:
    """A continued run keeps every value that it has run under."""
    return "; ".join(dict.fromkeys([*(earlier.split("; ") if earlier else []), *now.split("; ")]))
