"""The part that each file of an exercise plays."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import PurePosixPath

from polyglot_harness.exercises.languages import LANGUAGES

ANSWERS = (".meta", ".approaches", ".articles")  # these hold the answer, or discuss it
INSTRUCTIONS = (".docs/introduction.md", ".docs/instructions.md", ".docs/instructions.append.md")
MAX_DEPTH = 32  # parts of a path; an agent can make a tree of any depth

_BUILD_FILE = re.compile("|".join(pattern for row in LANGUAGES.values() for pattern in row.build_files))
_TEST_FILE = re.compile(
    r"(^|/)(tests|__tests__|__mocks__|testdata|src/test)/|(^|/)test_[^/]*$|([._](test|spec)|[a-z\d]Tests?)\.\w+$"
)
_TEST_ATTRIBUTE = re.compile(rb"#\[\s*(cfg\((all\()?test\b|(\w+::)?test\b)")
_IN_ANY_LANGUAGE = ("test/.*", "^(testing|fixtures|spec)/.*", r"[^/]+\.(snap|lock)")
_PROTECTED = "|".join([*_IN_ANY_LANGUAGE, *(pattern for row in LANGUAGES.values() for pattern in row.protected)])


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
    is_listed = bool(re.search(f"(^|/)({_PROTECTED})$", name))
    is_hidden = name.startswith(".") and "/" in name and not name.startswith(".cargo/")
    return not is_hidden and (is_named_like_a_test(name) or is_build_file(name) or is_listed)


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


def split_tests(name: str, text: str) -> tuple[str, str]:
    """The file without its test items, and those items. Rust keeps tests in sources, where no path hides them."""
    if not name.endswith(".rs"):
        return text, ""
    from polyglot_harness.exercises.fair.syntax import parse

    data = text.encode(errors="replace")
    source, tests, start, is_test = b"", b"", 0, False
    for node in parse("tree_sitter_rust", data.decode()).children:
        if node.type == "attribute_item":  # it belongs to the item that follows
            is_test |= bool(_TEST_ATTRIBUTE.match(data, node.start_byte))
        elif "comment" not in node.type:
            item = data[start : node.end_byte]
            source, tests = (source, tests + item) if is_test else (source + item, tests)
            start, is_test = node.end_byte, False
    return (source + data[start:]).decode(), tests.decode()


def with_tests_of(name: str, text: str, commit_text: str) -> str:
    """A solver's file, with the commit's tests in place of its own."""
    (source, own), hidden = split_tests(name, text), split_tests(name, commit_text)[1]
    return text if own == hidden else f"{source}\n{hidden}\n"
