"""--diffs: comparisons as text, JSON or Markdown, and the regression gate."""

import difflib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from polyglot_harness.errors import BadInput
from polyglot_harness.reporting import text
from polyglot_harness.reporting.compare import BothSides, Comparison, ExerciseChange, compare
from polyglot_harness.reporting.outcomes import Languages, check_languages, in_words
from polyglot_harness.runs.rundir import Run

REGRESSED = 3
CANNOT_TELL = 1
_PROMPTS = "Prompts that differ"


def show_diffs(
    sides: Sequence[Sequence[Run]],
    languages: Languages = None,
    style: Literal["text", "json", "markdown"] = "text",
    gate: bool = False,
) -> int:
    """Compare each later side with the first, and return the exit status."""
    if len(sides) < 2:
        raise BadInput("--diffs needs a baseline and at least one candidate.")
    check_languages([run for side in sides for run in side], languages)
    comparisons = [compare(sides[0], side, languages) for side in sides[1:]]
    for comparison in comparisons:
        for warning in comparison.warnings:
            text.warn(f"{comparison.candidate[0]}: {warning}" if len(comparisons) > 1 else warning)
    if style == "json":
        text.print_json([asdict(comparison) for comparison in comparisons])
    else:
        render = _as_markdown if style == "markdown" else _as_text
        print("\n\n\n".join("\n".join(render(comparison)) for comparison in comparisons))
    conclusions = {comparison.conclusion for comparison in comparisons}
    if gate and "worse" in conclusions:
        return REGRESSED
    return CANNOT_TELL if gate and "too_few_pairs" in conclusions else 0


def _as_text(comparison: Comparison) -> list[str]:
    lines = text.table([["Baseline:", ", ".join(comparison.baseline)], ["Candidate:", ", ".join(comparison.candidate)]])
    for title, body in _details(comparison):
        lines += ["", title, *(f"  {text.printable(line)}" for line in body)]
    if comparison.pairs:
        lines += ["", *text.table(_figures(comparison))]
    return [*lines, "", comparison.sentence]


def _as_markdown(comparison: Comparison) -> list[str]:
    """Whatever a user or a model wrote goes in code, where no viewer acts on it."""
    baseline, candidate = (", ".join(map(text.code_span, side)) for side in (comparison.baseline, comparison.candidate))
    lines = [f"### {candidate} against {baseline}"]
    if comparison.pairs:
        header, *rows = _figures(comparison)
        alignment = [":--"] + ["--:"] * (len(header) - 1)
        lines += ["", *(f"| {' | '.join(row)} |" for row in (header, alignment, *rows))]
    warnings = [("Warnings", list(comparison.warnings))] if comparison.warnings else []
    for title, body in (*warnings, *_details(comparison)):
        lines += ["", f"**{title}**", "", *text.code_block(body, "diff" if title == _PROMPTS else "text")]
    return [*lines, "", f"**{comparison.sentence}**"]


def _details(comparison: Comparison) -> list[tuple[str, list[str]]]:
    """The sections that have something to say. No title holds a user's text."""
    repeated = max(len(comparison.baseline), len(comparison.candidate)) > 1
    settings = [
        [name, _value(both.baseline), "->", _value(both.candidate)] for name, both in comparison.settings.items()
    ]
    sections = [
        ("Settings that differ", text.table(settings)),
        (_PROMPTS, [line for name, both in comparison.prompts.items() for line in _prompt_diff(name, both)]),
        (f"Lost ({len(comparison.lost)})", _exercises(comparison.lost, repeated)),
        (f"Gained ({len(comparison.gained)}), with the baseline's failure", _exercises(comparison.gained, repeated)),
        (f"Left out ({len(comparison.left_out)})", _left_out(comparison)),
    ]
    return [(title, body) for title, body in sections if body]


def _value(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _prompt_diff(name: str, both: BothSides) -> list[str]:
    before, after = ((prompt or "").split("\n") for prompt in (both.baseline, both.candidate))
    return list(difflib.unified_diff(before, after, f"{name} (baseline)", f"{name} (candidate)", n=1, lineterm=""))


def _exercises(changes: Sequence[ExerciseChange], repeated: bool) -> list[str]:
    rows = []
    for change in changes:
        shares = [f"{change.baseline:.0%} -> {change.candidate:.0%}"] if repeated else []
        path = Path(change.history)
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        rows.append([change.exercise, *shares, in_words(change.reason), str(shown)])
    return text.table(rows)


def _left_out(comparison: Comparison) -> list[str]:
    by_cause: dict[str, list[str]] = {}
    for exercise_id, both in comparison.left_out.items():
        causes = [f"{in_words(why)} in the {side}" for side, why in asdict(both).items() if why]
        by_cause.setdefault(", ".join(causes), []).append(exercise_id)
    return [f"{cause}: {', '.join(ids)}" for cause, ids in by_cause.items()]


def _figures(comparison: Comparison) -> list[list[str]]:
    rows = [[f"Over {text.counted(comparison.pairs, 'pair')}", "baseline", "candidate", "change", "95% interval", "p"]]
    for rate in comparison.pass_rates:
        shares = [f"{rate.baseline:.1f}%", f"{rate.candidate:.1f}%", _signed(rate.change)]
        interval = " to ".join(map(_signed, rate.interval))
        rows.append([f"pass_rate_{rate.tries}", *shares, interval, text.p_text(rate.p_value)])
    return [
        *rows,
        _figure("well formed", comparison.well_formed, "{:.1f}%".format, _signed),
        _figure("cost per exercise", comparison.cost, "${:.4f}".format, "{:+.4f}".format),
        _figure("seconds per exercise", comparison.seconds, "{:.1f}".format, "{:+.1f}".format),
    ]


def _figure(name: str, both: BothSides, level: Callable[[float], str], change: Callable[[float], str]) -> list[str]:
    values = (both.baseline, both.candidate)
    cells = ["unknown" if value is None else level(value) for value in values]
    return [name, *cells, "" if None in values else change(both.candidate - both.baseline), "", ""]


def _signed(change: float) -> str:
    return ("+" if change > 0 else "") + text.points(change)
