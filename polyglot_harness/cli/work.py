"""One command's work on its runs: what is done next and where, and who is told of each outcome."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from polyglot_harness.cli.options import Options
from polyglot_harness.cli.readiness import get_ready
from polyglot_harness.control import Control
from polyglot_harness.errors import Answered, BadInput, LimitReached, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.models import borrowing
from polyglot_harness.records import LeftOut, Result
from polyglot_harness.runs import catalog, planning, rundir, symptoms
from polyglot_harness.runs.planning import Assignment, Plan
from polyglot_harness.runs.rundir import Run, load_run
from polyglot_harness.sandbox import Sandbox, detect
from polyglot_harness.sandbox.limits import require_open_files
from polyglot_harness.settings import Settings
from polyglot_harness.stats.pairs import EarlyStops
from polyglot_harness.userfiles import benchmark_dir
from polyglot_harness.views.progress import Progress, tell

RunExercise = Callable[[Exercise, Settings, Path, Control, Sandbox], Result | LeftOut]


class Work:
    def __init__(self, plans: Sequence[Plan], options: Options, run_exercise: RunExercise) -> None:
        self._plans, self._run_exercise = list(plans), run_exercise
        self._options = options = replace(options, **plans[0].manifest.limits)
        self._stack, self._pass = ExitStack(), ExitStack()
        self._outcomes: dict[tuple[Path, str], Result | LeftOut] = {}
        self.control = Control(options.limits, tell)
        # The further threads keep the model busy while others wait for their tests.
        further = 0 if options.sleep or options.ray else self.control.limits.test_slots
        self.threads = self.control.limits.threads + further

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Find every fault that can be found for free, then create or open the runs and hold their locks."""
        options, plans = self._options, self._plans
        require_open_files(self.control.limits, len(plans), agents=any(plan.manifest.settings.agent for plan in plans))
        hidden = [benchmark_dir(), plans[0].exercise_set.path, *(plan.path for plan in plans), Path(".env").absolute()]
        with self._stack, self._pass:
            if options.ray:
                from polyglot_harness.runs.cluster import connect

                cluster = connect(options.ray, self.control, options.test_slots, hidden, self._run_exercise)
                self._cluster = self._stack.enter_context(cluster)
                toolchains, isolation = self._cluster.get_ready(get_ready, planning.unfinished(plans))
            else:
                self._sandbox = detect(hidden)
                toolchains = get_ready(planning.unfinished(plans), self.control, self._sandbox)
                isolation = self._sandbox.kind
            self._stack.enter_context(planning.open_runs(plans, toolchains, isolation, tell))
            self.control.charge(planning.paid_so_far(self.runs()))
            self.control.start_clock()
            yield

    def passes(self) -> Iterator[Sequence[Assignment]]:
        """What is unfinished, and then once more what errored for a cause that may have passed."""
        yield from self._one_pass(planning.unfinished(self._plans))
        errored = {key for key, outcome in self._outcomes.items() if isinstance(outcome, Result) and outcome.may_pass}
        again = [each for each in planning.unfinished(self._plans) if (each.run_dir, each.exercise.id) in errored]
        if again and not self.control.reason:
            tell(f"Trying once more what errored: {', '.join(dict.fromkeys(each.exercise.id for each in again))}")
            yield from self._one_pass(again)
        if not any(run.selection for run in self.runs()):
            exercise_id, cause = next(iter(self.runs()[0].left_out.items()))
            raise BadInput(f"Every selected exercise is left out. {exercise_id}: {cause}")

    def start(self, assignment: Assignment) -> bool:
        """Whether the exercise is still needed. If so, the replies that it may reuse are laid ready."""
        if self._stops.is_decided(assignment.run_dir):
            return False
        self.control.raise_if_stopped()
        borrowing.offer(assignment.run_dir, assignment.exercise.id)
        return True

    def run_exercise(self, assignment: Assignment) -> Result | LeftOut:
        if self._options.ray:
            return self._cluster.run(assignment)
        exercise, settings, run_dir = assignment.exercise, assignment.settings, assignment.run_dir
        return self._run_exercise(exercise, settings, run_dir, self.control, self._sandbox)

    def finish(self, assignment: Assignment, outcome: Result | LeftOut) -> None:
        run_dir = assignment.run_dir
        self._outcomes[run_dir, outcome.id] = outcome
        self._stops.add(run_dir, outcome)
        if isinstance(outcome, LeftOut):
            self._progress.leave_out(outcome.id, outcome.cause)
        else:
            self._watches[run_dir](outcome.id, outcome.details)
            self._progress.add(outcome, self._labels[run_dir])
        if self._stops.all_decided():
            raise Answered
        if self._options.sleep and isinstance(outcome, Result) and assignment is not self._last:
            self.control.sleep(self._options.sleep)

    def runs(self) -> list[Run]:
        return [load_run(plan.path) for plan in self._plans]

    def _one_pass(self, assignments: Sequence[Assignment]) -> Iterator[Sequence[Assignment]]:
        options, runs, control = self._options, self.runs(), self.control
        finished = [result for run in runs for result in run.results.values() if not result.errored]
        self._stops = EarlyStops(runs)
        self._progress = Progress(finished, len(assignments), control, options.verbose, self._stops.remark)
        self._labels = {plan.path: plan.label for plan in self._plans}
        self._last = assignments[-1] if assignments else None
        may_stop = not (options.cont or options.replay or options.rejudge)
        self._watches = self._pass.enter_context(symptoms.watching(self._labels, control, may_stop))
        self._pass.enter_context(self._progress.shown())
        yield assignments
        self._pass.close()
        self._record_left_out()
        self._stops.record()
        if control.reason and not (self._progress.complete or self._stops.all_decided()):
            raise self._why_stopped(control.reason)

    def _record_left_out(self) -> None:
        for run in self.runs():
            outcomes = {id_: outcome for (run_dir, id_), outcome in self._outcomes.items() if run_dir == run.path}
            causes = {id_: outcome.cause for id_, outcome in outcomes.items() if isinstance(outcome, LeftOut)}
            if run.manifest and causes:
                rundir.write_manifest(run.path, replace(run.manifest, left_out=run.manifest.left_out | causes))

    def _why_stopped(self, reason: RunStopped) -> RunStopped:
        unsaved = self.control.spent - planning.paid_so_far(self.runs())
        loss = f" Replies that cost ${unsaved:.4f} could not be saved, and are not in the record." * (unsaved > 5e-5)
        max_cost = self.control.limits.max_cost
        is_spent = isinstance(reason, LimitReached) and max_cost is not None and self.control.spent >= max_cost
        higher = f" --max-cost {2 * self.control.spent or 1:.3g}" if is_spent else ""
        name = shlex.quote(catalog.address_of(planning.common_path(self._plans)))
        stopped = type(reason)(f"{reason}{loss} To go on: --cont {name}{higher}")
        stopped.run_dirs = [plan.path for plan in self._plans]
        return stopped
