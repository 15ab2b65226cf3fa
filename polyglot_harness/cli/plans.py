"""From the options to plans: load the earlier runs, finish the settings, and hand them to planning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from polyglot_harness import __version__
from polyglot_harness.cli import grid
from polyglot_harness.cli.agents import agent_warnings
from polyglot_harness.cli.configure import configure
from polyglot_harness.cli.options import Options
from polyglot_harness.cli.sources import find_source, own_manifest, require_same_solver, with_source_found
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises import repositories
from polyglot_harness.exercises.exercise_set import DEFAULT_SET, SAMPLE_SET, open_set
from polyglot_harness.runs import catalog, planning
from polyglot_harness.runs.planning import Plan
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.settings import Settings
from polyglot_harness.solving import templates
from polyglot_harness.solving.solver import SolverFactory
from polyglot_harness.userfiles import nearest_file, read_text, user_path
from polyglot_harness.views.diffs import describe_change
from polyglot_harness.views.progress import tell


@dataclass(frozen=True)
class Planner:
    options: Options
    prompts: Path  # the defaults
    solver: SolverFactory | None

    def plan(self) -> list[Plan]:
        options, name = self.options, self._name()
        if not catalog.find_experiments(name):
            plans = self._new(name)
        elif options.cont:
            plans = self._continued(catalog.load_experiment(name))
        elif options.new or options.clean:
            replaced = [run.path for run in catalog.load_experiment(name)] if options.clean else []
            plans = self._new(planning.without_date(name), replaced)
        else:
            raise BadInput(
                f"A run named {name} exists. Add --cont to continue it as it was started, "
                "--clean to set it aside and start again, or --new to start another."
            )
        limits = plans[0].manifest.limits | options.given_limits
        return [replace(plan, manifest=replace(plan.manifest, limits=limits)) for plan in plans]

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
            raise BadInput("Name a model with --model, such as openai/gpt-5.4, or reference for a self-check.")
        self._refuse_unread_prompts()
        cells = self._settings(source.settings)
        for settings in cells.values():
            require_same_solver(source, settings)
        for warning in agent_warnings(options, next(iter(cells.values()))):
            tell(f"Warning: {warning}")
        if (options.editor_model or options.editor_edit_format) and not any(each.editor for each in cells.values()):
            raise BadInput("--editor-model and --editor-edit-format go with --edit-format architect.")
        exercise_set = open_set(options.exercises_dir or source.exercises_dir or DEFAULT_SET, tell)
        cells = {label: replace(cell, judge=exercise_set.with_toolchains(cell.judge)) for label, cell in cells.items()}
        selector = replace(source.selector, **options.selector)
        ids = selector.select(source.pool or exercise_set.folders)
        for label, settings in cells.items() if source.baseline else ():
            for line in describe_change(source.runs[0], settings):
                tell(f"{label}: {line}" if label else line)
        repeats = options.repeat or source.repeats
        plans = planning.plan_new(name, cells, repeats, exercise_set, selector, ids, source.baseline)
        first, *others = map(self._with_command, plans)
        has_namesake = options.new or len(catalog.find_experiments(planning.without_date(name))) > bool(replaced)
        return [replace(first, replaces=replaced, is_only_one=not has_namesake), *others]

    def _with_command(self, plan: Plan) -> Plan:
        """The set goes by its stored address, which holds no credential."""
        manifest, options = plan.manifest, self._cells[plan.manifest.cell]
        is_implied = options.exercises_dir == (str(SAMPLE_SET) if options.demo else None)
        options = replace(options, exercises_dir=None if is_implied else manifest.exercises_dir)
        return replace(plan, manifest=replace(manifest, command=options.command(catalog.undated(manifest.cell_name))))

    def _continued(self, runs: Sequence[Run]) -> list[Plan]:
        options, manifests = self.options, {run.path: own_manifest(run, "continued") for run in runs}
        manifests = {path: replace(old, settings=with_source_found(old.settings)) for path, old in manifests.items()}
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
        if options.fresh not in (None, bool(first.against and first.against.fresh)):
            raise BadInput("--cont cannot change fresh. Use --new for another run.")
        # Every run must be among the cells given, and every cell among the runs.
        wanted = {path: list(self._settings(old.settings).values()) for path, old in manifests.items()}
        for column in zip(*wanted.values(), strict=True):
            _unchanged([(old.settings, new) for old, new in zip(manifests.values(), column, strict=True)])
        self._mention_edited_prompts(runs[0], first)
        exercise_set = open_set(options.exercises_dir or first.exercises_dir, tell)
        updated = {
            path: replace(old, settings=_unchanged([(old.settings, new) for new in wanted[path]]))
            for path, old in manifests.items()
        }
        return planning.plan_continued(updated, exercise_set, options.selector, tell)

    def _settings(self, base: Settings) -> dict[str, Settings]:
        """Each cell's. A template that `base` lacks, such as one newer than its run, is today's."""
        name = getattr(self.solver, "__name__", type(self.solver).__name__) if self.solver else None
        cells = {}
        for label, options in self._cells.items():
            path = options.value("prompts")
            file = str(path) if path else base.prompts_file
            # A baseline brings no templates, so that its file is read again as it is now.
            prompts = self._default_prompts | base.prompts if base.prompts and not path else self._read_prompts(file)
            worded = replace(base, prompts=prompts, prompts_file=file, commit_hash=self._commit_hash)
            cells[label] = configure(options, worded, name)
        return cells

    def _read_prompts(self, file: str | None) -> dict[str, str]:
        if file and not (self.options.prompts or user_path(file).exists()):
            raise BadInput(f"The baseline was made with --prompts {file}, which is not here. Give --prompts.")
        return templates.load_prompts(self.prompts, user_path(file)) if file else self._default_prompts

    def _refuse_unread_prompts(self) -> None:
        """The installed command has its own prompts.py, so an edit to a clone's would go untested."""
        local, options = nearest_file("prompts.py"), self.options
        in_clone = local and local.with_name("polyglot_harness").is_dir() and not local.samefile(self.prompts)
        if options.prompts or options.replay or options.rejudge or options.leaderboard:
            return
        if local and in_clone and read_text(local) != read_text(self.prompts):
            raise BadInput(
                f"{local} differs from the prompts of the installed command. To test it, add --prompts {local}. "
                f"For the installed ones, add --prompts {self.prompts}."
            )

    def _mention_edited_prompts(self, run: Run, manifest: Manifest) -> None:
        """Whoever mends a prompt and repeats the command expects a verdict on the mended one."""
        settings, file = manifest.settings, manifest.settings.prompts_file
        if manifest.harness_version != __version__ or settings.leaderboard or settings.replay or settings.rejudge:
            return
        if (file and not user_path(file).is_file()) or settings.prompts.items() <= self._read_prompts(file).items():
            return
        change = f"{file or self.prompts.name} has changed since {catalog.undated(run.name)} started."
        if self.options.against:
            raise BadInput(
                f"{change} To test it, give --clean in place of --cont. To finish the old run, omit --against."
            )
        tell(f"{change} --cont keeps the run's own prompts. To test the new ones, start again with --clean.")

    @cached_property
    def _cells(self) -> dict[str, Options]:
        return grid.cells(self.options)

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
