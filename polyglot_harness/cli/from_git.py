"""--from-git: make a set of tasks from a repository's history, and say what became of each change."""

import shlex
from collections import Counter
from contextlib import closing
from dataclasses import replace

from polyglot_harness.cli.configure import configure, with_rules
from polyglot_harness.cli.options import Options
from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, Interrupted
from polyglot_harness.exercises.task_file import TOOLCHAIN_FILE, read_toolchains
from polyglot_harness.history.commits import Commit
from polyglot_harness.history.task import Reason
from polyglot_harness.history.task_set import Finding, opened, rewrite
from polyglot_harness.judging.judge import Judge
from polyglot_harness.models.litellm.route import check_model
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import Settings
from polyglot_harness.userfiles import user_path
from polyglot_harness.views.text import harmless, tell

_COMMITS, _REPEATS = 200, 3
_DECLARE = "Say how to build and test the repository with --toolchain FILE (see docs/history.md)."
_LOOK_FURTHER = "A task needs a commit with a fix and a test that fails without it. Look further back with --commits."
_FAULTS_OF_THE_SET_UP = {Reason.UNKNOWN_BUILD, Reason.NOT_INSTALLED, Reason.FAILS_AFTER, Reason.NOT_THE_TREE}


def make_set(options: Options) -> int:
    """Return the exit status."""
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
    outcomes: dict[Commit, Finding] = {}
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


def _line(commit: Commit, outcome: Finding) -> str:
    return f"kept {outcome.task}" if outcome.task else f"dropped {commit.sha[:7]}: {outcome.reason}. {outcome.detail}"


def _conclude(outcomes: dict[Commit, Finding], folder: str) -> int:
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
