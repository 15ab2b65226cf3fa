"""Have cargo build an exercise's crates once, and learn from it how it would call rustc."""

import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import write_files
from polyglot_harness.judging.cache import cached, run_tool
from polyglot_harness.judging.toolchain import Needs
from polyglot_harness.userfiles import read_text

_PINS = Path(__file__).with_name("crates.txt")
# The user's own flags and wrappers must not reach the verdict.
_ENV = {"CARGO_ENCODED_RUSTFLAGS": "", "RUSTC_WRAPPER": "", "CARGO_TERM_COLOR": "never", "CARGO_TERM_QUIET": "false"}
_KEPT_SWITCH = re.compile(r"--(?:test$|edition=|allow=|warn=|deny=|forbid=)")
_KEPT_OPTIONS = ("--crate-name", "--crate-type", "--cfg", "--check-cfg", "--extern", "-L", "-C")
_DROPPED_CODEGEN = ("debuginfo=", "metadata=", "extra-filename=", "incremental=", "split-debuginfo=")


@dataclass(frozen=True)
class Unit:
    """One call of rustc, less its outputs and the exercise's own library."""

    source: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    crate: str
    env: dict[str, str]
    library: Unit
    tests: tuple[Unit, ...]  # in cargo's order: the library's own tests come first


@dataclass(frozen=True)
class _Dependency:
    source: str | None


@dataclass(frozen=True)
class _Target:
    name: str
    kind: list[str]
    src_path: str


@dataclass(frozen=True)
class _Package:
    name: str
    version: str
    dependencies: list[_Dependency]
    targets: list[_Target]


@dataclass(frozen=True)
class _Metadata:
    packages: list[_Package]


def manifest(needs: Needs) -> str:
    example = needs.exercise.path / ".meta" / "Cargo-example.toml"
    return read_text(example if needs.reference and example.exists() else needs.exercise.path / "Cargo.toml")


def prepare(needs: Needs, tools: Path, version: str) -> tuple[Path, Plan]:
    """The directory that holds the built crates, and the plan that uses them."""
    exercise, text = needs.exercise, manifest(needs)
    try:
        features = tomllib.loads(text).get("features")
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"The Cargo.toml of {exercise.id} is not valid TOML: {error}.") from None
    if not (exercise.path / "src" / "lib.rs").exists() or (exercise.path / "build.rs").exists():
        raise BadInput(f"{exercise.id} is not a plain library crate. Judge it with --test-command rust=COMMAND.")
    options = ["--all-features"] if needs.all_tests and features else []
    sources = sorted(
        path.relative_to(exercise.path).as_posix()
        for folder in ("src", "tests", "benches", "examples")
        for path in (exercise.path / folder).rglob("*.rs")
    )

    def build(directory: Path) -> None:
        # Empty sources are enough for cargo to build the crates and show its commands.
        write_files(directory, {"Cargo.toml": f"{text}\n[workspace]\n", **dict.fromkeys(sources, "fn main() {}")})
        (directory / "plan.json").write_bytes(msgspec.json.encode(_build(directory, tools, options)))

    directory = cached("rust", (version, tools, text, sources, options, _PINS.read_text()), build)
    return directory, msgspec.json.decode((directory / "plan.json").read_bytes(), type=Plan)


def _build(directory: Path, tools: Path, options: Sequence[str]) -> Plan:
    def cargo(*arguments: str, with_stderr: bool = False) -> str:
        env = {**_ENV, "RUSTC": str(tools / "rustc"), "CARGO_TARGET_DIR": str(directory / "target")}
        return run_tool([tools / "cargo", *arguments], cwd=directory, env=env, with_stderr=with_stderr)

    package = msgspec.json.decode(cargo("metadata", "--no-deps", "--format-version=1"), type=_Metadata).packages[0]
    if registry := next((entry.source for entry in package.dependencies if entry.source), None):
        (directory / "Cargo.lock").write_text("version = 3\n" + "".join(_locked(registry)))
        cargo("vendor", "--quiet", "--respect-source-config")  # for a --test-command, which has no network
    cargo("test", "--no-run", "--quiet", *options)
    cargo("clean", "--package", package.name)
    log = cargo("test", "--no-run", "--verbose", *options, with_stderr=True)
    cargo("clean", "--package", package.name)

    crate = next(target.name for target in package.targets if "lib" in target.kind).replace("-", "_")
    units = [_unit(shlex.split(line), crate) for line in re.findall(r"(?m)^ +Running `(.* --crate-name .*)`$", log)]
    tests = [unit for unit in units if "--test" in unit.flags]
    return Plan(
        crate=crate,
        env={"CARGO_PKG_NAME": package.name, "CARGO_PKG_VERSION": package.version},
        library=next(unit for unit in units if unit.source == "src/lib.rs" and unit not in tests),
        tests=tuple(sorted(tests, key=lambda unit: unit.source)),
    )


def _locked(registry: str) -> Iterator[str]:
    """Entries for a lock file. Cargo keeps those that fit the manifest, and drops the rest."""
    for line in _PINS.read_text().splitlines():
        if not line.startswith("#"):
            name, version, checksum = line.split()
            yield f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
            yield f'source = "{registry}"\nchecksum = "{checksum}"\n'


def _unit(argv: list[str], crate: str) -> Unit:
    flags = [word for word in argv if _KEPT_SWITCH.match(word)]
    for option, value in pairwise(argv):
        if option in _KEPT_OPTIONS and not value.startswith((*_DROPPED_CODEGEN, f"{crate}=")):
            flags += [option, value]
    return Unit(next(word for word in argv if word.endswith(".rs")), tuple(flags))


def lend_crates(directory: Path, scratch: Path, work: Path) -> None:
    """Let cargo, run in `work`, find the exercise's crates without a network."""
    if (directory / "vendor").exists():
        shutil.copyfile(directory / "Cargo.lock", work / "Cargo.lock")
        vendor = msgspec.json.encode(str(directory / "vendor")).decode()
        config = f'[source.crates-io]\nreplace-with = "vendor"\n[source.vendor]\ndirectory = {vendor}\n'
        write_files(scratch, {".cargo/config.toml": config})
