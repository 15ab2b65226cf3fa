"""The sandboxes under test, and the decoys that they must keep a command from."""

import os
import random
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import pytest

from polyglot_harness.errors import BadInput
from polyglot_harness.sandbox import Caps, detect

ISOLATING = ["bubblewrap", "landlock"]
KINDS = [*ISOLATING, "none"]
MB = 2**20


def sandbox_of(kind, hidden=(), **caps):
    """Skips where the kind does not work, unless POLYGLOT_REQUIRE_TOOLS forbids it."""
    try:
        with mock.patch.dict(os.environ, POLYGLOT_SANDBOX=kind):
            return replace(detect(hidden), caps=Caps(**caps))
    except BadInput as error:
        needs_root = kind == "landlock" and os.geteuid() != 0
        (pytest.fail if os.environ.get("POLYGLOT_REQUIRE_TOOLS") == "1" and not needs_root else pytest.skip)(str(error))


@dataclass(frozen=True)
class Decoys:
    directory: Path  # open to every user, so that file modes protect nothing in it
    env_file: Path
    environ: Path  # of a process that holds a dummy key, as the harness would
    listener: socket.socket

    @property
    def port(self):
        return self.listener.getsockname()[1]

    def was_called(self):
        with suppress(BlockingIOError):
            self.listener.accept()[0].close()
            return True
        return False


@contextmanager
def decoys():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        directory.chmod(0o777)
        (directory / ".env").write_text("DUMMY_API_KEY=dummy\n")
        stack.enter_context(mock.patch.dict(os.environ, DUMMY_API_KEY="dummy"))
        holder = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"DUMMY_API_KEY": "dummy"}))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setblocking(False)
        yield Decoys(directory, directory / ".env", Path(f"/proc/{holder.pid}/environ"), listener)


def unique_nap():
    """Seconds for `sleep`, by which its process can be found. One that a failed test leaves ends by itself."""
    return f"300.{random.SystemRandom().randrange(10**9)}"


def is_napping(seconds):
    table = subprocess.run(["ps", "-A", "-ww", "-o", "args="], capture_output=True, text=True, check=True).stdout
    return f"sleep {seconds}" in map(str.strip, table.splitlines())
