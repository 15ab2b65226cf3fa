"""The driver's process, which lives in the sandbox for all of an exercise's tries."""

import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec

from polyglot_harness.sandbox import Completed
from polyglot_harness.settings import Aider
from polyglot_harness.solving.agents.access import readable_paths
from polyglot_harness.solving.agents.aider.installation import AIDER, DRIVER, find_aider
from polyglot_harness.solving.agents.workspace import Workspace

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class DriverEvent:
    kind: Literal["started", "reply", "error", "malformed", "exhausted", "finished"]
    text: str = ""
    model: str = ""
    is_summary: bool = False  # of the conversation so far, which aider asks for on the side
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    user_asks: int = 0


class DriverProcess:
    """The two sides talk through files, which every kind of sandbox allows."""

    def __init__(self, workspace: Workspace, driver_job: dict[str, Any]) -> None:
        job, aider = workspace.job, find_aider(workspace.job.agent.aider or Aider())
        self._workspace = workspace
        self._events, self._seen = workspace.write("events.jsonl", ""), 0
        messages = workspace.write("messages.jsonl", "")
        self._messages = job.resources.enter_context(messages.open("a", encoding="ascii"))
        driver, job_file = (
            workspace.write(DRIVER.name, DRIVER.read_text()),
            workspace.write("job.json", json.dumps(driver_job)),
        )
        env = {"BROWSER": "true", "COLUMNS": "1000", **aider.env}
        if not job.settings.leaderboard:
            env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        readable = readable_paths(job.agent, [aider.program, aider.python])
        readable += [aider.checkout / AIDER] if aider.checkout else []
        command = workspace.command(
            [aider.python, *map(str, (driver, job_file, messages, self._events))], env, readable
        )

        self._born = time.monotonic()
        self._try_began: float | None = self._born
        closed = threading.Event()
        pool = job.resources.enter_context(ThreadPoolExecutor(1))
        job.resources.callback(closed.set)
        command = replace(command, excused=self._seconds_before_this_try, abandon=closed.is_set)
        self.ending: Future[Completed] = pool.submit(job.sandbox.run, command, job.control)

    def make_try(self, message: str) -> Iterator[DriverEvent]:
        """What happens, up to the event `finished` or the end of the process."""
        self._try_began = time.monotonic()
        print(json.dumps(message), file=self._messages, flush=True)
        while True:
            has_ended = bool(wait([self.ending], _POLL_SECONDS).done)
            for line in (self._workspace.read(self._events) or "").split("\n")[self._seen : -1]:
                self._seen += 1
                yield (event := msgspec.json.decode(line, type=DriverEvent))
                if event.kind == "finished":
                    self._try_began = None
                    return
            if has_ended:
                return

    def _seconds_before_this_try(self) -> float:
        """--agent-timeout is for each try."""
        return (self._try_began or time.monotonic()) - self._born
