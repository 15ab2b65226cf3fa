"""A model that gives another run's replies, in order. It never makes a call."""

import difflib
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import msgspec

from polyglot_harness.errors import ExerciseError
from polyglot_harness.models.calls import Masker, Recorder, read_attempts
from polyglot_harness.models.query import Query
from polyglot_harness.records import RAN_OUT, Message, Reply, Usage
from polyglot_harness.runs.logbook import Kind

_LINES_COMPARED = 20


class ReplayModel:
    def __init__(self, folder: Path, recorder: Recorder) -> None:
        attempts = read_attempts(folder, recorder.role)
        self._calls = iter(attempts[-1] if attempts else [])
        self._log, self._run_name, self._role = recorder.log, folder.parents[3].name, recorder.role
        self._recorder = recorder
        self._masked = Masker()
        self._number = 0

    def __call__(self, messages: Sequence[Message], /, **parameters: Any) -> Reply:
        self._number += 1
        label = f"call {self._number} to the {self._role} model"
        for call in self._calls:
            if not call.reply:
                self._recorder.add_copy(call)
                continue
            query = self._masked(Query(messages, parameters))
            if not call.answers(query):
                self._log.count(Usage(replay_mismatches=1))
                self._log.add(Kind.NOTE, f"Replay: {label} differs {_first_difference(call.messages, query.messages)}")
            asked = {"messages": query.messages, "parameters_digest": query.parameters_digest}
            self._recorder.add_copy(msgspec.structs.replace(call, **asked))
            return call.reply
        raise ExerciseError(f"{self._run_name} {RAN_OUT} reply for {label}.")


def _first_difference(recorded: Sequence[Message], request: Sequence[Message]) -> str:
    for number, (old, new) in enumerate(zip(recorded, request, strict=False), 1):
        if old.role != new.role:
            return f"at message {number}, which had the role {old.role} and now has {new.role}."
        if old.content != new.content:
            old_lines, new_lines = old.content.split("\n"), new.content.split("\n")
            at = next(i for i, (a, b) in enumerate(zip_longest(old_lines, new_lines)) if a != b)
            shown = slice(at, at + _LINES_COMPARED)
            changes = islice(difflib.unified_diff(old_lines[shown], new_lines[shown], n=0), 3, None)
            return "\n".join([f"at message {number}, line {at + 1} (- recorded, + now):", *map(str.rstrip, changes)])
        if old != new:
            return f"at message {number}, in its tool calls."
    if len(recorded) == len(request):
        return "in its tools or parameters."
    return f"in length: it had {len(recorded)} messages and now has {len(request)}."
