"""A run's record: the keys of aider's leaderboard in their order, then ours."""

import datetime
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

from polyglot_harness.records import Result
from polyglot_harness.runs import symptoms
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.settings import AGENT_TIMEOUT, Custom, JudgeSettings, ModelSettings, Settings
from polyglot_harness.stats import inference
from polyglot_harness.stats.outcomes import NOT_TESTED, failure_reason, finished, is_whole
from polyglot_harness.stats.words import counted

Record = dict[str, Any]

_TOKENS = ("prompt_tokens", "completion_tokens")
# Fields of Usage whose totals are keys of the record when they are not zero. A new counted key goes here.
_COUNTED = (
    *("agent_calls", "translated_calls", "tool_calls", "agent_test_runs", "agent_crashes"),
    *("reused_calls", "reused_cost", "estimated_calls", "replay_mismatches"),
)
_OPTIONAL_SETTINGS = ("editor_model", "editor_edit_format", "reasoning_effort", "thinking_tokens")
SELF_CHECK = "The reference solutions were used: this is a self-check, not a model's score."
DIFFERENT_RULES = (
    "Only some of these ran under the fair rules, which show more and test more than the published ones. "
    "The scores are of different kinds: use --no-fair to compare with published ones."
)
_CAVEATS = {  # for each key of the record that has a value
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


def record(run: Run) -> Record:
    """Rates and means cover the finished exercises, and are None over none. Totals also cover the errored ones."""
    row = identity(run) | figures(run)
    if run.manifest:
        row |= measurements(list(run.results.values())) | conditions(run, run.manifest)
        row |= worth_saying({"unfinished_cost": round(run.unfinished_cost(), 4)})
    return row | worth_saying({"caveats": _caveats(run, row)})


def figures(run: Run) -> Record:
    results, done = list(run.results.values()), finished(run)
    passes = {n: sum(result.passed_within(n) for result in done) for n in range(1, run.tries + 1)}
    cases, solved, is_priced = len(done), passes[run.tries], not _total(done, "unpriced_calls")
    names, unrecorded = sorted({each.language for each in done}), {key for each in results for key in each.unrecorded}
    languages = {name: [result for result in done if result.language == name] for name in names}
    (ours, agents), is_for_aider = _versions(run), run.manifest and run.manifest.settings.leaderboard
    with_malformed = sum(result.usage.num_malformed_responses > 0 for result in done)
    reasons = Counter(failure_reason(result, run.tries) for result in done if not result.passed_within(run.tries))
    return {
        **_rates(done, run.tries),
        **{f"pass_num_{n}": count for n, count in passes.items()},
        "percent_cases_well_formed": _percent(cases - with_malformed, cases),
        "error_outputs": _total(results, "num_error_outputs"),
        "num_malformed_responses": _total(results, "num_malformed_responses"),
        "num_with_malformed_responses": with_malformed,
        "user_asks": _total(results, "num_user_asks"),
        "lazy_comments": _total(results, "lazy_comments"),
        "syntax_errors": sum(result.syntax_errors for result in results),
        "indentation_errors": sum(result.indentation_errors for result in results),
        "exhausted_context_windows": _total(results, "num_exhausted_context_windows"),
        **{key: None if key in unrecorded else _total(results, key) for key in _TOKENS},
        "test_timeouts": sum(result.test_timeouts for result in results),
        "total_tests": sum(run.set_sizes.values()),
        "command": _command_of(run),
        "date": _date(run.name),
        "versions": agents and agents.replace("aider ", "") if is_for_aider else ours,
        "seconds_per_case": round(_total(done, "duration") / cases, 1) if cases else None,
        "total_cost": round(float(_total(results, "cost")), 4),
        **{f"pass_interval_{n}": _interval(count, cases) for n, count in passes.items()},
        "languages": {name: {"test_cases": len(own), **_rates(own, run.tries)} for name, own in languages.items()},
        "failure_reasons": dict(reasons.most_common()),
        "cost_per_solved": round(_total(done, "cost") / solved, 4) if solved and is_priced else None,
        "errored_cases": len(results) - cases,
        "finished": cases >= len(run.selection),
    }


def measurements(results: Sequence[Result]) -> Record:
    """What aider's harness does not record."""
    timed = [result for result in results if result.usage.model_seconds]
    model_seconds = _total(timed, "model_seconds")
    passed = [result for result in results if result.passed and result.tries]
    streamed = _total(results, "streamed_calls")
    occasional = {
        **{name: round(_total(results, name), 4) for name in _COUNTED},
        "tools": _added_up(results, "tools"),
        "edits_not_allowed": _added_up(results, "not_allowed"),
        "agent_setup": _added_up(results, "setup_reached"),
        "seconds_to_first_token": streamed and round(_total(results, "first_token_seconds") / streamed, 2),
        "rejudged_tries": sum(one.rejudged for result in results for one in result.tries),
    }
    return {
        "passes_without_edit": sum(not any(one.edited for one in result.tries) for result in passed),
        "price_known": not _total(results, "unpriced_calls"),
        "unpriced_calls": _total(results, "unpriced_calls"),
        "discarded_cost": round(float(_total(results, "discarded_cost")), 4),
        **{name: _total(results, name) for name in ("cached_tokens", "reasoning_tokens", "provider_errors")},
        "model_seconds": round(float(model_seconds), 1),
        "retry_seconds": round(float(_total(results, "retry_seconds")), 1),
        "test_seconds": round(float(sum(result.test_seconds for result in results)), 1),
        "tokens_per_second": round(_total(timed, "completion_tokens") / model_seconds, 1) if timed else None,
    } | worth_saying(occasional)


def identity(run: Run) -> Record:
    row: Record = {"dirname": run.name, "test_cases": len(finished(run))}
    for key in ("model", "edit_format", "commit_hash", *_OPTIONAL_SETTINGS):
        value = _joined(getattr(result, key) for result in run.results.values())
        if value is not None or key not in _OPTIONAL_SETTINGS:
            row[key] = value
    if run.manifest:  # so that a run with no result yet still says what it is
        settings = run.manifest.settings
        row["model"] = row["model"] or settings.solver_name
        row["edit_format"] = row["edit_format"] or (settings.editing and settings.editing.edit_format)
    return row


def conditions(run: Run, manifest: Manifest) -> Record:
    settings, against, agent = manifest.settings, manifest.against, manifest.settings.agent
    unusual = {
        "left_out": list(run.left_out),
        "left_out_because": dict(run.left_out),
        "all_tests": settings.judge.all_tests and not settings.fair,
        "test_commands": dict(settings.judge.test_commands),
        "declared_toolchains": {language: each.test for language, each in settings.judge.toolchains.items()},
        "test_timeout": settings.judge.test_timeout != JudgeSettings.test_timeout and settings.judge.test_timeout,
        "agent": agent and agent.command,
        "gateway": agent and agent.gateway,
        "agent_workspace": agent and agent.workspace,
        "agent_timeout": agent and agent.timeout != AGENT_TIMEOUT and agent.timeout,
        "agent_version": _versions(run)[1],
        "leaderboard": settings.leaderboard and _versions(run)[0],
        "replay": settings.replay,
        "rejudge": settings.rejudge,
        "against": against and ", ".join(sorted(against.names)),
        "stopped_early_at": not is_whole(run) and against and against.stopped_at,
        "self_check": settings.is_reference,
    }
    return {
        **_how_asked(settings),
        **_as_called(run.results.values()),
        "prompts_digest": settings.prompts_digest,
        "set_revision": manifest.set_revision,
        "isolation": manifest.isolation,
        "fair": settings.fair,
        **worth_saying(unusual),
        **({"lint": False} if settings.editing and not settings.editing.lint else {}),
    }


def _total(results: Iterable[Result], counter: str) -> Any:
    return sum(getattr(result.usage, counter) for result in results)


def _added_up(results: Sequence[Result], detail: str) -> dict[str, int]:
    """A detail that lists names, or counts them. A name that is always at 0 stays."""
    counts: Counter[str] = Counter()
    for result in results:
        counts.update(result.details.get(detail, ()))
    return {name: int(count) for name, count in counts.most_common()}


def _rates(results: Sequence[Result], tries: int) -> Record:
    passes = {n: sum(result.passed_within(n) for result in results) for n in range(1, tries + 1)}
    return {f"pass_rate_{n}": _percent(count, len(results)) for n, count in passes.items()}


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 1) if whole else None


def _interval(passes: int, cases: int) -> list[float] | None:
    return [round(100 * end, 1) for end in inference.wilson(passes / cases, cases)] if cases else None


def _date(run_name: str) -> datetime.date | None:
    with suppress(ValueError):
        return datetime.date.fromisoformat(run_name[:10])
    return None


def _versions(run: Run) -> tuple[Any, Any]:
    """Ours and the agent's."""
    agent = _joined(result.details.get("agent_version") for result in run.results.values())
    return run.manifest and f"polyglot-harness {run.manifest.harness_version}", agent


def _command_of(run: Run) -> str | None:
    """One that repeats the run. --cont can widen a sample, so its size is added only now."""
    if not run.manifest:
        return (model := identity(run)["model"]) and f"aider --model {model}"
    settings, count = run.manifest.settings, run.manifest.selector.count
    if settings.leaderboard and settings.model and settings.editing:  # there, it is what a user of aider would type
        chosen = settings.editing.edit_format
        words = ["--model", settings.model.name, *["--edit-format", chosen] * (chosen != settings.model.edit_format)]
        return shlex.join(["aider", *words, *(["--editor-model", settings.editor.name] if settings.editor else [])])
    return run.manifest.command + f" --num-tests {count}" * (count > 0)


def worth_saying(row: Record) -> Record:
    """A key that has nothing to say is left out, to keep the record short."""
    return {key: value for key, value in row.items() if value}


def _joined(values: Iterable[Any]) -> Any:
    """The one value as it is, or differing values joined by commas."""
    distinct = {str(value): value for value in values if value is not None}
    return ", ".join(sorted(distinct)) if len(distinct) > 1 else next(iter(distinct.values()), None)


def _how_asked(settings: Settings) -> Record:
    """Every model setting that can change a score and is not at its default, so that no two settings look alike."""
    if not settings.model or settings.is_reference:
        return {}
    main = _changed(settings.model)
    others = {key: main[key] for key in main if key not in ("temperature", "max_tokens", *_OPTIONAL_SETTINGS)}
    editor = settings.editor and _changed(settings.editor)
    unusual = {"max_tokens": settings.model.max_tokens, "model_settings": others, "editor_settings": editor}
    return {"temperature": settings.model.temperature} | worth_saying(unusual)


def _as_called(results: Iterable[Result]) -> Record:
    """Who answered, at which address and prices. The temperature and the token limit are those that were sent."""
    values: dict[str, list[object]] = {}
    for result in results:
        for key, seen in result.details.get("calls", {}).items():
            values.setdefault(key, []).extend(seen)
    return {key: _joined(values[key]) for key in sorted(values, key=lambda key: (key.startswith("editor_"), key))}


def _changed(model: ModelSettings) -> Record:
    default = ModelSettings(name=model.name)
    values = {field.name: getattr(model, field.name) for field in fields(model) if field.compare}
    return {name: value for name, value in values.items() if value != getattr(default, name)}


def _caveats(run: Run, row: Record) -> list[str]:
    """What a reader must know before trusting the rest of the record. What is usual is no caveat."""
    caveats = [*_gaps(run, row), *(text.format(row[key]) for key, text in _CAVEATS.items() if row.get(key))]
    if run.manifest:
        caveats += [*_departures(run, run.manifest, row), *_changes_midway(run.manifest)]
    return caveats + symptoms.findings(run.results.values())


def _gaps(run: Run, row: Record) -> Iterator[str]:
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


def _departures(run: Run, manifest: Manifest, row: Record) -> Iterator[str]:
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
