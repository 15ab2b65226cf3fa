"""Find syntax errors, and undefined names in Python, without running anything."""

import ast
import importlib
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import splitext
from typing import TYPE_CHECKING

from polyglot_harness.records import Files

if TYPE_CHECKING:
    from tree_sitter import Node

# A larger file is left to the compiler: recovering from errors takes a parser more than linear time.
MAX_LINTED_CHARACTERS = 100_000
_GRAMMARS = {
    ".cpp": "cpp",
    ".h": "cpp",
    ".hpp": "cpp",
    ".go": "go",
    ".java": "java",
    ".js": "javascript",
    ".rs": "rust",
}
_SOURCE_NAME = "model-written-code"
# CPython 3.11 keeps one recursion counter for all threads that build a syntax tree.
_PYTHON_PARSER = threading.Lock()


@dataclass(frozen=True)
class Complaint:
    template: str  # the name of the one that words it
    path: str
    line: int
    detail: str


def lint(files: Files) -> list[Complaint]:
    complaints: list[Complaint] = []
    for path, text in files.items():
        suffix = splitext(path)[1]
        if len(text) > MAX_LINTED_CHARACTERS:
            continue
        if suffix == ".py":
            complaints += _lint_python(path, text)
        elif suffix in _GRAMMARS:
            complaints += _lint_with_grammar(path, text, _GRAMMARS[suffix])
    return complaints


def _lint_python(path: str, text: str) -> list[Complaint]:
    from pyflakes import checker, messages

    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    try:
        with _PYTHON_PARSER:
            # Only the compiler finds some errors, such as a `return` outside a function.
            compile(text.encode(), _SOURCE_NAME, "exec", dont_inherit=True)
            found = checker.Checker(ast.parse(text.encode(), _SOURCE_NAME), path, withDoctest=False).messages
    except SyntaxError as error:
        return [Complaint("lint_syntax", path, error.lineno or 1, error.msg)]
    except (ValueError, RecursionError, MemoryError):
        return []  # a null byte, or nesting too deep to check: the tests will tell
    undefined = [each for each in found if isinstance(each, messages.UndefinedName | messages.UndefinedLocal)]
    first_uses = {str(each.message_args[0]): each.lineno for each in sorted(undefined, key=lambda each: -each.lineno)}
    return [
        Complaint("lint_undefined_name", path, first_uses[name], name)
        for name in sorted(first_uses, key=first_uses.__getitem__)
    ]


def _lint_with_grammar(path: str, text: str, grammar: str) -> list[Complaint]:
    from tree_sitter import Language, Parser

    parser = Parser(Language(importlib.import_module(f"tree_sitter_{grammar}").language()))
    tree = parser.parse(text.encode())
    return [Complaint("lint_syntax", path, node.start_point[0] + 1, node.type) for node in _errors(tree.root_node)]


def _errors(root: "Node") -> Iterator["Node"]:
    stack = [root]
    while stack:
        node = stack.pop()
        if node.is_error or node.is_missing:
            yield node
        elif node.has_error:
            stack += reversed(node.children)
