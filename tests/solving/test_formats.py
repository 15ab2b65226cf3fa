import re
from pathlib import Path

import pytest
import yaml
from chat_rig import draft_of
from hypothesis import given
from hypothesis import strategies as st

from polyglot_harness.models.replies import split_reasoning
from polyglot_harness.solving.formats import FORMATS, MAX_REPLY_CHARACTERS
from polyglot_harness.solving.formats.draft import MAX_EDITS, Mistake
from support import ROOT

REPLIES = yaml.safe_load((Path(__file__).parent.parent / "data" / "replies.yml").read_text())
STUB, DONE = REPLIES["stub"], REPLIES["done"]
CODE = DONE["calc.py"]
BLOCK = "<<<<<<< SEARCH\n    pass\n=======\n    return a + b\n>>>>>>> REPLACE\n"
UDIFF = "```diff\n--- calc.py\n+++ calc.py\n@@\n{}```\n"
PATCH = "*** Begin Patch\n*** Update File: calc.py\n{}*** End Patch\n"
CHANGE = "-    pass\n+    return a + b\n"


def apply(name, reply, files=STUB):
    draft = draft_of(files)
    FORMATS[name].apply(split_reasoning(reply)[1], draft)
    return draft


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("case", REPLIES["cases"], ids=lambda case: case["name"])
def test_recorded_replies(case, newline):
    before = case.get("before", STUB)
    outcome = apply(case["format"], case["reply"].replace("\n", newline), before)
    assert outcome.files == before | case.get("after", {})
    assert bool(outcome.problems) == case.get("malformed", False)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("whole", f"### 1. File: `calc.py` (updated)\n\n~~~python\n{CODE}~~~\n"),
        ("whole", f"```python\n{CODE}```\nRun `calc.py`:\n```sh\npython calc.py\n```\nOutput:\n```\n3\n```"),
        ("whole", f"```python\n{CODE}```\nUse it so:\n```python\nprint(add(1, 2))\n```"),
        ("whole", f"Here is `calc.py`: ```python\n{CODE}```"),
        ("whole", f"```python\ncalc.py\n{CODE}```"),
        ("whole", f"```\ncalc.py\n```\n```python\n{CODE}```"),
        ("whole", f"```\ncalc.py\n```python\n{CODE}```\n```"),
        ("whole", "- calc.py\n  ```python\n  def add(a, b):\n      return a + b\n  ```"),
        ("whole", f"[THINK]conftest.py\n```\nx\n```[/THINK]```python\n{CODE}```"),
        ("diff", BLOCK),
        ("diff", "<<<<< SEARCH\npass\n=====\nreturn a + b\n>>>>> REPLACE"),
        ("diff", BLOCK.replace("    pass", "...\n    pass").replace("    return", "...\n    return")),
        ("udiff", UDIFF.format(f" def add(x, y):\n{CHANGE} # invented\n")),
        ("patch", "```\n" + PATCH.format(f"@@ def add\n{CHANGE}\n") + "```"),
    ],
)
def test_a_reply_with_one_sensible_reading_is_applied(name, reply):
    outcome = apply(name, reply)
    assert (outcome.files, outcome.problems) == (DONE, [])


@pytest.mark.parametrize(
    ("name", "reply", "mistake"),
    [
        ("whole", f"tests/calc.py\n```python\n{CODE}```", Mistake.NOT_EDITABLE),
        ("whole", f"```python\n{CODE}```\nOr:\n```python\n{CODE}```", Mistake.NO_NAME),
        ("whole", f"calc.py\n```\n{BLOCK}```", Mistake.WRONG_FORMAT),
        ("whole", "x" * (MAX_REPLY_CHARACTERS + 1), Mistake.TOO_LONG),
        ("diff", BLOCK * (MAX_EDITS + 1), Mistake.TOO_LONG),
        ("diff", f"calc.py\n```python\n{CODE}```", Mistake.WRONG_FORMAT),
        ("diff", BLOCK.replace(">>>>>>> REPLACE", ""), Mistake.BAD_MARKERS),
        ("udiff", UDIFF.format("+import math\n"), Mistake.NO_CONTEXT),
        ("udiff", UDIFF.format("-    pass\n+    c = a\n     c += b\n+    return c\n"), Mistake.NO_MATCH),
        ("patch", PATCH.format(CHANGE).replace("*** End Patch", ""), Mistake.UNFINISHED),
        ("patch", "*** Begin Patch\n*** Delete File: calc.py\n*** End Patch", Mistake.DELETES_FILE),
    ],
    ids=lambda value: value[:20],
)
def test_any_other_is_malformed_and_changes_nothing(name, reply, mistake):
    outcome = apply(name, reply)
    assert (outcome.files, [problem.mistake for problem in outcome.problems]) == (STUB, [mistake])


def test_dropping_context_does_not_move_an_edit_into_another_function():
    files = {"calc.py": "def sub(a, b):\n    return 0\n\ndef add(a, b):\n    pass\n"}
    outcome = apply("udiff", UDIFF.format(f" def sub(a, b):\n{CHANGE}"), files)
    assert (outcome.files, outcome.problems[0].mistake) == (files, Mistake.NO_MATCH)


@pytest.mark.parametrize(
    ("path", "tag"),
    [
        ("a.rb", "ruby"),
        ("a.ts", "typescript"),
        ("src/A.kt", "Kotlin"),
        ("a.cs", "csharp"),
        ("a.c", "c"),
        ("a.zz", "zz"),
    ],
)
def test_an_unnamed_fence_is_applied_in_any_language(path, tag):
    outcome = apply("whole", f"```{tag}\nnew\n```\nThen run:\n```sh\nmake\n```", {path: "old\n"})
    assert (outcome.files, outcome.problems) == ({path: "new\n"}, [])


def test_a_file_that_may_not_be_written_is_told_in_any_language():
    outcome = apply("whole", "**a_test.rb**\n```ruby\nnew\n```", {"a.rb": "old\n"})
    assert (outcome.files, outcome.problems[0].mistake) == ({"a.rb": "old\n"}, Mistake.NOT_EDITABLE)


def test_no_pattern_makes_a_group_possessive():
    """Python before 3.11.5 matches those wrongly, and Debian 12 has 3.11.2. An atomic group does the same job."""
    possessive_group = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+")
    assert possessive_group.search("(?:a|b)*" + "+")
    sources = (ROOT / "polyglot_harness").rglob("*.py")
    assert [path.name for path in sources if possessive_group.search(path.read_text())] == []


def test_comments_can_name_the_files():
    after = {"a.h": "// a.h\nint f();\n", "a.cpp": "// a.cpp\nint f() {}\n"}
    reply = "".join(f"```cpp\n{text}```\n" for text in after.values())
    assert apply("whole", reply, {"a.h": "#pragma once\n", "a.cpp": ""}).files == after


AWKWARD = ["", " ", "x", "  x", "```", "````py", "~~~", '"""', "...", "=======", "-- a", "++ b", "-", "é\f\u2028"]
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.text("ab #=+-\t", max_size=6), max_size=8).map(
    lambda lines: "".join(line + "\n" for line in lines)
)
FILES = st.fixed_dictionaries({"calc.py": TEXTS, "src/lib.rs": TEXTS})
PARTS = (BLOCK + UDIFF.format(CHANGE) + PATCH.format(CHANGE)).split("\n")
PATHS = ["calc.py", "../x.py", "conftest.py", "*** Add File: ../x.py", "+++ /dev/null", "--- /dev/null", "</think>"]


@pytest.mark.parametrize("name", [name for name in FORMATS if not FORMATS[name].uses_tools])
@given(before=FILES, after=FILES)
def test_a_rendered_edit_parses_back(name, before, after):
    outcome = apply(name, FORMATS[name].render(before, after), before)
    assert (outcome.files, outcome.problems) == (after, [])


@pytest.mark.parametrize("name", FORMATS)
@given(lines=st.lists(st.sampled_from(PARTS + PATHS + AWKWARD) | st.text(max_size=9), min_size=8, max_size=30))
def test_any_text_leaves_only_the_editable_files(name, lines):
    assert apply(name, "\n".join(lines)).files.keys() == STUB.keys()
