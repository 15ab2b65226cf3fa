"""The commands that cost nothing: they check a set or a folder, or estimate a plan. Each returns the exit status."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from polyglot_harness.cli.configure import with_rules
from polyglot_harness.cli.options import Options
from polyglot_harness.cli.plans import Planner, one_run
from polyglot_harness.cli.readiness import in_test_slots, judge_for
from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import DEFAULT_SET, open_set
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.judging.judge import Judge, check_exercise
from polyglot_harness.models.forecast import Forecaster
from polyglot_harness.runs import planning
from polyglot_harness.runs.tries import describe_verdict, files_in
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import PUBLISHED_RULES, Settings
from polyglot_harness.views.checks import show_checks, show_estimate
from polyglot_harness.views.text import printable, tell


def run_check(options: Options, prompts: Path) -> int:
    if options.prepare or options.verify:
        return check_set(options.with_demo_defaults())
    return estimate_run(options.with_demo_defaults(), prompts) if options.dry_run else judge_edited_folders(options)


def check_set(options: Options) -> int:
    """--prepare and --verify."""
    if not options.exercises_dir and (folders := [name for name in options.names or [] if Path(name).is_dir()]):
        raise BadInput(f"To check the set in {folders[0]}, write --exercises-dir {folders[0]}.")
    exercise_set = open_set(options.exercises_dir or DEFAULT_SET, tell)
    ids = Selector(**options.selector).select(exercise_set.folders)
    control = Control(options.limits, tell)
    settings = exercise_set.with_toolchains(with_rules(options, Settings()).judge)
    judge = Judge(settings, detect([exercise_set.path]), control)
    first: dict[str, Exercise] = {}
    for exercise_id in ids:
        with suppress(BadInput):  # named below, where it is prepared
            if (language := exercise_id.split("/")[0]) not in first:
                first[language] = exercise_set.read(exercise_id)
    for language, version in judge.versions(first.values()).items():
        tell(f"{language}: {version}")
    if not options.verify:
        in_test_slots(lambda exercise_id: judge.prepare(exercise_set.read(exercise_id)), ids, control, "Prepared")
        tell(f"Prepared {len(ids)} exercises.")
        return 0
    check = partial(check_exercise, judge, exercise_set, repeats=options.repeat)
    checks = in_test_slots(check, ids, control, "Checked")
    return show_checks(checks, judge.settings.test_timeout, judge.sandbox.kind)


def estimate_run(options: Options, prompts: Path) -> int:
    """--dry-run."""
    plans = Planner(options, prompts).plan()
    options = replace(options, **plans[0].manifest.limits)
    forecasters = {plan.path: Forecaster(plan) for plan in plans}
    forecasts = [forecasters[task.run_dir](task) for task in planning.unfinished(plans)]
    show_estimate(plans, forecasts, options.limits, options.json)
    return 0


def judge_edited_folders(options: Options) -> int:
    """--rejudge with no name: test exercises' folders as the user has edited them, and change no score."""
    if not options.keywords:
        raise BadInput("Give the new run a name, or choose with -k the exercises whose edited folders to test.")
    run, control = one_run(options.rejudge or "", "--rejudge"), Control(options.limits, tell)
    settings = with_rules(options, run.manifest.settings if run.manifest else PUBLISHED_RULES)
    usual_set = run.manifest.exercises_dir if run.manifest else DEFAULT_SET
    exercise_set = open_set(options.exercises_dir or usual_set, tell)
    sandbox, passed = detect([exercise_set.path, run.path]), []
    if not settings.is_reference:
        sandbox.require_safe()
    judge = judge_for(settings, control, sandbox)
    for exercise in map(exercise_set.read, sorted(Selector(**options.selector).select(run.selection))):
        judge.prepare(exercise)
        verdict = judge.judge(exercise, files_in(run.folder(exercise.id), exercise))
        print(*map(printable, f"{exercise.id}: {describe_verdict(verdict)}".expandtabs().split("\n")), sep="\n")
        passed.append(verdict.passed)
    return int(not all(passed))
