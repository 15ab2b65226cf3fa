"""Have CMake configure an exercise once, and learn from it how it would call the compiler."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.exercise import Exercise, write_files
from polyglot_harness.judging.cache import cached
from polyglot_harness.judging.output import one_line
from polyglot_harness.judging.toolchain import Access, Needs, Trial
from polyglot_harness.sandbox.installation import installation

SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx")
DEFINES_MAIN = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+CATCH_CONFIG_MAIN\b.*")

_LIBRARIES = "apt install catch2 libboost-date-time-dev libtbb-dev"
_OPTIONS = ("-GUnix Makefiles", "-DEXERCISM_RUN_ALL_TESTS=1", "-DCMAKE_EXPORT_COMPILE_COMMANDS=1")
_DEFAULT_PROJECT = """cmake_minimum_required(VERSION 3.10)
project(task CXX)
set(CMAKE_CXX_STANDARD 17)
include_directories(. include src)
add_executable(run_tests {sources})
"""
_CATCH_HEADER = re.compile(r'^# 1 "(.*\bcatch\.hpp)"', re.MULTILINE)
_TEST_CASE = re.compile(
    r'Catch::AutoReg autoRegistrar\d+\([^;]*?SourceLineInfo\( "([^"]+)", static_cast<std::size_t>\( (\d+) \) \)'
    r"[^;]*?NameAndTags ?\{(.*?)\} \);"
)
_HAS_TESTS = re.compile(r"TEST_CASE|SCENARIO")
_HIDDEN_TAG = re.compile(r"\[(?:\.|!hide)")


@dataclass(frozen=True)
class CmakeBuild:
    """Paths are relative to the exercise, or absolute for the system's files."""

    flags: dict[str, tuple[str, ...]]  # by source, in the order of the build, less `main`
    tests: tuple[str, ...]
    main: str | None  # the source that holds nothing but Catch's main(), and takes most of the time
    catch: str
    link_flags: tuple[str, ...]
    expected: tuple[str, ...]  # the file and line of each test case

    @property
    def test_flags(self) -> tuple[str, ...]:
        return self.flags[self.tests[0]]


@dataclass(frozen=True)
class _Compilation:
    command: str
    file: str


def tools(compiler: Path) -> Access:
    programs = [compiler, *(Path(shutil.which(name) or name) for name in ("cmake", "make"))]
    folders = [folder for program in programs for folder in (program.parent, program.resolve().parent)]
    folders = [folder for folder in dict.fromkeys(folders) if folder not in (Path("/usr/bin"), Path("/bin"))]
    prefixes = {compiler.resolve().parents[1]} - {Path("/usr")}
    readable = [*prefixes, *(path for folder in folders for path in installation(folder))]
    return Access({"PATH": os.pathsep.join([*map(str, folders), "/usr/bin", "/bin"])}, readable)


def run_step(trial: Trial, compiler: Path, *argv: str | Path, readable: tuple[Path, ...] = ()) -> None:
    """A step of preparation. It is sandboxed, because a CMake file can run any program, and so can its flags."""
    access = tools(compiler)
    done = trial.run(argv, env=access.env, readable=[*access.readable, *readable])
    if done.status:
        said = one_line(done.output[max(done.output.find("CMake Error"), 0) :].replace(f"{trial.work}/", ""))
        advice = f" A library may be missing: {_LIBRARIES}" if re.search("No such file|Could NOT find", said) else ""
        raise BadInput(f"{trial.needs.exercise.id} cannot be built: {said}{advice}")


def add_default_project(exercise: Exercise, work: Path) -> None:
    if not (exercise.path / "CMakeLists.txt").exists():
        sources = " ".join(f'"{name}"' for name in exercise.file_names() if name.endswith(SOURCE_SUFFIXES))
        write_files(work, {"CMakeLists.txt": _DEFAULT_PROJECT.format(sources=sources)})


def configure(needs: Needs, compiler: Path, version: str) -> CmakeBuild:
    exercise = needs.exercise
    # A newly installed library changes what CMake finds.
    installed = [path.stat().st_mtime for path in map(Path, ("/usr/include", "/usr/local/include")) if path.exists()]

    def build(directory: Path) -> None:
        with needs.workbench() as trial:
            exercise.copy_to(trial.work)
            add_default_project(exercise, trial.work)
            (directory / "build.json").write_bytes(msgspec.json.encode(_configure(trial, compiler)))

    directory = cached("cpp-build", (compiler, version, installed, exercise.name, exercise.digest()), build)
    return msgspec.json.decode((directory / "build.json").read_bytes(), type=CmakeBuild)


def _configure(trial: Trial, compiler: Path) -> CmakeBuild:
    exercise, work, build = trial.needs.exercise, trial.work, trial.scratch / "build"
    run_step(trial, compiler, "cmake", "-S", work, "-B", build, f"-DCMAKE_CXX_COMPILER={compiler}", *_OPTIONS)
    compilations = msgspec.json.decode(trial.read(build / "compile_commands.json") or "[]", type=list[_Compilation])
    flags = {entry.file.removeprefix(f"{work}/"): tuple(_flags(entry.command, work)) for entry in compilations}
    texts = {name: trial.read(work / name) for name in flags}
    main = next(
        (name for name, text in texts.items() if DEFINES_MAIN.search(text) and not _HAS_TESTS.search(text)), None
    )
    tests = tuple(name for name in flags if name in exercise.tests and name != main)
    links = [text for text in map(trial.read, build.glob("**/CMakeFiles/*.dir/link.txt")) if " -o " in text]
    expanded = ""
    for name in tests:
        run_step(trial, compiler, compiler, *flags[name], "-w", "-E", name, "-o", build / "expanded")
        expanded += trial.read(build / "expanded")
    if len(links) != 1 or not (catch := _CATCH_HEADER.search(expanded)):
        raise BadInput(f"{exercise.id} is not one program with Catch 2. Judge it with --test-command cpp=COMMAND.")
    code = " ".join(line for line in expanded.split("\n") if not line.startswith("#")).replace("  ", " ")
    cases = _TEST_CASE.findall(code)
    return CmakeBuild(
        flags={name: flags[name] for name in flags if name != main},
        tests=tests,
        main=main,
        catch=catch[1],
        # The project's own libraries are left out: their sources are among the others.
        link_flags=tuple(word for word in _flags(links[0], work) if not re.fullmatch(r"[^/].*\.a", word)),
        expected=tuple(f"{file}:{line}" for file, line, title in cases if not _HIDDEN_TAG.search(title)),
    )


def _flags(command: str, work: Path) -> Iterator[str]:
    """A command less its program, inputs and outputs, and less -g, which changes no verdict and slows it by a fifth."""
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif word != "-g" and not word.endswith(".o") and "--dependency-file" not in word:
            yield word.replace(str(work), ".")
