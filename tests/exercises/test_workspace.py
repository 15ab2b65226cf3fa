"""A task on disk: what the judge gets, and what comes back from an agent."""

import os
import shutil

import pytest

from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.workspace import BUILD, TESTS, Workspace, apply_allowed, put, write_files
from polyglot_harness.records import Turn
from polyglot_harness.runs.tries import TRIES, files_in, fresh_folder, read_turns, store_turn
from support import record_of
from task_support import ANSWER, make_task, read_task

OPEN = {"task.toml": ANSWER["task.toml"] + 'create = "**"', "helper.py": "A = 1\n"}


def tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.fixture
def workspace(tmp_path):
    return Workspace(read_task(tmp_path / "task", OPEN), tmp_path / "work", BUILD)


def test_a_change_adds_deletes_and_renames_what_the_task_allows(workspace, tmp_path):
    work = workspace.directory
    workspace.start()
    write_files(work, {"Dockerfile": "FROM a\n", "pkg/v1.2/a b.py": b"caf\xe9\r\n", "run": "#!/bin/sh\n"})
    write_files(work, {"helper.py": "A = 2\n", "conftest.py": "", "my_test.py": "", "a.out": b"\0", ".state": ""})
    (work / "answer.py").rename(work / "moved.py")
    (work / "link.py").symlink_to(tmp_path / "task/reference/answer.py")
    os.mkfifo(work / "pipe")
    change, refused = workspace.read()
    assert refused == ["conftest.py", "helper.py", "link.py", "pipe"]
    put(workspace.exercise, tmp_path / "judged", change)
    assert tree(tmp_path / "judged") == {
        **{name: ANSWER[name].encode() for name in ("answer_test.py", "instructions.md")},
        "helper.py": b"A = 1\n",
        "moved.py": ANSWER["answer.py"].encode(),
        "Dockerfile": b"FROM a\n",
        "pkg/v1.2/a b.py": b"caf\xe9\r\n",
        "run": b"#!/bin/sh\n",
    }
    assert os.access(tmp_path / "judged/run", os.X_OK)


def test_a_later_try_may_take_back_what_an_earlier_one_added(workspace):
    workspace.start()
    write_files(workspace.directory, {"a/b.py": "1", "conftest.py": ""})
    first, _ = workspace.read()
    write_files(workspace.directory, {"a/b.py": None, "conftest.py": None, "a": "2", "helper.py": "A = 1\n"})
    second, refused = workspace.read()
    assert (apply_allowed(workspace.exercise, first, second)[0], refused) == ({**first, "a/b.py": None, "a": "2"}, [])


def test_no_file_stands_where_another_needs_a_folder(workspace):
    assert apply_allowed(workspace.exercise, {"a": "1"}, {"a/b": "2", "c": "3"}) == ({"a": "1", "c": "3"}, ["a/b"])
    assert apply_allowed(workspace.exercise, {"a/b": "1"}, {"a": "2"}) == ({"a/b": "1"}, ["a"])


def test_the_set_up_is_no_part_of_the_change_and_dates_repeat(workspace):
    workspace.start({"AGENTS.md": b"Be brief.", "helper.py": None})
    assert workspace.read() == (workspace.exercise.stub(), [])
    assert sorted(tree(workspace.directory)) == ["AGENTS.md", "answer.py"]
    assert len({path.stat().st_mtime for path in [workspace.directory, *workspace.directory.iterdir()]}) == 1


def test_a_workspace_that_became_a_link_is_not_followed(workspace, tmp_path):
    workspace.start()
    shutil.rmtree(workspace.directory)
    workspace.directory.symlink_to(tmp_path / "task/reference")
    assert workspace.read() == ({"answer.py": None}, ["helper.py"])


def test_an_agents_instructions_are_not_withheld_as_tests(tmp_path):
    notes = [".claude/rules/test_style.md", ".claude/skills/tests/SKILL.md"]
    exercise = read_task(tmp_path / "task", dict.fromkeys(notes, ""))
    assert Workspace(exercise, tmp_path / "work", BUILD).names() == [*notes, "answer.py"]


def test_an_empty_folder_is_there_and_an_editors_copies_are_not(cli, tmp_path):
    tests = ANSWER["answer_test.py"] + "    open('out/a.txt', 'w').close()\n"
    files = {"task.toml": 'edit = "answer.py"\ntests = "tests/"', "answer_test.py": None, "tests/test_a.py": tests}
    task = make_task(tmp_path / "set/one", {**files, "tests/.ipynb_checkpoints/test_a-checkpoint.py": tests})
    (task / "out").mkdir()
    assert record_of(cli("run", "--model", "reference", "--exercises-dir", task))["pass_num_1"] == 1


SECRETS = {
    ".env": "OPENAI_API_KEY=sk-private",
    "keys.sh": "export OTHER_API_KEY=sk-private-and-in-use",
    ".env.local": "A=sk-private",
    "tests/.env": "A=sk-private",
    "deploy/prod.env": "A=sk-private",
    ".netrc": "password sk-private",
    ".aws/config": "sk-private",
    "credentials.json": '"sk-private"',
    ".npmrc": "//example.com/:_authToken=sk-private",
    "server.pem": "-----BEGIN PRIVATE KEY-----\nsk-private",
}


def test_no_file_of_credentials_reaches_the_run_the_tests_or_an_agent(cli, tmp_path, benchmark_dir, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "sk-private-and-in-use")
    harmless = {".env.example": "A=", "lib/.npmrc": "audit=false", "tests/key.pem": "-----BEGIN PRIVATE KEY-----"}
    check = f"    import os\n    assert list(filter(os.path.exists, {[*SECRETS, *harmless]})) == {[*harmless]}\n"
    exercise = read_task(tmp_path / "one", {**SECRETS, **harmless, "answer_test.py": ANSWER["answer_test.py"] + check})
    assert record_of(cli("run", "--model", "reference", "--exercises-dir", exercise.path))["pass_num_1"] == 1
    Workspace(exercise, tmp_path / "work", TESTS)
    assert b"sk-private" not in b"".join([*tree(benchmark_dir).values(), *tree(tmp_path / "work").values()])


def test_a_file_that_the_task_names_is_there_whatever_it_looks_like(tmp_path):
    description = 'edit = "answer.py"\ntests = ["answer_test.py", "data/.env"]'
    assert "data/.env" in read_task(tmp_path, {"task.toml": description, "data/.env": "A=1"}).file_names()


def test_the_tests_data_is_not_taken_for_credentials(tmp_path):
    description = 'edit = "answer.py"\ntests = ["answer_test.py", "fixtures/*.env"]'
    assert "fixtures/a.env" in read_task(tmp_path, {"task.toml": description, "fixtures/a.env": "A=1"}).tests


def test_a_digest_of_format_2_still_stands_for_the_same_files(tmp_path):
    task = make_task(tmp_path / "one", {".env": "A=1", ".vscode/settings.json": "{}"})
    (task / "out").mkdir()
    assert open_set(str(task)).read("python/one", "359015bf4137").digest() != "359015bf4137"


def test_the_runs_folder_gives_back_a_stored_change_and_a_later_edit_by_hand(workspace, tmp_path):
    exercise, folder = workspace.exercise, fresh_folder(tmp_path / "run", workspace.exercise)
    change = {"answer.py": None, "lib/a.py": "caf\udce9", "b.py": "1"}
    store_turn(folder, Turn(change))
    with (folder / TRIES).open("a") as file:
        file.write('{"files": {"torn')
    assert read_turns(folder) == [Turn(change)]
    write_files(folder, {"b.py": b"\xef\xbb\xbf2\r\n", "helper.py": "A = 2\n"})
    assert files_in(folder, exercise) == {**change, "b.py": "2\n"}
