"""The files while one reply is applied to them, and what was wrong with the reply."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from posixpath import basename, commonprefix, dirname, join, splitext

from polyglot_harness.records import Files
from polyglot_harness.solving.formats.lines import to_lines, to_text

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
    UNKNOWN_TOOL = "edit_unknown_tool"
    BAD_ARGUMENTS = "edit_bad_arguments"
    NOT_UNIQUE = "edit_not_unique"


@dataclass(frozen=True)
class Problem:
    mistake: Mistake
    path: str = ""
    edit: Sequence[str] = ()  # the lines of the reply that are at fault
    sought: Sequence[str] = ()  # the lines that it expected in the file


class TooLong(Exception):
    pass


class Draft:
    """The only way in which a format changes a file, so the only place where paths are checked."""

    def __init__(
        self, files: Files, may_write: Callable[[str], bool], known: Collection[str], deletable: Collection[str]
    ) -> None:
        """`known` are the other paths that the model was told of: read-only files, and those that it is to create."""
        self.known, self.deletable = dict.fromkeys([*files, *known]), deletable
        self.before = files
        self.files = dict(files)  # all of them, with every edit that could be made
        self.problems: list[Problem] = []  # any at all makes the reply malformed
        self.edits = 0
        self.only_file = next(iter(files)) if len(files) == 1 else None
        self.suffixes = {splitext(path)[1] for path in files} - {""}
        self._may_write = may_write
        self._directories = sorted({dirname(path) for path in files})
        self._by_file_name: dict[str, list[str]] = {}
        for path in self.known:
            self._by_file_name.setdefault(basename(path).lower(), []).append(path)

    def resolve(self, name: str) -> str | None:
        """The writable path that a model means by this name, whatever directory it made up."""
        paths = self._meant_by(name)
        return paths[0] if len(paths) == 1 and self._may_write(paths[0]) else None

    def _meant_by(self, name: str) -> list[str]:
        """The paths that fit the name best, which may be read-only."""
        name = name.replace("\\", "/").removeprefix("./")
        *directories, file_name = parts = name.split("/")
        namesakes = self._by_file_name.get(file_name.lower(), [])
        # A bare name means a file that was shown rather than a new one.
        if name in self.files or ((directories or not namesakes) and self._may_write(name)):
            return [name]
        if _ELSEWHERE.intersection(directories):
            return []
        paths = namesakes or filter(self._may_write, (join(each, file_name) for each in self._directories))
        fits = {path: _fit(parts, path.split("/")) for path in paths}
        best = max(fits.values(), default=None)
        return [path for path, fit in fits.items() if fit == best]

    def target(self, name: str | None) -> str | None:
        """Begin an edit: the path that it changes, or None when it is refused."""
        self.count_edit()
        name = name or self.only_file or ""
        path = self.resolve(name) if name else None
        if path is None:
            is_unclear = not name or len(self._meant_by(name)) > 1
            self.refuse(Mistake.NO_NAME if is_unclear else Mistake.NOT_EDITABLE, name)
        return path

    def count_edit(self) -> None:
        self.edits += 1
        if self.edits > MAX_EDITS:
            raise TooLong

    def lines(self, path: str) -> list[str]:
        return to_lines(self.files.get(path, ""))

    def write(self, path: str, lines: Sequence[str]) -> None:
        """To empty a file that may be deleted is to delete it."""
        self.files[path] = to_text(lines)
        if not lines and path in self.deletable:
            del self.files[path]

    def refuse(self, mistake: Mistake, path: str = "", edit: Sequence[str] = (), sought: Sequence[str] = ()) -> None:
        self.problems.append(Problem(mistake, path, edit, sought))


def _fit(name: list[str], path: list[str]) -> tuple[int, bool]:
    """How many of their last directories agree, and whether those are all that the path has."""
    shared = len(commonprefix([name[-2::-1], path[-2::-1]]))
    return shared, shared == len(path) - 1
