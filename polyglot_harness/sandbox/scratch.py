"""A command's own directory. Whatever the command left in it may be a trap."""

import fcntl
import hashlib
import os
import secrets
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from polyglot_harness.control import Control

HOME = ".home"
TMPDIR = ".tmp"
SPARE_UIDS = range(60706, 61184)  # given out by neither Debian nor systemd, and mapped in a rootless container
LARGEST_READ = 32 * 2**20
PREFIX, NAMED = "polyglot-scratch-", "-named"  # the second ends the name of one that must look the same on every run


def parent() -> Path:
    return Path(tempfile.gettempdir()).resolve()


@contextmanager
def temporary(name: str = "", control: Control | None = None, suffix: str = "") -> Iterator[Path]:
    """Locked while it is in use. One name always gives one path, so its second user waits for the first."""
    code = hashlib.sha256(f"{os.geteuid()} {name}".encode()).hexdigest()[:12] if name else secrets.token_hex(6)
    directory = parent() / f"{PREFIX}{code}{suffix}"
    while True:
        with ExitStack() as stack:
            with suppress(FileExistsError):
                directory.mkdir(0o700)
            if _lock(directory, stack):
                is_new = directory.stat().st_uid == os.geteuid() and not any(directory.iterdir())
                stack.callback(_remove, directory)
                if is_new:
                    (directory / HOME).mkdir()
                    (directory / TMPDIR).mkdir()
                    yield directory
                    return
        (control or Control()).sleep(0.05)


def remove_abandoned() -> None:
    """Those of a harness that was killed, which released its locks."""
    for directory in parent().glob(f"{PREFIX}*"):
        with suppress(OSError), ExitStack() as stack:
            if _lock(directory, stack):
                _remove(directory)


def _lock(directory: Path, stack: ExitStack) -> bool:
    with suppress(BlockingIOError, FileNotFoundError):
        stack.callback(os.close, opened := os.open(directory, os.O_DIRECTORY | os.O_NOFOLLOW))
        if (owner := os.fstat(opened).st_uid) != os.geteuid() and owner not in SPARE_UIDS:
            raise PermissionError(f"{directory} is another user's.")
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(opened), directory.lstat())  # its last holder may have removed it
    return False


def _remove(directory: Path) -> None:
    try:
        shutil.rmtree(directory)
    except (OSError, RecursionError):
        # These two cope with locked directories and with any depth, and follow no symlink on their way down.
        for program in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*program, directory], capture_output=True)


def read_bytes(directory: Path, path: Path | str) -> bytes | None:
    """`path` is inside `directory`, or relative to it. No step of it may be a symlink."""
    path = directory / path
    if not path.is_relative_to(directory) or ".." in path.relative_to(directory).parts:
        return None
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, opened := os.open(directory, os.O_DIRECTORY | os.O_NOFOLLOW))
        for step in path.relative_to(directory).parts:
            stack.callback(os.close, opened := os.open(step, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=opened))
        found = os.fstat(opened)
        if stat.S_ISREG(found.st_mode) and found.st_size <= LARGEST_READ:
            return os.read(opened, found.st_size)
    return None
