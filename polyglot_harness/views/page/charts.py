"""The charts of the HTML report, and --graphs, which saves the same ones as images."""

import io
import math
import warnings
from collections.abc import Sequence
from itertools import accumulate, cycle, pairwise

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from polyglot_harness.stats.scores import Published, Score
from polyglot_harness.views.text import duration, printable

_RUN_COLOURS = ("#2563eb", "#ea580c", "#0d9488", "#9333ea", "#db2777", "#65a30d", "#0891b2", "#a16207")
_REASON_COLOURS = ("#e0605a", "#f2a444", "#9a77cf", "#3fa7a3", "#6ea3dc", "#b08968", "#334155", "#65a30d", "#db2777")
_INK, _MUTED, _PUBLISHED, _RULE = "#0f172a", "#64748b", "#94a3b8", "#e2e8f0"
_WIDTH = 4.6  # inches: about a phone's width, so that the text is not shrunk there
_ROWS_WITH_NEIGHBOURS = 8
_POINTS_BETWEEN_NAMES = 10
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "polyglot-harness",  # the same runs give the same page
    "text.color": _INK,
    "axes.axisbelow": True,
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), _MUTED),
    **dict.fromkeys(("axes.edgecolor", "grid.color"), _RULE),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "xtick.bottom", "ytick.left", "legend.frameon"), False),
}


def run_colour(index: int) -> str:
    return _RUN_COLOURS[index % len(_RUN_COLOURS)]


def draw(name: str, ours: Sequence[Score], published: Sequence[Published] = (), is_image: bool = False) -> bytes:
    """A PNG image with its title, or else an SVG element, whose text matplotlib escapes."""
    title, chart = CHARTS[name]
    # From the defaults, since a user's matplotlibrc could, for one, hand names to LaTeX.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, file = Figure((_WIDTH, 0), layout="constrained"), io.BytesIO()
        height, legend = chart(figure.subplots(), ours, published)
        labels = [_short(label, 24) for label, _ in legend]
        columns = 3 if all(len(label) < 15 for label in labels) else 2
        figure.set_figheight(height + 0.22 * math.ceil(len(legend) / columns) + 0.3 * is_image)
        if handles := [Patch(color=colour) for _, colour in legend]:
            figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=0.8)
        if is_image:
            figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
            figure.savefig(file, format="png", dpi=200)
            return file.getvalue()
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
        return b"".join(file.getvalue().partition(b"<svg")[1:])


Drawn = tuple[float, list[tuple[str, str]]]
"""A chart's height in inches, and the labels and colours of its legend."""


def _pass_rates(axes: Axes, ours: Sequence[Score], published: Sequence[Published]) -> Drawn:
    shown: list[Score | Published] = list(ours)
    for turn in range(min(len(published), max(2, _ROWS_WITH_NEIGHBOURS - len(ours)))):
        rate = ours[turn % len(ours)].rate if ours else 100
        shown.append(min((row for row in published if row not in shown), key=lambda row: abs(row.rate - rate)))
    for y, (index, score) in enumerate(sorted(enumerate(shown), key=lambda entry: -entry[1].rate)):
        colour, rates = _PUBLISHED if score.published else run_colour(index), [0.0, *score.rates.values()]
        for step, (start, end) in enumerate(pairwise(rates)):
            axes.barh(y, end - start, 0.34, start, color=colour, alpha=max(0.2, 0.5**step), linewidth=0)
        axes.plot(score.interval, [y, y], color=_INK, linewidth=1, marker="|", markersize=6, clip_on=False)
        _caption(axes, y, score, score.edit_format, f"{score.rate:.1f}%")
    axes.set(xlim=(0, 100), xlabel="dark: first try · light: later tries · line: 95% interval")
    axes.xaxis.set_major_formatter("{x:.0f}%")
    return 0.6 + 0.5 * len(shown), []


def _cost(axes: Axes, ours: Sequence[Score], published: Sequence[Published]) -> Drawn:
    priced = [(score.cost, score, run_colour(index)) for index, score in enumerate(ours) if score.cost]
    points = sorted((row.cost, row.rate, row.label) for row in published if row.cost)
    if not (costs := [each[0] for each in priced + points]):
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No run has a known cost above zero.", ha="center", color=_MUTED)
        return 2.2, []
    for cost, score, colour in priced:
        axes.plot([cost, cost], score.interval, color=colour, linewidth=1.5, clip_on=False)
        axes.plot(cost, score.rate, "o", color=colour, ms=9, mec="white", zorder=3, clip_on=False)
    axes.set(xlim=(min(costs) / 5, max(costs) * 3.3), xscale="log", ylim=(0, 100), xlabel="cost per exercise")
    axes.xaxis.set_major_formatter(lambda amount, _: f"${amount:.2f}" if amount >= 0.01 else f"${amount:g}")
    axes.yaxis.set_major_formatter("{x:.0f}%")
    axes.minorticks_off()
    axes.grid()
    legend = [(score.label, colour) for _, score, colour in priced]
    if not points:
        return 2.2, legend
    _draw_published(axes, points)
    return 4.1, [*legend, ("published", _PUBLISHED)]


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


def _by_language(axes: Axes, ours: Sequence[Score], published: Sequence[Published]) -> Drawn:
    languages, height = sorted({language for score in ours for language in score.pooled["languages"]}), 0.8 / len(ours)
    for index, score in enumerate(ours):
        for language, row in score.pooled["languages"].items():
            rate, cases = row[f"pass_rate_{score.tries}"], row["test_cases"] // len(score.records)
            y = languages.index(language) - 0.4 + (index + 0.5) * height
            axes.barh(y, rate, height * 0.85, color=run_colour(index))
            axes.text(rate + 1, y, f"{rate:.0f}% of {cases}", va="center", color=_MUTED)
    axes.set_yticks(range(len(languages)), [_short(language, 14) for language in languages], color=_INK)
    axes.set(xlim=(0, 100), ylim=(len(languages) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:.0f}%")
    legend = [(score.label, run_colour(index)) for index, score in enumerate(ours)]
    return 0.5 + len(languages) * (0.2 + 0.2 * len(ours)), legend


def _failures(axes: Axes, ours: Sequence[Score], published: Sequence[Published]) -> Drawn:
    legend = list(zip(dict.fromkeys(reason for score in ours for reason in score.failures), cycle(_REASON_COLOURS)))
    most = max(1, *(sum(score.failures.values()) for score in ours))
    for y, score in enumerate(ours):
        reached = 0.0
        for reason, colour in legend:
            count = score.failures.get(reason, 0)
            axes.barh(y, count, 0.4, reached, color=colour, edgecolor="white", linewidth=0.5)
            # Over repeats, a count of exercises need not be whole.
            if count > most * len(label := f"{round(count, 1):g}") / 36:
                axes.text(reached + count / 2, y, label, ha="center", va="center_baseline", color="white")
            reached += count
        _caption(axes, y, score, "", f"{round(reached, 1):g} of {score.cases}")
    axes.set(xlim=(0, most), xticks=[], frame_on=False)
    return 0.6 + 0.5 * len(ours), legend


def _speed(axes: Axes, ours: Sequence[Score], published: Sequence[Published]) -> Drawn:
    for y, score in enumerate(ours):
        speed = score.pooled.get("tokens_per_second")
        axes.barh(y, score.seconds, 0.34, color=run_colour(y))
        _caption(axes, y, score, f"{speed:,.0f} tokens/s" if speed else "", duration(score.seconds))
    axes.set(xlim=(0, None), xlabel="seconds per exercise")
    return 0.6 + 0.5 * len(ours), []


def _caption(axes: Axes, y: int, score: Score | Published, detail: str, value: str) -> None:
    """It stands above its bar, where a long name takes no width from the bar. Rows are added from the top."""
    marks = (_short(detail, 16), *score.marks, "published" * score.published)
    tail = "".join(f" · {mark}" for mark in marks if mark)
    axes.text(0, y - 0.3, _short(score.label, max(12, 48 - len(tail))) + tail, in_layout=False)
    axes.text(1, y - 0.3, value, ha="right", fontweight="bold", transform=axes.get_yaxis_transform())
    axes.set(ylim=(y + 0.4, -0.65), yticks=[])
    axes.spines["left"].set_visible(False)


def _short(text: str, most: int) -> str:
    """Cut in the middle, since the runs of a grid differ at the end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


CHARTS = {
    "pass-rates": ("Pass rate", _pass_rates),
    "languages": ("Pass rate by language", _by_language),
    "cost": ("Cost against score", _cost),
    "failures": ("Why exercises failed", _failures),
    "speed": ("Speed", _speed),
}
