"""C++: g++ with CMake's flags, a prebuilt Catch main and a precompiled Catch header."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import msgspec

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises.workspace import put, write_files
from polyglot_harness.judging.cache import cached, find_program, installed, run_tool
from polyglot_harness.judging.output import Report, Test, one_line
from polyglot_harness.judging.toolchain import Needs, Toolchain, Trial
from polyglot_harness.sandbox import Access, Completed, installation

_SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx")
_DEFINES_MAIN = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+CATCH_CONFIG_MAIN\b.*")
_LIBRARIES = " A library may be missing: apt install catch2 libboost-date-time-dev libtbb-dev"
_OPTIONS = ("-GUnix Makefiles", "-DEXERCISM_RUN_ALL_TESTS=1", "-DCMAKE_EXPORT_COMPILE_COMMANDS=1")
_HAS_TESTS = re.compile(r"TEST_CASE|SCENARIO")
_LISTENER, _PROJECT = (Path(__file__).with_name(name) for name in ("catch_listener.hpp", "default.cmake"))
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


@installed("g++", "apt install g++")
def _installation(compiler: Path) -> tuple[Path, str, tuple[str, ...]]:
    """The real compiler, its version, and the flags for the fastest linker."""
    for program in ("cmake", "make"):
        find_program(program, f"apt install {program}")
    # ccache puts links to itself first on the PATH, and could not write its cache in the sandbox.
    if compiler.resolve().name == "ccache":
        compiler = Path(shutil.which("g++", path=os.defpath) or compiler)
    run = partial(subprocess.run, env={"PATH": os.defpath}, capture_output=True)
    linker = next((flags for flags in _FAST_LINKERS if not run([compiler, *flags, "-Wl,--version"]).returncode), ())
    return compiler, run_tool([compiler, "--version"]).splitlines()[0], linker


class Cpp(Toolchain):
    noise, equips_commands = _NOISE, False
    version = staticmethod(lambda _: _installation()[1])

    def prepare(self, needs: Needs) -> None:
        exercise, (self.compiler, version, self.linker) = needs.exercise, _installation()
        programs = [self.compiler, *(Path(shutil.which(name) or name) for name in ("cmake", "make"))]
        folders = [folder for program in programs for folder in (program.parent, program.resolve().parent)]
        folders = [folder for folder in dict.fromkeys(folders) if folder not in (Path("/usr/bin"), Path("/bin"))]
        readable = [*{self.compiler.resolve().parents[1]} - {Path("/usr")}, *chain(*map(installation, folders))]
        self.access = Access({"PATH": os.pathsep.join([*map(str, folders), "/usr/bin", "/bin"])}, readable)
        # A newly installed library changes what CMake finds.
        libraries = [p.stat().st_mtime for p in map(Path, ("/usr/include", "/usr/local/include")) if p.exists()]
        key = (self.compiler, version, libraries, exercise.name, exercise.digest())
        saved = cached("cpp-cmake", key, partial(self._configure, needs)) / "build.json"
        self.plan = plan = msgspec.json.decode(saved.read_bytes(), type=CmakeBuild)
        catch = (exercise.path / plan.catch).read_bytes()
        self.test_flags = plan.flags[plan.tests[0]]
        header_flags = [flag for flag in self.test_flags if not _NOT_FOR_CATCH.match(flag)]
        main_flags = [flag for flag in header_flags if not _NOT_FOR_MAIN.match(flag)]

        def build_header(directory: Path) -> None:
            write_files(directory, {"catch.hpp": catch, "prelude.hpp": '#include "catch.hpp"\n'})
            self._prebuild(needs, directory / "prelude.hpp.gch", *header_flags, directory / "prelude.hpp")

        def build_main(directory: Path) -> None:
            main = ("-include", plan.main) if plan.main else ("-DCATCH_CONFIG_MAIN", "-include", plan.catch)
            listener = shutil.copy(_LISTENER, directory)
            self._prebuild(needs, directory / "main.o", *main_flags, *main, "-c", "-xc++", listener)

        tools = (self.compiler, version, hashlib.sha256(catch).hexdigest())
        self.header = cached("cpp-catch", (tools, header_flags), build_header) / "prelude.hpp"
        source = exercise.text(plan.main) if plan.main else ""
        self.main = cached("cpp-main", (tools, main_flags, source, _LISTENER.read_text()), build_main) / "main.o"

    def _configure(self, needs: Needs, directory: Path) -> None:
        """Have CMake configure the exercise once, and learn from it how it would call the compiler."""
        with needs.trial() as trial:
            work, build = trial.work, trial.scratch / "build"
            put(self.exercise, work)
            self._add_default_project(work)
            self._step(trial, "cmake", "-S", work, "-B", build, f"-DCMAKE_CXX_COMPILER={self.compiler}", *_OPTIONS)
            entries = msgspec.json.decode(trial.read(build / "compile_commands.json") or "[]")
            flags = {each["file"].removeprefix(f"{work}/"): _flags(each["command"], work) for each in entries}
            texts = {name: trial.read(work / name) for name in flags}
            main = next((n for n in texts if _DEFINES_MAIN.search(texts[n]) and not _HAS_TESTS.search(texts[n])), None)
            tests = tuple(name for name in flags if name in self.exercise.tests and name != main)
            links = [text for text in map(trial.read, build.glob("**/CMakeFiles/*.dir/link.txt")) if " -o " in text]
            included = self._step(trial, self.compiler, *flags[tests[0]], "-w", "-M", *tests) if tests else ""
        if len(links) != 1 or not (catch := re.search(r"(?:\S|(?<=\\) )*\bcatch\.hpp", included)):
            raise BadInput(f"{self.exercise.id} is not one program with Catch 2. Judge it with --test-command cpp=CMD.")
        # The project's own libraries are left out: their sources are among the others.
        link_flags = tuple(word for word in _flags(links[0], work) if not re.fullmatch(r"[^/].*\.a", word))
        flags.pop(main, None)
        plan = CmakeBuild(flags, tests, main, catch[0].replace("\\ ", " "), link_flags)
        (directory / "build.json").write_bytes(msgspec.json.encode(plan))

    def _add_default_project(self, work: Path) -> None:
        if not self.exercise.has("CMakeLists.txt"):
            sources = " ".join(f'"{name}"' for name in self.exercise.file_names() if name.endswith(_SOURCE_SUFFIXES))
            write_files(work, {"CMakeLists.txt": _PROJECT.read_text().format(sources=sources)})

    def _prebuild(self, needs: Needs, product: Path, *arguments: str | Path) -> None:
        with needs.trial() as trial:
            put(self.exercise, trial.work)
            self._step(trial, self.compiler, *arguments, "-o", trial.scratch / "product", also=[product.parent])
            trial.keep(trial.scratch / "product", product)

    def _step(self, trial: Trial, *argv: str | Path, also: Sequence[Path] = ()) -> str:
        """A step of preparation. It is sandboxed, because a CMake file can run any program, and so can its flags."""
        if (done := trial.run(argv, Access(self.access.env, [*self.access.readable, *also]))).status:
            said = one_line(done.output[max(done.output.find("CMake Error"), 0) :].replace(f"{trial.work}/", ""))
            lacking = re.search("No such file|Could NOT find", said)
            raise BadInput(f"{self.exercise.id} cannot be built: {said}{_LIBRARIES if lacking else ''}")
        return done.output

    def _run(self, trial: Trial, *argv: str | Path) -> Completed:
        readable = [self.main.parent, self.header.parent, *self.access.readable]
        return trial.run(argv, Access({"CATCH_OUTCOMES": str(trial.scratch / "outcomes")}, readable))

    def test(self, trial: Trial) -> Report:
        names = sorted(str(path.relative_to(trial.work)) for path in trial.work.rglob("*"))
        created = [name for name in names if name.endswith(_SOURCE_SUFFIXES) and not self.exercise.has(name)]
        sources, tests = [*self.plan.flags, *created], self.plan.tests
        for name in () if self.plan.main else tests:  # main() is prebuilt, also where a test file asks for it
            write_files(trial.work, {name: _DEFINES_MAIN.sub("", trial.read(trial.work / name))})
        built = {source: self._compile(trial, source) for source in sources if source not in tests}
        built |= {source: self._compile_tests(trial, source, built) for source in tests}
        output = ""
        # Like make, show nothing after the first file that fails.
        for source in sources:
            output += built[source].output
            if built[source].status:
                return Report(output, built=False)
        inputs: list[str | Path] = [*(_object(trial, name) for name in sources), self.main, *self.plan.link_flags]
        if (linked := self._run(trial, self.compiler, *self.linker, *inputs, "-o", trial.scratch / "tests")).status:
            return Report(output + linked.output, built=False)
        output += self._run(trial, trial.scratch / "tests").output
        log = trial.read(trial.scratch / "outcomes")
        cases = [Test(name, outcome, name) for outcome, name in re.findall(r"(?m)^(passed|failed)\t.*?\t(.*)", log)]
        return Report(output, cases, whole=log.endswith("ended\n"))

    def _compile(self, trial: Trial, source: str, *flags: str | Path) -> Completed:
        # A new file is compiled like the first that the solver edits.
        like = [name for name in (source, *self.exercise.editable, *self.plan.tests) if name in self.plan.flags]
        options = (*self.plan.flags[like[0]], "-pipe", *flags)
        return self._run(trial, self.compiler, *options, "-c", source, "-o", _object(trial, source))

    def _compile_tests(self, trial: Trial, source: str, built: dict[str, Completed]) -> Completed:
        """Use the precompiled header only where it cannot change the outcome."""
        if (header := _first_include(trial, source)) in self.exercise.editable:
            code = _code(trial, header)
            if not _AFFECTS_CATCH.search(_INCLUDE_GUARD.sub("", code)) and self._stands_alone(trial, header, built):
                done = self._compile(trial, source, "-include", self.header)
                # The header compiles alone, so an error in it may come from Catch's macros or declarations.
                blamed = re.search(rf"(?m)^{re.escape(header)}:\d+:\d+: error", done.output)
                if not (done.status and (blamed or _MUST_PRECEDE_CATCH.search(code))):
                    return done
                trial.withdraw(done)
        return self._compile(trial, source)

    def _stands_alone(self, trial: Trial, header: str, built: dict[str, Completed]) -> bool:
        """Catch includes much of the standard library, which would hide an #include that the header lacks."""
        if any(not done.status and _first_include(trial, source) == header for source, done in built.items()):
            return True
        check = ("-fsyntax-only", "-include", header, "-xc++", os.devnull)
        done = self._run(trial, self.compiler, *self.test_flags, *check)
        trial.withdraw(done)
        return not done.status

    def equip(self, trial: Trial) -> Access:
        """The CMake file names the tests, so an empty test file stands in for each that an agent may not see."""
        plan = self.plan
        self._add_default_project(trial.work)
        files = {} if Path(plan.catch).is_absolute() else {plan.catch: self.exercise.text(plan.catch)}
        for name in (*plan.tests, *filter(None, [plan.main])):
            catch = plan.catch if Path(plan.catch).is_absolute() else os.path.relpath(plan.catch, Path(name).parent)
            main = "#define CATCH_CONFIG_MAIN" if name == (plan.main or plan.tests[0]) else "// Write tests here."
            files[name] = f'{main}\n#include "{catch}"\n'
        write_files(trial.work, {name: text for name, text in files.items() if not (trial.work / name).exists()})
        return self.access


def _object(trial: Trial, source: str) -> Path:
    return trial.scratch / f"{source.replace('/', '-')}.o"


def _code(trial: Trial, name: str) -> str:
    return _COMMENT_OR_STRING.sub(lambda found: "" if found[1] else found[0], trial.read(trial.work / name))


def _first_include(trial: Trial, source: str) -> str:
    return found[1] if (found := _FIRST_INCLUDE.match(_code(trial, source))) else ""


def _flags(command: str, work: Path) -> tuple[str, ...]:
    """A command less its program, inputs and outputs, and less -g, which changes no verdict and slows it by a fifth."""
    words = [word for before, word in pairwise(shlex.split(command)) if before not in ("-o", "-c")]
    return tuple(word.replace(str(work), ".") for word in words if not re.search(r"^-[ocg]$|\.o$|--dependency-f", word))
