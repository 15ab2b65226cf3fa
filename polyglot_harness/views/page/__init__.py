"""--report: one self-contained HTML page. --graphs: its charts as images."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps

from polyglot_harness import __version__
from polyglot_harness.errors import BadInput
from polyglot_harness.runs.logbook import HISTORY, Kind
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.compare import compare
from polyglot_harness.stats.local_paths import folders_of, without_local_folders, without_paths
from polyglot_harness.stats.outcomes import language_of_id, short_names
from polyglot_harness.stats.record import DIFFERENT_RULES
from polyglot_harness.stats.scores import Published, Score, best_value, read_leaderboard, scores_of, scores_to_report
from polyglot_harness.views import transcripts
from polyglot_harness.views.page import charts
from polyglot_harness.views.text import counted, duration, tell, warn

MAX_EVENT_CHARACTERS = 50_000
MAX_TRANSCRIPT_BYTES = 20_000_000  # with the grid of 40 runs, the page stays under the 25 MB that mail allows
_BYTES_PER_EVENT = 32
_OUR_OWN_WORDS = (transcripts.ERROR, Kind.NOTE, Kind.AGENT)


def write_report(path: Path, runs: Sequence[Run], leaderboards: Sequence[Path], is_narrowed: bool = False) -> None:
    published = [row for file in leaderboards for row in read_leaderboard(file, warn)]
    page = _render((scores_of if published else scores_to_report)(runs, warn), published, is_narrowed)
    _write(path, page.encode(errors="replace"))


def write_graphs(directory: Path, runs: Sequence[Run]) -> None:
    scores = scores_to_report(runs, warn)
    for name in charts.CHARTS:
        _write(directory / f"{name}.png", charts.draw(name, scores, is_image=True))


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
    tell(f"Wrote {path}")


def _render(ours: list[Score], published: list[Published], is_narrowed: bool) -> str:
    scores, runs = ours + published, [run for score in ours for run in score.runs]
    ids = sorted({id for run in runs for id in transcripts.exercises_of(run)})
    grid = [_Row(id, ours) for id in ids]
    has_data = {"pass-rates": True, "cost": any(row.cost for row in scores)}  # the other charts are only of ours
    names = [name for name in charts.CHARTS if has_data.get(name, ours)]
    comparisons = [compare(ours[0].runs, candidate.runs) for candidate in ours[1:]]
    lists: dict[str, set[str]] = {}  # the exercises that each of a verdict's links leads to
    for number, each in enumerate(comparisons, 1):
        lists[f"lost-{number}"] = {change.exercise for change in each.lost}
        lists[f"gained-{number}"] = {change.exercise for change in each.gained}
        lists |= {f"cause-{number}-{rank}": set(cause.exercises) for rank, cause in enumerate(each.causes, 1)}
    loader = jinja2.PackageLoader(__name__)
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {each.__name__: each for each in (charts.run_colour, counted, duration, without_paths)}
    return templates.get_template("report.html").render(
        version=__version__,
        settings=ours,
        published=published,
        run_names=dict(zip((run.path for run in runs), short_names([run.name for run in runs]), strict=True)),
        comparisons=list(zip(ours[1:], comparisons, strict=True)),
        lists=lists,
        best_value=best_value(ours) if ours[2:] else None,  # of two, the verdict says it
        charts={name: (charts.CHARTS[name][0], charts.draw(name, ours, published).decode()) for name in names},
        grid=grid,
        languages=sorted({language_of_id(row.exercise) for row in grid if not row.is_left_out}),
        reasons=sorted({cell.words for row in grid for cell in row.cells if not cell.passed}),
        different_rules=DIFFERENT_RULES if len({"fair" in row.marks for row in scores}) > 1 else "",
        is_narrowed=is_narrowed,
        conversations=_Conversations(runs, grid),
    )


class _Row:
    def __init__(self, exercise: str, scores: Sequence[Score]) -> None:
        self.exercise = exercise
        self.settings = [[transcripts.cell_of(run, exercise) for run in score.runs] for score in scores]
        self.cells = [cell for repeats in self.settings for cell in repeats]
        self.is_left_out = all(cell.words == "left out" for cell in self.cells)

    @staticmethod
    def agreement(cells: Sequence[transcripts.Cell]) -> str:
        solved, failed = any(cell.passed for cell in cells), any(cell.kind == "failed" for cell in cells)
        return "disagree" if solved and failed else "all" if solved else "none" if any(c.ran for c in cells) else ""


class _Conversations:
    """What the grid's cells open. Each distinct text is kept once, since runs share their system prompts and tasks."""

    def __init__(self, runs: Sequence[Run], grid: Sequence[_Row]) -> None:
        self.by_exercise: dict[str, dict[int, Any]] = {row.exercise: {} for row in grid}
        self.texts: dict[str, int] = {}
        self.with_conversations: set[Path] = set()
        self._room = MAX_TRANSCRIPT_BYTES
        self._folders = {folder for run in runs for folder in folders_of(run)}
        # The room goes first to what a reader looks for: exercises on which the runs disagree, and failures.
        cells = [
            (row.agreement(row.cells) != "disagree", cell.passed, row.exercise, column)
            for row in grid
            for column, cell in enumerate(row.cells)
        ]
        for *_, id, column in sorted(cells):
            self.by_exercise[id][column] = self._conversation(runs[column], id)
        cut = sum(entry["events"] is None for row in self.by_exercise.values() for entry in row.values())
        self.warning = cut and (
            f"To keep the page small, {cut:,} of {counted(len(cells), 'conversation')} are left out. Failures, and "
            "exercises on which the runs disagree, were kept first. --show prints any of them."
        )
        if self.warning:
            warn(self.warning)

    def _conversation(self, run: Run, exercise_id: str) -> dict[str, Any]:
        facts = without_paths(transcripts.outcome_of(run, exercise_id, with_spending=True), self._folders)
        entry = {"facts": facts, "tries": transcripts.tries_in_words(run.results.get(exercise_id)), "events": None}
        if self._room < MAX_TRANSCRIPT_BYTES // 500:  # too little to be worth reading further transcripts for
            return entry
        passages = transcripts.passages_of(run, exercise_id)
        passages = [each._replace(text=self.shareable(each.text, each.kind)) for each in passages]
        if passages[-1].kind != transcripts.NO_CONVERSATION:
            self.with_conversations.add(run.path)
        new = {text for _, _, text in passages} - self.texts.keys()
        size = sum(len(htmlsafe_json_dumps(text)) for text in new) + _BYTES_PER_EVENT * len(passages)
        if size > self._room:
            return entry
        self._room -= size
        events = [(number, kind, self.texts.setdefault(text, len(self.texts))) for number, kind, text in passages]
        return entry | {"events": events}

    def shareable(self, whole: str, kind: str = Kind.REPLY) -> str:
        text = (without_paths if kind in _OUR_OWN_WORDS else without_local_folders)(whole, self._folders)
        if kind == transcripts.WHOLE_HISTORY:  # in aider's, these lines are its own output
            text = re.sub(r"(?m)^> .*", lambda line: without_paths(line[0]), text)
        excess, half = len(text) - MAX_EVENT_CHARACTERS, MAX_EVENT_CHARACTERS // 2
        if excess <= 0:
            return text
        return f"{text[:half]}\n\n[{excess:,} characters left out; {HISTORY} has them]\n\n{text[-half:]}"
