"""JavaScript: what a module exports. Two functions are alike if they take the same number of arguments."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from polyglot_harness.exercises.fair import syntax
from polyglot_harness.exercises.fair.syntax import Declaration, field, head, is_field, leaves, parse, text

_FUNCTIONS = ("arrow_function", "function_expression", "generator_function")
_CALLED_BY_THE_LANGUAGE = ("constructor", "[Symbol.iterator]", "[Symbol.asyncIterator]")


def outline(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    statements = parse("tree_sitter_javascript", source).named_children
    lists = [each for each in statements if text(each).startswith(("export", "module.exports"))]
    listed = {text(leaf) for each in lists if not each.child_by_field_name("declaration") for leaf in leaves(each)}
    for statement in statements:
        node = statement.child_by_field_name("declaration") or statement
        is_default = "default" in (child.type for child in statement.children)
        prefix = "export default " if is_default else "export "
        for part in node.named_children if node.type in ("lexical_declaration", "variable_declaration") else [node]:
            if (name := field(part, "name")) and (node != statement or name in listed):
                yield _exported(part, "" if is_default else name, prefix, used)


def _exported(node: Node, use: str, prefix: str, used: set[str]) -> Declaration:
    name = field(node, "name")
    if node.type == "class_declaration":
        line = f"{prefix}{head(node, _is_body)} {{"
        return Declaration(use, name, line, tuple(_members(node, used)), "}", is_type=True)
    if node.type != "variable_declarator":
        count, line = _function(node, syntax.most_arguments(name, used))
        return Declaration(use, f"{name}/{count}", f"{prefix}{line}")
    value = node.child_by_field_name("value")
    if value and value.type in _FUNCTIONS:
        count, line = _function(value, syntax.most_arguments(name, used))
        return Declaration(use, f"{name}/{count}", f"{prefix}const {name} = {line};")
    return Declaration(use, name, f"{prefix}const {name} = ...;")


def _members(node: Node, used: set[str]) -> Iterator[Declaration]:
    methods = [each for each in node.children[-1].named_children if each.type == "method_definition"]
    for method in methods:
        name, kinds = field(method, "name"), [child.type for child in method.children]
        use = "" if name in _CALLED_BY_THE_LANGUAGE else f".{name}"
        most = syntax.most_arguments(field(node, "name") if name == "constructor" else name, used)
        count, line = _function(method, most)
        if most or name != "constructor":
            yield Declaration(use, f".{name}" if "get" in kinds else f"{'static' in kinds} {name}/{count}", line)
    words = [text(leaf) for leaf in leaves(node)]
    assigned = [words[at + 2] for at in range(len(words) - 3) if words[at : at + 4 : 3] == ["this", "="]]
    declared = [field(each, "property") for each in node.children[-1].named_children if each.type == "field_definition"]
    for name in dict.fromkeys([*declared, *assigned]):
        if all(name != field(method, "name") for method in methods):
            yield Declaration(f".{name}", f".{name}", f"{name};")


def _function(node: Node, most: int | None) -> tuple[int, str]:
    """How many parameters it has, and its text. Those that no test passes are the reference's own affair."""
    listed = node.child_by_field_name("parameters")
    parameters = [each for each in listed.named_children if each.type != "comment"] if listed else [node]
    unused = parameters[most:] if listed and most is not None else []
    line = head(node, lambda part: _is_body(part) or part in unused)
    return len(parameters) - len(unused), re.sub(r"[, ]+\)", ")", line) + " { ... }"


def _is_body(node: Node) -> bool:
    return is_field(node, "body")
