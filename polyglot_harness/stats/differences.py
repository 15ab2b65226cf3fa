"""What differs between two settings, and what should make a reader wary of comparing them."""

import math
from collections.abc import Iterator
from collections.abc import Set as AbstractSet
from typing import Any

from polyglot_harness.runs import symptoms
from polyglot_harness.runs.rundir import Manifest, Run
from polyglot_harness.stats.caveats import DIFFERENT_RULES
from polyglot_harness.stats.outcomes import is_scored
from polyglot_harness.stats.pairs import Sample, Side, is_baseline
from polyglot_harness.stats.record import conditions, identity
from polyglot_harness.stats.words import counted

Differences = dict[str, tuple[Any, Any]]

_WHO_ANSWERED = ("served_model", "upstream_host", "system_fingerprint", "api_base", "prices")
_AS_CALLED = ("temperature", "max_tokens", *_WHO_ANSWERED, *(f"editor_{key}" for key in _WHO_ANSWERED))


def between(old: Run, new: Run) -> Differences:
    before, after = (identity(run) | (conditions(run, run.manifest) if run.manifest else {}) for run in (old, new))
    if old.manifest and new.manifest:
        found, keys = old.manifest.settings.differences(new.manifest.settings), ["commit_hash", "agent_version"]
    else:
        found, keys = {}, [key for key in identity(old) | identity(new) if key not in ("dirname", "test_cases")]
    if "api_base" in before and "api_base" in after:  # older runs do not say who answered
        keys += [key for key in _AS_CALLED if f"model.{key}" not in found]
    return found | {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}


def split(found: Differences) -> tuple[Differences, Differences, dict[str, str]]:
    """The settings; the templates by their own names; and what became of each file of an agent's set-up."""
    prompts = {name.removeprefix("prompts."): both for name, both in found.items() if name.startswith("prompts.")}
    files = {
        name.removeprefix("setup."): "added" if before is None else "removed" if after is None else "changed"
        for name, (before, after) in found.items()
        if name.startswith("setup.")
    }
    return {name: both for name, both in found.items() if not name.startswith(("prompts.", "setup."))}, prompts, files


def in_few_words(old: Run, new: Run) -> list[str]:
    chosen = old.manifest.settings.differences(new.manifest.settings) if old.manifest and new.manifest else None
    settings, prompts, files = split(between(old, new) if chosen is None else chosen)
    values = (f"{name.removesuffix('.name').removeprefix('model.')}={after}" for name, (_, after) in settings.items())
    return [*values, *(f"prompt {name}" for name in prompts), *(f"{name} {fate}" for name, fate in files.items())]


def warnings(old: Side, new: Side, sample: Sample) -> Iterator[str]:
    paired, ours, theirs = {pair.exercise for pair in sample.scored}, old[0].manifest, new[0].manifest
    if {run.path for run in old} & {run.path for run in new}:
        yield "The same run is on both sides."
    if old[0].tries != new[0].tries:
        fewer = counted(min(old[0].tries, new[0].tries), "try", "tries")
        yield f"The sides had {old[0].tries} and {new[0].tries} tries, so both are judged after {fewer}."
    if bool(ours) != bool(theirs):
        yield "One side was made by aider's harness, with its own prompts and judge."
    yield from [DIFFERENT_RULES] * (bool(ours and ours.settings.fair) != bool(theirs and theirs.settings.fair))
    for name, side in (("baseline", old), ("candidate", new)):
        if len({run.manifest and run.manifest.settings.fingerprint for run in side}) > 1:
            yield f"The {name}'s runs are taken as repeats, but their settings differ."
        if side[0].manifest and side[0].manifest.settings.is_reference:
            yield f"The {name} is the reference solutions: a self-check, not a model's score."
        for finding in symptoms.findings(side[0].results.values()):
            yield f"In the {name}: {finding}"
    if sample.rule is None:
        yield from _about_the_sample(old, new, paired)
    if ours and theirs:
        yield from _about_the_judging(ours, theirs, paired)


def _about_the_sample(old: Side, new: Side, paired: AbstractSet[str]) -> Iterator[str]:
    """A plain test needs exercises that were chosen without regard to their outcomes."""
    if len(old) != len(new):
        yield f"The sides have {len(old)} and {len(new)} repeats, so p is approximate."
    if (before := set(old[0].selection)) != (after := set(new[0].selection)):
        yield f"The selections differ: {len(before)} and {len(after)} exercises, {len(before & after)} in common."
    for name, side, other_name, other in (("baseline", old, "candidate", new), ("candidate", new, "baseline", old)):
        if word := _picked_by_outcome(other[0], paired):
            yield (
                f"The {name} holds mostly exercises that the {other_name} {word}. Some of those come out otherwise "
                "in any new run, so the change is biased. Use --against, or select without regard to outcomes."
            )
        if (against := side[0].manifest and side[0].manifest.against) and against.stopped_at:
            if any(len(run.results) < len(run.selection) for run in side):
                yield f"The {name} stopped early because of its outcomes, so p is not exact. --cont completes it."
            elif is_baseline(other[0], against):
                yield f"The {name} stopped early and was then completed. This is the plain test of the whole run."


def _about_the_judging(ours: Manifest, theirs: Manifest, paired: AbstractSet[str]) -> Iterator[str]:
    if changed := sorted(id for id in paired if ours.selection.get(id) != theirs.selection.get(id)):
        yield f"The sets differ: the task or tests changed in {counted(len(changed), 'pair')}, such as {changed[0]}."
    elif ours.set_revision != theirs.set_revision:
        yield f"The sets differ in revision ({ours.set_revision} and {theirs.set_revision}), but not in any pair."
    if ours.settings.judge != theirs.settings.judge:
        yield "The sides were judged differently: --all-tests, --test-command or --test-timeout differs."
    if tools := [name for name, version in ours.toolchains.items() if theirs.toolchains.get(name, version) != version]:
        yield f"The toolchains differ for {', '.join(tools)}."
    if ids := [id for id, versions in ours.dependencies.items() if theirs.dependencies.get(id, versions) != versions]:
        yield f"The libraries' versions differ in {counted(len(ids), 'exercise')}, such as {ids[0]}."


def _picked_by_outcome(run: Run, paired: AbstractSet[str]) -> str | None:
    """Whether the pairs are mostly what this run "passed" or "failed", unlike the rest of its exercises."""
    passed = {id: result.passed for id, result in run.results.items() if is_scored(result)}
    ours, rest = ([value for id, value in passed.items() if (id in paired) == is_in] for is_in in (True, False))
    if not (ours and rest):
        return None
    inside, outside, overall = (sum(each) / len(each) for each in (ours, rest, ours + rest))
    by_chance = math.sqrt(overall * (1 - overall) * (1 / len(ours) + 1 / len(rest)))
    # A few exercises that all agree are within chance, but are just what a rerun of the lost ones looks like.
    stands_out = (inside in (0, 1) and len(ours) <= len(rest)) or abs(inside - outside) > 3 * by_chance
    return (
        ("passed" if inside > outside else "failed") if stands_out and (inside - 0.5) * (inside - outside) > 0 else None
    )
