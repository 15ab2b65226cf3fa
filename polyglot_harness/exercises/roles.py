"""The part that each file of an exercise plays."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

ANSWERS = (".meta", ".approaches", ".articles")  # these hold the answer, or discuss it
INSTRUCTIONS = (".docs/introduction.md", ".docs/instructions.md", ".docs/instructions.append.md")

# They decide how the tests are built and run, so they are the author's alone.
_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|Makefile|Cargo\.(toml|lock)|build\.rs|go\.(mod|sum|work)|(build|settings)\.gradle(\.kts)?|pom\.xml"
    r"|package(-lock)?\.json|tsconfig.*\.json|\w+\.config\.[cm]?[jt]s|requirements\.txt|pyproject\.toml|pytest\.(ini|py)"
    r"|tox\.ini|setup\.cfg|(conftest|sitecustomize|usercustomize)\.py"
)
_TEST_FILE = re.compile(
    r"(^|/)(tests|__tests__|__mocks__|testdata|src/test)/|(^|/)test_[^/]*$|([._](test|spec)|[a-z\d]Tests?)\.\w+$"
)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What an exercise's own description says. Exercise explains the fields."""

    editable: tuple[str, ...]
    tests: tuple[str, ...]
    examples: tuple[str, ...]
    read_only: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()
    creatable: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    instruction_files: tuple[str, ...] = INSTRUCTIONS
    answers: tuple[str, ...] = ANSWERS
    reference_folder: str | None = None


def is_build_file(name: str) -> bool:
    return bool(_BUILD_FILE.fullmatch(name.rpartition("/")[2]))


def is_named_like_a_test(name: str) -> bool:
    return bool(_TEST_FILE.search(name))


def is_outside(name: str) -> bool:
    return PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts
