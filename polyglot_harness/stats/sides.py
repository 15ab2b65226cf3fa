"""One side of a comparison, and what should make a reader wary of comparing two."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Result
from polyglot_harness.runs import symptoms
from polyglot_harness.runs.rundir import Run, read_manifest
from polyglot_harness.stats.outcomes import Languages, is_scored, narrow, tries_of, why_unscored
from polyglot_harness.stats.stats import record
from polyglot_harness.views.text import counted


class Side:
    """The repeats of one setting."""

    def __init__(self, runs: Run | Sequence[Run], languages: Languages = None) -> None:
        self.given = list({run.path: run for run in ([runs] if isinstance(runs, Run) else runs)}.values())
        if not self.given:
            raise BadInput("A comparison needs at least one run on each side.")
        self.tries = min(map(tries_of, self.given))
        self.runs = [narrow(run, languages) for run in self.given]
        self.manifest = self.runs[0].manifest
        # aider's harness copies the whole set into a run, whatever was selected.
        self.selection = {id for run in self.runs for id in (run.selection if run.manifest else run.results)}
        self.selection.update(id for run in self.runs for id in run.damaged)
        self.scored: dict[str, list[tuple[Run, Result]]] = {}
        self.admit(is_scored)

    @cached_property
    def record(self) -> dict[str, Any]:
        return record(self.runs[0])

    @property
    def names(self) -> set[str]:
        return {run.name for run in self.runs}

    @property
    def origins(self) -> set[str]:
        """The names of the runs whose work this side judged."""
        return set(map(_origin, self.runs))

    def admit(self, counts: Callable[[Result], bool]) -> None:
        for run in self.runs:
            for id, result in run.results.items():
                if counts(result):
                    self.scored.setdefault(id, []).append((run, result))

    def share_passed(self, exercise_id: str, tries: int) -> Fraction:
        samples = self.scored[exercise_id]
        return Fraction(sum(result.passed_within(tries) for _, result in samples), len(samples))

    def mean(self, pairs: Sequence[str], measure: Callable[[Result], float]) -> float | None:
        means = [sum(measure(result) for _, result in self.scored[id]) / len(self.scored[id]) for id in pairs]
        return sum(means) / len(means) if means else None

    def cost(self, pairs: Sequence[str]) -> float | None:
        unpriced = self.mean(pairs, lambda result: result.usage.unpriced_calls)
        return None if unpriced else self.mean(pairs, lambda result: result.usage.cost)

    def why_left_out(self, exercise_id: str) -> str | None:
        if exercise_id in self.scored:
            return None
        results = [run.results[exercise_id] for run in self.runs if exercise_id in run.results]
        return why_unscored(results[0]) if results else "missing"


def _origin(run: Run) -> str:
    """A replay or a rejudging may itself be of one."""
    path, manifest, seen = run.path, run.manifest, set()
    while manifest and (source := manifest.settings.replay or manifest.settings.rejudge) and source not in seen:
        seen.add(source)
        path, manifest = Path(source), read_manifest(Path(source))
    return path.name


def change_in(old: Side, new: Side, exercise_id: str, tries: int) -> Fraction | None:
    if exercise_id not in old.scored or exercise_id not in new.scored:
        return None
    return new.share_passed(exercise_id, tries) - old.share_passed(exercise_id, tries)


def design_warnings(old: Side, new: Side) -> Iterator[str]:
    if {run.path for run in old.runs} & {run.path for run in new.runs}:
        yield "The same run is on both sides."
    if old.tries != new.tries:
        fewer = counted(min(old.tries, new.tries), "try", "tries")
        yield f"The sides had {old.tries} and {new.tries} tries, so both are judged after {fewer}."
    if len(old.runs) != len(new.runs):
        yield f"The sides have {len(old.runs)} and {len(new.runs)} repeats, so p is approximate."
    if bool(old.manifest) != bool(new.manifest):
        yield "One side was made by aider's harness, with its own prompts and judge."
    if bool(old.record.get("fair")) != bool(new.record.get("fair")):
        yield "Only one side ran with --fair, which shows the model more. The two scores are of different kinds."
    for name, side in (("baseline", old), ("candidate", new)):
        if len({run.manifest and run.manifest.settings.fingerprint for run in side.runs}) > 1:
            yield f"The {name}'s runs are taken as repeats, but their settings differ."
        if side.record.get("self_check"):
            yield f"The {name} is the reference solutions: a self-check, not a model's score."
        for finding in dict.fromkeys(each for run in side.runs for each in symptoms.findings(run.results.values())):
            yield f"In the {name}: {finding}"


def sample_warnings(old: Side, new: Side, pairs: Sequence[str]) -> Iterator[str]:
    """A plain test needs exercises that were chosen without regard to their outcomes."""
    if old.selection != new.selection:
        shared = len(old.selection & new.selection)
        yield f"The selections differ: {len(old.selection)} and {len(new.selection)} exercises, {shared} in common."
    for name, side, other_name, other in (("baseline", old, "candidate", new), ("candidate", new, "baseline", old)):
        if word := _picked_by_outcome(other, pairs):
            yield (
                f"The {name} holds mostly exercises that the {other_name} {word}. Some of those come out otherwise "
                "in any new run, so the change is biased. Use --against, or select without regard to outcomes."
            )
        if (against := side.manifest and side.manifest.against) and against.stopped_at:
            if any(len(run.results) < len(run.selection) for run in side.runs):
                yield f"The {name} stopped early because of its outcomes, so p is not exact. --cont completes it."
            elif against.names == other.names:
                yield f"The {name} stopped early and was then completed. This is the plain test of the whole run."


def set_warnings(old: Side, new: Side, pairs: Sequence[str]) -> Iterator[str]:
    if not (old.manifest and new.manifest):
        return
    ours, theirs = old.manifest, new.manifest
    if changed := [id for id in pairs if ours.selection.get(id) != theirs.selection.get(id)]:
        yield f"The sets differ: the task or tests changed in {counted(len(changed), 'pair')}, such as {changed[0]}."
    elif ours.set_revision != theirs.set_revision:
        yield f"The sets differ in revision ({ours.set_revision} and {theirs.set_revision}), but not in any pair."
    if ours.settings.judge != theirs.settings.judge:
        yield "The sides were judged differently: --all-tests, --test-command or --test-timeout differs."
    if tools := [name for name, version in ours.toolchains.items() if theirs.toolchains.get(name, version) != version]:
        yield f"The toolchains differ for {', '.join(tools)}."
    if ids := [id for id, versions in ours.dependencies.items() if theirs.dependencies.get(id, versions) != versions]:
        yield f"The libraries' versions differ in {counted(len(ids), 'exercise')}, such as {ids[0]}."


def _picked_by_outcome(side: Side, pairs: Sequence[str]) -> str | None:
    """Whether the pairs are mostly what this side "passed" or "failed", unlike the rest of its exercises."""
    rest = list(side.scored.keys() - set(pairs))
    inside, outside = (side.mean(ids, lambda result: result.passed) for ids in (pairs, rest))
    if inside is None or outside is None or (inside - 0.5) * (inside - outside) <= 0:
        return None
    overall = (inside * len(pairs) + outside * len(rest)) / len(side.scored)
    by_chance = math.sqrt(overall * (1 - overall) * (1 / len(pairs) + 1 / len(rest)))
    # A few exercises that all agree are within chance, but are just what a rerun of the lost ones looks like.
    is_uniform = inside in (0, 1) and len(pairs) <= len(rest)
    return ("passed" if inside > outside else "failed") if is_uniform or abs(inside - outside) > 3 * by_chance else None
