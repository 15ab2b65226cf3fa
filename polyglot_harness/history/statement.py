"""Say what a task asks for: all that the tests need, and no line of the fix."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from polyglot_harness.exercises.roles import split_tests
from polyglot_harness.history.commits import Commit

_ENOUGH_WORDS = 20  # a title alone seldom says what goes wrong, or what should happen instead
_SHORTEST_LINE = 12  # shorter ones, such as `return None`, tell nothing and turn up by chance
_SHORTEST_STRING = 5
_MOST_STRINGS = 40
_LONGEST_REPORT = 4000  # characters
_WORD = re.compile(r"[A-Za-z_]\w{2,}")
_THREE_WORDS = re.compile(r"\b(?=(\w+ \w+ \w+))")
_DEFINED = re.compile(r"(?<![\w.])\w{3,}|(?<=\.)\w{3,}(?= =)|(?<=options\.)\w{3,}")  # not a library's member
_USED = re.compile(r"(?<=[.:])\w+|\w+(?=[(:!{]|=[^=])|\b_?[A-Z]\w+")  # not a test's own variable
_ADJOINING = re.compile(r"""(["'])\s*\+?\n\s*\+?\s*[frb]?\1""")  # a long string, written in parts
_COMMENT_OR_STRING = re.compile(
    r'''""".*?"""|\'\'\'.*?\'\'\'|/\*.*?\*/|(?<!\S)(?:#(?![\[\w])|//)[^\n]*'''
    r"""|"((?>(?:\\.|[^"\\\n])*))"|(?<![&<])'((?>(?:\\.|[^'\\\n])*))'|`([^`]*+)`""",
    re.DOTALL,
)
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%(?:\(\w+\))?[-+#.\d]*[a-zA-Z]|\\[nrt]|\.[*+]\??|\n")
_BOOKKEEPING = re.compile(
    r"(?im)^(?:[\w-]+-by|change-id|reviewed-on):.*|^\(cherry picked from.*|^merge (?:pull request|branch) .*|^-{5,}$"
)
_PROGRESS = re.compile(r"(?m)^(.*\[ *\d+%\]|[ ^~]+)\n")
_NO_PROSE = re.compile(r"https?://\S+|\{\w+\}|:\w+:|From the changelog:")
_HEAD = r"\b(?:function\*?|interface|class|type|enum|def|func|fn) {}\b(?:(?:<[^(\n]*>)?\([^(){{}}]*\)[^{{\n;=]*)?"


@dataclass(frozen=True)
class Statement:
    commit: Commit
    declarations: Mapping[str, str]  # by file: what the tests use, and the parent lacks

    @cached_property
    def description(self) -> str:
        """The commit's message and its changelog entry."""
        entry = "".join(re.findall(r"(?m)^\+(?!\+\+ )(.*\n)", self.commit.diff(self.commit.changelogs))).strip()
        parts = [_BOOKKEEPING.sub("", message).strip() for message in self.commit.messages]
        parts.append(entry and f"From the changelog:\n\n{entry}")
        return self.without_the_fix("\n\n".join(dict.fromkeys(filter(None, parts))))

    def text(self, description: str, failures: str = "") -> str:
        """Whoever wrote the description, the same is taken out of it, and the same is added."""
        parts = [description := self.without_the_fix(description).strip(), *self._needs(description)]
        if report := self.without_the_fix(_PROGRESS.sub("", failures)).strip()[:_LONGEST_REPORT]:
            parts.append(f"This is how the new tests fail at present:\n\n{_block(report)}")
        return "\n\n".join(parts) + "\n"

    def without_the_fix(self, text: str) -> str:
        for line in self._lines_of_the_fix:
            text = text.replace(line, "[...]")
        return text

    def _needs(self, description: str) -> Iterator[str]:
        shown = description
        for name, declared in self.declarations.items():
            # With its last sign, a declaration would be a line of the fix.
            heads = re.sub(r"(?m)^\s*(\.\.\.|\})\n|(: \.\.\.| \{( \.\.\. \})?;?|[:;,])$", "", declared)
            shown += heads
            yield f"The tests use these declarations, which belong in `{name}`:\n\n{_block(heads.rstrip())}"
        words = set(_WORD.findall(shown))
        if names := [self._head_of(name) for name in self._new_names() if name not in words]:
            yield "The tests use these new names:\n\n" + "\n".join(f"- `{name}`" for name in names)
        paths = [name for name in self.commit.fix if self.commit.changed[name] == "A" and name not in self.declarations]
        if paths := [name for name in paths if self._is_imported(name)]:
            yield "The tests import these new files: " + ", ".join(f"`{name}`" for name in paths) + "."
        if strings := [each for each in self._new_strings() if each not in shown][:_MOST_STRINGS]:
            yield "The tests expect this exact wording, apart from its placeholders:\n\n" + _block("\n".join(strings))

    @cached_property
    def _source(self) -> tuple[str, str]:
        """The files of the fix, before and after it."""
        before = "\n".join(split_tests(name, self.commit.before(name))[0] for name in self.commit.fix)
        return before, "\n".join(split_tests(name, self.commit.after(name))[0] for name in self.commit.fix)

    @cached_property
    def _tests(self) -> str:
        texts = {name: self.commit.after(name) for name in self.commit.tests}
        return "\n".join(split_tests(name, text)[1] or text for name, text in texts.items())

    @cached_property
    def _lines_of_the_fix(self) -> list[str]:
        before, after = self._source
        added = {line.strip() for line in after.split("\n")} - {line.strip() for line in before.split("\n")}
        # A single name is no secret, and the tests may need it.
        lines = (line for line in added if len(line) >= _SHORTEST_LINE and not line.isidentifier())
        return sorted((line for line in lines if line not in before), key=lambda line: (-len(line), line))

    def _new_names(self) -> list[str]:
        """Those that the fix's code and the tests' code share, and that no file of the parent has."""
        fix, tests = (_COMMENT_OR_STRING.sub(" ", text) for text in (self._source[1], self._tests))
        imported = _WORD.findall(" ".join(re.findall(r"\bimport\s*(?:[({][^)}]*|.*)|\{[^{}]*\} = require", tests)))
        names = set(_DEFINED.findall(fix)) & {*_USED.findall(tests), *imported} - set(_WORD.findall(self._source[0]))
        known = self.commit.repository.mentions(self.commit.parent, names)
        return sorted(names - {name for _, name in known})

    def _head_of(self, name: str) -> str:
        without_comments = _COMMENT_OR_STRING.sub(lambda match: match[0] if match.lastindex else "", self._source[1])
        found = re.search(_HEAD.format(name), without_comments)
        return " ".join(found[0].split()).rstrip(":") if found else name

    def _is_imported(self, name: str) -> bool:
        return bool(re.search(rf"\b(import|from|require|use)\b.*\b{re.escape(module_of(name))}\b", self._tests))

    def _new_strings(self) -> Iterator[str]:
        """The fix's strings that share new wording with a string of the tests, or with their data."""
        before, after = self._source
        expected = {piece for string in _strings(self._tests) for piece in _pieces(string) if piece not in before}
        tests = self._tests.replace("\\", "")
        old = set(_strings(before))
        before += "\n".join(old)
        runs = {run for piece in expected for run in _THREE_WORDS.findall(piece) if run not in before}
        for string in dict.fromkeys(each for each in _strings(after) if each not in old):
            pieces = [piece for piece in _pieces(string) if piece not in before]
            # A test may hold a phrase within a longer text, or look for a part of it. A single word must be the same.
            overlaps = any(piece in tests for piece in pieces) or any(piece in string for piece in expected)
            overlaps = overlaps or not runs.isdisjoint(_THREE_WORDS.findall(string))
            if overlaps if " " in string.strip() else expected.intersection(pieces):
                yield re.sub(r"\$?\{[^{}]+\}", "{}", string)  # what stands in a placeholder is the fix's own code


def module_of(name: str) -> str:
    """The word by which other files import this one."""
    return re.sub(r"(/(index|__init__|mod))?\.\w+$", "", name).rpartition("/")[2]


def is_thin(description: str) -> bool:
    """Whether it is too little to work from. Links and markup do not count."""
    return len(set(_WORD.findall(_NO_PROSE.sub("", description).lower()))) < _ENOUGH_WORDS


def _strings(code: str) -> Iterator[str]:
    joined = _ADJOINING.sub(lambda match: match[0] if code[match.start() - 1] in "\"'" else "", code)
    return (match[match.lastindex] for match in _COMMENT_OR_STRING.finditer(joined) if match.lastindex)


def _pieces(string: str) -> list[str]:
    """The fixed parts of a template or a pattern."""
    pieces = (piece.replace("\\", "").strip(" '\"^$.:,") for piece in _PLACEHOLDER.split(string))
    return [piece for piece in pieces if len(piece) >= _SHORTEST_STRING and _WORD.search(piece)]


def _block(text: str) -> str:
    return "\n".join(f"    {line}".rstrip() for line in text.split("\n"))
