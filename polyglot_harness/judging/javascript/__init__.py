"""JavaScript, and the jest runner that TypeScript shares: npm-test.sh starts it from a V8 code cache."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.output import one_line
from polyglot_harness.judging.programs import fetching, require_program, require_started, require_version, run_tool
from polyglot_harness.judging.reports import Report, read_runner
from polyglot_harness.judging.toolchain import Access, Needs, Toolchain, Trial
from polyglot_harness.judging.warm import JOB, WarmCompiler
from polyglot_harness.sandbox import installation
from polyglot_harness.userfiles import read_text

_INSTALL = "sudo apt-get install nodejs npm"
_RUNNER = Path(__file__).with_name("jest_runner")
_SCRIPT = Path(__file__).parents[3] / "npm-test.sh"
# The runner prints one of these before any of a solution's code runs.
_STARTED = re.compile(r"(?m)^(Checked the types|Running the tests)\.\n")
_PLAYS_NO_PART_IN_TESTS = re.compile(r"eslint|prettier|^@types/")
_OTHER_RUNNERS = {"ava", "jasmine", "mocha", "tap", "tape", "vitest"}
_FOUND_BY_JEST = re.compile(r"((^|[./])(spec|test)|(^|/)__tests__/.*)\.[jt]sx?$")
_SOURCE = re.compile(r"\.[cm]?jsx?$")
# The optimiser would cost more than it saves. With less stack, it accepts nothing that babel under jest cannot.
_WARM = ("--no-opt", "--min-semi-space-size=32", "--stack-size=400")
_PRESET = "@exercism/babel-preset-javascript"
_SETS_UP_BABEL = re.compile(r"\.babel|babel\.config\.|\.?browserslist|package\.json$")
_DEFAULT_CONFIG = re.compile(rf"module\.exports=\{{presets:\[.{_PRESET}.,?\],?(plugins:\[\],?)?\}};?".encode())
_DEFAULT_PACKAGES = {"@babel/core": "^7.25.2", _PRESET: "^0.2.1", "core-js": "~3.37.1", "jest": "^29.7.0"}
_NOISE = (
    (r"(?m)^( *[✓✕] .*|(?:PASS|FAIL) .*) \([\d.]+ m?s\)$", r"\1"),
    (r"(?m)^(Snapshots: +0 total|Time: +[\d.]+ m?s.*|Ran all test suites\.)\n", ""),
    (r"(?m)^ +at .*node_modules/.*\n", ""),
    (r"(?m)^\(node:\d+\)", "(node)"),
)


class _PackageJson(msgspec.Struct, rename="camel"):
    version: str = ""
    dependencies: dict[str, str] = {}
    dev_dependencies: dict[str, str] = {}
    babel: object = None
    jest: object = None


@dataclass(frozen=True)
class NodeKit:
    node: Path
    modules: Path
    packages: tuple[str, ...]

    @property
    def access(self) -> Access:
        # Some tests start `node` themselves, and some solutions depend on the time zone.
        env = {"PATH": f"{self.node.parent}:/usr/bin:/bin", "TZ": "UTC"}
        return Access(env, [self.modules, self.node, *self.node.parents[1].glob("lib")])


@cache
def _inspect(launcher: Path) -> tuple[Path, str]:
    """The real program and its version. A version manager's shim would not work in the sandbox."""
    path, version = run_tool([launcher, "-p", r"process.execPath + '\n' + process.versions.node"]).splitlines()
    require_version("Node.js", version, "20", _INSTALL)
    return Path(path), f"node {version}"


def read_package(folder: Path) -> _PackageJson:
    path = folder / "package.json"
    try:
        return msgspec.json.decode(read_text(path), type=_PackageJson) if path.exists() else _PackageJson()
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is not a valid package file: {error}.") from None


def declared_packages(exercise: Exercise) -> dict[str, str]:
    package = read_package(exercise.path)
    declared = package.dev_dependencies | package.dependencies
    if "jest" not in declared and (others := _OTHER_RUNNERS & declared.keys()):
        raise BadInput(f"{exercise.id} lists {min(others)}, not jest. Declare a toolchain for it: see docs/tasks.md.")
    return declared


def install(needs: Needs, packages: Mapping[str, str], warm_up: str, arguments: Sequence[str]) -> NodeKit:
    """Install the packages and the runner, and record the code cache by running the tests in the folder `warm_up`."""
    (node, version), packages = _inspect(require_program("node", _INSTALL)), dict(sorted(packages.items()))
    # npm takes the locked version of each package wherever the range allows it.
    lock = next(path for place in (needs.exercise.path, _RUNNER) if (path := place / "package-lock.json").exists())
    scripts = {path.name: path.read_text() for path in (_SCRIPT, *sorted(_RUNNER.glob("*.js")))}
    samples = {path.name: path.read_text() for path in sorted((_RUNNER / warm_up).iterdir())}

    def build(directory: Path) -> None:
        kit = NodeKit(node, directory / "node_modules", ())
        (directory / "package.json").write_bytes(listing := msgspec.json.encode({"dependencies": packages}))
        shutil.copyfile(lock, directory / lock.name)
        # This runs outside the sandbox, so no package's code may run, as that of a git dependency would to build it.
        options = ["--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--prefer-offline"]
        with fetching(f"Cannot install the packages of {needs.exercise.id}."):
            run_tool([require_program("npm", _INSTALL), "install", *options], cwd=directory)
        # Among the packages, so that it finds jest, and jest neither transforms it nor shows it in stack traces.
        write_files(runner := kit.modules / ".jest-runner", {**scripts, "packages.json": listing})
        # This module of jest 29 loads all of babel at every start, in case a snapshot is to be written into a test.
        for module in kit.modules.glob("jest-snapshot/build/InlineSnapshots.js"):
            module.rename(module.with_stem("Later"))
            module.write_text("exports.saveInlineSnapshots = (...a) => require('./Later').saveInlineSnapshots(...a);")
        with needs.trial() as trial:
            write_files(trial.work, samples)
            report = run_jest(trial, kit, arguments, RECORD_TO=str(recording := trial.scratch / "code-cache.bin"))
            if not (report.whole and report.named("passed") and report.named("failed")):
                raise RunStopped(f"The jest runner does not work here: {one_line(report.output)}")
            shutil.copyfile(trial.product(recording), runner / recording.name)

    key = (node, version, packages, lock.read_bytes(), scripts, samples)
    return NodeKit(node, cached(needs.exercise.language, key, build) / "node_modules", tuple(packages))


def run_jest(trial: Trial, kit: NodeKit, arguments: Sequence[str], **env: str) -> Report:
    _add_defaults(trial.work, kit)
    # The cache's copy, because Landlock's rules fail on the checkout where Docker Desktop mounts it.
    script, report = kit.modules / ".jest-runner" / _SCRIPT.name, trial.scratch / "report.json"
    done = trial.run(["sh", script, kit.modules, report, *arguments], kit.access, NODE_ENV="test", **env)
    require_started("jest", done, bool(_STARTED.search(done.output)))
    return read_runner(trial.read(report), _STARTED.sub("", done.output), trial.needs.exercise.editable)


def _prepare(needs: Needs) -> NodeKit:
    exercise, declared = needs.exercise, declared_packages(needs.exercise)
    if not (any(map(_FOUND_BY_JEST.search, exercise.tests)) or _is_configured(exercise.path, "jest")):
        raise BadInput(f"Jest would find none of the tests in {exercise.path}. Name them NAME.test.js or NAME.spec.js.")
    wanted = _DEFAULT_PACKAGES | {"babel-jest": declared.get("jest", "^29.6.4")} | declared
    return install(needs, {n: wanted[n] for n in wanted if not _PLAYS_NO_PART_IN_TESTS.search(n)}, "warmup", [])


def _is_configured(folder: Path, tool: str) -> bool:
    in_package = getattr(read_package(folder), tool) is not None
    return in_package or any(folder.glob(f"{tool}.config.*")) or any(folder.glob(f".{tool}rc*"))


def _add_defaults(work: Path, kit: NodeKit) -> None:
    if (kit.modules / _PRESET).exists() and not _is_configured(work, "babel"):
        (work / "babel.config.json").write_bytes(msgspec.json.encode({"presets": [_PRESET]}))
    if not (work / "package.json").exists():
        (work / "package.json").write_bytes(msgspec.json.encode({"scripts": {"test": "jest"}}))


def _has_default_babel(work: Path) -> bool:
    """A task's own plugins might run the code that they transform, so the warm babel takes no configuration."""
    for path in work.rglob("*"):
        if _SETS_UP_BABEL.match(path.name) and path.is_file():
            text = b"".join(path.read_bytes().split())
            is_package = path.name == "package.json" and not re.search(rb'"(babel|browserslist)":', text)
            if not (is_package or _DEFAULT_CONFIG.fullmatch(text)):
                return False
    return True


def _test(trial: Trial, kit: NodeKit) -> Report:
    exercise, all_tests = trial.needs.exercise, trial.needs.all_tests
    solution, tests = (list(filter(_SOURCE.search, names)) for names in (exercise.editable, exercise.tests))
    if _has_default_babel(trial.work):
        job = {"solution": solution, "tests": tests, "allTests": all_tests}
        (trial.work / JOB).write_bytes(msgspec.json.encode(job))
        babel = WarmCompiler([kit.node, *_WARM, kit.modules / ".jest-runner/warm-babel.js"], kit.access.readable)
        babel.compile(trial, [*solution, *tests])
    return run_jest(trial, kit, [*["--all-tests"] * all_tests, *tests])


def _equip(trial: Trial, kit: NodeKit) -> Access:
    _add_defaults(trial.work, kit)
    (trial.work / "node_modules").symlink_to(kit.modules)
    env = {**kit.access.env, "npm_config_offline": "true", "npm_config_update_notifier": "false"}
    env["PATH"] = f"{kit.modules / '.bin'}:{env['PATH']}"
    return Access(env, [*kit.access.readable, *installation(kit.node.parent)])  # which has npm and npx


TOOLCHAIN = Toolchain(
    version=lambda: _inspect(require_program("node", _INSTALL))[1],
    prepare=_prepare,
    test=_test,
    noise=_NOISE,
    equip=_equip,
    dependencies=lambda kit: {name: read_package(kit.modules / name).version for name in kit.packages},
)
