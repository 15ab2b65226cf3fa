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
        dead = [stream for stream in (_STDOUT, _STDERR) if os.path.sameopenfile(stream, _STDERR)]
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for stream in dead:
            os.dup2(nowhere, stream)
        os.close(nowhere)


def tolerate_any_text() -> None:
    """What stdout's encoding lacks is spelt out, as it is on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
