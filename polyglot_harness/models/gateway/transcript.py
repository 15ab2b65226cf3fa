"""What an agent's calls leave in the history and the record, and the time that they do not take from it."""

import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from polyglot_harness.records import Reply, Usage
from polyglot_harness.runs.logbook import Kind, Logbook

# In a tool's arguments, where a command begins.
_RUNS_TESTS = re.compile(
    r"""(?:(?:command|cmd)\\?"?: ?\W{1,3}|[;&|(] *|\\n *|(?:-m|run|npx|exec|timeout \d+|\w=\S+) )(?:[\w./]*/)?"""
    r"(?:pytest|unittest|jest|vitest|ctest|tox|bats|(?:go|cargo|gradlew?|mvn|make|npm|pnpm|yarn)(?: run| -\S+)* test)\b"
)


class Transcript:
    def __init__(self, log: Logbook, watched: Mapping[str, Sequence[str]]) -> None:
        """`watched` has, for each instruction file, lines of which any shows that the model got the file."""
        self._log, self._watched = log, watched
        self._lock = threading.Lock()
        self._seen: set[tuple[Kind, str, str]] = set()
        self._last: Sequence[tuple[Kind, str, str]] = ()
        self._reached = dict.fromkeys(watched, False)
        if watched:
            log.details["setup_reached"] = self._reached

    def add_request(self, parts: Sequence[tuple[Kind, str, str]]) -> None:
        """Each call repeats earlier parts. What follows the model's last reply is new, even if it was said before."""
        last_reply = max((at for at, part in enumerate(parts) if part[0] is Kind.REPLY), default=len(parts))
        with self._lock:
            is_retry, self._last = parts == self._last, parts
            for at, part in enumerate(parts):
                kind, text, call_id = part
                if kind is not Kind.REPLY and (
                    part not in self._seen or (at > last_reply and not (is_retry or call_id))
                ):
                    self._seen.add(part)
                    self._log.add(kind, text)
                    self._reached |= {
                        name: True for name, lines in self._watched.items() if any(x in text for x in lines)
                    }

    def add_reply(self, reply: Reply, translated: bool) -> None:
        log, calls = self._log, reply.tool_calls
        test_runs = sum(bool(_RUNS_TESTS.search(call.arguments)) for call in calls)
        log.count(Usage(agent_calls=1, translated_calls=translated, tool_calls=len(calls), agent_test_runs=test_runs))
        log.count(Usage(num_exhausted_context_windows=reply.exhausted, num_malformed_responses=reply.malformed))
        with self._lock:
            if reply.reasoning:
                log.add(Kind.REASONING, reply.reasoning)
            if reply.text or not calls:
                log.add(Kind.REPLY, reply.text)
            for call in calls:
                log.add(Kind.TOOL_CALL, f"{call.name} {call.arguments}")
                uses = log.details.setdefault("tools", {})
                uses[call.name] = uses.get(call.name, 0) + 1
            if reply.exhausted:
                log.add(Kind.NOTE, "The request overflowed the context, or the reply was cut at the token limit.")


class WaitingTime:
    """The seconds that do not count against an agent's time-out. Calls that overlap are counted once.

    No wait for the gateway counts while it lasts. Once a reply is there, the time that the model took for it does.
    So an agent is never ended in mid-call and loses nothing to an outage, yet one that loops runs out of time.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._seconds = 0.0
        self._calls = 0
        self._read_at = self._answered_at = time.monotonic()

    def seconds(self, more_calls: int = 0) -> float:
        with self._lock:
            earlier, self._read_at = self._read_at, time.monotonic()
            self._seconds += self._read_at - earlier if self._calls else 0
            self._calls += more_calls
            return self._seconds

    @contextmanager
    def of_call(self) -> Iterator[None]:
        self.seconds(+1)
        try:
            yield
        finally:
            self.seconds(-1)

    def answered(self, model_seconds: float) -> None:
        with self._lock:
            self._seconds = self.seconds() - min(model_seconds, self._read_at - self._answered_at)
            self._answered_at = self._read_at
