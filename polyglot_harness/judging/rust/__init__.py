"""Rust: what `cargo test -- --include-ignored` does, less the steps that can find no test."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from polyglot_harness.errors import RunStopped
from polyglot_harness.exercises.exercise import write_files
from polyglot_harness.judging.cache import require_program, run_tool
from polyglot_harness.judging.output import substitute
from polyglot_harness.judging.rust import cargo
from polyglot_harness.judging.rust.cargo import RustKit
from polyglot_harness.judging.toolchain import Access, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_INSTALL = "rustup default stable (rustup is at https://rustup.rs)"
_OLDEST = (1, 74)  # the first whose cargo has --keep-going
# With --keep-going, the errors do not depend on the order of the builds. A macro may print lines that are not JSON.
_BUILD = """
    cargo build -q -j1 --keep-going --profile=test --message-format=json "$@" > ../printed; status=$?
    grep '^{"reason":.*}$' ../printed > ../messages; exit $status
"""
# One thread gives one order, and keeps a test run within its slot.
_TEST_OPTIONS = ("--include-ignored", "--test-threads=1")
_STARTED = re.compile(r"^running (\d+) tests?$", re.MULTILINE)
_RESULT = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored; \d+ measured; (\d+) filtered")
_OUTCOME = re.compile(r"(?m)^test (.+?)(?: \(line \d+\))?(?: - should panic| - compile.*)? \.\.\. (FAILED)?")
_DECLARED = re.compile(r"^\s*#\[test\](?:\s*#\[(?!cfg).*)*\s*fn (\w+)", re.MULTILINE)
# Both err towards a match, which only costs time.
_MAY_HAVE_UNIT_TESTS = re.compile(r"\b(?:test|bench)\b")
_MAY_HAVE_DOCTESTS = re.compile(r"```|~~~|/\*[*!]|\bdoc\b|^[ \t]*//[/!].*(?:    |\t)", re.MULTILINE)
_NOISE = (
    (r"; finished in \d+\.\d+s", ""),
    (r"(?m)^(thread '.*') \(\d+\)", r"\1"),
    (r"(?m)^all doctests ran in .*$", ""),
    (r"\b(rustc|rustdoctest)[A-Za-z0-9]{6}\b", r"\1"),
    (r"(?m)^error: doctest failed, to rerun.*", ""),
    (r"\.long-type-\d+", ".long-type"),
    (r"(?<![\w./+-])[\w./+-]*/lib/rustlib/src/rust/", ""),
)


@dataclass(frozen=True)
class _Target:
    kind: tuple[str, ...] = ()
    src_path: str = ""


@dataclass(frozen=True)
class _Diagnostic:
    level: str = ""
    rendered: str = ""


class _CargoMessage(msgspec.Struct):
    """A line of `cargo --message-format=json`."""

    target: _Target = _Target()
    message: _Diagnostic | None = None
    profile: dict[str, object] = {}
    manifest_path: str = ""
    executable: str | None = None


def _installation() -> tuple[Path, str]:
    require_program("cc", "apt install gcc")
    require_program("cargo", _INSTALL)
    return _inspect(require_program("rustc", _INSTALL))


@cache
def _inspect(rustc: Path) -> tuple[Path, str]:
    """The directory of the real programs, behind rustup's proxies, and their version."""
    tools = Path(run_tool([rustc, "--print", "sysroot"]).strip()) / "bin"
    for name in ("rustc", "rustdoc", "cargo"):
        if not (tools / name).exists():
            raise RunStopped(f"{name} is not in {tools}. Install it with: {_INSTALL}")
    version = run_tool([tools / "rustc", "--version"]).strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise RunStopped(f"Rust 1.74 or later is needed, not {version}. Install it with: {_INSTALL}")
    return tools, version


def _probe(trial: Trial, kit: RustKit) -> Completed:
    access = cargo.equip(trial, kit)
    manifest = '[package]\nname = "probe"\nversion = "0.1.0"\n'
    write_files(trial.scratch, {"probe/Cargo.toml": manifest, "probe/src/lib.rs": ""})
    return trial.run(
        ["sh", "-c", 'cd "$0" && cargo test', trial.scratch / "probe"], env=access.env, readable=access.readable
    )


def _test(trial: Trial, kit: RustKit) -> Report:
    names = [path.relative_to(trial.work) for path in trial.work.rglob("*.rs")]
    source = "\n".join(trial.read(trial.work / name) for name in names if name.parts[0] != "tests")
    plain = {name.parts[0] for name in names} == {"src", "tests"} and not _MAY_HAVE_UNIT_TESTS.search(source)
    access = cargo.equip(trial, kit)
    targets = ["--test=*"] if plain else ["--tests", "--examples"]
    built = trial.run(["sh", "-c", _BUILD, "sh", *targets, *kit.options], env=access.env, readable=access.readable)
    messages = msgspec.json.Decoder(_CargoMessage).decode_lines(trial.read(trial.work.parent / "messages"))
    # The library comes first, as it does in `cargo test`.
    messages.sort(key=lambda each: (each.target.kind == ("test",), each.target.src_path))
    said = _diagnostics(messages)
    if built.status:
        return Report(output=said if "error: aborting" in said else built.output, compiled=False)
    programs = [each for each in messages if each.executable and each.profile.get("test")]
    suites = [(Path(each.manifest_path).parent, [str(each.executable), *_TEST_OPTIONS]) for each in programs]
    if _MAY_HAVE_DOCTESTS.search(source) and any("lib" in each.target.kind for each in messages):
        suites.append((trial.work, ["cargo", "test", "--doc", *kit.options, "--", *_TEST_OPTIONS]))
    return _run_suites(trial, access, suites, said)


def _diagnostics(messages: list[_CargoMessage]) -> str:
    """As rustc prints them, for each source up to the first that has an error."""
    by_source: dict[str, dict[_Diagnostic, None]] = {}
    for each in messages:
        if each.message:
            by_source.setdefault(each.target.src_path, {})[each.message] = None
    text = ""
    for found in by_source.values():
        counts = Counter(diagnostic.level for diagnostic in found)
        errors, warnings = counts["error"], counts["warning"]
        totals = [f"aborting due to {errors} previous error{'s' * (errors > 1)}"] * bool(errors)
        totals += [f"{warnings} warning{'s' * (warnings > 1)} emitted"] * bool(warnings)
        text += "".join(diagnostic.rendered for diagnostic in found if diagnostic.level != "failure-note")
        text += f"{'error' if errors else 'warning'}: {'; '.join(totals)}\n\n"
        if errors:
            return text + "".join(diagnostic.rendered for diagnostic in found if diagnostic.level == "failure-note")
    return text


def _run_suites(trial: Trial, access: Access, suites: list[tuple[Path, list[str]]], output: str) -> Report:
    """Like cargo, stop after the first suite that fails."""
    passed = failed = 0
    complete = False
    ran: list[tuple[str, str]] = []
    for package, argv in suites:
        env = {**access.env, "CARGO_MANIFEST_DIR": str(package)}
        done = trial.run(["sh", "-c", 'cd "$0" && exec "$@"', package, *argv], env=env, readable=access.readable)
        text = done.output.rpartition("   Doc-tests ")[2].partition("\n")[2] if argv[0] == "cargo" else done.output
        output += "" if text.strip().startswith("running 0 tests") else f"{text.strip()}\n\n"
        ran += _OUTCOME.findall(done.output)
        results = [[int(count) for count in result] for result in _RESULT.findall(done.output)]
        passed += sum(result[0] for result in results)
        failed += sum(result[1] for result in results)
        # A test program is built from pristine files, so the count that it announces is the one to expect.
        announced = sum(int(count) for count in _STARTED.findall(done.output))
        accounted = bool(results) and announced == sum(sum(result[:3]) for result in results)
        complete = accounted and not any(result[3] for result in results)
        if done.status or failed or not complete:
            break
    complete &= failed > 0 or _unit_tests(trial) <= {name.rpartition("::")[2] for name, _ in ran}
    failed_tests = tuple(name for name, failure in ran if failure)
    return Report(output=output, passed=passed, failed=failed, failed_tests=failed_tests, complete=complete)


def _unit_tests(trial: Trial) -> set[str]:
    """Tests in a module of the library, which a solution could leave out by dropping its `mod` line."""
    exercise = trial.needs.exercise
    modules = [name for name in exercise.tests if name.startswith("src/") and name.endswith(".rs")]
    return {test for name in modules for test in _DECLARED.findall(read_text(exercise.path / name))}


TOOLCHAIN = Toolchain(
    language="rust",
    version=lambda: _installation()[1],
    prepare=lambda needs: cargo.prepare(needs, *_installation()),
    probe=_probe,
    test=_test,
    equip=cargo.equip,
    dependencies=cargo.versions,
    clean=lambda text: substitute(_NOISE, text),
)
