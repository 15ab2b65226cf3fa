"""whole: a file's name, then all of the file in a fence."""

import re
from collections.abc import Iterator
from dataclasses import replace
from posixpath import basename, splitext

from polyglot_harness.exercises.languages import fence_tags
from polyglot_harness.solving.formats import markdown
from polyglot_harness.solving.formats.draft import Draft, Mistake
from polyglot_harness.solving.formats.lines import is_blank, to_text
from polyglot_harness.solving.formats.markdown import Block, block_label, find_blocks, label

_COMMENT = re.compile(r"\s*+(?:#|//|/\*)")
_DOTTED_WORD = re.compile(r"\s*+[\w/-]++\.\w++\s*+")


def read(lines: list[str], draft: Draft) -> None:
    written: set[str | None] = set()
    unnamed = []
    for block in _unwrap(find_blocks(lines, whole_files=True), draft):
        name, block = _take_name(block, draft)
        if name:
            written.add(_store(name, block, draft))
        elif not is_blank(block.lines):
            unnamed.append(block)
    _read_unnamed(unnamed, written, draft)


def _unwrap(blocks: list[Block], draft: Draft) -> Iterator[Block]:
    """Some models fence the name apart from the file, and some fence the two together."""
    fenced_name = ""
    for block in blocks:
        opens_with_name = not block_label(block, draft) and block.lines and label(block.lines[0], draft)
        if opens_with_name and len(block.lines) == 1:
            fenced_name = block.lines[0]
            continue
        if opens_with_name and markdown.fence_info(block.lines[1]) is not None:
            yield from find_blocks(block.lines, whole_files=True)
        else:
            yield replace(block, caption=block.caption or fenced_name)
        fenced_name = ""


def _take_name(block: Block, draft: Draft) -> tuple[str | None, Block]:
    name, first = block_label(block, draft), block.lines[0] if block.lines else ""
    if not (inside := label(first, draft)):
        return name, block
    if _COMMENT.match(first):
        # It may head an example as well as a file, so it only counts as a mention.
        return name, replace(block, caption=first)
    if first.strip() == inside and (not name or basename(name) == basename(inside)):
        return inside, replace(block, lines=block.lines[1:])
    return name, block


def _read_unnamed(blocks: list[Block], written: set[str | None], draft: Draft) -> None:
    """Blocks with no name are files where that is the one sensible reading, and otherwise examples or output."""
    code = [block for block in blocks if any(block.language in fence_tags(path) for path in draft.files)]
    by_path: dict[str | None, list[Block]] = {}
    for block in code or [block for block in blocks if not block.language]:
        by_path.setdefault(_implied_path(block, draft), []).append(block)
    unplaced = by_path.pop(None, [])
    has_names = bool(written)
    for path, candidates in by_path.items():
        if path is None or path in written:
            continue
        fitting = _defining(candidates, path, draft) or ([] if has_names else candidates)
        if len(fitting) == 1:
            written.add(_store(path, fitting[0], draft))
        elif fitting:
            draft.refuse(Mistake.NO_NAME)
    unwritten = [path for path in draft.files if path not in written]
    if unplaced and (not written or any(_defining(unplaced, path, draft) for path in unwritten)):
        draft.refuse(Mistake.NO_NAME)


def _implied_path(block: Block, draft: Draft) -> str | None:
    names = markdown.mentions(block.caption, draft)
    if not names:
        return None if _DOTTED_WORD.fullmatch(block.caption) else draft.only_file
    paths, code = set(filter(None, map(draft.resolve, names))), to_text(block.lines)
    # A sentence may name a test file, which could also pass for the name of a new file. A new one declares its name.
    paths = {path for path in paths if path in draft.files or f" {splitext(basename(path))[0]}" in code}
    return paths.pop() if len(paths) == 1 else None


def _defining(blocks: list[Block], path: str, draft: Draft) -> list[Block]:
    """Those that rewrite the file: they repeat one of its declarations, and are no mere quotation from it."""
    draft.count_edit()
    lines = draft.lines(path)
    if is_blank(lines):
        return blocks
    declarations, known = _openings(lines), set(lines)
    return [block for block in blocks if declarations & _openings(block.lines) and not set(block.lines) < known]


def _openings(lines: list[str]) -> set[str]:
    """Such as `def add` or `class Robot`."""
    openings = (re.split(r"[(:{]", line, maxsplit=1)[0].strip() for line in lines)
    return {opening for opening in openings if " " in opening}


def _store(name: str, block: Block, draft: Draft) -> str | None:
    if (path := draft.target(name)) is None:
        return None
    if not block.closed:
        draft.refuse(Mistake.UNFINISHED, path)
    elif block.language == "diff" or any(map(markdown.is_marker, block.lines[:3])):
        draft.refuse(Mistake.WRONG_FORMAT, path)
    else:
        draft.write(path, block.lines)
    return path
