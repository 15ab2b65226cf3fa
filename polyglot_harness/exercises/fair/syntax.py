"""Outline a source with tree-sitter: its declarations, without their bodies. What all languages share comes first."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import pairwise
from pathlib import PurePosixPath

from tree_sitter import Language, Node, Parser

MANY = 30  # arguments, where a call spreads a list of them
_BEFORE_A_MEMBER = (".", "?.", "::", "->", "optional_chain")
# The field in which each kind of call names its callee.
_CALLEES = {"method_invocation": "name", "object_creation_expression": "type"}
_CALLEES |= {"call_expression": "function", "new_expression": "constructor"}
_FIELDS = ("body", "name", "value", "default_value", "pattern")
# Parts of a source to skip. Each is a node or reads "type", "type:first", "parent>type", ".field" or "parent.field".
# One that starts with ! is an exception to the others.
Parts = Collection[str | Node]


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


def leaves(node: Node, skip: Parts = ()) -> Iterator[Node]:
    """In order, less comments and the parts to skip."""
    stack = [node]
    while stack:
        node = stack.pop()
        if not ("comment" in node.type or (skip and _is_among(node, skip))):
            stack += reversed(node.children)
            if not node.children:
                yield node


def head(node: Node, skip: Parts = ()) -> str:
    """The node's text on one line, less comments and the parts to skip."""
    kept = list(leaves(node, skip))
    gaps = (" " * (second.start_byte > first.end_byte) for first, second in pairwise(kept))
    line = text(kept[0] if kept else None) + "".join(gap + text(leaf) for gap, leaf in zip(gaps, kept[1:], strict=True))
    return re.sub(r"(?<=\() |,? (?=\))| (?=[;,])|,$", "", line)


def tokens(node: Node, skip: Parts) -> str:
    """For a signature: the same however the source is laid out."""
    return " ".join(map(text, leaves(node, skip))).replace(" , )", " )").rstrip(" ;")


def _is_among(node: Node, parts: Parts) -> bool:
    parent = node.parent or node
    fields = [f".{name}" for name in _FIELDS if node in parent.children_by_field_name(name)]
    names = [node.type, f"{parent.type}>{node.type}", *fields, *(parent.type + each for each in fields)]
    names += [] if node.prev_sibling else [f"{node.type}:first"]
    return any(name in parts for name in (node, *names)) and not any(f"!{name}" in parts for name in names)


# C++: the public part of the headers.

_CPP_CLASSES = ("class_specifier", "struct_specifier", "union_specifier")
_CPP_VALUES = {"init_declarator>=", "init_declarator.value", "field_declaration>=", "field_declaration.default_value"}
_CPP_BODY = {"compound_statement", "try_statement", "field_initializer_list", "field_declaration_list", *_CPP_VALUES}
_CPP_DETAIL = {*_CPP_BODY, "inline", "identifier", "!function_declarator>identifier"}  # with the names of parameters
_CPP_DECLARATIONS = ("declaration", "field_declaration", "function_definition", "alias_declaration", "type_definition")
_CPP_NAMES = ("identifier", "field_identifier", "type_identifier", "operator_name", "operator_cast", "destructor_name")


def _cpp(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    file = PurePosixPath(file_name)
    if file.suffix.startswith(".h") or file.name in used:
        # The grammar rejects `= {}` as a default argument.
        yield from _cpp_inside(parse("tree_sitter_cpp", re.sub(r"=\s*\{\}(?=\s*[,)])", "= _EMPTY_", source) + "\n"))


def _cpp_inside(block: Node, owner: str = "", public: bool = True) -> Iterator[Declaration]:
    for node in block.named_children:
        if node.type == "access_specifier":
            public = text(node) == "public"
        elif node.type in ("preproc_if", "preproc_ifdef"):
            yield from _cpp_inside(node, owner, public)
        elif node.type in ("preproc_include", "using_declaration") and public:
            yield Declaration("", tokens(node, _CPP_BODY), head(node, _CPP_BODY).strip(), incidental=True)
        elif node.type == "namespace_definition" and (name := field(node, "name")):
            members = tuple(_cpp_inside(node.children[-1]))
            yield Declaration("", name, f"namespace {name} {{", members, "}", is_group=True)
        elif public:
            yield from _cpp_declaration(node, owner)


def _cpp_declaration(node: Node, owner: str) -> Iterator[Declaration]:
    inner = node
    while inner.type in ("template_declaration", "friend_declaration") and inner.named_children:
        inner = inner.named_children[-1]
    if inner.type == "field_declaration" and not inner.child_by_field_name("declarator"):
        inner = inner.child_by_field_name("type") or inner  # a nested type
    line = head(node, _CPP_BODY).replace("= _EMPTY_", "= {}").rstrip("; ")
    name = field(inner, "name")
    if inner.type in _CPP_CLASSES and (body := inner.child_by_field_name("body")):
        members = tuple(_cpp_inside(body, name, public=inner.type != "class_specifier"))
        label = "\npublic:" * (inner.type == "class_specifier")
        yield Declaration(name, name, f"{line} {{{label}", members, "};", is_type=True)
    elif inner.type in (*_CPP_CLASSES, "enum_specifier", "alias_declaration", "type_definition"):
        yield Declaration(name or _cpp_name(inner), tokens(node, _CPP_DETAIL), f"{line};", is_type=True)
    elif inner.type in _CPP_DECLARATIONS and (name := _cpp_name(inner)):
        is_function = "(" in line
        # Tests fill an aggregate's fields by position, and a range-based for calls begin and end.
        unnamed = re.match(r"operator\b|~", name) or (owner and (name in (owner, "begin", "end") or not is_function))
        if not (owner or is_function or line.startswith("extern")):
            line = "extern " + line.removeprefix("static ")
        # Both words would ask for a definition.
        line = re.sub(r"\bconstexpr ", "" if is_function else "const ", re.sub(r"\binline ", "", line))
        yield Declaration("" if unnamed else name, tokens(node, _CPP_DETAIL), f"{line};")


def _cpp_name(node: Node) -> str:
    """Empty for the definition of a member outside its class."""
    while node.type not in _CPP_NAMES:
        inner = node.child_by_field_name("declarator")
        if inner is None and node.type != "reference_declarator":
            return ""
        node = inner or node.children[-1]
    return text(node)


# Go: functions, methods, types with their exported fields, and the names of constants and variables.


def _go(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    for node in parse("tree_sitter_go", source).named_children:
        if node.type in ("function_declaration", "method_declaration"):
            yield from _go_function(node)
        elif node.type == "type_declaration":
            yield from (_go_type(spec) for spec in node.named_children if spec.type != "comment")
        elif node.type in ("const_declaration", "var_declaration"):
            yield from _go_values(node)


def _go_function(node: Node) -> Iterator[Declaration]:
    name, receiver = field(node, "name"), node.child_by_field_name("receiver")
    owner = next((text(leaf) for leaf in leaves(receiver) if leaf.type == "type_identifier"), "") if receiver else ""
    types = [_go_types(node.child_by_field_name(part)) for part in ("parameters", "result")]
    if name[0].isupper() or not owner:
        use = f".{name}" if owner else _go_use(name)
        yield Declaration(use, f"{owner}.{name}{types}", head(node, [".body"]), owner=owner and _go_use(owner))


def _go_use(name: str) -> str:
    """A test's own variable may have the name of something unexported, but is seldom called."""
    return name + "(" * name[0].islower()


def _go_types(node: Node | None) -> list[str]:
    """`a, b int` and `x int, y int` are alike."""
    if node is None or node.type != "parameter_list":
        return ["".join(text(node).split())] if node else []
    return [
        "..." * part.type.startswith("variadic") + "".join(field(part, "type").split())
        for part in node.named_children
        if part.type != "comment"
        for _ in part.children_by_field_name("name") or [part]
    ]


def _go_type(spec: Node) -> Declaration:
    name, kind = field(spec, "name"), spec.child_by_field_name("type")
    if kind is None or kind.type not in ("struct_type", "interface_type"):
        return Declaration(_go_use(name), name, f"type {head(spec)}", is_type=True)
    members = []
    for part in (kind.named_children[-1] if kind.type == "struct_type" else kind).named_children:
        if part.type == "field_declaration" and (names := part.children_by_field_name("name")):
            exported = (text(each) for each in names if text(each)[0].isupper())
            members += [Declaration("", each, f"{each} {' '.join(field(part, 'type').split())}") for each in exported]
        elif part.type != "comment" and (kind.type == "interface_type" or text(part).lstrip("*")[0].isupper()):
            members.append(Declaration("", field(part, "name") or text(part), head(part)))
    line = f"type {head(spec, [kind])} {kind.type.removesuffix('_type')} {{"
    return Declaration(_go_use(name), name, line, tuple(members), "}", is_type=True)


def _go_values(node: Node) -> Iterator[Declaration]:
    keyword, kind = text(node.children[0]), ""
    block = node.children[-1] if node.children[-1].type == "var_spec_list" else node
    for spec in block.named_children:
        # A constant with no value of its own is like the one before it.
        kind = field(spec, "type") or ("" if spec.child_by_field_name("value") else kind)
        for name in map(text, spec.children_by_field_name("name")):
            if name[0].isupper():
                yield Declaration(name, name, " ".join(filter(None, [keyword, name, kind, "= ..."])))


# Java: classes and their members, but for the private ones.

_JAVA_TYPES = ("class_declaration", "interface_declaration", "enum_declaration", "record_declaration")
_JAVA_BODY = {".body", "marker_annotation", "annotation", "synchronized"}
_JAVA_DETAIL = {*_JAVA_BODY, "public", "protected", "final", "formal_parameter.name", "variable_declarator.name"}


def _java(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    return _java_inside(parse("tree_sitter_java", source), used)


def _java_inside(block: Node, used: set[str]) -> Iterator[Declaration]:
    for node in block.named_children:
        modifiers = text(node.children[0]).split() if node.children and node.children[0].type == "modifiers" else []
        name = field(node, "name")
        if "private" in modifiers:
            continue
        if node.type in _JAVA_TYPES:
            members = tuple(_java_inside(node.children[-1], used))
            yield Declaration(name, name, f"{head(node, _JAVA_BODY)} {{", members, "}", is_type=True)
        elif node.type == "enum_body_declarations":
            yield from _java_inside(node, used)
        elif node.type == "enum_constant":
            is_last = not node.next_named_sibling or node.next_named_sibling.type == "enum_body_declarations"
            yield Declaration("", name, name + (";" if is_last else ","))
        elif node.type in ("method_declaration", "constructor_declaration") and _java_is_called(node, used):
            # Assertions call equals without naming it.
            unnamed = node.type == "constructor_declaration" or name == "equals" or block.type == "interface_body"
            line = head(node, _JAVA_BODY).rstrip(";")
            yield Declaration("" if unnamed else f".{name}", tokens(node, _JAVA_DETAIL), f"{line};")
        elif node.type in ("field_declaration", "constant_declaration"):
            for name in (field(each, "name") for each in node.children_by_field_name("declarator")):
                yield Declaration(f".{name}", name, " ".join([*modifiers, field(node, "type"), f"{name};"]))


def _java_is_called(method: Node, used: set[str]) -> bool:
    """Whether it may be the overload that the tests mean."""
    name, parameters = field(method, "name"), method.child_by_field_name("parameters")
    if most_arguments(name, used) is None:  # a method may yet be passed by reference
        return method.type == "method_declaration"
    return "..." in text(parameters) or f"{name}/{parameters.named_child_count if parameters else 0}" in used


# JavaScript: what a module exports. Two functions are alike if they take the same number of arguments.

_JS_FUNCTIONS = ("arrow_function", "function_expression", "generator_function")
_JS_CALLED_IMPLICITLY = ("constructor", "[Symbol.iterator]", "[Symbol.asyncIterator]")


def _js(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    statements = parse("tree_sitter_javascript", source).named_children
    lists = [each for each in statements if text(each).startswith(("export", "module.exports"))]
    listed = {text(leaf) for each in lists if not each.child_by_field_name("declaration") for leaf in leaves(each)}
    for statement in statements:
        node = statement.child_by_field_name("declaration") or statement
        is_default = "default" in (child.type for child in statement.children)
        prefix = "export default " if is_default else "export "
        for part in node.named_children if node.type in ("lexical_declaration", "variable_declaration") else [node]:
            if (name := field(part, "name")) and (node != statement or name in listed):
                yield _js_exported(part, "" if is_default else name, prefix, used)


def _js_exported(node: Node, use: str, prefix: str, used: set[str]) -> Declaration:
    name = field(node, "name")
    if node.type == "class_declaration":
        line = prefix + head(node, [".body"]) + " {"
        return Declaration(use, name, line, tuple(_js_members(node, used)), "}", is_type=True)
    value = node.child_by_field_name("value") if node.type == "variable_declarator" else node
    if not value or (value != node and value.type not in _JS_FUNCTIONS):
        return Declaration(use, name, f"{prefix}const {name} = ...;")
    count, line = _js_function(value, most_arguments(name, used))
    return Declaration(use, f"{name}/{count}", prefix + (line if value == node else f"const {name} = {line};"))


def _js_members(node: Node, used: set[str]) -> Iterator[Declaration]:
    methods = [each for each in node.children[-1].named_children if each.type == "method_definition"]
    for method in methods:
        name, kinds = field(method, "name"), [child.type for child in method.children]
        use = "" if name in _JS_CALLED_IMPLICITLY else f".{name}"
        most = most_arguments(field(node, "name") if name == "constructor" else name, used)
        count, line = _js_function(method, most)
        if most or name != "constructor":
            yield Declaration(use, f".{name}" if "get" in kinds else f"{'static' in kinds} {name}/{count}", line)
    words = [text(leaf) for leaf in leaves(node)]
    assigned = [words[at + 2] for at in range(len(words) - 3) if words[at : at + 4 : 3] == ["this", "="]]
    declared = [field(each, "property") for each in node.children[-1].named_children if each.type == "field_definition"]
    for name in dict.fromkeys([*declared, *assigned]):
        if all(name != field(method, "name") for method in methods):
            yield Declaration(f".{name}", f".{name}", f"{name};")


def _js_function(node: Node, most: int | None) -> tuple[int, str]:
    """How many parameters it has, and its text. Those that no test passes are the reference's own affair."""
    listed = node.child_by_field_name("parameters")
    parameters = [each for each in listed.named_children if each.type != "comment"] if listed else [node]
    unused = parameters[most:] if listed and most is not None else []
    line = head(node, [".body", *unused])
    return len(parameters) - len(unused), re.sub(r"[, ]+\)", ")", line) + " { ... }"


# Rust: the public items of a crate.

_RUST_WITH_MEMBERS = ("struct_item", "enum_item", "trait_item")
# The `mut` of a parameter concerns the body alone.
_RUST_BODY = {".body", "const_item.value", "static_item.value", "mutable_specifier:first"}
_RUST_DETAIL = {*_RUST_BODY, "parameter.pattern"}


def _rust(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    return _rust_inside(parse("tree_sitter_rust", source))


def _rust_inside(block: Node, all_public: bool = False) -> Iterator[Declaration]:
    attributes = ""
    for node in block.named_children:
        if node.type == "attribute_item" or "comment" in node.type:
            attributes += f"{head(node, _RUST_BODY)}\n" * text(node).startswith(("#[derive", "#[macro_export"))
            continue
        name = field(node, "name")
        if node.type == "impl_item":
            yield _rust_implementation(node)
        elif node.type == "macro_definition" and attributes:
            yield Declaration(name, name, f"{attributes}macro_rules! {name} {{ ... }}")
        elif all_public or text(node).startswith(("pub ", "type ")):
            yield from _rust_item(node, name, attributes, unnamed=all_public)
        attributes = ""


def _rust_item(node: Node, name: str, attributes: str, unnamed: bool) -> Iterator[Declaration]:
    body, line = node.child_by_field_name("body"), head(node, _RUST_BODY).rstrip(";")
    if node.type == "mod_item" and body:
        yield Declaration("", name, f"{line} {{", tuple(_rust_inside(body)), "}", is_group=True)
    elif node.type in _RUST_WITH_MEMBERS:
        members = tuple(_rust_inside(body, all_public=node.type != "struct_item")) if body else ()
        if body and body.type == "ordered_field_declaration_list":
            members, line = (), line + (head(body) if text(body).startswith("(pub ") else "(...)")
        opening, end = (" {", "}") if body and text(body).startswith("{") else (";", "")
        yield Declaration(name, name, attributes + line + opening, members, end, is_type=True)
        # Never shown, but a derived trait is as good as one that is implemented.
        for trait in re.findall(r"\w+", attributes):
            yield Declaration("#", f"{trait} for {name}", "")
    elif node.type in ("enum_variant", "field_declaration"):
        yield Declaration(name, name, f"{head(node)},")
    elif name:
        line = f"{line} ..." if node.type in ("const_item", "static_item") else line
        yield Declaration("" if unnamed else name, tokens(node, _RUST_DETAIL), f"{line};", is_type="type" in node.type)


def _rust_implementation(node: Node) -> Declaration:
    owner, trait = (re.sub(r"<.*|^&\S* |&|\w+::", "", field(node, part), flags=re.DOTALL) for part in ("type", "trait"))
    members = tuple(_rust_inside(node.children[-1], all_public=bool(trait)))
    members = tuple(replace(each, signature=each.signature.replace("Self", owner)) for each in members)
    line = f"{head(node, _RUST_BODY)} {{"
    if not trait:
        return Declaration("", f"impl {owner}", line, members, "}", is_group=True, owner=owner)
    # The trait fixes its methods. Drop is a matter of how the type is built.
    types = tuple(each for each in members if each.text.startswith("type "))
    use = {"Drop": "#", "Default": "default"}.get(trait, "")
    return Declaration(use, f"{trait} for {owner}", line, types, "}", owner=owner)


OUTLINES = {"cpp": _cpp, "go": _go, "java": _java, "javascript": _js, "rust": _rust}
