"""--stats: one leaderboard record for each run."""

from collections.abc import Sequence

from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.stats.caveats import caveats_of
from polyglot_harness.stats.conditions import conditions, identity
from polyglot_harness.stats.figures import Record, leaderboard_figures, measurements, over_repeats, scores
from polyglot_harness.stats.outcomes import Languages, check_languages, group_repeats, narrow, tries_of
from polyglot_harness.views.progress import tell
from polyglot_harness.views.text import as_yaml, print_json, warn


def show_stats(runs: Sequence[Run], languages: Languages = None, as_json: bool = False) -> None:
    check_languages(runs, languages)
    rows = records(runs, languages)
    if as_json:
        print_json(rows)
    else:
        print("\n".join(as_yaml([row]) for row in rows), end="", flush=True)
    for run, row in zip(runs, rows, strict=True):
        prefix = f"{row['dirname']}: " if len(rows) > 1 else ""
        for caveat in row.get("caveats", ()):
            warn(prefix + caveat)
        if row["test_cases"]:
            tell(prefix + _cost_projection(row, None if languages else run.manifest))


def records(runs: Sequence[Run], languages: Languages = None) -> list[Record]:
    """Each run's record. One that has repeats among these runs also has their summary."""
    summaries: dict[object, Record] = {}
    for group in group_repeats(runs):
        if len(group) > 1 and (summary := over_repeats([narrow(run, languages) for run in group])):
            summaries |= {run.path: {"repeats": summary} for run in group}
    return [record(run, languages) | summaries.get(run.path, {}) for run in runs]


def record(run: Run, languages: Languages = None) -> Record:
    """The leaderboard's keys in their order, then ours. A rate over no exercises is None."""
    tries = tries_of(run)
    run = narrow(run, languages)
    results = list(run.results.values())
    row = identity(run) | leaderboard_figures(run, tries) | scores(results, tries)
    if run.manifest:
        row |= measurements(results) | conditions(run.manifest, results)
        if unfinished := round(run.unfinished_cost(), 4):
            row["unfinished_cost"] = unfinished
    if caveats := caveats_of(run, row):
        row["caveats"] = caveats
    return row


def _cost_projection(row: Record, manifest: Manifest | None) -> str:
    cost = row["total_cost"]
    if not row.get("price_known", True):
        return f"Cost: unknown, at least ${cost:.2f}."
    each = cost / row["test_cases"]
    whole_set = f"${each * row['total_tests']:.2f} projected for all {row['total_tests']}"
    if manifest and manifest.matching and row["test_cases"] < manifest.matching < row["total_tests"]:
        whole_set = f"${each * manifest.matching:.2f} projected for the {manifest.matching} selected, {whole_set}"
    return f"Cost: ${each:.4f} per exercise, ${cost:.2f} in total, {whole_set}."
