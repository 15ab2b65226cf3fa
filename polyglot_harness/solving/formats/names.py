"""File names in the text around an edit."""

import re
from posixpath import splitext

from polyglot_harness.exercises.languages import LANGUAGES
from polyglot_harness.solving.formats.draft import Draft
from polyglot_harness.solving.formats.fences import Block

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


def label(line: str, draft: Draft) -> str | None:
    """The name on a line that holds a file's name and only decoration besides."""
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
    return path is not None and (path in draft.files or "/" in word)
