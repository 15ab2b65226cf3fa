"""Go: functions, methods, types with their exported fields, and the names of constants and variables."""

from collections.abc import Iterator

from tree_sitter import Node

from polyglot_harness.exercises.fair.syntax import Declaration, field, head, is_field, leaves, parse, text


def outline(source: str, file_name: str, used: set[str]) -> Iterator[Declaration]:
    for node in parse("tree_sitter_go", source).named_children:
        if node.type in ("function_declaration", "method_declaration"):
            yield from _function(node)
        elif node.type == "type_declaration":
            yield from (_type(spec) for spec in node.named_children if spec.type != "comment")
        elif node.type in ("const_declaration", "var_declaration"):
            yield from _values(node)


def _function(node: Node) -> Iterator[Declaration]:
    name, receiver = field(node, "name"), node.child_by_field_name("receiver")
    owner = next((text(leaf) for leaf in leaves(receiver) if leaf.type == "type_identifier"), "") if receiver else ""
    types = [_types(node.child_by_field_name(part)) for part in ("parameters", "result")]
    line = head(node, lambda part: is_field(part, "body"))
    if name[0].isupper() or not owner:
        use = f".{name}" if owner else _use(name)
        yield Declaration(use, f"{owner}.{name}{types}", line, owner=owner and _use(owner))


def _use(name: str) -> str:
    """A test's own variable may have the name of something unexported, but is seldom called."""
    return name + "(" * name[0].islower()


def _types(node: Node | None) -> list[str]:
    """`a, b int` and `x int, y int` are alike."""
    if node is None or node.type != "parameter_list":
        return ["".join(text(node).split())] if node else []
    return [
        "..." * part.type.startswith("variadic") + "".join(field(part, "type").split())
        for part in node.named_children
        if part.type != "comment"
        for _ in part.children_by_field_name("name") or [part]
    ]


def _type(spec: Node) -> Declaration:
    name, kind = field(spec, "name"), spec.child_by_field_name("type")
    if kind is None or kind.type not in ("struct_type", "interface_type"):
        return Declaration(_use(name), name, f"type {head(spec, lambda _: False)}", is_type=True)
    members = []
    for part in (kind.named_children[-1] if kind.type == "struct_type" else kind).named_children:
        if part.type == "field_declaration" and (names := part.children_by_field_name("name")):
            exported = (text(each) for each in names if text(each)[0].isupper())
            members += [Declaration("", each, f"{each} {' '.join(field(part, 'type').split())}") for each in exported]
        elif part.type != "comment" and (kind.type == "interface_type" or text(part).lstrip("*")[0].isupper()):
            members.append(Declaration("", field(part, "name") or text(part), head(part, lambda _: False)))
    line = f"type {head(spec, lambda part: part == kind)} {kind.type.removesuffix('_type')} {{"
    return Declaration(_use(name), name, line, tuple(members), "}", is_type=True)


def _values(node: Node) -> Iterator[Declaration]:
    keyword, kind = text(node.children[0]), ""
    block = node.children[-1] if node.children[-1].type == "var_spec_list" else node
    for spec in block.named_children:
        # A constant with no value of its own is like the one before it.
        kind = field(spec, "type") or ("" if spec.child_by_field_name("value") else kind)
        for name in map(text, spec.children_by_field_name("name")):
            if name[0].isupper():
                yield Declaration(name, name, " ".join(filter(None, [keyword, name, kind, "= ..."])))
