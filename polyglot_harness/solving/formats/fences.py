"""Markdown code fences, as models write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from polyglot_harness.solving.formats.matching import outdent

_FENCE = re.compile(r"(?P<indent>[ \t]*+)(?P<fence>`{3,}+|~{3,}+)(?P<info>[^`]*+)")
_FILE_NAME = re.compile(r"\W*+[\w/-]++\.\w++\W*+")
# An atomic group, since Python before 3.11.5 gets a possessive quantifier on a group wrong.
_FENCE_AFTER_TEXT = re.compile(r"(?P<text>(?>(?:[^`]++|`(?!``))+))(?P<fence>`{3,}+)(?P<info>[\w+]++)\s*+")


@dataclass(frozen=True)
class Block:
    caption: str  # the last line of text between the block before and this one
    info: str  # what follows the opening fence
    lines: list[str]
    closed: bool

    @property
    def language(self) -> str:
        return re.split(r"[\s:,{]", self.info.lower(), maxsplit=1)[0]


def fence_for(texts: Iterable[str]) -> str:
    """A fence that none of these texts contains."""
    return "`" * max([3, *(len(run) + 1 for text in texts for run in re.findall("`{3,}", text))])


def fence_info(line: str) -> str | None:
    """What follows the fence on this line; None if it is no fence."""
    match = _FENCE.fullmatch(line)
    return match["info"].strip() if match else None


def find_blocks(lines: list[str], *, whole_files: bool = False) -> list[Block]:
    """Models do not lengthen a fence around code that holds one, so inner fences are told by where they stand."""
    readings = (_find(lines, slack=0, mind_strings=whole_files), _find(lines, slack=3, mind_strings=False))
    return next((blocks for blocks in readings if all(block.closed for block in blocks)), readings[0])


def _find(lines: list[str], slack: int, mind_strings: bool) -> list[Block]:
    blocks = []
    caption, index = "", 0
    while index < len(lines):
        line = lines[index]
        index += 1
        if opening := _FENCE.fullmatch(line):
            indent = opening["indent"]
        elif opening := _FENCE_AFTER_TEXT.fullmatch(line):
            indent, caption = "", opening["text"]
        else:
            caption = line if line.strip() else caption
            continue
        end = _closing(lines, index, opening["fence"], len(indent) + slack, mind_strings)
        blocks.append(Block(caption, opening["info"].strip(), outdent(lines[index:end], indent), end < len(lines)))
        caption, index = "", end + 1
    return blocks


def _closing(lines: list[str], start: int, fence: str, max_indent: int, mind_strings: bool) -> int:
    depth, in_string = 1, False
    for index in range(start, len(lines)):
        match = _FENCE.fullmatch(lines[index])
        if not match:
            in_string ^= mind_strings and lines[index].count('"""') % 2 == 1
        elif in_string and _FILE_NAME.fullmatch(lines[index - 1]):
            break  # the next file begins, so those quotes were never closed
        elif match["fence"].startswith(fence) and len(match["indent"]) <= max_indent and not in_string:
            depth += 1 if match["info"].strip() else -1
            if not depth:
                return index
    return len(lines)
