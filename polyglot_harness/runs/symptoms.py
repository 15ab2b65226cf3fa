"""Signs that a run measures its set-up, and not the model. Each result holds its own counts of them."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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

Counts = Mapping[str, int]
"""By the name of a symptom, and by the name of a unit for how many were examined."""


@dataclass(frozen=True)
class Symptom:
    seen: str  # follows "3 of 10 replies"
    advice: str  # the likely cause, and the remedy
    useless: bool = True  # whether a reply with this symptom can do nothing for the exercise
    common: float = 0.1  # the share from which it is reported
    unit: str = REPLIES


SYMPTOMS = {
    "cut": Symptom(
        "were cut at the token limit",
        "The limit is probably too low for this model: raise --max-tokens, or the server's context size.",
    ),
    "overflow": Symptom(
        "were refused because the request overflowed the context",
        "Raise the server's context size, or lower --max-tokens, which servers set aside from it.",
    ),
    "endless": Symptom(
        "repeated themselves without end",
        "Some models do that at a temperature of 0, or with the wrong chat template: check both.",
    ),
    "only_reasoning": Symptom(
        "had reasoning and no answer",
        "The server probably takes the answer for reasoning: check its reasoning parser and chat template.",
    ),
    "only_tool_call": Symptom(
        "were only a tool call, although no tool was offered",
        "Turn off the server's tool parser, or try --edit-format tools.",
    ),
    "call_in_text": Symptom(
        "had a tool call in their text",
        "The server probably does not parse this model's calls: check its tool parser and chat template.",
    ),
    "empty": Symptom("were empty", "The server probably drops the model's text: check its chat template and parsers."),
    "prompt_cut": Symptom(
        "answered a prompt that the server had cut, to judge by the tokens that it counted",
        "Raise --num-ctx for Ollama, or else the server's context size.",
        useless=False,
        common=0,
    ),
    "no_reasoning": Symptom(
        "showed no reasoning, although it was asked for",
        "The server probably ignores --reasoning-effort and --thinking-tokens for this model.",
        useless=False,
        common=1,
    ),
    "unwanted_reasoning": Symptom(
        "had reasoning, although it was turned off",
        "This model or server probably cannot turn it off.",
        useless=False,
    ),
    "no_call": Symptom(
        "ended with no call from the agent to the gateway",
        "The agent probably ignores OPENAI_BASE_URL and ANTHROPIC_BASE_URL, or waits for a sign-in. "
        "If it needs your keys and the network, give --no-gateway.",
        unit=EXERCISES,
    ),
    "no_change": Symptom(
        "ended with no file changed by the agent",
        "It probably waits for approval, its own sandbox fails inside ours, or the server does not parse tool calls.",
        common=0.5,
        unit=EXERCISES,
    ),
}

# Results also say who answered. A run in which one of these changes is not one model's.
CHANGES = {
    "served_model": "The model that answered changed during the run: {}. Name a fixed version of it.",
    "upstream_host": "Several hosts answered: {}. Their copies of a model can differ, so fix one in extra_body.",
    "api_base": "The calls went to several addresses: {}. Check that they serve the same model.",
}


def note(log: Logbook, unit: str, names: Iterable[str]) -> None:
    """Count one more of the unit, with the symptoms that it shows."""
    log.details["symptoms"] = dict(Counter(log.details.get("symptoms", {})) + Counter([unit, *names]))
    if watch := _watches.get(log.activity.run_dir):
        watch(log.activity.exercise_id, log.details)


def findings(results: Iterable[Result]) -> list[str]:
    """A sentence for each symptom that is common, with its remedy."""
    diagnosis = Diagnosis()
    for result in results:
        diagnosis.update(result.id, result.details)
    return [sentence for _, sentence in diagnosis.findings(fewest=1)]


class Diagnosis:
    """The symptoms of one run so far."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._by_exercise: dict[str, Counts] = {}
        self._values: dict[str, set[str]] = {role + key: set() for key in CHANGES for role in ("", "editor_")}

    def update(self, exercise_id: str, details: Mapping[str, object]) -> None:
        """`details` replace the exercise's earlier ones."""
        counts, calls = details.get("symptoms"), details.get("calls")
        if isinstance(counts, dict):
            self.counts.subtract(self._by_exercise.get(exercise_id, {}))
            self.counts.update(counts)
            self._by_exercise[exercise_id] = counts
        if isinstance(calls, dict):
            for key, values in self._values.items():
                values.update(calls.get(key, ()))

    def findings(self, fewest: int) -> Iterator[tuple[str, str]]:
        for name, symptom in SYMPTOMS.items():
            count, examined = self.counts[name], self.counts[symptom.unit]
            if count >= fewest and count >= symptom.common * examined:
                yield name, f"{count} of {examined} {symptom.unit} {symptom.seen}. {symptom.advice}"
        for key, values in self._values.items():
            if len(values) > 1:
                yield key, CHANGES[key.removeprefix("editor_")].format(", ".join(sorted(values)))

    def hopeless(self) -> str | None:
        for name, symptom in SYMPTOMS.items():
            if symptom.useless and self.counts[name] == self.counts[symptom.unit] >= FIRST:
                return f"The first {self.counts[name]} {symptom.unit} all {symptom.seen}. {symptom.advice}"
        return None


class SymptomWatch:
    """Warns of each of a run's symptoms once, and stops a run that can only waste money."""

    def __init__(self, control: Control, may_stop: bool, label: str) -> None:
        self._control, self._may_stop, self._label = control, may_stop, f"{label}: " if label else ""
        self._diagnosis = Diagnosis()
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, exercise_id: str, details: Mapping[str, object]) -> None:
        with self._lock:
            self._diagnosis.update(exercise_id, details)
            if self._may_stop and (reason := self._diagnosis.hopeless()):
                said = f' The agent\'s last output was "{details[LAST_OUTPUT]}".' if LAST_OUTPUT in details else ""
                self._control.stop(RunStopped(f"{self._label}{reason}{said} {_STOPS}"))
            for name, sentence in self._diagnosis.findings(_FEWEST_FOR_A_WARNING):
                if name not in self._said:
                    self._said.add(name)
                    self._control.notify(f"Warning: {self._label}{sentence}")


_watches: dict[Path, SymptomWatch] = {}


@contextmanager
def watching(labels: Mapping[Path, str], control: Control, may_stop: bool) -> Iterator[Mapping[Path, SymptomWatch]]:
    """A watch for each run. It sees each reply in this process at once, and must be told of results from others."""
    watches = {run_dir: SymptomWatch(control, may_stop, label) for run_dir, label in labels.items()}
    _watches.update(watches)
    try:
        yield watches
    finally:
        for run_dir in watches:
            del _watches[run_dir]
