"""Prepare Go's standard packages and an exercise's modules once, and lend them to the go command."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from polyglot_harness.errors import RunStopped
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.judging.cache import UnmetDependency, cached, require_program, run_tool
from polyglot_harness.judging.toolchain import Access, Trial
from polyglot_harness.records import Files
from polyglot_harness.userfiles import read_text

_INSTALL = "the installer at https://go.dev/dl/"
_OLDEST = (1, 20)  # the first whose tests mark their own lines of output
# The user's own settings must not reach the verdict.
_ENV = {
    **dict.fromkeys(("GOOS", "GOARCH", "GOEXPERIMENT", "GOROOT", "GOCACHEPROG", "CGO_ENABLED"), ""),
    **dict.fromkeys(("GOENV", "GOWORK", "GOPROXY"), "off"),
    "GOFLAGS": "-buildvcs=false",
    "GOTOOLCHAIN": "local",
    "GO111MODULE": "on",
}
# A solution may import any other standard package too. The go command then compiles it, in a private cache.
_WARM = """
    bufio bytes cmp container/heap container/list container/ring context crypto/rand encoding/binary encoding/csv
    encoding/hex encoding/json errors flag fmt hash/fnv io io/ioutil log maps math math/big math/bits math/cmplx
    math/rand os reflect regexp runtime slices sort strconv strings sync sync/atomic text/tabwriter text/template
    time unicode unicode/utf8 unsafe
"""


@dataclass(frozen=True)
class Modules:
    """Nothing here was made from an exercise's sources, so an agent may read it all."""

    files: Files  # go.mod and go.sum, as they stand in for the exercise's own
    caches: tuple[Path, ...]  # build caches
    downloads: Path | None = None

    @property
    def versions(self) -> dict[str, str]:
        required = re.findall(r"(?m)^\s*(?:require\s+)?([^\s/]\S*)\s+(v\d\S*)\s*(?://.*)?$", self.files["go.mod"])
        return dict(required)


def installation() -> tuple[Path, str]:
    return _inspect(require_program("go", _INSTALL))


@cache
def _inspect(go: Path) -> tuple[Path, str]:
    root, version = run_tool([go, "env", "GOROOT", "GOVERSION"], env=_ENV).split("\n")[:2]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise RunStopped(f"Go 1.20 or later is needed, not {version}. Install it with: {_INSTALL}")
    return Path(root), version


def go(*arguments: str, cwd: Path, build_cache: Path, downloads: Path | None = None, online: bool = False) -> str:
    env = {**_ENV, "GOCACHE": str(build_cache), "GOMODCACHE": str(downloads or ""), "GOGC": "400"}
    if online:  # through the user's own proxy
        env |= {name: os.environ.get(name, "") for name in ("GOENV", "GOPROXY")}
    return run_tool([installation()[0] / "bin" / "go", *arguments], cwd, env)


@contextmanager
def blaming(exercise: Exercise) -> Iterator[None]:
    """Where the go command reads an exercise's files, its failure is that exercise's, unless this Go is too old."""
    try:
        yield
    except RunStopped as error:
        raise error if "requires go >=" in str(error) else UnmetDependency(f"{exercise.id}: {error}") from None


def _standard_packages() -> Path:
    names = [name for name in _WARM.split() if (installation()[0] / "src" / name).is_dir()]
    return cached("go", (installation(), names, _ENV), lambda path: _compile(names, {"go.mod": "module warm"}, path))


def _importing(packages: list[str]) -> str:
    return "package warm\n" + "".join(f'import _ "{name}"\n' for name in packages)


def _compile(packages: list[str], files: Files, build_cache: Path, downloads: Path | None = None) -> None:
    """`go test` also fills the cache with what vet knows of each package. No test exists, and none is run."""
    with TemporaryDirectory() as module:
        write_files(Path(module), {**files, "warm_test.go": _importing(packages)})
        go("test", "-exec=true", cwd=Path(module), build_cache=build_cache, downloads=downloads)


def prepare(exercise: Exercise) -> Modules:
    warm = _standard_packages()
    files = {name: read_text(exercise.path / name) for name in ("go.mod", "go.sum") if (exercise.path / name).exists()}
    newest = ".".join(re.findall(r"\d+", installation()[1])[:2])
    files.setdefault("go.mod", f"module {exercise.name.replace(' ', '-')}\n\ngo {newest}\n")
    required = Modules(files, ()).versions
    if not required or (exercise.path / "vendor").is_dir():
        return Modules(files, (warm,))

    def fetch(directory: Path) -> None:
        write_files(directory, files)
        with TemporaryDirectory() as temporary, blaming(exercise):
            run = partial(go, cwd=directory, build_cache=Path(temporary), downloads=directory / ".modules", online=True)
            run("mod", "download", "-modcacherw")
            # Importing every package of each module completes go.mod and go.sum, whichever a solution will import.
            listing = ("list", "-mod=mod", "-modcacherw", "-e")
            packages = run(*listing, *(f"{module}/..." for module in required)).split()
            write_files(directory, {"warm.go": _importing(packages)})
            run(*listing, "-deps", ".")

    directory = cached("go-modules", (installation(), files, required), fetch)
    return Modules({path.name: read_text(path) for path in directory.glob("go.*")}, (warm,), directory / ".modules")


def with_compiled(modules: Modules, packages: list[str]) -> Modules:
    """Spare each try the compiling of these packages from other modules."""

    def build(directory: Path) -> None:
        _link_caches(modules.caches, directory)
        _compile(packages, modules.files, directory, modules.downloads)

    compiled = cached("go-packages", (installation(), modules, packages), build)
    return Modules(modules.files, (*modules.caches, compiled), modules.downloads)


def _link_caches(caches: tuple[Path, ...], private: Path) -> None:
    """The go command writes to its cache, so it gets its own, made of links to the last read-only one."""
    for folder in caches[-1].glob("??"):
        if names := os.listdir(folder):  # noqa: PTH208 - pathlib would take longer than the links do
            (private / folder.name).mkdir()
            for name in names:
                os.symlink(f"{folder}/{name}", f"{private}/{folder.name}/{name}")  # noqa: PTH211


def equip(trial: Trial, modules: Modules) -> Access:
    root, private = installation()[0], trial.scratch / "go-cache"
    # With these two files, go neither trims the cache nor starts its telemetry process.
    write_files(trial.scratch, {"go-cache/trim.txt": str(int(time.time())), ".home/.config/go/telemetry/mode": "off"})
    write_files(trial.work, modules.files)
    _link_caches(modules.caches, private)
    env = {**_ENV, "GOCACHE": str(private), "GOMODCACHE": str(modules.downloads or "")}
    readable = [root, *modules.caches, *filter(None, [modules.downloads])]
    return Access({**env, "PATH": f"{root / 'bin'}{os.pathsep}{os.defpath}"}, readable)
