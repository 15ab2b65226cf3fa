"""What udiff and patch share: runs of kept, removed and added lines."""

import difflib
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from polyglot_harness.solving.formats.matching import Haystack, shift_like

SIGNS = (" ", "-", "+")


@dataclass(frozen=True)
class Hunk:
    lines: list[str]  # as the model wrote them; a line with no sign is context

    @classmethod
    def parse(cls, lines: list[str]) -> "Hunk":
        lines = [line for line in lines if not line.startswith("\\ No newline")]
        while lines and not lines[-1]:  # these part it from the next hunk
            lines.pop()
        return cls(lines)

    @classmethod
    def between(cls, old: list[str], new: list[str]) -> "Hunk":
        """With all of the file as context, so that it fits in one place only."""
        lines = []
        for tag, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
            lines += ["+" + line for line in new[new_start:new_end] if tag != "equal"]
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

    def places(self, haystack: Haystack, start: int = 0) -> list[int]:
        """The first two places where it fits exactly, or else where it fits but for whitespace around lines."""
        exact = list(islice(haystack.find(self.old, str, start), 2))
        return exact or list(islice(haystack.find(self.old, str.strip, start), 2))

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
