"""JavaScript and TypeScript, which share one jest runner: npm-test.sh starts it from a V8 code cache."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.cache import cached, check_version, fetching, find_program, installed, place_of, run_tool
from polyglot_harness.judging.output import Report, one_line, read_runner
from polyglot_harness.judging.toolchain import JOB, Needs, Toolchain, Trial, WarmCompiler
from polyglot_harness.records import Files
from polyglot_harness.sandbox import Access, installation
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
_TOOLS = {"typescript": "5.9.3", "jest": "29.7.0", "@types/jest": "29.5.14", "@types/node": "20.19.43"}
_STOOD_IN_FOR = re.compile(r"(@types/|ts-)?jest|@jest/globals|expect|ts-node|tsx|tstyche|.*(babel|eslint|prettier).*")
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


@installed("node", _INSTALL)
def _installation(launcher: Path) -> tuple[Path, str]:
    """The real program and its version. A version manager's shim would not work in the sandbox."""
    path, version = run_tool([launcher, "-p", r"process.execPath + '\n' + process.versions.node"]).splitlines()
    check_version("Node.js", version, "20", _INSTALL)
    return Path(path), f"node {version}"


class Javascript(Toolchain):
    noise = _NOISE
    version = staticmethod(lambda _: _installation()[1])
    warm_up: tuple[str, ...] = ("warmup",)  # a folder of tests that fill the code cache, and the arguments to run them

    def prepare(self, needs: Needs) -> None:
        (self.node, version), package = _installation(), read_package(needs.exercise.path)
        declared = package.dev_dependencies | package.dependencies
        if "jest" not in declared and (others := _OTHER_RUNNERS & declared.keys()):
            raise BadInput(f"{self.exercise.id} lists {min(others)}, not jest. Declare a toolchain: see docs/tasks.md.")
        packages = dict(sorted(self.packages(declared).items()))
        # npm takes the locked version of each package wherever the range allows it.
        lock = next(path for place in (self.exercise.path, _RUNNER) if (path := place / "package-lock.json").exists())
        scripts = {path.name: path.read_text() for path in (_SCRIPT, *sorted(_RUNNER.glob("*.js")))}
        samples = {path.name: path.read_text() for path in sorted((_RUNNER / self.warm_up[0]).iterdir())}
        key = (self.node, version, packages, lock.read_bytes(), scripts, samples)
        self.modules = place_of(self.exercise.language, key) / "node_modules"
        # Some tests start `node` themselves, and some solutions depend on the time zone.
        env = {"PATH": f"{self.node.parent}:/usr/bin:/bin", "TZ": "UTC"}
        self.access = Access(env, [self.modules, self.node, *self.node.parents[1].glob("lib")])
        cached(self.exercise.language, key, partial(self._install, needs, packages, lock, scripts, samples))
        self.dependencies = {name: read_package(self.modules / name).version for name in packages}

    def packages(self, declared: dict[str, str]) -> dict[str, str]:
        """What to install."""
        if not (any(map(_FOUND_BY_JEST.search, self.exercise.tests)) or _is_configured(self.exercise.path, "jest")):
            raise BadInput(f"Jest finds no test in {self.exercise.path}. Name them NAME.test.js or NAME.spec.js.")
        wanted = _DEFAULT_PACKAGES | {"babel-jest": declared.get("jest", "^29.6.4")} | declared
        return {name: versions for name, versions in wanted.items() if not _PLAYS_NO_PART_IN_TESTS.search(name)}

    def _install(self, needs: Needs, packages: Files, lock: Path, scripts: Files, samples: Files, into: Path) -> None:
        listing = msgspec.json.encode({"dependencies": packages})
        write_files(into, {"package.json": listing, lock.name: lock.read_bytes()})
        # This runs outside the sandbox, so no package's code may run, as that of a git dependency would to build it.
        options = ["--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--prefer-offline"]
        with fetching(f"Cannot install the packages of {self.exercise.id}."):
            run_tool([find_program("npm", _INSTALL), "install", *options], cwd=into)
        # Among the packages, so that it finds jest, and jest neither transforms it nor shows it in stack traces.
        write_files(runner := self.modules / ".jest-runner", {**scripts, "packages.json": listing})
        # This module of jest 29 loads all of babel at every start, in case a snapshot is to be written into a test.
        for module in self.modules.glob("jest-snapshot/build/InlineSnapshots.js"):
            module.rename(module.with_stem("Later"))
            module.write_text("exports.saveInlineSnapshots = (...a) => require('./Later').saveInlineSnapshots(...a);")
        with needs.trial() as trial:
            write_files(trial.work, samples)
            report = self.run_jest(trial, self.warm_up[1:], RECORD_TO=str(record := trial.scratch / "code-cache.bin"))
            if not (report.whole and report.named("passed") and report.named("failed")):
                raise RunStopped(f"The jest runner does not work here: {one_line(report.output)}")
            trial.keep(record, runner / record.name)

    def test(self, trial: Trial) -> Report:
        solution, tests = ([*filter(_SOURCE.search, names)] for names in (self.exercise.editable, self.exercise.tests))
        if _has_default_babel(trial.work):
            job = {"solution": solution, "tests": tests, "allTests": self.all_tests}
            (trial.work / JOB).write_bytes(msgspec.json.encode(job))
            babel = (self.node, *_WARM, self.modules / ".jest-runner/warm-babel.js")
            WarmCompiler.compile(babel, Access({}, self.access.readable), trial, [*solution, *tests])
        return self.run_jest(trial, [*["--all-tests"] * self.all_tests, *tests])

    def run_jest(self, trial: Trial, arguments: Sequence[str], **env: str) -> Report:
        self._add_defaults(trial.work)
        # The cache's copy, because Landlock's rules fail on the checkout where Docker Desktop mounts it.
        script, report = self.modules / ".jest-runner" / _SCRIPT.name, trial.scratch / "report.json"
        done = trial.run(["sh", script, self.modules, report, *arguments], self.access, NODE_ENV="test", **env)
        trial.require_started("jest", bool(_STARTED.search(done.output)))
        return read_runner(trial.read(report), _STARTED.sub("", done.output), self.exercise.editable)

    def equip(self, trial: Trial) -> Access:
        self._add_defaults(trial.work)
        (trial.work / "node_modules").symlink_to(self.modules)
        env = {**self.access.env, "npm_config_offline": "true", "npm_config_update_notifier": "false"}
        env["PATH"] = f"{self.modules / '.bin'}:{env['PATH']}"
        return Access(env, [*self.access.readable, *installation(self.node.parent)])  # which has npm and npx

    def _add_defaults(self, work: Path) -> None:
        if (self.modules / _PRESET).exists() and not _is_configured(work, "babel"):
            (work / "babel.config.json").write_bytes(msgspec.json.encode({"presets": [_PRESET]}))
        if not (work / "package.json").exists():
            (work / "package.json").write_bytes(msgspec.json.encode({"scripts": {"test": "jest"}}))


class Typescript(Javascript):
    """The runner first checks the types, and then lets the compiler transform each file."""

    warm_up = ("warmup-typescript", "--typescript=none", "warmup.test.ts")

    def packages(self, declared: dict[str, str]) -> dict[str, str]:
        sources = [name for name in self.exercise.tests if re.search(r"(?<!\.d)\.[cm]?tsx?$", name)]
        if not sources:
            raise BadInput(f"{self.exercise.id} lists no test that is written in TypeScript.")
        # Where some are named as tests, the others are their helpers.
        self.tests = [name for name in sources if re.search(r"[._-](test|spec)\.\w+$", name)] or sources
        packages = _TOOLS | {name: each for name, each in declared.items() if not _STOOD_IN_FOR.fullmatch(name)}
        packages |= read_package(self.exercise.path).dependencies
        if not re.fullmatch(r"[~^]?[45](\.[\dx]+){0,2}", (wanted := packages["typescript"]).strip()):
            raise BadInput(f"{self.exercise.id} wants typescript {wanted}, not 4 or 5. Declare a toolchain for it.")
        return packages

    def test(self, trial: Trial) -> Report:
        # Exercism ships all tests but the first switched off. Elsewhere an `xit` means what it says.
        enable = "all" if self.all_tests else "none" if self.exercise.reference_folder else "x"
        return self.run_jest(trial, [f"--typescript={enable}", *self.tests])


def read_package(folder: Path) -> _PackageJson:
    path = folder / "package.json"
    try:
        return msgspec.json.decode(read_text(path), type=_PackageJson) if path.exists() else _PackageJson()
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is not a valid package file: {error}.") from None


def _is_configured(folder: Path, tool: str) -> bool:
    in_package = getattr(read_package(folder), tool) is not None
    return in_package or any(folder.glob(f"{tool}.config.*")) or any(folder.glob(f".{tool}rc*"))


def _has_default_babel(work: Path) -> bool:
    """A task's own plugins might run the code that they transform, so the warm babel takes no configuration."""
    for path in work.rglob("*"):
        if _SETS_UP_BABEL.match(path.name) and path.is_file():
            text = b"".join(path.read_bytes().split())
            is_package = path.name == "package.json" and not re.search(rb'"(babel|browserslist)":', text)
            if not (is_package or _DEFAULT_CONFIG.fullmatch(text)):
                return False
    return True
