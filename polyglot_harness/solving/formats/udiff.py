"""udiff and udiff-simple: unified diffs in a fence. Line numbers are ignored."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, product, zip_longest

from polyglot_harness.solving.formats.draft import Draft, Mistake
from polyglot_harness.solving.formats.lines import SIGNS, Hunk, Searchable, content, indent_of, is_blank, is_change
from polyglot_harness.solving.formats.markdown import Block, block_label, find_blocks

_NO_FILE = "/dev/null"
_GIT_HEADER = re.compile(r"diff -|index \w+\.\.|(?:new|deleted) file mode")
_NEAR_CONTEXT = 3


@dataclass
class _FileDiff:
    old_name: str | None
    new_name: str | None
    hunks: list[list[str]] = field(default_factory=lambda: [[]])


def read(lines: list[str], draft: Draft) -> None:
    diffs: list[_FileDiff] = []
    for block in filter(_is_diff, find_blocks(lines)):
        if block.closed:
            diffs += _parse(block.lines, block_label(block, draft) or (diffs[-1].new_name if diffs else None), draft)
        else:
            draft.refuse(Mistake.UNFINISHED)
    created = {draft.resolve(diff.new_name or "") for diff in diffs if diff.old_name == _NO_FILE}
    for diff in diffs:
        if diff.new_name != _NO_FILE:
            _edit(diff, draft)
        elif (path := draft.resolve(diff.old_name or "")) in created - {None}:
            continue
        elif path and path in draft.deletable:
            draft.write(path, [])
        else:
            draft.refuse(Mistake.DELETES_FILE, diff.old_name or "")


def _is_diff(block: Block) -> bool:
    if any(line.startswith(("*** Begin Patch", "*** Update File", "<<<<<")) for line in block.lines):
        return False
    return block.language in ("diff", "udiff", "patch") or any(line.startswith("@@") for line in block.lines)


def _parse(lines: list[str], name: str | None, draft: Draft) -> list[_FileDiff]:
    lines = [line for line in lines if not _GIT_HEADER.match(line)]
    diffs = [_FileDiff(name, name)]
    ahead = zip_longest(lines, lines[1:], lines[2:], fillvalue="")
    for line, second, third in ahead:
        is_header = line.startswith("--- ") and second.startswith("+++ ")
        # Inside a hunk, these could also be a removed `-- x` and an added `++ y`.
        if is_header and (third.startswith("@@") or len(diffs[-1].hunks) == 1):
            diffs.append(_FileDiff(_name(line, draft), _name(second, draft)))
            next(ahead)
        elif line.startswith("@@"):
            diffs[-1].hunks.append([])
        else:
            diffs[-1].hunks[-1].append(line)
    return diffs if len(diffs) == 1 or any(Hunk(lines).has_changes for lines in diffs[0].hunks) else diffs[1:]


def _name(header: str, draft: Draft) -> str:
    text = header[4:].strip()
    if " " in text and (path := re.sub("^[ab]/", "", text)) in draft.known:  # otherwise a date follows the space
        return path
    return re.split(r"\s", text, maxsplit=1)[0].strip("\"'`")


def _edit(diff: _FileDiff, draft: Draft) -> None:
    hunks = [hunk for hunk in map(Hunk.parse, diff.hunks) if hunk.has_changes]
    path = draft.target(diff.new_name) if hunks or diff.old_name == _NO_FILE else None
    if path is None or (not hunks and path in draft.files):
        return
    if diff.old_name == _NO_FILE or (is_blank(draft.lines(path)) and all(is_blank(hunk.old) for hunk in hunks)):
        draft.write(path, [line for hunk in hunks for line in hunk.new])
        return
    for hunk in hunks:
        draft.count_edit()
        result = _apply(hunk, draft.lines(path), draft)
        if isinstance(result, Mistake):
            draft.refuse(result, path, hunk.lines, hunk.old)
        else:
            draft.write(path, result)


def _apply(hunk: Hunk, lines: list[str], draft: Draft) -> list[str] | Mistake:
    if not hunk.old:
        return Mistake.NO_CONTEXT
    file = Searchable(lines)
    if places := hunk.places(file):
        return hunk.apply(lines, places[0]) if len(places) == 1 else Mistake.AMBIGUOUS
    if any(line and not line.startswith(SIGNS) for line in hunk.lines):
        return Mistake.NO_MATCH  # such a line may be new code that lacks its +, which must not be dropped
    return _apply_piecemeal(hunk, file, draft)


def _apply_piecemeal(hunk: Hunk, file: Searchable, draft: Draft) -> list[str] | Mistake:
    """Place each run of changes by as much of its context as is right. All are made, or none."""
    done: list[str] = []
    end = 0
    for number, (before, change, after) in enumerate(_changes(hunk)):
        draft.count_edit()
        start = _locate(before, change, after, file)
        if isinstance(start, Mistake):
            return start
        between = file.lines[end:start]
        # Context between two changes that stands for nothing in the file is new code that lacks its +.
        if start < end or (number and _count_filled(before) > _count_filled(between)):
            return Mistake.NO_MATCH
        done += between + change.replacement(file.lines, start)
        end = start + len(change.old)
    return done + file.lines[end:]


def _changes(hunk: Hunk) -> Iterator[tuple[list[str], Hunk, list[str]]]:
    runs: list[list[str]] = [[], *(list(run) for _, run in groupby(hunk.lines, is_change)), []]
    for before, run, after in zip(runs, runs[1:], runs[2:], strict=False):
        if is_change(run[0]):
            yield before, Hunk(run), after


def _locate(before: list[str], change: Hunk, after: list[str], file: Searchable) -> int | Mistake:
    sizes = product(*({len(context), *range(min(len(context), _NEAR_CONTEXT) + 1)} for context in (before, after)))
    for _, same_total in groupby(sorted(sizes, key=sum, reverse=True), key=sum):
        starts: set[int] = set()
        for above, below in same_total:
            trimmed = Hunk(before[len(before) - above :] + change.lines + after[:below])
            if not is_blank(trimmed.old):
                starts.update(place + above for place in trimmed.places(file))
        if len(starts) > 1:
            return Mistake.AMBIGUOUS
        if starts:
            start = starts.pop()
            return Mistake.NO_MATCH if _points_elsewhere(before, change, file, start) else start
    return Mistake.NO_MATCH


def _points_elsewhere(before: list[str], change: Hunk, file: Searchable, start: int) -> bool:
    """Whether the dropped context is a real line of another part of the file, such as another function's head."""
    head = next((content(line) for line in reversed(before) if re.search(r"\w", line)), None)
    if head is None or next(file.find([head], str.strip), None) is None:
        return False
    depth = len(indent_of(head))
    is_nested = len(indent_of(content(change.lines[0]))) > depth
    for line in filter(str.strip, reversed(file.lines[:start])):
        if line.strip() == head.strip():
            return False
        if is_nested and len(indent_of(line)) <= depth and re.search(r"\w", line):
            return True
    return True


def _count_filled(lines: list[str]) -> int:
    return len(list(filter(str.strip, lines)))
