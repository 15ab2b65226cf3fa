"""C++: the public part of the headers."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from tree_sitter import Node

from polyglot_harness.exercises.fair.syntax import Declaration, field, head, is_field, parse, text, tokens

_CLASSES = ("class_specifier", "struct_specifier", "union_specifier")
_BODIES = ("compound_statement", "try_statement", "field_initializer_list", "field_declaration_list")
_DECLARATIONS = ("declaration", "field_declaration", "function_definition", "alias_declaration", "type_definition")
_NAMES = ("identifier", "field_identifier", "type_identifier", "operator_name", "operator_cast", "destructor_name")


def outline(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    file = PurePosixPath(file_name)
    if file.suffix.startswith(".h") or file.name in used:
        # The grammar rejects `= {}` as a default argument.
        yield from _inside(parse("tree_sitter_cpp", re.sub(r"=\s*\{\}(?=\s*[,)])", "= _EMPTY_", source) + "\n"))


def _inside(block: Node, owner: str = "", public: bool = True) -> Iterator[Declaration]:
    for node in block.named_children:
        if node.type == "access_specifier":
            public = text(node) == "public"
        elif node.type in ("preproc_if", "preproc_ifdef"):
            yield from _inside(node, owner, public)
        elif node.type in ("preproc_include", "using_declaration") and public:
            yield Declaration("", tokens(node, _is_body), head(node, _is_body).strip(), incidental=True)
        elif node.type == "namespace_definition" and (name := field(node, "name")):
            members = tuple(_inside(node.children[-1]))
            yield Declaration("", name, f"namespace {name} {{", members, "}", is_group=True)
        elif public:
            yield from _declaration(node, owner)


def _declaration(node: Node, owner: str) -> Iterator[Declaration]:
    inner = node
    while inner.type in ("template_declaration", "friend_declaration") and inner.named_children:
        inner = inner.named_children[-1]
    if inner.type == "field_declaration" and not inner.child_by_field_name("declarator"):
        inner = inner.child_by_field_name("type") or inner  # a nested type
    line = head(node, _is_body).replace("= _EMPTY_", "= {}").rstrip("; ")
    name = field(inner, "name")
    if inner.type in _CLASSES and (body := inner.child_by_field_name("body")):
        members = tuple(_inside(body, name, public=inner.type != "class_specifier"))
        label = "\npublic:" * (inner.type == "class_specifier")
        yield Declaration(name, name, f"{line} {{{label}", members, "};", is_type=True)
    elif inner.type in (*_CLASSES, "enum_specifier", "alias_declaration", "type_definition"):
        yield Declaration(name or _name(inner), tokens(node, _is_unimportant), f"{line};", is_type=True)
    elif inner.type in _DECLARATIONS and (name := _name(inner)):
        is_function = "(" in line
        # Tests fill an aggregate's fields by position, and a range-based for calls begin and end.
        unnamed = re.match(r"operator\b|~", name) or (owner and (name in (owner, "begin", "end") or not is_function))
        if not (owner or is_function or line.startswith("extern")):
            line = "extern " + line.removeprefix("static ")
        # Both words would ask for a definition.
        line = re.sub(r"\bconstexpr ", "" if is_function else "const ", re.sub(r"\binline ", "", line))
        yield Declaration("" if unnamed else name, tokens(node, _is_unimportant), f"{line};")


def _name(node: Node) -> str:
    """Empty for the definition of a member outside its class."""
    while node.type not in _NAMES:
        inner = node.child_by_field_name("declarator")
        if inner is None and node.type != "reference_declarator":
            return ""
        node = inner or node.children[-1]
    return text(node)


def _is_body(node: Node) -> bool:
    valued = ("init_declarator", "field_declaration")
    is_value = is_field(node, "value", valued) or is_field(node, "default_value", valued)
    return node.type in _BODIES or is_value or (node.type == "=" and bool(node.parent and node.parent.type in valued))


def _is_unimportant(node: Node) -> bool:
    is_parameter = node.type == "identifier" and bool(node.parent and node.parent.type != "function_declarator")
    return _is_body(node) or is_parameter or text(node) == "inline"
