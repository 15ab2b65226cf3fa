"""A declaration without its body, and what the languages' readers share."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise

from tree_sitter import Language, Node, Parser

MANY = 30  # arguments, where a call spreads a list of them
_BEFORE_A_MEMBER = (".", "?.", "::", "->", "optional_chain")
# The field in which each kind of call names its callee.
_CALLEES = {"method_invocation": "name", "object_creation_expression": "type"}
_CALLEES |= {"call_expression": "function", "new_expression": "constructor"}


@dataclass(frozen=True)
class Declaration:
    name: str  # as `uses` spells it; empty for what is used without a name, such as a constructor or an operator
    signature: str  # the same for two declarations if either would serve the tests
    text: str
    members: tuple["Declaration", ...] = ()
    end: str = ""  # the line after the members
    is_type: bool = False
    is_group: bool = False  # a namespace or the like, which is shown only for the sake of its members
    incidental: bool = False  # shown only beside something else, as an #include is
    owner: str = ""  # the type of a method that stands outside it


def parse(grammar: str, source: str) -> Node:
    return Parser(Language(import_module(grammar).language())).parse(source.encode()).root_node


def uses(language: str, source: str) -> Iterator[str]:
    """Each name as `x`; as `.x` where it is a member; as `x(` where it is called or built; `f/2` for two arguments."""
    nodes = [parse(f"tree_sitter_{language}", source)]
    found = list(leaves(nodes[0]))
    kinds = ["", *(leaf.type for leaf in found), ""]
    for before, leaf, after in zip(kinds, found, kinds[2:], strict=False):
        if "identifier" in leaf.type:
            word = text(leaf)
            yield from [word] + [f".{word}"] * (before in _BEFORE_A_MEMBER) + [f"{word}("] * (after in ("(", "{"))
    yield from re.findall(r'#\s*include\s*"(?:.*/)?(.*)"', source)
    while nodes:
        nodes += (node := nodes.pop()).named_children
        if node.type in _CALLEES and (arguments := node.child_by_field_name("arguments")):
            callee = field(node, _CALLEES[node.type]).rpartition(".")[2].partition("<")[0]
            given = [each.type for each in arguments.named_children if "comment" not in each.type]
            yield f"{callee}/{MANY if 'spread_element' in given else len(given)}"


def most_arguments(name: str, used: set[str]) -> int | None:
    """None if the tests never call it by its name."""
    return max((count for count in range(MANY + 1) if f"{name}/{count}" in used), default=None)


def text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def field(node: Node, name: str) -> str:
    return text(node.child_by_field_name(name))


def leaves(node: Node, skip: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """In order, less comments and the parts to skip."""
    stack = [node]
    while stack:
        node = stack.pop()
        if not ("comment" in node.type or skip(node)):
            stack += reversed(node.children)
            if not node.children:
                yield node


def head(node: Node, skip: Callable[[Node], bool]) -> str:
    """The node's text on one line, less comments and the parts to skip."""
    kept = list(leaves(node, skip))
    gaps = (" " * (second.start_byte > first.end_byte) for first, second in pairwise(kept))
    line = text(kept[0] if kept else None) + "".join(gap + text(leaf) for gap, leaf in zip(gaps, kept[1:], strict=True))
    return re.sub(r"(?<=\() |,? (?=\))| (?=[;,])|,$", "", line)


def tokens(node: Node, skip: Callable[[Node], bool]) -> str:
    """For a signature: the same however the source is laid out."""
    return " ".join(map(text, leaves(node, skip))).replace(" , )", " )").rstrip(" ;")


def is_field(node: Node, name: str, parents: Collection[str] | None = None) -> bool:
    """Whether the node is its parent's field of this name."""
    parent = node.parent
    return bool(parent and (parents is None or parent.type in parents) and node in parent.children_by_field_name(name))
