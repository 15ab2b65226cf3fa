"""The numbers in a run's record."""

import datetime
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from polyglot_harness.records import Result
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.stats import inference
from polyglot_harness.stats.outcomes import failure_reason, passed_within, tries_of

Record = dict[str, Any]


def leaderboard_figures(run: Run, tries: int) -> Record:
    results, manifest = list(run.results.values()), run.manifest
    cases = len(results)
    passes = {n: _passes(results, n) for n in range(1, tries + 1)}
    with_malformed = sum(result.usage.num_malformed_responses > 0 for result in results)
    model = joined(result.model for result in results)
    return {
        **{f"pass_rate_{n}": _percent(count, cases) for n, count in passes.items()},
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
        "total_tests": sum(manifest.set_sizes.values()) if manifest else len(run.selection),
        "command": manifest.command if manifest else model and f"aider --model {model}",
        "date": _date(run.name),
        "versions": _versions(manifest, results) if manifest else None,
        "seconds_per_case": round(total(results, "duration") / cases, 1) if cases else None,
        "total_cost": round(float(total(results, "cost")), 4),
    }


def scores(results: Sequence[Result], tries: int) -> Record:
    cases = len(results)
    row: Record = {}
    for n in range(1, tries + 1):
        row[f"pass_interval_{n}"] = _percents(inference.wilson(_passes(results, n) / cases, cases)) if cases else None
    row["languages"] = {}
    for language in sorted({result.language for result in results}):
        own = [result for result in results if result.language == language]
        rates = {f"pass_rate_{n}": _percent(_passes(own, n), len(own)) for n in range(1, tries + 1)}
        row["languages"][language] = {"test_cases": len(own), **rates}
    reasons = Counter(failure_reason(result, tries) for result in results if not passed_within(result, tries))
    row["failure_reasons"] = dict(reasons.most_common())
    row["errored_cases"] = sum(result.errored for result in results)
    return row


def measurements(results: Sequence[Result]) -> Record:
    """What aider's harness does not record."""
    timed = [result for result in results if result.usage.model_seconds]
    model_seconds = total(timed, "model_seconds")
    passed = [result for result in results if result.passed and result.tries]
    streamed = total(results, "streamed_calls")
    occasional = {
        "agent_calls": total(results, "agent_calls"),
        "tool_calls": total(results, "tool_calls"),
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
        "cached_tokens": total(results, "cached_tokens"),
        "reasoning_tokens": total(results, "reasoning_tokens"),
        "provider_errors": total(results, "provider_errors"),
        "model_seconds": round(float(model_seconds), 1),
        "retry_seconds": round(float(total(results, "retry_seconds")), 1),
        "test_seconds": round(float(sum(result.test_seconds for result in results)), 1),
        "tokens_per_second": round(total(timed, "completion_tokens") / model_seconds, 1) if timed else None,
    } | worth_saying(occasional)


def over_repeats(runs: Sequence[Run]) -> Record:
    """Over the exercises that have a result in every repeat."""
    shared = [id for id in runs[0].results if all(id in run.results for run in runs)]
    if not shared:
        return {}
    repeats, tries = len(runs), min(map(tries_of, runs))
    summary: Record = {"runs": repeats, "test_cases": len(shared)}
    for n in range(1, tries + 1):
        passes = [_passes((run.results[id] for run in runs), n) for id in shared]
        summary[f"mean_pass_rate_{n}"] = _percent(sum(passes), repeats * len(shared))
        summary[f"mean_pass_interval_{n}"] = _percents(inference.mean_interval(passes, repeats))
    for k in range(1, repeats + 1):
        summary[f"pass_at_{k}"] = round(100 * inference.pass_at_k(passes, repeats, k), 1)
    return summary


def worth_saying(row: Record) -> Record:
    """A key that has nothing to say is left out, to keep the record short."""
    return {key: value for key, value in row.items() if value}


def total(results: Iterable[Result], counter: str) -> Any:
    return sum(getattr(result.usage, counter) for result in results)


def joined(values: Iterable[Any]) -> Any:
    """The one value as it is, or differing values joined by commas."""
    distinct = {str(value): value for value in values if value is not None}
    return ", ".join(sorted(distinct)) if len(distinct) > 1 else next(iter(distinct.values()), None)


def _if_recorded(results: Sequence[Result], counter: str) -> Any:
    return None if any(counter in result.unrecorded for result in results) else total(results, counter)


def _passes(results: Iterable[Result], tries: int) -> int:
    return sum(passed_within(result, tries) for result in results)


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 1) if whole else None


def _percents(interval: inference.Interval) -> list[float]:
    return [round(100 * end, 1) for end in interval]


def _versions(manifest: Manifest, results: Sequence[Result]) -> object:
    if manifest.settings.leaderboard:  # aider's file has its bare version here
        return joined(result.details.get("agent_version", "").removeprefix("aider ") or None for result in results)
    return f"polyglot-harness {manifest.harness_version}"


def _date(run_name: str) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(run_name[:10])
    except ValueError:
        return None
