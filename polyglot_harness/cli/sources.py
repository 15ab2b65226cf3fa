"""The earlier run that a new one starts from, under --replay, --rejudge or --against."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from polyglot_harness.cli.options import Options
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.runs import catalog
from polyglot_harness.runs.rundir import Against, Manifest, Run
from polyglot_harness.runs.tries import TRIES
from polyglot_harness.settings import PUBLISHED_RULES, Agent, Chat, Custom, NoSolver, Settings, Stored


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


def with_source_found(settings: Settings) -> Settings:
    """The run that is replayed or judged again may have moved since the start."""
    match solver := settings.solver:
        case Chat(replay=str(address)):
            solver = structs.replace(solver, replay=str(catalog.find_again(address)))
        case Stored(run=address):
            solver = structs.replace(solver, run=str(catalog.find_again(address)))
    return replace(settings, solver=solver)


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
    runs, *others = catalog.load_cells(name)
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
