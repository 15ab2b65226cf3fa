"""A chat model on a task from a repository's history: long files in any folder, new files and deleted ones."""

import json

import pytest
from chat_rig import PROMPTS, Script, make_job

from polyglot_harness.solving.chat import ArchitectSolver, ChatSolver
from polyglot_harness.solving.factory import reference_model
from polyglot_harness.solving.feedback import lint
from polyglot_harness.solving.formats import FORMATS, MAX_REPLY_LINES
from polyglot_harness.solving.templates import first_message, retry_message
from repository_support import repository_task

LONG = "".join(f"value_{number} = {number}\n" for number in range(MAX_REPLY_LINES + 1))
PARENT = {
    "src/shop/core.py": "price = injected\n",
    "src/shop/table.txt": LONG,
    "src/shop/old.py": "old = 1\n",
    "src/shop/gone/__init__.py": "",
    "src/shop/unseen.py": "unseen = 1\n",
    "app/[id]/my page.tsx": "before\n=======\n```\n",
}
FIX = {
    "src/shop/core.py": "price = injected + 1\n",
    "src/shop/table.txt": LONG + "last = 0\n",
    "src/shop/old.py": None,
    "src/shop/gone/__init__.py": None,
    "app/[id]/my page.tsx": "after\n=======\n```\n",
    "src/shop/v1.2/__init__.py": "",
    "src/shop/v1.2/new.py": "new = 1\n",
    "NOTICE": "Ours.\n",
}


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    edit, create = [name for name in FIX if name in PARENT], [name for name in FIX if name not in PARENT]
    description = f'edit = {json.dumps(edit)}\ncreate = {json.dumps(create)}\ntests = ["tests/test_shop.py"]\n'
    fix = FIX | {"tests/test_shop.py": "def test_it(): pass\n"}
    return repository_task(tmp_path_factory.mktemp("history"), PARENT, fix, description)


def solve(task, folder, edit_format, *replies):
    model = Script(*replies)
    files = ChatSolver(make_job(folder, edit_format, task), model).solve("task", task.stub()).files
    return {name: text for name, text in files.items() if task.stub().get(name) != text}, model.requests


@pytest.mark.parametrize("name", [*(name for name in FORMATS if not name.startswith("editor")), "architect"])
def test_the_reference_model_makes_the_whole_fix_in_one_reply(task, tmp_path, name):
    job = make_job(tmp_path, name, task)
    model = reference_model(job, name)
    is_planned = name == "architect"
    solver = ArchitectSolver(job, model, reference_model(job, "editor-whole")) if is_planned else ChatSolver(job, model)
    turn = solver.solve("task", task.stub())
    assert (turn.files, turn.failure, len(job.log.usage.chat_hashes)) == (FIX, None, 1 + is_planned)
    kept = {name: text for name, text in FIX.items() if text is not None}
    assert solver.solve("again", kept).files == kept


def test_only_the_system_text_of_a_chat_names_files(task, tmp_path):
    assert "shop" not in first_message(PROMPTS, task) + retry_message(PROMPTS, task, "1 failed")
    _, [request] = solve(task, tmp_path, "diff", "No.")
    assert "src/shop/v1.2/new.py" in request[0].content
    assert "You may delete src/shop/old.py, src/shop/gone/__init__.py." in request[0].content
    assert LONG in request[-1].content
    assert "unseen" not in str(request)


@pytest.mark.parametrize(
    ("name", "reply", "change"),
    [
        ("whole", "**new.py**\n```python\nnew = 1\n```", {"src/shop/v1.2/new.py": "new = 1\n"}),
        ("whole", "shop/core.py\n```python\nprice = 2\n```", {"src/shop/core.py": "price = 2\n"}),
        ("whole", "src/shop/old.py\n```\n```", {"src/shop/old.py": None}),
        ("whole", "src/shop/core.py\n```\n```", {"src/shop/core.py": ""}),
        ("diff", "It is unused.\n\n`*** Delete File: old.py`", {"src/shop/old.py": None}),
        ("udiff", "```diff\n--- a/src/shop/old.py\n+++ /dev/null\n@@\n-old = 1\n```", {"src/shop/old.py": None}),
        ("udiff", "```diff\n--- /dev/null\n+++ b/NOTICE\n@@\n+Ours.\n```", {"NOTICE": "Ours.\n"}),
        ("patch", "*** Begin Patch\n*** Delete File: src/shop/old.py\n*** End Patch", {"src/shop/old.py": None}),
    ],
)
def test_a_model_may_create_and_delete_what_the_fix_does(task, tmp_path, name, reply, change):
    made, requests = solve(task, tmp_path, name, reply)
    assert (made, len(requests)) == (change, 1)


@pytest.mark.parametrize(
    ("name", "reply", "told"),
    [
        ("whole", "src/shop/unseen.py\n```\nx = 1\n```", "cannot write src/shop/unseen.py"),
        ("whole", "*** Delete File: src/shop/core.py", "cannot delete"),
        ("patch", "*** Begin Patch\n*** Delete File: src/shop/core.py\n*** End Patch", "cannot delete"),
    ],
)
def test_it_may_not_overwrite_what_it_has_not_seen_or_delete_anything_else(task, tmp_path, name, reply, told):
    made, requests = solve(task, tmp_path, name, reply, "No.")
    assert made == {}
    assert told in requests[1][-1].content


def test_lint_reports_only_the_models_own_faults(task, tmp_path):
    _, requests = solve(task, tmp_path, "whole", "src/shop/core.py\n```\n\nprice = injected + typo\n```", "No.")
    assert "name `typo`" in requests[1][-1].content
    assert "name `injected`" not in requests[1][-1].content


@pytest.mark.parametrize(("path", "text"), [("a.js", "const x: number = 1;\n"), ("a.py", "print 'old'\n")])
def test_a_file_in_a_dialect_that_the_checker_rejects_is_left_to_the_tests(path, text):
    assert lint({path: "\n" + text})
    assert not lint({path: "\n" + text}, {path: text})
