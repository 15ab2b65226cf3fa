"""Prepared files, built once and kept between runs."""

import fcntl
import hashlib
import os
import shutil
import stat
import subprocess
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput, RunStopped

# An entry is built in place, because compilers record paths. This file, written last, lists what it must hold.
_CONTENTS = ".ready"
_Contents = dict[str, tuple[int, int, int]]  # by path: size, time of change, checksum

_in_use: dict[Path, Callable[[Path], object]] = {}  # each with its builder, and after those that it is built from
_building: list[str] = []


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "polyglot-harness"
    return Path(os.environ.get("POLYGLOT_CACHE_DIR") or default).resolve()


def cached(name: str, key: object, build: Callable[[Path], object]) -> Path:
    """The directory that `build` filled for this key, whose repr must hold all that the contents depend on.

    It is built again if one of its files changes or disappears.
    """
    directory = cache_dir() / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    if directory not in _in_use or not (directory / _CONTENTS).exists():
        _make_whole(directory, build)
    _in_use[directory] = build
    return directory


def being_built() -> list[str]:
    return sorted(set(_building))


def was_damaged(read: Iterable[Path], since: float) -> bool:
    """Whether a judging that began at that time, and read these paths, may have met a damaged entry."""
    touched = {each for path in read for each in (path, *path.parents)}
    for directory in _entries():
        contents = directory / _CONTENTS
        if not contents.exists():
            return True
        if directory in touched and (not _is_whole(directory) or since < contents.stat().st_mtime < time.time()):
            return True
    return False


def repair(thorough: bool = False) -> bool:
    """Rebuild what is damaged, and return whether anything was. A thorough check reads every file."""
    return sum(_make_whole(directory, _in_use[directory], thorough) for directory in _entries()) > 0


def _entries() -> list[Path]:
    root = cache_dir()
    return [directory for directory in list(_in_use) if directory.parent == root]


def _make_whole(directory: Path, build: Callable[[Path], object], thorough: bool = False) -> bool:
    if _is_whole(directory, thorough):
        return False
    with ExitStack() as stack:
        _building.append(name := directory.name.rpartition("-")[0])
        stack.callback(_building.remove, name)
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(Path(f"{directory}.lock").open("w")), fcntl.LOCK_EX)
            if _is_whole(directory, thorough):
                return True
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
        except OSError as error:
            advice = "Set POLYGLOT_CACHE_DIR to a directory that you can write."
            raise RunStopped(f"Cannot write the cache in {directory.parent}: {error.strerror}. {advice}") from None
        build(directory)
        _list_contents(directory)
    return True


def _list_contents(directory: Path) -> None:
    files = ((path, path.lstat()) for path in directory.rglob("*"))
    contents = {
        str(path.relative_to(directory)): (found.st_size, found.st_mtime_ns, zlib.crc32(path.read_bytes()))
        for path, found in files
        if stat.S_ISREG(found.st_mode)
    }
    (directory / _CONTENTS).write_bytes(msgspec.json.encode(contents))


def _is_whole(directory: Path, thorough: bool = False) -> bool:
    try:
        contents = msgspec.json.decode((directory / _CONTENTS).read_bytes(), type=_Contents)
        for name, (size, changed, checksum) in contents.items():
            found = os.stat(f"{directory}/{name}")  # noqa: PTH116 (three times as fast, for thousands of files)
            # A copy of the cache has other times, and is whole all the same.
            in_doubt = thorough or found.st_mtime_ns != changed
            if found.st_size != size or (in_doubt and zlib.crc32((directory / name).read_bytes()) != checksum):
                return False
    except (OSError, msgspec.DecodeError):
        return False
    return True


def require_program(name: str, install: str) -> Path:
    path = shutil.which(name)
    if path is None:
        raise RunStopped(f"{name} is not installed. Install it with: {install}")
    return Path(path)


class UnmetDependency(BadInput):
    """An exercise's libraries cannot be had, so no command could test it."""


@contextmanager
def blaming(complaint: str) -> Iterator[None]:
    """Where a tool fetches what one exercise asks for, its failure is that exercise's and not the whole set's."""
    try:
        yield
    except RunStopped as error:
        raise UnmetDependency(f"{complaint} {error}") from None


def run_tool(argv: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run a step of preparation, which involves no model's code, and return its stdout."""
    done = subprocess.run(
        argv,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).split())
        raise RunStopped(f"Preparation failed in {Path(argv[0]).name}: {said[:600]}")
    return done.stdout
