"""Rust: what `cargo test -- --include-ignored` does, by calling rustc with cargo's flags."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from polyglot_harness.errors import RunStopped
from polyglot_harness.judging.cache import require_program, run_tool
from polyglot_harness.judging.output import substitute
from polyglot_harness.judging.rust import cargo
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed

_INSTALL = "rustup default stable (rustup is at https://rustup.rs)"
# One thread gives one order, and keeps a test run within its slot.
_TEST_OPTIONS = ("--include-ignored", "--test-threads=1")
_STARTED = re.compile(r"^running (\d+) tests?$", re.MULTILINE)
_RESULT = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored; \d+ measured; (\d+) filtered")
# Both err towards a match, which only costs time.
_MAY_HAVE_UNIT_TESTS = re.compile(r"\b(?:test|bench)\b")
_MAY_HAVE_DOCTESTS = re.compile(r"```|~~~|/\*[*!]|\bdoc\b|^[ \t]*//[/!].*(?:    |\t)", re.MULTILINE)
_NOISE = (
    (r"; finished in \d+\.\d+s", ""),
    (r"(?m)^(thread '.*') \(\d+\)", r"\1"),
    (r"(?m)^all doctests ran in .*$", ""),
    (r"\b(rustc|rustdoctest)[A-Za-z0-9]{6}\b", r"\1"),
    (r"\.long-type-\d+", ".long-type"),
    (r"(?<![\w./+-])[\w./+-]*/lib/rustlib/src/rust/", ""),
)


@dataclass(frozen=True)
class Kit:
    tools: Path
    crates: Path
    plan: cargo.Plan

    @property
    def access(self) -> Access:
        # Some tests call cargo.
        env = {**self.plan.env, "PATH": f"{self.tools}{os.pathsep}{os.defpath}", "CARGO_NET_OFFLINE": "true"}
        return Access(env, [self.tools, self.tools.parent / "lib", self.crates])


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
    return tools, run_tool([tools / "rustc", "--version"]).strip()


def _prepare(needs: Needs) -> Kit:
    tools, version = _installation()
    return Kit(tools, *cargo.prepare(needs, tools, version))


def _run(trial: Trial, kit: Kit, *argv: str | Path) -> Completed:
    env = {**kit.access.env, "CARGO_MANIFEST_DIR": str(trial.work)}
    return trial.run(argv, env=env, readable=kit.access.readable)


def _rustc(trial: Trial, kit: Kit, unit: cargo.Unit, output: Path, *flags: str) -> Completed:
    return _run(trial, kit, kit.tools / "rustc", unit.source, *unit.flags, *flags, "-Ccodegen-units=1", "-o", output)


def _probe(trial: Trial, kit: Kit) -> Completed:
    (trial.work / "src" / "lib.rs").write_text("")
    done = _rustc(trial, kit, cargo.Unit("src/lib.rs", (*kit.plan.library.flags, "--test")), trial.scratch / "probe")
    # A test that expects cargo to refuse some code would pass with a cargo that cannot start.
    return done if done.status else _run(trial, kit, "sh", "-c", "cargo --version && rustdoc --version")


def _test(trial: Trial, kit: Kit) -> Report:
    plan = kit.plan
    source = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in trial.work.glob("src/**/*.rs"))
    library = trial.scratch / f"lib{plan.crate}.rlib"
    link = ("--extern", f"{plan.crate}={library}")
    units = [unit for unit in plan.tests if unit.source != plan.library.source or _MAY_HAVE_UNIT_TESTS.search(source)]
    programs = {unit: trial.scratch / f"test-{number}" for number, unit in enumerate(units)}
    for unit, product in {plan.library: library, **programs}.items():
        if _rustc(trial, kit, unit, product, *(() if unit.source == plan.library.source else link)).status:
            return Report(output=_transcript(trial), compiled=False)

    suites: list[list[str | Path]] = [[program, *_TEST_OPTIONS] for program in programs.values()]
    if _MAY_HAVE_DOCTESTS.search(source):
        options = [f"--test-args={option}" for option in _TEST_OPTIONS]
        suites.append([kit.tools / "rustdoc", "--test", plan.library.source, *_doc_flags(plan), *link, *options])
    return _run_suites(trial, kit, suites)


def _doc_flags(plan: cargo.Plan) -> Iterator[str]:
    flags = (plan.tests[0] if plan.tests else plan.library).flags  # a test's flags name the dev-dependencies too
    yield from (f"--crate-name={plan.crate}", *(flag for flag in flags if flag.startswith("--edition")))
    for option, value in pairwise(flags):
        if option in ("--cfg", "--extern", "-L"):
            yield from (option, value)


def _run_suites(trial: Trial, kit: Kit, suites: list[list[str | Path]]) -> Report:
    """Like cargo, stop after the first suite that fails."""
    passed = failed = 0
    complete = True
    for argv in suites:
        done = _run(trial, kit, *argv)
        results = [[int(count) for count in result] for result in _RESULT.findall(done.output)]
        passed += sum(result[0] for result in results)
        failed += sum(result[1] for result in results)
        # A test program is built from pristine files, so the count that it announces is the one to expect.
        announced = sum(int(count) for count in _STARTED.findall(done.output))
        accounted = bool(results) and announced == sum(sum(result[:3]) for result in results)
        complete = accounted and not any(result[3] for result in results)
        if done.status or failed or not complete:
            break
    return Report(output=_transcript(trial), passed=passed, failed=failed, complete=complete)


def _transcript(trial: Trial) -> str:
    # The library may be compiled twice, with the same warnings.
    outputs = dict.fromkeys(done.output.strip() for done in trial.commands)
    return "\n\n".join(text for text in outputs if text and not text.startswith("running 0 tests"))


def _equip(trial: Trial, kit: Kit) -> Access:
    (trial.work / "Cargo.toml").write_text(cargo.manifest(trial.needs), encoding="utf-8")
    cargo.lend_crates(kit.crates, trial.scratch, trial.work)
    return Access({**kit.access.env, "PATH": str(kit.tools)}, kit.access.readable)


TOOLCHAIN = Toolchain(
    language="rust",
    version=lambda: _installation()[1],
    prepare=_prepare,
    probe=_probe,
    test=_test,
    equip=_equip,
    clean=lambda text: substitute(_NOISE, text),
)
