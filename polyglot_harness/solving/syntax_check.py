"""A program: `syntax_check.py GRAMMAR < source` prints the first syntax errors as JSON.

It has a process of its own because tree-sitter cannot be interrupted, and takes minutes over some degenerate code,
such as Java's `List<List<List<...`. So that it starts quickly, it imports nothing of the package.
"""

import importlib
import json
import re
import resource
import sys
from contextlib import suppress

from tree_sitter import Language, Node, Parser

_LIMITS = {resource.RLIMIT_CPU: 2, resource.RLIMIT_AS: 500_000_000, resource.RLIMIT_CORE: 0}
# Later errors are mostly echoes of the first.
_MAX_ERRORS = 3

# Valid code that the grammars reject. A false complaint would cost a paid call, and could cost a pass.
# Each pattern's match is respelled as something that the grammar accepts in the same place, on the same line.
_RESPELLINGS = {
    "cpp": (
        (r"=[ \t]*+\{[^{}\n]{0,200}+\}(?=\s*+[,)])", "= 0"),  # void f(std::string s = {})
        (r"(?:->|\.)operator[ ]?(?:\(\)|[^\w\s(]{1,3}| [\w:]++)(?=\()", ".f"),  # it->operator*()
        (r"->\*", "+"),  # (this->*method)()
        (r"\b(?:\w{1,99}+::){1,9}\*", "*"),  # int (Robot::*method)()
        (r"\btypename[ ](?=[\w:]++[<:])(?=[^;\n]{0,200}?::)", ""),  # return typename Tree<T>::iterator(node)
        (r"(?m)^[ \t]*+(?:extern )?template (?:class|struct) [^;\n]*+;", ""),  # template class Tree<int>;
        (r"([?:][ \t]*+)throw\b", r"\1"),  # valid ? value : throw Error()
        (r"\b(typeid|va_arg)\([^()\n]{0,200}+\)", r"\1(x)"),  # typeid(int)
        (r"(\bnew\b[^;\n*]{0,200}+)\*++[ ]?\[", r"\1["),  # new Node*[size]
        (r"\b(?:unsigned|signed|long|short)(?: (?:long|int|char))*+(?=[({])", "int"),  # unsigned(size)
    ),
    "java": (
        (r"(\b(?:case|instanceof) )(?:final )?(?:\w++\.)*+", r"\1"),  # case Shape.Circle(var radius) ->
    ),
    "rust": (
        (r"\bdyn '\w++[ ]?\+", "dyn"),  # Box<dyn 'a + Fn()>
        (r"\b(str|try|char|bool)!", "m!"),
        (r"~", "+"),  # a macro's own operator
    ),
}
_MACRO_NAME = re.compile(r"^[ \t]*+#[ \t]*+define[ \t]++(\w++)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*+#.*", re.MULTILINE)
_BRANCH = re.compile(r'^[ \t]*+(?:#[ \t]*+(?:else|elif|if 0)|extern "C")', re.MULTILINE)


def find_errors(text: str, grammar: str) -> list[tuple[int, int, str]]:
    """The first and last line of each, counted from 1, and the token that is missing there, if known."""
    text = text.removesuffix("\n") + "\n"
    parser = Parser(Language(importlib.import_module(f"tree_sitter_{grammar}").language()))
    if not parser.parse(text.encode()).root_node.has_error or (grammar == "cpp" and _needs_preprocessor(text)):
        return []
    for pattern, replacement in _RESPELLINGS.get(grammar, ()):
        text = re.sub(pattern, replacement, text)
    by_line: dict[int, tuple[int, int, str]] = {}
    nodes = [parser.parse(text.encode()).root_node]
    while nodes and len(by_line) < _MAX_ERRORS:
        node = nodes.pop()
        if inner := [child for child in node.children if child.has_error]:
            nodes += reversed(inner)
        elif node.has_error:
            by_line.setdefault(node.start_point[0], _describe(node))
    return list(by_line.values())


def _describe(node: Node) -> tuple[int, int, str]:
    (first, _), (last, last_column) = node.start_point, node.end_point
    if last > first and last_column == 0:
        last -= 1
    return first + 1, last + 1, node.type if node.is_missing and not node.is_named else ""


def _needs_preprocessor(text: str) -> bool:
    """Whether this C++ uses its own macros or conditional code, so that its syntax cannot be judged as it stands."""
    used = set(re.findall(r"\w+", _DIRECTIVE.sub("", text)))
    return bool(_BRANCH.search(text) or used.intersection(_MACRO_NAME.findall(text)))


if __name__ == "__main__":
    for kind, limit in _LIMITS.items():
        with suppress(ValueError):  # macOS refuses a limit on memory
            resource.setrlimit(kind, (limit, limit))
    print(json.dumps(find_errors(sys.stdin.buffer.read().decode(), sys.argv[1])))
