"""The table of languages: all that is known about each, apart from how it is judged."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath


@dataclass(frozen=True)
class Grammar:
    """A tree-sitter grammar, as a syntax check. A false complaint would cost a paid call, and could cost a pass."""

    module: str
    # Valid code that it rejects. Each match is respelled as something that it accepts in the same place.
    respellings: tuple[tuple[str, str], ...] = ()
    has_preprocessor: bool = False


@dataclass(frozen=True)
class Language:
    name: str  # as in an exercise's id
    title: str  # as people write it
    suffixes: tuple[str, ...] = ()
    nicknames: tuple[str, ...] = ()  # for --languages
    other_tags: tuple[str, ...] = ()  # what else models tag a fence of its code with
    lint: Grammar | str | None = None  # a grammar, or the name of a checker in solving/lint.py
    new_file: str | None = None  # a pattern for the names of files that a solver may add beside the editable ones
    new_file_template: str | None = None  # the template that tells a model so
    # A pattern and its replacement, which aider's harness applies to the tests before it runs their own command.
    enable_tests: tuple[str, str] | None = None

    def allows_new_file(self, file_name: str) -> bool:
        return bool(self.new_file and re.fullmatch(self.new_file, file_name, re.ASCII))


_CPP_RESPELLINGS = (
    (r"=[ \t]*+\{[^{}\n]{0,200}+\}(?=\s*+[,)])", "= 0"),  # void f(std::string s = {})
    (r"(?:->|\.)operator[ ]?(?:\(\)|[^\w\s(]{1,3}| [\w:]++)(?=\()", ".f"),  # it->operator*()
    (r"->\*", "+"),  # (this->*method)()
    (r"\b(?:\w{1,99}+::){1,9}\*", "*"),  # int (Robot::*method)()
    (r"\btypename[ ](?=[\w:]++[<:])(?=[^;\n]{0,200}?::)", ""),  # return typename Tree<T>::iterator(node)
    (r"(?m)^[ \t]*+(?:extern )?template (?:class|struct) [^;\n]*+;", ""),  # template class Tree<int>;
    (r"([?:][ \t]*+)throw\b", r"\1"),  # valid ? value : throw Error()
    (r"\b(typeid|va_arg)\([^()\n]{0,200}+\)", r"\1(x)"),  # typeid(int)
    (r"(\bnew\b[^;\n*]{0,200}+)\*++[ ]?\[", r"\1["),  # new Node*[size]
    (r"\b(?:unsigned|signed|long|short)(?>(?: (?:long|int|char))*)(?=[({])", "int"),  # unsigned(size)
)
_JAVA_RESPELLINGS = ((r"(\b(?:case|instanceof) )(?:final )?(?>(?:\w++\.)*)", r"\1"),)  # case Shape.Circle(var r) ->
_RUST_RESPELLINGS = (
    (r"\bdyn '\w++[ ]?\+", "dyn"),  # Box<dyn 'a + Fn()>
    (r"\b(str|try|char|bool)!", "m!"),
    (r"~", "+"),  # a macro's own operator
)
_ROWS = (
    Language(
        "cpp",
        "C++",
        (".cpp", ".h", ".hpp", ".cc"),
        nicknames=("c++",),
        other_tags=("cxx", "c"),
        lint=Grammar("tree_sitter_cpp", _CPP_RESPELLINGS, has_preprocessor=True),
    ),
    Language("go", "Go", (".go",), ("golang",), lint=Grammar("tree_sitter_go")),
    Language(
        "java",
        "Java",
        (".java",),
        lint=Grammar("tree_sitter_java", _JAVA_RESPELLINGS),
        new_file=r"[A-Za-z_$][\w$]{0,200}\.java",
        new_file_template="new_java_classes",
        enable_tests=(r"@Disabled\([^)]*\)", ""),
    ),
    Language(
        "javascript",
        "JavaScript",
        (".js", ".mjs", ".cjs", ".jsx"),
        nicknames=("js",),
        other_tags=("typescript", "ts"),
        lint=Grammar("tree_sitter_javascript"),
        enable_tests=(r"\bxtest\(", "test("),
    ),
    Language("python", "Python", (".py",), ("py",), ("python3",), lint="pyflakes"),
    Language("rust", "Rust", (".rs",), ("rs",), lint=Grammar("tree_sitter_rust", _RUST_RESPELLINGS)),
    # No lint: its grammar lags behind the language, so errors are left to the compiler.
    Language("typescript", "TypeScript", (".ts", ".mts", ".cts", ".tsx"), ("ts",), ("javascript", "js")),
)
LANGUAGES = {row.name: row for row in _ROWS}


def language_named(name: str) -> Language:
    """By its name or a nickname. A language that is not in the table has no lint and allows no new files."""
    return next((row for row in _ROWS if name in (row.name, *row.nicknames)), Language(name, name.capitalize()))


def language_of(path: str) -> Language | None:
    """The row that a file's suffix belongs to."""
    return next((row for row in _ROWS if PurePosixPath(path).suffix in row.suffixes), None)


@cache
def fence_tags(path: str) -> frozenset[str]:
    """What models write after the fence that opens this file's code."""
    if row := language_of(path):
        return frozenset([row.name, *row.nicknames, *row.other_tags, *(suffix[1:] for suffix in row.suffixes)])
    from pygments.lexers import get_all_lexers

    file = PurePosixPath(path)
    lexers = get_all_lexers(plugins=False)
    known = (tags for _, tags, patterns, _ in lexers if any(fnmatchcase(file.name, each) for each in patterns))
    return frozenset([file.suffix[1:].lower()]).union(*known)
