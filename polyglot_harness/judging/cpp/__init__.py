"""C++: g++ with CMake's flags, a prebuilt Catch main and a precompiled Catch header."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from polyglot_harness.exercises.exercise import write_files
from polyglot_harness.judging.cache import cached, require_program, run_tool
from polyglot_harness.judging.cpp import cmake
from polyglot_harness.judging.output import substitute
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_LISTENER = Path(__file__).with_name("catch_listener.hpp")
_FAST_LINKERS = (("-fuse-ld=mold", "-Wl,--no-fork,--no-threads"), ("-fuse-ld=gold",))
# Leaving these out lets exercises share what is prebuilt.
_NOT_FOR_CATCH = re.compile(r"-D(EXERCISM|BOOST)_")
_NOT_FOR_MAIN = re.compile(r"-[OW]|-DNDEBUG")

_COMMENT_OR_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"?|(//.*|/\*[\s\S]*?(?:\*/|\Z))')
_INCLUDE_GUARD = re.compile(
    r"\A\s*#\s*(?:ifndef\s+|if\s*!\s*defined[\s(]*)(\w+)[\s)]*#\s*define\s+\1[ \t]*$", re.MULTILINE
)
_FIRST_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
# The tests include the solution's header before Catch, but a precompiled header comes first.
# With one of the first kind in the solution's header, that order may decide a pass; with one of the second, a failure.
_AFFECTS_CATCH = re.compile(
    r"#(?![ \t]*(?:include\s*<|pragma\s+once|endif))|\bnamespace\s*\{|using\s+namespace\s+(?!std\b)"
)
_MUST_PRECEDE_CATCH = re.compile(r"\boperator\b|\bCatch\b|\btemplate\s*<\s*>|\bnamespace\s+std\s*\{")
_NOISE = ((r"(?m)^(?:In file included| {16}) from (?:<command-line>|\S*prelude\.hpp).*\n", ""), (r"<cpp-catch>/", ""))


@dataclass(frozen=True)
class CppKit:
    compiler: Path
    plan: cmake.CmakeBuild
    main: Path
    header: Path
    linker: tuple[str, ...]


def _installation() -> tuple[Path, str]:
    for program in ("cmake", "make"):
        require_program(program, f"apt install {program}")
    compiler = require_program("g++", "apt install g++")
    return _inspect(compiler)


@cache
def _inspect(compiler: Path) -> tuple[Path, str]:
    # ccache puts links to itself first on the PATH, and could not write its cache in the sandbox.
    if compiler.resolve().name == "ccache":
        compiler = Path(shutil.which("g++", path=os.defpath) or compiler)
    return compiler, run_tool([compiler, "--version"]).splitlines()[0]


@cache
def _linker(compiler: Path) -> tuple[str, ...]:
    for flags in _FAST_LINKERS:
        argv = [str(compiler), *flags, "-Wl,--version"]
        if subprocess.run(argv, env={"PATH": os.defpath}, capture_output=True).returncode == 0:
            return flags
    return ()


def _prepare(needs: Needs) -> CppKit:
    exercise = needs.exercise
    compiler, version = _installation()
    plan = cmake.configure(needs, compiler, version)
    catch = (exercise.path / plan.catch).read_bytes()
    key = (compiler, version, hashlib.sha256(catch).hexdigest())
    header_flags = [flag for flag in plan.test_flags if not _NOT_FOR_CATCH.match(flag)]
    main_flags = [flag for flag in header_flags if not _NOT_FOR_MAIN.match(flag)]

    main_source = read_text(exercise.path / plan.main) if plan.main else ""

    def prebuild(product: Path, *arguments: str | Path) -> None:
        with needs.workbench() as trial:
            exercise.copy_to(trial.work)
            argv = (compiler, *arguments, "-o", trial.scratch / "product")
            cmake.run_step(trial, compiler, *argv, readable=(product.parent,))
            shutil.copyfile(trial.product(trial.scratch / "product"), product)

    def build_header(directory: Path) -> None:
        (directory / "catch.hpp").write_bytes(catch)
        (directory / "prelude.hpp").write_text('#include "catch.hpp"\n')
        prebuild(directory / "prelude.hpp.gch", *header_flags, directory / "prelude.hpp")

    def build_main(directory: Path) -> None:
        main = ("-include", plan.main) if plan.main else ("-DCATCH_CONFIG_MAIN", "-include", plan.catch)
        prebuild(directory / "main.o", *main_flags, *main, "-c", "-xc++", shutil.copy(_LISTENER, directory))

    header = cached("cpp-catch", (key, header_flags), build_header)
    main = cached("cpp-main", (key, main_flags, main_source, _LISTENER.read_text()), build_main)
    return CppKit(compiler, plan, main / "main.o", header / "prelude.hpp", _linker(compiler))


def _run(trial: Trial, kit: CppKit, *argv: str | Path) -> Completed:
    readable = [kit.main.parent, kit.header.parent, *cmake.tools(kit.compiler).readable]
    return trial.run(argv, env={"CATCH_OUTCOMES": str(trial.scratch / "outcomes")}, readable=readable)


def _object(trial: Trial, source: str) -> Path:
    return trial.scratch / f"{source.replace('/', '-')}.o"


def _compile(trial: Trial, kit: CppKit, source: str, *flags: str | Path) -> Completed:
    # A new file is compiled like the first that the solver edits.
    like = [name for name in (source, *trial.needs.exercise.editable, *kit.plan.tests) if name in kit.plan.flags]
    own_flags = kit.plan.flags[like[0]]
    return _run(trial, kit, kit.compiler, *own_flags, "-pipe", *flags, "-c", source, "-o", _object(trial, source))


def _link(trial: Trial, kit: CppKit, sources: Iterable[str]) -> Completed:
    objects = [*(_object(trial, source) for source in sources), kit.main]
    return _run(trial, kit, kit.compiler, *kit.linker, *objects, *kit.plan.link_flags, "-o", trial.scratch / "tests")


def _probe(trial: Trial, kit: CppKit) -> Completed:
    write_files(trial.work, {"probe.cpp": 'TEST_CASE("probe") { REQUIRE(1 + 1 == 2); }\n'})
    if (done := _compile(trial, kit, "probe.cpp", "-include", kit.header)).status:
        return done
    return done if (done := _link(trial, kit, ("probe.cpp",))).status else _run(trial, kit, trial.scratch / "tests")


def _test(trial: Trial, kit: CppKit) -> Report:
    exercise = trial.needs.exercise
    names = sorted(str(path.relative_to(trial.work)) for path in trial.work.rglob("*"))
    created = [name for name in names if name.endswith(cmake.SOURCE_SUFFIXES) and not (exercise.path / name).exists()]
    sources, tests = [*kit.plan.flags, *created], kit.plan.tests
    for name in () if kit.plan.main else tests:  # main() is prebuilt, also where a test file asks for it
        write_files(trial.work, {name: cmake.DEFINES_MAIN.sub("", trial.read(trial.work / name))})
    built = {source: _compile(trial, kit, source) for source in sources if source not in tests}
    built |= {source: _compile_tests(trial, kit, source, built) for source in tests}
    output = ""
    # Like make, show nothing after the first file that fails.
    for source in sources:
        output += built[source].output
        if built[source].status:
            return Report(output=output, compiled=False)
    if (linked := _link(trial, kit, sources)).status:
        return Report(output=output + linked.output, compiled=False)
    output += _run(trial, kit, trial.scratch / "tests").output
    log = trial.read(trial.scratch / "outcomes")
    outcomes = re.findall(r"(?m)^(passed|failed)\t(.*?)\t(.*)", log)
    failed = tuple(name for outcome, _, name in outcomes if outcome == "failed")
    complete = log.endswith("ended\n") and set(kit.plan.expected) <= {place for _, place, _ in outcomes}
    passed = len(outcomes) - len(failed)
    return Report(output=output, passed=passed, failed=len(failed), failed_tests=failed, complete=complete)


def _equip(trial: Trial, kit: CppKit) -> Access:
    """The CMake file names the tests, so an empty test file stands in for each that an agent may not see."""
    exercise, plan = trial.needs.exercise, kit.plan
    cmake.add_default_project(exercise, trial.work)
    files = {plan.catch: read_text(exercise.path / plan.catch)}
    for name in (*plan.tests, *filter(None, [plan.main])):
        catch = plan.catch if Path(plan.catch).is_absolute() else os.path.relpath(plan.catch, Path(name).parent)
        main = "#define CATCH_CONFIG_MAIN" if name == (plan.main or plan.tests[0]) else "// Write your own tests here."
        files[name] = f'{main}\n#include "{catch}"\n'
    write_files(trial.work, {name: text for name, text in files.items() if not (trial.work / name).exists()})
    return cmake.tools(kit.compiler)


def _compile_tests(trial: Trial, kit: CppKit, source: str, built: dict[str, Completed]) -> Completed:
    """Use the precompiled header only where it cannot change the outcome."""
    exercise = trial.needs.exercise
    header = _first_include(trial, source)
    if header in exercise.editable:
        code = _code(trial, header)
        if not _AFFECTS_CATCH.search(_INCLUDE_GUARD.sub("", code)) and _stands_alone(trial, kit, header, built):
            done = _compile(trial, kit, source, "-include", kit.header)
            # The header compiles alone, so an error in it may come from Catch's macros or declarations.
            blamed = re.search(rf"(?m)^{re.escape(header)}:\d+:\d+: error", done.output)
            if not (done.status and (blamed or _MUST_PRECEDE_CATCH.search(code))):
                return done
            trial.withdraw(done)
    return _compile(trial, kit, source)


def _stands_alone(trial: Trial, kit: CppKit, header: str, built: dict[str, Completed]) -> bool:
    """Catch includes much of the standard library, which would hide an #include that the header lacks."""
    if any(not done.status and _first_include(trial, source) == header for source, done in built.items()):
        return True
    check = ("-fsyntax-only", "-include", header, "-xc++", os.devnull)
    done = _run(trial, kit, kit.compiler, *kit.plan.test_flags, *check)
    trial.withdraw(done)
    return not done.status


def _code(trial: Trial, name: str) -> str:
    return _COMMENT_OR_STRING.sub(lambda found: "" if found[1] else found[0], trial.read(trial.work / name))


def _first_include(trial: Trial, source: str) -> str:
    found = _FIRST_INCLUDE.match(_code(trial, source))
    return found[1] if found else ""


TOOLCHAIN = Toolchain(
    language="cpp",
    version=lambda: _installation()[1],
    prepare=_prepare,
    probe=_probe,
    test=_test,
    equip=_equip,
    equips_commands=False,
    clean=lambda text: substitute(_NOISE, text),
)
