"""Java: classes and their members, but for the private ones."""

from collections.abc import Iterator

from tree_sitter import Node

from polyglot_harness.exercises.fair import syntax
from polyglot_harness.exercises.fair.syntax import Declaration, field, head, is_field, parse, text, tokens

_TYPES = ("class_declaration", "interface_declaration", "enum_declaration", "record_declaration")
_IMMATERIAL = ("public", "protected", "final", "synchronized", "marker_annotation", "annotation")


def outline(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    return _inside(parse("tree_sitter_java", source), used)


def _inside(block: Node, used: set[str]) -> Iterator[Declaration]:
    for node in block.named_children:
        modifiers = text(node.children[0]).split() if node.children and node.children[0].type == "modifiers" else []
        name = field(node, "name")
        if "private" in modifiers:
            continue
        if node.type in _TYPES:
            members = tuple(_inside(node.children[-1], used))
            yield Declaration(name, name, f"{head(node, _is_body)} {{", members, "}", is_type=True)
        elif node.type == "enum_body_declarations":
            yield from _inside(node, used)
        elif node.type == "enum_constant":
            is_last = not node.next_named_sibling or node.next_named_sibling.type == "enum_body_declarations"
            yield Declaration("", name, name + (";" if is_last else ","))
        elif node.type in ("method_declaration", "constructor_declaration") and _is_called(node, used):
            # Assertions call equals without naming it.
            unnamed = node.type == "constructor_declaration" or name == "equals" or block.type == "interface_body"
            line = head(node, _is_body).rstrip(";")
            yield Declaration("" if unnamed else f".{name}", tokens(node, _is_unimportant), f"{line};")
        elif node.type in ("field_declaration", "constant_declaration"):
            for name in (field(each, "name") for each in node.children_by_field_name("declarator")):
                yield Declaration(f".{name}", name, " ".join([*modifiers, field(node, "type"), f"{name};"]))


def _is_called(method: Node, used: set[str]) -> bool:
    """Whether it may be the overload that the tests mean."""
    name, parameters = field(method, "name"), method.child_by_field_name("parameters")
    if syntax.most_arguments(name, used) is None:  # a method may yet be passed by reference
        return method.type == "method_declaration"
    return "..." in text(parameters) or f"{name}/{parameters.named_child_count if parameters else 0}" in used


def _is_body(node: Node) -> bool:
    return is_field(node, "body") or node.type in ("marker_annotation", "annotation", "synchronized")


def _is_unimportant(node: Node) -> bool:
    return (
        _is_body(node)
        or node.type in _IMMATERIAL
        or is_field(node, "name", ("formal_parameter", "variable_declarator"))
    )
