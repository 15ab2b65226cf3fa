"""Run one command in isolation: the kinds of sandbox, and the choice between them."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, HarnessError, RunStopped, did_you_mean
from polyglot_harness.sandbox import bubblewrap, landlock, relay, scratch, seccomp
from polyglot_harness.sandbox.command import Access, Caps, Command, Completed, View, installation, launch
from polyglot_harness.sandbox.limits import available_cpus
from polyglot_harness.userfiles import benchmark_dir, nearest_file

__all__ = ["Access", "Caps", "Command", "Completed", "Sandbox", "available_cpus", "detect", "installation"]

ISOLATING = {"bubblewrap": bubblewrap.run, "landlock": landlock.run}  # the best first
KINDS = (*ISOLATING, "none")
FIRST_PORT = 61000  # above those that Linux gives to outgoing connections
# Its uid may have no name. Under Landlock, git would find /etc/gitconfig, and end because it cannot read it.
MINIMAL_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "USER": "sandbox", "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class Sandbox:
    kind: str = "none"
    hidden: tuple[Path, ...] = ()
    caps: Caps = field(default_factory=Caps)
    passed_over: tuple[str, ...] = ()  # why each better kind does not work, unless the user chose this one

    def require_safe(self) -> None:
        """Raise BadInput unless a model's code may run here. A container holds the keys too, so it is not enough."""
        in_container = os.environ.get("AIDER_DOCKER")
        if self.kind == "none" and (self.passed_over or not in_container):
            on_host = f"{bubblewrap.remedy()}, or run in the container with ./docker.sh."
            inside = "It could read your keys. Use a kernel with Landlock, or accept that with POLYGLOT_SANDBOX=none."
            why = " ".join(self.passed_over) or "POLYGLOT_SANDBOX is set to none."
            raise BadInput(f"A model's code would run with no isolation. {inside if in_container else on_host} {why}")

    @property
    def gaps(self) -> tuple[str, ...]:
        """What it leaves open on this machine, one sentence each."""
        abi = landlock.abi() if self.kind == "landlock" else math.inf
        unfiltered = self.kind == "bubblewrap" and not seccomp.SUPPORTED
        found = {
            "A model's code can read and write your files, read your keys and use the network.": self.kind == "none",
            "On this processor, a model's code can read the kernel's keyrings.": unfiltered,
            "A model's code can see command lines, /dev/shm, and the names and sizes of other files.": abi < math.inf,
            "Before Linux 6.2, a model's code can empty a file that every user may write.": abi < 3,
            "Before Linux 5.19, moving a file between directories fails, which can break an honest build.": abi < 2,
        }
        return tuple(gap for gap, is_open in found.items() if is_open)

    @property
    def lacks(self) -> str:
        """What honest tests may need and do not get, for the cause of a reference that fails."""
        missing = "The landlock sandbox lets tests open no loopback port and write nothing in /tmp; bubblewrap does."
        return missing if self.kind == "landlock" else ""

    def port_gaps(self) -> tuple[str, ...]:
        """What a command that is given one `port` can reach besides, one sentence each."""
        if self.kind != "landlock":
            return () if self.kind == "bubblewrap" else ("With no sandbox, the whole network can be reached.",)
        if landlock.abi() < landlock.FIRST_ABI_WITH_PORTS:
            return ("Before Linux 6.7, Landlock cannot limit TCP, so any host can be reached by its address.",)
        return ("Landlock limits the TCP port but not the host, so the same port of another host can be reached.",)

    def hiding(self, *paths: Path) -> "Sandbox":
        """These stay unreadable even inside a readable directory."""
        return replace(self, hidden=(*self.hidden, *(path.absolute() for path in paths)))

    @contextmanager
    def scratch(self, name: str = "", control: Control | None = None) -> Iterator[Path]:
        """A new directory for commands to work in, removed afterwards.

        With a name, its commands see the same paths on every run. Bubblewrap mounts it at one place. The other kinds
        have no mounts, so they make its real path from the name, and wait while that name is in use.
        """
        path_from = "" if self.kind == "bubblewrap" else name
        with ExitStack() as stack, scratch.temporary(path_from, control, scratch.NAMED if name else "") as directory:
            if self.kind == "landlock":
                os.chown(directory, uid := landlock.spare_uid(name, stack), uid)
            yield directory

    def seen(self, path: Path) -> Path:
        """A path in scratch as commands see it. `run` does this for their arguments, environment and directory."""
        return Path(bubblewrap.seen(str(path))) if self.kind == "bubblewrap" else path

    def seen_port(self, directory: Path, port: int) -> int:
        """The port of 127.0.0.1 at which the commands of a scratch directory reach that port of the host."""
        if self.kind == "none" or not directory.name.endswith(scratch.NAMED):
            return port
        return FIRST_PORT + (scratch.SPARE_UIDS.index(directory.stat().st_uid) if self.kind == "landlock" else 0)

    @staticmethod
    def read_file(directory: Path, path: Path | str) -> str | None:
        """The text that a command left in a scratch directory, or None unless it is a plain file of a sane size."""
        return None if (data := scratch.read_bytes(directory, path)) is None else data.decode(errors="replace")

    def run(self, command: Command, control: Control) -> Completed:
        control.raise_if_interrupted()
        own = {"HOME": str(command.scratch / scratch.HOME), "TMPDIR": str(command.scratch / scratch.TMPDIR)}
        command = replace(command, env={**MINIMAL_ENV, **own, **command.env})
        if self.kind == "none":
            return launch(command, self.caps, control)
        port = self.seen_port(command.scratch, command.port) if command.port and not command.network else None
        if port and self.kind == "bubblewrap":
            command = replace(command, readable=[*command.readable, *installation(relay.PYTHON.parent)])
        # The temporary directory holds the scratch directories of other exercises.
        view = View.of(command, [*self.hidden, scratch.parent()])
        with ExitStack() as afterwards:
            if command.writable:  # no setuid program stays, and commands under other uids can read the rest
                afterwards.callback(subprocess.call, ["chmod", "-Rf", "ug-s,go-w,a+rX", *map(str, command.writable)])
            return ISOLATING[self.kind](command, view, port, self.caps, control)

    def run_once(self, argv: Sequence[str], timeout: float = 300, **access: Any) -> Completed:
        """A short command that needs no files. `access` are further fields of Command."""
        with self.scratch() as empty:
            return self.run(Command(argv=argv, scratch=empty, cwd=empty, timeout=timeout, **access), Control())


def detect(hidden: Sequence[Path] = ()) -> Sandbox:
    """The best isolation that works here. The runs and .env are always hidden."""
    forced = os.environ.get("POLYGLOT_SANDBOX", "").strip().lower()
    if forced and forced not in KINDS:
        raise BadInput(f"POLYGLOT_SANDBOX must be one of {', '.join(KINDS)}.{did_you_mean(forced, KINDS)}")
    scratch.remove_abandoned()
    sandbox = Sandbox().hiding(*hidden, benchmark_dir(), Path(".env"), *filter(None, [nearest_file(".env")]))
    if forced == "none":
        return sandbox
    for kind in [forced] if forced else ISOLATING:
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
    if status := sandbox.run_once(["true"]).status:
        raise RunStopped(f"`true` ended with status {status}")
    return sandbox
