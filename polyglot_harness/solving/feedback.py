"""Turn what was wrong with a reply into a follow-up message."""

import difflib
from collections import Counter
from collections.abc import Sequence

from polyglot_harness.records import Files
from polyglot_harness.solving.formats.draft import Mistake, Problem
from polyglot_harness.solving.formats.lines import to_lines
from polyglot_harness.solving.formats.markdown import fence_for
from polyglot_harness.solving.lint import Complaint
from polyglot_harness.solving.templates import Wording, paragraphs

_MAX_ITEMS = 10
_MAX_QUOTED_LINES = 60
_MAX_LINE_LENGTH = 300
_MARGIN = 2


def about_problems(problems: Sequence[Problem], files: Files, some_applied: bool, words: Wording) -> str:
    distinct = {(each.mistake, each.path, tuple(each.edit)): each for each in problems}
    texts = [_about(problem, files, words) for problem in list(distinct.values())[:_MAX_ITEMS]]
    return words("edits_partly_failed" if some_applied else "edits_failed", problems=paragraphs(*texts))


def about_complaints(complaints: Sequence[Complaint], files: Files, words: Wording) -> str:
    texts = [
        words(each.template, path=each.path, line=str(each.lines[0]), detail=each.detail, excerpt=_excerpt(each, files))
        for each in complaints[:_MAX_ITEMS]
    ]
    return words("lint_errors", complaints=paragraphs(*texts))


def _about(problem: Problem, files: Files, words: Wording) -> str:
    edit, path = _quote(problem.edit), problem.path[:_MAX_LINE_LENGTH]
    fence = {"fence": fence_for([edit])} if edit else {}
    text = words(problem.mistake, path=path, edit=edit, **fence)
    nearest = _nearest(problem.sought, to_lines(files.get(path, ""))) if problem.mistake is Mistake.NO_MATCH else []
    return paragraphs(text, words("nearest_lines", path=path, lines=_quote(nearest)) if nearest else None)


def _nearest(sought: Sequence[str], lines: list[str]) -> list[str]:
    """The part of the file that most of the sought lines agree on."""
    places: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        if key := line.strip()[:_MAX_LINE_LENGTH]:
            places.setdefault(key, []).append(index)
    keys = [line.strip()[:_MAX_LINE_LENGTH] for line in sought[:_MAX_QUOTED_LINES]]
    if longest := max(keys, key=len, default=""):
        # difflib is slow, so it is asked about one line, and only about a file of a sane size.
        keys[keys.index(longest)] = next(iter(difflib.get_close_matches(longest, list(places)[:2000], n=1)), longest)
    votes: Counter[int] = Counter()
    for offset, key in enumerate(keys):
        votes.update({index - offset: len(key) for index in places.get(key, [])[:_MAX_ITEMS]})
    if not votes:
        return []
    start = votes.most_common(1)[0][0]
    return lines[max(start - _MARGIN, 0) : start + len(keys) + _MARGIN]


def _excerpt(complaint: Complaint, files: Files) -> str:
    first = max(complaint.lines[0] - _MARGIN, 1)
    lines = to_lines(files[complaint.path])[first - 1 : complaint.lines[-1] + _MARGIN]
    numbered = enumerate(lines, start=first)
    return _quote([f"{'>' if number in complaint.lines else ' '}{number:4} | {line}" for number, line in numbered])


def _quote(lines: Sequence[str]) -> str:
    if len(lines) > _MAX_QUOTED_LINES:
        half = _MAX_QUOTED_LINES // 2
        lines = [*lines[:half], "[...]", *lines[-half:]]
    return "\n".join(line[:_MAX_LINE_LENGTH] for line in lines)
