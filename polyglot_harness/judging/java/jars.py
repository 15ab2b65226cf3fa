"""The jars that a build.gradle asks for, fetched with Maven."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from string import Template

from polyglot_harness.errors import BadInput
from polyglot_harness.judging.cache import blaming, cached, require_program, run_tool
from polyglot_harness.userfiles import read_text

_POM = Path(__file__).with_name("junit_runner") / "pom.xml"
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
_COORDINATES = re.compile(r"""[ \t(]*(platform[ \t(]*)?["']([\w.-]+):([\w.-]+)(?::([\w.-]+))?["'][\s)]*""")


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


def declared(build_file: Path) -> list[Dependency]:
    """The file's dependencies, with JUnit and AssertJ if it names no JUnit, and the launcher that Gradle adds."""
    build_file = build_file if build_file.exists() else build_file.with_suffix(".gradle.kts")
    found = _read(build_file, read_text(build_file)) if build_file.exists() else set()
    if not any("junit" in each.group for each in found):
        named = {each.artifact for each in found}
        found |= {each for each in _read(build_file, _DEFAULTS) if each.artifact not in named}
    versions = [each.version for each in sorted(found) if each.version and each.group in _JUNIT_5]
    if not versions:
        raise BadInput(
            f"{build_file} does not take JUnit 5, with a version, from org.junit:junit-bom or org.junit.jupiter. "
            "For another build, declare a toolchain: see docs/tasks.md."
        )
    found.add(Dependency("org.junit", "junit-bom", versions[0], "import"))
    if not any(each.artifact == "junit-platform-launcher" for each in found):
        found.add(Dependency("org.junit.platform", "junit-platform-launcher", "", "test"))
    return sorted(found)


def _read(build_file: Path, text: str) -> set[Dependency]:
    found = set()
    for declaration in _DECLARATION.finditer(_COMMENT.sub(r"\1", text)):
        if not (match := _COORDINATES.fullmatch(declaration[2])):
            raise BadInput(f'{build_file}: `{declaration[0].strip()[:200]}` does not name "group:artifact:version".')
        found.add(Dependency(match[2], match[3], match[4] or "", "import" if match[1] else _SCOPES[declaration[1]]))
    return found


def resolved(jars: Path) -> dict[str, str]:
    """The version of every jar that `fetch` brought, by group and artifact."""
    return dict(re.findall(r"(?m)^ +([\w.-]+:[\w.-]+):jar:(?:[\w.-]+:)?([^\s:]+):[a-z]+", read_text(jars / "resolved")))


def fetch(dependencies: list[Dependency]) -> Path:
    """A directory with main-jars and test-jars, their classes unpacked in main and test, and JUnit's console."""
    junit = next(each.version for each in dependencies if each.artifact == "junit-bom")
    pom = Template(read_text(_POM)).substitute(
        platforms="".join(each.xml() for each in dependencies if each.scope == "import"),
        dependencies="".join(each.xml() for each in dependencies if each.scope != "import"),
        console=re.sub(r"^5\.", "1.", junit),  # JUnit 5.x runs on its platform 1.x
    )

    def build(directory: Path) -> None:
        (directory / "pom.xml").write_text(pom, encoding="utf-8")
        maven = require_program("mvn", "sudo apt-get install maven")
        with blaming("Cannot fetch the jars that build.gradle lists."):
            run_tool([maven, "--batch-mode", "--quiet", "--strict-checksums", "validate"], cwd=directory)
        for part in ("main", "test"):
            _unpack(directory / f"{part}-jars", directory / part)

    return cached("java-jars", pom, build)


def _unpack(jars: Path, classes: Path) -> None:
    """javac indexes all of every jar at each start, but looks into a directory only for the packages in use."""
    classes.mkdir()
    for jar in sorted(jars.glob("*.jar")):
        with zipfile.ZipFile(jar) as archive:
            # Class files in packages only: no module-info, and no versions for other JDKs.
            names = [name for name in archive.namelist() if name.endswith(".class") and "-" not in name]
            archive.extractall(classes, names)
