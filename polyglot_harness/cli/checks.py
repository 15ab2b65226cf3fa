"""The commands that start no run: they make or check a set, or estimate a plan. Each returns the exit status."""

import shlex
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from polyglot_harness.cli.configure import configure, with_rules
from polyglot_harness.cli.options import Options
from polyglot_harness.cli.plans import Planner, one_run
from polyglot_harness.cli.readiness import in_test_slots, judge_for
from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, Interrupted
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import DEFAULT_SET, open_set
from polyglot_harness.exercises.selection import Selector
from polyglot_harness.exercises.task_file import TOOLCHAIN_FILE, read_toolchains
from polyglot_harness.history.commits import Commit
from polyglot_harness.history.task import Reason
from polyglot_harness.history.task_set import Outcome, opened, rewrite
from polyglot_harness.judging.judge import Judge, check_exercise
from polyglot_harness.models.forecast import Forecaster
from polyglot_harness.models.litellm.route import check_model
from polyglot_harness.runs import planning
from polyglot_harness.runs.tries import describe_verdict, files_in
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import PUBLISHED_RULES, Settings
from polyglot_harness.userfiles import user_path
from polyglot_harness.views.checks import show_checks, show_estimate
from polyglot_harness.views.text import harmless, printable, tell

_COMMITS, _REPEATS = 200, 3
_DECLARE = "Say how to build and test the repository with --toolchain FILE (see docs/history.md)."
_LOOK_FURTHER = "A task needs a commit with a fix and a test that fails without it. Look further back with --commits."
_FAULTS_OF_THE_SET_UP = {Reason.UNKNOWN_BUILD, Reason.NOT_INSTALLED, Reason.FAILS_AFTER, Reason.NOT_THE_TREE}


def run_check(options: Options, prompts: Path) -> int:
    if options.from_git:
        return make_set(options)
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


def make_set(options: Options) -> int:
    """--from-git."""
    if not (options.from_git and options.exercises_dir) or options.names or len(options.values("model")) > 1:
        raise BadInput("--from-git needs --exercises-dir, the folder for the tasks. It takes no NAME, and one --model.")
    path, control = user_path(options.exercises_dir).resolve(), Control(options.limits, tell)
    model = configure(options, Settings()).model if options.model else None
    for warning in check_model(model, control.limits) if model else ():
        tell(warning)
    settings = with_rules(options, Settings()).judge
    if (path / TOOLCHAIN_FILE).exists():
        settings = replace(settings, toolchains=read_toolchains(path / TOOLCHAIN_FILE) | settings.toolchains)
    judge = Judge(settings, detect([path, user_path(options.from_git)]), control)
    judge.sandbox.require_safe()
    outcomes: dict[Commit, Outcome] = {}
    try:
        with opened(path, options.from_git, options.commits or _COMMITS, tell) as task_set:
            tell(f"Looking at {len(task_set.commits)} changes. Installing their dependencies may take a while.")
            with closing(task_set.fill(judge, options.num_tests or -1, options.repeat or _REPEATS)) as coming:
                for commit, outcome in coming:
                    outcomes[commit] = outcome
                    if outcome.reason not in (Reason.NO_SOURCE, Reason.NO_TESTS):
                        tell(f"{len(outcomes)}/{len(task_set.commits)} {_line(commit, outcome)}".strip())
            status = _conclude(outcomes, options.exercises_dir)
            if model:
                rewrite(task_set, [commit for commit in outcomes if outcomes[commit].task], model, control)
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. Repeat the command to go on.") from None
    return status


def _line(commit: Commit, outcome: Outcome) -> str:
    return f"kept {outcome.task}" if outcome.task else f"dropped {commit.sha[:7]}: {outcome.reason}. {outcome.detail}"


def _conclude(outcomes: dict[Commit, Outcome], folder: str) -> int:
    reasons = Counter(outcome.reason for outcome in outcomes.values() if outcome.reason)
    kept = len(outcomes) - reasons.total()
    print(f"Kept {kept} of {len(outcomes)} changes.")
    for reason, count in reasons.most_common():
        print(f"{count:5} dropped: {reason}")
    if kept:
        print(harmless(f"Run them with: benchmark.py NAME --model MODEL --exercises-dir {shlex.quote(folder)}"))
    else:
        remedy = _DECLARE if _FAULTS_OF_THE_SET_UP & reasons.keys() else _LOOK_FURTHER
        tell(f"No task was made. {remedy}")
    return int(not kept)
