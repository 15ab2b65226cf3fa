#!/usr/bin/env python3
"""Measure how well an LLM edits code: it gets an exercise, edits the stub, reads the test failures and tries again.

From top to bottom: the command, a run, one exercise, and the reports.
What is slow to import is imported where it is first needed, so that --help and --stats start at once.
"""

import atexit
import errno
import gc
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, wraps
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if __name__ == "__main__":  # together these save a tenth of --stats
    gc.disable()  # until `main`, since imports leave little garbage
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or typer would look for one in every installed package

import typer

from polyglot_harness.cli.options import Options
from polyglot_harness.cli.readiness import get_ready, judge_for, without_passing_stubs
from polyglot_harness.control import Activity, Control
from polyglot_harness.credentials import mask
from polyglot_harness.errors import Answered, BadInput, HarnessError, Interrupted, LimitReached, RunStopped
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.exercises.selection import comma_list, language_list
from polyglot_harness.records import Files, Result, Try, Turn, Usage, Verdict
from polyglot_harness.runs import catalog, planning, rundir, scoring, symptoms
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.runs.planning import Plan, Task
from polyglot_harness.runs.rundir import Run, load_run
from polyglot_harness.runs.tries import store_turn
from polyglot_harness.sandbox import Sandbox, detect
from polyglot_harness.sandbox.limits import require_open_files
from polyglot_harness.settings import Settings
from polyglot_harness.solving.solver import Job, Solver, SolverFactory
from polyglot_harness.stats import stats
from polyglot_harness.userfiles import benchmark_dir, nearest_file, read_text
from polyglot_harness.views.progress import Progress, tell
from polyglot_harness.views.terminal import tolerate_any_text

if TYPE_CHECKING:
    from polyglot_harness.stats.compare import compare

__all__ = ["HarnessError", "Job", "Options", "Run", "Turn", "Usage", "app", "compare", "load_run", "run_benchmark"]

PROMPTS = Path(__file__).resolve().with_name("prompts.py")
YAML = (".yml", ".yaml")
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
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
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
    if dotenv := nearest_file(".env"):
        from dotenv import load_dotenv

        load_dotenv(stream=StringIO(read_text(dotenv)))
    if options.asks_for_report:
        return show_reports(options)
    from polyglot_harness.cli import checks

    if options.prepare or options.verify:
        return checks.check_set(options.with_demo_defaults())
    if options.rejudge and not options.names:
        return checks.judge_edited_folders(options)
    if options.dry_run:
        return checks.estimate_run(options.with_demo_defaults(), PROMPTS)
    try:
        return show_outcome(run_benchmark(options), options)
    except LimitReached as limit:
        status = show_outcome([load_run(path) for path in limit.run_dirs], options)
        tell(str(limit))
        return status or limit.exit_status


# A run


def run_benchmark(options: Options, solver: SolverFactory | None = None) -> list[Run]:
    """Start or continue the run, or grid of runs, that the options describe. `solver` stands in for a model."""
    from polyglot_harness.cli.plans import Planner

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


def work_through(
    plans: Sequence[Plan], do_task: Callable[[Task], Result], workers: int, control: Control, options: Options
) -> None:
    """Do every unfinished exercise, saving each result as it comes, until a limit or a clear answer ends the run."""
    from polyglot_harness.models import borrowing
    from polyglot_harness.stats.referee import Referees

    tasks, runs = planning.unfinished(plans), [load_run(plan.path) for plan in plans]
    control.charge(planning.paid_so_far(runs))
    finished = [result for run in runs for result in run.results.values() if not result.errored]
    referees = Referees(runs)
    progress = Progress(finished, len(tasks), control, options.verbose, remark=referees.remark)
    labels = {plan.path: plan.path.name.removeprefix(plan.manifest.experiment).lstrip("-") for plan in plans}

    def do_and_save(task: Task) -> None:
        if referees.has_answered(task.run_dir):
            return
        with control.stopping_on_failure():
            control.raise_if_stopped()
            borrowing.offer(task.run_dir, task.exercise.id)
            result = do_task(task)
            rundir.write_result(task.run_dir, result)
            referees.add(task.run_dir, result)
            watches[task.run_dir](result.id, result.details)
            progress.add(result, labels[task.run_dir])
            if referees.have_all_answered():
                raise Answered
            control.sleep(options.sleep if task is not tasks[-1] else 0)

    watching = symptoms.watching(labels, control, may_stop=not (options.cont or options.replay or options.rejudge))
    control.start_clock()
    try:
        with watching as watches, progress.shown(), fan_out(do_and_save, tasks, workers, control) as done:
            list(done)
    except KeyboardInterrupt:
        control.interrupt()
    referees.record_stops()
    if control.reason and not (progress.complete or referees.have_all_answered()):
        raise planning.why_stopped(plans, control.reason, control.spent)


@contextmanager
def fan_out(
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int, control: Control
) -> Iterator[Iterator[Outcome]]:
    """Apply the function on lox threads, and give the outcomes as they come. No job outlives the block."""
    from concurrent.futures import Future, as_completed, wait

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

    exercise = planning.as_shown(exercise, settings)
    log = Logbook(rundir.fresh_folder(run_dir, exercise), Activity(exercise.id, run_dir))
    control, sandbox = control or Control(), sandbox or detect([exercise.path, run_dir])
    job = Job(exercise, settings, log, control, sandbox, equip=judge_for(settings, control, sandbox).equip)
    tries: list[tuple[Try, Verdict]] = []
    try:
        if settings.runs_untrusted_code:
            job.sandbox.require_safe()
        with job.control.watching(log.activity), job.resources:
            tries.extend(try_loop(job, (solver if solver and not settings.rejudge else make_solver)(job)))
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
    verdict: Verdict | None = None
    message = templates.first_message(settings.prompts, exercise)
    for _ in range(settings.tries):
        log.begin_try()
        turn = take_turn(job, solver, message, files)
        if not settings.test:
            return
        log.activity.wait_for("the tests")
        if verdict and turn.files == files:
            verdict = replace(verdict, seconds=0.0, rejudged=False)
        else:
            verdict = judge.judge(exercise, turn.files)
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


# Reports


def show_outcome(runs: Sequence[Run], options: Options) -> int:
    """End a run with its record or, if it has a baseline, with the comparison."""
    from polyglot_harness.views import diffs

    status = int(any(result.errored for run in runs for result in run.results.values()))
    if not (against := runs[0].manifest and runs[0].manifest.against):
        stats.show_stats(runs, as_json=options.json)
        return status
    tell(diffs.describe_payment(runs))
    sides = [catalog.load_baseline(against), *catalog.by_cell(runs)]
    verdict = diffs.show_diffs(sides, None, options.style, options.fail_on_regression)
    return verdict if options.fail_on_regression else status


def show_reports(options: Options) -> int:
    """--show, --diffs, --report and --stats."""
    names, languages = options.names or [], set(language_list(options.stats_languages or options.languages)) or None
    if options.show:
        from polyglot_harness.views.show import show

        show(catalog.load_runs(names), comma_list(options.keywords), languages or set())
        return 0
    if options.keywords or options.num_tests is not None:
        tell("Warning: --keywords and --num-tests do not narrow a report. --stats-languages does.")
    if options.diffs:
        from polyglot_harness.views import diffs

        sides = [cell for name in names for cell in catalog.load_cells(name)]
        return diffs.show_diffs(sides, languages, options.style, options.fail_on_regression)
    return show_runs(names, languages, options)


def show_runs(names: list[str], languages: set[str] | None, options: Options) -> int:
    page = options.report
    if page and page.suffix != ".html" and (page.suffix.lower() in YAML or catalog.find_experiments(str(page))):
        raise BadInput(f"--report first takes the page to write, as in: --report report.html {page}")
    leaderboards = [Path(name) for name in names if options.report and name.lower().endswith(YAML)]
    names = [name for name in names if Path(name) not in leaderboards]
    runs = catalog.load_runs(names) if names or not leaderboards else []
    if options.report:
        from polyglot_harness.views.page.page import write_report

        write_report(options.report, runs, leaderboards, languages)
        tell(f"Wrote {options.report}")
    if options.by_exercise:
        from polyglot_harness.views.by_exercise import show_by_exercise

        show_by_exercise(runs, languages, options.json)
    elif options.markdown:
        from polyglot_harness.views.summary import show_summary

        show_summary(runs, languages)
    elif options.stats:
        stats.show_stats(runs, languages, options.json)
    if options.graphs:
        from polyglot_harness.views.page.charts import write_graphs

        for path in write_graphs(benchmark_dir() / "graphs", runs, languages):
            tell(f"Wrote {path}")
    return 0


def __getattr__(name: str) -> Any:
    """`compare` is for other programs, and is slow to import."""
    if name != "compare":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from polyglot_harness.stats.compare import compare

    return compare


if __name__ == "__main__":
    app()
