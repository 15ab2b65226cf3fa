"""Patterns for paths, written as in .gitignore but always starting from the task's folder."""

from collections.abc import Callable
from functools import lru_cache


@lru_cache(maxsize=256)
def matcher(pattern: str) -> Callable[[str], bool]:
    """Raises ValueError for a malformed pattern."""
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines([f"/{pattern}"]).match_file
