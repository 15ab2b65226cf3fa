"""Parse Python while other threads do."""

from collections.abc import Callable
from typing import TypeVar

Parsed = TypeVar("Parsed")


def despite_other_threads(parse: Callable[[], Parsed]) -> Parsed:
    """Early releases of 3.11 keep one counter for all threads that build a syntax tree, and fail if another moved it.

    A lock would not do, since the traceback module parses too.
    """
    while True:
        try:
            return parse()
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise
