"""Every word that the harness sends to a model. `--prompts FILE` overrides any of these; see docs/prompts.md.

Every template may use {file_list}, {language} and {fence}. Write a literal brace as {{ or }}.
"""

import re

# Parts that several templates share

_EDIT, _EXCERPT = "{fence}\n{edit}\n{fence}", "{fence}\n{excerpt}\n{fence}"
_ROUNDS_UP = "A partly filled box still counts, so the division rounds up."


def _paragraphs(*texts: str) -> str:
    return "\n" + "\n\n".join(text.strip("\n") for text in texts) + "\n"


def _block(path: str, old: str, new: str) -> str:
    return "\n".join([path, "{fence}", "<<<<<<< SEARCH", old, "=======", new, ">>>>>>> REPLACE", "{fence}"])


# The task

instructions_addendum = """
---

Carry out the instructions above by editing {file_list}.

Unit tests that you cannot see will check the result. They use the existing functions, classes and methods, so keep
their names and the way they are called. Use only the standard library of {language}: nothing can be installed.
"""

# In place of instructions_addendum, for a task that has libraries
dependencies_addendum = """
---

Carry out the instructions above by editing {file_list}.

Unit tests that you cannot see will check the result. They use the existing functions, classes and methods, so keep
their names and the way they are called. Besides the standard library of {language}, you may use these libraries, which
are installed: {dependencies}. Nothing else can be installed.
"""

read_only_files = """
---

These files are part of the project. Your code may use them, but you cannot change them:

{files}
"""

declarations = """
---

The tests also use these declarations, which the files do not have yet. Each is shown under the file where it belongs,
without bodies or private parts. Keep the names and signatures as they are shown.

{files}
"""

new_files = """
You may also create files whose paths match: {patterns}. Give a new file's path in full.
"""

test_failures = """
---

The output above comes from building and testing the files as they now stand. The tests are correct, and you cannot
change them. Work out the cause of each failure, and fix the code in {file_list}.
"""

# In place of instructions_addendum and test_failures, for a task from a repository's history. They name no file.

repository_addendum = """
---

Make this change in the repository. Tests that you cannot see will check it, and the tests that pass now must still
pass. Changes to tests and to their configuration are not kept. Use only the libraries that the project already has.
"""

repository_failures = """
---

The output above comes from testing the repository as it now stands. Work out the cause of each failure, and fix the
code.
"""

# What the judge adds to the test output

tests_timed_out = """
The tests timed out after {seconds} seconds.
"""

tests_over_limit = """
The tests were stopped: they exceeded the limit on {limit}.
"""

tests_incomplete = """
The tests ended early, or some were skipped: not every expected test ran.
"""

tests_exit_status = """
The test command exited with status {status}.
"""

tests_output_cut = """
[... output cut here ...]
"""

# For agents. With --agent-workspace build or tests, one of the first two follows the task.

agent_can_build = """
The working directory also holds the build and helper files, and the {language} toolchain works offline, so you can
compile your work and run tests of your own. Changes to the build and helper files are not kept.
"""

agent_sees_tests = """
In this run you can see those tests after all. They are in the working directory with the build and helper files, and
the {language} toolchain works offline, so you can run them. Changes to any of these files are not kept.
"""

# In place of those, for a task from a repository's history
agent_in_repository = """
The working directory is the project's git repository. The {language} toolchain works offline, so you can run the
existing tests. Install nothing.
"""

# A later try, for an agent that does not keep its conversation
agent_retry = """
{task}

---

This task has been tried before, and the files hold that work. The tests did not pass:

{failures}
"""

# Follows that, if the agent changed files that the task does not allow
agent_not_allowed = """
The task does not allow changes to these files, so the tests ran without your changes to them: {paths}
"""

# The system text: a role, then the rules of the edit format

coder_role = """
You are an expert {language} programmer. You are given source files and a task, and you do the task by editing the
files.

A program applies the edits in your reply, and nobody is there to answer questions. Where the task is unclear, take
its most likely meaning. You may explain your approach briefly before the edits. Write complete, working code.
"""

editor_role = """
You are an expert {language} programmer. Another programmer has decided how some files should change, and you turn
that plan into edits. A program applies them, so reply with the edits alone.
"""

architect_role = """
You are an expert {language} programmer. You are given source files and a task, and you decide how the files should
change. An editor then makes the changes.

The editor sees only the files and your latest reply: not the task, not test output, and not your earlier replies.
So name each file to change, say what goes where, and give the new code in full. Leave out code that stays the same.

Nobody is there to answer questions. Where the task is unclear, take its most likely meaning, and give one solution
rather than a choice.
"""

architect_reminder = """
Describe the changes so that the editor can make them from your reply alone.
"""

editor_message = """
Here is the plan:

{plan}

---

Make all of these changes to the files.
"""

new_java_classes = """
You may add a class as a new .java file in the same directory as the given files.
"""

# For a task from a repository's history. The second is for the text formats, and the third for tools.

repository_files = """
You are shown only a part of the repository. Write only these files, and create any of them that is not shown:
{file_list}.
"""

deletable_files = """
You may delete {paths}. To delete a file, put this on a line of its own, outside any fence: *** Delete File: its/path
"""

tools_deletable_files = "You may delete {paths}. To delete a file, call write_file with empty content."

# For models whose settings say `lazy` or `overeager`

lazy = """
Write out all of the code. Never leave a comment, an ellipsis or a TODO in place of code that is needed.
"""

overeager = """
Change only what the task needs. Leave other code and comments as they are, and add no extra features.
"""

# The files, shown with the newest message

current_files = """
These are the files as they stand now, with every edit so far applied:

{files}

---
"""

file_listing = """
{path}
{fence}
{content}{fence}
"""

# The worked example. Each format has its own reply to this request; an empty reply leaves the example out.

example_request = """
First, a small example to show the form of a reply.

parcel.py
{fence}
def weight(items):
    return sum(items)


def boxes(items):
    pass
{fence}

Make boxes() return the number of boxes needed, at 12 items to a box. Use the math module.
"""

example_end = """
That was only an example, and parcel.py does not exist. The real task follows.
"""

example_in_system = """
{request}

A good reply to that:

{reply}

That was only an example, and parcel.py does not exist.
"""

# whole

whole_rules = """
To change a file, write all of it again, like this:

path/of/the/file
{fence}
the complete new content of the file
{fence}

- Put the path alone on the line above the opening fence, exactly as it was given to you.
- What you write replaces the file. Include every line, changed or not, and never shorten it with a comment such as
  "the rest is unchanged".
- Give each file once. Leave out files that do not change.
"""

whole_reminder = """
Reply with each changed file in full: its path alone on a line, then all of its content between {fence} fences.
"""

whole_example = """
A partly filled box still counts, so the division rounds up.

parcel.py
{fence}
import math


def weight(items):
    return sum(items)


def boxes(items):
    return math.ceil(len(items) / 12)
{fence}
"""

# diff and diff-fenced

diff_rules = """
Write each edit as a SEARCH/REPLACE block, like this:

path/of/the/file
{fence}
<<<<<<< SEARCH
lines that are in the file now
=======
the lines that take their place
>>>>>>> REPLACE
{fence}

- Put the path alone on the line above the opening fence, exactly as it was given to you.
- The SEARCH lines must be whole, consecutive lines of the file as it stands now, copied exactly, with their
  indentation, comments and blank lines.
- Only the first place that matches is replaced. Include just enough lines to single out the place that you mean.
- Use one block for each place. Blocks are applied in order, so they must not overlap.
- To delete lines, leave the part after ======= empty.
- To add to the end of a file, or to fill an empty or new file, leave the SEARCH part empty.
- Code outside these blocks changes nothing.
"""

diff_reminder = _paragraphs(
    "Reply with SEARCH/REPLACE blocks, copying the SEARCH lines exactly from the files as they stand now:",
    _block("path/of/the/file", "old lines", "new lines"),
)

diff_example = _paragraphs(
    _ROUNDS_UP,
    _block("parcel.py", "def weight(items):", "import math\n\n\ndef weight(items):"),
    _block("parcel.py", "def boxes(items):\n    pass", "def boxes(items):\n    return math.ceil(len(items) / 12)"),
)


def _path_inside_fence(template: str) -> str:
    """diff-fenced differs from diff only in this."""
    swapped = re.sub(r"(?m)^(.+)\n\{fence\}\n(?=<<<<<<<)", r"{fence}\n\1\n", template)
    return swapped.replace("on the line above the opening fence", "on the first line inside the fence")


diff_fenced_rules = _path_inside_fence(diff_rules)
diff_fenced_reminder = _path_inside_fence(diff_reminder)
diff_fenced_example = _path_inside_fence(diff_example)

# udiff and udiff-simple

udiff_rules = """
Write your edits as unified diffs, like this:

{fence}diff
--- path/of/the/file
+++ path/of/the/file
@@ ... @@
 a line that stays
-a line to remove
+a line to add
{fence}

- Give the path exactly as it was given to you.
- Start each hunk with @@ ... @@. Line numbers are ignored: a hunk is placed by its lines.
- Start every line of a hunk with a space if it stays, - if it goes, or + if it is new.
- Copy the lines that stay or go exactly from the file as it stands now, skipping none. Include enough of them for
  the hunk to fit in one place only.
- To rewrite a function, remove all of its old lines and then add all of the new ones.
- For a new file, write --- /dev/null as the first line.
- Code outside these diffs changes nothing.
"""

udiff_simple_rules = """
Write your edits as unified diffs, in a fence that opens with {fence}diff. Start each file with its --- and +++ lines,
and each hunk with @@. Line numbers are ignored, so give each hunk enough context to fit in one place only. For a new
file, write --- /dev/null.
"""

udiff_reminder = """
Reply with unified diffs against the files as they stand now, in a fence that opens with {fence}diff: --- and +++ lines
with the path, then @@ hunks in which every line starts with a space, - or +.
"""

_HUNKS = """
@@ ... @@
+import math
+
+
 def weight(items):
@@ ... @@
 def boxes(items):
-    pass
+    return math.ceil(len(items) / 12)
"""

udiff_example = _paragraphs(_ROUNDS_UP, "{fence}diff\n--- parcel.py\n+++ parcel.py" + _HUNKS + "{fence}")

# patch

patch_rules = """
Write your edits as one patch, like this:

*** Begin Patch
*** Update File: path/of/the/file
@@
 a line that stays
-a line to remove
+a line to add
*** End Patch

- Give each file one section, with the path exactly as it was given to you, and its hunks in order from the top.
- Start each hunk with @@, without line numbers. Start its every line with a space if it stays, - if it goes, or + if
  it is new.
- Copy the lines that stay or go exactly from the file as it stands now, skipping none. Include enough of them for
  the hunk to fit in one place only, or follow @@ with the line that opens the enclosing function or class.
- For a new or empty file, write *** Add File: and its path, then every line after a +.
- Code outside the patch changes nothing.
"""

patch_reminder = """
Reply with one patch against the files as they stand now: *** Begin Patch, then *** Update File: with the path, then
@@ hunks in which every line starts with a space, - or +, and last *** End Patch.
"""

patch_example = _paragraphs(
    _ROUNDS_UP, "*** Begin Patch\n*** Update File: parcel.py" + _HUNKS.replace("@@ ... @@", "@@") + "*** End Patch"
)

# tools

tools_rules = """
Make your edits by calling the tools write_file and replace_string.

- Give each path exactly as it was given to you.
- Make all of your calls in one reply if you can. They are applied in order.
- You are shown the files as they stand, and there is no tool to read a file or to run anything.
- Code outside a tool call changes nothing.
"""

tools_reminder = """
Make every edit with a call to write_file or replace_string.
"""

tool_write_file = """
Write all of a file, in place of whatever it holds. Never shorten it with a comment such as "the rest is unchanged".
"""

tool_replace_string = "Replace one piece of text in a file, and leave the rest as it is."

tool_path = "The path of the file."

tool_content = "The complete new content of the file."

tool_old_string = """
The text to replace, copied exactly from the file as it stands now, with its indentation. It must occur only once.
"""

tool_new_string = "The text that takes its place. Leave it empty to delete the old text."

call_applied = "Applied."

call_refused = "Not applied. The next message says why."

# The model's turn between the results of its calls and the next message, without which some providers refuse a request
calls_made = "(Those were my calls.)"

# After a reply with a single call, which may be the first of several
more_calls = """
Your call was applied. If the task needs more edits, make them now. Otherwise say that you are done, and make no call.
"""

# What stands in later requests for a reply that cannot be sent back

empty_reply = "(I gave no answer.)"

cut_reply = "(My reply did not fit within the length limit, so none of it was applied.)"

# The follow-up to a malformed reply, and the problems that it lists

edits_failed = """
Your reply changed nothing, because its edits could not be applied.

{problems}

Correct this, and send the edits again.
"""

edits_partly_failed = """
Some of your edits could not be applied.

{problems}

The others were applied, and the files already include them. Do not repeat those: send only what is still missing.
"""

edit_no_name = """
It is not clear which file your code is meant for. Give each edit the path of its file ({file_list}).
"""

edit_not_editable = """
You cannot write {path}. Put all of the code in {file_list}.
"""

edit_deletes_file = """
You cannot delete or rename {path}. Edit its content instead.
"""

edit_unfinished = """
An edit stops before its closing line, so it may be incomplete. Write all of it, and close it as the format requires.
"""

edit_bad_markers = _paragraphs(
    "The markers here are wrong:",
    _EDIT,
    """
A block needs exactly one of each of these, in this order and alone on its line: <<<<<<< SEARCH, then =======, then
>>>>>>> REPLACE. If the code itself has a line of seven equals signs, make all three markers nine characters long.
""",
)

edit_wrong_format = """
Your edits are not written in the required format.
"""

edit_no_match = _paragraphs(
    "This edit quotes lines that {path} does not have in that form and order:",
    _EDIT,
    """
Copy the old lines exactly from the file as it stands now, with their indentation, comments and blank lines. If the
file already has this change, leave the edit out.
""",
)

nearest_lines = _paragraphs("The most similar lines in {path} are:", "{fence}\n{lines}\n{fence}")

edit_no_context = _paragraphs(
    "This hunk only adds lines, so nothing shows where in {path} they belong:",
    _EDIT,
    "Include the existing lines next to them as context, and mark with - any lines that they replace.",
)

edit_ambiguous = _paragraphs(
    "This hunk fits more than one place in {path}:",
    _EDIT,
    "Include more of the lines around it, copied exactly, so that it fits only the place that you mean.",
)

edit_unknown_tool = """
There is no tool named {path}. Use write_file or replace_string.
"""

edit_bad_arguments = """
The arguments of your call to {path} are not valid: {edit}
"""

edit_not_unique = _paragraphs(
    "This old_string does not single out one place in {path}:",
    _EDIT,
    "Include more of the text around the place that you mean, copied exactly.",
)

edit_too_long = """
The reply is too long, or has too many separate edits. Make fewer edits, and do not repeat any.
"""

# The follow-up to edits that fail the lint check

lint_errors = """
Your edits were applied, but a check of the code found errors, in the lines marked with > below.

{complaints}

Fix these errors. The marks and line numbers are not part of the files. If you are sure that the code is valid, say
so and make no edit.
"""

lint_unparsed = _paragraphs("{path} has a syntax error in or near these lines:", _EXCERPT)

lint_missing_token = _paragraphs("{path} seems to lack a `{detail}` at line {line}:", _EXCERPT)

lint_syntax_error = _paragraphs("{path} has a syntax error at line {line}: {detail}", _EXCERPT)

lint_undefined_name = _paragraphs("{path} uses the name `{detail}` at line {line}, where it is not defined:", _EXCERPT)
