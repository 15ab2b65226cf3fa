"""Prepared files, built once and kept between runs."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from polyglot_harness.errors import RunStopped

_in_use: set[Path] = set()


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "polyglot-harness"
    return Path(os.environ.get("POLYGLOT_CACHE_DIR") or default).resolve()


def cached(name: str, key: object, build: Callable[[Path], object]) -> Path:
    """The directory that `build` filled for this key, whose repr must hold all that the contents depend on."""
    directory = cache_dir() / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    # Built in place, because compilers record paths; so a marker says when it is whole.
    ready = directory / ".ready"
    if not ready.exists():
        _fill(directory, ready, build)
    _in_use.add(ready)
    return directory


def require_intact() -> None:
    """Tests fail when the cache is deleted during a run, and that is not the solution's doing."""
    root = cache_dir()
    for ready in tuple(_in_use):
        if ready.is_relative_to(root) and not ready.exists():
            raise RunStopped(f"{ready.parent} was deleted during the run.")


def _fill(directory: Path, ready: Path, build: Callable[[Path], object]) -> None:
    directory.parent.mkdir(parents=True, exist_ok=True)
    with directory.with_name(f"{directory.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            ready.touch()


def require_program(name: str, install: str) -> Path:
    path = shutil.which(name)
    if path is None:
        raise RunStopped(f"{name} is not installed. Install it with: {install}")
    return Path(path)


def run_tool(
    argv: Sequence[str | Path],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    with_stderr: bool = False,
) -> str:
    """Run a step of preparation, which involves no model's code, and return its stdout."""
    done = subprocess.run(
        argv,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if with_stderr else subprocess.PIPE,
        text=True,
        errors="replace",
    )
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).split())
        raise RunStopped(f"Preparation failed in {Path(argv[0]).name}: {said[:600]}")
    return done.stdout
