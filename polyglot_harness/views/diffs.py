"""--diffs: comparisons as text, JSON or Markdown, and the regression gate."""

import difflib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Usage
from polyglot_harness.runs.rundir import Run
from polyglot_harness.settings import Settings
from polyglot_harness.stats.compare import BothSides, Comparison, ExerciseChange, compare, signed
from polyglot_harness.stats.outcomes import Languages, check_languages, in_words
from polyglot_harness.views import text
from polyglot_harness.views.local_paths import without_local_folders, without_paths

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


def describe_change(baseline: Run, settings: Settings) -> list[str]:
    """What a run that is about to start does differently from its baseline."""
    if not baseline.manifest:
        return [f"{baseline.name} was made by aider's harness, with its own prompts and judge."]
    earlier = baseline.manifest.settings
    differences = {name: BothSides(*both) for name, both in earlier.differences(settings).items()}
    if earlier.address != settings.address:
        differences["api_base"] = BothSides(earlier.address, settings.address)
    templates = [name for name in differences if name.startswith("prompts.")]
    prompts = {name.removeprefix("prompts."): differences.pop(name) for name in templates}
    lines: list[str] = []
    for title, body in _what_differs(differences, prompts):
        lines += [f"{title} from {baseline.name}", *(f"  {line}" for line in body)] if body else []
    return lines or [f"No setting or prompt differs from {baseline.name}."]


def describe_payment(runs: Sequence[Run]) -> str:
    usage = sum((result.usage for run in runs for result in run.results.values()), Usage())
    if usage.reused_calls and usage.reused_calls == len(usage.chat_hashes):
        return f"Nothing was bought: all {usage.reused_calls} requests equal the baseline's. --fresh asks them again."
    paid = "an unknown sum" if usage.unpriced_calls else f"${usage.paid:.2f}"
    reused = f" The baseline's replies answered {text.counted(usage.reused_calls, 'request')}"
    saved = f", which saved ${usage.reused_cost:.2f}." if usage.reused_cost else "."
    return f"The finished exercises cost {paid}.{(reused + saved) * bool(usage.reused_calls)}"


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
    for title, body in (*warnings, *_details(comparison, with_paths=False)):
        body = list(map(without_local_folders if title == _PROMPTS else without_paths, body))
        lines += ["", f"**{title}**", "", *text.code_block(body, "diff" if title == _PROMPTS else "text")]
    return [*lines, "", f"**{comparison.sentence}**"]


def _details(comparison: Comparison, with_paths: bool = True) -> list[tuple[str, list[str]]]:
    """The sections that have something to say. No title holds a user's text."""
    repeated = max(len(comparison.baseline), len(comparison.candidate)) > 1
    sections = [
        *_what_differs(comparison.settings, comparison.prompts),
        (f"Lost ({len(comparison.lost)})", _exercises(comparison.lost, repeated, with_paths)),
        (
            f"Gained ({len(comparison.gained)}), with the baseline's failure",
            _exercises(comparison.gained, repeated, with_paths),
        ),
        (f"Left out ({len(comparison.left_out)})", _left_out(comparison)),
    ]
    return [(title, body) for title, body in sections if body]


def _what_differs(settings: dict[str, BothSides], prompts: dict[str, BothSides]) -> list[tuple[str, list[str]]]:
    rows = [[name, _value(both.baseline), "->", _value(both.candidate)] for name, both in settings.items()]
    changed_lines = [line for name, both in prompts.items() for line in _prompt_diff(name, both)]
    return [("Settings that differ", text.table(rows)), (_PROMPTS, changed_lines)]


def _value(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _prompt_diff(name: str, both: BothSides) -> list[str]:
    before, after = ((prompt or "").split("\n") for prompt in (both.baseline, both.candidate))
    return list(difflib.unified_diff(before, after, f"{name} (baseline)", f"{name} (candidate)", n=1, lineterm=""))


def _exercises(changes: Sequence[ExerciseChange], repeated: bool, with_paths: bool) -> list[str]:
    rows = []
    for change in changes:
        shares = [f"{change.baseline:.0%} -> {change.candidate:.0%}"] if repeated else []
        path = Path(change.history)
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        rows.append([change.exercise, *shares, in_words(change.reason), str(shown) * with_paths])
    return text.table(rows)


def _left_out(comparison: Comparison) -> list[str]:
    by_cause: dict[str, list[str]] = {}
    for exercise_id, both in comparison.left_out.items():
        causes = [f"{in_words(why)} in the {side}" for side, why in asdict(both).items() if why]
        by_cause.setdefault(", ".join(causes), []).append(exercise_id)
    return [f"{cause}: {', '.join(ids)}" for cause, ids in by_cause.items()]


def _figures(comparison: Comparison) -> list[list[str]]:
    rows = [[f"Over {text.counted(comparison.pairs, 'pair')}", "baseline", "candidate", "change", "95% interval", "p"]]
    if comparison.sequential:
        rows[0][-2:] = ["95% sequential interval", ""]
    for rate in comparison.pass_rates:
        shares = [f"{rate.baseline:.1f}%", f"{rate.candidate:.1f}%", signed(rate.change)]
        interval = " to ".join(map(signed, rate.interval))
        rows.append(
            [f"pass_rate_{rate.tries}", *shares, interval, "" if rate.p_value is None else text.p_text(rate.p_value)]
        )
    return [
        *rows,
        _figure("well formed", comparison.well_formed, "{:.1f}%".format, signed),
        _figure("cost per exercise", comparison.cost, "${:.4f}".format, "{:+z.4f}".format),
        _figure("seconds per exercise", comparison.seconds, "{:.1f}".format, "{:+z.1f}".format),
    ]


def _figure(name: str, both: BothSides, level: Callable[[float], str], change: Callable[[float], str]) -> list[str]:
    values = (both.baseline, both.candidate)
    cells = ["unknown" if value is None else level(value) for value in values]
    return [name, *cells, "" if None in values else change(both.candidate - both.baseline), "", ""]
