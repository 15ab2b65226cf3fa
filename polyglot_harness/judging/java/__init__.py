"""Java: what `gradle test` does, by javac and the JUnit launcher, each in a JVM that starts from a class archive."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from polyglot_harness.errors import ExerciseError, RunStopped
from polyglot_harness.judging.cache import cached, require_program, run_tool
from polyglot_harness.judging.java import jars as java_jars
from polyglot_harness.judging.output import one_line, substitute
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_INSTALL = "sudo apt-get install default-jdk-headless (JDK 17 or later)"
_OLDEST_JDK = 17
_RUNNER = Path(__file__).with_name("junit_runner")
_REJECTED = 10  # the exit status of polyglot.Compile
_SURFACE = "surface"
_STARTED = "Running the tests.\n"
_COUNTS = re.compile(r"(\d{1,9}) (\d{1,9}) (\d{1,9}) (\d{1,9})\n")

_DISABLED_WITH_REASON = re.compile(r"@Disabled\([^)]*\)")
_DISABLED = re.compile(r'@(?:org\.junit\.jupiter\.api\.)?Disabled\b(?:\s*\((?:"(?:\\.|[^"\\])*"|[^")])*\))?')

_JVM = (
    *("-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m", "-Xlog:disable"),  # the heap is Gradle's default
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:ArchiveRelocationMode=0"),
    *("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US", "-Duser.timezone=UTC"),
)
# Compiling the libraries' start-up code costs more than it saves. The solution's own code is compiled as usual.
_LIBRARIES_LATER = [
    f"-XX:CompileCommand=CompileThresholdScaling,{top}/*.*,15.0" for top in ("java", "jdk", "sun", "org")
]
_STEPS = {
    "Compile": ("-XX:TieredStopAtLevel=1", "-Xms128m"),  # javac ends before the optimising compiler pays off
    "RunTests": ("-ea", "-XX:CompileCommand=quiet", *_LIBRARIES_LATER),
}
_JAVAC = ("-g", "-proc:none", "-encoding", "UTF-8", "-sourcepath", "")

Argv = list[str | Path]


@dataclass(frozen=True)
class Jdk:
    home: Path
    version: str

    def readable(self) -> Path:
        # conda keeps the JDK in lib/jvm, and the libraries that it links to in lib.
        return self.home.parent if self.home.parent.name == "lib" else self.home


@dataclass(frozen=True)
class JavaKit:
    jdk: Jdk
    jars: Path
    runner: Path  # runner.jar and the class archives
    prebuilt: Path = Path("/nonexistent")  # the tests as compiled against the stub, and the stub's surface

    def jvm(self, step: str, *more_classes: Path) -> Argv:
        """An archive holds only while the class path starts as it did when the archive was made."""
        libraries = sorted((self.jars / "test-jars").glob("*.jar")) if step == "RunTests" else []
        class_path = os.pathsep.join(map(str, [self.runner / "runner.jar", *libraries, *more_classes]))
        return [self.jdk.home / "bin/java", *_JVM, *_STEPS[step], "-cp", class_path]

    def archive(self, step: str) -> str:
        return f"-XX:SharedArchiveFile={self.runner / step}.jsa"


def _version() -> str:
    return f"JDK {_jdk().version}"


def _jdk() -> Jdk:
    """The JDK that Gradle would take: JAVA_HOME's, else the one on PATH."""
    chosen = Path(os.environ.get("JAVA_HOME") or "/nonexistent", "bin", "java")
    return _behind(chosen if chosen.exists() else require_program("java", _INSTALL))


@functools.cache
def _behind(launcher: Path) -> Jdk:
    """Ask the program itself where it lives, since it may be a version manager's shim."""
    said = subprocess.run([launcher, "-XshowSettings:properties", "-version"], capture_output=True, text=True).stderr
    settings = dict(re.findall(r"^ +java\.(home|version) = (.+)$", said, re.MULTILINE))
    if len(settings) < 2:
        raise RunStopped(f"{launcher} does not work: {one_line(said)}")
    jdk = Jdk(Path(settings["home"]), settings["version"])
    if int(re.split(r"\D", jdk.version)[0]) < _OLDEST_JDK:
        raise RunStopped(f"Java {jdk.version} is too old. Install a newer one with: {_INSTALL}")
    if not (jdk.home / "bin/javac").exists():
        raise RunStopped(f"The Java in {jdk.home} has no compiler. Install one with: {_INSTALL}")
    return jdk


def _prepare(needs: Needs) -> JavaKit:
    jdk = _jdk()
    jars = java_jars.fetch(java_jars.declared(needs.exercise.path / "build.gradle"))
    # An archive is tied to one build of the JDK, and to the jars' modification times.
    stamps = [path.stat().st_mtime_ns for path in (jdk.home / "lib/modules", jars / "pom.xml")]
    key = (jdk, jars, stamps, _JVM, _STEPS, [path.read_bytes() for path in sorted(_RUNNER.rglob("*.java"))])
    kit = JavaKit(jdk, jars, cached("java", key, lambda directory: _build(JavaKit(jdk, jars, directory))))
    tests_key = (kit.runner, needs.exercise.digest(), needs.all_tests)
    return replace(kit, prebuilt=cached("java-tests", tests_key, functools.partial(_prebuild_tests, kit, needs)))


def _prebuild_tests(kit: JavaKit, needs: Needs, directory: Path) -> None:
    """Compiling the tests is most of the work, and most solutions keep the declarations that the tests use."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        needs.exercise.copy_to(scratch / "work")
        _enable_tests(needs, scratch / "work")
        argv = _compile_command(kit, scratch / "work", scratch, kit.archive("Compile"))
        # Some stubs lack what the tests need. Those tests are compiled for each solution.
        if subprocess.run(argv, cwd=scratch / "work", capture_output=True).returncode == 0:
            shutil.copytree(scratch / "test", directory / "test")
            shutil.copyfile(scratch / _SURFACE, directory / _SURFACE)


def _build(kit: JavaKit) -> None:
    """Compile the runner, then archive the classes that each step loads on the warm-up exercise."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch, tools = Path(temporary), kit.jdk.home / "bin"
        options = ["-proc:none", "-XDstringConcat=inline", "-cp", str(kit.jars / "test")]
        run_tool([tools / "javac", *options, "-d", scratch / "runner", *_RUNNER.glob("*.java")])
        run_tool([tools / "jar", "cf", kit.runner / "runner.jar", "-C", scratch / "runner", "."])
        work = _copy_warm_up(kit, scratch / "warmup")
        for step, command in (("Compile", _compile_command), ("RunTests", _test_command)):
            loaded = scratch / f"{step}.classes"
            argv = command(kit, work, scratch, f"-XX:DumpLoadedClassList={loaded}")
            done = subprocess.run(argv, cwd=work, capture_output=True, text=True)
            if done.returncode and not (scratch / "report").exists():
                raise RunStopped(f"The Java toolchain does not work here: {one_line(done.stderr or done.stdout)}")
            run_tool([*kit.jvm(step), "-Xshare:dump", f"-XX:SharedClassListFile={loaded}", kit.archive(step)])
            (kit.runner / f"{step}.jsa").chmod(0o644)


def _copy_warm_up(kit: JavaKit, work: Path) -> Path:
    for path in (_RUNNER / "warmup").rglob("*.java"):
        if path.stem != "AssertjTest" or (kit.jars / "test/org/assertj").exists():
            copy = work / path.relative_to(_RUNNER / "warmup")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    return work


def _compile_command(kit: JavaKit, work: Path, scratch: Path, sharing: str) -> Argv:
    """Two compilations, so that the solution sees neither the tests nor their libraries."""
    class_paths = {"main": f"{kit.jars}/main", "test": f"{scratch}/main{os.pathsep}{kit.jars}/test"}
    command: Argv = [*kit.jvm("Compile"), sharing, "polyglot.Compile", kit.prebuilt / _SURFACE, scratch / _SURFACE]
    for part, class_path in class_paths.items():
        sources = sorted(path.relative_to(work) for path in (work / "src" / part / "java").rglob("*.java"))
        command += [*_JAVAC, "-cp", class_path, "-d", scratch / part, "--", *sources, "--"]
    return command


def _test_command(kit: JavaKit, work: Path, scratch: Path, sharing: str) -> Argv:
    tests = scratch / "test" if (scratch / "test").exists() else kit.prebuilt / "test"
    jvm = kit.jvm("RunTests", tests, scratch / "main", *sorted(work.glob("src/*/resources")))
    return [*jvm, sharing, f"-Djava.io.tmpdir={scratch}", "polyglot.RunTests", tests, scratch / "report"]


def _test(trial: Trial, kit: JavaKit) -> Report:
    _enable_tests(trial.needs, trial.work)
    return _compile_and_run(trial, kit)


def _enable_tests(needs: Needs, work: Path) -> None:
    """By default, as in the original: only `@Disabled(...)`, and only in the listed test files."""
    if needs.all_tests:
        pattern, paths = _DISABLED, list(work.glob("src/test/**/*.java"))
    else:
        pattern, paths = _DISABLED_WITH_REASON, [work / name for name in needs.exercise.tests]
    for path in paths:
        path.write_text(pattern.sub("", read_text(path)), encoding="utf-8")


def _compile_and_run(trial: Trial, kit: JavaKit) -> Report:
    readable = [kit.jdk.readable(), kit.jars, kit.runner, kit.prebuilt]
    built = trial.run(_compile_command(kit, trial.work, trial.scratch, kit.archive("Compile")), readable=readable)
    if built.status or built.timed_out:
        _require_started(built, built.status == _REJECTED)
        return Report(output=built.output, compiled=False)
    ran = trial.run(_test_command(kit, trial.work, trial.scratch, kit.archive("RunTests")), readable=readable)
    _require_started(ran, _STARTED in ran.output)
    output = built.output + ran.output.replace(_STARTED, "")
    if not (counts := _COUNTS.match(report := trial.read(trial.scratch / "report"))):
        return Report(output=output)
    passed, failed, skipped, unfinished = map(int, counts.groups())
    complete = unfinished == 0 and passed + failed + skipped > 0
    names = tuple(sorted(_clean(report).split("\n")[1:-1]))
    return Report(output=output, passed=passed, failed=failed, failed_tests=names, skipped=skipped, complete=complete)


def _require_started(done: Completed, started: bool) -> None:
    if not (started or done.timed_out or done.exceeded):
        raise ExerciseError(f"The JVM did not start (status {done.status}): {one_line(done.output)}")


def _probe(trial: Trial, kit: JavaKit) -> Completed:
    """Judge the warm-up exercise, whose outcome is known."""
    warm_up = replace(trial, work=_copy_warm_up(kit, trial.scratch / "warmup"))
    try:
        report = _compile_and_run(warm_up, kit)
    except ExerciseError:
        return replace(warm_up.commands[-1], status=1)
    works = report.complete and (report.failed, report.skipped) == (2, 1)
    return replace(warm_up.commands[-1], status=0 if works else 1)


def _equip(_trial: Trial, kit: JavaKit) -> Access:
    class_path = f"{kit.jars}/test-jars/*"
    return Access({"JAVA_HOME": str(kit.jdk.home), "CLASSPATH": class_path}, [kit.jdk.readable(), kit.jars])


_PLUMBING = r"org\.(?:junit|assertj)\.|polyglot\.|java\.base/(?:jdk\.internal\.|java\.lang\.reflect\.)"
_NOISE = [
    # Some of AssertJ's messages quote a whole stack, which goes on into JUnit.
    (r"(?m)^[ \t]+at org\.junit\.platform\..*\n(?:[ \t]+at .*\n)*", ""),
    (rf"(?m)^[ \t]+at (?:{_PLUMBING}).*\n", ""),
    (r"\$\$Lambda(?:\$\d+)?/0x[0-9a-f]+", "$$Lambda"),
    (r"(?<=[\w;])@[0-9a-f]{4,8}\b", "@..."),
    (r'(?<=in thread ")((?:Thread|pool|ForkJoinPool)\b[^"\n]{0,60}?)-\d+"', r'\1"'),
]


def _clean(output: str) -> str:
    return substitute(_NOISE, output)


TOOLCHAIN = Toolchain(
    language="java", version=_version, prepare=_prepare, test=_test, clean=_clean, probe=_probe, equip=_equip
)
