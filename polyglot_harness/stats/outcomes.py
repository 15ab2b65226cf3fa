"""What became of each exercise, as it is stored and as people read it, and which runs belong together."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import Any, TypeGuard

from polyglot_harness.errors import BadInput
from polyglot_harness.records import Failure, Result
from polyglot_harness.runs.catalog import undated
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.words import printable

Languages = AbstractSet[str] | None
Warn = Callable[[str], None]

ERRORED = "errored"
UNFINISHED = "unfinished"
NOT_TESTED = "not_tested"
NOT_RECORDED = "not_recorded"
_WORDS = {
    NOT_RECORDED: "reason not recorded",
    Failure.DID_NOT_COMPILE: "did not compile or load",
    Failure.CONTEXT_EXHAUSTED: "cut or overflowed",
}
_OUT_OF_TOKENS = {"cut": "cut at the token limit", "overflow": "context overflowed", "endless": "repeated without end"}


def language_of_id(exercise_id: str) -> str:
    return exercise_id.partition("/")[0]


def narrow(run: Run, languages: Languages) -> Run:
    """The run as if it had held only these languages."""
    if not languages:
        return run

    def kept(by_id: Any) -> Any:
        return {id: value for id, value in by_id.items() if language_of_id(id) in languages}

    selection, damaged = (tuple(kept(dict.fromkeys(ids))) for ids in (run.selection, run.damaged))
    run = replace(run, manifest=run.manifest and replace(run.manifest, left_out=kept(run.left_out), matching=None))
    return replace(run, selection=selection, damaged=damaged, results=kept(run.results), set_sizes=kept(run.set_sizes))


def check_languages(runs: Sequence[Run], languages: Languages, warn: Warn) -> None:
    present = {language_of_id(id) for run in runs for id in run.selection}
    if absent := sorted((languages or set()) - present):
        message = f"No exercise is in {' or '.join(absent)}. The languages here are {', '.join(sorted(present))}."
        if len(absent) == len(languages or ()):
            raise BadInput(printable(message))
        warn(message)


def finished(run: Run) -> list[Result]:
    """What every rate is taken over. An errored exercise is an unfinished one."""
    return [result for result in run.results.values() if why_unscored(result) != ERRORED]


def is_whole(run: Run) -> bool:
    """Whether it got to the end, even if some exercises errored."""
    return len(run.results) >= len(run.selection)


def is_scored(result: Result | None) -> TypeGuard[Result]:
    return why_unscored(result) is None


def why_unscored(result: Result | None) -> str | None:
    if result is None:
        return UNFINISHED
    if result.ran_out:  # only failures need more replies than were recorded, so to drop it would lift the rate
        return None
    return ERRORED if result.errored else None if result.tests_outcomes else NOT_TESTED


def failure_reason(result: Result, tries: int) -> str:
    """Why an exercise had not passed after this many tries, as records store it."""
    attempts = result.tries[:tries]
    return why_unscored(result) or str((attempts and attempts[-1].failure) or NOT_RECORDED)


def why_failed(result: Result, tries: int) -> str:
    """The same for people."""
    causes = is_scored(result) and causes_of_try(result, min(tries, len(result.tries)))
    return causes[0] if causes else in_words(failure_reason(result, tries))


def causes_of_try(result: Result, number: int) -> list[str]:
    """For people, the solver's first and then the judge's. They tell apart what one stored value covers."""
    if not number or (one := result.tries[number - 1]).passed:
        return []
    words = {cause: in_words(cause) for cause in (one.failure, one.verdict) if cause}
    if Failure.DID_NOT_COMPILE in words and result.language == "python":
        words[Failure.DID_NOT_COMPILE] = "failed on import"
    seen = [text for symptom, text in _OUT_OF_TOKENS.items() if symptom in result.details.get("symptoms", ())]
    if Failure.CONTEXT_EXHAUSTED in words and len(seen) == 1:
        words[Failure.CONTEXT_EXHAUSTED] = seen[0]
    gave_up = not one.edited and any(earlier.edited for earlier in result.tries[:number])
    is_explained = one.failure in (Failure.NO_EDIT, Failure.MALFORMED, Failure.CONTEXT_EXHAUSTED)
    return ["no edit on the retry"] * (gave_up and not is_explained) + list(words.values())


def in_words(reason: str) -> str:
    return _WORDS.get(reason, reason.replace("_", " "))


def group_repeats(runs: Iterable[Run]) -> list[list[Run]]:
    """Runs that are repeats of one setting, in order of first mention. A copy of a run is no repeat of it."""
    groups: dict[object, dict[int, Run]] = {}
    for run in runs:
        key: object = run.manifest.cell_name if run.manifest else run.path
        if groups.get(key, {}).get(run.repeat, run).path != run.path:
            key = run.path
        groups.setdefault(key, {})[run.repeat] = run
    return [list(group.values()) for group in groups.values()]


def name_of(repeats: Sequence[Run]) -> str:
    """What stands for all the repeats of a setting on the command line."""
    first, *others = repeats
    return first.manifest.cell_name if others and first.manifest else first.name


def short_names(names: Sequence[str]) -> list[str]:
    """For each run's name the shortest of these that no other has: without the date, whole, or whole and numbered."""
    choices = [(undated(name) or name, name, f"{name} ({number})") for number, name in enumerate(names, 1)]
    uses = Counter(name for choice in choices for name in set(choice))
    return [printable(next((name for name in choice if uses[name] == 1), choice[-1])) for choice in choices]


def by_exercise(runs: Sequence[Run]) -> dict[str, Any]:
    """How often each exercise is solved, hardest first. An outcome is the try that passed, or else a word."""
    rows: list[dict[str, Any]] = []
    for id in {id for run in runs for id in run.results}:
        results = [run.results.get(id) for run in runs]
        outcomes = [
            each.tests_outcomes.index(True) + 1 if is_scored(each) and each.passed else why_unscored(each) or "failed"
            for each in results
        ]
        solved, scored = sum(isinstance(outcome, int) for outcome in outcomes), sum(map(is_scored, results))
        rate = round(100 * solved / scored, 1) if scored else None
        rows.append({"exercise": id, "solved": solved, "scored": scored, "solve_rate": rate, "outcomes": outcomes})
    rows.sort(key=lambda row: (not row["scored"], row["solve_rate"], row["exercise"]))
    return {
        "runs": [run.name for run in runs],
        "exercises": rows,
        "solved_by_none": [row["exercise"] for row in rows if row["scored"] and not row["solved"]],
        "solved_by_all": [row["exercise"] for row in rows if row["scored"] and row["solved"] == row["scored"]],
    }
