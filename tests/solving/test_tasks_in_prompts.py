"""Context files, libraries, new files and nested sources, as a model meets them."""

from dataclasses import replace

import pytest
from chat_rig import LEAP, PROMPTS, Script, make_job

from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.solving.chat import ChatSolver
from polyglot_harness.solving.factory import reference_model
from polyglot_harness.solving.formats import FORMATS
from polyglot_harness.solving.templates import first_message

TASK = {
    "task.toml": 'edit = ["src/a/util.py", "src/b/util.py", "main.py"]\ncontext = ["lib/main.py", "rates.py"]\n'
    'tests = ["tests/"]\ncreate = ["**/*.py"]\n',
    "instructions.md": "Do it.",
    "requirements.txt": "tabulate\n",
    "src/a/util.py": "a = 0\n",
    "src/b/util.py": "b = 0\n",
    "main.py": "main = 0\n",
    "lib/main.py": "lib = 0\n",
    "rates.py": 'RATES = """```"""\n',
    "tests/test_it.py": "SECRET = 1\n",
    "reference/src/b/util.py": "b = 1\n",
    "reference/src/c/util.py": "c = 1\n",
    "reference/src/c/__init__.py": "",
}


@pytest.fixture
def task(tmp_path):
    write_files(tmp_path / "task", TASK)
    return Exercise.read("python", tmp_path / "task")


def test_the_first_message_shows_all_that_the_solver_may_use(task):
    message = first_message(PROMPTS, replace(task, declarations=(("main.py", "def run(): ..."),)))
    assert 'rates.py\n````\nRATES = """```"""\n````' in message
    assert "main.py\n```\ndef run(): ...\n```" in message
    assert "installed: tabulate." in message
    assert "match: **/*.py." in message
    assert "only the standard library" not in message
    assert "SECRET" not in message


def test_a_plain_exercise_gets_only_its_instructions_and_the_addendum():
    addendum = PROMPTS["instructions_addendum"].strip().format(file_list="leap.py", language="Python")
    assert first_message(PROMPTS, LEAP) == f"{LEAP.instructions()}\n\n{addendum}"


@pytest.mark.parametrize(
    ("name", "written", "told"),
    [
        ("src/b/util.py", "src/b/util.py", ""),
        ("./src/b/util.py", "src/b/util.py", ""),
        ("/project/src/a/util.py", "src/a/util.py", ""),
        ("/project/main.py", "main.py", ""),
        ("src/c/util.py", "src/c/util.py", ""),
        ("extra.py", "extra.py", ""),
        ("util.py", None, "not clear which file"),
        ("lib/main.py", None, "cannot write lib/main.py"),
        ("rates.py", None, "cannot write rates.py"),
        ("conftest.py", None, "cannot write conftest.py"),
    ],
)
def test_an_edit_lands_in_the_file_that_it_names_or_nowhere(task, tmp_path, name, written, told):
    model = Script(f"{name}\n```python\nnew = 1\n```", "No.")
    turn = ChatSolver(make_job(tmp_path, "whole", task), model).solve("task", task.stub())
    assert turn.files == task.stub() | ({written: "new = 1\n"} if written else {})
    assert len(model.requests) == 1 + bool(told)
    assert told in model.requests[-1][-1].content


def test_the_end_of_a_path_is_enough_where_no_file_may_be_created(task, tmp_path):
    job = make_job(tmp_path, "whole", replace(task, creatable=()))
    turn = ChatSolver(job, Script("b/util.py\n```\nnew = 1\n```")).solve("task", task.stub())
    assert turn.files == task.stub() | {"src/b/util.py": "new = 1\n"}


def test_a_dotted_word_is_no_new_file(task, tmp_path):
    job = make_job(tmp_path, "whole", replace(task, creatable=("*",)))
    reply = "main.py\n```\nnew = 1\n```\n**self.total**\n```\n3\n```"
    assert ChatSolver(job, Script(reply)).solve("task", task.stub()).files == task.stub() | {"main.py": "new = 1\n"}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_creates_files_beside_their_namesakes(task, tmp_path, name):
    job = make_job(tmp_path, name, task)
    assert ChatSolver(job, reference_model(job, name)).solve("task", task.stub()).files == task.reference()
    assert len(job.log.usage.chat_hashes) == 1
