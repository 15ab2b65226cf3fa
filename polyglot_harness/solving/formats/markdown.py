"""The text around edits, as models write it: code fences, file names, and the markers of any edit format."""

import re
from dataclasses import dataclass
from posixpath import splitext

from polyglot_harness.exercises.languages import LANGUAGES
from polyglot_harness.solving.formats.draft import Draft
from polyglot_harness.solving.formats.lines import outdent

_FENCE = re.compile(r"(?P<indent>[ \t]*+)(?P<fence>`{3,}+|~{3,}+)(?P<info>[^`]*+)")
_BARE_NAME = re.compile(r"\W*+[\w/-]++\.\w++\W*+")
# An atomic group, since Python before 3.11.5 gets a possessive quantifier on a group wrong.
_FENCE_AFTER_TEXT = re.compile(r"(?P<text>(?>(?:[^`]++|`(?!``))+))(?P<fence>`{3,}+)(?P<info>[\w+]++)\s*+")
_LONGEST_CAPTION = 500
_PATH = r"[\w$./\\-]+"
_DECORATION = r"""[^\w$./\\]*+"""
_LABEL = re.compile(
    rf"(?:\s*+/[/*]+)?{_DECORATION}(?:\d+[.)]\s{_DECORATION})?"
    rf"(?:(?:updated?|new|modified|fixed|corrected|final|complete|full|header|source|file|name|filename|path)"
    rf"\b(?![./\\-]){_DECORATION})*"
    rf"(?P<name>{_PATH})(?:[*`]*+\s\([\w ]*\))?[^\w(]*+",
    re.IGNORECASE,
)
_SOURCES = "|".join(suffix[1:] for language in LANGUAGES.values() for suffix in language.suffixes)
# Without a list, `self.total` in a heading would be a file that the model may not write.
_FILE_NAME = re.compile(
    rf".*\w\.(?:{_SOURCES}|kt|[ch](?:xx|c|h)?|txt|md|rst|toml|json|ya?ml|xml|ini|cfg|conf|sh|mod"
    r"|sum|lock|gradle|kts|cmake|properties|html|csv|pth)|(?:.*/)?(?:Makefile|Dockerfile|gradlew|\.env|\.\w+(?:rc|ignore))"
    r"|(?:\.\.)?/\w.*",
    re.IGNORECASE,
)
# Any tool's spelling of the markers around a search and its replacement.
SEARCH_MARKER = re.compile(r"\s*+(?:[<>+=-]{3,}+\s*+(?:SEARCH|REPLACE|ORIGINAL|UPDATED)\b|<{5,}+(?:\s|$))")
_DIFF_MARKER = re.compile(r"\s*+(?:@@(?:\s|$)|\+\+\+ \S|\*\*\* (?:Begin Patch|(?:Update|Add) File:))")


@dataclass(frozen=True)
class Block:
    caption: str  # the last line of text between the block before and this one
    info: str  # what follows the opening fence
    lines: list[str]
    closed: bool

    @property
    def language(self) -> str:
        return re.split(r"[\s:,{]", self.info.lower(), maxsplit=1)[0]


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
        elif in_string and _BARE_NAME.fullmatch(lines[index - 1]):
            break  # the next file begins, so those quotes were never closed
        elif match["fence"].startswith(fence) and len(match["indent"]) <= max_indent and not in_string:
            depth += 1 if match["info"].strip() else -1
            if not depth:
                return index
    return len(lines)


def label(line: str, draft: Draft) -> str | None:
    """The name on a line that holds a file's name and only decoration besides."""
    if (exact := line.strip(" \t*`#:")) in draft.known:  # however odd, as in app/[id]/page.tsx
        return exact
    match = _LABEL.fullmatch(line.replace("\\_", "_")) if len(line) <= _LONGEST_CAPTION else None
    if not match:
        return None
    name = match["name"].rstrip(".")
    return next((each for each in (name, name.strip("_")) if _is_file_name(each, draft)), None)


def mentions(text: str, draft: Draft) -> list[str]:
    """The file names in a sentence."""
    words = re.findall(_PATH, text[-_LONGEST_CAPTION:].replace("\\_", "_"))
    return list(dict.fromkeys(name for word in words if _is_file_name(name := word.rstrip("."), draft)))


def block_label(block: Block, draft: Draft) -> str | None:
    """The name given to a block on the line above it, or on its fence as in ```python title="calc.py"."""
    return next(iter(mentions(block.info, draft)), None) or label(block.caption, draft)


def _is_file_name(word: str, draft: Draft) -> bool:
    looks_like_one = _FILE_NAME.fullmatch(word) or splitext(word)[1] in draft.suffixes
    if looks_like_one and word.lower() != "node.js":
        return True
    # Where any new file may be written, `self.total` would do as the name of one.
    path = draft.resolve(word)
    return path is not None and (path in draft.known or "/" in word)


def is_marker(line: str) -> bool:
    return bool(SEARCH_MARKER.match(line) or _DIFF_MARKER.match(line))


def attempts_an_edit(lines: list[str], draft: Draft) -> bool:
    """An edit in some other format is malformed, where a reply that makes no edit is not."""
    return any(map(is_marker, lines)) or any(
        block.language == "diff" or block_label(block, draft) or (block.lines and label(block.lines[0], draft))
        for block in find_blocks(lines)
    )
