"""Write data and text so that nothing in them acts on a terminal or a viewer, whatever has become of the stream."""

import io
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import yaml

from polyglot_harness.credentials import mask
from polyglot_harness.runs.logbook import fence_for
from polyglot_harness.stats.words import counted as counted
from polyglot_harness.stats.words import printable as printable

_STDOUT, _STDERR = 1, 2


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        """Each record must stand alone when it is pasted into another file."""
        return True

    def represent_data(self, data: Any) -> Any:
        """An interval, or a few named numbers, go on one line, which keeps a record to a screen."""
        node: Any = super().represent_data(data)
        if isinstance(data, list):
            node.flow_style = all(isinstance(item, float) for item in data)
        elif isinstance(data, dict):
            node.flow_style = all(isinstance(value, int | float) for value in data.values())
        return node


# YAML 1.2 reads the hashes 0123489 and 1234e56 as numbers. PyYAML does not, so it would leave them unquoted.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"^[0-9]+([eE][0-9]+)?$"), list("0123456789"))


def as_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=str))


def tell(line: str) -> None:
    """Show one line on stderr."""
    with outliving_stderr():
        sys.stderr.write(harmless(line) + "\n")


def warn(message: str) -> None:
    tell(f"Warning: {printable(message)}")


def code_span(text: str) -> str:
    """Markdown. Only in code are mentions, links and emoji left alone as well as markup."""
    text = printable(text)
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def code_section(title: str, body: Iterable[str], syntax: str = "text") -> list[str]:
    """Markdown, and nothing if there is no body."""
    lines = [printable(line) for line in body]
    fence = fence_for(lines)
    return ["", f"**{title}**", "", fence + syntax, *lines, fence] if lines else []


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def markdown_table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """The first row is the header, and the columns after the `left` ones hold numbers."""
    alignment = [":--" if column < left else "--:" for column in range(len(rows[0]))]
    # A bar ends a cell even inside code.
    cells = ([cell.replace("|", "\\|") for cell in row] for row in (rows[0], alignment, *rows[1:]))
    return [f"| {' | '.join(row)} |" for row in cells]


def command(*arguments: str) -> str:
    """One to type next, which starts the harness as it was started now."""
    script = ["uv", "run", sys.argv[0]] if "UV" in os.environ else ["python", sys.argv[0]]
    return shlex.join([*(script if sys.argv[0].endswith("benchmark.py") else ["polyglot-harness"]), *arguments])


def duration(seconds: float) -> str:
    return f"{seconds:,.{2 if seconds < 10 else 1}f} s"


def harmless(line: str) -> str:
    """With keys masked, and with no control character that a terminal could act on."""
    return "".join(char if char.isprintable() else " " for char in mask(line))


@contextmanager
def outliving_stderr() -> Iterator[None]:
    """A terminal that was closed, or a log that cannot grow, must not end a paid run. Its results are on disk."""
    try:
        yield
    except BlockingIOError:
        pass  # it is only busy
    except OSError:
        if os.path.sameopenfile(_STDOUT, _STDERR):
            _give_up(_STDOUT)
        _give_up(_STDERR)


def page(text: str) -> None:
    """Through a pager on a terminal, and elsewhere without colours."""
    import click

    os.environ.setdefault("LESS", "-FRX")  # as git does: keep colours, and do not page what fits on the screen
    encoding = sys.stdout.encoding
    try:
        click.echo_via_pager(text.encode(encoding, "backslashreplace").decode(encoding))
    except BrokenPipeError:  # a reader such as `head` has had enough
        _give_up(_STDOUT)


def tolerate_any_text() -> None:
    """What stdout's encoding lacks is spelt out, as it is on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _give_up(descriptor: int) -> None:
    """Later writes would fail too, and Python's last one would change the exit status."""
    os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), descriptor)
    os.close(nowhere)
