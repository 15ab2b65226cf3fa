"""Signs that a run measures its set-up, and not the model. Each result holds its own counts of them."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from polyglot_harness.control import Control
from polyglot_harness.errors import RunStopped
from polyglot_harness.records import Result
from polyglot_harness.runs.logbook import Logbook

REPLIES, EXERCISES = "replies", "exercises"
LAST_OUTPUT = "agent_last_output"  # a key of a result's details
FIRST = 5  # if this many are all useless in one way, the rest will be too
_FEWEST_FOR_A_WARNING = 3
_STOPS = (
    "The run stops before it spends more. If you mend the set-up, start again with --clean, "
    "because a continued run keeps these failures."
)


@dataclass(frozen=True)
class Symptom:
    seen: str  # follows "3 of 10 replies"
    advice: str  # the likely cause, and the remedy
    useless: bool = True  # whether a reply with this symptom can do nothing for the exercise
    common: float = 0.1  # the share from which it is reported
    unit: str = REPLIES


SYMPTOMS = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, Symptom])
# Results also say who answered. A run in which one of these changes is not one model's.
CHANGES = {
    "served_model": "The model that answered changed during the run: {}. Name a fixed version of it.",
    "upstream_host": "Several hosts answered: {}. Their copies of a model can differ, so fix one in extra_body.",
    "api_base": "The calls went to several addresses: {}. Check that they serve the same model.",
}


def note(log: Logbook, unit: str, names: Iterable[str]) -> None:
    """Count one more of the unit, with the symptoms that it shows."""
    log.details["symptoms"] = dict(Counter(log.details.get("symptoms", {})) + Counter([unit, *names]))
    log.activity.on_symptoms(log.activity.run_dir, log.activity.exercise_id, log.details)


def findings(results: Iterable[Result]) -> list[str]:
    """A sentence for each symptom that is common, with its remedy."""
    diagnosis = _Diagnosis()
    for result in results:
        diagnosis.update(result.id, result.details)
    return list(diagnosis.findings(fewest=1).values())


class _Diagnosis:
    """The symptoms of one run so far."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()  # by symptom, and by unit for how many were examined
        self._by_exercise: dict[str, Mapping[str, int]] = {}
        self._values: dict[str, set[str]] = {role + key: set() for key in CHANGES for role in ("", "editor_")}

    def update(self, exercise_id: str, details: Mapping[str, Any]) -> None:
        """`details` replace the exercise's earlier ones."""
        self._counts.subtract(self._by_exercise.get(exercise_id, {}))
        self._by_exercise[exercise_id] = details.get("symptoms", {})
        self._counts.update(self._by_exercise[exercise_id])
        for key, values in self._values.items():
            values.update(details.get("calls", {}).get(key, ()))

    def findings(self, fewest: int) -> dict[str, str]:
        found = {}
        for name, symptom in SYMPTOMS.items():
            count, examined = self._counts[name], self._counts[symptom.unit]
            if count >= fewest and count >= symptom.common * examined:
                found[name] = f"{count} of {examined} {symptom.unit} {symptom.seen}. {symptom.advice}"
        changed = {key: ", ".join(sorted(values)) for key, values in self._values.items() if len(values) > 1}
        return found | {key: CHANGES[key.removeprefix("editor_")].format(seen) for key, seen in changed.items()}

    def reason_to_stop(self) -> str | None:
        for name, symptom in SYMPTOMS.items():
            if symptom.useless and self._counts[name] == self._counts[symptom.unit] >= FIRST:
                return f"The first {self._counts[name]} {symptom.unit} all {symptom.seen}. {symptom.advice}"
        return None


class EarlyWarnings:
    """Warns of each of a run's symptoms once, and stops a run that can only waste money."""

    def __init__(self, control: Control, may_stop: bool, label_of: Callable[[Path], str]) -> None:
        self._control, self._may_stop, self._label_of = control, may_stop, label_of
        self._diagnoses: defaultdict[Path, _Diagnosis] = defaultdict(_Diagnosis)
        self._lock = threading.Lock()

    def __call__(self, run_dir: Path, exercise_id: str, details: Mapping[str, Any]) -> None:
        label = f"{self._label_of(run_dir)}: ".removeprefix(": ")
        with self._lock:
            (diagnosis := self._diagnoses[run_dir]).update(exercise_id, details)
            if self._may_stop and (reason := diagnosis.reason_to_stop()):
                said = f' The agent\'s last output was "{details[LAST_OUTPUT]}".' if LAST_OUTPUT in details else ""
                self._control.stop(RunStopped(f"{label}{reason}{said} {_STOPS}"))
            for name, sentence in diagnosis.findings(_FEWEST_FOR_A_WARNING).items():
                self._control.notify_once(f"Warning: {label}{sentence}", topic=(label, name))
