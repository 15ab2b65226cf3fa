"""A file as lines: finding some among them in linear time, and the hunks that udiff and patch share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

SIGNS = (" ", "-", "+")
Key = Callable[[str], str]
"""What of a line is compared: `str` for all of it, `str.strip` to ignore the whitespace around it."""


def to_lines(text: str) -> list[str]:
    # Not splitlines(), which also breaks at form feeds and Unicode separators inside string literals.
    return text.removesuffix("\n").split("\n") if text else []


def to_text(lines: Sequence[str]) -> str:
    return "\n".join([*lines, ""])


def is_blank(lines: Sequence[str]) -> bool:
    return not any(map(str.strip, lines))


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def outdent(lines: list[str], indent: str) -> list[str]:
    """Undo the indent of a Markdown list item. Lines that do not all have it were not indented with their fence."""
    if indent and all(line.startswith(indent) for line in lines if line.strip()):
        return [line.removeprefix(indent) for line in lines]
    return lines


def shift_like(quoted: Sequence[str], real: Sequence[str], new: Sequence[str]) -> list[str] | None:
    """Indent `new` by what turns `quoted` into `real`, or None if that is not the same on every line."""
    indents = [(indent_of(ours), indent_of(theirs)) for ours, theirs in zip(quoted, real, strict=True) if ours.strip()]
    ours, theirs = indents[0] if indents else ("", "")
    remove, add = ("", theirs.removesuffix(ours)) if theirs.endswith(ours) else (ours.removesuffix(theirs), "")
    is_even = all(ours.startswith(remove) and add + ours.removeprefix(remove) == theirs for ours, theirs in indents)
    if not (is_even and all(line.startswith(remove) for line in new if line.strip())):
        return None
    return [add + line.removeprefix(remove) if line.strip() else line for line in new]


class Searchable:
    """A file's lines, joined so that str.find does the searching."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._texts: dict[Key, str] = {}

    def find(self, sought: Sequence[str], key: Key = str, start: int = 0) -> Iterator[int]:
        """The index of each line, from `start` on, at which `sought` begins."""
        if key not in self._texts:
            self._texts[key] = "\n".join(["", *map(key, self.lines), ""])
        text, needle = self._texts[key], "\n".join(["", *map(key, sought), ""])
        index, counted = start, start + sum(map(len, map(key, self.lines[:start])))
        position = text.find(needle, counted)
        while position >= 0:
            index += text.count("\n", counted, position)
            counted = position
            yield index
            position = text.find(needle, position + 1)


@dataclass(frozen=True)
class Hunk:
    lines: list[str]  # as the model wrote them; a line with no sign is context

    @classmethod
    def parse(cls, lines: list[str]) -> "Hunk":
        lines = [line for line in lines if not line.startswith("\\ No newline")]
        while lines and not lines[-1]:  # these part it from the next hunk
            lines.pop()
        return cls(lines)

    @cached_property
    def old(self) -> list[str]:
        return [content(line) for line in self.lines if not line.startswith("+")]

    @property
    def new(self) -> list[str]:
        return [content(line) for line in self.lines if not line.startswith("-")]

    @property
    def has_changes(self) -> bool:
        return any(map(is_change, self.lines))

    def places(self, file: Searchable, start: int = 0) -> list[int]:
        """The first two places where it fits exactly, or else where it fits but for whitespace around lines."""
        exact = list(islice(file.find(self.old, str, start), 2))
        return exact or list(islice(file.find(self.old, str.strip, start), 2))

    def replacement(self, lines: list[str], start: int) -> list[str]:
        """What becomes of the lines that it covers. Context stays as the file has it."""
        real = lines[start : start + len(self.old)]
        added = [line[1:] for line in self.lines if line.startswith("+")]
        kept, inserted = iter(real), iter(shift_like(self.old, real, added) or added)
        paired = [(line, next(inserted if line.startswith("+") else kept)) for line in self.lines]
        return [result for line, result in paired if not line.startswith("-")]

    def apply(self, lines: list[str], start: int) -> list[str]:
        return lines[:start] + self.replacement(lines, start) + lines[start + len(self.old) :]


def is_change(line: str) -> bool:
    return line.startswith(("-", "+"))


def content(line: str) -> str:
    return line[1:] if line.startswith(SIGNS) else line
