"""The edit formats, by name. Each is a pure function: a reply and files in; new files and problems out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from polyglot_harness.records import Files, ToolCall
from polyglot_harness.solving.formats import diff, patch, tools, udiff, whole
from polyglot_harness.solving.formats.draft import MAX_EDITS, Draft, Mistake, Problem, TooManyEdits
from polyglot_harness.solving.formats.fences import fence_for
from polyglot_harness.solving.formats.foreign import attempts_an_edit
from polyglot_harness.solving.formats.matching import to_lines

MAX_REPLY_CHARACTERS = 500_000
MAX_REPLY_LINES = 20_000


@dataclass(frozen=True)
class Applied:
    files: Files  # all of them, with every edit that could be made
    problems: tuple[Problem, ...] = ()  # any at all makes the reply malformed
    calls_applied: tuple[bool, ...] = ()  # for each tool call


@dataclass(frozen=True)
class Syntax:
    """How edits are written in the text of a reply."""

    read: Callable[[list[str], Draft], None]
    write: Callable[[str, list[str], list[str], str], list[str]]  # from a name, old lines, new lines and a fence


@dataclass(frozen=True)
class EditFormat:
    syntax: Syntax | None  # None where edits are tool calls
    # The names of its templates.
    rules: str
    reminder: str
    example: str | None
    role: str = "coder_role"

    @property
    def uses_tools(self) -> bool:
        return self.syntax is None

    def apply(
        self,
        reply: str,
        files: Files,
        may_write: Callable[[str], bool],
        read_only: Collection[str] = (),
        calls: Sequence[ToolCall] = (),
    ) -> Applied:
        too_long = Applied(files, (Problem(Mistake.TOO_LONG),), (False,) * len(calls))
        if is_too_long(reply, calls):
            return too_long
        lines = to_lines(reply.removeprefix("\ufeff").replace("\r\n", "\n"))
        draft = Draft(files, may_write, read_only)
        try:
            if self.syntax:
                self.syntax.read(lines, draft)
            calls_applied = tuple(tools.run(call, draft) for call in calls)
        except TooManyEdits:
            return too_long
        is_idle = not draft.edits and not draft.problems
        if is_idle and (attempts_an_edit(lines, draft) or (self.uses_tools and tools.has_call_in_text(reply))):
            draft.refuse(Mistake.WRONG_FORMAT)
        return Applied(draft.files, tuple(draft.problems), calls_applied)

    def render(self, before: Files, after: Files) -> str:
        """A reply that turns `before` into `after`, except that each file that it changes ends with a newline."""
        assert self.syntax, "tools.render gives the calls"
        fence = fence_for([*before.values(), *after.values()])
        lines: list[str] = []
        for name, text in after.items():
            old, new = to_lines(before.get(name, "")), to_lines(text)
            if old != new or name not in before:
                lines += [*self.syntax.write(name, old, new, fence), ""]
        return "\n".join(lines)


def is_too_long(reply: str, calls: Sequence[ToolCall] = ()) -> bool:
    characters = len(reply) + sum(len(call.arguments) for call in calls)
    return characters > MAX_REPLY_CHARACTERS or reply.count("\n") > MAX_REPLY_LINES or len(calls) > MAX_EDITS


_UDIFF = Syntax(udiff.read, udiff.write)
FORMATS = {
    "whole": EditFormat(Syntax(whole.read, whole.write), "whole_rules", "whole_reminder", "whole_example"),
    "diff": EditFormat(Syntax(diff.read, diff.write), "diff_rules", "diff_reminder", "diff_example"),
    "diff-fenced": EditFormat(
        Syntax(diff.read, diff.write_fenced), "diff_fenced_rules", "diff_fenced_reminder", "diff_fenced_example"
    ),
    "udiff": EditFormat(_UDIFF, "udiff_rules", "udiff_reminder", "udiff_example"),
    "udiff-simple": EditFormat(_UDIFF, "udiff_simple_rules", "udiff_reminder", None),
    "patch": EditFormat(Syntax(patch.read, patch.write), "patch_rules", "patch_reminder", "patch_example"),
    "tools": EditFormat(None, "tools_rules", "tools_reminder", None),
}
FORMATS |= {
    f"editor-{name}": replace(FORMATS[name], role="editor_role") for name in ("whole", "diff", "diff-fenced", "tools")
}
