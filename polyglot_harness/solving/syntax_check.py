"""A program: `syntax_check.py GRAMMAR < source` prints the first syntax errors. Those and the grammar are JSON.

It has a process of its own because tree-sitter cannot be interrupted, and takes minutes over some degenerate code,
such as `List<List<List<...`. So that it starts quickly, it imports nothing of the package.
"""

import importlib
import json
import re
import resource
import sys
from collections.abc import Sequence
from contextlib import suppress

from tree_sitter import Language, Parser

_LIMITS = {resource.RLIMIT_CPU: 2, resource.RLIMIT_AS: 500_000_000, resource.RLIMIT_CORE: 0}
# Later errors are mostly echoes of the first.
_MAX_ERRORS = 3
_MACRO_NAME = re.compile(r"^[ \t]*+#[ \t]*+define[ \t]++(\w++)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*+#.*", re.MULTILINE)
_BRANCH = re.compile(r'^[ \t]*+(?:#[ \t]*+(?:else|elif|if 0)|extern "C")', re.MULTILINE)


def find_errors(
    text: str, module: str, respellings: Sequence[list[str]] = (), has_preprocessor: bool = False
) -> list[tuple[int, int, str]]:
    """The first and last line of each, counted from 1, and the token that is missing there, if known.

    A false complaint would cost a paid call, and could cost a pass. So `respellings` match valid code that the grammar
    in `module` rejects, and replace it with something that it accepts in the same place.
    """
    text = text.removesuffix("\n") + "\n"
    parser = Parser(Language(importlib.import_module(module).language()))
    if not parser.parse(text.encode()).root_node.has_error or (has_preprocessor and _needs_preprocessor(text)):
        return []
    for pattern, replacement in respellings:
        text = re.sub(pattern, replacement, text)
    by_line: dict[int, tuple[int, int, str]] = {}
    nodes = [parser.parse(text.encode()).root_node]
    while nodes and len(by_line) < _MAX_ERRORS:
        node = nodes.pop()
        if inner := [child for child in node.children if child.has_error]:
            nodes += reversed(inner)
        elif node.has_error:
            (first, _), (last, last_column) = node.start_point, node.end_point
            token = node.type if node.is_missing and not node.is_named else ""
            by_line.setdefault(first, (first + 1, last if last > first and last_column == 0 else last + 1, token))
    return list(by_line.values())


def _needs_preprocessor(text: str) -> bool:
    """Whether this text uses its own macros or conditional code, so that its syntax cannot be judged as it stands."""
    used = set(re.findall(r"\w+", _DIRECTIVE.sub("", text)))
    return bool(_BRANCH.search(text) or used.intersection(_MACRO_NAME.findall(text)))


if __name__ == "__main__":
    for kind, limit in _LIMITS.items():
        with suppress(ValueError):  # macOS refuses a limit on memory
            resource.setrlimit(kind, (limit, limit))
    print(json.dumps(find_errors(sys.stdin.buffer.read().decode(), **json.loads(sys.argv[1]))))
