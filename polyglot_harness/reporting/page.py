"""--report: one self-contained HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from polyglot_harness import __version__
from polyglot_harness.errors import BadInput
from polyglot_harness.reporting import charts
from polyglot_harness.reporting.compare import Comparison, compare
from polyglot_harness.reporting.outcomes import (
    UNFINISHED,
    Languages,
    check_languages,
    failure_reason,
    group_repeats,
    in_words,
    is_scored,
    language_of,
    narrow,
)
from polyglot_harness.reporting.standings import Standing, read_leaderboard, standings_of
from polyglot_harness.reporting.text import counted
from polyglot_harness.reporting.transcripts import Transcripts
from polyglot_harness.runs.rundir import Run


@dataclass(frozen=True)
class _Cell:
    kind: str  # first, later, failed or unscored
    words: str
    transcript: int | None = None


@dataclass(frozen=True)
class _GridRow:
    exercise: str
    cells: list[_Cell]

    @property
    def tags(self) -> str:
        """What the grid's filter matches, between bars."""
        solved = {cell.kind != "failed" for cell in self.cells if cell.kind != "unscored"}
        agreement = "disagree" if len(solved) > 1 else "all" if True in solved else "none" if solved else ""
        return "|".join([agreement, *(cell.words for cell in self.cells)])


def write_report(
    path: Path, runs: Sequence[Run], leaderboards: Sequence[Path] = (), languages: Languages = None
) -> None:
    published = [row for file in leaderboards for row in read_leaderboard(file)]
    if runs:
        check_languages(runs, languages)
    shown = standings_of(runs, languages)
    if not shown and not published:
        raise BadInput("There is no result to report.")
    page = _render([narrow(run, languages) for run, _ in shown], [row for _, row in shown], published, languages)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None


def _render(runs: list[Run], ours: list[Standing], published: list[Standing], languages: Languages) -> str:
    standings = ours + published
    transcripts = Transcripts()
    ids = sorted({id for run in runs for id in run.results})
    grid = [_GridRow(id, [_cell(run, id, transcripts) for run in runs]) for id in ids]
    drawn = charts.CHARTS if ours else (charts.PASS_RATES, charts.COST)
    has_cost = any(row.cost for row in standings)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("polyglot_harness.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "colour": charts.run_colour}
    return environment.get_template("report.html").render(
        version=__version__,
        runs=ours,
        published=published,
        ranking=sorted(enumerate(standings), key=lambda entry: -entry[1].rate),
        our_prompts={row.prompts_digest for row in ours} - {None},
        comparisons=_comparisons(runs, ours),
        charts=[(chart, chart.svg(standings)) for chart in drawn if has_cost or chart is not charts.COST],
        grid=grid,
        languages=sorted({language_of(id) for id in ids}),
        is_narrowed=bool(languages),
        reasons=sorted({cell.words for row in grid for cell in row.cells if cell.kind in ("failed", "unscored")}),
        transcripts=transcripts.to_json(),
    )


def _cell(run: Run, exercise_id: str, transcripts: Transcripts) -> _Cell:
    result = run.results.get(exercise_id)
    if result is None:
        return _Cell("unscored", UNFINISHED if run.manifest and exercise_id in run.manifest.selection else "not run")
    number = transcripts.add(run, result)
    if is_scored(result) and result.passed:
        tries = result.tests_outcomes.index(True) + 1
        return _Cell("first" if tries == 1 else "later", f"try {tries}", number)
    reason = in_words(failure_reason(result, len(result.tests_outcomes)))
    return _Cell("failed" if is_scored(result) else "unscored", reason, number)


def _comparisons(runs: Sequence[Run], standings: Sequence[Standing]) -> list[tuple[str, str, Comparison]]:
    """The first setting against each of the others, with the names of baseline and candidate."""
    labels = {run.path: standing.label for run, standing in zip(runs, standings, strict=True)}
    sides = group_repeats(runs)
    names = [", ".join(labels[run.path] for run in side) for side in sides]
    return [(names[0], name, compare(sides[0], side)) for name, side in zip(names[1:], sides[1:], strict=True)]
