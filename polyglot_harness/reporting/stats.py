"""--stats: one leaderboard record for each run."""

import datetime
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from polyglot_harness.records import Result
from polyglot_harness.reporting import inference
from polyglot_harness.reporting.outcomes import (
    NOT_TESTED,
    Languages,
    check_languages,
    failure_reason,
    group_repeats,
    narrow,
    passed_within,
    tries_of,
)
from polyglot_harness.reporting.text import as_yaml, counted, print_json, printable, warn
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.settings import JudgeSettings

Record = dict[str, Any]

_OPTIONAL_SETTINGS = ("editor_model", "editor_edit_format", "reasoning_effort", "thinking_tokens")


def show_stats(runs: Sequence[Run], languages: Languages = None, as_json: bool = False) -> None:
    check_languages(runs, languages)
    rows = records(runs, languages)
    if as_json:
        print_json(rows)
    else:
        print("\n".join(as_yaml([row]) for row in rows), end="", flush=True)
    for row in rows:
        prefix = f"{row['dirname']}: " if len(rows) > 1 else ""
        for caveat in row.get("caveats", ()):
            warn(prefix + caveat)
        if row["test_cases"]:
            print(printable(prefix + _cost_projection(row)), file=sys.stderr)


def records(runs: Sequence[Run], languages: Languages = None) -> list[Record]:
    """Each run's record. One that has repeats among these runs also has their summary."""
    summaries: dict[object, Record] = {}
    for group in group_repeats(runs):
        if len(group) > 1 and (summary := _over_repeats([narrow(run, languages) for run in group])):
            summaries |= {run.path: {"repeats": summary} for run in group}
    return [record(run, languages) | summaries.get(run.path, {}) for run in runs]


def record(run: Run, languages: Languages = None) -> Record:
    """The leaderboard's keys in their order, then ours. A rate over no exercises is None."""
    tries = tries_of(run)
    run = narrow(run, languages)
    results = list(run.results.values())
    row = _identity(run) | _leaderboard_figures(run, tries) | _scores(results, tries)
    if run.manifest:
        row |= _measurements(results) | _conditions(run.manifest, results)
    if caveats := [*_gaps(run, row), *(_departures(run.manifest, row) if run.manifest else ())]:
        row["caveats"] = caveats
    return row


def _identity(run: Run) -> Record:
    row: Record = {"dirname": run.name, "test_cases": len(run.results)}
    for key in ("model", "edit_format", "commit_hash", *_OPTIONAL_SETTINGS):
        value = _joined(getattr(result, key) for result in run.results.values())
        if value is not None or key not in _OPTIONAL_SETTINGS:
            row[key] = value
    if run.manifest:  # so that a run with no result yet still says what it is
        row["model"] = row["model"] or run.manifest.settings.solver_name
        if run.manifest.settings.model:  # an agent without one has no edit format
            row["edit_format"] = row["edit_format"] or run.manifest.settings.edit_format
    return row


def _leaderboard_figures(run: Run, tries: int) -> Record:
    results, manifest = list(run.results.values()), run.manifest
    cases = len(results)
    passes = {n: _passes(results, n) for n in range(1, tries + 1)}
    with_malformed = sum(result.usage.num_malformed_responses > 0 for result in results)
    model = _joined(result.model for result in results)
    return {
        **{f"pass_rate_{n}": _percent(count, cases) for n, count in passes.items()},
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
        "prompt_tokens": _total(results, "prompt_tokens"),
        "completion_tokens": _total(results, "completion_tokens"),
        "test_timeouts": sum(result.test_timeouts for result in results),
        "total_tests": sum(manifest.set_sizes.values()) if manifest else len(run.selection),
        "command": manifest.command if manifest else model and f"aider --model {model}",
        "date": _date(run.name),
        "versions": f"polyglot-harness {manifest.harness_version}" if manifest else None,
        "seconds_per_case": round(_total(results, "duration") / cases, 1) if cases else None,
        "total_cost": round(float(_total(results, "cost")), 4),
    }


def _scores(results: Sequence[Result], tries: int) -> Record:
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


def _measurements(results: Sequence[Result]) -> Record:
    """What the original does not record."""
    timed = [result for result in results if result.usage.model_seconds]
    model_seconds = _total(timed, "model_seconds")
    passed = [result for result in results if result.passed and result.tries]
    return {
        "passes_without_edit": sum(not any(attempt.edited for attempt in result.tries) for result in passed),
        "price_known": not _total(results, "unpriced_calls"),
        "unpriced_calls": _total(results, "unpriced_calls"),
        "discarded_cost": round(float(_total(results, "discarded_cost")), 4),
        "cached_tokens": _total(results, "cached_tokens"),
        "reasoning_tokens": _total(results, "reasoning_tokens"),
        "provider_errors": _total(results, "provider_errors"),
        "model_seconds": round(float(model_seconds), 1),
        "retry_seconds": round(float(_total(results, "retry_seconds")), 1),
        "test_seconds": round(float(sum(result.test_seconds for result in results)), 1),
        "tokens_per_second": round(_total(timed, "completion_tokens") / model_seconds, 1) if timed else None,
    }


def _conditions(manifest: Manifest, results: Sequence[Result]) -> Record:
    settings = manifest.settings
    row: Record = {
        "prompts_digest": settings.prompts_digest,
        "set_revision": manifest.set_revision,
        "isolation": manifest.isolation,
    }
    unusual = {
        "all_tests": settings.judge.all_tests,
        "test_commands": dict(settings.judge.test_commands),
        "agent": settings.agent,
        "agent_version": _joined(result.details.get("agent_version") for result in results),
        "replay": settings.replay,
        "replay_mismatches": _total(results, "replay_mismatches"),
        "self_check": settings.is_reference,
    }
    row |= {key: value for key, value in unusual.items() if value}
    if not settings.lint:
        row["lint"] = False
    if settings.judge.test_timeout != JudgeSettings.test_timeout:
        row["test_timeout"] = settings.judge.test_timeout
    return row


def _gaps(run: Run, row: Record) -> Iterator[str]:
    """What is missing from the figures."""
    cases, selected = len(run.results), len(run.selection)
    if run.damaged:
        yield f"{counted(len(run.damaged), 'result')} cannot be read: {', '.join(run.damaged)}."
    if cases < selected:
        yield f"Unfinished: only {cases} of {counted(selected, 'exercise')} have a result."
    if selected < row["total_tests"]:
        yield f"The run covers {selected} of the set's {row['total_tests']} exercises."
    if errored := row["errored_cases"]:
        advice = " --cont does them again." if run.manifest else ""
        yield f"{errored} of {counted(cases, 'exercise')} errored; those count as not passed.{advice}"
    if untested := row["failure_reasons"].get(NOT_TESTED):
        yield f"The tests were not run in {counted(untested, 'exercise')}, so the pass rates are not a score."
    if unpriced := row.get("unpriced_calls"):
        yield f"The price of {counted(unpriced, 'call')} is unknown, and is missing from total_cost."
    for key in ("model", "edit_format"):
        if len({getattr(result, key) for result in run.results.values()} - {None}) > 1:
            yield f"The run mixes several values of {key}."


def _departures(manifest: Manifest, row: Record) -> Iterator[str]:
    """What sets the score apart from a model's under the usual conditions."""
    settings = manifest.settings
    if settings.is_reference:
        yield "The reference solutions were used: this is a self-check, not a model's score."
    if not settings.solve:
        yield "No model was asked: this scores the untouched stubs."
    if settings.agent or settings.custom_solver:
        yield "An agent or custom solver made the edits, so the score is not the model's alone."
    if settings.replay:
        differed = counted(row.get("replay_mismatches", 0), "request")
        yield f"The replies were replayed from another run; {differed} differed from the recording."
    if settings.judge.all_tests:
        yield "--all-tests ran tests that published scores skip."
    if settings.judge.test_commands:
        yield f"--test-command replaced the judge for {', '.join(sorted(settings.judge.test_commands))}."
    if not settings.lint:
        yield "Lint follow-ups were off; published scores have them."


def _over_repeats(runs: Sequence[Run]) -> Record:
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


def _cost_projection(row: Record) -> str:
    cost = row["total_cost"]
    if not row.get("price_known", True):
        return f"Cost: unknown, at least ${cost:.2f}."
    each = cost / row["test_cases"]
    whole_set = f"${each * row['total_tests']:.2f} projected for all {row['total_tests']}"
    return f"Cost: ${each:.4f} per exercise, ${cost:.2f} in total, {whole_set}."


def _passes(results: Iterable[Result], tries: int) -> int:
    return sum(passed_within(result, tries) for result in results)


def _total(results: Iterable[Result], counter: str) -> Any:
    return sum(getattr(result.usage, counter) for result in results)


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 1) if whole else None


def _percents(interval: inference.Interval) -> list[float]:
    return [round(100 * end, 1) for end in interval]


def _joined(values: Iterable[Any]) -> Any:
    """The one value as it is, or differing values joined by commas."""
    distinct = {str(value): value for value in values if value is not None}
    return ", ".join(sorted(distinct)) if len(distinct) > 1 else next(iter(distinct.values()), None)


def _date(run_name: str) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(run_name[:10])
    except ValueError:
        return None
