"""Install the compiler and jest, which tasks share, and apart from them each task's own libraries."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.judging.cache import blaming, cached
from polyglot_harness.judging.javascript import npm
from polyglot_harness.judging.output import one_line
from polyglot_harness.judging.toolchain import Needs

RUNNER = Path(__file__).with_name("runner")
WARM_UP_TEST = "warmup.test.ts"
_TOOLS = {"typescript": "5.9.3", "jest": "29.7.0", "@types/jest": "29.5.14", "@types/node": "20.19.43"}
_BORROWED = (npm.RUNNER / "code-cache.js", npm.RUNNER / "environment.js")
# The tools run outside the sandbox once, so a task may choose a release of the compiler, and no other package for it.
_RELEASES = re.compile(r"[~^]?[45](\.[\dx]+){0,2}")
_STOOD_IN_FOR = re.compile(r"(@types/|ts-)?jest|@jest/globals|expect|ts-node|tsx|tstyche|.*(babel|eslint|prettier).*")


@dataclass(frozen=True)
class CompilerKit:
    node: Path
    tools: Path
    libraries: Path | None = None
    names: tuple[str, ...] = ()  # of the libraries


def prepare(needs: Needs) -> CompilerKit:
    path = needs.exercise.path / "package.json"
    package = npm.read_package(path) if path.exists() else npm.PackageJson()
    wanted = {name: each for name, each in package.dev_dependencies.items() if not _STOOD_IN_FOR.fullmatch(name)}
    wanted = dict(sorted((wanted | package.dependencies).items()))
    compiler = wanted.pop("typescript", _TOOLS["typescript"]).strip()
    advice = "Declare a toolchain for it: see docs/tasks.md."
    if not _RELEASES.fullmatch(compiler):
        raise BadInput(f"{path} asks for typescript {compiler}, but the judge takes 4 or 5, as in ^5.6.0. {advice}")
    for runner in wanted.keys() & {"vitest", "mocha", "ava"}:
        raise BadInput(f"{path} lists {runner}, but the judge runs the tests with jest. {advice}")
    libraries = _libraries(wanted, path.with_name("package-lock.json")) if wanted else None
    return CompilerKit(npm.node()[0], _tools(compiler), libraries, tuple(wanted))


def versions(kit: CompilerKit) -> dict[str, str]:
    libraries = npm.versions(kit.libraries, kit.names) if kit.libraries else {}
    return npm.versions(kit.tools, ["typescript", "jest"]) | libraries


def command(kit: CompilerKit, scratch: Path, tests: list[str], enable: str) -> list[str | Path]:
    """`enable` says which switched-off tests run: "none", "x" for those such as xit, or "all"."""
    types = {"node", *(name.removeprefix("@types/") for name in kit.names if name.startswith("@types/"))}
    order = {"tests": tests, "types": sorted(types), "enable": enable, "report": str(scratch / "report.json")}
    (scratch / "order.json").write_bytes(msgspec.json.encode(order))
    # A large young heap spares most of the garbage collections while the compiler and jest load.
    heap = ["--min-semi-space-size=64", "--max-semi-space-size=64"]
    return [kit.node, *heap, kit.tools / ".runner" / "run.js", scratch / "order.json"]


def link(kit: CompilerKit, work: Path) -> None:
    """Node and the compiler look for a package in the working directory first, and then in its parent."""
    (work.parent / "node_modules").symlink_to(kit.tools)
    if kit.libraries:
        (work / "node_modules").symlink_to(kit.libraries)
    if not (work / "package.json").exists():
        (work / "package.json").write_text("{}")


def warm_up_folder(kit: CompilerKit, scratch: Path) -> Path:
    work = scratch / "warmup" / "warmup"
    work.mkdir(parents=True)
    for path in (RUNNER / "warmup").iterdir():
        shutil.copyfile(path, work / path.name)
    link(kit, work)
    return work


def is_warm_up(counts: npm.JestCounts) -> bool:
    return (counts.passed, counts.failed, counts.complete) == (1, 1, True)


def _libraries(wanted: dict[str, str], own_lock: Path) -> Path:
    lock = own_lock if own_lock.exists() else npm.RUNNER / "package-lock.json"

    def build(directory: Path) -> None:
        with blaming(f"Cannot install what {own_lock.with_name('package.json')} lists."):
            npm.install(directory, wanted, lock)

    return cached("typescript-libraries", (wanted, lock.read_bytes()), build) / "node_modules"


def _tools(compiler: str) -> Path:
    node, version = npm.node()
    scripts = [*_BORROWED, *sorted(RUNNER.glob("*.js"))]

    def build(directory: Path) -> None:
        npm.install(directory, _TOOLS | {"typescript": compiler})
        # Among the packages, so that it finds them, and jest leaves it out of stack traces.
        (directory / "node_modules" / ".runner").mkdir()
        for path in scripts:
            shutil.copyfile(path, directory / "node_modules" / ".runner" / path.name)
        _record_code_cache(CompilerKit(node, directory / "node_modules"))

    inputs = [path.read_bytes() for path in (*scripts, npm.RUNNER / "package-lock.json")]
    return cached("typescript", (node, version, compiler, _TOOLS, inputs), build) / "node_modules"


def _record_code_cache(kit: CompilerKit) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        work, report = warm_up_folder(kit, scratch), scratch / "report.json"
        argv = command(kit, scratch, [WARM_UP_TEST], "none")
        done = subprocess.run(argv, cwd=work, env={"TMPDIR": temporary}, capture_output=True, text=True)
        if not (report.exists() and is_warm_up(npm.read_counts(report.read_text()))):
            raise RunStopped(f"The TypeScript toolchain does not work here: {one_line(done.stderr)}")
