"""Runs' figures: the records of --stats, the lines that end a run, the table to post, and the table of exercises."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from textwrap import shorten

from polyglot_harness.errors import BadInput
from polyglot_harness.runs.catalog import address_of
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.caveats import DIFFERENT_RULES, SELF_CHECK
from polyglot_harness.stats.local_paths import folders_of, without_local_folders, without_paths
from polyglot_harness.stats.outcomes import Languages, by_exercise, check_languages, narrow
from polyglot_harness.stats.record import Record, conditions, identity
from polyglot_harness.stats.scores import Score, best_value, each_once, history, records, scores_of
from polyglot_harness.stats.words import counted, printable
from polyglot_harness.views import text
from polyglot_harness.views.progress import tell
from polyglot_harness.views.text import code_block, code_span

_NOT_CHOSEN = (
    *("dirname", "test_cases", "commit_hash", "isolation"),
    *("against", "stopped_early_at", "left_out", "left_out_because"),
)
_WORTH_SAYING_WHEN_SHARED = (
    *("model", "agent", "edit_format", "editor_model", "temperature", "reasoning_effort", "thinking_tokens"),
    *("max_tokens", "prompts_digest", "set_revision", "versions"),
)
_LEGEND = "A number is the try that passed; x failed; - has no verdict, and is not counted."


def show_stats(runs: Sequence[Run], languages: Languages = None, as_json: bool = False) -> None:
    check_languages(runs, languages, text.warn)
    rows = records(runs, languages)
    if as_json:
        text.print_json(rows)
    else:
        print("\n".join(text.as_yaml([row]) for row in rows), end="", flush=True)
    for run, row in zip(runs, rows, strict=True):
        prefix = f"{row['dirname']}: " if len(rows) > 1 else ""
        for caveat in row.get("caveats", ()):
            (tell if caveat == SELF_CHECK else text.warn)(prefix + caveat)
        if row["test_cases"]:
            tell(f"{prefix}Cost: {_cost(row, run, languages)}.")
    if len({bool(row.get("fair")) for row in rows}) > 1:
        text.warn(DIFFERENT_RULES)


def _cost(row: Record, run: Run, languages: Languages = None) -> str:
    cost, cases, whole = row["total_cost"], row["test_cases"], row["total_tests"]
    if not row.get("price_known", True):
        return f"unknown, at least ${cost:.2f}"
    parts = [f"${cost / cases:.4f} per exercise", f"${cost:.2f} in total"]
    if cases < (matching := (run.manifest and not languages and run.manifest.matching) or 0) < whole:
        parts.append(f"${cost / cases * matching:.2f} projected for the {matching} selected")
    if cases + len(run.left_out) < whole:
        parts.append(f"${cost / cases * whole:.2f} projected for all {whole}")
    return ", ".join(parts)


def show_ending(runs: Sequence[Run], as_json: bool = False) -> None:
    """A few lines for a person at a terminal. A program gets the records."""
    if as_json or not sys.stdout.isatty() or not (scores := scores_of(runs, None, text.warn)):
        show_stats(runs, as_json=as_json)
        return
    first = scores[0]
    if len(scores) == 1:
        lines = [f"{_label(first)}: {', '.join(filter(None, (first.model, first.edit_format)))}", *_one_score(first)]
    else:
        figures = [{"run": _label(score), **_figures(score, first.tries, "{}")} for score in scores]
        lines = text.table([list(figures[0]), *(list(row.values()) for row in figures)]) + _best_value(scores, str)
    name = address_of(
        runs[0].path.with_name(runs[0].manifest.experiment) if runs[1:] and runs[0].manifest else runs[0].path
    )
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
    if cheapest is best:
        return ["", f"{named(best.label)} is the best, and also the cheapest that is not clearly worse."]
    cheap = (
        f"The cheapest setting that is not clearly worse than the best, {named(best.label)}, is {named(cheapest.label)}"
    )
    return ["", f"{cheap}: against it, it is {verdict}."]


def _label(score: Score, style: str = "") -> str:
    return (style or score.label) + f" ({', '.join(score.marks)})" * bool(score.marks)


def show_table(runs: Sequence[Run], languages: Languages, default_prompts: Mapping[str, str]) -> None:
    """In Markdown. Whatever a user or a model wrote goes in code, where no viewer acts on it."""
    check_languages(runs, languages, text.warn)
    if not (scores := scores_of(runs, languages, text.warn)):
        raise BadInput("There is no result to report.")
    choices = [_choices(score) for score in scores]
    keys = dict.fromkeys(key for own in choices for key in own)
    differing = [key for key in keys if len({own.get(key) for own in choices}) > 1]
    most_tries = max(score.tries for score in scores)
    rows = [
        {"run": _label(score, code_span(score.label)), **{code_span(key): own.get(key, "") for key in differing}}
        | _figures(score, most_tries, "**{}**")
        for score, own in zip(scores, choices, strict=True)
    ]
    lines = text.markdown_table([list(rows[0]), *(list(row.values()) for row in rows)], 1 + len(differing))
    lines += _best_value(scores, code_span)
    if shared := [f"{key} {choices[0][key]}" for key in _WORTH_SAYING_WHEN_SHARED if key in keys.keys() - differing]:
        lines += ["", f"{'Every row has' if len(scores) > 1 else 'Measured with'} {', '.join(shared)}."]
    caveats = each_once({score.label: score.caveats for score in scores})
    caveats += [DIFFERENT_RULES] * (len({"fair" in score.marks for score in scores}) > 1)
    for title, body, syntax in (
        ("Caveats", caveats, "text"),
        ("To repeat", [_to_repeat(score) for score in scores], "sh"),
        ("Prompts that differ from the default", _changed_prompts(scores, default_prompts), "diff"),
    ):
        lines += ["", f"**{title}**", "", *code_block(body, syntax)] if body else []
    print("\n".join(lines))


def _to_repeat(score: Score) -> str:
    repeats = f" --repeat {len(score.records)}" * bool(score.repeats)
    return without_paths(f"{score.records[0]['command']}{repeats}", folders_of(score.runs[0]))


def _changed_prompts(scores: Sequence[Score], defaults: Mapping[str, str]) -> list[str]:
    from polyglot_harness.views.diffs import prompt_diff  # --stats alone does without it

    lines: list[str] = []
    for score in scores:
        if (manifest := score.runs[0].manifest) and not manifest.settings.leaderboard:
            both = {name: (defaults.get(name, own), own) for name, own in manifest.settings.prompts.items()}
            lines += map(without_local_folders, prompt_diff(both, ("default", score.label)))
    return lines


def _choices(score: Score) -> dict[str, str]:
    """The setting as its record gives it, less what was only observed, with each value as Markdown."""
    run = score.runs[0]
    chosen = identity(run) | {"versions": score.records[0]["versions"]}
    if run.manifest:
        chosen |= conditions(replace(run, results={}), run.manifest) | {"api_base": run.manifest.settings.address}
    flat = _flat({key: value for key, value in chosen.items() if key not in _NOT_CHOSEN})
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in flat.items()}
    folders = folders_of(run)
    return {key: code_span(without_paths(value, folders)) for key, value in texts.items() if flat[key] is not None}


def _flat(row: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in row.items():
        inner = "" if key == "model_settings" else f"{prefix}{key}."
        flat |= _flat(value, inner) if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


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
        "time per exercise": text.duration(score.seconds or 0),
        "tokens/s": f"{speed:,.0f}" if speed else "",
    }


def show_by_exercise(runs: Sequence[Run], languages: Languages = None, as_json: bool = False) -> None:
    check_languages(runs, languages, text.warn)
    data = by_exercise([narrow(run, languages) for run in runs])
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
    data = history()
    if as_json:
        text.print_json(data)
        return
    rows = [["run", "model", "passed", "baseline", "what differs", "verdict", "paid"]]
    for row in data["settings"]:
        notes = [f"{len(row['runs'])} repeats"] * (len(row["runs"]) > 1) + list(row["marks"])
        passed = ", ".join([f"{row['pass_rate']}% of {row['test_cases']}"] * bool(row["test_cases"]) + notes)
        differs = (
            "" if row["differs"] is None else shorten(", ".join(row["differs"]) or "nothing", 60, placeholder=" …")
        )
        paid = f"${row['paid']:.4f}{' or more' * (not row['price_known'])}"
        rows.append(
            [row["name"], row["model"] or "", passed, row["baseline"] or "", differs, row["verdict"] or "", paid]
        )
    print("\n".join(text.table([*rows, ["total", *[""] * 5, f"${data['total_paid']:.4f}"]])))
