"""Write data and text so that nothing from a user or a model acts on a terminal or a Markdown viewer."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

import yaml

from polyglot_harness.views.terminal import outliving_stderr


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        """Each record must stand alone when it is pasted into another file."""
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_interval = all(isinstance(item, float) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_interval)

    def represent_dict(self, data: Any) -> yaml.MappingNode:
        """A few numbers go on one line, which keeps a record to a screen."""
        all_numbers = all(isinstance(value, int | float) for value in data.values())
        return self.represent_mapping("tag:yaml.org,2002:map", data, flow_style=all_numbers)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(dict, _Dumper.represent_dict)
# YAML 1.2 reads the hashes 0123489 and 1234e56 as numbers. PyYAML does not, so it would leave them unquoted.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"^[0-9]+([eE][0-9]+)?$"), list("0123456789"))


def as_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=str))


def warn(message: str) -> None:
    with outliving_stderr():
        print(f"Warning: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """One line, with each control character spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def code_span(text: str) -> str:
    """Markdown. Only in code are mentions, links and emoji left alone as well as markup."""
    text = printable(text)
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def code_block(lines: Sequence[str], syntax: str = "text") -> list[str]:
    lines = [printable(line) for line in lines]
    fence = "`" * max([3, *(_longest_ticks(line) + 1 for line in lines)])
    return [fence + syntax, *lines, fence]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    return f"{seconds:,.{2 if seconds < 10 else 1}f} s"


def points(size: float) -> str:
    """One decimal, or more where that would show a change as none."""
    return f"{size:.1g}" if 0 < abs(size) < 0.05 else f"{size:.1f}"


def p_text(p_value: float) -> str:
    """Three digits, or more where those would round up to the threshold."""
    if p_value < 0.0001:
        return "< 0.0001"
    return f"{p_value:.8g}" if f"{p_value:.3g}" == "0.05" else f"{p_value:.3g}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
