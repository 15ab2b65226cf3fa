"""Rust: what `cargo test -- --include-ignored` does, less the steps that can find no test."""

import os
import re
import shutil
import tomllib
from collections import Counter
from operator import itemgetter
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.cache import cached, check_version, fetching, find_program, installed, place_of, run_tool
from polyglot_harness.judging.output import Report, Test, one_line
from polyglot_harness.judging.toolchain import Needs, Toolchain, Trial, UnmetDependency
from polyglot_harness.records import Files
from polyglot_harness.sandbox import Access
from polyglot_harness.userfiles import read_text

_INSTALL = "rustup default stable (rustup is at https://rustup.rs)"
_PINS = Path(__file__).with_name("crates.txt")
# None of these changes a verdict, and each saves time. They come before the exercise's own profile.
_CONFIG = '[build]\ntarget-dir = "target"\nincremental = false\n[profile.dev]\ndebug = false\ncodegen-units = 1\n'
# With --keep-going, the errors do not depend on the order of the builds. A macro may print lines that are not JSON.
_BUILD = """
    cargo build -q -j1 --keep-going --profile=test --message-format=json "$@" > ../printed; status=$?
    grep '^{"reason":.*}$' ../printed > ../messages; exit $status
"""
# One thread gives one order, and keeps a test run within its slot.
_RUN = 'cd "$0" && exec "$@" --include-ignored --test-threads=1'
_STARTED = re.compile(r"^running (\d+) tests?$", re.MULTILINE)
_RESULT = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored; \d+ measured; (\d+) filtered")
_OUTCOME = re.compile(r"(?m)^test (.+?)(?: \(line \d+\))?(?: - should panic| - compile.*)? \.\.\. (FAILED)?")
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


@installed("rustc", _INSTALL)
def _installation(rustc: Path) -> tuple[Path, str]:
    """The directory of the real programs, behind rustup's proxies, and their version."""
    find_program("cc", "apt install gcc")
    tools = Path(run_tool([rustc, "--print", "sysroot"]).strip()) / "bin"
    if missing := [name for name in ("rustc", "rustdoc", "cargo") if not (tools / name).exists()]:
        raise RunStopped(f"{missing[0]} is not in {tools}. Install it with: {_INSTALL}")
    version = run_tool([tools / "rustc", "--version"]).strip()
    check_version("Rust", version, "1.74", _INSTALL)  # the first whose cargo has --keep-going
    return tools, version


class Rust(Toolchain):
    noise = _NOISE
    version = staticmethod(lambda _: _installation()[1])

    def prepare(self, needs: Needs) -> None:
        exercise, (self.tools, version) = needs.exercise, _installation()
        own = [*[".meta/Cargo-example.toml"] * needs.reference, "Cargo.toml"]
        default = f'[package]\nname = "{exercise.name.replace(" ", "-")}"\nversion = "0.1.0"\nedition = "2021"\n'
        self.manifest = manifest = next((exercise.text(name) for name in own if exercise.has(name)), default)
        try:
            tables = tomllib.loads(manifest)
        except tomllib.TOMLDecodeError as error:
            raise BadInput(f"The Cargo.toml of {exercise.id} is not valid TOML: {error}.") from None
        self.options = ("--all-features",) if tables.get("features") and needs.all_tests else ()
        # Empty sources are enough for cargo to build the dependencies, so an agent may read all that it makes.
        skeleton = {name: "fn main() {}" for name in exercise.file_names() if name.endswith(".rs")}
        skeleton |= {n: exercise.text(n) for n in exercise.file_names() if n.endswith(("Cargo.toml", "Cargo.lock"))}
        skeleton["Cargo.toml"] = manifest if "workspace" in tables else f"{manifest}\n[workspace]\n"
        key = (version, self.tools, skeleton, self.options, _PINS.read_text(), _CONFIG)
        self.crates = place_of("rust", key)
        cached("rust", key, lambda _: self._build(needs, skeleton))
        locked = [each for lock in self.crates.glob("*.lock") for each in tomllib.loads(read_text(lock))["package"]]
        names = sorted({each["name"] for each in locked if "source" in each})
        self.dependencies = {n: ", ".join(each["version"] for each in locked if each["name"] == n) for n in names}

    def _build(self, needs: Needs, skeleton: Files) -> None:
        with needs.trial() as trial:  # a crate's build script and macros are somebody's code
            write_files(trial.work, skeleton)
            with fetching(f"The Cargo.toml of {needs.exercise.id} does not work."):
                own_packages = self._fetch(trial.work)
            if (self.crates / "vendor").exists():
                access = self.equip(trial)
                if (done := trial.run(["cargo", "test", "-q", "--no-run", *self.options], access)).status:
                    raise UnmetDependency(f"The crates of {needs.exercise.id} do not build: {one_line(done.output)}")
                trial.run(["cargo", "clean", *(f"--package={name}" for name in own_packages)], access)
                trial.keep(trial.scratch / "target", self.crates / "target")

    def _fetch(self, project: Path) -> list[str]:
        """Download the crates, which runs none of their code. Return the names of the exercise's own packages."""
        env = {"RUSTC": str(self.tools / "rustc"), "CARGO_TERM_COLOR": "never", "CARGO_TERM_QUIET": "false"}
        cargo, lock = self.tools / "cargo", project / "Cargo.lock"
        found = msgspec.json.decode(run_tool([cargo, "metadata", "--no-deps", "--format-version=1"], project, env))
        if sources := [each["source"] for own in found["packages"] for each in own["dependencies"] if each["source"]]:
            if not lock.exists():  # cargo keeps the entries that fit the manifest, and drops the rest
                registry = next((source for source in sources if source.startswith("registry+")), None)
                pins = [line.split() for line in _PINS.read_text().splitlines() if registry and line[:1] != "#"]
                entry = '[[package]]\nname = "{}"\nversion = "{}"\nchecksum = "{}"\nsource = "{}"\n'
                lock.write_text("version = 3\n" + "".join(entry.format(*pin, registry) for pin in pins))
            config = run_tool([cargo, "vendor", "--respect-source-config", self.crates / "vendor"], project, env)
            write_files(self.crates, {"config.toml": config, lock.name: read_text(lock)})
        return [package["name"] for package in found["packages"]]

    def equip(self, trial: Trial) -> Access:
        """Let cargo, run in the trial's folder, find the crates already built and need no network."""
        vendored = "".join(map(read_text, self.crates.glob("config.toml")))
        write_files(trial.scratch, {".cargo/config.toml": _CONFIG + vendored})
        locks = {lock.name: read_text(lock) for lock in self.crates.glob("Cargo.lock")}
        write_files(trial.work, {"Cargo.toml": self.manifest, **locks})
        for built in self.crates.glob("target"):
            shutil.copytree(built, trial.scratch / "target", symlinks=True)
        env = {"PATH": f"{self.tools}{os.pathsep}{os.defpath}", "CARGO_NET_OFFLINE": "true"}
        return Access(env, [self.tools, self.tools.parent / "lib", self.crates])

    def test(self, trial: Trial) -> Report:
        names = [path.relative_to(trial.work) for path in trial.work.rglob("*.rs")]
        source = "\n".join(trial.read(trial.work / name) for name in names if name.parts[0] != "tests")
        plain = {name.parts[0] for name in names} == {"src", "tests"} and not _MAY_HAVE_UNIT_TESTS.search(source)
        access, targets = self.equip(trial), ["--test=*"] if plain else ["--tests", "--examples"]
        built = trial.run(["sh", "-c", _BUILD, "sh", *targets, *self.options], access)
        lines = msgspec.json.Decoder().decode_lines(trial.read(trial.work.parent / "messages"))
        # The library comes first, as it does in `cargo test`.
        messages = [each for each in lines if "target" in each]
        messages.sort(key=lambda each: (each["target"]["kind"] == ["test"], each["target"]["src_path"]))
        said = _diagnostics([(each["target"]["src_path"], each["message"]) for each in messages if "message" in each])
        if built.status:
            return Report(said if "error: aborting" in said else built.output, built=False)
        programs = [each for each in messages if each.get("executable") and each["profile"]["test"]]
        suites = [(Path(m["manifest_path"]).parent, [m["executable"]], m["target"]["kind"]) for m in programs]
        if _MAY_HAVE_DOCTESTS.search(source) and any("lib" in each["target"]["kind"] for each in messages):
            suites.append((trial.work, ["cargo", "test", "--doc", *self.options, "--"], ["doc"]))
        return _run_suites(trial, access, suites, said)


def _diagnostics(messages: list[tuple[str, dict[str, str]]]) -> str:
    """As rustc prints them, for each source up to the first that has an error."""
    text = ""
    for source in dict.fromkeys(source for source, _ in messages):
        levels = {each["rendered"]: each["level"] for other, each in messages if other == source}
        errors, warnings = itemgetter("error", "warning")(Counter(levels.values()))
        totals = [f"aborting due to {errors} previous error{'s' * (errors > 1)}"] * bool(errors)
        totals += [f"{warnings} warning{'s' * (warnings > 1)} emitted"] * bool(warnings)
        text += "".join(each for each in levels if levels[each] != "failure-note")
        text += f"{'error' if errors else 'warning'}: {'; '.join(totals)}\n\n"
        if errors:
            return text + "".join(each for each in levels if levels[each] == "failure-note")
    return text


def _run_suites(trial: Trial, access: Access, suites: list[tuple[Path, list[str], list[str]]], output: str) -> Report:
    """Like cargo, stop after the first suite that fails. So that this accounts for the others, all are one group."""
    tests, whole = [], False
    # Of the library's tests and doctests, only those in a test file are the exercise's own.
    files = [re.fullmatch(r"src/(.+?)(?:/mod)?\.rs", name) for name in trial.needs.exercise.tests]
    modules = tuple(f"{found[1].replace('/', '::')}::" for found in files if found)
    for package, argv, kind in suites:
        done = trial.run(["sh", "-c", _RUN, package, *argv], access, CARGO_MANIFEST_DIR=str(package))
        text = done.output.rpartition("   Doc-tests ")[2].partition("\n")[2] if kind == ["doc"] else done.output
        output += "" if text.strip().startswith("running 0 tests") else f"{text.strip()}\n\n"
        ran, results = _OUTCOME.findall(done.output), [list(map(int, each)) for each in _RESULT.findall(done.output)]
        # A solution's own printing can hide a test's line, so passes are counted from the totals.
        passed = sum(result[0] for result in results)
        theirs = passed if kind == ["test"] else sum(name.startswith(modules) for name, _ in ran)
        tests += [Test("", "passed", "all" if number < theirs else None) for number in range(min(passed, 10**6))]
        tests += [Test(name, "failed", "all") for name, failure in ran if failure]
        accounted = sum(map(int, _STARTED.findall(done.output))) == sum(sum(result[:3]) for result in results)
        whole = bool(results) and accounted and not any(result[3] for result in results)
        if any(result[1] for result in results) and not any(failure for _, failure in ran):
            tests.append(Test("", "failed", "all"))
        if done.status or not whole:
            break
    return Report(output, tests, whole=whole)
