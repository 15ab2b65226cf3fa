"""Given --max-cost, --against buys its answer: it completes the baseline, and adds repeats to both sides."""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from polyglot_harness.cli.options import Options
from polyglot_harness.cli.plans import Planner
from polyglot_harness.errors import BadInput
from polyglot_harness.runs import catalog
from polyglot_harness.runs.planning import Plan
from polyglot_harness.runs.rundir import Against, Run, load_run, read_manifest, update_against
from polyglot_harness.settings import Custom, Stored
from polyglot_harness.stats.compare import compare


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
        (plan,) = Planner(options, self._prompts, None).continued([run])
        own = {exercise.id: exercise for exercise in plan.exercises if exercise.id not in run.left_out}
        exercises = [own[exercise.id] for exercise in like.exercises if exercise.id in own]
        manifest = replace(plan.manifest, left_out=dict(run.left_out))
        return replace(plan, manifest=manifest, exercises=exercises, is_baseline=True)


def _another(plan: Plan, count: int) -> list[Plan]:
    """Further repeats, which the name of the plan's setting then stands for too."""
    manifest = replace(read_manifest(plan.path) or plan.manifest, settings=plan.manifest.settings)
    name = manifest.cell_name if plan.path.name in manifest.names else plan.path.name  # it may have been renamed
    paths = ((number, plan.path.with_name(f"{name}-r{number}")) for number in itertools.count(2))
    exercises = [exercise for exercise in plan.exercises if exercise.id not in manifest.left_out]
    plans = []
    for number, path in itertools.islice((each for each in paths if not each[1].exists()), max(count, 0)):
        added = replace(manifest, repeat=number, position=manifest.position + number * manifest.grid_size)
        plans.append(Plan(path, added, plan.exercise_set, exercises, is_new=True, is_baseline=plan.is_baseline))
    return plans
