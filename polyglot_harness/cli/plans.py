"""From the options to plans: find the earlier runs and the exercises, and finish the settings."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from msgspec import structs

from polyglot_harness import __version__
from polyglot_harness.cli.configure import agent_warnings, configure, grid_cells
from polyglot_harness.cli.options import Options
from polyglot_harness.errors import BadInput, did_you_mean
from polyglot_harness.exercises import repositories
from polyglot_harness.exercises.exercise_set import DEFAULT_SET, SAMPLE_SET, ExerciseSet, open_set
from polyglot_harness.exercises.fair import made_fair
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.runs import catalog
from polyglot_harness.runs.planning import Plan
from polyglot_harness.runs.rundir import Against, Manifest, Run
from polyglot_harness.runs.tries import TRIES
from polyglot_harness.settings import PUBLISHED_RULES, Agent, Chat, Custom, NoSolver, Settings, Stored
from polyglot_harness.solving import templates
from polyglot_harness.solving.solver import SolverFactory
from polyglot_harness.userfiles import is_path, nearest_file, read_text, user_path
from polyglot_harness.views.diffs import describe_change
from polyglot_harness.views.text import tell

MAX_NAME_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class Source:
    """What a new run takes from an earlier one. With no earlier run, these are the defaults."""

    flag: str = ""
    runs: Sequence[Run] = ()
    settings: Settings = field(default_factory=Settings)
    exercises_dir: str | None = None
    selector: Selector = field(default_factory=Selector)
    pool: Collection[str] = ()  # the exercises to select from, if not the whole set
    repeats: int = 1
    baseline: Against | None = None

    def is_source_of(self, manifest: Manifest) -> bool:
        if self.baseline:
            return bool(manifest.against and catalog.find_again(manifest.against.baseline[0]) == self.runs[0].path)
        earlier = manifest.settings.replay if self.settings.replay else manifest.settings.rejudge
        return bool(earlier and catalog.find_again(earlier) == self.runs[0].path)


def find_source(options: Options) -> Source:
    if options.replay:
        return _recorded(options.replay, "replay", "replayed")
    if options.rejudge:
        return _recorded(options.rejudge, "rejudge", "judged again")
    return _baseline(options.against, options) if options.against else Source()


def pool_of(baseline: Run) -> list[str]:
    """All that it was to do, unless it is by aider's harness and so cannot be completed."""
    return list(baseline.manifest.selection if baseline.manifest else filter(baseline.is_finished, baseline.selection))


def own_manifest(run: Run, purpose: str) -> Manifest:
    if run.manifest is None:
        raise BadInput(f"{run.name} cannot be {purpose}: it has no manifest, as when aider's harness wrote it.")
    return run.manifest


def require_same_solver(source: Source, settings: Settings) -> None:
    """The record of a replay or a rejudging must describe the solver that did the work."""
    for name in source.settings.differences(settings):
        group = name.partition(".")[0]
        if settings.replay and group in ("model", "editor") and not name.endswith(".reasoning_tag"):
            raise BadInput(f"--replay cannot change {name}: the recorded replies were given without that change.")
        if settings.rejudge and group not in ("judge", "tries"):
            raise BadInput(f"--rejudge cannot change {name}: the stored files were written without that change.")


def one_run(name: str, flag: str) -> Run:
    run, *others = catalog.load_experiment(name)
    if others and catalog.undated(run.name) != catalog.undated(Path(name).name):  # --against may have added repeats
        raise BadInput(f"{name} is a grid. Give {flag} one of its runs, such as {run.name}.")
    return run


def _recorded(name: str, kind: str, purpose: str) -> Source:
    run = one_run(name, f"--{kind}")
    manifest = own_manifest(run, purpose)
    finished = [id_ for id_ in run.selection if run.is_finished(id_)]
    if kind == "replay":
        if manifest.settings.agent:
            raise BadInput(f"{run.name} is an agent's run, which cannot be replayed. --rejudge tests its files again.")
        chat = manifest.settings.solver
        if not (finished and isinstance(chat, Chat) and not manifest.settings.is_reference):
            raise BadInput(f"{run.name} has no finished exercise with recorded replies.")
        settings = replace(manifest.settings, solver=structs.replace(chat, replay=str(run.path)))
    else:
        finished = [id_ for id_ in finished if (run.folder(id_) / TRIES).is_file()]
        if not finished:
            hint = " It is of format 1, which did not store them: try --replay." * (manifest.format_version == 1)
            raise BadInput(f"{run.name} has no finished exercise with stored tries.{hint}")
        settings = replace(manifest.settings, solver=Stored(str(run.path), _live(manifest.settings)), test=True)
    return Source(flag=f"--{kind}", runs=[run], settings=settings, exercises_dir=manifest.exercises_dir, pool=finished)


def _live(settings: Settings) -> Chat | Agent | Custom | NoSolver:
    """The solver as it was before any replay or rejudging."""
    return structs.replace(settings.author, replay=None) if isinstance(settings.author, Chat) else settings.author


def _baseline(name: str, options: Options) -> Source:
    runs, *others = catalog.by_cell(catalog.load_experiment(name))
    manifest = runs[0].manifest
    if others and manifest:
        raise BadInput(f"{name} is a grid. Give --against one of its settings, such as {manifest.cell_name}.")
    if not any(result.tests_outcomes and not result.errored for run in runs for result in run.results.values()):
        raise BadInput(f"{name} has no scored exercise, so it cannot be a baseline.")
    baseline = Against(
        baseline=tuple(catalog.address_of(run.path) for run in runs),
        margin=options.margin or Against.margin,
        fresh=bool(options.fresh),
    )
    source = Source(flag="--against", runs=runs, pool=pool_of(runs[0]), baseline=baseline)
    if manifest is None:
        return replace(source, settings=PUBLISHED_RULES)
    settings = replace(manifest.settings, prompts={}, solver=_live(manifest.settings))
    selector = Selector(seed=manifest.selector.seed)
    repeats = sum(bool(run.manifest and run.manifest.position < manifest.grid_size) for run in runs) or 1  # asked for
    return replace(source, settings=settings, exercises_dir=manifest.exercises_dir, selector=selector, repeats=repeats)


class Planner:
    def __init__(self, options: Options, prompts: Path, solver: SolverFactory | None = None) -> None:
        """`prompts` is the file of the default templates."""
        self.options, self.prompts, self.solver = options, prompts, solver
        self._cells, self._default_prompts = grid_cells(options), templates.load_prompts(prompts, None)
        self._commit_hash = repositories.revision(Path.cwd(), 7, search_parents=True)

    def plan(self) -> list[Plan]:
        options, name = self.options, self._name()
        earlier = catalog.find_experiments(name)
        # With a solver named, --cont may start the run, so that a script can simply repeat its command.
        if options.cont and (earlier or not (options.names_a_solver or self.solver)):
            runs = catalog.load_experiment(name)
            # The repeats that another run's --against added to this one are that run's to finish.
            added = [run for run in runs if run.manifest and run.manifest.position >= run.manifest.grid_size]
            plans = self.continued([run for run in runs if run.against or run not in added] or runs)
            self._mention_edited_prompts(plans[0])
        elif earlier and not (options.new or options.clean):
            raise BadInput(
                f"A run named {name} exists. Add --cont to continue it as it was started, "
                "--clean to set it aside and start again, or --new to start another."
            )
        else:
            replaced = [run.path for run in catalog.load_experiment(name)] if earlier and options.clean else []
            dateless = str(Path(name).with_name(catalog.undated(Path(name).name)))
            first, *others = self._new(dateless if earlier else name, replaced)
            has_namesake = options.new or len(catalog.find_experiments(dateless)) > bool(replaced)
            plans = [replace(first, replaces=replaced, is_only_one=not has_namesake), *others]
        limits = plans[0].manifest.limits | options.given_limits
        return [replace(plan, manifest=replace(plan.manifest, limits=limits)) for plan in plans]

    def _name(self) -> str:
        if len(names := self.options.values("names")) > 1:
            raise BadInput(f"A run has one name, but {len(names)} were given: {', '.join(names)}.")
        if not (names or self.options.cont):
            raise BadInput("Give the run a name, as in: benchmark.py my-run --model MODEL")
        name: str = names[0] if names else catalog.latest()
        length = len(catalog.undated(name.rstrip("/").rpartition("/")[2]).encode(errors="replace"))
        if not (name.isprintable() and 0 < length <= MAX_NAME_LENGTH):
            raise BadInput(f"A run's name must be 1 to {MAX_NAME_LENGTH} bytes of printable text.")
        return str(user_path(name).resolve()) if is_path(name) else name

    def _new(self, name: str, replaced: Sequence[Path]) -> Iterator[Plan]:
        options, source = self.options, find_source(self.options)
        if any(run.path in replaced for run in source.runs):
            raise BadInput(f"--clean would move the run that {source.flag} reads. Give the new run another name.")
        cells = self._new_settings(source)
        exercise_set = open_set(options.exercises_dir or source.exercises_dir or DEFAULT_SET, tell)
        cells = {label: replace(cell, judge=exercise_set.with_toolchains(cell.judge)) for label, cell in cells.items()}
        selector, first = replace(source.selector, **options.selector), next(iter(cells.values()))
        for language in first.judge.test_commands.keys() - exercise_set.sizes.keys():
            hint = did_you_mean(language, exercise_set.sizes)
            raise BadInput(f"--test-command names {language}, which the set does not have.{hint}")
        exercises = list(map(exercise_set.read, selector.ordered(selector.select(source.pool or exercise_set.folders))))
        experiment, repeats = catalog.new_path(name), options.repeat or source.repeats
        shared = Manifest(
            harness_version=__version__,
            experiment=experiment.name,
            grid_size=len(cells) * repeats,
            exercises_dir=exercise_set.address,
            set_revision=repositories.revision(exercise_set.path),
            set_sizes=exercise_set.sizes,
            selector=selector,
            selection={exercise.id: exercise.digest() for exercise in exercises},
            matching=None if source.runs else sum(map(selector.matches, exercise_set.folders)),
            settings=first,
            against=source.baseline,
        )
        shown = list(map(made_fair, exercises)) if first.fair else exercises
        for label, settings in cells.items() if source.baseline else ():
            for line in describe_change(source.runs[0], settings):
                tell(f"{label}: {line}" if label else line)
        for position, (label, repeat) in enumerate(product(cells, range(1, repeats + 1))):
            manifest = replace(shared, settings=cells[label], cell=label, repeat=repeat, position=position)
            path = experiment.with_name(manifest.cell_name + f"-r{repeat}" * (repeats > 1))
            yield Plan(path, replace(manifest, command=self._command(manifest)), exercise_set, shown, is_new=True)

    def _new_settings(self, source: Source) -> dict[str, Settings]:
        options = self.options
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
        return cells

    def _command(self, manifest: Manifest) -> str:
        """The set goes by its stored address, which holds no credential."""
        options = self._cells[manifest.cell]
        is_implied = options.exercises_dir == (str(SAMPLE_SET) if options.demo else None)
        options = replace(options, exercises_dir=None if is_implied else manifest.exercises_dir)
        return options.command(catalog.undated(manifest.cell_name))

    def continued(self, runs: Sequence[Run]) -> list[Plan]:
        manifests = [own_manifest(run, "continued") for run in runs]
        first, old = manifests[0], [manifest.settings for manifest in manifests]
        self._require_same_question(manifests)
        # Every run must be among the cells given, and every cell among the runs.
        wanted = [[(was, now) for now in self._settings(was).values()] for was in old]
        for column in zip(*wanted, strict=True):
            _unchanged(column)
        grid = catalog.find_experiments(str(runs[0].path.with_name(first.experiment)))
        if grid and len(grid[0]) < first.grid_size:
            tell(f"Warning: only {len(grid[0])} of the grid's {first.grid_size} runs exist.")
        exercise_set = open_set(self.options.exercises_dir or first.exercises_dir, tell)
        return [
            self._widened(run.path, replace(manifest, settings=_unchanged(row)), exercise_set)
            for run, manifest, row in zip(runs, manifests, wanted, strict=True)
        ]

    def _require_same_question(self, manifests: Sequence[Manifest]) -> None:
        options, against = self.options, manifests[0].against
        if (source := find_source(options)).runs and not source.is_source_of(manifests[0]):
            raise BadInput(f"--cont cannot change {source.flag[2:]}. Use --new for another run.")
        if (options.fail_on_regression or options.markdown) and not against:
            raise BadInput("--fail-on-regression and --markdown need a run that was started with --against.")
        repeats = max((each.repeat for each in manifests if each.position < each.grid_size), default=1)
        fixed = {"repeat": repeats, "margin": against and against.margin, "fresh": bool(against and against.fresh)}
        for name, was in fixed.items():
            if options.value(name) not in (None, was):
                raise BadInput(f"--cont cannot change {name}, which was {was}. Use --new for another run.")

    def _widened(self, path: Path, manifest: Manifest, exercise_set: ExerciseSet) -> Plan:
        given, against, settings = self.options.selector, manifest.against, manifest.settings
        asked = replace(manifest.selector, **given)
        pool = pool_of(catalog.load_baseline(against)[0]) if against and given else exercise_set.folders
        chosen = asked.select(pool, having={*manifest.selection, *manifest.left_out}) if given else []
        # A sample stays the same sample unless -n asks for another size.
        may_widen = ("count" in given or asked.count < 0) and not (settings.replay or settings.rejudge)
        selector = replace(manifest.selector, count=asked.count)
        ids = selector.ordered({*manifest.selection, *(chosen if may_widen else ())})
        exercises = [exercise_set.read(id_, manifest.selection.get(id_)) for id_ in ids]
        digests = {exercise.id: exercise.digest() for exercise in exercises}
        if against:  # a wider selection is a new question
            stopped_at = against.stopped_at if len(digests) == len(manifest.selection) else None
            against = replace(against, stopped_at=stopped_at, completing=bool(stopped_at))
        # A filter given now limits what is paid for now, though the run's selection never shrinks.
        now = {e.id: made_fair(e) if settings.fair else e for e in exercises if Selector(**given).matches(e.id)}
        # What was left out is checked again, since the machine may have been mended.
        left_out = {id_: cause for id_, cause in manifest.left_out.items() if id_ not in now}
        manifest = replace(manifest, selector=selector, selection=digests, left_out=left_out, against=against)
        return Plan(path, replace(manifest, exercises_dir=exercise_set.address), exercise_set, list(now.values()))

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
        """`file` may also name a run."""
        if not file:
            return self._default_prompts
        if not user_path(file).is_file() and catalog.find_experiments(file):
            manifest = own_manifest(one_run(file, "--prompts"), "read for its prompts")
            return self._default_prompts | manifest.settings.prompts
        if not (self.options.prompts or user_path(file).exists()):
            raise BadInput(f"The baseline was made with --prompts {file}, which is not here. Give --prompts.")
        return templates.load_prompts(self.prompts, user_path(file))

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

    def _mention_edited_prompts(self, plan: Plan) -> None:
        """Whoever mends a prompt and repeats the command expects a verdict on the mended one."""
        settings, file = plan.manifest.settings, plan.manifest.settings.prompts_file
        if plan.manifest.harness_version != __version__ or settings.leaderboard or settings.replay or settings.rejudge:
            return
        if (file and not user_path(file).is_file()) or settings.prompts.items() <= self._read_prompts(file).items():
            return
        change = f"{file or self.prompts.name} has changed since {catalog.undated(plan.path.name)} started."
        if self.options.against:
            remedy = "To test it, give --clean in place of --cont. To finish the old run, omit --against."
            raise BadInput(f"{change} {remedy}")
        tell(f"{change} --cont keeps the run's own prompts. To test the new ones, start again with --clean.")


def _unchanged(pairs: Sequence[tuple[Settings, Settings]]) -> Settings:
    """The new settings of a pair that scores alike; or else a refusal that names what differs in the nearest."""
    # The cells of a grid may differ only in their address, which cannot otherwise change a score.
    old, new = min(pairs, key=lambda pair: (len(pair[0].differences(pair[1])), pair[0].address != pair[1].address))
    if changes := old.differences(new):
        values = {name: f" ({was!r} -> {now!r})" for name, (was, now) in changes.items()}
        named = ", ".join(name if name.startswith("prompts.") else name + values[name] for name in changes)
        raise BadInput(f"--cont cannot change what affects scores: {named}. Use --new for another run.")
    return new
