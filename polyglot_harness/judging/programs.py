"""Find the user's compilers and package managers, and run them to prepare."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from polyglot_harness.errors import RunStopped
from polyglot_harness.judging.output import one_line
from polyglot_harness.judging.toolchain import UnmetDependency

Found = TypeVar("Found")


@contextmanager
def fetching(complaint: str) -> Iterator[None]:
    """Where a tool fetches what one exercise asks for, its failure is that exercise's and not the whole set's."""
    try:
        yield
    except RunStopped as error:
        raise UnmetDependency(f"{complaint} {error}") from None


def require_program(name: str, install: str) -> Path:
    if not (path := shutil.which(name)):
        raise RunStopped(f"{name} is not installed. Install it with: {install}")
    return Path(path)


def installed(name: str, install: str) -> Callable[[Callable[[Path], Found]], Callable[[], Found]]:
    """For a function that inspects a program: give it the one on the PATH, and remember its answer."""
    return lambda inspect: partial(lambda once: once(require_program(name, install)), cache(inspect))


def require_version(name: str, version: str, oldest: str, install: str) -> None:
    if list(map(int, re.findall(r"\d+", version))) < list(map(int, oldest.split("."))):
        raise RunStopped(f"{name} {oldest} or later is needed, not {version}. Install it with: {install}")


def run_tool(argv: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run a step of preparation that involves no code of a model's or a set's, and return its stdout."""
    env = {**os.environ, **(env or {})}
    done = subprocess.run(argv, cwd=cwd, env=env, input="", capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RunStopped(f"Preparation failed in {Path(argv[0]).name}: {one_line(done.stderr or done.stdout)}")
    return done.stdout
