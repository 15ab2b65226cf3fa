"""diff and diff-fenced: blocks of lines to search for, each with the lines that replace them."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from polyglot_harness.solving.formats.draft import Draft, Mistake
from polyglot_harness.solving.formats.lines import Searchable, indent_of, is_blank, outdent, shift_like
from polyglot_harness.solving.formats.markdown import SEARCH_MARKER, fence_info, label, mentions

_HEAD = re.compile(r"\s*+(<{5,9}) ?(?:SEARCH|ORIGINAL)>?\s*+")
_DIVIDER = re.compile(r"\s*+={5,9}\s*+")
_TAIL = re.compile(r"\s*+>{5,9} ?(?:REPLACE|UPDATED)>?\s*+(?:`{3,}+\s*+)?")
# Places that match but for their indents are checked one by one, so only this many.
_MAX_SHIFTS = 20


def read(lines: list[str], draft: Draft) -> None:
    """Goes by the markers alone: fences are too often missing, doubled or part of the code."""
    name = None
    for text, block in _pieces(lines):
        if stray := [line for line in text if SEARCH_MARKER.match(line)]:
            draft.refuse(Mistake.BAD_MARKERS, edit=stray)
        if block:
            given = _name_above(text, draft)
            name = _edit(block, given or name, is_guess=not given, draft=draft) or given or name


def _pieces(lines: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Each block with the text before it. A block that lacks its last marker runs up to the next one."""
    text: list[str] = []
    block: list[str] = []
    for line in lines:
        if block and _HEAD.fullmatch(line):
            yield text, block
            text, block = block[-2:] if len(block) > 2 else [], [line]
        elif block and _TAIL.fullmatch(line):
            yield text, [*block, line]
            text, block = [], []
        else:
            (block if block or _HEAD.fullmatch(line) else text).append(line)
    yield text, block


def _name_above(text: list[str], draft: Draft) -> str | None:
    """A name on a line of its own, or else the one editable file that the last sentence speaks of."""
    sentence = None
    for line in reversed(text):
        if (info := fence_info(line)) is not None:
            name = next(iter(mentions(info, draft)), None)
        else:
            name = label(line.partition("```")[0], draft)
            if not name and line.strip() and sentence is None:
                sentence = line
        if name and (sentence is None or draft.resolve(name)):
            return name
    paths = {draft.resolve(name) for name in mentions(sentence or "", draft)} & draft.files.keys()
    return paths.pop() if len(paths) == 1 else None


def _edit(block: list[str], name: str | None, is_guess: bool, draft: Draft) -> str | None:
    if not (halves := _halves(block)):
        draft.count_edit()
        draft.refuse(Mistake.BAD_MARKERS, edit=block)
        return None
    old, new = halves
    if is_guess and len(draft.files) > 1 and not is_blank(old):
        name = _file_holding(old, name, draft)
    if (path := draft.target(name)) is None:
        return None
    if (lines := _replace(draft.lines(path), old, new)) is None:
        draft.refuse(Mistake.NO_MATCH, path, block, old)
    else:
        draft.write(path, lines)
    return path


def _file_holding(old: list[str], last_name: str | None, draft: Draft) -> str | None:
    """For a block with no name: the last name carries over, unless only another file has the lines."""
    if last_name and not draft.resolve(last_name):
        return last_name
    holders = [path for path in draft.files if _replace(draft.lines(path), old, old) is not None]
    return holders[0] if len(holders) == 1 else last_name


def _halves(block: list[str]) -> tuple[list[str], list[str]] | None:
    """The old lines and the new, if the markers leave no doubt about which is which."""
    if not _TAIL.fullmatch(block[-1]):
        return None
    body = block[1:-1]
    twin = indent_of(block[0]) + "=" * block[0].count("<")
    dividers = [index for index, line in enumerate(body) if _DIVIDER.fullmatch(line)]
    dividers = [index for index in dividers if body[index].rstrip() == twin] or dividers
    if len(dividers) > 1:
        dividers = [index for index in dividers if not _underlines_a_title(body, index)]
    if len(dividers) == 2 and dividers[1] == len(body) - 1:
        body = body[: dividers.pop()]  # closed twice
    if len(dividers) != 1:
        return None
    content = outdent(body[: dividers[0]] + body[dividers[0] + 1 :], indent_of(block[0]))
    return content[: dividers[0]], content[dividers[0] :]


def _underlines_a_title(lines: list[str], index: int) -> bool:
    title = lines[index - 1].strip() if index else ""
    return len(title) == len(lines[index].strip()) and title.replace(" ", "").isalpha()


def _replace(lines: list[str], old: list[str], new: list[str]) -> list[str] | None:
    if is_blank(old):
        return new if is_blank(lines) else lines + new
    file = Searchable(lines)
    for start in islice(chain(file.find(old), file.find(old, str.lstrip)), _MAX_SHIFTS):
        if (shifted := shift_like(old, lines[start : start + len(old)], new)) is not None:
            return lines[:start] + shifted + lines[start + len(old) :]
    old_parts, new_parts = _between_gaps(old), _between_gaps(new)
    return _replace_around_gaps(lines, old_parts, new_parts) if len(old_parts) == len(new_parts) > 1 else None


def _between_gaps(lines: list[str]) -> list[list[str]]:
    gaps = [index for index, line in enumerate(lines) if line.strip() == "..."]
    return [lines[gap + 1 : next_gap] for gap, next_gap in pairwise([-1, *gaps, len(lines)])]


def _replace_around_gaps(lines: list[str], old_parts: list[list[str]], new_parts: list[list[str]]) -> list[str] | None:
    """Each `...` stands for lines that stay as they are."""
    rest, done = "\n".join(["", *lines, ""]), []
    position = 0
    for old, new in zip(old_parts, new_parts, strict=True):
        if not old and not new:
            continue
        needle = "\n".join(["", *old, ""])
        found = rest.find(needle, position) if old else -1
        if found < 0:
            return None
        done += rest[position:found].split("\n")[1:] + new
        position = found + len(needle) - 1
    return done + rest[position:].split("\n")[1:-1]
