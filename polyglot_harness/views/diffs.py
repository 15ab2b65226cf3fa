"""--diffs: comparisons as text, JSON or Markdown, and the regression gate."""

import difflib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Literal

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Usage
from polyglot_harness.runs.catalog import address_of
from polyglot_harness.runs.rundir import Against, Run
from polyglot_harness.settings import Settings
from polyglot_harness.stats.compare import BothSides, Comparison, ExerciseChange, ToDecide, compare, split, with_address
from polyglot_harness.stats.local_paths import without_local_folders, without_paths
from polyglot_harness.stats.outcomes import Languages, check_languages, in_words, name_of
from polyglot_harness.stats.words import counted, p_text, printable, signed
from polyglot_harness.views import text
from polyglot_harness.views.text import tell

Differing = dict[str, BothSides]

GATE = {"worse": 3, "undecided": 4}  # exit statuses, the first of which wins
_PROMPTS = "Prompts that differ"
_CAUSES = "How the replies differ, beyond chance"


def show_diffs(
    sides: Sequence[Sequence[Run]],
    languages: Languages = None,
    style: Literal["text", "json", "markdown"] = "text",
    gate: bool = False,
    margin: float | None = None,
) -> int:
    """Compare each later side with the first, and return the exit status."""
    if len(sides) < 2:
        raise BadInput("--diffs needs a baseline and at least one candidate.")
    check_languages([run for side in sides for run in side], languages, text.warn)
    comparisons = [compare(sides[0], side, languages, margin or Against.margin) for side in sides[1:]]
    for comparison in comparisons:
        for warning in comparison.warnings:
            text.warn(f"{comparison.labels.candidate}: {warning}" if len(comparisons) > 1 else warning)
    if style == "json":
        text.print_json([comparison.to_json() for comparison in comparisons])
    else:
        render = _as_markdown if style == "markdown" else _as_text
        print("\n\n\n".join("\n".join(render(comparison)) for comparison in comparisons), flush=True)
    for comparison, side in zip(comparisons, sides[1:], strict=True):
        if comparison.to_decide:
            tell(_advice(comparison.to_decide, comparison.sequential, sides[0], side) + " --fail-on-regression" * gate)
    return min((GATE[each.verdict] for each in comparisons if gate and each.verdict in GATE), default=0)


def describe_change(baseline: Run, settings: Settings) -> list[str]:
    """What a run that is about to start does differently from its baseline."""
    if not baseline.manifest:
        return [f"{baseline.name} was made by aider's harness, with its own prompts and judge."]
    lines: list[str] = []
    for title, body in _what_differs(*split(with_address(baseline.manifest.settings, settings))):
        lines += [f"{title} from {baseline.name}", *(f"  {line}" for line in body)] if body else []
    return lines or [f"No setting or prompt differs from {baseline.name}."]


def describe_payment(runs: Sequence[Run]) -> str:
    usage = sum((result.usage for run in runs for result in run.results.values()), Usage())
    if usage.reused_calls and usage.reused_calls == (usage.agent_calls or len(usage.chat_hashes)):
        return f"Nothing was bought: all {usage.reused_calls} requests had saved replies. --fresh asks them again."
    paid = "an unknown sum" if usage.unpriced_calls else f"${usage.paid:.2f}"
    reused = f" Saved replies answered {counted(usage.reused_calls, 'request')}"
    saved = f", which saved ${usage.reused_cost:.2f}." if usage.reused_cost else "."
    return f"The finished exercises cost {paid}.{(reused + saved) * bool(usage.reused_calls)}"


def prompt_diff(name: str, before: str, after: str, sides: Sequence[str] = ("baseline", "candidate")) -> Iterator[str]:
    old, new = (f"{name} ({side})" for side in sides)
    return difflib.unified_diff(before.split("\n"), after.split("\n"), old, new, n=1, lineterm="")


def _advice(needs: ToDecide, can_go_on: bool, old: Sequence[Run], new: Sequence[Run]) -> str:
    baseline, candidate = (address_of(side[0].path.with_name(name_of(side))) for side in (old, new))
    start = [candidate, "--cont"] if can_go_on else ["NAME", "--against", baseline]
    command = text.command(*start, "--max-cost", f"{needs.max_cost:.2f}" if needs.max_cost else "DOLLARS")
    cost = ", at an unknown price" if needs.cost is None else f" and cost about ${needs.cost:.2f}"
    how = "Run" if can_go_on else "With the candidate's options, run"
    return f"An answer would probably take {counted(needs.pairs, 'more pair')}{cost}. {how}: {command}"


def _as_text(comparison: Comparison) -> list[str]:
    lines = text.table([["Baseline:", ", ".join(comparison.baseline)], ["Candidate:", ", ".join(comparison.candidate)]])
    for title, body in _details(comparison):
        lines += ["", title, *(f"  {printable(line)}" for line in body)]
    if comparison.pairs:
        lines += ["", *text.table(_figures(comparison))]
    if comparison.causes:
        lines += ["", _CAUSES, *(f"  {line}" for line in _causes(comparison))]
    return [*lines, "", comparison.sentence]


def _as_markdown(comparison: Comparison) -> list[str]:
    """Whatever a user or a model wrote goes in code, where no viewer acts on it."""
    labels = astuple(comparison.labels)
    baseline, candidate = map(text.code_span, labels)
    lines = [f"### {candidate} against {baseline}"]
    if comparison.pairs:
        lines += ["", *text.markdown_table(_figures(comparison))]
    lines += text.code_section(_CAUSES, map(without_paths, _causes(comparison)))
    lines += text.code_section("Warnings", map(without_paths, comparison.warnings))
    for title, body in _details(comparison, with_paths=False):
        cut, syntax = (without_local_folders, "diff") if title == _PROMPTS else (without_paths, "text")
        lines += text.code_section(title, map(cut, body), syntax)
    sentence = comparison.sentence.replace(", ".join(labels), f"{baseline}, {candidate}", 1)
    return [*lines, "", f"**{sentence}**"]


def _details(comparison: Comparison, with_paths: bool = True) -> list[tuple[str, list[str]]]:
    """The sections that have something to say. No title holds a user's text."""
    repeated = max(len(comparison.baseline), len(comparison.candidate)) > 1
    lost, gained = (_exercises(changes, repeated, with_paths) for changes in (comparison.lost, comparison.gained))
    sections = [
        *_what_differs(comparison.settings, comparison.prompts, comparison.setup),
        (f"Lost ({len(lost)})", lost),
        (f"Gained ({len(gained)}), with the baseline's failure", gained),
        (f"Not paired ({len(comparison.left_out)})", _left_out(comparison)),
    ]
    return [(title, body) for title, body in sections if body]


def _what_differs(settings: Differing, prompts: Differing, files: dict[str, str]) -> list[tuple[str, list[str]]]:
    rows = [[name, _value(both.baseline), "->", _value(both.candidate)] for name, both in settings.items()]
    diff = [line for name, both in prompts.items() for line in prompt_diff(name, both.baseline, both.candidate)]
    set_up = ("Set-up files that differ", text.table(list(files.items())))
    return [("Settings that differ", text.table(rows)), (_PROMPTS, diff), set_up]


def _value(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _exercises(changes: Sequence[ExerciseChange], repeated: bool, with_paths: bool) -> list[str]:
    rows = []
    for change in changes:
        shares = [f"{change.baseline:.0%} -> {change.candidate:.0%}"] if repeated else []
        path = Path(change.history)
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        rows.append([change.exercise, *shares, change.why, str(shown) * with_paths])
    return text.table(rows)


def _causes(comparison: Comparison) -> Iterator[str]:
    for cause in comparison.causes:
        yield printable(f"{cause.behaviour}: {cause.baseline} -> {cause.candidate} of {cause.out_of}")
        side = "candidate" if cause.run in comparison.candidate else "baseline"
        yield printable(f"  the {side}'s {cause.exercise}, try {cause.try_number}: {cause.excerpt}")


def _left_out(comparison: Comparison) -> list[str]:
    by_cause: dict[str, list[str]] = {}
    for exercise_id, both in comparison.left_out.items():
        causes = [f"{in_words(why)} in the {side}" for side, why in asdict(both).items() if why]
        by_cause.setdefault(", ".join(causes), []).append(exercise_id)
    return [f"{cause}: {', '.join(ids)}" for cause, ids in by_cause.items()]


def _figures(comparison: Comparison) -> list[list[str]]:
    last = ["sequential interval", ""] if comparison.sequential else ["95% interval", "p"]
    rows = [[f"Over {counted(comparison.paired_results, 'pair')}", "baseline", "candidate", "change", *last]]
    for rate in comparison.pass_rates:
        shares = [f"{rate.baseline:.1f}%", f"{rate.candidate:.1f}%", signed(rate.change)]
        p_value = "" if rate.p_value is None else p_text(rate.p_value)
        rows.append([f"pass_rate_{rate.tries}", *shares, " to ".join(map(signed, rate.interval)), p_value])
    rows.append(_figure("well formed", comparison.well_formed, "{:.1f}%"))
    for name, ratio in comparison.ratios.items():
        levels = map(("${:.4f}" if name == "cost" else "{:,.1f}").format, (ratio.baseline, ratio.candidate))
        interval = "{:+z.0f}% to {:+z.0f}% (99%)".format(*ratio.interval) if ratio.interval else ""
        rows.append([f"{name} per exercise", *levels, f"{ratio.change:+z.0f}%", interval, ""])
    rows += [_figure("cost per exercise", comparison.cost, "${:.4f}")] * ("cost" not in comparison.ratios)
    return [*rows, _figure("seconds per exercise", comparison.seconds, "{:.1f}")]


def _figure(name: str, both: BothSides, level: str) -> list[str]:
    cells = ["unknown" if value is None else level.format(value) for value in astuple(both)]
    return [name, *cells, "" if "unknown" in cells else signed(round(both.candidate - both.baseline, 1)), "", ""]
