"""The kinds of isolation, and the choice between them."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, HarnessError, RunStopped, did_you_mean
from polyglot_harness.sandbox import bubblewrap, landlock, launch, scratch
from polyglot_harness.sandbox.command import Caps, Command, Completed

KINDS = ("bubblewrap", "landlock", "none")  # the best first
UNISOLATED = "A model's code can read and write your files, read your keys and use the network."


@dataclass(frozen=True)
class Sandbox:
    kind: str = "none"
    gaps: tuple[str, ...] = (UNISOLATED,)  # what it leaves open on this machine, one sentence each
    hidden: tuple[Path, ...] = ()
    caps: Caps = field(default_factory=Caps)
    passed_over: tuple[str, ...] = ()  # why no better kind is in force

    def require_safe(self) -> None:
        """Raise BadInput unless a model's code may run here."""
        if self.kind == "none" and not os.environ.get("AIDER_DOCKER"):
            raise BadInput(
                f"A model's code would run here with no isolation. {bubblewrap.remedy()}, or run in the "
                f"container with ./docker.sh, which sets AIDER_DOCKER. {' '.join(self.passed_over)}".strip()
            )

    def port_gaps(self) -> tuple[str, ...]:
        """What a command that is given one `port` can reach besides, one sentence each."""
        if self.kind == "landlock":
            return landlock.port_gaps(landlock.abi())
        return () if self.kind == "bubblewrap" else ("With no sandbox, the whole network can be reached.",)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new directory for commands to work in, removed afterwards."""
        with ExitStack() as stack:
            uid = stack.enter_context(landlock.spare_uid()) if self.kind == "landlock" else -1
            directory = stack.enter_context(scratch.temporary())
            os.chown(directory, uid, uid)
            yield directory

    @staticmethod
    def read_file(directory: Path, path: Path | str) -> str | None:
        """The text that a command left in a scratch directory, or None unless it is a plain file of a sane size."""
        return scratch.read_file(directory, path)

    def run(self, command: Command, control: Control) -> Completed:
        control.raise_if_interrupted()
        if self.kind == "none":
            return launch.run(command, self.caps, control)
        run = bubblewrap.run if self.kind == "bubblewrap" else landlock.run
        # The temporary directory holds the scratch directories of other exercises.
        return run(command, [*self.hidden, Path(tempfile.gettempdir())], self.caps, control)


def detect(hidden: Sequence[Path] = ()) -> Sandbox:
    """The best isolation that works here. `hidden` stays unreadable even inside a readable directory."""
    forced = os.environ.get("POLYGLOT_SANDBOX", "").strip().lower()
    if forced and forced not in KINDS:
        raise BadInput(f"POLYGLOT_SANDBOX must be one of {', '.join(KINDS)}.{did_you_mean(forced, KINDS)}")
    sandbox = Sandbox(hidden=tuple(path.absolute() for path in hidden))
    if forced == "none":
        return replace(sandbox, passed_over=("POLYGLOT_SANDBOX is set to none.",))
    for kind in [forced] if forced else KINDS[:-1]:
        try:
            return _probed(replace(sandbox, kind=kind))
        except (HarnessError, OSError) as error:
            failure = f"{kind} does not work here: {str(error).rstrip('.')}."
            if forced:
                raise BadInput(f"POLYGLOT_SANDBOX={failure}") from error
            sandbox = replace(sandbox, passed_over=(*sandbox.passed_over, f"({failure})"))
    return sandbox


def _probed(sandbox: Sandbox) -> Sandbox:
    """Only a real command shows that a kind works: containers and security modules refuse in many ways."""
    if sys.platform != "linux":
        raise RunStopped("it needs Linux")
    gaps = landlock.gaps(landlock.abi()) if sandbox.kind == "landlock" else bubblewrap.gaps()
    with sandbox.scratch() as directory:
        completed = sandbox.run(Command(argv=["true"], scratch=directory, cwd=directory, timeout=60), Control())
    if completed.status:
        raise RunStopped(f"`true` ended with status {completed.status}")
    return replace(sandbox, gaps=gaps)
