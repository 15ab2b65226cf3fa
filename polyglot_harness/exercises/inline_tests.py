"""Rust keeps unit tests inside its source files, where they cannot be hidden or protected file by file."""

import re

_TEST_ATTRIBUTE = re.compile(rb"#\[\s*(cfg\((all\()?test\b|(\w+::)?test\b)")


def split_tests(name: str, text: str) -> tuple[str, str]:
    """The file without its test items, and those items."""
    if not name.endswith(".rs"):
        return text, ""
    from polyglot_harness.exercises.fair.syntax import parse

    data = text.encode(errors="replace")
    source, tests, start, is_test = b"", b"", 0, False
    for node in parse("tree_sitter_rust", data.decode()).children:
        if node.type == "attribute_item":  # it belongs to the item that follows
            is_test |= bool(_TEST_ATTRIBUTE.match(data, node.start_byte))
        elif "comment" not in node.type:
            item = data[start : node.end_byte]
            source, tests = (source, tests + item) if is_test else (source + item, tests)
            start, is_test = node.end_byte, False
    return (source + data[start:]).decode(), tests.decode()


def with_tests_of(name: str, text: str, commit_text: str) -> str:
    """A solver's file, with the commit's tests in place of its own."""
    (source, own), hidden = split_tests(name, text), split_tests(name, commit_text)[1]
    return text if own == hidden else f"{source}\n{hidden}\n"
