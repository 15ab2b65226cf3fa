"""Runs' figures: the records of --stats, the lines that end a run, the table to post, and the table of exercises."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from textwrap import shorten

from polyglot_harness.runs.catalog import address_of
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.local_paths import folders_of, without_local_folders, without_paths
from polyglot_harness.stats.outcomes import by_exercise
from polyglot_harness.stats.record import DIFFERENT_RULES, SELF_CHECK, Record
from polyglot_harness.stats.scores import Score, best_value, each_once, records, run_list, scores_of, scores_to_report
from polyglot_harness.stats.words import counted, printable
from polyglot_harness.views import text
from polyglot_harness.views.text import code_section, code_span, tell

_WORTH_SAYING = ("model", "agent", "edit_format", "temperature", "prompts_digest", "set_revision", "versions")
_LEGEND = "A number is the try that passed; x failed; - has no verdict, and is not counted."


def show_stats(runs: Sequence[Run], as_json: bool = False) -> None:
    rows = records(runs)
    if as_json:
        text.print_json(rows)
    else:
        print("\n".join(text.as_yaml([row]) for row in rows), end="", flush=True)
    for run, row in zip(runs, rows, strict=True):
        prefix = f"{row['dirname']}: " if len(rows) > 1 else ""
        for caveat in row.get("caveats", ()):
            (tell if caveat == SELF_CHECK else text.warn)(prefix + caveat)
        if row["test_cases"]:
            tell(f"{prefix}Cost: {_cost(row, run)}.")
    if len({bool(row.get("fair")) for row in rows}) > 1:
        text.warn(DIFFERENT_RULES)


def _cost(row: Record, run: Run) -> str:
    cost, cases, whole = row["total_cost"], row["test_cases"], row["total_tests"]
    if not row.get("price_known", True):
        return f"unknown, at least ${cost:.2f}"
    parts = [f"${cost / cases:.4f} per exercise", f"${cost:.2f} in total"]
    if cases < (matching := (run.manifest and run.manifest.matching) or 0) < whole:
        parts.append(f"${cost / cases * matching:.2f} projected for the {matching} selected")
    if cases + len(run.left_out) < whole:
        parts.append(f"${cost / cases * whole:.2f} projected for all {whole}")
    return ", ".join(parts)


def show_ending(runs: Sequence[Run], as_json: bool = False) -> None:
    """A few lines for a person at a terminal. A program gets the records."""
    if as_json or not sys.stdout.isatty() or not (scores := scores_of(runs, text.warn)):
        show_stats(runs, as_json=as_json)
        return
    first = scores[0]
    if len(scores) == 1:
        lines = [f"{_label(first)}: {', '.join(filter(None, (first.model, first.edit_format)))}", *_one_score(first)]
    else:
        figures = [{"run": _label(score), **_figures(score, first.tries, "{}")} for score in scores]
        lines = text.table([list(figures[0]), *(list(row.values()) for row in figures)]) + _best_value(scores, str)
    path, manifest = runs[0].path, runs[0].manifest
    name = address_of(path.with_name(manifest.experiment) if runs[1:] and manifest else path)
    if any("unfinished" in score.marks for score in scores):
        next_step = text.command(name, "--cont")
    else:
        next_step = text.command("--diffs" if scores[1:] else "--show" if first.failures else "--stats", name)
    caveats = each_once({score.label: score.caveats for score in scores})
    print("\n".join([*lines, *(f"Note: {caveat}" for caveat in caveats), f"Next: {printable(next_step)}"]), flush=True)


def _one_score(score: Score) -> list[str]:
    run, repeats = score.runs[0], len(score.records)
    passed = f"the mean of {repeats} repeats on" if score.repeats else f"{score.pooled[f'pass_num_{score.tries}']} of"
    extent = f"{passed} {counted(score.cases, 'exercise')} within {counted(score.tries, 'try', 'tries')}"
    cost = score.records[0] if repeats == 1 else score.pooled | {"test_cases": score.cases * repeats}
    rows = {
        "Passed": f"{score.rate:.1f}% (95% interval {score.interval[0]:.1f} to {score.interval[1]:.1f}): {extent}",
        "First try": f"{score.rates[1]:.1f}%",
        "Cost": _cost(cost, run),
        "Failures": ", ".join(f"{words}: {round(count, 1):g}" for words, count in score.failures.items()),
        "Left out": run.left_out and f"{counted(len(run.left_out), 'exercise')}, which --stats names with the cause",
    }
    return [f"  {line}" for line in text.table([[name, str(value)] for name, value in rows.items() if value])]


def _best_value(scores: Sequence[Score], named: Callable[[str], str]) -> list[str]:
    if not (value := best_value(scores)):
        return []
    best, cheapest, verdict = value
    top, cheap = named(best.label), named(cheapest.label)
    if cheapest is best:
        return ["", f"{top} is the best, and also the cheapest that is not clearly worse."]
    return ["", f"The cheapest setting that is not clearly worse than the best, {top}, is {cheap} ({verdict})."]


def _label(score: Score, style: str = "") -> str:
    return (style or score.label) + f" ({', '.join(score.marks)})" * bool(score.marks)


def show_table(runs: Sequence[Run], default_prompts: Mapping[str, str]) -> None:
    """In Markdown. Whatever a user or a model wrote goes in code, where no viewer acts on it."""
    scores = scores_to_report(runs, text.warn)
    columns, most_tries = _what_differs(scores), max(score.tries for score in scores)
    rows = [
        {"run": _label(score, code_span(score.label)), **{name: cells[row] for name, cells in columns.items()}}
        | _figures(score, most_tries, "**{}**")
        for row, score in enumerate(scores)
    ]
    lines = text.markdown_table([list(rows[0]), *(list(row.values()) for row in rows)], 1 + len(columns))
    lines += _best_value(scores, code_span)
    values = {key: {_as_code(score.records[0].get(key), score) for score in scores} for key in _WORTH_SAYING}
    if shared := [f"{key} {min(own)}" for key, own in values.items() if len(own) == 1 and min(own)]:
        lines += ["", f"{'Every row has' if len(scores) > 1 else 'Measured with'} {', '.join(shared)}."]
    caveats = each_once({score.label: score.caveats for score in scores})
    caveats += [DIFFERENT_RULES] * (len({"fair" in score.marks for score in scores}) > 1)
    lines += code_section("Caveats", caveats)
    lines += code_section("To repeat", map(_to_repeat, scores), "sh")
    lines += code_section("Prompts that differ from the default", _changed_prompts(scores, default_prompts), "diff")
    print("\n".join(lines))


def _to_repeat(score: Score) -> str:
    repeats = f" --repeat {len(score.records)}" * bool(score.repeats)
    return without_paths(f"{score.records[0]['command']}{repeats}", folders_of(score.runs[0]))


def _changed_prompts(scores: Sequence[Score], defaults: Mapping[str, str]) -> Iterator[str]:
    from polyglot_harness.views.diffs import prompt_diff  # --stats alone does without its slow import

    for score in scores:
        if (manifest := score.runs[0].manifest) and not manifest.settings.leaderboard:
            for name, own in manifest.settings.prompts.items():
                diff = prompt_diff(name, defaults.get(name, own), own, ("default", score.label))
                yield from map(without_local_folders, diff)


def _what_differs(scores: Sequence[Score]) -> dict[str, list[str]]:
    """A column for each option in which the settings differ."""
    from polyglot_harness.stats.compare import chosen_differences

    each = [chosen_differences(scores[0].runs[0], score.runs[0]) for score in scores]
    first = {name: both.baseline for found in each for name, both in found.items()}
    columns = {name: [own[name].candidate if name in own else first[name] for own in each] for name in first}
    return {code_span(name): list(map(_as_code, values, scores)) for name, values in columns.items()}


def _as_code(value: object, score: Score) -> str:
    written = value if isinstance(value, str) else json.dumps(value)
    return "" if value is None else code_span(without_paths(written, folders_of(score.runs[0])))


def _figures(score: Score, most_tries: int, stress: str) -> dict[str, str]:
    rates = {n: (stress if n == score.tries else "{}").format(f"{rate:.1f}%") for n, rate in score.rates.items()}
    speed = score.pooled["tokens_per_second"]
    return {
        "exercises": f"{score.cases}{f', {len(score.records)} repeats' * bool(score.repeats)}",
        **{f"passed in {counted(n, 'try', 'tries')}": rates.get(n, "") for n in range(1, most_tries + 1)},
        "95% interval": "{:.1f} to {:.1f}".format(*score.interval),
        "well formed": f"{score.pooled['percent_cases_well_formed']:.1f}%",
        "cost per run": "unknown" if score.cost is None else f"${score.cost * score.cases:,.2f}",
        "cost per solved": f"${solved:,.4f}" if (solved := score.pooled["cost_per_solved"]) is not None else "",
        "time per exercise": text.duration(score.seconds),
        "tokens/s": f"{speed:,.0f}" if speed else "",
    }


def show_by_exercise(runs: Sequence[Run], as_json: bool = False) -> None:
    data = by_exercise(runs)
    if as_json:
        text.print_json(data)
        return
    columns = [f"#{number}" for number in range(1, len(runs) + 1)]
    rows = [["exercise", "solved", *columns]]
    for row in data["exercises"]:
        marks = [str(mark) if isinstance(mark, int) else "x" if mark == "failed" else "-" for mark in row["outcomes"]]
        rows.append([row["exercise"], f"{row['solved']} of {row['scored']}", *marks])
    lines = [*text.table(list(zip(columns, data["runs"], strict=True))), "", *text.table(rows), "", _LEGEND]
    for who in ("none", "all"):
        ids = data[f"solved_by_{who}"]
        lines += ["", printable(f"Solved by {who} ({len(ids)}): {', '.join(ids) or '-'}")]
    print("\n".join(lines))


def show_list(as_json: bool = False) -> None:
    data = run_list()
    if as_json:
        text.print_json(data)
        return
    rows = [["run", "model", "passed", "baseline", "what differs", "verdict", "paid"]]
    for row in data["settings"]:
        notes = [f"{len(row['runs'])} repeats"] * (len(row["runs"]) > 1) + list(row["marks"])
        passed = ", ".join([f"{row['pass_rate']}% of {row['test_cases']}"] * bool(row["test_cases"]) + notes)
        differs = row["verdict"] and shorten(", ".join(row["differs"]) or "nothing", 60, placeholder=" …")
        paid = f"${row['paid']:.4f}{' or more' * (not row['price_known'])}"
        cells = (row["name"], row["model"], passed, row["baseline"], differs, row["verdict"], paid)
        rows.append([cell or "" for cell in cells])
    print("\n".join(text.table([*rows, ["total", *[""] * 5, f"${data['total_paid']:.4f}"]])))
