"""What every report needs to know about a run, whether ours or aider's."""

from collections import Counter
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Failure, Result
from polyglot_harness.runs.catalog import undated
from polyglot_harness.runs.rundir import Run
from polyglot_harness.views.text import printable, warn

Languages = AbstractSet[str] | None

ERRORED = "errored"
UNFINISHED = "unfinished"
NOT_TESTED = "not_tested"
NOT_RECORDED = "not_recorded"
_AIDERS_DEFAULT_TRIES = 2


def language_of(exercise_id: str) -> str:
    return exercise_id.partition("/")[0]


def narrow(run: Run, languages: Languages) -> Run:
    """The run as if it had held only these languages."""
    if not languages:
        return run
    kept = tuple(id for id in run.selection if language_of(id) in languages)
    manifest = run.manifest and replace(
        run.manifest, set_sizes={name: size for name, size in run.manifest.set_sizes.items() if name in languages}
    )
    results = {id: run.results[id] for id in kept if id in run.results}
    return Run(run.path, manifest, kept, results, tuple(id for id in run.damaged if language_of(id) in languages))


def check_languages(runs: Sequence[Run], languages: Languages) -> None:
    present = {language_of(id) for run in runs for id in run.selection}
    if absent := sorted((languages or set()) - present):
        message = f"No exercise is in {' or '.join(absent)}. The languages here are {', '.join(sorted(present))}."
        if len(absent) == len(languages or ()):
            raise BadInput(printable(message))
        warn(message)


def tries_of(run: Run) -> int:
    if run.manifest:
        return run.manifest.settings.tries
    # aider's harness does not record --tries, but an exercise that failed used them all.
    scored = [result for result in run.results.values() if is_scored(result)]
    longest = max((len(result.tests_outcomes) for result in scored), default=0)
    return max(longest, _AIDERS_DEFAULT_TRIES) if all(result.passed for result in scored) else longest


def is_scored(result: Result) -> bool:
    return not result.errored and bool(result.tests_outcomes)


def passed_within(result: Result, tries: int) -> bool:
    return not result.errored and result.passed_within(tries)


def why_unscored(result: Result | None) -> str | None:
    if result is None:
        return UNFINISHED
    if result.errored:
        return ERRORED
    return None if result.tests_outcomes else NOT_TESTED


def failure_reason(result: Result, tries: int) -> str:
    """Why an exercise had not passed after this many tries."""
    if unscored := why_unscored(result):
        return unscored
    if attempts := result.tries[:tries]:
        return str(attempts[-1].failure or NOT_RECORDED)
    # aider's harness keeps only totals, which tell the reason in this one case.
    return str(Failure.TIMED_OUT) if result.test_timeouts >= len(result.tests_outcomes) else NOT_RECORDED


def group_repeats(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs that are repeats of one setting, in order of first mention. A copy of a run is no repeat of it."""
    groups: dict[object, dict[int, Run]] = {}
    for run in runs:
        repeat = run.manifest.repeat if run.manifest else 1
        key: object = (run.manifest.experiment, run.manifest.cell) if run.manifest else run.path
        if groups.get(key, {}).get(repeat, run).path != run.path:
            key = run.path
        groups.setdefault(key, {})[repeat] = run
    return [list(group.values()) for group in groups.values()]


def short_names(names: Sequence[str]) -> list[str]:
    """For each run's name the shortest of these that no other has: without the date, whole, or whole and numbered."""
    choices = [(undated(name) or name, name, f"{name} ({number})") for number, name in enumerate(names, 1)]
    uses = Counter(name for choice in choices for name in set(choice))
    return [printable(next((name for name in choice if uses[name] == 1), choice[-1])) for choice in choices]


def in_words(reason: str) -> str:
    return "reason not recorded" if reason == NOT_RECORDED else reason.replace("_", " ")
