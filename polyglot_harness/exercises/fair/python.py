"""Python: functions, classes and the names of constants. Its own parser is at hand, so tree-sitter is not needed."""

import ast
import copy
from collections.abc import Iterator
from contextlib import suppress

from polyglot_harness.exercises.fair.syntax import MANY, Declaration, most_arguments
from polyglot_harness.exercises.python_syntax import despite_other_threads

_REST = Declaration("", "...", "...", incidental=True)


def uses(source: str) -> Iterator[str]:
    for node in ast.walk(_parse(source)):
        if isinstance(node, ast.alias):
            yield node.name
        elif isinstance(node, ast.Attribute):
            yield from (node.attr, f".{node.attr}")
        elif isinstance(node, ast.Call):
            count = MANY if any(isinstance(each, ast.Starred) for each in node.args) else len(node.args)
            yield f"{getattr(node.func, 'attr', getattr(node.func, 'id', ''))}/{count}"
            yield from (f"{keyword.arg}=" for keyword in node.keywords)


def outline(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    return _inside(_parse(source).body, "", used)


def _parse(source: str) -> ast.Module:
    with suppress(SyntaxError):  # a stub may be unfinished, and the judge reports faulty tests
        return despite_other_threads(lambda: ast.parse(source))
    return ast.Module([], [])


def _inside(body: list[ast.stmt], owner: str, used: set[str]) -> Iterator[Declaration]:
    dot = "." * bool(owner)
    for node in body:
        if isinstance(node, ast.ClassDef):
            found = [*_inside(node.body, node.name, used), *_attributes(node)]
            first = {each.signature: each for each in reversed(found)}
            yield Declaration(dot + node.name, node.name, _head(node), (*reversed(first.values()), _REST), is_type=True)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _function(node, owner, used)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            name = node.target.id  # a dataclass's fields are also its constructor's parameters
            use = "" if dot and not name.startswith("_") else dot + name
            yield Declaration(use, name, f"{name}: {ast.unparse(node.annotation)}" + " = ..." * bool(node.value))
        elif isinstance(node, ast.Assign):
            names = [each.id for target in node.targets for each in ast.walk(target) if isinstance(each, ast.Name)]
            yield from (Declaration(dot + name, name, f"{name} = ...") for name in names)


def _function(node: ast.FunctionDef | ast.AsyncFunctionDef, owner: str, used: set[str]) -> Iterator[Declaration]:
    most = most_arguments(owner if node.name == "__init__" else node.name, used)
    if most is None and node.name == "__init__":
        return
    # What counts is how many arguments the tests can pass, and the names of those that they pass by name.
    takes = MANY if node.args.vararg else len(node.args.posonlyargs + node.args.args) - bool(owner)
    by_name = sorted(each.arg for each in node.args.args + node.args.kwonlyargs if f"{each.arg}=" in used)
    signature = f"{node.name}/{min(takes, MANY if most is None else most)}{by_name}"
    is_property = any(ast.unparse(each).endswith(("property", ".setter")) for each in node.decorator_list)
    is_special = owner and node.name.startswith("__") and node.name.endswith("__")
    use = "" if is_special else "." * bool(owner) + node.name
    yield Declaration(use, node.name if is_property else signature, f"{_head(node)} ...")


def _attributes(node: ast.ClassDef) -> Iterator[Declaration]:
    for each in ast.walk(node):
        if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store) and ast.unparse(each.value) == "self":
            yield Declaration(f".{each.attr}", each.attr, f"{each.attr}: ...")


def _head(node: ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    bare = copy.copy(node)
    bare.body = []
    # Other decorators, such as a cache, are part of the solution.
    kept = ("property", "classmethod", "staticmethod", "dataclass")
    bare.decorator_list = [each for each in node.decorator_list if ast.unparse(each).partition("(")[0].endswith(kept)]
    return ast.unparse(bare).strip()
