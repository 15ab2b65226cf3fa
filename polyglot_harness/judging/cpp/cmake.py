"""Have CMake configure an exercise once, and learn from it how it would call the compiler."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.judging.cache import cached, run_tool
from polyglot_harness.userfiles import read_text

_LIBRARIES = "apt install catch2 libboost-date-time-dev libtbb-dev"
# The user's own flags must not reach the verdict.
_ENV = dict.fromkeys(("CXXFLAGS", "LDFLAGS", "CMAKE_BUILD_TYPE", "CMAKE_CXX_COMPILER_LAUNCHER"), "")
_OPTIONS = ("-GUnix Makefiles", "-DEXERCISM_RUN_ALL_TESTS=1", "-DCMAKE_EXPORT_COMPILE_COMMANDS=1")
_CATCH_HEADER = re.compile(r'^# 1 "(.*\bcatch\.hpp)"', re.MULTILINE)
_TEST_CASE = re.compile(
    r'Catch::AutoReg autoRegistrar\d+\([^;]*?SourceLineInfo\( "([^"]+)", static_cast<std::size_t>\( (\d+) \) \)'
    r"[^;]*?NameAndTags ?\{(.*?)\} \);"
)
_HIDDEN_TAG = re.compile(r"\[(?:\.|!hide)")


@dataclass(frozen=True)
class Plan:
    """Paths are relative to the exercise, or absolute for the system's files."""

    flags: tuple[str, ...]
    sources: tuple[str, ...]  # in the order of the build, less `main`
    main: str  # the source that holds Catch's main(), and takes most of the time
    catch: str
    link_flags: tuple[str, ...]
    expected: tuple[str, ...]  # the file and line of each test case


@dataclass(frozen=True)
class _Compilation:
    command: str
    file: str


def plan(exercise: Exercise, compiler: Path, version: str) -> Plan:
    # A newly installed library changes what CMake finds.
    installed = [path.stat().st_mtime for path in map(Path, ("/usr/include", "/usr/local/include")) if path.exists()]

    def build(directory: Path) -> None:
        with TemporaryDirectory() as temporary:
            work = Path(temporary).resolve() / exercise.name
            exercise.copy_to(work)
            try:
                found = _configure(exercise, work, compiler)
            except RunStopped as error:
                raise RunStopped(f"{exercise.id}: {error} If a library is missing, try: {_LIBRARIES}") from None
        (directory / "plan.json").write_bytes(msgspec.json.encode(found))

    directory = cached("cpp-plan", (compiler, version, installed, exercise.name, exercise.digest()), build)
    return msgspec.json.decode((directory / "plan.json").read_bytes(), type=Plan)


def _configure(exercise: Exercise, work: Path, compiler: Path) -> Plan:
    build = work / "build"
    run_tool(["cmake", "-S", work, "-B", build, f"-DCMAKE_CXX_COMPILER={compiler}", *_OPTIONS], env=_ENV)
    compilations = msgspec.json.decode((build / "compile_commands.json").read_bytes(), type=list[_Compilation])
    sources = [entry.file.removeprefix(f"{work}/") for entry in compilations]
    mains = [name for name in sources if name not in exercise.tests and "CATCH_CONFIG_MAIN" in read_text(work / name)]
    links = list(build.glob("CMakeFiles/*.dir/link.txt"))
    tests = [name for name in sources if name in exercise.tests]
    unusual = BadInput(f"{exercise.id} is not one program with Catch 2. Judge it with --test-command cpp=COMMAND.")
    if len(mains) != 1 or len(links) != 1 or not tests:
        raise unusual
    # Debugging information changes no verdict, and takes a fifth of the time.
    flags = tuple(flag for flag in _flags(compilations[0].command, work) if flag != "-g")
    expanded = run_tool([compiler, *flags, "-w", "-E", *tests], cwd=work)
    if not (catch := _CATCH_HEADER.search(expanded)):
        raise unusual
    cases = _TEST_CASE.findall(
        " ".join(line for line in expanded.split("\n") if not line.startswith("#")).replace("  ", " ")
    )
    return Plan(
        flags=flags,
        sources=tuple(name for name in sources if name not in mains),
        main=mains[0],
        catch=catch[1],
        link_flags=tuple(_flags(links[0].read_text(), work)),
        expected=tuple(f"{file}:{line}" for file, line, title in cases if not _HIDDEN_TAG.search(title)),
    )


def _flags(command: str, work: Path) -> Iterator[str]:
    """A command less its program, inputs and outputs."""
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif not word.endswith(".o") and "--dependency-file" not in word:
            yield word.replace(str(work), ".")
