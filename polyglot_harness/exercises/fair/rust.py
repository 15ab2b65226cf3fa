"""Rust: the public items of a crate."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tree_sitter import Node

from polyglot_harness.exercises.fair.syntax import Declaration, field, head, is_field, parse, text, tokens

_WITH_MEMBERS = ("struct_item", "enum_item", "trait_item")
_VALUES = ("const_item", "static_item")


def outline(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    return _inside(parse("tree_sitter_rust", source))


def _inside(block: Node, all_public: bool = False) -> Iterator[Declaration]:
    attributes = ""
    for node in block.named_children:
        if node.type == "attribute_item" or "comment" in node.type:
            attributes += f"{head(node, _is_body)}\n" * text(node).startswith(("#[derive", "#[macro_export"))
            continue
        name = field(node, "name")
        if node.type == "impl_item":
            yield _implementation(node)
        elif node.type == "macro_definition" and attributes:
            yield Declaration(name, name, f"{attributes}macro_rules! {name} {{ ... }}")
        elif all_public or text(node).startswith(("pub ", "type ")):
            yield from _item(node, name, attributes, unnamed=all_public)
        attributes = ""


def _item(node: Node, name: str, attributes: str, unnamed: bool) -> Iterator[Declaration]:
    body, line = node.child_by_field_name("body"), head(node, _is_body).rstrip(";")
    if node.type == "mod_item" and body:
        yield Declaration("", name, f"{line} {{", tuple(_inside(body)), "}", is_group=True)
    elif node.type in _WITH_MEMBERS:
        members = tuple(_inside(body, all_public=node.type != "struct_item")) if body else ()
        if body and body.type == "ordered_field_declaration_list":
            members, line = (), line + (head(body, _is_body) if text(body).startswith("(pub ") else "(...)")
        opening, end = (" {", "}") if body and text(body).startswith("{") else (";", "")
        yield Declaration(name, name, attributes + line + opening, members, end, is_type=True)
        # Never shown, but a derived trait is as good as one that is implemented.
        for trait in re.findall(r"\w+", attributes):
            yield Declaration("#", f"{trait} for {name}", "")
    elif node.type in ("enum_variant", "field_declaration"):
        yield Declaration(name, name, f"{head(node, lambda _: False)},")
    elif name:
        line = f"{line} ..." if node.type in _VALUES else line
        yield Declaration(
            "" if unnamed else name, tokens(node, _is_unimportant), f"{line};", is_type="type" in node.type
        )


def _implementation(node: Node) -> Declaration:
    owner, trait = (re.sub(r"<.*|^&\S* |&|\w+::", "", field(node, part), flags=re.DOTALL) for part in ("type", "trait"))
    members = tuple(_inside(node.children[-1], all_public=bool(trait)))
    members = tuple(replace(each, signature=each.signature.replace("Self", owner)) for each in members)
    line = f"{head(node, _is_body)} {{"
    if not trait:
        return Declaration("", f"impl {owner}", line, members, "}", is_group=True, owner=owner)
    # The trait fixes its methods. Drop is a matter of how the type is built.
    types = tuple(each for each in members if each.text.startswith("type "))
    return Declaration(
        {"Drop": "#", "Default": "default"}.get(trait, ""), f"{trait} for {owner}", line, types, "}", owner=owner
    )


def _is_body(node: Node) -> bool:
    """Or the `mut` of a parameter, which concerns the body alone."""
    is_own_mut = node.type == "mutable_specifier" and not node.prev_sibling
    return is_field(node, "body") or is_field(node, "value", _VALUES) or is_own_mut


def _is_unimportant(node: Node) -> bool:
    return _is_body(node) or is_field(node, "pattern", ["parameter"])
