"""Follow a run beside its baseline, and say when the answer is clear."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from polyglot_harness.records import Result
from polyglot_harness.runs import catalog
from polyglot_harness.runs.rundir import Run, load_run, write_manifest
from polyglot_harness.stats import sequential
from polyglot_harness.stats.compare import signed
from polyglot_harness.stats.outcomes import is_scored
from polyglot_harness.stats.sides import Side, change_in


class Referee:
    """For the repeats of one setting. Failures can end sooner than passes, so it never looks past a gap."""

    def __init__(self, runs: Sequence[Run]) -> None:
        manifest = runs[0].manifest
        assert manifest and manifest.against
        self._order, self._margin = manifest.balanced_order, manifest.against.margin
        self._old, self._new = Side(catalog.load_baseline(manifest.against)), Side(runs)
        self._runs = {run.path: run for run in runs}
        self._awaited = {id: {run.path for run in runs if not run.is_finished(id)} for id in self._order}
        self._changes: list[float | None] = []
        self._look: sequential.Look | None = None
        self._lock = threading.Lock()
        self._advance()

    @property
    def has_answered_early(self) -> bool:
        return bool(self._look and self._look.conclusion and self._look.exercises < len(self._order))

    def add(self, run_dir: Path, result: Result) -> None:
        with self._lock:
            if is_scored(result):
                self._new.scored.setdefault(result.id, []).append((self._runs[run_dir], result))
            self._awaited[result.id].discard(run_dir)
            self._advance()

    def remark(self) -> str:
        changes = [change for change in self._changes if change]
        words = f"{sum(change < 0 for change in changes)} lost, {sum(change > 0 for change in changes)} gained"
        return f"{words}, {' to '.join(map(signed, self._look.interval))} points" if self._look else words

    def record_stop(self) -> None:
        """From now on --cont completes the runs, where after a crash it would have stopped here again."""
        for path in self._runs:
            if (manifest := load_run(path).manifest) and manifest.against and self._look:
                against = replace(manifest.against, stopped_at=self._look.exercises)
                write_manifest(path, replace(manifest, against=against))

    def _advance(self) -> None:
        size, tries = len(self._order), min(self._old.tries, self._new.tries)
        while not self.has_answered_early and len(self._changes) < size:
            if self._awaited[exercise_id := self._order[len(self._changes)]]:
                return
            change = change_in(self._old, self._new, exercise_id, tries)
            self._changes.append(None if change is None else float(change))
            if limit := sequential.boundaries(size).get(len(self._changes)):
                self._look = sequential.look_at(self._changes, limit, self._margin) or self._look


class Referees:
    """One for each setting that was started with --against and has not stopped early before."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._by_run: dict[Path, Referee] = {}
        for cell in catalog.by_cell(runs):
            if (against := cell[0].manifest and cell[0].manifest.against) and not against.completing:
                self._by_run |= dict.fromkeys((run.path for run in cell), Referee(cell))
        self._all_watched = len(self._by_run) == len(runs)

    def has_answered(self, run_dir: Path) -> bool:
        return run_dir in self._by_run and self._by_run[run_dir].has_answered_early

    def have_all_answered(self) -> bool:
        return self._all_watched and all(map(self.has_answered, self._by_run))

    def add(self, run_dir: Path, result: Result) -> None:
        if run_dir in self._by_run:
            self._by_run[run_dir].add(run_dir, result)

    def remark(self) -> str:
        return "; ".join(referee.remark() for referee in dict.fromkeys(self._by_run.values()))

    def record_stops(self) -> None:
        for referee in set(self._by_run.values()):
            if referee.has_answered_early:
                referee.record_stop()
