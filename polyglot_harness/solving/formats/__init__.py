"""The edit formats, by name. Each is a pure function: a reply and files in; new files and problems out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from polyglot_harness.records import Files
from polyglot_harness.solving.formats import diff, patch, udiff, whole
from polyglot_harness.solving.formats.draft import Draft, Mistake, Problem, TooManyEdits
from polyglot_harness.solving.formats.fences import fence_for
from polyglot_harness.solving.formats.foreign import attempts_an_edit
from polyglot_harness.solving.formats.matching import to_lines

MAX_REPLY_CHARACTERS = 500_000
MAX_REPLY_LINES = 20_000


@dataclass(frozen=True)
class Applied:
    files: Files  # all of them, with every edit that could be made
    problems: tuple[Problem, ...] = ()  # any at all makes the reply malformed


@dataclass(frozen=True)
class EditFormat:
    read: Callable[[list[str], Draft], None]
    write: Callable[[str, list[str], list[str], str], list[str]]  # from a name, old lines, new lines and a fence
    # The names of its templates.
    rules: str
    reminder: str
    example: str | None
    role: str = "coder_role"

    def apply(self, reply: str, files: Files, may_write: Callable[[str], bool]) -> Applied:
        if is_too_long(reply):
            return Applied(files, (Problem(Mistake.TOO_LONG),))
        lines = to_lines(reply.removeprefix("\ufeff").replace("\r\n", "\n"))
        draft = Draft(files, may_write)
        try:
            self.read(lines, draft)
        except TooManyEdits:
            return Applied(files, (Problem(Mistake.TOO_LONG),))
        if not draft.edits and not draft.problems and attempts_an_edit(lines, draft):
            draft.refuse(Mistake.WRONG_FORMAT)
        return Applied(draft.files, tuple(draft.problems))

    def render(self, before: Files, after: Files) -> str:
        """A reply that turns `before` into `after`, except that each file that it changes ends with a newline."""
        fence = fence_for([*before.values(), *after.values()])
        lines: list[str] = []
        for name, text in after.items():
            old, new = to_lines(before.get(name, "")), to_lines(text)
            if old != new:
                lines += [*self.write(name, old, new, fence), ""]
        return "\n".join(lines)


def is_too_long(reply: str) -> bool:
    return len(reply) > MAX_REPLY_CHARACTERS or reply.count("\n") > MAX_REPLY_LINES


FORMATS = {
    "whole": EditFormat(whole.read, whole.write, "whole_rules", "whole_reminder", "whole_example"),
    "diff": EditFormat(diff.read, diff.write, "diff_rules", "diff_reminder", "diff_example"),
    "diff-fenced": EditFormat(
        diff.read, diff.write_fenced, "diff_fenced_rules", "diff_fenced_reminder", "diff_fenced_example"
    ),
    "udiff": EditFormat(udiff.read, udiff.write, "udiff_rules", "udiff_reminder", "udiff_example"),
    "udiff-simple": EditFormat(udiff.read, udiff.write, "udiff_simple_rules", "udiff_reminder", None),
    "patch": EditFormat(patch.read, patch.write, "patch_rules", "patch_reminder", "patch_example"),
}
FORMATS |= {f"editor-{name}": replace(FORMATS[name], role="editor_role") for name in ("whole", "diff", "diff-fenced")}
