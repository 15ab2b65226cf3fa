"""Tell an edit in some other format, which is malformed, from a reply that makes no edit."""

import re

from polyglot_harness.solving.formats.draft import Draft
from polyglot_harness.solving.formats.fences import find_blocks
from polyglot_harness.solving.formats.names import block_label, label

# Any tool's spelling of the markers around a search and its replacement.
SEARCH_MARKER = re.compile(r"\s*+(?:[<>+=-]{3,}+\s*+(?:SEARCH|REPLACE|ORIGINAL|UPDATED)\b|<{5,}+(?:\s|$))")
_DIFF_MARKER = re.compile(r"\s*+(?:@@(?:\s|$)|\+\+\+ \S|\*\*\* (?:Begin Patch|(?:Update|Add) File:))")


def is_marker(line: str) -> bool:
    return bool(SEARCH_MARKER.match(line) or _DIFF_MARKER.match(line))


def attempts_an_edit(lines: list[str], draft: Draft) -> bool:
    if any(map(is_marker, lines)):
        return True
    return any(
        block.language == "diff" or block_label(block, draft) or (block.lines and label(block.lines[0], draft))
        for block in find_blocks(lines)
    )
