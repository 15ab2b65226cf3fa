"""The charts of the HTML report, and --graphs, which saves the same ones as images."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from polyglot_harness.errors import BadInput
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.outcomes import Languages, check_languages, in_words
from polyglot_harness.stats.scores import Score, scores_of
from polyglot_harness.views.text import duration, printable, warn

_RUN_COLOURS = ("#2563eb", "#ea580c", "#0d9488", "#9333ea", "#db2777", "#65a30d", "#0891b2", "#a16207")
_REASON_COLOURS = {
    "tests_failed": "#e0605a",
    "did_not_compile": "#f2a444",
    "timed_out": "#9a77cf",
    "malformed": "#3fa7a3",
    "no_edit": "#6ea3dc",
    "context_exhausted": "#b08968",
    "errored": "#334155",
}
_INK, _MUTED, _PUBLISHED, _RULE = "#0f172a", "#64748b", "#94a3b8", "#e2e8f0"
_WIDTH = 4.6  # inches: about a phone's width, so that the text is not shrunk there
_ROWS_WITH_NEIGHBOURS = 8
_POINTS_BETWEEN_NAMES = 10
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "polyglot-harness",  # the same runs give the same page
    "font.size": 10,
    "text.color": _INK,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _RULE,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": _RULE,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    note: str
    draw: Callable[[Sequence[Score]], Figure]  # takes our settings first, in order, then any published rows

    def svg(self, scores: Sequence[Score]) -> str:
        """An element to put in a page. Matplotlib escapes the text in it."""
        buffer = io.StringIO()
        with _styled():
            self.draw(scores).savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
        return "<svg" + buffer.getvalue().partition("<svg")[2]


def run_colour(index: int) -> str:
    return _RUN_COLOURS[index % len(_RUN_COLOURS)]


def write_graphs(directory: Path, runs: Sequence[Run], languages: Languages = None) -> list[Path]:
    check_languages(runs, languages, warn)
    scores = scores_of(runs, languages, warn)
    if not scores:
        raise BadInput("There is no result to draw.")
    paths = [directory / f"{chart.name}.png" for chart in CHARTS]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with _styled():
            for chart, path in zip(CHARTS, paths, strict=True):
                figure = chart.draw(scores)
                figure.set_figheight(figure.get_figheight() + 0.3)
                figure.suptitle(chart.title, x=0.01, ha="left", fontweight="bold")
                figure.savefig(path, dpi=200)
    except OSError as error:
        raise BadInput(f"Cannot write graphs to {directory}: {error.strerror}.") from None
    return paths


@contextmanager
def _styled() -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # a user's matplotlibrc could, for one, hand names to LaTeX
        mpl.rcParams.update(_STYLE)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _pass_rates(scores: Sequence[Score]) -> Figure:
    runs = _ours(scores)
    shown = [*runs, *_neighbours(scores, [run.rate for run in runs] or [100])]
    order = sorted(range(len(shown)), key=lambda index: -shown[index].rate)
    figure, axes = _bar_rows([_caption(shown[index], shown[index].edit_format) for index in order])
    for y, index in enumerate(order):
        score, reached = shown[index], 0.0
        colour = _PUBLISHED if score.published else run_colour(index)
        for step, rate in enumerate(score.rates.values()):
            axes.barh(y, rate - reached, 0.34, reached, color=colour, alpha=max(0.2, 0.5**step), linewidth=0)
            reached = rate
        axes.plot(score.interval, [y, y], color=_INK, linewidth=1, marker="|", markersize=6, clip_on=False)
        _value(axes, y, f"{score.rate:.1f}%")
    axes.set_xlim(0, 100)
    axes.xaxis.set_major_formatter(PercentFormatter())
    axes.set_xlabel("dark: first try · light: later tries · line: 95% interval")
    return figure


def _neighbours(scores: Sequence[Score], rates: Sequence[float]) -> list[Score]:
    """The published rows nearest to each of the rates in turn."""
    published = [score for score in scores if score.published]
    nearest = []
    for turn in range(min(len(published), max(2, _ROWS_WITH_NEIGHBOURS - len(_ours(scores))))):
        distances = [abs(row.rate - rates[turn % len(rates)]) for row in published]
        nearest.append(published.pop(distances.index(min(distances))))
    return nearest


def _cost(scores: Sequence[Score]) -> Figure:
    figure = Figure((_WIDTH, 4.1 if any(row.published for row in scores) else 2.2))
    axes = figure.subplots()
    points = [(index, row, row.cost) for index, row in enumerate(scores) if row.cost]
    if not points:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No run has a known cost above zero.", ha="center", color=_MUTED)
        return figure
    published = sorted((cost, row.rate, row.label) for _, row, cost in points if row.published)
    legend = []
    for index, row, cost in points:
        if not row.published:
            axes.plot([cost, cost], row.interval, color=run_colour(index), linewidth=1.5, clip_on=False)
            axes.plot(cost, row.rate, "o", color=run_colour(index), ms=9, mec="white", zorder=3, clip_on=False)
            legend.append((row.label, run_colour(index)))
    if published:
        _draw_published(axes, published)
        legend.append(("published", _PUBLISHED))
    costs = [cost for _, _, cost in points]
    axes.set(xlim=(min(costs) / 5, max(costs) * 3.3), xscale="log", ylim=(0, 100), xlabel="cost per exercise")
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda amount, _: f"${amount:.2f}" if amount >= 0.01 else f"${amount:g}")
    )
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter())
    axes.grid()
    _legend(figure, legend)
    return figure


def _draw_published(axes: Axes, points: Sequence[tuple[float, float, str]]) -> None:
    """Takes (cost, rate, name) in order of cost, and joins and names those that beat every cheaper one."""
    costs, rates, _ = zip(*points, strict=True)
    best_so_far = list(accumulate(rates, max))
    axes.scatter(costs, rates, s=22, zorder=2, color=_PUBLISHED, linewidths=0)
    axes.step(costs, best_so_far, where="post", color=_PUBLISHED, linewidth=1, zorder=1)
    last_named = math.inf
    for cost, rate, name in (points[rates.index(rate)] for rate in sorted(set(best_so_far), reverse=True)):
        if last_named - rate > _POINTS_BETWEEN_NAMES:
            label = axes.text(cost, rate + 2.5, _short(name, 22), ha="center", color=_MUTED, zorder=1.5)
            label.set(in_layout=False, bbox={"color": "white", "pad": 0.5})
            last_named = rate


def _by_language(scores: Sequence[Score]) -> Figure:
    runs = _ours(scores)
    languages = sorted({language for run in runs for language in run.pooled["languages"]})
    figure = Figure((_WIDTH, 0.5 + len(languages) * (0.2 + 0.2 * len(runs))))
    axes = figure.subplots()
    height = 0.8 / len(runs)
    for index, run in enumerate(runs):
        for language, row in run.pooled["languages"].items():
            y, rate = languages.index(language) - 0.4 + (index + 0.5) * height, row[f"pass_rate_{run.tries}"]
            axes.barh(y, rate, height * 0.85, color=run_colour(index))
            cases = row["test_cases"] // len(run.runs)
            axes.text(rate + 1, y, f"{rate:.0f}% of {cases}", va="center", color=_MUTED)
    axes.set_yticks(range(len(languages)), [_short(language, 14) for language in languages], color=_INK)
    axes.set(xlim=(0, 100), ylim=(len(languages) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter())
    _legend(figure, [(run.label, run_colour(index)) for index, run in enumerate(runs)])
    return figure


def _failures(scores: Sequence[Score]) -> Figure:
    runs = _ours(scores)
    figure, axes = _bar_rows([_caption(run) for run in runs])
    present = {reason for run in runs for reason in run.pooled["failure_reasons"]}
    colours = {reason: colour for reason, colour in _REASON_COLOURS.items() if reason in present}
    colours |= dict(zip(sorted(present - colours.keys()), (_PUBLISHED, _MUTED), strict=False))
    most = max(1, *(sum(run.pooled["failure_reasons"].values()) / len(run.runs) for run in runs))
    for y, run in enumerate(runs):
        reached = 0
        for reason, colour in colours.items():
            count = run.pooled["failure_reasons"].get(reason, 0) / len(run.runs)
            axes.barh(y, count, 0.4, reached, color=colour, edgecolor="white", linewidth=0.5)
            if count > most * len(_mean(count)) / 36:
                axes.text(reached + count / 2, y, _mean(count), ha="center", va="center_baseline", color="white")
            reached += count
        _value(axes, y, f"{_mean(reached)} of {run.cases}")
    axes.set(xlim=(0, most), xticks=[])
    axes.spines["bottom"].set_visible(False)
    _legend(figure, [(in_words(reason), colour) for reason, colour in colours.items()])
    return figure


def _speed(scores: Sequence[Score]) -> Figure:
    runs = _ours(scores)
    speeds = [run.pooled.get("tokens_per_second") for run in runs]
    captions = [_caption(run, speed and f"{speed:,.0f} tokens/s") for run, speed in zip(runs, speeds, strict=True)]
    figure, axes = _bar_rows(captions)
    for y, run in enumerate(runs):
        axes.barh(y, run.seconds or 0, 0.34, color=run_colour(y))
        _value(axes, y, duration(run.seconds or 0))
    axes.set(xlim=(0, None), xlabel="seconds per exercise")
    return figure


def _ours(scores: Sequence[Score]) -> list[Score]:
    return [score for score in scores if not score.published]


def _caption(score: Score, detail: str | None = None) -> str:
    marks = (detail and _short(detail, 16), *score.marks, score.published and "published")
    tail = "".join(f" · {mark}" for mark in marks if mark)
    return _short(score.label, max(12, 48 - len(tail))) + tail


def _mean(count: float) -> str:
    """A count of exercises, which over repeats need not be whole."""
    return f"{count:.1f}".removesuffix(".0")


def _bar_rows(captions: Sequence[str]) -> tuple[Figure, Axes]:
    """Each caption stands above its bar, where a long name takes no width from it."""
    figure = Figure((_WIDTH, 0.6 + 0.5 * len(captions)))
    axes = figure.subplots()
    for y, caption in enumerate(captions):
        axes.text(0, y - 0.3, caption, in_layout=False)
    axes.set(ylim=(len(captions) - 0.6, -0.65), yticks=[])
    axes.spines["left"].set_visible(False)
    return figure, axes


def _value(axes: Axes, y: float, text: str) -> None:
    axes.text(1, y - 0.3, text, ha="right", fontweight="bold", transform=axes.get_yaxis_transform())


def _legend(figure: Figure, entries: Sequence[tuple[str, str]]) -> None:
    if not entries:
        return
    labels = [_short(label, 24) for label, _ in entries]
    columns = 3 if max(map(len, labels)) < 15 else 2
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(entries) // columns))
    handles = [Patch(color=colour) for _, colour in entries]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=0.8)


def _short(text: str, most: int) -> str:
    """Cut in the middle, since the runs of a grid differ at the end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


PASS_RATES = Chart("pass-rates", "Pass rate", "By try and edit format.", _pass_rates)
COST = Chart("cost", "Cost against score", "Rows with no known cost are left out.", _cost)
CHARTS = (
    PASS_RATES,
    Chart("languages", "Pass rate by language", "After the last try.", _by_language),
    COST,
    Chart("failures", "Why exercises failed", "The reason on the last try.", _failures),
    Chart("speed", "Speed", "Time in the solver, without the tests.", _speed),
)
