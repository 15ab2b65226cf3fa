"""Write to the user's streams, whatever the text holds and whatever has become of them."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from polyglot_harness.credentials import mask

_STDOUT, _STDERR = 1, 2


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
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, descriptor)
    os.close(nowhere)
