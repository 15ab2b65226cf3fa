"""Java: what `gradle test` does, by a warm javac and then the JUnit launcher in a fresh JVM."""

import functools
import os
import re
import resource
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from polyglot_harness.errors import BadInput, ExerciseError, RunStopped
from polyglot_harness.judging.cache import cached, require_program, run_tool
from polyglot_harness.judging.java import jars as java_jars
from polyglot_harness.judging.output import one_line, substitute
from polyglot_harness.judging.resident import BUILT, JOB, Resident
from polyglot_harness.judging.toolchain import Access, Needs, Report, Toolchain, Trial
from polyglot_harness.sandbox import Completed
from polyglot_harness.userfiles import read_text

_INSTALL = "sudo apt-get install default-jdk-headless (JDK 17 or later)"
_OLDEST_JDK = 17
_RUNNER = Path(__file__).with_name("junit_runner")
_LEAST_ADDRESS_SPACE = 8 * 2**30  # a JVM reserves 2 GB at once, and more for each thread
_REJECTED = 10  # the exit status of polyglot.Compile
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
_FOR_TESTS = ("-ea", "-XX:CompileCommand=quiet", *_LIBRARIES_LATER)
# The optimising compiler would cost javac more than it saves in a whole run.
_FOR_JAVAC = ("-XX:TieredStopAtLevel=1", "-Xms128m")
# Compiled frames are smaller than interpreted ones. With less stack, it accepts nothing that a cold javac cannot.
_WARM = ("-Xss512k", "polyglot.Compile", "warm")
_OPTIONS = ("-g", "-proc:none", "-encoding", "UTF-8", "-sourcepath", "", "-processorpath", "/nonexistent")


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
    runner: Path  # runner.jar, the class archive and the stand-in for Gradle

    def readable(self) -> list[Path]:
        return [self.jdk.readable(), self.jars, self.runner]

    def test_jvm(self, *more_classes: Path) -> list[str | Path]:
        """The archive holds only while the class path starts as it did when the archive was made."""
        class_path = [self.runner / "runner.jar", *sorted(self.jars.glob("test-jars/*.jar")), *more_classes]
        return [self.jdk.home / "bin/java", *_JVM, *_FOR_TESTS, "-cp", os.pathsep.join(map(str, class_path))]

    def archive(self) -> str:
        return f"-XX:SharedArchiveFile={self.runner}/classes.jsa"


def _version() -> str:
    return f"JDK {_jdk().version}"


def _jdk() -> Jdk:
    """The JDK that Gradle would take: JAVA_HOME's, else the one on PATH."""
    if 0 <= (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) < _LEAST_ADDRESS_SPACE:
        raise RunStopped(
            f"Java needs {_LEAST_ADDRESS_SPACE / 2**30:g} GB of address space, and `ulimit -v` allows "
            f"{limit / 2**30:.1f} GB. Run `ulimit -v unlimited`, or start from a shell without that limit."
        )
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
    if not any(name.endswith(".java") for name in needs.exercise.tests):
        raise BadInput(f"{needs.exercise.path} lists no .java file among its tests.")
    jdk = _jdk()
    jars = java_jars.fetch(java_jars.declared(needs.exercise.path / "build.gradle"))
    # An archive is tied to one build of the JDK, and to the jars' modification times.
    stamps = [path.stat().st_mtime_ns for path in (jdk.home / "lib/modules", jars / "pom.xml")]
    runner = [path.read_bytes() for path in (_RUNNER / "gradle", *sorted(_RUNNER.rglob("*.java")))]
    key = (jdk, jars, stamps, _JVM, _FOR_TESTS, runner)
    return JavaKit(jdk, jars, cached("java", key, lambda directory: _build(needs, JavaKit(jdk, jars, directory))))


def _build(needs: Needs, kit: JavaKit) -> None:
    """Compile the runner, then archive the classes that the tests of the warm-up exercise load."""
    with tempfile.TemporaryDirectory() as classes:
        options = ["-proc:none", "-XDstringConcat=inline", "-cp", str(kit.jars / "test"), "-d", classes]
        run_tool([kit.jdk.home / "bin/javac", *options, *_RUNNER.glob("*.java")])
        run_tool([kit.jdk.home / "bin/jar", "cf", kit.runner / "runner.jar", "-C", classes, "."])
    shutil.copyfile(_RUNNER / "gradle", kit.runner / "gradle").chmod(0o755)
    with needs.workbench() as trial:
        _copy_warm_up(kit, trial.work)
        loaded = trial.scratch / "loaded"
        built = _compile(trial, kit, warm=False)
        done = built if built.status else _run_tests(trial, kit, f"-XX:DumpLoadedClassList={loaded}")
        if not trial.read(trial.scratch / "report"):
            raise RunStopped(f"The Java toolchain does not work here: {one_line(done.output)}")
        run_tool([*kit.test_jvm(), "-Xshare:dump", f"-XX:SharedClassListFile={loaded}", kit.archive()])
    (kit.runner / "classes.jsa").chmod(0o644)


def _copy_warm_up(kit: JavaKit, work: Path) -> Path:
    for path in (_RUNNER / "warmup").rglob("*.java"):
        if path.stem != "AssertjTest" or (kit.jars / "test/org/assertj").exists():
            copy = work / path.relative_to(_RUNNER / "warmup")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    return work


def _compile(trial: Trial, kit: JavaKit, warm: bool = True) -> Completed:
    """Two compilations, so that the solution sees neither the tests nor their libraries."""
    names = sorted(path.relative_to(trial.work).as_posix() for path in trial.work.rglob("*.java"))
    tests = [name for name in names if name.startswith("src/test/java/") or name in trial.needs.exercise.tests]
    others = sorted(set(names) - set(tests))
    main = [name for name in others if name.startswith("src/main/java/")] or others
    lines = [[*_OPTIONS, "-cp", f"{kit.jars}/main", "-d", f"{BUILT}/main"], main]
    lines += [[*_OPTIONS, "-cp", f"{BUILT}/main{os.pathsep}{kit.jars}/test", "-d", f"{BUILT}/test"], tests]
    (trial.work / JOB).write_text("\n".join(map("\0".join, lines)), encoding="utf-8")
    jvm = (kit.jdk.home / "bin/java", *_JVM, *_FOR_JAVAC, "-cp", kit.runner / "runner.jar")
    done = Resident((*jvm, *_WARM), kit.readable()).compile(trial, [*main, *tests]) if warm else None
    return done or trial.run([*jvm, "polyglot.Compile"], readable=kit.readable())


def _run_tests(trial: Trial, kit: JavaKit, sharing: str) -> Completed:
    built, scratch = (trial.work / BUILT).resolve(), trial.scratch
    jvm = kit.test_jvm(built / "test", built / "main", *sorted(trial.work.glob("src/*/resources")))
    argv = [*jvm, sharing, f"-Djava.io.tmpdir={scratch}", "polyglot.RunTests", built / "test", scratch / "report"]
    return trial.run(argv, readable=kit.readable())


def _test(trial: Trial, kit: JavaKit) -> Report:
    _enable_tests(trial.needs, trial.work)
    return _compile_and_run(trial, kit)


def _enable_tests(needs: Needs, work: Path) -> None:
    """By default, as in aider's harness: only `@Disabled(...)`, and only in the listed test files."""
    pattern = _DISABLED if needs.all_tests else _DISABLED_WITH_REASON
    paths = {work / name for name in needs.exercise.tests if name.endswith(".java")}
    if needs.all_tests:
        paths.update(work.glob("src/test/**/*.java"))
    for path in paths:
        path.write_text(pattern.sub("", read_text(path)), encoding="utf-8")


def _compile_and_run(trial: Trial, kit: JavaKit) -> Report:
    built = _compile(trial, kit)
    if built.status or built.timed_out:
        _require_started(built, built.status == _REJECTED)
        return Report(output=built.output, compiled=False)
    ran = _run_tests(trial, kit, kit.archive())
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


def _equip(trial: Trial, kit: JavaKit) -> Access:
    env = {"JAVA_HOME": str(kit.jdk.home), "CLASSPATH": f".:{kit.jars}/test-jars/*:{kit.jars}/console/*"}
    if trial.for_agent:
        # Gradle and its wrapper need the network.
        shutil.copy(kit.runner / "gradle", trial.work / "gradlew")
        env["PATH"] = f"{kit.runner}:{kit.jdk.home}/bin"
    return Access(env, kit.readable())


_PLUMBING = r"org\.(?:junit|assertj)\.|polyglot\.|java\.base/(?:jdk\.internal\.|java\.lang\.reflect\.)"
_NOISE = [
    # Some of AssertJ's messages quote a whole stack, which goes on into JUnit.
    (r"(?m)^[ \t]+at org\.junit\.platform\..*\n(?:[ \t]+at .*\n)*", ""),
    (rf"(?m)^[ \t]+at (?:{_PLUMBING}).*\n", ""),
    (r"(?<=StackOverflowError\n)(?:\tat (?:java|jdk)\.\w+/.*\n)+", ""),  # where the stack runs out varies
    (r"(?m)^\tat jdk\.compiler/.*\n", ""),  # where javac crashed
    (r"(?m)^Note: src/test/\S+ uses .*\nNote: Recompile with .*\n", ""),  # no solution can mend the tests
    (r"\$\$Lambda(?:\$\d+)?/0x[0-9a-f]+", "$$Lambda"),
    (r"(?<=[\w;])@[0-9a-f]{4,8}\b", "@..."),
    (r'(?<=in thread ")((?:Thread|pool|ForkJoinPool)\b[^"\n]{0,60}?)-\d+"', r'\1"'),
]


def _clean(output: str) -> str:
    return substitute(_NOISE, output)


TOOLCHAIN = Toolchain(
    language="java",
    version=_version,
    prepare=_prepare,
    test=_test,
    clean=_clean,
    probe=_probe,
    equip=_equip,
    dependencies=lambda kit: java_jars.resolved(kit.jars),
)
