"""The jars that a build.gradle asks for, fetched with Maven."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from string import Template

from polyglot_harness.errors import BadInput
from polyglot_harness.judging.cache import cached, require_program, run_tool
from polyglot_harness.userfiles import read_text

_POM = Path(__file__).with_name("junit_runner") / "pom.xml"
_SCOPES = {"implementation": "compile", "api": "compile", "testImplementation": "test", "testRuntimeOnly": "test"}
_COMMENT = re.compile(r"/\*.*?\*/|(?<!:)//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(rf"^[ \t]*({'|'.join(_SCOPES)})\b(.*)", re.MULTILINE)
_COORDINATES = re.compile(r"""[ \t(]*(platform[ \t(]*)?["']([\w.-]+):([\w.-]+)(?::([\w.-]+))?["'][\s);]*""")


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
    """The file's dependencies, and JUnit's launcher, which Gradle adds by itself."""
    found = {Dependency("org.junit.platform", "junit-platform-launcher", "", "test")}
    for declaration in _DECLARATION.finditer(_COMMENT.sub("", read_text(build_file))):
        if not (match := _COORDINATES.fullmatch(declaration[2])):
            raise BadInput(f'{build_file}: `{declaration[0].strip()[:200]}` does not name "group:artifact:version".')
        found.add(Dependency(match[2], match[3], match[4] or "", "import" if match[1] else _SCOPES[declaration[1]]))
    if not any(dependency.artifact == "junit-bom" for dependency in found):
        raise BadInput(
            f"{build_file} does not take JUnit 5 from org.junit:junit-bom. "
            "For another build use --test-command java=COMMAND."
        )
    return sorted(found)


def fetch(dependencies: list[Dependency]) -> Path:
    """A directory with main-jars and test-jars, and with their classes unpacked in main and test."""
    pom = Template(read_text(_POM)).substitute(
        platforms="".join(each.xml() for each in dependencies if each.scope == "import"),
        dependencies="".join(each.xml() for each in dependencies if each.scope != "import"),
    )

    def build(directory: Path) -> None:
        (directory / "pom.xml").write_text(pom, encoding="utf-8")
        maven = require_program("mvn", "sudo apt-get install maven")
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
