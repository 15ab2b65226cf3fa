"""JavaScript: the exercise's own jest and babel preset, started from a V8 code cache by npm-test.sh."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput, ExerciseError, RunStopped
from polyglot_harness.judging.cache import blaming, cached
from polyglot_harness.judging.javascript import npm
from polyglot_harness.judging.output import one_line, substitute
from polyglot_harness.judging.resident import JOB, Resident
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.sandbox.installation import installation

_SCRIPT = Path(__file__).parents[3] / "npm-test.sh"
_REPORT = "report.json"
_STARTED = "Running the tests.\n"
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


@dataclass(frozen=True)
class NodeKit:
    node: Path
    modules: Path
    packages: tuple[str, ...]


def _prepare(needs: Needs) -> NodeKit:
    node, version = npm.node()
    folder = needs.exercise.path
    dependencies = _dependencies(folder / "package.json")
    if not (any(map(_FOUND_BY_JEST.search, needs.exercise.tests)) or _is_configured(folder, "jest")):
        raise BadInput(f"Jest would find none of the tests in {folder}. Name them NAME.test.js or NAME.spec.js.")
    lock = next(path for place in (folder, npm.RUNNER) if (path := place / "package-lock.json").exists())
    scripts = [_SCRIPT, *sorted(npm.RUNNER.glob("*.js"))]

    def build(directory: Path) -> None:
        with blaming(f"Cannot install the packages of {needs.exercise.id}."):
            npm.install(directory, dependencies, lock)
        # Among the packages, so that it finds jest, and jest neither transforms it nor shows it in stack traces.
        runner = directory / "node_modules" / ".jest-runner"
        runner.mkdir()
        for path in scripts:
            shutil.copyfile(path, runner / path.name)
        _defer_inline_snapshots(runner.parent / "jest-snapshot/build/InlineSnapshots.js")
        with needs.workbench() as trial:
            recording = trial.scratch / "code-cache.bin"
            if (done := _probe(trial, NodeKit(node, runner.parent, ()), RECORD_TO=str(recording))).status:
                raise RunStopped(f"The JavaScript toolchain does not work here: {one_line(done.output)}")
            shutil.copyfile(recording, runner / recording.name, follow_symlinks=False)

    key = (node, version, dependencies, [path.read_bytes() for path in (lock, *scripts, *_warm_up_files())])
    return NodeKit(node, cached("javascript", key, build) / "node_modules", tuple(dependencies))


def _defer_inline_snapshots(module: Path) -> None:
    """This module of jest 29 loads all of babel at every start, in case a snapshot is to be written into a test."""
    if module.exists():
        module.rename(module.with_stem("Deferred"))
        module.write_text(
            "exports.saveInlineSnapshots = (...all) => require('./Deferred').saveInlineSnapshots(...all);"
        )


def _dependencies(path: Path) -> dict[str, str]:
    package = npm.read_package(path) if path.exists() else npm.PackageJson()
    declared = package.dev_dependencies | package.dependencies
    if "jest" not in declared and (others := _OTHER_RUNNERS & declared.keys()):
        raise BadInput(
            f"{path} lists {min(others)}, not jest. For another runner, declare a toolchain: see docs/tasks.md."
        )
    wanted = sorted((_DEFAULT_PACKAGES | {"babel-jest": declared.get("jest", "^29.6.4")} | declared).items())
    return {name: versions for name, versions in wanted if not _PLAYS_NO_PART_IN_TESTS.search(name)}


def _is_configured(folder: Path, tool: str) -> bool:
    package = folder / "package.json"
    in_package = package.exists() and getattr(npm.read_package(package), tool) is not None
    return in_package or any(folder.glob(f"{tool}.config.*")) or any(folder.glob(f".{tool}rc*"))


def _add_defaults(work: Path) -> None:
    if not _is_configured(work, "babel"):
        (work / "babel.config.json").write_bytes(msgspec.json.encode({"presets": [_PRESET]}))
    if not (work / "package.json").exists():
        (work / "package.json").write_bytes(msgspec.json.encode({"scripts": {"test": "jest"}}))


def _warm_up_files() -> list[Path]:
    return sorted((npm.RUNNER / "warmup").iterdir())


def _access(kit: NodeKit) -> Access:
    # Some tests start `node` themselves, and some solutions depend on the time zone.
    env = {"PATH": f"{kit.node.parent}:/usr/bin:/bin", "TZ": "UTC"}
    return Access(env, [kit.modules, kit.node, *kit.node.parents[1].glob("lib")])


def _run(trial: Trial, kit: NodeKit, *arguments: str, **env: str) -> tuple[Completed, npm.JestCounts]:
    _add_defaults(trial.work)
    access, report = _access(kit), trial.scratch / _REPORT
    # The cache's copy, because Landlock's rules fail on the checkout where Docker Desktop mounts it.
    script = kit.modules / ".jest-runner" / _SCRIPT.name
    argv: list[str | Path] = ["sh", script, kit.modules, report, *arguments]
    done = trial.run(argv, env={**access.env, "NODE_ENV": "test", **env}, readable=access.readable)
    return done, npm.read_counts(trial.read(report))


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
    solution, tests = (
        [name for name in names if _SOURCE.search(name)] for names in (exercise.editable, exercise.tests)
    )
    if _has_default_babel(trial.work):
        (trial.work / JOB).write_bytes(
            msgspec.json.encode({"solution": solution, "tests": tests, "allTests": all_tests})
        )
        warm = Resident([kit.node, *_WARM, kit.modules / ".jest-runner/warm-babel.js"], _access(kit).readable)
        warm.compile(trial, [*solution, *tests])
    done, counts = _run(trial, kit, *["--all-tests"] * all_tests, *tests)
    if not (_STARTED in done.output or done.timed_out or done.exceeded):
        raise ExerciseError(f"jest did not start (status {done.status}): {one_line(done.output)}")
    return Report(output=done.output.replace(_STARTED, ""), **msgspec.structs.asdict(counts))


def _probe(trial: Trial, kit: NodeKit, **env: str) -> Completed:
    """Judge the warm-up exercise, whose outcome is known."""
    work = trial.scratch / "warmup"
    work.mkdir()
    for path in _warm_up_files():
        shutil.copyfile(path, work / path.name)
    done, counts = _run(replace(trial, work=work), kit, **env)
    works = counts.complete and (counts.passed, len(counts.failed_tests), counts.skipped) == (2, 4, 1)
    return replace(done, status=0 if works else 1)


def _equip(trial: Trial, kit: NodeKit) -> Access:
    _add_defaults(trial.work)
    (trial.work / "node_modules").symlink_to(kit.modules)
    quiet = {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    access = _access(kit)
    return Access({**access.env, **quiet}, [*access.readable, *installation(kit.node.parent)])  # which has npm and npx


_NOISE = [
    (r"(?m)^( *[✓✕] .*|(?:PASS|FAIL) .*) \([\d.]+ m?s\)$", r"\1"),
    (r"(?m)^(Snapshots: +0 total|Time: +[\d.]+ m?s.*|Ran all test suites\.)\n", ""),
    (r"(?m)^ +at .*node_modules/.*\n", ""),
    (r"(?m)^\(node:\d+\)", "(node)"),
]


def _clean(output: str) -> str:
    return substitute(_NOISE, output)


TOOLCHAIN = Toolchain(
    language="javascript",
    version=lambda: f"node {npm.node()[1]}",
    prepare=_prepare,
    test=_test,
    clean=_clean,
    probe=_probe,
    equip=_equip,
    dependencies=lambda kit: npm.versions(kit.modules, kit.packages),
)
