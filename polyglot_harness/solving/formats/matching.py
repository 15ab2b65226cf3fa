"""Find lines among lines, in time linear in their size."""

from collections.abc import Callable, Iterator, Sequence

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
    shifts = {
        _shift(indent_of(ours), indent_of(theirs)) for ours, theirs in zip(quoted, real, strict=True) if ours.strip()
    }
    if not shifts:
        return list(new)
    shift = shifts.pop()
    if shifts or shift is None:
        return None
    remove, add = shift
    if not all(line.startswith(remove) for line in new if line.strip()):
        return None
    return [add + line.removeprefix(remove) if line.strip() else line for line in new]


def _shift(quoted: str, real: str) -> tuple[str, str] | None:
    if real.endswith(quoted):
        return "", real.removesuffix(quoted)
    if quoted.endswith(real):
        return quoted.removesuffix(real), ""
    return None


class Haystack:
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
