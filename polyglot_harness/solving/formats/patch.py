"""patch: hunks under `*** Update File: NAME`, between `*** Begin Patch` and `*** End Patch`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from polyglot_harness.solving.formats.draft import Draft, Mistake
from polyglot_harness.solving.formats.lines import Hunk, Searchable, indent_of, is_blank, is_change, outdent
from polyglot_harness.solving.formats.markdown import fence_info

_FILE = re.compile(r"\s*+\*\*\* ?(Update|Add|Delete) File:(.*)", re.IGNORECASE)
_END = re.compile(r"\s*+\*\*\* ?End Patch[\s*`]*+", re.IGNORECASE)
_END_OF_FILE = "*** End of File"
_MOVE = "*** Move to:"


@dataclass
class _Section:
    action: str
    name: str
    indent: str
    lines: list[str] = field(default_factory=list)
    finished: bool = False


def read(lines: list[str], draft: Draft) -> None:
    sections = _sections(lines)
    added = {draft.resolve(section.name) for section in sections if section.action == "add"} - {None}
    for section in sections:
        path = draft.target(section.name)
        if path is None or (section.action == "delete" and path in added):
            continue
        body = [line for line in outdent(section.lines, section.indent) if not _is_wrapping(line)]
        if not section.finished:
            draft.refuse(Mistake.UNFINISHED, path)
        elif section.action == "delete" or any(line.startswith(_MOVE) for line in body):
            draft.refuse(Mistake.DELETES_FILE, path)
        elif section.action == "add":
            _add(path, body, draft)
        elif any(map(is_change, body)):
            _update(path, body, draft)
        else:
            draft.refuse(Mistake.WRONG_FORMAT, path)


def _sections(lines: list[str]) -> list[_Section]:
    sections: list[_Section] = []
    current = None
    for line in lines:
        header = _FILE.fullmatch(line)
        # Indented further than its section, a marker is a line of context.
        if (header or _END.fullmatch(line)) and (current is None or len(indent_of(line)) <= len(current.indent)):
            if current:
                current.finished = True
            current = _Section(header[1].lower(), header[2].strip(" \t*`\"'"), indent_of(line)) if header else None
            sections += [current] if current else []
        elif current:
            current.lines.append(line)
    return sections


def _is_wrapping(line: str) -> bool:
    return line.startswith("*** Begin Patch") or (line.startswith("```") and fence_info(line) is not None)


def _add(path: str, body: list[str], draft: Draft) -> None:
    lines = Hunk.parse([line for line in body if not line.startswith(("@@", _END_OF_FILE))]).lines
    signed = {line.startswith("+") for line in lines if line}
    if len(signed) < 2:  # all of its lines have a +, or none has
        draft.write(path, [line.removeprefix("+") for line in lines])
    else:
        draft.refuse(Mistake.WRONG_FORMAT, path)


def _update(path: str, body: list[str], draft: Draft) -> None:
    cursor = 0
    for anchors, hunk, at_end in _hunks(body):
        draft.count_edit()
        lines = draft.lines(path)
        hunk, start = _place(hunk, Searchable(lines), _follow(anchors, lines, cursor), cursor, at_end)
        if not isinstance(start, Mistake):
            draft.write(path, hunk.apply(lines, start))
            cursor = start + len(hunk.new)
        elif hunk.has_changes:
            draft.refuse(start, path, hunk.lines, hunk.old)


def _hunks(body: list[str]) -> Iterator[tuple[list[str], Hunk, bool]]:
    """Each hunk, with the text of the @@ lines before it, and whether it is marked as ending the file."""
    anchors: list[str] = []
    lines: list[str] = []
    for line in [*body, "@@"]:
        if not line.startswith(("@@", _END_OF_FILE)):
            lines.append(line)
            continue
        if (hunk := Hunk.parse(lines)).lines:
            yield anchors, hunk, line.startswith(_END_OF_FILE)
            anchors = []
        lines = []
        if line.startswith("@@") and (anchor := line.strip().rstrip("@").rpartition("@@")[2].strip()):
            anchors = [*anchors[-2:], anchor]


def _follow(anchors: list[str], lines: list[str], cursor: int) -> int | None:
    """The line that the anchors lead to. One that is not in the file is ignored."""
    found = None
    stripped = list(map(str.strip, lines)) if anchors else []
    for anchor in anchors:
        # An anchor is a whole line, or else the start of one.
        keys = stripped if anchor in stripped else [line[: len(anchor)] for line in stripped]
        if anchor in keys:
            found = cursor = keys.index(anchor, cursor if anchor in keys[cursor:] else 0)
    return found


def _place(hunk: Hunk, file: Searchable, anchor: int | None, cursor: int, at_end: bool) -> tuple[Hunk, int | Mistake]:
    size = len(file.lines)
    if not hunk.old:
        if at_end or is_blank(file.lines):
            return hunk, size
        return hunk, Mistake.NO_CONTEXT if anchor is None else anchor + 1
    # Hunks come in the file's order, but one that fits only earlier is still clear.
    starts = [cursor, 0] if anchor is None else [anchor]
    if at_end:
        starts.insert(0, max(size - len(hunk.old), 0))
    for candidate in (hunk, _without_blank_edges(hunk)):
        for start in starts if candidate.old else []:
            if places := candidate.places(file, start):
                return candidate, places[0] if len(places) == 1 or anchor is not None else Mistake.AMBIGUOUS
    return hunk, Mistake.NO_MATCH


def _without_blank_edges(hunk: Hunk) -> Hunk:
    filled = [index for index, line in enumerate(hunk.lines) if line.strip()]
    return Hunk(hunk.lines[filled[0] : filled[-1] + 1] if filled else [])
