"""Node, npm and jest's counts, which the TypeScript judge uses too."""

import functools
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.judging.cache import require_program, run_tool
from polyglot_harness.userfiles import read_text

_INSTALL = "sudo apt-get install nodejs npm (Node.js 20 or later)"
_OLDEST_NODE = 20
RUNNER = Path(__file__).with_name("jest_runner")


class PackageJson(msgspec.Struct, rename="camel"):
    version: str = ""
    dependencies: dict[str, str] = {}
    dev_dependencies: dict[str, str] = {}
    babel: object = None
    jest: object = None


class JestCounts(msgspec.Struct):
    compiled: bool = True
    passed: int = 0
    failed: int = 0
    failed_tests: tuple[str, ...] = ()
    skipped: int = 0
    complete: bool = False


def node() -> tuple[Path, str]:
    return _behind(require_program("node", _INSTALL))


@functools.cache
def _behind(launcher: Path) -> tuple[Path, str]:
    """The real program and its version. A version manager's shim would not work in the sandbox."""
    path, version = run_tool([launcher, "-p", r"process.execPath + '\n' + process.versions.node"]).splitlines()
    if int(version.split(".")[0]) < _OLDEST_NODE:
        raise RunStopped(f"node {version} is too old. Install a newer one with: {_INSTALL}")
    return Path(path), version


def read_package(path: Path) -> PackageJson:
    try:
        return msgspec.json.decode(read_text(path), type=PackageJson)
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is not a valid package file: {error}.") from None


def install(directory: Path, dependencies: Mapping[str, str], lock: Path = RUNNER / "package-lock.json") -> None:
    """npm takes the locked version of each package wherever the range allows it."""
    (directory / "package.json").write_bytes(msgspec.json.encode({"dependencies": dependencies}))
    shutil.copyfile(lock, directory / "package-lock.json")
    # This runs outside the sandbox, so no package's code may run, as that of a git dependency would to build it.
    options = ["--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--prefer-offline"]
    run_tool([require_program("npm", _INSTALL), "install", *options], cwd=directory)


def versions(modules: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: read_package(modules / name / "package.json").version for name in names}


def read_counts(report: str) -> JestCounts:
    try:
        return msgspec.json.decode(report, type=JestCounts)
    except msgspec.DecodeError:
        return JestCounts()
