#!/usr/bin/env python3
"""Measure how well an LLM edits code: it gets an exercise, edits the stub, reads the test failures and tries again.

From top to bottom: the try loop, one exercise, a whole run on lox threads, and the command with --stats.
What is slow to import is imported where it is first needed, so that --help and --stats start at once.
"""

import importlib
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, wraps
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from polyglot_harness import __version__
from polyglot_harness.cli.options import CommandLine, Options
from polyglot_harness.control import Activity, Control
from polyglot_harness.errors import BadInput, HarnessError, Interrupted, LimitReached, stops_the_run
from polyglot_harness.records import Change, LeftOut, Result, Try, Turn, Usage, Verdict
from polyglot_harness.runs import rundir
from polyglot_harness.runs.logbook import Kind, Logbook
from polyglot_harness.runs.planning import Assignment
from polyglot_harness.runs.rundir import Run, load_run
from polyglot_harness.runs.tries import (
    describe_verdict,
    errored,
    fresh_folder,
    record_try,
    score,
    store_turn,
    unified_diff,
)
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.settings import Custom
from polyglot_harness.solving.solver import Job, Solver, SolverFactory
from polyglot_harness.userfiles import nearest_file, read_text
from polyglot_harness.views.text import tell, tolerate_any_text

if TYPE_CHECKING:
    from polyglot_harness.judging.judge import Judge
    from polyglot_harness.stats.compare import compare

__all__ = ["HarnessError", "Job", "Options", "Run", "Turn", "Usage", "app", "compare", "load_run", "run_benchmark"]

PROMPTS = Path(__file__).resolve().with_name("prompts.py")


# One exercise


def try_loop(job: Job, solver: Solver, judge: "Judge") -> Iterator[tuple[Try, Verdict]]:
    """Instruct, test, and try again with the test output."""
    from polyglot_harness.solving import templates

    exercise, settings, log = job.exercise, job.settings, job.log
    stub = exercise.stub()
    files: Change = stub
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
        log.add(Kind.TESTS, describe_verdict(verdict))
        yield record_try(settings, stub, files, turn, verdict), verdict
        if verdict.passed:
            return
        files, message = turn.files, templates.retry_message(settings.prompts, exercise, verdict.output)


def take_turn(job: Job, solver: Solver, message: str, files: Change) -> Turn:
    """Let the solver change the files, and save what the task allows."""
    from polyglot_harness.exercises import workspace

    started, queued = time.monotonic(), job.log.usage.queue_seconds
    try:
        turn = solver.solve(message, {name: text for name, text in files.items() if text is not None})
    finally:
        job.log.count(Usage(duration=time.monotonic() - started - (job.log.usage.queue_seconds - queued)))
    edited, refused = workspace.apply_allowed(job.exercise, files, turn.files)
    if refused:
        job.log.add(Kind.NOTE, f"The task does not allow changes to: {', '.join(refused)}")
    if edited != files:
        job.log.add(Kind.EDIT, unified_diff(job.exercise, files, edited))
    turn = replace(turn, files=edited)
    store_turn(job.log.folder, turn)
    return turn


def run_exercise(
    assignment: Assignment, control: Control, sandbox: Sandbox, solver: SolverFactory | None = None
) -> Result | LeftOut:
    """Copy an exercise and do it from its stub. A failure that is not the model's is never scored."""
    from polyglot_harness.cli.readiness import judge_for
    from polyglot_harness.solving.factory import make_solver

    exercise, settings, run_dir = assignment
    judge = judge_for(settings, control, sandbox)
    log = Logbook(fresh_folder(run_dir, exercise), Activity(exercise.id, run_dir))
    job = Job(exercise, settings, log, control, judge.sandbox_for(exercise), equip=judge.equip)
    make = solver if solver and isinstance(settings.solver, Custom) else make_solver
    tries: list[tuple[Try, Verdict]] = []
    try:
        if settings.runs_untrusted_code:
            sandbox.require_safe()
        with control.watching(log.activity), job.resources:
            with control.check_slot:
                if settings.test and (cause := judge.why_left_out(exercise)):
                    return LeftOut(exercise.id, cause)
            tries.extend(try_loop(job, make(job), judge))
    except Exception as error:
        if stops_the_run(error):
            raise
        return errored(exercise, settings, log, tries, error)
    return score(exercise, settings, log, tries)


# A run


def run_benchmark(options: Options, solver: SolverFactory | None = None) -> list[Run]:
    """Start or continue the run, or grid of runs, that the options describe. `solver` stands in for a model."""
    from polyglot_harness.cli.plans import Planner
    from polyglot_harness.cli.work import Work

    if options.dry_run:
        raise BadInput("dry_run is for the command line. run_benchmark would start the run.")
    # Find the exercises, and settle what each run will do with them.
    plans = Planner(options.with_demo_defaults(), PROMPTS, solver).plan()
    work = Work(plans, options, PROMPTS, partial(run_exercise, solver=solver))

    def do_and_save(assignment: Assignment) -> None:
        if work.start(assignment):
            outcome = work.run_exercise(assignment)
            if isinstance(outcome, Result):
                rundir.write_result(assignment.run_dir, outcome)  # .aider.results.json
            work.finish(assignment, outcome)

    with work.opened() as passes:
        for assignments in passes:
            fan_out(do_and_save, assignments, work.threads, work.control)
    return work.runs()


def fan_out(
    function: Callable[[Assignment], None], assignments: Sequence[Assignment], threads: int, control: Control
) -> None:
    """Apply the function on lox threads, until all is done or the run stops. No job outlives the call."""
    from concurrent.futures import Future, as_completed, wait

    import lox

    pool = lox.thread(threads)(control.stopping_on_failure()(function))
    futures: list[Future[None]] = []
    try:
        futures.extend(map(pool.scatter, assignments))
        for future in as_completed(futures):
            future.result()
    except BaseException as error:
        # lox would run every queued job, and each would spend money.
        control.interrupt()
        wait([future for future in futures if not future.cancel()])
        if not isinstance(error, KeyboardInterrupt):
            raise


# The command

# Tracebacks must not show local variables, which may hold keys.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(cls=CommandLine, no_args_is_help=True)
@wraps(Options, updated=())  # typer reads the flags from the fields of Options
def main(**values: Any) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):  # `docker stop` and a hang-up are as gentle as Ctrl-C
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    tolerate_any_text()
    try:
        raise typer.Exit(do_command(Options(**values)))
    except KeyboardInterrupt:
        raise typer.Exit(Interrupted.exit_status) from None
    except (HarnessError, OSError) as error:
        tell(str(error))
        raise typer.Exit(error.exit_status if isinstance(error, HarnessError) else 1) from None


def do_command(options: Options) -> int:
    """Return the exit status."""
    from polyglot_harness.cli import reports
    from polyglot_harness.views.summary import show_list, show_stats

    if options.version:
        print(f"polyglot-harness {__version__}")
        return 0
    if dotenv := nearest_file(".env"):
        from dotenv import load_dotenv

        load_dotenv(stream=StringIO(read_text(dotenv)))
    if options.reports == ["stats"]:
        show_stats(reports.runs_of(options), options.json)
        return 0
    if options.list_:
        show_list(options.json)
        return 0
    if options.reports:
        return reports.show_reports(options, PROMPTS)
    if options.from_git:
        from polyglot_harness.cli.from_git import make_set

        return make_set(options)
    if options.only_checks:
        from polyglot_harness.cli import checks

        return checks.run_check(options, PROMPTS)
    try:
        return reports.show_outcome(run_benchmark(options), options)
    except LimitReached as limit:
        status = reports.show_outcome([load_run(path) for path in limit.run_dirs], options)
        tell(str(limit))
        return status or limit.exit_status


def __getattr__(name: str) -> Any:
    """`compare` is for other programs, and is slow to import."""
    if name != "compare":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("polyglot_harness.stats.compare").compare


if __name__ == "__main__":
    app()
