"""What a reader must know before trusting or comparing a run's figures."""

from collections.abc import Iterator

from polyglot_harness.runs import symptoms
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.settings import Agent, Custom
from polyglot_harness.stats.figures import Record
from polyglot_harness.stats.outcomes import NOT_TESTED
from polyglot_harness.views.text import counted


def caveats_of(run: Run, row: Record) -> list[str]:
    """`row` is the rest of the run's record."""
    caveats = [*_unfinished(run, row), *_gaps(run, row)]
    caveats += _gaps_in_cost(row)
    if run.manifest:
        caveats += _departures(run.manifest, row)
        caveats += _other_judging(run.manifest)
        caveats += _agent_advantages(run, run.manifest)
        caveats += _changes_midway(run.manifest)
        caveats += symptoms.findings(run.results.values())
    return caveats


def _unfinished(run: Run, row: Record) -> Iterator[str]:
    cases, selected = len(run.results), len(run.selection)
    if run.damaged:
        yield f"{counted(len(run.damaged), 'result')} cannot be read: {', '.join(run.damaged)}."
    if cases < selected and (stopped_at := row.get("stopped_early_at")):
        yield (
            f"The run stopped early, because its first {stopped_at} of {selected} exercises settled the comparison "
            "with its baseline. Its pass rates are not a score to publish; --cont completes it."
        )
    elif cases < selected:
        yield f"Unfinished: only {cases} of {counted(selected, 'exercise')} have a result."


def _gaps(run: Run, row: Record) -> Iterator[str]:
    """What else is missing from the figures."""
    cases, selected = len(run.results), len(run.selection)
    if selected + len(row.get("left_out", ())) < row["total_tests"]:
        yield f"The run covers {selected} of the set's {row['total_tests']} exercises."
    if errored := row["errored_cases"]:
        advice = " --cont does them again." if run.manifest else ""
        if ran_out := sum(result.ran_out for result in run.results.values()):
            advice = f" {ran_out} needed a reply or a try that the recorded run never made."
        yield f"{errored} of {counted(cases, 'exercise')} errored; those count as not passed.{advice}"
    if untested := row["failure_reasons"].get(NOT_TESTED):
        yield f"The tests were not run in {counted(untested, 'exercise')}, so the pass rates are not a score."
    for key in ("model", "edit_format"):
        if len({getattr(result, key) for result in run.results.values()} - {None}) > 1:
            yield f"The run mixes several values of {key}."


def _gaps_in_cost(row: Record) -> Iterator[str]:
    if unpriced := row.get("unpriced_calls"):
        yield f"The price of {counted(unpriced, 'call')} is unknown, and is missing from total_cost."
    if estimated := row.get("estimated_calls"):
        yield f"The tokens and cost of {counted(estimated, 'call')} are estimates, since the server reported none."
    if cost := row.get("unfinished_cost"):
        yield f"Unfinished exercises have cost ${cost:.4f} beyond total_cost. --cont uses their saved replies."


def _departures(manifest: Manifest, row: Record) -> Iterator[str]:
    """What sets the score apart from a model's under the usual conditions."""
    settings = manifest.settings
    if settings.is_reference:
        yield "The reference solutions were used: this is a self-check, not a model's score."
    if not settings.solves:
        yield "No model was asked: this scores the untouched stubs."
    if settings.leaderboard:
        yield (
            "aider was driven as its own harness drives it, but the test output is worded differently, the judge is "
            "stricter, and aider saw only the editable files. A provider's errors are not scored or in error_outputs, "
            "and tokens and cost include summaries, cut replies and an editor's calls."
        )
    elif isinstance(settings.author, Agent | Custom):
        yield "An agent or custom solver made the edits, so the score is not the model's alone."
    if settings.replay:
        differed = counted(row.get("replay_mismatches", 0), "request")
        yield f"The replies were replayed from another run; {differed} differed from the recording."
    if settings.editing and not settings.editing.lint:
        yield "Lint follow-ups were off; published scores have them."


def _other_judging(manifest: Manifest) -> Iterator[str]:
    settings = manifest.settings
    if settings.rejudge:
        yield "The stored files of another run were judged again; no solver saw these test results."
    if settings.fair:
        yield (
            "--fair showed the helper files and the declarations that the tests use, ran all tests, and left out "
            f"{counted(len(manifest.left_out), 'exercise')} with a passing stub. Compare the score with fair runs only."
        )
    elif settings.judge.all_tests:
        yield "--all-tests ran tests that published scores skip."
    if settings.judge.test_commands:
        yield f"--test-command replaced the judge for {', '.join(sorted(settings.judge.test_commands))}."


def _agent_advantages(run: Run, manifest: Manifest) -> Iterator[str]:
    settings = manifest.settings
    if settings.agent and settings.agent.workspace == "tests":
        yield "The agent could read and run the real tests, so this score is of another kind."
    if settings.agent and not settings.agent.gateway:
        yield "The agent had the network, where the answers to public exercises can be looked up."
    for gap in sorted({result.details.get("agent_network", "") for result in run.results.values()} - {""}):
        yield f"The agent could reach more than the gateway. {gap}"


def _changes_midway(manifest: Manifest) -> Iterator[str]:
    """Conditions that were not the same for all of the run's exercises."""
    for language, versions in sorted(manifest.toolchains.items()):
        if "; " in versions:
            yield f"The {language} toolchain changed during the run: {', then '.join(versions.split('; '))}."
    if changed := [id for id, versions in manifest.dependencies.items() if "; " in versions]:
        yield f"The libraries of {counted(len(changed), 'exercise')} changed during the run, such as {changed[0]}."
