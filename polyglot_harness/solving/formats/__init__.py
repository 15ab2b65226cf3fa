"""The edit formats, by name. Each reads a reply into a draft, which then holds the new files and the problems."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from polyglot_harness.records import Change, Files, ToolCall
from polyglot_harness.runs.logbook import fence_for
from polyglot_harness.solving.formats import diff, patch, tools, udiff, whole
from polyglot_harness.solving.formats.draft import MAX_EDITS, Draft, Mistake, Problem, TooLong
from polyglot_harness.solving.formats.lines import to_lines, to_text
from polyglot_harness.solving.formats.markdown import attempts_an_edit

MAX_REPLY_CHARACTERS = 500_000
MAX_REPLY_LINES = 20_000
_DELETION = re.compile(r"[\s`]*+\*\*\* ?Delete File:(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class EditFormat:
    read: Callable[[list[str], Draft], None] | None  # None where edits are tool calls
    form: str  # an edit that replaces all of a file, which is how the reference model writes
    # The names of its templates.
    rules: str
    reminder: str
    example: str | None = None
    role: str = "coder_role"

    @property
    def uses_tools(self) -> bool:
        return self.read is None

    def apply(self, reply: str, draft: Draft, calls: Sequence[ToolCall] = ()) -> list[bool]:
        """Make the reply's edits in a new draft. Return, for each tool call, whether it was applied."""
        try:
            if is_too_long(reply, calls, draft.before):
                raise TooLong
            lines = to_lines(reply.removeprefix("\ufeff").replace("\r\n", "\n"))
            lines = [line for line in lines if not _deletes(line, draft)]
            if self.read:
                self.read(lines, draft)
            calls_applied = [tools.run(call, draft) for call in calls]
        except TooLong:
            draft.files = dict(draft.before)
            draft.problems = [Problem(Mistake.TOO_LONG)]
            return [False] * len(calls)
        is_idle = not draft.edits and not draft.problems and draft.files == draft.before
        if is_idle and (attempts_an_edit(lines, draft) or (self.uses_tools and tools.has_call_in_text(reply))):
            draft.refuse(Mistake.WRONG_FORMAT)
        elif is_idle and draft.deletable and (match := next(filter(None, map(_DELETION.fullmatch, lines)), None)):
            draft.refuse(Mistake.DELETES_FILE, match[1].strip())
        return calls_applied

    def render(self, before: Files, after: Change) -> str:
        """A reply that turns `before` into `after`, except that each file that it changes ends with a newline."""
        return "\n".join(
            f"*** Delete File: {name}\n" if text is None else self.form.format_map(_parts(name, before, text))
            for name, text in after.items()
            if before.get(name) != text
        )


def _deletes(line: str, draft: Draft) -> bool:
    """patch's way to delete a file serves every format."""
    path = draft.resolve(match[1].strip(" \t*`\"'")) if (match := _DELETION.fullmatch(line)) else None
    if path and path in draft.deletable:
        draft.write(path, [])
    return path in draft.deletable


def _parts(name: str, before: Files, after: str) -> dict[str, str]:
    old, new = to_lines(before.get(name, "")), to_lines(after)
    content = {line.strip() for line in old + new}
    width = next((width for width in (7, 8, 9, 6, 5) if "=" * width not in content), 7)
    return {
        "name": name,
        "fence": fence_for([*old, after]),
        "new": to_text(new),
        "block": to_text([f"{'<' * width} SEARCH", *old, "=" * width, *new, f"{'>' * width} REPLACE"]),
        "hunk": to_text([*(f"-{line}" for line in old), *(f"+{line}" for line in new)]),
        "old_name": name if old else "/dev/null",
        "action": "Update" if old else "Add",
    }


def is_too_long(reply: str, calls: Sequence[ToolCall], files: Files) -> bool:
    """However large the files are, a reply has room to quote them and write them again."""
    characters, shown = len(reply) + sum(len(call.arguments) for call in calls), "".join(files.values())
    return (
        characters > max(MAX_REPLY_CHARACTERS, 3 * len(shown))
        or reply.count("\n") > max(MAX_REPLY_LINES, 3 * shown.count("\n"))
        or len(calls) > MAX_EDITS
    )


_WHOLE = "{name}\n{fence}\n{new}{fence}\n"
_FENCED = "{fence}\n{name}\n{block}{fence}\n"
_UDIFF = "{fence}diff\n--- {old_name}\n+++ {name}\n@@ ... @@\n{hunk}{fence}\n"
_PATCH = "*** Begin Patch\n*** {action} File: {name}\n@@\n{hunk}*** End Patch\n"
FORMATS = {
    "whole": EditFormat(whole.read, _WHOLE, "whole_rules", "whole_reminder", "whole_example"),
    "diff": EditFormat(diff.read, "{name}\n{fence}\n{block}{fence}\n", "diff_rules", "diff_reminder", "diff_example"),
    "diff-fenced": EditFormat(diff.read, _FENCED, "diff_fenced_rules", "diff_fenced_reminder", "diff_fenced_example"),
    "udiff": EditFormat(udiff.read, _UDIFF, "udiff_rules", "udiff_reminder", "udiff_example"),
    "udiff-simple": EditFormat(udiff.read, _UDIFF, "udiff_simple_rules", "udiff_reminder"),
    "patch": EditFormat(patch.read, _PATCH, "patch_rules", "patch_reminder", "patch_example"),
    "tools": EditFormat(None, "", "tools_rules", "tools_reminder"),
}
_FOR_EDITORS = ("whole", "diff", "diff-fenced", "tools")
FORMATS |= {f"editor-{name}": replace(FORMATS[name], role="editor_role") for name in _FOR_EDITORS}
ARCHITECT = "architect"  # no format of its own, but a plan in prose that an editor turns into edits
PLAN = EditFormat(whole.read, _WHOLE, "", "architect_reminder", role="architect_role")


def default_editor_format(edit_format: str | None) -> str:
    """The editor's format, given the one that its settings suggest for a model that works alone."""
    name = f"editor-{(edit_format or 'whole').removeprefix('editor-')}"
    return name if name in FORMATS else "editor-diff"
