"""C++: g++ with CMake's flags, a prebuilt Catch main and a precompiled Catch header."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import put, write_files
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.output import one_line
from polyglot_harness.judging.programs import require_program, run_tool
from polyglot_harness.judging.reports import Report, Test
from polyglot_harness.judging.toolchain import Access, Needs, Toolchain, Trial
from polyglot_harness.sandbox import Completed, installation

_SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx")
_DEFINES_MAIN = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+CATCH_CONFIG_MAIN\b.*")
_LIBRARIES = "apt install catch2 libboost-date-time-dev libtbb-dev"
_OPTIONS = ("-GUnix Makefiles", "-DEXERCISM_RUN_ALL_TESTS=1", "-DCMAKE_EXPORT_COMPILE_COMMANDS=1")
_DEFAULT_PROJECT = """cmake_minimum_required(VERSION 3.10)
project(task CXX)
set(CMAKE_CXX_STANDARD 17)
include_directories(. include src)
add_executable(run_tests {sources})
"""
_HAS_TESTS = re.compile(r"TEST_CASE|SCENARIO")
_LISTENER = Path(__file__).with_name("catch_listener.hpp")
_FAST_LINKERS = (("-fuse-ld=mold", "-Wl,--no-fork,--no-threads"), ("-fuse-ld=gold",))
# Leaving these out lets exercises share what is prebuilt.
_NOT_FOR_CATCH = re.compile(r"-D(EXERCISM|BOOST)_")
_NOT_FOR_MAIN = re.compile(r"-[OW]|-DNDEBUG")

_COMMENT_OR_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"?|(//.*|/\*[\s\S]*?(?:\*/|\Z))')
_INCLUDE_GUARD = re.compile(r"(?m)\A\s*#\s*(?:ifndef\s+|if\s*!\s*defined[\s(]*)(\w+)[\s)]*#\s*define\s+\1[ \t]*$")
_FIRST_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
# The tests include the solution's header before Catch, but a precompiled header comes first.
# With one of the first kind in the solution's header, that order may decide a pass; with one of the second, a failure.
_AFFECTS_CATCH = re.compile(
    r"#(?![ \t]*(?:include\s*<|pragma\s+once|endif))|\bnamespace\s*\{|using\s+namespace\s+(?!std\b)"
)
_MUST_PRECEDE_CATCH = re.compile(r"\boperator\b|\bCatch\b|\btemplate\s*<\s*>|\bnamespace\s+std\s*\{")
_NOISE = ((r"(?m)^(?:In file included| {16}) from (?:<command-line>|\S*prelude\.hpp).*\n", ""), (r"<cpp-catch>/", ""))


@dataclass(frozen=True)
class CmakeBuild:
    """Paths are relative to the exercise, or absolute for the system's files."""

    flags: dict[str, tuple[str, ...]]  # by source, in the order of the build, less `main`
    tests: tuple[str, ...]
    main: str | None  # the source that holds nothing but Catch's main(), and takes most of the time
    catch: str
    link_flags: tuple[str, ...]

    @property
    def test_flags(self) -> tuple[str, ...]:
        return self.flags[self.tests[0]]


def _tools(compiler: Path) -> Access:
    programs = [compiler, *(Path(shutil.which(name) or name) for name in ("cmake", "make"))]
    folders = [folder for program in programs for folder in (program.parent, program.resolve().parent)]
    folders = [folder for folder in dict.fromkeys(folders) if folder not in (Path("/usr/bin"), Path("/bin"))]
    prefixes = {compiler.resolve().parents[1]} - {Path("/usr")}
    readable = [*prefixes, *(path for folder in folders for path in installation(folder))]
    return Access({"PATH": os.pathsep.join([*map(str, folders), "/usr/bin", "/bin"])}, readable)


def _run_step(trial: Trial, compiler: Path, *argv: str | Path, readable: tuple[Path, ...] = ()) -> str:
    """A step of preparation. It is sandboxed, because a CMake file can run any program, and so can its flags."""
    access = _tools(compiler)
    done = trial.run(argv, Access(access.env, [*access.readable, *readable]))
    if done.status:
        said = one_line(done.output[max(done.output.find("CMake Error"), 0) :].replace(f"{trial.work}/", ""))
        advice = f" A library may be missing: {_LIBRARIES}" if re.search("No such file|Could NOT find", said) else ""
        raise BadInput(f"{trial.needs.exercise.id} cannot be built: {said}{advice}")
    return done.output


def _add_default_project(exercise: Exercise, work: Path) -> None:
    if not exercise.has("CMakeLists.txt"):
        sources = " ".join(f'"{name}"' for name in exercise.file_names() if name.endswith(_SOURCE_SUFFIXES))
        write_files(work, {"CMakeLists.txt": _DEFAULT_PROJECT.format(sources=sources)})


def _configure(needs: Needs, compiler: Path, version: str) -> CmakeBuild:
    """Have CMake configure the exercise once, and learn from it how it would call the compiler."""
    exercise = needs.exercise
    # A newly installed library changes what CMake finds.
    installed = [path.stat().st_mtime for path in map(Path, ("/usr/include", "/usr/local/include")) if path.exists()]

    def build(directory: Path) -> None:
        with needs.trial() as trial:
            put(exercise, trial.work)
            _add_default_project(exercise, trial.work)
            (directory / "build.json").write_bytes(msgspec.json.encode(_read_cmake(trial, compiler)))

    directory = cached("cpp-cmake", (compiler, version, installed, exercise.name, exercise.digest()), build)
    return msgspec.json.decode((directory / "build.json").read_bytes(), type=CmakeBuild)


def _read_cmake(trial: Trial, compiler: Path) -> CmakeBuild:
    exercise, work, build = trial.needs.exercise, trial.work, trial.scratch / "build"
    _run_step(trial, compiler, "cmake", "-S", work, "-B", build, f"-DCMAKE_CXX_COMPILER={compiler}", *_OPTIONS)
    compilations = msgspec.json.decode(trial.read(build / "compile_commands.json") or "[]")
    flags = {entry["file"].removeprefix(f"{work}/"): tuple(_flags(entry["command"], work)) for entry in compilations}
    texts = {name: trial.read(work / name) for name in flags}
    main = next((n for n, text in texts.items() if _DEFINES_MAIN.search(text) and not _HAS_TESTS.search(text)), None)
    tests = tuple(name for name in flags if name in exercise.tests and name != main)
    links = [text for text in map(trial.read, build.glob("**/CMakeFiles/*.dir/link.txt")) if " -o " in text]
    included = _run_step(trial, compiler, compiler, *flags[tests[0]], "-w", "-M", *tests) if tests else ""
    if len(links) != 1 or not (catch := re.search(r"(?:\S|(?<=\\) )*\bcatch\.hpp", included)):
        raise BadInput(f"{exercise.id} is not one program with Catch 2. Judge it with --test-command cpp=COMMAND.")
    return CmakeBuild(
        flags={name: flags[name] for name in flags if name != main},
        tests=tests,
        main=main,
        catch=catch[0].replace("\\ ", " "),
        # The project's own libraries are left out: their sources are among the others.
        link_flags=tuple(word for word in _flags(links[0], work) if not re.fullmatch(r"[^/].*\.a", word)),
    )


def _flags(command: str, work: Path) -> Iterator[str]:
    """A command less its program, inputs and outputs, and less -g, which changes no verdict and slows it by a fifth."""
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif word != "-g" and not word.endswith(".o") and "--dependency-file" not in word:
            yield word.replace(str(work), ".")


@dataclass(frozen=True)
class CppKit:
    compiler: Path
    plan: CmakeBuild
    main: Path
    header: Path
    linker: tuple[str, ...]


def _installation() -> tuple[Path, str, tuple[str, ...]]:
    compiler, *_ = (require_program(program, f"apt install {program}") for program in ("g++", "cmake", "make"))
    return _inspect(compiler)


@cache
def _inspect(compiler: Path) -> tuple[Path, str, tuple[str, ...]]:
    """The real compiler, its version, and the flags for the fastest linker."""
    # ccache puts links to itself first on the PATH, and could not write its cache in the sandbox.
    if compiler.resolve().name == "ccache":
        compiler = Path(shutil.which("g++", path=os.defpath) or compiler)
    run = partial(subprocess.run, env={"PATH": os.defpath}, capture_output=True)
    linker = next((flags for flags in _FAST_LINKERS if not run([compiler, *flags, "-Wl,--version"]).returncode), ())
    return compiler, run_tool([compiler, "--version"]).splitlines()[0], linker


def _prepare(needs: Needs) -> CppKit:
    exercise, (compiler, version, linker) = needs.exercise, _installation()
    plan = _configure(needs, compiler, version)
    catch = (exercise.path / plan.catch).read_bytes()
    key = (compiler, version, hashlib.sha256(catch).hexdigest())
    header_flags = [flag for flag in plan.test_flags if not _NOT_FOR_CATCH.match(flag)]
    main_flags = [flag for flag in header_flags if not _NOT_FOR_MAIN.match(flag)]
    main_source = exercise.text(plan.main) if plan.main else ""

    def prebuild(product: Path, *arguments: str | Path) -> None:
        with needs.trial() as trial:
            put(exercise, trial.work)
            argv = (compiler, *arguments, "-o", trial.scratch / "product")
            _run_step(trial, compiler, *argv, readable=(product.parent,))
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
    return CppKit(compiler, plan, main / "main.o", header / "prelude.hpp", linker)


def _run(trial: Trial, kit: CppKit, *argv: str | Path) -> Completed:
    readable = [kit.main.parent, kit.header.parent, *_tools(kit.compiler).readable]
    return trial.run(argv, Access({"CATCH_OUTCOMES": str(trial.scratch / "outcomes")}, readable))


def _object(trial: Trial, source: str) -> Path:
    return trial.scratch / f"{source.replace('/', '-')}.o"


def _compile(trial: Trial, kit: CppKit, source: str, *flags: str | Path) -> Completed:
    # A new file is compiled like the first that the solver edits.
    like = [name for name in (source, *trial.needs.exercise.editable, *kit.plan.tests) if name in kit.plan.flags]
    own_flags = kit.plan.flags[like[0]]
    return _run(trial, kit, kit.compiler, *own_flags, "-pipe", *flags, "-c", source, "-o", _object(trial, source))


def _test(trial: Trial, kit: CppKit) -> Report:
    exercise = trial.needs.exercise
    names = sorted(str(path.relative_to(trial.work)) for path in trial.work.rglob("*"))
    created = [name for name in names if name.endswith(_SOURCE_SUFFIXES) and not exercise.has(name)]
    sources, tests = [*kit.plan.flags, *created], kit.plan.tests
    for name in () if kit.plan.main else tests:  # main() is prebuilt, also where a test file asks for it
        write_files(trial.work, {name: _DEFINES_MAIN.sub("", trial.read(trial.work / name))})
    built = {source: _compile(trial, kit, source) for source in sources if source not in tests}
    built |= {source: _compile_tests(trial, kit, source, built) for source in tests}
    output = ""
    # Like make, show nothing after the first file that fails.
    for source in sources:
        output += built[source].output
        if built[source].status:
            return Report(output, built=False)
    objects = [*(_object(trial, source) for source in sources), kit.main]
    linked = _run(trial, kit, kit.compiler, *kit.linker, *objects, *kit.plan.link_flags, "-o", trial.scratch / "tests")
    if linked.status:
        return Report(output + linked.output, built=False)
    output += _run(trial, kit, trial.scratch / "tests").output
    log = trial.read(trial.scratch / "outcomes")
    cases = [Test(name, outcome, name) for outcome, name in re.findall(r"(?m)^(passed|failed)\t.*?\t(.*)", log)]
    return Report(output, cases, whole=log.endswith("ended\n"))


def _equip(trial: Trial, kit: CppKit) -> Access:
    """The CMake file names the tests, so an empty test file stands in for each that an agent may not see."""
    exercise, plan = trial.needs.exercise, kit.plan
    _add_default_project(exercise, trial.work)
    files = {} if Path(plan.catch).is_absolute() else {plan.catch: exercise.text(plan.catch)}
    for name in (*plan.tests, *filter(None, [plan.main])):
        catch = plan.catch if Path(plan.catch).is_absolute() else os.path.relpath(plan.catch, Path(name).parent)
        main = "#define CATCH_CONFIG_MAIN" if name == (plan.main or plan.tests[0]) else "// Write your own tests here."
        files[name] = f'{main}\n#include "{catch}"\n'
    write_files(trial.work, {name: text for name, text in files.items() if not (trial.work / name).exists()})
    return _tools(kit.compiler)


def _compile_tests(trial: Trial, kit: CppKit, source: str, built: dict[str, Completed]) -> Completed:
    """Use the precompiled header only where it cannot change the outcome."""
    if (header := _first_include(trial, source)) in trial.needs.exercise.editable:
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
    return found[1] if (found := _FIRST_INCLUDE.match(_code(trial, source))) else ""


TOOLCHAIN = Toolchain(
    version=lambda: _installation()[1], prepare=_prepare, test=_test, noise=_NOISE, equip=_equip, equips_commands=False
)
