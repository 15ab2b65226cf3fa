"""The part that each file of an exercise plays."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import PurePosixPath

ANSWERS = (".meta", ".approaches", ".articles")  # these hold the answer, or discuss it
INSTRUCTIONS = (".docs/introduction.md", ".docs/instructions.md", ".docs/instructions.append.md")
MAX_DEPTH = 32  # parts of a path; an agent can make a tree of any depth

# They decide how the tests are built and run, so they are the author's alone.
_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|Makefile|Cargo\.(toml|lock)|build\.rs|go\.(mod|sum|work)|(build|settings)\.gradle(\.kts)?|pom\.xml"
    r"|package(-lock)?\.json|tsconfig.*\.json|\w+\.config\.[cm]?[jt]s|requirements\.txt|pyproject\.toml|pytest\.(ini|py)"
    r"|tox\.ini|setup\.cfg|(conftest|sitecustomize|usercustomize)\.py"
)
_TEST_FILE = re.compile(
    r"(^|/)(tests|__tests__|__mocks__|testdata|src/test)/|(^|/)test_[^/]*$|([._](test|spec)|[a-z\d]Tests?)\.\w+$"
)
# What else tests a repository, or controls its tests.
_PROTECTED = re.compile(
    r"(^|/)(test|__snapshots__|__fixtures__|node_modules|\.cargo|[^/]+\.dist-info)/|^(testing|fixtures|spec|_?pytest)/"
    r"|(^|/)(tests\.py|(\w+_)?tests?\.rs|test\.[cm]?[jt]sx?|[^/]+\.(snap|lock|pth|test-d\.ts)|pnpm-\w+\.yaml"
    r"|go\.work\.sum|rust-toolchain(\.toml)?|requirements[\w.-]*\.(txt|in)|\.?pytest\.(ini|toml)|setupTests\.\w+"
    r"|\.(babel|swc|npm|yarn|coverage)rc[\w.]*|(jest|vitest|vite|babel)[.-][\w.-]*(config|setup|workspace)[\w.-]*)$"
    r"|^(setup|noxfile)\.py$"
)


@lru_cache(maxsize=256)
def matcher(pattern: str) -> Callable[[str], bool]:
    """A pattern as in .gitignore, but always from the task's folder. Raises ValueError for a malformed one."""
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines([f"/{pattern}"]).match_file


def is_build_file(name: str) -> bool:
    return bool(_BUILD_FILE.fullmatch(name.rpartition("/")[2]))


def is_named_like_a_test(name: str) -> bool:
    """Nothing in a hidden folder is, such as .claude/skills/tests/SKILL.md."""
    return bool(_TEST_FILE.search(name)) and not name.startswith(".")


def is_protected(name: str) -> bool:
    """In a repository: a test, its data, or a file that controls how tests are built and run. No solver changes one."""
    is_hidden = name.startswith(".") and "/" in name and not name.startswith(".cargo/")
    return not is_hidden and (is_named_like_a_test(name) or is_build_file(name) or bool(_PROTECTED.search(name)))


def is_outside(name: str) -> bool:
    return PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts


def is_plain_path(name: str) -> bool:
    """Whether a new file may have this path: it stays inside, fits any file system, and is no option to a compiler."""
    parts = name.split("/")
    return (
        name.isprintable()
        and not name.startswith(("-", "@", ".aider"))  # the run keeps its own .aider files beside the solver's
        and "\\" not in name
        and len(parts) <= MAX_DEPTH
        and len(name.encode()) < 1000
        and all(part.strip(". ") and part == part.strip() and len(part.encode()) < 250 for part in parts)
        and ".git" not in map(str.lower, parts)
    )


def parents_of(names: Iterable[str]) -> set[str]:
    """Every folder that these paths lie in, at any depth."""
    folders = {name.rpartition("/")[0] for name in names}
    return {str(each) for folder in folders - {""} for each in (folder, *PurePosixPath(folder).parents[:-1])}
