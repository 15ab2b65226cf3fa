"""The files while one reply is applied to them, and what was wrong with the reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from posixpath import basename, dirname, join, splitext

from polyglot_harness.records import Files
from polyglot_harness.solving.formats.matching import to_lines, to_text

# Each edit searches a file, so this limit is what keeps the work linear in the size of a reply.
MAX_EDITS = 200
# A file in one of these is another file, even if it has the name of an editable one.
_ELSEWHERE = {"..", ".meta", "test", "tests", "__tests__"}


class Mistake(StrEnum):
    """The value is the name of the template that words it."""

    NO_NAME = "edit_no_name"
    NOT_EDITABLE = "edit_not_editable"
    DELETES_FILE = "edit_deletes_file"
    UNFINISHED = "edit_unfinished"
    BAD_MARKERS = "edit_bad_markers"
    WRONG_FORMAT = "edit_wrong_format"
    NO_MATCH = "edit_no_match"
    NO_CONTEXT = "edit_no_context"
    AMBIGUOUS = "edit_ambiguous"
    TOO_LONG = "edit_too_long"


@dataclass(frozen=True)
class Problem:
    mistake: Mistake
    path: str = ""
    edit: Sequence[str] = ()  # the lines of the reply that are at fault
    sought: Sequence[str] = ()  # the lines that it expected in the file


class TooManyEdits(Exception):
    pass


class Draft:
    """The only way in which a format changes a file, so the only place where paths are checked."""

    def __init__(self, files: Files, may_write: Callable[[str], bool]) -> None:
        self.files = dict(files)
        self.problems: list[Problem] = []
        self.edits = 0
        self.only_file = next(iter(files)) if len(files) == 1 else None
        self.suffixes = {splitext(path)[1] for path in files} - {""}
        self._may_write = may_write
        self._directories = sorted({dirname(path) for path in files})
        self._by_file_name: dict[str, list[str]] = {}
        for path in files:
            self._by_file_name.setdefault(basename(path).lower(), []).append(path)

    def resolve(self, name: str) -> str | None:
        """The writable path that a model means by this name, whatever directory it made up."""
        if self._may_write(name):
            return name
        *directories, file_name = name.replace("\\", "/").split("/")
        if _ELSEWHERE.intersection(directories):
            return None
        paths = self._by_file_name.get(file_name.lower()) or [join(each, file_name) for each in self._directories]
        paths = [path for path in paths if self._may_write(path)]
        if len(paths) > 1:
            paths = [path for path in paths if name.endswith(f"/{path}")]
        return paths[0] if len(paths) == 1 else None

    def target(self, name: str | None) -> str | None:
        """Begin an edit: the path that it changes, or None when it is refused."""
        self.count_edit()
        name = name or self.only_file
        if name is None:
            self.refuse(Mistake.NO_NAME)
            return None
        path = self.resolve(name)
        if path is None:
            self.refuse(Mistake.NOT_EDITABLE, name)
        return path

    def count_edit(self) -> None:
        self.edits += 1
        if self.edits > MAX_EDITS:
            raise TooManyEdits

    def lines(self, path: str) -> list[str]:
        return to_lines(self.files.get(path, ""))

    def write(self, path: str, lines: Sequence[str]) -> None:
        self.files[path] = to_text(lines)

    def refuse(self, mistake: Mistake, path: str = "", edit: Sequence[str] = (), sought: Sequence[str] = ()) -> None:
        self.problems.append(Problem(mistake, path, edit, sought))
