"""What a reader must know before trusting a run's figures. What the user chose, and is usual, is no caveat."""

from collections.abc import Iterator
from typing import Any

from polyglot_harness.runs import symptoms
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.settings import Custom
from polyglot_harness.stats.outcomes import NOT_TESTED
from polyglot_harness.stats.words import counted

SELF_CHECK = "The reference solutions were used: this is a self-check, not a model's score."
DIFFERENT_RULES = (
    "Only some of these ran under the fair rules, which show more and test more than the published ones. "
    "The scores are of different kinds: use --no-fair to compare with published ones."
)
_BY_KEY = {  # for each key of the record that has a value
    "unpriced_calls": "The price is unknown for {} of the calls, which are missing from total_cost.",
    "estimated_calls": "Tokens and cost are estimates for {} of the calls, since the server reported none.",
    "unfinished_cost": "Unfinished exercises have cost ${:.4f} beyond total_cost. --cont uses their saved replies.",
    "translated_calls": "{} of the agent's calls were translated to another protocol, which drops some of its options.",
    "agent_crashes": "The agent crashed in {} of its tries, which were scored as it left them.",
    "self_check": SELF_CHECK,
    "leaderboard": (
        "aider was driven as its own harness drives it, but the test output is worded differently, the judge is "
        "stricter, and aider saw only the editable files. A provider's errors are not scored or in error_outputs, "
        "and tokens and cost include summaries, cut replies and an editor's calls."
    ),
    "rejudge": "The stored files of another run were judged again; no solver saw these test results.",
    "all_tests": "--all-tests ran tests that published scores skip.",
}


def caveats_of(run: Run, row: dict[str, Any]) -> list[str]:
    """`row` is the rest of the run's record."""
    caveats = [*_gaps(run, row), *(text.format(row[key]) for key, text in _BY_KEY.items() if row.get(key))]
    if run.manifest:
        caveats += [*_departures(run, run.manifest, row), *_changes_midway(run.manifest)]
    return caveats + symptoms.findings(run.results.values())


def _gaps(run: Run, row: dict[str, Any]) -> Iterator[str]:
    if run.damaged:
        yield f"{counted(len(run.damaged), 'result')} cannot be read: {', '.join(run.damaged)}."
    if stopped_at := row.get("stopped_early_at"):
        yield (
            f"The run stopped early, because {stopped_at} pairs of results settled the comparison with its baseline. "
            "Its pass rates are not a score to publish; --cont completes it."
        )
    elif not row["finished"]:
        covered = f"its rates cover {row['test_cases']} of {counted(len(run.selection), 'exercise')}"
        errored = f", since {row['errored_cases']} errored" * bool(row["errored_cases"])
        advice = " --cont finishes it." if run.manifest else ""
        yield f"The run is not finished: {covered}{errored}.{advice}"
    if ran_out := sum(result.ran_out for result in run.results.values()):
        yield f"{counted(ran_out, 'exercise')} needed a reply or a try that the recorded run never made, and so failed."
    if untested := row["failure_reasons"].get(NOT_TESTED):
        yield f"The tests were not run in {counted(untested, 'exercise')}, so the pass rates are not a score."
    for key in ("model", "edit_format"):
        if len({getattr(result, key) for result in run.results.values()} - {None}) > 1:
            yield f"The run mixes several values of {key}."


def _departures(run: Run, manifest: Manifest, row: dict[str, Any]) -> Iterator[str]:
    """What sets the score apart from a model's under the usual conditions."""
    settings = manifest.settings
    if not settings.solves:
        yield "No model was asked: this scores the untouched stubs."
    if (settings.agent and not settings.leaderboard) or isinstance(settings.author, Custom):
        yield "An agent or custom solver made the edits, so the score is not the model's alone."
    if settings.replay:
        differed = counted(row.get("replay_mismatches", 0), "request")
        yield f"The replies were replayed from another run; {differed} differed from the recording."
    if "lint" in row:
        yield "Lint follow-ups were off; published scores have them."
    if settings.judge.test_commands:
        yield f"--test-command replaced the judge for {', '.join(sorted(settings.judge.test_commands))}."
    if row.get("agent_workspace") == "tests":
        yield "The agent could read and run the real tests, so this score is of another kind."
    if settings.agent and not settings.agent.gateway:
        yield "The agent had the network, where the answers to public exercises can be looked up."
    if unread := [name for name, exercises in row.get("agent_setup", {}).items() if not exercises]:
        yield f"These files of the agent's set-up never reached the model: {', '.join(unread)}."
    for gap in sorted({result.details.get("agent_network", "") for result in run.results.values()} - {""}):
        yield f"The agent could reach more than the gateway. {gap}"


def _changes_midway(manifest: Manifest) -> Iterator[str]:
    """Conditions that were not the same for all of the run's exercises."""
    for language, versions in sorted(manifest.toolchains.items()):
        if "; " in versions:
            yield f"The {language} toolchain changed during the run: {', then '.join(versions.split('; '))}."
    if changed := [id for id, versions in manifest.dependencies.items() if "; " in versions]:
        yield f"The libraries of {counted(len(changed), 'exercise')} changed during the run, such as {changed[0]}."
