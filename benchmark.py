#!/usr/bin/env python3
"""Measure how well an LLM edits code: it gets an exercise, edits the stub, reads the test failures and tries again.

From top to bottom: the command, a run, one exercise, and the reports.
What is slow to import is imported where it is first needed, so that --help and --stats start at once.
"""

import atexit
import errno
import gc
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, as_completed, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, wraps
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

import typer

from polyglot_harness.config.options import Options
from polyglot_harness.control import Activity, Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import Answered, BadInput, HarnessError, Interrupted, LimitReached, RunStopped
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.exercises.exercise_set import DEFAULT_SET, open_set
from polyglot_harness.exercises.selection import Selector, comma_list, language_list
from polyglot_harness.judging.judge import Judge
from polyglot_harness.judging.progress import await_preparation
from polyglot_harness.records import Files, Result, Try, Turn, Usage, Verdict
from polyglot_harness.reporting import diffs, stats
from polyglot_harness.reporting.compare import compare
from polyglot_harness.reporting.progress import Progress, tell
from polyglot_harness.reporting.referee import Referees
from polyglot_harness.reporting.terminal import tolerate_any_text
from polyglot_harness.reporting.text import printable
from polyglot_harness.runs import catalog, planning, rundir, scoring, symptoms
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.runs.planning import Plan, Task
from polyglot_harness.runs.rundir import Run, load_run
from polyglot_harness.runs.tries import files_in, store_turn
from polyglot_harness.sandbox import Sandbox, detect
from polyglot_harness.sandbox.limits import require_open_files
from polyglot_harness.settings import Settings
from polyglot_harness.solving.solver import Job, Solver, SolverFactory
from polyglot_harness.userfiles import benchmark_dir, read_text

__all__ = ["HarnessError", "Job", "Options", "Run", "Turn", "Usage", "app", "compare", "load_run", "run_benchmark"]

PROMPTS = Path(__file__).resolve().with_name("prompts.py")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Tracebacks must not show local variables, which may hold keys.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(no_args_is_help=True)
@wraps(Options, updated=())  # typer reads the flags from the fields of Options
def main(**values: Any) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):  # `docker stop` and a hang-up are as gentle as Ctrl-C
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    tolerate_any_text()
    atexit.register(gc.freeze)  # the last garbage collections would take a sixth of --stats
    try:
        raise typer.Exit(do_command(Options(**values)))
    except KeyboardInterrupt:
        raise typer.Exit(Interrupted.exit_status) from None
    except OSError as error:
        tell(str(error))
        raise typer.Exit(1) from None
    except HarnessError as error:
        tell(str(error))
        raise typer.Exit(error.exit_status) from None


def do_command(options: Options) -> int:
    """Return the exit status."""
    from dotenv import find_dotenv, load_dotenv

    if dotenv := find_dotenv(usecwd=True):
        load_dotenv(stream=StringIO(read_text(Path(dotenv))))
    if options.show:
        return show_conversations(options)
    if options.asks_for_report:
        return show_reports(options)
    if options.prepare or options.verify:
        return check_set(options.with_demo_defaults())
    if options.rejudge and not options.names:
        return judge_edited_folders(options)
    if options.dry_run:
        return estimate_run(options.with_demo_defaults())
    try:
        return show_outcome(run_benchmark(options), options)
    except LimitReached as limit:
        status = show_outcome([load_run(path) for path in limit.run_dirs], options)
        tell(str(limit))
        return status or limit.exit_status


def show_outcome(runs: Sequence[Run], options: Options) -> int:
    """End a run with its record or, if it has a baseline, with the comparison."""
    status = int(any(result.errored for run in runs for result in run.results.values()))
    if not (against := runs[0].manifest and runs[0].manifest.against):
        stats.show_stats(runs, as_json=options.json)
        return status
    tell(diffs.describe_payment(runs))
    sides = [catalog.load_baseline(against), *catalog.by_cell(runs)]
    verdict = diffs.show_diffs(sides, None, options.style, options.fail_on_regression)
    return verdict if options.fail_on_regression else status


# A run


def run_benchmark(options: Options, solver: SolverFactory | None = None) -> list[Run]:
    """Start or continue the run, or grid of runs, that the options describe. `solver` stands in for a model."""
    from polyglot_harness.config.plans import Planner

    if options.dry_run:
        raise BadInput("dry_run is for the command line. run_benchmark would start the run.")
    options = options.with_demo_defaults()
    control = Control(options.limits, tell)
    plans, replaced = Planner(options, PROMPTS, solver, tell).plan()
    require_open_files(control.limits, len(plans), agents=bool(plans[0].manifest.settings.agent))
    hidden = [benchmark_dir(), plans[0].exercise_set.path, *(plan.path for plan in plans), Path(".env")]
    if plans[0].manifest.settings.fair:
        plans = without_passing_stubs(plans, control, detect(hidden))
    one_exercise = partial(run_exercise, solver=solver)
    with ExitStack() as stack:
        if options.ray:
            from polyglot_harness.runs.cluster import connect

            cluster = stack.enter_context(connect(options.ray, control, options.test_slots, get_ready, one_exercise))
            toolchains, isolation = cluster.get_ready(planning.unfinished(plans))
            do_task = cluster.run
            workers = options.threads
        else:
            sandbox = detect(hidden)
            toolchains, isolation = get_ready(planning.unfinished(plans), control, sandbox), sandbox.kind

            def do_task(task: Task) -> Result:
                return one_exercise(task.exercise, task.settings, task.run_dir, control, sandbox)

            # The further threads keep the model busy while others wait for their tests.
            workers = options.threads + (0 if options.sleep else control.limits.test_slots)
        for path in replaced:
            tell(f"Moved {path.name} to {planning.set_aside(path)}")
        for plan in plans:
            stack.enter_context(planning.open_run(plan, toolchains, isolation, tell))
        work_through(plans, do_task, workers, control, options)
    return [load_run(plan.path) for plan in plans]


def without_passing_stubs(plans: Sequence[Plan], control: Control, sandbox: Sandbox) -> list[Plan]:
    """--fair leaves out what a model would pass by doing nothing."""
    judge = replace(judge_for(plans[0].manifest.settings, control, sandbox), reference=False)
    judged = {id_ for plan in plans if plan.path.exists() for id_ in load_run(plan.path).selection}
    exercises = [exercise for exercise in plans[0].exercises if exercise.id not in judged]

    def passes(exercise: Exercise) -> str | None:
        judge.prepare(exercise)
        return exercise.id if judge.judge(exercise, exercise.stub()).passed else None

    if exercises:
        tell(f"Judging {len(exercises)} untouched stubs for --fair")
    with fan_out(passes, exercises, control.limits.test_slots, control) as outcomes:
        if ids := sorted(filter(None, outcomes)):
            tell(f"Left out, because the stub already passes: {', '.join(ids)}")
    return [planning.without(plan, ids) for plan in plans]


def get_ready(tasks: Sequence[Task], control: Control, sandbox: Sandbox) -> dict[str, str]:
    """Find every fault that can be found for free, and prepare the toolchains. Return their versions."""
    from polyglot_harness.solving import factory

    distinct = {id(task.settings): task.settings for task in tasks}.values()
    if any(settings.runs_untrusted_code for settings in distinct):
        sandbox.require_safe()
        for gap in sandbox.gaps:
            control.notify(f"Warning: {gap}")
    judged = {task.exercise.id + str(task.settings.is_reference): task for task in tasks if task.settings.test}.values()
    versions: dict[str, str] = {}
    for task in {task.exercise.language: task for task in judged}.values():
        versions |= judge_for(task.settings, control, sandbox).versions([task.exercise.language])
    for task in tasks:
        if task.settings.is_reference:
            task.exercise.reference()

    def prepare(task: Task) -> None:
        judge_for(task.settings, control, sandbox).prepare(task.exercise)

    with fan_out(prepare, judged, control.limits.test_slots, control) as prepared:
        # Meanwhile, on this thread, litellm is imported.
        solving = [settings for settings in distinct if not settings.rejudge]
        warnings = [warning for settings in solving for warning in factory.check(settings, control.limits)]
        for warning in dict.fromkeys(warnings):
            control.notify(f"Warning: {warning}")
        if versions:
            control.notify(f"Preparing {', '.join(sorted(versions))} (slow only the first time)")
        await_preparation(prepared, len(judged), control.notify)

    def prove(language: str) -> None:
        group = [task for task in for_models if task.exercise.language == language]
        judge_for(group[0].settings, control, sandbox).prove([task.exercise for task in group])

    for_models = [task for task in judged if not task.settings.is_reference]
    with fan_out(prove, {task.exercise.language for task in for_models}, control.limits.test_slots, control) as proven:
        list(proven)
    return versions | library_versions(judged, control, sandbox)


def library_versions(tasks: Iterable[Task], control: Control, sandbox: Sandbox) -> dict[str, str]:
    """By exercise, what preparation fetched for it."""
    found = {task.exercise.id: judge_for(task.settings, control, sandbox).dependencies(task.exercise) for task in tasks}
    return {id_: ", ".join(map(" ".join, versions.items())) for id_, versions in found.items() if versions}


def work_through(
    plans: Sequence[Plan], do_task: Callable[[Task], Result], workers: int, control: Control, options: Options
) -> None:
    """Do every unfinished exercise, saving each result as it comes, until a limit or a clear answer ends the run."""
    from polyglot_harness.models import reuse

    tasks, runs = planning.unfinished(plans), [load_run(plan.path) for plan in plans]
    control.charge(paid_so_far(runs))
    finished = [result for run in runs for result in run.results.values() if not result.errored]
    referees, lenders = Referees(runs), planning.lenders(plans)
    progress = Progress(finished, len(tasks), control, options.verbose, remark=referees.remark)
    labels = {plan.path: plan.path.name.removeprefix(plan.manifest.experiment).lstrip("-") for plan in plans}

    def do_and_save(task: Task) -> None:
        if referees.has_answered(task.run_dir):
            return
        with control.stopping_on_failure():
            control.raise_if_stopped()
            if task.run_dir in lenders:
                reuse.lend(lenders[task.run_dir], task)
            result = do_task(task)
            rundir.write_result(task.run_dir, result)
            referees.add(task.run_dir, result)
            watches[task.run_dir](result.id, result.details)
            progress.add(result, labels[task.run_dir])
            if referees.have_all_answered():
                raise Answered
            control.sleep(options.sleep if task is not tasks[-1] else 0)

    watching = symptoms.watching(labels, control, may_stop=not (options.cont or options.replay))
    control.start_clock()
    try:
        with watching as watches, progress.shown(), fan_out(do_and_save, tasks, workers, control) as done:
            list(done)
    except KeyboardInterrupt:
        control.interrupt()
    referees.record_stops()
    if control.reason and not (progress.complete or referees.have_all_answered()):
        raise why_stopped(plans, control.reason, control.spent)


def paid_so_far(runs: Sequence[Run]) -> float:
    finished = (result for run in runs for result in run.results.values() if not result.errored)
    unfinished = (run.folder(id_) for run in runs for id_ in run.selection if not run.is_finished(id_))
    return sum(result.usage.paid for result in finished) + sum(map(rundir.paid_for, unfinished))


def why_stopped(plans: Sequence[Plan], reason: RunStopped, spent: float) -> RunStopped:
    unsaved = spent - paid_so_far([load_run(plan.path) for plan in plans])
    loss = f" Replies that cost ${unsaved:.4f} could not be saved, and are not in the record." if unsaved > 5e-5 else ""
    stopped = type(reason)(f"{reason}{loss} To go on: --cont {planning.name_of(plans)}")
    stopped.run_dirs = [plan.path for plan in plans]
    return stopped


@contextmanager
def fan_out(
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int, control: Control
) -> Iterator[Iterator[Outcome]]:
    """Apply the function on lox threads, and give the outcomes as they come. No job outlives the block."""
    import lox

    pool = lox.thread(threads)(function)
    futures: list[Future[Outcome]] = []
    try:
        futures.extend(pool.scatter(item) for item in items)
        yield (future.result() for future in as_completed(futures))
    except BaseException:
        # lox would run every queued job, and each would spend money.
        control.interrupt()
        wait([future for future in futures if not future.cancel()])
        raise


# One exercise


def run_exercise(
    exercise: Exercise,
    settings: Settings,
    run_dir: Path,
    control: Control | None = None,
    sandbox: Sandbox | None = None,
    solver: SolverFactory | None = None,
) -> Result:
    """Do one exercise from its stub. A failure that is not the model's gives an errored result, or stops the run."""
    from polyglot_harness.solving.factory import make_solver
    from polyglot_harness.solving.stored import StoredSolver

    exercise = planning.as_shown(exercise, settings)
    log = Logbook(rundir.fresh_folder(run_dir, exercise), Activity(exercise.id, run_dir))
    control, sandbox = control or Control(), sandbox or detect([exercise.path, run_dir])
    job = Job(exercise, settings, log, control, sandbox, equip=judge_for(settings, control, sandbox).equip)
    tries: list[tuple[Try, Verdict]] = []
    try:
        if settings.runs_untrusted_code:
            job.sandbox.require_safe()
        with job.control.watching(log.activity), job.resources:
            tries.extend(try_loop(job, (StoredSolver if settings.rejudge else solver or make_solver)(job)))
    except Exception as error:
        if isinstance(error, RunStopped) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        result = scoring.score(exercise, settings, log, tries, error)
        log.add(Kind.NOTE, f"Errored, and not scored: {result.exception}")
        return result
    return scoring.score(exercise, settings, log, tries)


def try_loop(job: Job, solver: Solver) -> Iterator[tuple[Try, Verdict]]:
    """Instruct, test, and try again with the test output."""
    from polyglot_harness.solving import templates

    exercise, settings, log = job.exercise, job.settings, job.log
    judge = judge_for(settings, job.control, job.sandbox)
    stub = files = exercise.stub()
    verdict = None
    message = templates.first_message(settings.prompts, exercise)
    for _ in range(settings.tries):
        log.begin_try()
        turn = take_turn(job, solver, message, files)
        if not settings.test:
            return
        log.activity.wait_for("the tests")
        unchanged = verdict is not None and turn.files == files
        verdict = (
            replace(verdict, seconds=0.0, rejudged=False)
            if verdict and unchanged
            else judge.judge(exercise, turn.files)
        )
        log.add(Kind.TESTS, scoring.describe_verdict(verdict))
        yield scoring.record_try(settings, stub, files, turn, verdict), verdict
        if verdict.passed:
            return
        files, message = turn.files, templates.retry_message(settings.prompts, exercise, verdict.output)


def take_turn(job: Job, solver: Solver, message: str, files: Files) -> Turn:
    """Let the solver change the files, and save those that it may write."""
    started, queued = time.monotonic(), job.log.usage.queue_seconds
    try:
        turn = solver.solve(message, dict(files))
    finally:
        job.log.count(Usage(duration=time.monotonic() - started - (job.log.usage.queue_seconds - queued)))
    edited = {**files, **{name: text for name, text in turn.files.items() if job.exercise.may_write(name)}}
    write_files(job.log.folder, {name: mask(text) for name, text in edited.items()})
    if edited != files:
        job.log.add(Kind.EDIT, scoring.unified_diff(files, edited))
    turn = replace(turn, files=edited)
    store_turn(job.log.folder, turn)
    return turn


def judge_for(settings: Settings, control: Control, sandbox: Sandbox) -> Judge:
    return Judge(settings.judge, sandbox, control, reference=settings.is_reference, prompts=settings.prompts)


# Commands that call no model


def check_set(options: Options) -> int:
    """--prepare and --verify."""
    from polyglot_harness.config.configure import judge_settings
    from polyglot_harness.judging.verify import check_exercise, prepare_exercise
    from polyglot_harness.reporting.verification import show_checks

    exercise_set = open_set(options.exercises_dir or DEFAULT_SET, tell)
    ids = Selector(**options.selector).select(exercise_set.folders)
    control = Control(options.limits, tell)
    settings = exercise_set.with_toolchains(judge_settings(options))
    judge = Judge(settings, detect([exercise_set.path, benchmark_dir()]), control)
    for language, version in judge.versions(exercise_id.split("/")[0] for exercise_id in ids).items():
        tell(f"{language}: {version}")
    if not options.verify:
        with fan_out(partial(prepare_exercise, judge, exercise_set), ids, control.limits.test_slots, control) as done:
            await_preparation(done, len(ids), tell)
        tell(f"Prepared {len(ids)} exercises.")
        return 0
    checks, check_one = [], partial(check_exercise, judge, exercise_set, repeats=options.repeat)
    with fan_out(check_one, ids, control.limits.test_slots, control) as done:
        for check in done:
            checks.append(check)
            tell(
                f"{len(checks)}/{len(ids)} {check.id}: {check.finding}"
            )
    return show_checks(checks, judge.settings.test_timeout, judge.sandbox.kind)


def estimate_run(options: Options) -> int:
    """--dry-run."""
    from polyglot_harness.config.plans import Planner
    from polyglot_harness.models.forecast import Forecaster
    from polyglot_harness.reporting.estimate import show_estimate

    plans, _ = Planner(options, PROMPTS, None, tell).plan()
    lenders = planning.lenders(plans)
    forecasters = {plan.path: Forecaster(plan, lenders.get(plan.path)) for plan in plans}
    forecasts = [forecasters[task.run_dir](task) for task in planning.unfinished(plans)]
    show_estimate(plans, forecasts, options.limits, options.json)
    return 0


def judge_edited_folders(options: Options) -> int:
    """--rejudge with no name: test exercises' folders as the user has edited them, and change no score."""
    from polyglot_harness.config.configure import judge_settings
    from polyglot_harness.config.sources import one_run

    if not options.keywords:
        raise BadInput("Give the new run a name, or choose with -k the exercises whose edited folders to test.")
    run, control = one_run(options.rejudge or "", "--rejudge"), Control(options.limits, tell)
    settings = run.manifest.settings if run.manifest else Settings()
    settings = replace(settings, judge=judge_settings(options, settings.judge))
    exercise_set = open_set(
        options.exercises_dir or (run.manifest.exercises_dir if run.manifest else DEFAULT_SET), tell
    )
    sandbox, passed = detect([benchmark_dir(), exercise_set.path, run.path, Path(".env")]), []
    if settings.runs_untrusted_code:
        sandbox.require_safe()
    judge = judge_for(settings, control, sandbox)
    for exercise in map(exercise_set.read, sorted(Selector(**options.selector).select(run.selection))):
        judge.prepare(exercise)
        verdict = judge.judge(exercise, files_in(run.folder(exercise.id), exercise))
        print(*map(printable, f"{exercise.id}: {scoring.describe_verdict(verdict)}".expandtabs().split("\n")), sep="\n")
        passed.append(verdict.passed)
    return int(not all(passed))


def show_conversations(options: Options) -> int:
    """--show."""
    from polyglot_harness.reporting.show import show

    languages = set(language_list(options.stats_languages or options.languages))
    show(catalog.load_runs(options.names or []), comma_list(options.keywords), languages)
    return 0


def show_reports(options: Options) -> int:
    """--diffs, --report and --stats."""
    names, languages = options.names or [], set(language_list(options.stats_languages or options.languages)) or None
    if options.keywords or options.num_tests is not None:
        tell("Warning: --keywords and --num-tests do not narrow a report. --stats-languages does.")
    if options.diffs:
        sides = [cell for name in names for cell in catalog.load_cells(name)]
        return diffs.show_diffs(sides, languages, options.style, options.fail_on_regression)

    leaderboards = [Path(name) for name in names if options.report and name.lower().endswith((".yml", ".yaml"))]
    names = [name for name in names if Path(name) not in leaderboards]
    runs = catalog.load_runs(names) if names or not leaderboards else []
    if options.report:
        from polyglot_harness.reporting.page import write_report

        write_report(options.report, runs, leaderboards, languages)
        tell(f"Wrote {options.report}")
    if options.by_exercise:
        from polyglot_harness.reporting.by_exercise import show_by_exercise

        show_by_exercise(runs, languages, options.json)
    elif options.markdown:
        from polyglot_harness.reporting.summary import show_summary

        show_summary(runs, languages)
    elif options.stats:
        stats.show_stats(runs, languages, options.json)
    if options.graphs:
        from polyglot_harness.reporting.charts import write_graphs

        for path in write_graphs(benchmark_dir() / "graphs", runs, languages):
            tell(f"Wrote {path}")
    return 0


if __name__ == "__main__":
    app()
