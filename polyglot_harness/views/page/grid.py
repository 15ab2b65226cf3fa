"""The page's grid of every exercise in every run, and the transcripts that its cells open."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from polyglot_harness.runs.logbook import HISTORY, Kind
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.compare import Comparison
from polyglot_harness.stats.local_paths import folders_of, without_local_folders, without_paths
from polyglot_harness.stats.outcomes import (
    NOT_RECORDED,
    UNFINISHED,
    failure_reason,
    is_scored,
    short_names,
    why_failed,
)
from polyglot_harness.stats.scores import Score
from polyglot_harness.views import transcripts

MAX_EVENT_CHARACTERS = 50_000
MAX_TRANSCRIPT_BYTES = 20_000_000  # with the grid of 40 runs, the page stays under the 25 MB that mail allows
_BYTES_PER_EVENT = 32
_TOO_LITTLE_ROOM = MAX_TRANSCRIPT_BYTES // 500  # to be worth reading further transcripts for
_OUR_OWN_WORDS = (transcripts.ERROR, Kind.NOTE, Kind.AGENT)


@dataclass
class GridCell:
    run: Run
    kind: str  # first, later, failed or unscored
    words: str
    transcript: int | None = None


@dataclass(frozen=True)
class GridRow:
    exercise: str
    settings: list[list[GridCell]]  # for each setting, a cell for each repeat
    changes: list[str]  # such as lost-1, for the first comparison

    @property
    def cells(self) -> list[GridCell]:
        return [cell for repeats in self.settings for cell in repeats]

    @property
    def by_setting(self) -> list[tuple[list[GridCell], bool]]:
        """Each setting's cells, and whether one of its repeats passed and another failed."""
        return [(repeats, len(_solved(repeats)) > 1) for repeats in self.settings]

    @property
    def agreement(self) -> str:
        solved = _solved(self.cells)
        return "disagree" if len(solved) > 1 else "all" if True in solved else "none" if solved else ""

    @property
    def tags(self) -> str:
        """What the filter by outcome matches, between bars."""
        varies = ["varies"] if any(varies for _, varies in self.by_setting) else []
        return "|".join(dict.fromkeys([self.agreement, *self.changes, *varies, *(cell.words for cell in self.cells)]))


def make_grid(scores: Sequence[Score], comparisons: Sequence[Comparison]) -> list[GridRow]:
    changes: dict[str, list[str]] = {}
    for number, comparison in enumerate(comparisons, 1):
        for word, changed in (("lost", comparison.lost), ("gained", comparison.gained)):
            for change in changed:
                changes.setdefault(change.exercise, []).append(f"{word}-{number}")
    ids = sorted({id for score in scores for run in score.runs for id in run.results})
    return [
        GridRow(id, [[_cell(run, id) for run in score.runs] for score in scores], changes.get(id, [])) for id in ids
    ]


def _solved(cells: Sequence[GridCell]) -> set[bool]:
    return {cell.kind != "failed" for cell in cells if cell.kind != "unscored"}


def _cell(run: Run, exercise_id: str) -> GridCell:
    result = run.results.get(exercise_id)
    if result is None:
        selected = run.manifest and exercise_id in run.manifest.selection
        return GridCell(run, "unscored", UNFINISHED if selected else "not run")
    if is_scored(result) and result.passed:
        tries = result.tests_outcomes.index(True) + 1
        return GridCell(run, "first" if tries == 1 else "later", f"try {tries}")
    reason = failure_reason(result, len(result.tests_outcomes))
    words = "failed" if reason == NOT_RECORDED else why_failed(result, len(result.tests_outcomes))
    return GridCell(run, "failed" if is_scored(result) else "unscored", words)


class Transcripts:
    """Numbers the grid's cells. Each distinct text is kept once, since runs share their system prompts and tasks."""

    def __init__(self, grid: Sequence[GridRow]) -> None:
        self.left_out = 0
        self.cells: list[dict[str, Any]] = []
        self._texts: dict[str, int] = {}
        self._room = MAX_TRANSCRIPT_BYTES
        self._runs = [cell.run for cell in grid[0].cells] if grid else []
        self._folders = {folder for run in self._runs for folder in folders_of(run)}
        cells = [(row.agreement, row.exercise, cell) for row in grid for cell in row.cells]
        # The room goes first to what a reader looks for: exercises on which the runs disagree, and failures.
        cells.sort(key=lambda entry: (entry[0] != "disagree", entry[2].kind in ("first", "later")))
        for _, exercise_id, cell in cells:
            if exercise_id in cell.run.results:
                cell.transcript = len(self.cells)
                self.cells.append(self._transcript(cell.run, exercise_id))

    def to_json(self) -> dict[str, Any]:
        runs = short_names([run.name for run in self._runs])
        return {"runs": runs, "texts": list(self._texts), "cells": self.cells}

    def _transcript(self, run: Run, exercise_id: str) -> dict[str, Any]:
        result = run.results[exercise_id]
        events = self._keep(list(self._shareable(run, exercise_id))) if self._room > _TOO_LITTLE_ROOM else None
        self.left_out += events is None
        facts = f"{transcripts.outcome_of(result)} · {transcripts.spending_of(result)}"
        return {"facts": facts, "tries": transcripts.tries_in_words(result), "events": events}

    def _keep(self, passages: Sequence[transcripts.Passage]) -> list[tuple[int, str, int]] | None:
        """None where they do not fit."""
        new = {text for _, _, text in passages} - self._texts.keys()
        size = sum(len(htmlsafe_json_dumps(text)) for text in new) + _BYTES_PER_EVENT * len(passages)
        if size > self._room:
            return None
        self._room -= size
        return [(number, kind, self._texts.setdefault(text, len(self._texts))) for number, kind, text in passages]

    def _shareable(self, run: Run, exercise_id: str) -> Iterator[transcripts.Passage]:
        for number, kind, whole in transcripts.passages_of(run, exercise_id):
            text = (without_paths if kind in _OUR_OWN_WORDS else without_local_folders)(whole, self._folders)
            if kind == transcripts.WHOLE_HISTORY:  # in aider's, these lines are its own output
                text = re.sub(r"(?m)^> .*", lambda line: without_paths(line[0]), text)
            if (excess := len(text) - MAX_EVENT_CHARACTERS) > 0:
                half = MAX_EVENT_CHARACTERS // 2
                text = f"{text[:half]}\n\n[{excess:,} characters left out; {HISTORY} has them]\n\n{text[-half:]}"
            yield number, kind, text
