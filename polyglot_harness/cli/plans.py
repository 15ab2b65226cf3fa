"""From the options to plans: load the earlier runs, finish the settings, and hand them to planning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from polyglot_harness.cli import grid
from polyglot_harness.cli.agents import agent_warnings
from polyglot_harness.cli.configure import configure
from polyglot_harness.cli.options import Options
from polyglot_harness.cli.sources import find_source, own_manifest, require_same_solver
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises import repositories
from polyglot_harness.exercises.exercise_set import DEFAULT_SET, open_set
from polyglot_harness.runs import catalog, planning
from polyglot_harness.runs.planning import Plan
from polyglot_harness.runs.rundir import Run
from polyglot_harness.settings import Settings
from polyglot_harness.solving import templates
from polyglot_harness.solving.solver import SolverFactory
from polyglot_harness.views.diffs import describe_change


@dataclass(frozen=True)
class Planner:
    options: Options
    prompts: Path  # the defaults
    solver: SolverFactory | None
    notify: Callable[[str], None]

    def plan(self) -> tuple[list[Plan], list[Path]]:
        """The runs to work on, and the earlier runs that --clean sets aside."""
        options, name = self.options, self._name()
        if not catalog.find_experiments(name):
            return self._new(name), []
        if options.cont:
            return self._continued(catalog.load_experiment(name)), []
        if not (options.new or options.clean):
            raise BadInput(f"A run named {name} exists. Add --cont to continue it, or --new to start another.")
        replaced = [run.path for run in catalog.load_experiment(name)] if options.clean else []
        return self._new(planning.without_date(name), replaced), replaced

    def _name(self) -> str:
        options = self.options
        if len(names := options.names or []) > 1:
            raise BadInput(f"A run has one name, but {len(names)} were given: {', '.join(names)}.")
        if not (names or options.cont):
            raise BadInput("Give the run a name, as in: benchmark.py my-run --model MODEL")
        name = planning.checked_name(names[0].strip()) if names else catalog.latest()
        # With a solver named, --cont may start the run, so that a script can simply repeat its command.
        if options.cont and not (options.names_a_solver or self.solver):
            catalog.load_experiment(name)
        return name

    def _new(self, name: str, replaced: Sequence[Path] = ()) -> list[Plan]:
        options, source = self.options, find_source(self.options)
        if any(run.path in replaced for run in source.runs):
            raise BadInput(f"--clean would move the run that {source.flag} reads. Give the new run another name.")
        if not (options.asks_for_edits or options.no_aider or self.solver or any(run.manifest for run in source.runs)):
            raise BadInput("Name a model with --model, such as gpt-4o, or reference for a self-check.")
        cells = self._settings(source.settings)
        for settings in cells.values():
            require_same_solver(source, settings)
        for warning in agent_warnings(options, next(iter(cells.values()))):
            self.notify(f"Warning: {warning}")
        if (options.editor_model or options.editor_edit_format) and not any(each.editor for each in cells.values()):
            raise BadInput("--editor-model and --editor-edit-format go with --edit-format architect.")
        exercise_set = open_set(options.exercises_dir or source.exercises_dir or DEFAULT_SET, self.notify)
        cells = {label: replace(cell, judge=exercise_set.with_toolchains(cell.judge)) for label, cell in cells.items()}
        selector = replace(source.selector, **options.selector)
        ids = [id_ for id_ in selector.select(source.pool or exercise_set.folders) if id_ not in source.unusable]
        if not ids:
            raise BadInput(f"The run that {source.flag} reads has no verdict on any selected exercise.")
        for label, settings in cells.items() if source.baseline else ():
            for line in describe_change(source.runs[0], settings):
                self.notify(f"{label}: {line}" if label else line)
        repeats = options.repeat or source.repeats
        return planning.plan_new(name, cells, repeats, exercise_set, selector, ids, source.baseline)

    def _continued(self, runs: Sequence[Run]) -> list[Plan]:
        options, manifests = self.options, {run.path: own_manifest(run, "continued") for run in runs}
        first = next(iter(manifests.values()))
        repeats = max(manifest.repeat for manifest in manifests.values())
        if options.repeat not in (None, repeats):
            raise BadInput(f"--cont cannot change repeat, which was {repeats}. Use --new for another run.")
        if (source := find_source(options)).runs and not source.is_source_of(first):
            raise BadInput(f"--cont cannot change {source.flag[2:]}. Use --new for another run.")
        if first.against and options.margin not in (None, first.against.margin):
            raise BadInput(f"--cont cannot change margin, which was {first.against.margin:g}.")
        if (options.fail_on_regression or options.markdown) and not first.against:
            raise BadInput("--fail-on-regression and --markdown need a run that was started with --against.")
        if options.fresh and not (first.against and first.against.fresh):
            raise BadInput("--cont cannot change fresh. Use --new for another run.")
        # Every run must be among the cells given, and every cell among the runs.
        wanted = {path: list(self._settings(old.settings).values()) for path, old in manifests.items()}
        for column in zip(*wanted.values(), strict=True):
            _unchanged([(old.settings, new) for old, new in zip(manifests.values(), column, strict=True)])
        exercise_set = open_set(options.exercises_dir or first.exercises_dir, self.notify)
        updated = {
            path: replace(old, settings=_unchanged([(old.settings, new) for new in wanted[path]]))
            for path, old in manifests.items()
        }
        return planning.plan_continued(updated, exercise_set, options.selector, self.notify)

    def _settings(self, base: Settings) -> dict[str, Settings]:
        """Each cell's. A template that `base` lacks, such as one newer than its run, is today's."""
        name = getattr(self.solver, "__name__", type(self.solver).__name__) if self.solver else None
        base = replace(base, prompts=self._default_prompts | base.prompts, commit_hash=self._commit_hash)
        cells = {}
        for label, options in grid.cells(self.options).items():
            path = options.value("prompts")
            prompts = templates.load_prompts(self.prompts, path) if path else base.prompts
            cells[label] = configure(options, replace(base, prompts=prompts), name)
        return cells

    @cached_property
    def _default_prompts(self) -> dict[str, str]:
        return templates.load_prompts(self.prompts, None)

    @cached_property
    def _commit_hash(self) -> str | None:
        return repositories.revision(Path.cwd(), 7, search_parents=True)


def _unchanged(pairs: Sequence[tuple[Settings, Settings]]) -> Settings:
    """The new settings of a pair that scores alike; or else a refusal that names what differs in the nearest."""
    # The cells of a grid may differ only in their address, which cannot otherwise change a score.
    old, new = min(pairs, key=lambda pair: (len(pair[0].differences(pair[1])), pair[0].address != pair[1].address))
    if changes := old.differences(new):
        named = ", ".join(
            name if name.startswith("prompts.") else f"{name} ({was!r} -> {now!r})"
            for name, (was, now) in changes.items()
        )
        raise BadInput(f"--cont cannot change what affects scores: {named}. Use --new for another run.")
    return new
