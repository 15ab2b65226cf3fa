"""Java: what `gradle test` does, by a warm javac and then the JUnit launcher in a fresh JVM."""

import functools
import os
import re
import resource
import shutil
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path
from string import Template

from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging.cache import cached, check_version, fetching, find_program, place_of, run_tool
from polyglot_harness.judging.output import Report, Test, cleaned, one_line
from polyglot_harness.judging.toolchain import BUILT, JOB, Needs, Toolchain, Trial, WarmCompiler
from polyglot_harness.sandbox import Access, Completed
from polyglot_harness.userfiles import read_text

_SCOPES = {
    **dict.fromkeys(("implementation", "api", "compileOnly"), "compile"),
    **dict.fromkeys(("runtimeOnly", "testImplementation", "testCompileOnly", "testRuntimeOnly"), "test"),
}
_JUNIT_5 = ("org.junit", "org.junit.jupiter")
_DEFAULTS = """
    testImplementation "org.junit.jupiter:junit-jupiter:5.10.0"
    testImplementation "org.assertj:assertj-core:3.25.1"
"""
_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|/\*.*?\*/|//[^\n]*""", re.DOTALL)
_DECLARATION = re.compile(rf"(?:^|(?<=[{{;]))[ \t]*({'|'.join(_SCOPES)})\b([^;}}\n]*)", re.MULTILINE)
_RESOLVED = re.compile(r"(?m)^ +([\w.-]+:[\w.-]+):jar:(?:[\w.-]+:)?([^\s:]+):[a-z]+")
_COORDINATES = re.compile(r"""[ \t(]*(platform[ \t(]*)?["']([\w.-]+):([\w.-]+)(?::([\w.-]+))?["'][\s)]*""")

_INSTALL = "sudo apt-get install default-jdk-headless"
_RUNNER = Path(__file__).with_name("junit_runner")
_REJECTED = 10  # the exit status of polyglot.Compile
_STARTED = "Running the tests.\n"
_DISABLED_WITH_REASON = re.compile(r"@Disabled\([^)]*\)")
_DISABLED = re.compile(r'@(?:org\.junit\.jupiter\.api\.)?Disabled\b(?:\s*\((?:"(?:\\.|[^"\\])*"|[^")])*\))?')

_JVM = (
    *("-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m", "-Xlog:disable"),  # the heap is Gradle's default
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:ArchiveRelocationMode=0"),
    *("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US", "-Duser.timezone=UTC"),
)
# Compiling the libraries' start-up code costs more than it saves. The solution's own code is compiled as usual.
_LATER = [f"-XX:CompileCommand=CompileThresholdScaling,{top}/*.*,15.0" for top in ("java", "jdk", "sun", "org")]
_FOR_TESTS = ("-ea", "-XX:CompileCommand=quiet", *_LATER)
# The optimising compiler would cost javac more than it saves in a whole run.
_FOR_JAVAC = ("-XX:TieredStopAtLevel=1", "-Xms128m")
# Compiled frames are smaller than interpreted ones. With less stack, it accepts nothing that a cold javac cannot.
_WARM = ("-Xss512k", "polyglot.Compile", "warm")
_OPTIONS = ("-g", "-proc:none", "-encoding", "UTF-8", "-sourcepath", "", "-processorpath", "/nonexistent")
_PLUMBING = r"org\.(?:junit|assertj)\.|polyglot\.|java\.base/(?:jdk\.internal\.|java\.lang\.reflect\.)"
_NOISE = (
    # Some of AssertJ's messages quote a whole stack, which goes on into JUnit.
    (r"(?m)^[ \t]+at org\.junit\.platform\..*\n(?:[ \t]+at .*\n)*", ""),
    (rf"(?m)^[ \t]+at (?:{_PLUMBING}).*\n", ""),
    (r"(?<=StackOverflowError\n)(?:\tat (?:java|jdk)\.\w+/.*\n)+", ""),  # where the stack runs out varies
    (r"(?m)^\tat jdk\.compiler/.*\n", ""),  # where javac crashed
    (r"(?m)^Note: src/test/\S+ uses .*\nNote: Recompile with .*\n", ""),  # no solution can mend the tests
    (r"\$\$Lambda(?:\$\d+)?/0x[0-9a-f]+", "$$Lambda"),
    (r"(?<=[\w;])@[0-9a-f]{4,8}\b", "@..."),
    (r'(?<=in thread ")((?:Thread|pool|ForkJoinPool)\b[^"\n]{0,60}?)-\d+"', r'\1"'),
)


@dataclass(frozen=True, order=True)
class Dependency:
    group: str
    artifact: str
    version: str  # empty where a platform sets it
    scope: str  # Maven's word; "import" is a platform

    def xml(self) -> str:
        tags = {"groupId": self.group, "artifactId": self.artifact, "version": self.version, "scope": self.scope}
        tags["type"] = "pom" if self.scope == "import" else "jar"
        return f"<dependency>{''.join(f'<{tag}>{text}</{tag}>' for tag, text in tags.items() if text)}</dependency>"


def declared_jars(build_file: Path) -> list[Dependency]:
    """The file's dependencies, with JUnit and AssertJ if it names no JUnit, and the launcher that Gradle adds."""
    build_file = build_file if build_file.exists() else build_file.with_suffix(".gradle.kts")
    found = _read_build(build_file, read_text(build_file)) if build_file.exists() else set()
    if not any("junit" in each.group for each in found):
        named = {each.artifact for each in found}
        found |= {each for each in _read_build(build_file, _DEFAULTS) if each.artifact not in named}
    versions = [each.version for each in sorted(found) if each.version and each.group in _JUNIT_5]
    if not versions:
        raise BadInput(f"{build_file} does not take JUnit 5, with a version. Declare a toolchain: see docs/tasks.md.")
    found.add(Dependency("org.junit", "junit-bom", versions[0], "import"))
    if not any(each.artifact == "junit-platform-launcher" for each in found):
        found.add(Dependency("org.junit.platform", "junit-platform-launcher", "", "test"))
    return sorted(found)


def _read_build(build_file: Path, text: str) -> set[Dependency]:
    found = set()
    for declaration in _DECLARATION.finditer(_COMMENT.sub(r"\1", text)):
        if not (match := _COORDINATES.fullmatch(declaration[2])):
            raise BadInput(f'{build_file}: `{declaration[0].strip()[:200]}` does not name "group:artifact:version".')
        found.add(Dependency(match[2], match[3], match[4] or "", "import" if match[1] else _SCOPES[declaration[1]]))
    return found


def _fetch(dependencies: list[Dependency]) -> Path:
    """A directory with main-jars and test-jars, their classes unpacked in main and test, and JUnit's console."""
    junit = next(each.version for each in dependencies if each.artifact == "junit-bom")
    pom = Template(read_text(_RUNNER / "pom.xml")).substitute(
        platforms="".join(each.xml() for each in dependencies if each.scope == "import"),
        dependencies="".join(each.xml() for each in dependencies if each.scope != "import"),
        console=re.sub(r"^5\.", "1.", junit),  # JUnit 5.x runs on its platform 1.x
    )

    def build(directory: Path) -> None:
        (directory / "pom.xml").write_text(pom, encoding="utf-8")
        maven = find_program("mvn", "sudo apt-get install maven")
        with fetching("Cannot fetch the jars that build.gradle lists."):
            run_tool([maven, "--batch-mode", "--quiet", "--strict-checksums", "validate"], cwd=directory)
        # javac indexes all of every jar at each start, but looks into a directory only for the packages in use.
        for part in ("main", "test"):
            (directory / part).mkdir()
            for jar in sorted(directory.glob(f"{part}-jars/*.jar")):
                with zipfile.ZipFile(jar) as archive:  # no module-info, and no versions for other JDKs
                    names = [name for name in archive.namelist() if name.endswith(".class") and "-" not in name]
                    archive.extractall(directory / part, names)

    return cached("java-jars", pom, build)


def _jdk() -> tuple[Path, str]:
    """The JDK that Gradle would take: JAVA_HOME's, else the one on PATH."""
    if 0 <= (limit := resource.getrlimit(resource.RLIMIT_AS)[0] / 2**30) < 8:  # a JVM reserves 2 GB, and more a thread
        raise RunStopped(f"Java needs 8 GB of address space, and `ulimit -v` allows {limit:.1f} GB. Lift that limit.")
    chosen = Path(os.environ.get("JAVA_HOME") or "/nonexistent", "bin", "java")
    return _inspect(chosen if chosen.exists() else find_program("java", _INSTALL))


@functools.cache
def _inspect(launcher: Path) -> tuple[Path, str]:
    """Ask the program itself where it lives, since it may be a version manager's shim."""
    said = subprocess.run([launcher, "-XshowSettings:properties", "-version"], capture_output=True, text=True).stderr
    settings = dict(re.findall(r"^ +java\.(home|version) = (.+)$", said, re.MULTILINE))
    if len(settings) < 2:
        raise RunStopped(f"{launcher} does not work: {one_line(said)}")
    check_version("JDK", settings["version"], "17", _INSTALL)
    if not Path(settings["home"], "bin/javac").exists():
        raise RunStopped(f"The Java in {settings['home']} has no compiler. Install one with: {_INSTALL}")
    return Path(settings["home"]), f"JDK {settings['version']}"


class Java(Toolchain):
    noise = _NOISE
    version = staticmethod(lambda _: _jdk()[1])

    def prepare(self, needs: Needs) -> None:
        if not any(name.endswith(".java") for name in needs.exercise.tests):
            raise BadInput(f"{needs.exercise.path} lists no .java file among its tests.")
        (self.jdk, version), self.jars = _jdk(), _fetch(declared_jars(needs.exercise.path / "build.gradle"))
        self.dependencies = dict(_RESOLVED.findall(read_text(self.jars / "resolved")))
        # An archive is tied to one build of the JDK, and to the jars' modification times.
        stamps = [path.stat().st_mtime_ns for path in (self.jdk / "lib/modules", self.jars / "pom.xml")]
        sources = [path.read_bytes() for path in (_RUNNER / "gradle", *sorted(_RUNNER.rglob("*.java")))]
        key = (self.jdk, version, self.jars, stamps, _JVM, _FOR_TESTS, sources)
        self.runner = place_of("java", key)  # runner.jar, the class archive and the stand-in for Gradle
        self.archive = f"-XX:SharedArchiveFile={self.runner}/classes.jsa"
        # conda keeps the JDK in lib/jvm, and the libraries that it links to in lib.
        home = self.jdk.parent if self.jdk.parent.name == "lib" else self.jdk
        self.access = Access({}, [home, self.jars, self.runner])
        cached("java", key, lambda _: self._build(needs))

    def _test_jvm(self, *more_classes: Path) -> list[str | Path]:
        """The archive holds only while the class path starts as it did when the archive was made."""
        class_path = [self.runner / "runner.jar", *sorted(self.jars.glob("test-jars/*.jar")), *more_classes]
        return [self.jdk / "bin/java", *_JVM, *_FOR_TESTS, "-cp", os.pathsep.join(map(str, class_path))]

    def _build(self, needs: Needs) -> None:
        """Compile the runner, then archive the classes that the tests of the warm-up exercise load."""
        shutil.copyfile(_RUNNER / "gradle", self.runner / "gradle").chmod(0o755)
        with needs.trial() as trial:
            classes = str(trial.scratch / "runner")
            options = ["-proc:none", "-XDstringConcat=inline", "-cp", str(self.jars / "test"), "-d", classes]
            run_tool([self.jdk / "bin/javac", *options, *_RUNNER.glob("*.java")])
            run_tool([self.jdk / "bin/jar", "cf", self.runner / "runner.jar", "-C", classes, "."])
            for path in (_RUNNER / "warmup").rglob("*.java"):
                if path.stem != "AssertjTest" or (self.jars / "test/org/assertj").exists():
                    write_files(trial.work, {str(path.relative_to(_RUNNER / "warmup")): path.read_text()})
            loaded, built = trial.scratch / "loaded", self._compile(trial, warm=False)
            done = built if built.status else self._run_tests(trial, f"-XX:DumpLoadedClassList={loaded}")
            if not trial.read(trial.scratch / "report"):
                raise RunStopped(f"The Java toolchain does not work here: {one_line(done.output)}")
            run_tool([*self._test_jvm(), "-Xshare:dump", f"-XX:SharedClassListFile={loaded}", self.archive])
        (self.runner / "classes.jsa").chmod(0o644)

    def test(self, trial: Trial) -> Report:
        # The published rules remove only `@Disabled(...)`, and only from the listed test files.
        exercise, pattern = self.exercise, _DISABLED if self.all_tests else _DISABLED_WITH_REASON
        names = {*exercise.tests, *(n for n in exercise.file_names() if self.all_tests and n.startswith("src/test/"))}
        write_files(trial.work, {n: pattern.sub("", exercise.text(n)) for n in names if n.endswith(".java")})
        built = self._compile(trial)
        if built.status or built.timed_out:
            trial.require_started("The JVM", built.status == _REJECTED)
            return Report(built.output, built=False)
        ran = self._run_tests(trial, self.archive)
        trial.require_started("The JVM", _STARTED in ran.output)
        log = cleaned(trial.read(trial.scratch / "report"), trial.work, trial.scratch, _NOISE)
        found = sorted(re.findall(r"(?m)^(passed|failed|skipped) (.*)", log))
        tests = [Test(name, outcome, name.partition(" > ")[0]) for outcome, name in found]
        return Report(built.output + ran.output.replace(_STARTED, ""), tests, whole=log.endswith("\nwhole"))

    def _compile(self, trial: Trial, warm: bool = True) -> Completed:
        """Two compilations, so that the solution sees neither the tests nor their libraries."""
        names = sorted(path.relative_to(trial.work).as_posix() for path in trial.work.rglob("*.java"))
        tests = [name for name in names if name.startswith("src/test/java/") or name in self.exercise.tests]
        others = sorted(set(names) - set(tests))
        main = [name for name in others if name.startswith("src/main/java/")] or others
        lines = [[*_OPTIONS, "-cp", f"{self.jars}/main", "-d", f"{BUILT}/main"], main]
        lines += [[*_OPTIONS, "-cp", f"{BUILT}/main{os.pathsep}{self.jars}/test", "-d", f"{BUILT}/test"], tests]
        (trial.work / JOB).write_text("\n".join(map("\0".join, lines)), encoding="utf-8")
        jvm = (self.jdk / "bin/java", *_JVM, *_FOR_JAVAC, "-cp", self.runner / "runner.jar")
        done = WarmCompiler.compile((*jvm, *_WARM), self.access, trial, [*main, *tests]) if warm else None
        return done or trial.run([*jvm, "polyglot.Compile"], self.access)

    def _run_tests(self, trial: Trial, sharing: str) -> Completed:
        built, scratch = (trial.work / BUILT).resolve(), trial.scratch
        jvm = self._test_jvm(built / "test", built / "main", *sorted(trial.work.glob("src/*/resources")))
        argv = [*jvm, sharing, f"-Djava.io.tmpdir={scratch}", "polyglot.RunTests", built / "test", scratch / "report"]
        return trial.run(argv, self.access)

    def equip(self, trial: Trial) -> Access:
        env = {"JAVA_HOME": str(self.jdk), "CLASSPATH": f".:{self.jars}/test-jars/*:{self.jars}/console/*"}
        if trial.for_agent:  # Gradle and its wrapper need the network
            shutil.copy(self.runner / "gradle", trial.work / "gradlew")
            env["PATH"] = f"{self.runner}:{self.jdk}/bin"
        return Access(env, self.access.readable)
