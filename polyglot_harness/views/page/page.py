"""--report: one self-contained HTML page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2

from polyglot_harness import __version__
from polyglot_harness.errors import BadInput
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.compare import ExerciseChange, compare
from polyglot_harness.stats.leaderboards import read_leaderboard
from polyglot_harness.stats.local_paths import without_paths
from polyglot_harness.stats.outcomes import Languages, check_languages, language_of
from polyglot_harness.stats.scores import Score, scores_of
from polyglot_harness.views.page import charts
from polyglot_harness.views.page.grid import Transcripts, make_grid
from polyglot_harness.views.text import counted, duration, warn


def write_report(
    path: Path, runs: Sequence[Run], leaderboards: Sequence[Path] = (), languages: Languages = None
) -> None:
    published = [row for file in leaderboards for row in read_leaderboard(file, warn)]
    if runs:
        check_languages(runs, languages, warn)
    ours = scores_of(runs, languages, warn)
    if not ours and not published:
        raise BadInput("There is no result to report.")
    page = _render(ours, published, languages)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None


def _render(ours: list[Score], published: list[Score], languages: Languages) -> str:
    scores = ours + published
    comparisons = [compare(ours[0].runs, candidate.runs) for candidate in ours[1:]]
    grid = make_grid(ours, comparisons)
    transcripts = Transcripts(grid)
    if cut := _cut(transcripts):
        warn(cut)
    drawn = charts.CHARTS if ours else (charts.PASS_RATES, charts.COST)
    has_cost = any(row.cost for row in scores)
    return _template().render(
        version=__version__,
        settings=ours,
        published=published,
        ranking=sorted(enumerate(scores), key=lambda entry: -entry[1].rate),
        our_prompts={row.prompts_digest for row in ours} - {None},
        small_samples=list(_small_samples(ours, published)),
        comparisons=list(zip(ours[1:], comparisons, strict=True)),
        charts=[(chart, chart.svg(scores)) for chart in drawn if has_cost or chart is not charts.COST],
        grid=grid,
        languages=sorted({language_of(row.exercise) for row in grid}),
        is_narrowed=bool(languages),
        reasons=sorted({cell.words for row in grid for cell in row.cells if cell.kind in ("failed", "unscored")}),
        transcripts=transcripts.to_json(),
        cut=cut,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("polyglot_harness.views.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "colour": charts.run_colour,
        "counted": counted,
        "duration": duration,
        "how_firm": _how_firm,
        "without_paths": without_paths,
    }
    return environment.get_template("report.html")


def _how_firm(changes: Sequence[ExerciseChange]) -> str:
    """With repeats, an exercise that changed in only some of them may just be noise."""
    firm = sum(abs(change.candidate - change.baseline) == 1 for change in changes)
    return f" ({firm} in every repeat, {len(changes) - firm} in only some)" if firm < len(changes) else ""


def _small_samples(ours: Sequence[Score], published: Sequence[Score]) -> Iterator[str]:
    """The published rows differ by an exercise or two among themselves, so the smallest is the measure."""
    fewest = min((row.cases for row in published), default=0)
    for score in ours:
        if score.cases < fewest:
            low, high = score.interval
            yield (
                f"{score.label} has only {counted(score.cases, 'exercise')}, and each published row has at least "
                f"{fewest}. On so few, its score could lie anywhere from {low:.0f}% to {high:.0f}%."
            )


def _cut(transcripts: Transcripts) -> str:
    if not transcripts.left_out:
        return ""
    return (
        f"To keep the page small, {transcripts.left_out:,} of {counted(len(transcripts.cells), 'conversation')} are "
        "left out. Failures, and exercises on which the runs disagree, were kept first. --show prints any of them."
    )
