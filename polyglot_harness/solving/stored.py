"""The solver of --rejudge, which gives back the files that another run stored."""

from dataclasses import replace
from pathlib import Path

from polyglot_harness.errors import ExerciseError
from polyglot_harness.records import RAN_OUT, Files, Turn
from polyglot_harness.runs.logbook import Kind, read_events
from polyglot_harness.runs.rundir import exercise_folder, read_result
from polyglot_harness.runs.tries import read_turns
from polyglot_harness.solving.solver import Job


class StoredSolver:
    def __init__(self, job: Job) -> None:
        self._log, self._source = job.log, Path(job.settings.rejudge or "")
        folder = exercise_folder(self._source, job.exercise.id)
        self._turns, self._events = read_turns(folder), read_events(folder)
        # The record still says what the work cost, although none of it is paid for again.
        result = read_result(folder, job.exercise.id)
        job.log.count(replace(result.usage, queue_seconds=0.0, discarded_cost=0.0, reused_cost=result.usage.cost))
        job.log.details |= result.details

    def solve(self, message: str, files: Files) -> Turn:
        number = self._log.activity.try_number
        if number > len(self._turns):
            raise ExerciseError(f"{self._source.name} {RAN_OUT} try {number}, because it never made one.")
        for event in self._events:
            if event.try_number == number and event.kind not in (Kind.EDIT, Kind.TESTS):
                self._log.add(event.kind, event.text)
        return self._turns[number - 1]
