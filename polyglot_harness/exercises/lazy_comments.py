"""Find the comments that a model writes in place of code, in any language, alone on a line or after code."""

import re
from collections.abc import Iterable

_COMMENT = re.compile(r"(?:^\+?|(?<=[\s{;(]))(?:#++|//++|/\*++|<!--|--\s|\(\*|;;|%\s|(?=\.\.\. .* \.\.\.$))(?=(.*))")
_PLACEHOLDER = re.compile(
    r"^\W*?(?:\.\.\.|…)|\s(?:\.\.\.|…)\s*+(?:\*/|-->|\*\)|$)|\b(?:omitted|skipped) for brevity"
    r"|^\W*+(?:the |keep )?(?:rest|remaining|existing|other)\b.{0,60}?\b(?:unchanged|the same|omitted|as before)\b"
    r"|^\W*+(?:the )?rest of (?:the )?(?:code|file|class|function|implementation)(?: goes here)?\W*+$",
    re.IGNORECASE,
)
_STRING = re.compile(r"""(?<!\w)(["'`]).*?\1""")
_LONGEST_LINE = 300


def lazy_comments(reply: str, known: Iterable[str] = ()) -> list[str]:
    """The lines that have one. A comment that the reply removes, or quotes from the `known` texts, is not its own."""
    found = _find(reply)
    quoted = {words for text in known for _, words in _find(text)} if found else set()
    return [line for line, words in found if words not in quoted]


def _find(text: str) -> list[tuple[str, str]]:
    lines = (line.rstrip() for line in text.split("\n") if len(line) <= _LONGEST_LINE and not re.match("-(?!- )", line))
    found = ((line, filter(_PLACEHOLDER.search, _COMMENT.findall(_STRING.sub("text", line)))) for line in lines)
    return [(line.strip(), words) for line, comments in found if (words := next(comments, None))]
