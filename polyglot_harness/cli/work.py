"""One command's work on its runs: what is done next and where, and who is told of each outcome."""

import itertools
import shlex
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from polyglot_harness.cli.options import Options
from polyglot_harness.cli.plans import Planner
from polyglot_harness.cli.readiness import get_ready
from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.models import reuse
from polyglot_harness.records import LeftOut, Result
from polyglot_harness.runs import catalog, planning, rundir
from polyglot_harness.runs.planning import Assignment, Plan, RunExercise
from polyglot_harness.runs.rundir import Against, Run, load_run, read_manifest, update_against
from polyglot_harness.runs.symptoms import EarlyWarnings
from polyglot_harness.sandbox import detect
from polyglot_harness.sandbox.limits import require_open_files
from polyglot_harness.settings import Custom, Stored
from polyglot_harness.stats.compare import compare
from polyglot_harness.stats.pairs import EarlyStops
from polyglot_harness.userfiles import benchmark_dir
from polyglot_harness.views.progress import Progress
from polyglot_harness.views.text import tell


class Work:
    def __init__(self, plans: Sequence[Plan], options: Options, prompts: Path, run_exercise: RunExercise) -> None:
        self._asked, self._run_exercise = plans, run_exercise
        self._options = options = replace(options, **plans[0].manifest.limits)
        self._plans: dict[Path, Plan] = {}  # those that are open
        self._outcomes: dict[tuple[Path, str], Result | LeftOut] = {}
        self._stack = ExitStack()
        against = plans[0].manifest.against
        self._repeats = Repeats(plans, against, prompts) if against and options.max_cost is not None else None
        self.control = Control(options.limits, tell)
        may_stop = not (options.cont or options.replay or options.rejudge)
        self.control.on_symptoms = EarlyWarnings(self.control, may_stop, lambda run_dir: self._plans[run_dir].label)
        # The further threads keep the model busy while others wait for their tests.
        further = 0 if options.sleep or options.ray else self.control.limits.test_slots
        self.threads = self.control.limits.threads + further

    @contextmanager
    def opened(self) -> Iterator[Iterator[Sequence[Assignment]]]:
        """Gives the passes over the exercises."""
        options, plans, against = self._options, self._asked, self._asked[0].manifest.against
        require_open_files(self.control.limits, len(plans), agents=any(plan.manifest.settings.agent for plan in plans))
        runs = [*(plan.path for plan in plans), *map(catalog.find_again, against.baseline if against else ())]
        # In full, since a Ray node may share this machine's files but not its working directory.
        hidden = [benchmark_dir(), plans[0].exercise_set.path, *runs, Path(".env").absolute()]
        with self._stack, closing(self._passes()) as passes:
            if options.ray:
                from polyglot_harness.runs.cluster import connect

                connection = connect(options.ray, self.control, options.test_slots, hidden, self._run_exercise)
                cluster = self._stack.enter_context(connection)
                self._get_ready = partial(cluster.get_ready, get_ready)
                self.run_exercise: Callable[[Assignment], Result | LeftOut] = cluster.run
            else:
                sandbox = detect(hidden)
                self._get_ready = partial(get_ready, control=self.control, sandbox=sandbox)
                self.run_exercise = partial(self._run_exercise, control=self.control, sandbox=sandbox)
            self._open(plans)
            self.control.charge(self._paid())
            self.control.start_clock()
            yield passes

    def _passes(self) -> Generator[Sequence[Assignment], None, None]:
        """What is unfinished, then once more what errored, and then any repeats that a comparison still needs."""
        if self._repeats:
            self._add(self._repeats, self._repeats.at_first)
        while True:
            unfinished = planning.unfinished(list(self._plans.values()), head_start=self.control.limits.threads - 1)
            new = [each for each in unfinished if each.key not in self._outcomes]
            yield from self._one_pass(new)
            outcomes = [(each, self._outcomes.get(each.key)) for each in new]
            again = [each for each, outcome in outcomes if isinstance(outcome, Result) and outcome.transient]
            if again and not self.control.reason:
                tell(f"Trying once more what errored: {', '.join(dict.fromkeys(each.exercise.id for each in again))}")
                yield from self._one_pass(again)
            if not (first := self.runs()[0]).selection:
                raise BadInput("Every selected exercise is left out. {}: {}".format(*min(first.left_out.items())))
            if self.control.reason or not (self._repeats and self._add(self._repeats, self._repeats.next)):
                return

    def start(self, assignment: Assignment) -> bool:
        """Whether the exercise is still needed. If so, the replies that it may reuse are laid ready."""
        paired = self._paired.get(assignment.key)  # it goes first, or both would buy the same request
        while paired and paired.key not in self._outcomes and not self._stops.is_decided(paired.run_dir):
            self.control.sleep(0.05)
        if self._stops.is_decided(assignment.run_dir):
            return False
        self.control.raise_if_stopped()
        reuse.prepare(assignment.run_dir, assignment.exercise.id)
        return True

    def finish(self, assignment: Assignment, outcome: Result | LeftOut) -> None:
        run_dir = assignment.run_dir
        self._outcomes[assignment.key] = outcome
        self._stops.add(run_dir, outcome)
        if isinstance(outcome, LeftOut):
            self._progress.leave_out(outcome.id, outcome.cause)
        else:
            self.control.on_symptoms(run_dir, outcome.id, outcome.details)  # it may come from a Ray node
            self._progress.add(outcome, self._plans[run_dir].label)
            if self._repeats and self._plans[run_dir].is_baseline:
                self._repeats.charge(outcome.usage.paid)
        if self._stops.all_decided():
            raise RunStopped("The comparison is clear, so the rest of the run is not needed.")
        if self._options.sleep and isinstance(outcome, Result) and assignment not in self._last:
            self.control.sleep(self._options.sleep)

    def runs(self) -> list[Run]:
        """Those that were asked for, and their added repeats."""
        return [load_run(plan.path) for plan in self._plans.values() if not plan.is_baseline]

    def _open(self, plans: Sequence[Plan]) -> None:
        """Find every fault that can be found for free, then create or open the runs and hold their locks."""
        toolchains, isolation = self._get_ready(planning.unfinished(plans))
        self._stack.enter_context(planning.open_runs(plans, toolchains, isolation, tell))
        self._plans |= {plan.path: plan for plan in plans}

    def _add(self, repeats: "Repeats", wanted: Callable[[], list[Plan]]) -> bool:
        """Whether there is more to do. What has been bought so far stands, whatever goes wrong here."""
        try:
            plans = [] if self.control.is_spent else [plan for plan in wanted() if plan.path not in self._plans]
            if plans:
                self._open(plans)
                repeats.record(plans)
        except BadInput as error:
            tell(f"The baseline cannot be completed or repeated. {error}")
            self._repeats, plans = None, []
        return bool(plans)

    def _one_pass(self, assignments: Sequence[Assignment]) -> Iterator[Sequence[Assignment]]:
        options, runs, control = self._options, list(map(load_run, self._plans)), self.control
        finished = [result for run in runs for result in run.results.values() if not result.errored]
        self._stops, self._last = EarlyStops(runs), assignments[-1:]
        self._progress = Progress(finished, len(assignments), control, options.verbose, self._stops.remark)
        latest: dict[tuple[str, str], Assignment] = {}
        self._paired: dict[tuple[Path, str], Assignment] = {}
        for each in assignments:
            self._outcomes.pop(each.key, None)
            against, alike = self._plans[each.run_dir].manifest.against, (each.exercise.id, each.settings.solver_name)
            if against and not against.fresh and alike in latest:
                self._paired[each.key] = latest[alike]
            latest[alike] = each
        with self._progress.shown():
            yield assignments
        self._record(runs)
        if control.reason and not (self._progress.complete or self._stops.all_decided()):
            raise self._why_stopped(control.reason)

    def _record(self, runs: Sequence[Run]) -> None:
        """What the pass has taught goes into the manifests."""
        left_out = {key: outcome for key, outcome in self._outcomes.items() if isinstance(outcome, LeftOut)}
        for run in runs:
            causes = {id_: outcome.cause for (run_dir, id_), outcome in left_out.items() if run_dir == run.path}
            if run.manifest and causes:
                rundir.write_manifest(run.path, replace(run.manifest, left_out=run.manifest.left_out | causes))
        self._stops.record()
        if self._repeats:
            self._repeats.record()

    def _paid(self) -> float:
        runs = self.runs()
        return sum(run.paid for run in runs) + (runs[0].against.paid_for_baseline if runs[0].against else 0)

    def _why_stopped(self, reason: RunStopped) -> RunStopped:
        unsaved, first = self.control.spent - self._paid(), self._asked[0]
        loss = f" Replies that cost ${unsaved:.4f} could not be saved, and are not in the record." * (unsaved > 5e-5)
        higher = f" --max-cost {2 * self.control.spent or 1:.3g}" * self.control.is_spent
        one_cell = len({plan.manifest.cell for plan in self._asked}) == 1
        name = first.manifest.cell_name if one_cell else first.manifest.experiment
        address = catalog.address_of(first.path.with_name(name) if len(self._asked) > 1 else first.path)
        stopped = type(reason)(f"{reason}{loss} To go on: --cont {shlex.quote(address)}{higher}")
        stopped.run_dirs = [run.path for run in self.runs()]
        return stopped


class Repeats:
    """`plans` are the candidate's. Raises BadInput where the baseline cannot be run as it was."""

    def __init__(self, plans: Sequence[Plan], against: Against, prompts: Path) -> None:
        self._plans, self._against, self._prompts = list(plans), against, prompts
        self._lock = threading.Lock()
        self._paid_before = sum(run.paid for run in self._baseline) - against.paid_for_baseline

    def at_first(self) -> list[Plan]:
        """What the baseline lacks beside the repeats that the candidate has."""
        return self._for_baseline(max(map(len, self._cells())))

    def next(self) -> list[Plan]:
        """One more repeat of each setting that is undecided, and of the baseline."""
        baseline = self._baseline
        open_cells = [cell for cell in self._cells() if (ask := compare(baseline, cell).to_decide) and ask.by_repeats]
        # Repeats of only what a filter lets through would leave gaps, which the stopping rule never passes.
        doing = {exercise.id for exercise in self._plans[0].exercises}
        if self._against.completing or not open_cells or not doing.issuperset(open_cells[0][0].selection):
            return []
        count = min(map(len, [baseline, *open_cells])) + 1
        for_baseline, by_path = self._for_baseline(count), {plan.path: plan for plan in self._plans}
        added = [plan for cell in open_cells for plan in _another(by_path[cell[0].path], count - len(cell))]
        return for_baseline + added

    def charge(self, cost: float) -> None:
        """Write down at once what one of the baseline's results has cost, so that a kill does not lift the budget."""
        with self._lock:
            self._against = replace(self._against, paid_for_baseline=self._against.paid_for_baseline + cost)
            update_against(self._plans[0].path, paid_for_baseline=self._against.paid_for_baseline)

    def record(self, opened: Sequence[Plan] = ()) -> None:
        """Write down, for --cont, the baseline's new repeats and what has been paid for it."""
        self._plans += [plan for plan in opened if plan.is_new and not plan.is_baseline]
        added = (catalog.address_of(plan.path) for plan in opened if plan.is_new and plan.is_baseline)
        self._against = replace(self._against, baseline=(*self._against.baseline, *added))
        paid = sum(run.paid for run in self._baseline) - self._paid_before
        self._against = replace(self._against, paid_for_baseline=paid)
        for plan in self._plans:
            update_against(plan.path, baseline=self._against.baseline, paid_for_baseline=paid)

    @property
    def _baseline(self) -> list[Run]:
        return catalog.load_baseline(self._against)

    def _cells(self) -> list[list[Run]]:
        return catalog.by_cell(load_run(plan.path) for plan in self._plans)

    def _for_baseline(self, count: int) -> list[Plan]:
        runs = self._baseline[:count]
        wanted = {exercise.id for exercise in self._plans[0].exercises}
        unfinished = [run for run in runs if not all(map(run.is_finished, wanted.intersection(run.selection)))]
        plans = [self._continued(run) for run in unfinished]
        return plans + _another(self._continued(runs[0]), count - len(runs)) if count > len(runs) else plans

    def _continued(self, run: Run) -> Plan:
        """As --cont would do it, but for the candidate's exercises alone, in the candidate's order."""
        like = self._plans[0]
        settings = run.manifest.settings if run.manifest else None
        if not settings or settings.replay or isinstance(settings.solver, Custom | Stored):
            raise BadInput("Its edits were made by another program, or taken from another run.")
        if settings.agent and not settings.differences(like.manifest.settings):
            raise BadInput("No setting differs, so any change is in the agent itself, which cannot be turned back.")
        options = Options(cont=True, exercises_dir=like.exercise_set.address)
        (plan,) = Planner(options, self._prompts).continued([run])
        own = {exercise.id: exercise for exercise in plan.exercises if exercise.id not in run.left_out}
        exercises = [own[exercise.id] for exercise in like.exercises if exercise.id in own]
        manifest = replace(plan.manifest, left_out=dict(run.left_out))
        return replace(plan, manifest=manifest, exercises=exercises, is_baseline=True)


def _another(plan: Plan, count: int) -> list[Plan]:
    """Further repeats, which the name of the plan's setting then stands for too."""
    manifest = replace(read_manifest(plan.path) or plan.manifest, settings=plan.manifest.settings)
    name = manifest.cell_name if plan.path.name in manifest.names else plan.path.name  # it may have been renamed
    paths = ((n, plan.path.with_name(f"{name}-r{n}")) for n in itertools.count(2) if n != manifest.repeat)
    exercises = [exercise for exercise in plan.exercises if exercise.id not in manifest.left_out]
    plans = []
    for number, path in itertools.islice((each for each in paths if not each[1].exists()), max(count, 0)):
        added = replace(manifest, repeat=number, position=manifest.position + number * manifest.grid_size)
        plans.append(Plan(path, added, plan.exercise_set, exercises, is_new=True, is_baseline=plan.is_baseline))
    return plans
