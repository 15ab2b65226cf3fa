"""A command's own directory. Whatever the command left in it may be a trap."""

import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOME = ".home"
TMPDIR = ".tmp"
LARGEST_READ = 32 * 2**20


@contextmanager
def temporary() -> Iterator[Path]:
    directory = Path(tempfile.mkdtemp(prefix="polyglot-")).resolve()
    try:
        (directory / HOME).mkdir()
        (directory / TMPDIR).mkdir()
        yield directory
    finally:
        _remove(directory)


def _remove(directory: Path) -> None:
    try:
        shutil.rmtree(directory)
    except (OSError, RecursionError):
        # These two cope with locked directories and with any depth, and follow no symlink on their way down.
        for program in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*program, directory], capture_output=True)


def read_file(directory: Path, path: Path | str) -> str | None:
    """`path` is inside `directory`, or relative to it. No step of it may be a symlink."""
    path = directory / path
    if not path.is_relative_to(directory) or ".." in path.relative_to(directory).parts:
        return None
    with ExitStack() as stack:
        opened = None
        try:
            for step in (str(directory), *path.relative_to(directory).parts):
                opened = os.open(step, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=opened)
                stack.callback(os.close, opened)
        except OSError:
            return None
        assert opened is not None
        found = os.fstat(opened)
        if not stat.S_ISREG(found.st_mode) or found.st_size > LARGEST_READ:
            return None
        return os.read(opened, found.st_size).decode(errors="replace")
