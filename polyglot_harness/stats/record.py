"""A run's record: the keys of aider's leaderboard in their order, then ours."""

import datetime
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

from polyglot_harness.records import Result
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.settings import AGENT_TIMEOUT, JudgeSettings, ModelSettings, Settings
from polyglot_harness.stats import inference
from polyglot_harness.stats.caveats import caveats_of
from polyglot_harness.stats.outcomes import failure_reason, finished

Record = dict[str, Any]

_OF_AGENTS = ("agent_calls", "translated_calls", "tool_calls", "agent_test_runs", "agent_crashes")
_OPTIONAL_SETTINGS = ("editor_model", "editor_edit_format", "reasoning_effort", "thinking_tokens")


def record(run: Run) -> Record:
    """Rates and means cover the finished exercises, and are None over none. Totals also cover the errored ones."""
    row = identity(run) | figures(run)
    if run.manifest:
        row |= measurements(list(run.results.values())) | conditions(run, run.manifest)
        row |= worth_saying({"unfinished_cost": round(run.unfinished_cost(), 4)})
    return row | worth_saying({"caveats": caveats_of(run, row)})


def figures(run: Run) -> Record:
    results, done = list(run.results.values()), finished(run)
    cases, passes = len(done), _passes(done, run.tries)
    solved = passes[run.tries]
    with_malformed = sum(result.usage.num_malformed_responses > 0 for result in done)
    reasons = Counter(failure_reason(result, run.tries) for result in done if not result.passed_within(run.tries))
    return {
        **_rates(done, run.tries),
        **{f"pass_num_{n}": count for n, count in passes.items()},
        "percent_cases_well_formed": _percent(cases - with_malformed, cases),
        "error_outputs": total(results, "num_error_outputs"),
        "num_malformed_responses": total(results, "num_malformed_responses"),
        "num_with_malformed_responses": with_malformed,
        "user_asks": total(results, "num_user_asks"),
        "lazy_comments": total(results, "lazy_comments"),
        "syntax_errors": sum(result.syntax_errors for result in results),
        "indentation_errors": sum(result.indentation_errors for result in results),
        "exhausted_context_windows": total(results, "num_exhausted_context_windows"),
        "prompt_tokens": _if_recorded(results, "prompt_tokens"),
        "completion_tokens": _if_recorded(results, "completion_tokens"),
        "test_timeouts": sum(result.test_timeouts for result in results),
        "total_tests": sum(run.set_sizes.values()),
        "command": _command_of(run),
        "date": _date(run.name),
        "versions": _version_of(run),
        "seconds_per_case": round(total(done, "duration") / cases, 1) if cases else None,
        "total_cost": round(float(total(results, "cost")), 4),
        **{
            f"pass_interval_{n}": _percents(inference.wilson(count / cases, cases)) if cases else None
            for n, count in passes.items()
        },
        "languages": _by_language(done, run.tries),
        "failure_reasons": dict(reasons.most_common()),
        "cost_per_solved": round(total(done, "cost") / solved, 4)
        if solved and not total(done, "unpriced_calls")
        else None,
        "errored_cases": len(results) - cases,
        "finished": cases >= len(run.selection),
    }


def measurements(results: Sequence[Result]) -> Record:
    """What aider's harness does not record."""
    timed = [result for result in results if result.usage.model_seconds]
    model_seconds = total(timed, "model_seconds")
    passed = [result for result in results if result.passed and result.tries]
    streamed = total(results, "streamed_calls")
    occasional = {
        **{name: total(results, name) for name in _OF_AGENTS},
        "tools": _added_up(results, "tools"),
        "edits_not_allowed": _added_up(results, "not_allowed"),
        "agent_setup": _added_up(results, "setup_reached"),
        "reused_calls": total(results, "reused_calls"),
        "reused_cost": round(total(results, "reused_cost"), 4),
        "estimated_calls": total(results, "estimated_calls"),
        "seconds_to_first_token": streamed and round(total(results, "first_token_seconds") / streamed, 2),
        "rejudged_tries": sum(one.rejudged for result in results for one in result.tries),
        "replay_mismatches": total(results, "replay_mismatches"),
    }
    return {
        "passes_without_edit": sum(not any(one.edited for one in result.tries) for result in passed),
        "price_known": not total(results, "unpriced_calls"),
        "unpriced_calls": total(results, "unpriced_calls"),
        "discarded_cost": round(float(total(results, "discarded_cost")), 4),
        **{name: total(results, name) for name in ("cached_tokens", "reasoning_tokens", "provider_errors")},
        "model_seconds": round(float(model_seconds), 1),
        "retry_seconds": round(float(total(results, "retry_seconds")), 1),
        "test_seconds": round(float(sum(result.test_seconds for result in results)), 1),
        "tokens_per_second": round(total(timed, "completion_tokens") / model_seconds, 1) if timed else None,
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
        "agent_version": _agent_version(run),
        "leaderboard": settings.leaderboard and f"polyglot-harness {manifest.harness_version}",
        "replay": settings.replay,
        "rejudge": settings.rejudge,
        "against": against and ", ".join(sorted(against.names)),
        "stopped_early_at": len(run.results) < len(run.selection) and against and against.stopped_at,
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


def fit_to_average(repeats: Sequence[Run]) -> Sequence[Run]:
    """A repeat that --against added and stopped midway must not shrink the others to its few exercises."""
    return [run for run in repeats if len(run.results) >= len(run.selection)] or repeats


def finished_by_all(runs: Sequence[Run]) -> list[str]:
    return sorted(set.intersection(*({result.id for result in finished(run)} for run in runs)))


def over_repeats(runs: Sequence[Run]) -> Record:
    repeats, shared = len(runs), finished_by_all(runs)
    if repeats < 2 or not shared:
        return {}
    summary: Record = {"runs": repeats, "test_cases": len(shared)}
    for n in range(1, min(run.tries for run in runs) + 1):
        passes = [sum(run.results[id].passed_within(n) for run in runs) for id in shared]
        summary[f"mean_pass_rate_{n}"] = _percent(sum(passes), repeats * len(shared))
        summary[f"mean_pass_interval_{n}"] = _percents(inference.mean_interval(passes, repeats))
    for k in range(1, repeats + 1):
        summary[f"pass_at_{k}"] = round(100 * inference.pass_at_k(passes, repeats, k), 1)
    return summary


def total(results: Iterable[Result], counter: str) -> Any:
    return sum(getattr(result.usage, counter) for result in results)


def _added_up(results: Sequence[Result], detail: str) -> dict[str, int]:
    """A detail that lists names, or counts them. A name that is always at 0 stays."""
    counts: Counter[str] = Counter()
    for result in results:
        counts.update(result.details.get(detail, ()))
    return {name: int(count) for name, count in counts.most_common()}


def _by_language(results: Sequence[Result], tries: int) -> Record:
    languages = sorted({result.language for result in results})
    split = {language: [result for result in results if result.language == language] for language in languages}
    return {language: {"test_cases": len(own), **_rates(own, tries)} for language, own in split.items()}


def _if_recorded(results: Sequence[Result], counter: str) -> Any:
    return None if any(counter in result.unrecorded for result in results) else total(results, counter)


def _passes(results: Sequence[Result], tries: int) -> dict[int, int]:
    return {n: sum(result.passed_within(n) for result in results) for n in range(1, tries + 1)}


def _rates(results: Sequence[Result], tries: int) -> Record:
    return {f"pass_rate_{n}": _percent(count, len(results)) for n, count in _passes(results, tries).items()}


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 1) if whole else None


def _percents(interval: inference.Interval) -> list[float]:
    return [round(100 * end, 1) for end in interval]


def _date(run_name: str) -> datetime.date | None:
    with suppress(ValueError):
        return datetime.date.fromisoformat(run_name[:10])
    return None


def _version_of(run: Run) -> str | None:
    if run.manifest and run.manifest.settings.leaderboard:  # aider's file has its bare version here
        return (_agent_version(run) or "").replace("aider ", "") or None
    return f"polyglot-harness {run.manifest.harness_version}" if run.manifest else None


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


def _agent_version(run: Run) -> Any:
    return _joined(result.details.get("agent_version") for result in run.results.values())


def _how_asked(settings: Settings) -> Record:
    """Every model setting that can change a score and is not at its default, so that no two settings look alike."""
    if not settings.model or settings.is_reference:
        return {}
    main = _changed(settings.model)
    others = {
        key: value for key, value in main.items() if key not in ("temperature", "max_tokens", *_OPTIONAL_SETTINGS)
    }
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
