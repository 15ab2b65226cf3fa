"""Fetch and build an exercise's crates once, and lend them to cargo."""

import os
import shutil
import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.judging.cache import UnmetDependency, blaming, cached, run_tool
from polyglot_harness.judging.output import one_line
from polyglot_harness.judging.toolchain import Access, Needs, Trial
from polyglot_harness.userfiles import read_text

_PINS = Path(__file__).with_name("crates.txt")
# None of these changes a verdict, and each saves time. They come before the exercise's own profile.
_CONFIG = '[build]\ntarget-dir = "target"\nincremental = false\n[profile.dev]\ndebug = false\ncodegen-units = 1\n'


@dataclass(frozen=True)
class RustKit:
    tools: Path
    manifest: str
    options: tuple[str, ...]
    crates: Path  # made from the manifests and empty sources alone, so an agent may read it


def prepare(needs: Needs, tools: Path, version: str) -> RustKit:
    exercise = needs.exercise
    own = [exercise.path / ".meta" / "Cargo-example.toml"] * needs.reference + [exercise.path / "Cargo.toml"]
    default = f'[package]\nname = "{exercise.name.replace(" ", "-")}"\nversion = "0.1.0"\nedition = "2021"\n'
    manifest = next((read_text(path) for path in own if path.exists()), default)
    try:
        options = ("--all-features",) if tomllib.loads(manifest).get("features") and needs.all_tests else ()
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"The Cargo.toml of {exercise.id} is not valid TOML: {error}.") from None
    key = (version, tools, _skeleton(exercise, manifest), options, _PINS.read_text(), _CONFIG)
    crates = cached("rust", key, lambda path: _build(needs, RustKit(tools, manifest, options, path)))
    return RustKit(tools, manifest, options, crates)


def _skeleton(exercise: Exercise, manifest: str) -> dict[str, str]:
    """The exercise with empty sources, which are enough for cargo to build its dependencies."""
    names = exercise.file_names()
    files = {name: "fn main() {}" for name in names if name.endswith(".rs")}
    files |= {name: read_text(exercise.path / name) for name in names if name.endswith(("Cargo.toml", "Cargo.lock"))}
    return {**files, "Cargo.toml": manifest if "workspace" in tomllib.loads(manifest) else f"{manifest}\n[workspace]\n"}


def _build(needs: Needs, kit: RustKit) -> None:
    skeleton, exercise_id = _skeleton(needs.exercise, kit.manifest), needs.exercise.id
    with TemporaryDirectory() as temporary, blaming(f"The Cargo.toml of {exercise_id} does not work."):
        write_files(Path(temporary), skeleton)
        own_packages = _fetch(Path(temporary), kit)
    if not (kit.crates / "vendor").exists():
        return
    with needs.workbench() as trial:  # a crate's build script and macros are somebody's code
        write_files(trial.work, skeleton)
        access = equip(trial, kit)
        run = partial(trial.run, env=access.env, readable=access.readable)
        if (done := run(["cargo", "test", "-q", "--no-run", *kit.options])).status:
            raise UnmetDependency(f"The crates of {exercise_id} do not build: {one_line(done.output)}")
        run(["cargo", "clean", *(f"--package={name}" for name in own_packages)])
        shutil.copytree(trial.product(trial.scratch / "target"), kit.crates / "target", symlinks=True)


def _fetch(project: Path, kit: RustKit) -> list[str]:
    """Download the crates, which runs none of their code. Return the names of the exercise's own packages."""
    env = {"RUSTC": str(kit.tools / "rustc"), "CARGO_TERM_COLOR": "never", "CARGO_TERM_QUIET": "false"}
    metadata = run_tool([kit.tools / "cargo", "metadata", "--no-deps", "--format-version=1"], project, env)
    packages, lock = msgspec.json.decode(metadata)["packages"], project / "Cargo.lock"
    if sources := [entry["source"] for package in packages for entry in package["dependencies"] if entry["source"]]:
        if not lock.exists():
            registries = [source for source in sources if source.startswith("registry+")]
            lock.write_text("version = 3\n" + "".join(map(_locked, registries[:1])))
        config = run_tool(
            [kit.tools / "cargo", "vendor", "--respect-source-config", kit.crates / "vendor"], project, env
        )
        write_files(kit.crates, {"config.toml": config, lock.name: read_text(lock)})
    return [package["name"] for package in packages]


def _locked(registry: str) -> str:
    """Entries for a lock file. Cargo keeps those that fit the manifest, and drops the rest."""
    pins = (line.split() for line in _PINS.read_text().splitlines() if not line.startswith("#"))
    entry = '[[package]]\nname = "{}"\nversion = "{}"\nchecksum = "{}"\nsource = "{}"\n'
    return "".join(entry.format(*pin, registry) for pin in pins)


def versions(kit: RustKit) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for lock in kit.crates.glob("Cargo.lock"):
        for package in tomllib.loads(read_text(lock))["package"]:
            if "source" in package:
                found.setdefault(package["name"], []).append(package["version"])
    return {name: ", ".join(numbers) for name, numbers in found.items()}


def equip(trial: Trial, kit: RustKit) -> Access:
    """Let cargo, run in the trial's folder, find the crates already built and need no network."""
    vendored = "".join(map(read_text, kit.crates.glob("config.toml")))
    write_files(trial.scratch, {".cargo/config.toml": _CONFIG + vendored})
    locks = {lock.name: read_text(lock) for lock in kit.crates.glob("Cargo.lock")}
    write_files(trial.work, {"Cargo.toml": kit.manifest, **locks})
    for built in kit.crates.glob("target"):
        shutil.copytree(built, trial.scratch / "target", symlinks=True)
    env = {"PATH": f"{kit.tools}{os.pathsep}{os.defpath}", "CARGO_NET_OFFLINE": "true"}
    return Access(env, [kit.tools, kit.tools.parent / "lib", kit.crates])
