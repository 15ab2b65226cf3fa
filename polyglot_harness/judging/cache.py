"""Prepared files, built once and kept between runs, and the user's programs that build them."""

import fcntl
import hashlib
import os
import re
import shutil
import stat
import subprocess
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import msgspec

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.judging.output import one_line
from polyglot_harness.judging.toolchain import UnmetDependency
from polyglot_harness.userfiles import cache_dir

# An entry is built in place, because compilers record paths. This file, written last, lists what it must hold.
_CONTENTS = ".ready"
_Contents = dict[str, tuple[int, int, int]]  # by path: size, time of change, checksum

_in_use: dict[Path, Callable[[Path], object]] = {}  # each with its builder, and after those that it is built from
_building: list[str] = []
Found = TypeVar("Found")


def place_of(name: str, key: object) -> Path:
    """The key's repr must hold all that the contents depend on."""
    return cache_dir() / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"


def cached(name: str, key: object, build: Callable[[Path], object]) -> Path:
    """The directory that `build` filled for this key. It is built again if one of its files changes or disappears."""
    directory = place_of(name, key)
    if directory not in _in_use or not (directory / _CONTENTS).exists():
        _make_whole(directory, build)
    _in_use[directory] = build
    return directory


def being_built() -> list[str]:
    return sorted(set(_building))


def was_damaged(read: Iterable[Path], since: float) -> bool:
    """Whether a judging that began at that time, and read these paths, may have met a damaged entry."""
    touched = _in_use.keys() & {each for path in read for each in (path, *path.parents)}
    return any(not _is_whole(each) or since < (each / _CONTENTS).stat().st_mtime < time.time() for each in touched)


def repair() -> None:
    try:
        for directory in [each for each in list(_in_use) if each.parent == cache_dir()]:
            _make_whole(directory, _in_use[directory])
    except BadInput as error:  # or every later failure would be errored, each after a paid call
        raise RunStopped(f"The prepared files in {cache_dir()} are damaged. {error}") from None


def _make_whole(directory: Path, build: Callable[[Path], object]) -> None:
    if _is_whole(directory):
        return
    with ExitStack() as stack:
        _building.append(name := directory.name.rpartition("-")[0])
        stack.callback(_building.remove, name)
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(Path(f"{directory}.lock").open("w")), fcntl.LOCK_EX)
            if _is_whole(directory):
                return
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
        except OSError as error:
            advice = "Set POLYGLOT_CACHE_DIR to a directory that you can write."
            raise RunStopped(f"Cannot write the cache in {directory.parent}: {error.strerror}. {advice}") from None
        build(directory)
        contents = {
            str(path.relative_to(directory)): (found.st_size, found.st_ctime_ns, zlib.crc32(path.read_bytes()))
            for path in directory.rglob("*")
            if stat.S_ISREG((found := path.lstat()).st_mode)
        }
        (directory / _CONTENTS).write_bytes(msgspec.json.encode(contents))


def _is_whole(directory: Path) -> bool:
    try:
        contents = msgspec.json.decode((directory / _CONTENTS).read_bytes(), type=_Contents)
        for name, (size, changed, checksum) in contents.items():
            found = os.stat(path := f"{directory}/{name}")  # noqa: PTH116 (three times as fast, for thousands of files)
            # A copy of the cache has other times, and is whole all the same.
            if found.st_size != size or (found.st_ctime_ns != changed and _sum(path, found.st_ctime_ns) != checksum):
                return False
    except (OSError, msgspec.DecodeError):
        return False
    return True


@cache
def _sum(path: str, _changed: int) -> int:
    return zlib.crc32(Path(path).read_bytes())


@contextmanager
def fetching(complaint: str) -> Iterator[None]:
    """Where a tool fetches what one exercise asks for, its failure is that exercise's and not the whole set's."""
    try:
        yield
    except RunStopped as error:
        raise UnmetDependency(f"{complaint} {error}") from None


def find_program(name: str, install: str) -> Path:
    if not (path := shutil.which(name)):
        raise RunStopped(f"{name} is not installed. Install it with: {install}")
    return Path(path)


def installed(name: str, install: str) -> Callable[[Callable[[Path], Found]], Callable[[], Found]]:
    """For a function that inspects a program: give it the one on the PATH, and remember its answer."""
    return lambda inspect: partial(lambda once: once(find_program(name, install)), cache(inspect))


def check_version(name: str, version: str, oldest: str, install: str) -> None:
    if list(map(int, re.findall(r"\d+", version))) < list(map(int, oldest.split("."))):
        raise RunStopped(f"{name} {oldest} or later is needed, not {version}. Install it with: {install}")


def run_tool(argv: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run a step of preparation that involves no code of a model's or a set's, and return its stdout."""
    env = {**os.environ, **(env or {})}
    done = subprocess.run(argv, cwd=cwd, env=env, input="", capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RunStopped(f"Preparation failed in {Path(argv[0]).name}: {one_line(done.stderr or done.stdout)}")
    return done.stdout
