"""What is kept between runs: prepared files, and how each exercise's reference and stub fare."""

import fcntl
import hashlib
import os
import shutil
import stat
import threading
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

import msgspec

from polyglot_harness.control import Control
from polyglot_harness.errors import RunStopped
from polyglot_harness.judging.reports import Report
from polyglot_harness.sandbox import Sandbox, available_cpus
from polyglot_harness.sandbox.limits import obstacles
from polyglot_harness.userfiles import cache_dir

# An entry is built in place, because compilers record paths. This file, written last, lists what it must hold.
_CONTENTS = ".ready"
_Contents = dict[str, tuple[int, int, int]]  # by path: size, time of change, checksum

_in_use: dict[Path, Callable[[Path], object]] = {}  # each with its builder, and after those that it is built from
_building: list[str] = []
_by_run: WeakKeyDictionary[Control, dict[Path, "Checked"]] = WeakKeyDictionary()
_locks: dict[Path, threading.Lock] = {}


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
    for directory, build in list(_in_use.items()):
        if directory.parent == cache_dir():
            _make_whole(directory, build)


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


@dataclass(frozen=True)
class Checked:
    """How a reference or a stub fared."""

    report: Report
    fault: str  # why it does not pass; empty if it does
    all_tests: bool
    lasting: bool = False  # the machine cannot have had a hand in it, so it holds for later runs
    from_earlier_run: bool = False


def checked_once(key: object, sandbox: Sandbox, control: Control, check: Callable[[], Checked]) -> Checked:
    """What `check` gives. Threads that need the same check wait for the first."""
    path = place_of("checks/check", (key, sandbox.kind, sandbox.caps, available_cpus(), obstacles(), _own_code()))
    known = _by_run.setdefault(control, {})
    with _locks.setdefault(path, threading.Lock()):
        if path in known:
            return known[path]
        with suppress(OSError, msgspec.DecodeError):  # a file that is cut short is no valid JSON
            return replace(msgspec.json.decode(path.read_bytes(), type=Checked), from_earlier_run=True)
        known[path] = checked = check()
        if checked.lasting:
            with suppress(OSError):  # with a cache that is only readable, each run checks for itself
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(msgspec.json.encode(checked))
        return checked


@cache
def _own_code() -> str:
    """Another release may run or name the tests in another way."""
    return place_of("code", [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.[ps][yh]"))]).name
