"""--stats --by-exercise: how often each exercise is solved across runs."""

from collections.abc import Sequence
from typing import Any

from polyglot_harness.records import Result
from polyglot_harness.runs.rundir import Run
from polyglot_harness.stats.outcomes import Languages, check_languages, is_scored, narrow, why_unscored
from polyglot_harness.views.text import print_json, printable, table

_LEGEND = "A number is the try that passed; x failed; - has no verdict, and is not counted."


def show_by_exercise(runs: Sequence[Run], languages: Languages = None, as_json: bool = False) -> None:
    check_languages(runs, languages)
    data = _tally([narrow(run, languages) for run in runs])
    if as_json:
        print_json(data)
    else:
        print("\n".join(_lines(data)))


def _tally(runs: Sequence[Run]) -> dict[str, Any]:
    rows = [_row(id, [run.results.get(id) for run in runs]) for id in {id for run in runs for id in run.results}]
    rows.sort(key=lambda row: (not row["scored"], row["solve_rate"], row["exercise"]))
    return {
        "runs": [run.name for run in runs],
        "exercises": rows,
        "solved_by_none": [row["exercise"] for row in rows if row["scored"] and not row["solved"]],
        "solved_by_all": [row["exercise"] for row in rows if row["scored"] and row["solved"] == row["scored"]],
    }


def _row(exercise_id: str, results: Sequence[Result | None]) -> dict[str, Any]:
    scored = [result for result in results if result and is_scored(result)]
    solved = sum(result.passed for result in scored)
    return {
        "exercise": exercise_id,
        "solved": solved,
        "scored": len(scored),
        "solve_rate": round(100 * solved / len(scored), 1) if scored else None,
        "outcomes": [_outcome(result) for result in results],
    }


def _outcome(result: Result | None) -> int | str:
    """The try that passed, or else a word."""
    if result and is_scored(result) and result.passed:
        return result.tests_outcomes.index(True) + 1
    return why_unscored(result) or "failed"


def _lines(data: dict[str, Any]) -> list[str]:
    columns = [f"#{number}" for number in range(1, len(data["runs"]) + 1)]
    rows = [["exercise", "solved", *columns]]
    for row in data["exercises"]:
        marks = [str(mark) if isinstance(mark, int) else "x" if mark == "failed" else "-" for mark in row["outcomes"]]
        rows.append([row["exercise"], f"{row['solved']} of {row['scored']}", *marks])
    lines = [*table(list(zip(columns, data["runs"], strict=True))), "", *table(rows), "", _LEGEND]
    for who in ("none", "all"):
        ids = data[f"solved_by_{who}"]
        lines += ["", printable(f"Solved by {who} ({len(ids)}): {', '.join(ids) or '-'}")]
    return lines
