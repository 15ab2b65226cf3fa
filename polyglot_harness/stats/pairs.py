"""Pair the results of two settings: the same exercise, in the same repeat."""

import threading
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from polyglot_harness.errors import BadInput
from polyglot_harness.records import LeftOut, Result
from polyglot_harness.runs import catalog
from polyglot_harness.runs.rundir import Against, Run, read_manifest, update_against
from polyglot_harness.stats.inference import StoppingRule, Tally
from polyglot_harness.stats.outcomes import group_repeats, is_scored, is_whole
from polyglot_harness.stats.words import signed

Side = Sequence[Run]
"""The repeats of one setting."""


class Pair(NamedTuple):
    exercise: str
    baseline: Run
    candidate: Run

    @property
    def results(self) -> tuple[Result, Result]:
        return self.baseline.results[self.exercise], self.candidate.results[self.exercise]

    @property
    def is_scored(self) -> bool:
        return all(is_scored(run.results.get(self.exercise)) for run in self[1:])

    def add_to(self, tally: Tally, tries: int, weight: float = 1) -> None:
        old, new = (run.results.get(self.exercise) for run in self[1:])
        before, after = (result.passed_within(tries) if is_scored(result) else None for result in (old, new))
        tally.add(before, after, bool(old and new and _is_alike(old, new)), weight)


class _RuleOverRuns(StoppingRule):
    """Takes its pairs from runs. Failures can end sooner than passes, so it never goes past a gap."""

    def __init__(self, old: Side, new: Side, against: Against) -> None:
        assert new[0].manifest
        order = new[0].manifest.selector.ordered(new[0].manifest.selection)
        couples = [(runs, _shared(*runs)) for runs in zip(old, new, strict=False)]
        super().__init__(len(order), len(couples), against.margin)
        # What is left out keeps its place, since that is learnt only during the run.
        self.pairs = [Pair(id, *runs) if id in shared else None for runs, shared in couples for id in order]
        self.candidate = new
        self.run_dirs = {run.path for run in (*old, *new)}
        self._tries = min(run.tries for run in (*old, *new))

    @property
    def has_stopped_early(self) -> bool:
        return self.verdict != "undecided" and not self.is_whole

    def go_on(self, is_awaited: Callable[[Pair], bool], left_out: Container[str] = ()) -> None:
        while self.verdict == "undecided" and self.seen < len(self.pairs):
            if (pair := self.pairs[self.seen]) and pair.exercise not in left_out:
                if is_awaited(pair):
                    return
                pair.add_to(self.tally, self._tries)
            self.advance()


def choose_pairs(old: Side, new: Side) -> tuple[list[Pair], float, StoppingRule | None]:
    """Those on which a comparison is judged, the weight of each, and the stopping rule if it chose them.

    It does not for other baselines than the candidate's own, nor for a stopped run that was then completed.
    """
    against = new[0].against
    if against and is_baseline(old[0], against) and not (against.completing and all(map(is_whole, new))):
        rule = _RuleOverRuns(old, new, against)
        rule.go_on(lambda pair: pair.exercise not in pair.candidate.results)
        return list(filter(None, rule.pairs[: rule.looked_at])), 1, rule
    # With different numbers of repeats each meets each, and together they weigh as much as the fewer.
    couples = list(zip(old, new, strict=True) if len(old) == len(new) else product(old, new))
    pairs = [Pair(id, *runs) for runs in couples for id in sorted(_shared(*runs))]
    return pairs, min(len(old), len(new)) / len(couples), None


class EarlyStops:
    """Follows the runs that are being made. A baseline's may be among them, and its results are then awaited."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._results = {run.path: dict(run.results) for run in runs}
        self._awaited = {(run.path, id) for run in runs for id in run.selection if not run.is_finished(id)}
        self._left_out: set[str] = set()
        self._lock = threading.Lock()
        self._rules: list[_RuleOverRuns] = []
        live = {run.path: replace(run, results=self._results[run.path]) for run in runs}
        for new in group_repeats(live.values()):
            if (against := new[0].against) and not against.completing:
                old = [live.get(run.path, run) for run in catalog.load_baseline(against)]
                self._rules.append(_RuleOverRuns(old, new, against))
        self._go_on()

    def add(self, run_dir: Path, outcome: Result | LeftOut) -> None:
        with self._lock:
            if isinstance(outcome, Result):
                self._results[run_dir][outcome.id] = outcome
            else:
                self._left_out.add(outcome.id)
            self._awaited.discard((run_dir, outcome.id))
            self._go_on()

    def is_decided(self, run_dir: Path) -> bool:
        """Whether the rest of this run is not needed."""
        rules = [rule for rule in self._rules if run_dir in rule.run_dirs]
        return bool(rules) and all(rule.has_stopped_early for rule in rules)

    def all_decided(self) -> bool:
        return all(map(self.is_decided, self._results))

    def remark(self) -> str:
        return "; ".join(
            f"{rule.tally.lost:g} lost, {rule.tally.gained:g} gained"
            + f", {' to '.join(map(signed, rule.interval))} points" * bool(rule.looked_at)
            for rule in self._rules
        )

    def record(self) -> None:
        """From now on --cont completes the runs, where after a crash it would have stopped here again."""
        for rule in self._rules:
            for run in rule.candidate if rule.has_stopped_early else ():
                update_against(run.path, stopped_at=rule.seen)

    def _go_on(self) -> None:
        for rule in self._rules:
            rule.go_on(lambda pair: any((run.path, pair.exercise) in self._awaited for run in pair[1:]), self._left_out)


def is_baseline(run: Run, against: Against) -> bool:
    with suppress(BadInput):  # a baseline that is gone
        return run.name in against.names or run.path == catalog.find_again(against.baseline[0]).resolve()
    return False


def is_same_work(old: Side, new: Side) -> bool:
    """Whether one side is a replay or a rejudging of the other, or both are of a third."""
    return set(map(_origin, old)) == set(map(_origin, new)) and {run.name for run in old} != {run.name for run in new}


def _is_alike(old: Result, new: Result) -> bool:
    """An agent's calls have no hashes, but they repeat the other side's if all were reused, with the same tokens."""
    counts = {(each.usage.agent_calls, each.usage.prompt_tokens, each.usage.completion_tokens) for each in (old, new)}
    is_reused = len(counts) == 1 and 0 < old.usage.agent_calls in (old.usage.reused_calls, new.usage.reused_calls)
    same_calls = old == new or is_reused or old.usage.chat_hashes == new.usage.chat_hashes != ()
    return same_calls and old.tests_outcomes == new.tests_outcomes


def _shared(old: Run, new: Run) -> set[str]:
    return set(old.selection) & set(new.selection)


def _origin(run: Run) -> str:
    """A replay or a rejudging may itself be of one."""
    path, manifest, seen = run.path, run.manifest, set()
    while manifest and (source := manifest.settings.replay or manifest.settings.rejudge) and source not in seen:
        seen.add(source)
        path, manifest = Path(source), None
        with suppress(BadInput):  # it is gone, and its name must do
            manifest = read_manifest(path := catalog.find_again(source))
    return path.name
