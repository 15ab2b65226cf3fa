"""JavaScript: the exercise's own jest and babel preset, started from a V8 code cache by npm-test.sh."""

import functools
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput, ExerciseError, RunStopped
from polyglot_harness.judging.cache import cached, require_program, run_tool
from polyglot_harness.judging.output import one_line, substitute
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_INSTALL = "sudo apt-get install nodejs npm (Node.js 20 or later)"
_OLDEST_NODE = 20
_SCRIPT = Path(__file__).parents[3] / "npm-test.sh"
_RUNNER = Path(__file__).with_name("jest_runner")
_REPORT = "report.json"
_STARTED = "Running the tests.\n"
_PLAYS_NO_PART_IN_TESTS = re.compile(r"eslint|prettier|^@types/")


@dataclass(frozen=True)
class NodeKit:
    node: Path
    modules: Path


class _PackageJson(msgspec.Struct, rename="camel"):
    dependencies: dict[str, str] = {}
    dev_dependencies: dict[str, str] = {}


class _JestCounts(msgspec.Struct):
    compiled: bool = True
    passed: int = 0
    failed: int = 0
    failed_tests: tuple[str, ...] = ()
    skipped: int = 0
    complete: bool = False


_WARM_UP_FAILURES = tuple(
    f"warm-up > {name}" for name in ("differs in structure", "differs in text", "does not throw", "throws")
)
_WARM_UP = _JestCounts(passed=2, failed=4, failed_tests=_WARM_UP_FAILURES, skipped=1, complete=True)


def _version() -> str:
    return f"node {_node()[1]}"


def _node() -> tuple[Path, str]:
    return _behind(require_program("node", _INSTALL))


@functools.cache
def _behind(launcher: Path) -> tuple[Path, str]:
    """The real program and its version. A version manager's shim would not work in the sandbox."""
    path, version = run_tool([launcher, "-p", r"process.execPath + '\n' + process.versions.node"]).splitlines()
    if int(version.split(".")[0]) < _OLDEST_NODE:
        raise RunStopped(f"node {version} is too old. Install a newer one with: {_INSTALL}")
    return Path(path), version


def _prepare(needs: Needs) -> NodeKit:
    node, version = _node()
    dependencies = _dependencies(needs.exercise.path / "package.json")
    babel_config = read_text(needs.exercise.path / "babel.config.js")
    runner = [path.read_bytes() for path in (_SCRIPT, *sorted(_RUNNER.rglob("*.js*")))]

    def build(directory: Path) -> None:
        _install(directory, dependencies)
        _record_code_cache(NodeKit(node, directory / "node_modules"), babel_config)

    key = (node, version, dependencies, babel_config, runner)
    return NodeKit(node, cached("javascript", key, build) / "node_modules")


def _dependencies(path: Path) -> dict[str, str]:
    try:
        package = msgspec.json.decode(read_text(path), type=_PackageJson)
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is not a valid package file: {error}.") from None
    declared = package.dev_dependencies | package.dependencies
    if "jest" not in declared:
        raise BadInput(f"{path} does not list jest. For another runner use --test-command javascript=COMMAND.")
    return {name: declared[name] for name in sorted(declared) if not _PLAYS_NO_PART_IN_TESTS.search(name)}


def _install(directory: Path, dependencies: dict[str, str]) -> None:
    """npm takes the locked version of each package wherever the exercise's range allows it."""
    (directory / "package.json").write_bytes(msgspec.json.encode({"dependencies": dependencies}))
    shutil.copyfile(_RUNNER / "package-lock.json", directory / "package-lock.json")
    npm = require_program("npm", _INSTALL)
    run_tool([npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"], cwd=directory)
    # Among the packages, so that it finds jest, and jest neither transforms it nor shows it in stack traces.
    runner = directory / "node_modules" / ".jest-runner"
    runner.mkdir()
    for path in _RUNNER.glob("*.js"):
        shutil.copyfile(path, runner / path.name)


def _record_code_cache(kit: NodeKit, babel_config: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        work = _copy_warm_up(scratch, babel_config)
        env = {**_access(kit).env, "TMPDIR": temporary}
        done = subprocess.run(_command(kit, scratch), cwd=work, env=env, capture_output=True, text=True)
        report = scratch / _REPORT
        if not report.exists() or _counts(read_text(report)) != _WARM_UP:
            raise RunStopped(f"The JavaScript toolchain does not work here: {one_line(done.stderr)}")


def _copy_warm_up(scratch: Path, babel_config: str) -> Path:
    work = scratch / "warmup"
    work.mkdir()
    for path in (_RUNNER / "warmup").iterdir():
        shutil.copyfile(path, work / path.name)
    (work / "package.json").write_text("{}")
    (work / "babel.config.js").write_text(babel_config, encoding="utf-8")
    return work


def _command(kit: NodeKit, scratch: Path) -> list[str | Path]:
    return ["sh", _SCRIPT, kit.modules, scratch / _REPORT]


def _access(kit: NodeKit) -> Access:
    # Some tests start `node` themselves, and some solutions depend on the time zone.
    env = {"PATH": f"{kit.node.parent}:/usr/bin:/bin", "TZ": "UTC"}
    return Access(env, [_SCRIPT, kit.modules, kit.node, *kit.node.parents[1].glob("lib")])


def _run(trial: Trial, kit: NodeKit, *options: str) -> tuple[Completed, _JestCounts]:
    access = _access(kit)
    done = trial.run([*_command(kit, trial.scratch), *options], env=access.env, readable=access.readable)
    return done, _counts(trial.read(trial.scratch / _REPORT))


def _counts(report: str) -> _JestCounts:
    try:
        return msgspec.json.decode(report, type=_JestCounts)
    except msgspec.DecodeError:
        return _JestCounts()


def _test(trial: Trial, kit: NodeKit) -> Report:
    done, counts = _run(trial, kit, "--all-tests") if trial.needs.all_tests else _run(trial, kit)
    if not (_STARTED in done.output or done.timed_out or done.exceeded):
        raise ExerciseError(f"jest did not start (status {done.status}): {one_line(done.output)}")
    return Report(output=done.output.replace(_STARTED, ""), **msgspec.structs.asdict(counts))


def _probe(trial: Trial, kit: NodeKit) -> Completed:
    """Judge the warm-up exercise, whose outcome is known."""
    work = _copy_warm_up(trial.scratch, read_text(trial.work / "babel.config.js"))
    done, counts = _run(replace(trial, work=work), kit)
    return replace(done, status=0 if counts == _WARM_UP else 1)


def _equip(trial: Trial, kit: NodeKit) -> Access:
    (trial.work / "node_modules").symlink_to(kit.modules)
    return _access(kit)


_NOISE = [
    (r"(?m)^( *[✓✕] .*|(?:PASS|FAIL) .*) \([\d.]+ m?s\)$", r"\1"),
    (r"(?m)^(Snapshots: +0 total|Time: +[\d.]+ m?s.*|Ran all test suites\.)\n", ""),
    (r"(?m)^ +at .*node_modules/.*\n", ""),
    (r"(?m)^\(node:\d+\)", "(node)"),
]


def _clean(output: str) -> str:
    return substitute(_NOISE, output)


TOOLCHAIN = Toolchain(
    language="javascript", version=_version, prepare=_prepare, test=_test, clean=_clean, probe=_probe, equip=_equip
)
