"""--verify tells the author of a task what is wrong with it."""

import shutil

import pytest

from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.runs.logbook import failing_lines
from polyglot_harness.sandbox import detect
from support import SAMPLE, need
from task_support import ANSWER, make_task, verified


def test_the_line_that_names_a_missing_module_is_shown(cli, tmp_path):
    make_task(tmp_path / "one", {"reference/answer.py": "import no_such_module\n"})
    status, found = verified(cli, tmp_path / "one")
    assert (status, "No module named 'no_such_module'" in found["broken"]["python/one"]) == (1, True)
    assert "====" not in found["broken"]["python/one"]


def test_a_failing_assertion_and_its_test_are_shown(cli, tmp_path):
    make_task(tmp_path / "one", {"reference/answer.py": "def answer():\n    return 41\n"})
    fault = verified(cli, tmp_path / "one", "--repeat", 1)[1]["broken"]["python/one"]
    assert ("assert 41 == 42" in fault, "test_answer" in fault) == (True, True), fault


def test_a_typo_in_one_cmake_file_breaks_only_its_exercise(cli, tmp_path):
    need("g++", "cmake", "make")
    typo = shutil.copytree(SAMPLE / "cpp", tmp_path / "set" / "cpp") / "exercises/practice/leap/CMakeLists.txt"
    typo.write_text(typo.read_text().replace("add_executable", "add_exectuable"))
    make_task(tmp_path / "set" / "one")
    status, found = verified(cli, tmp_path / "set", "--repeat", 1)
    assert (status, found["references_passed"], list(found["broken"])) == (1, 1, ["cpp/leap"])
    assert "add_exectuable" in found["broken"]["cpp/leap"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "program", "name", "old", "new"),
    [
        ("javascript", "npm", "package.json", '"jest": "', '"missing": "file:missing.tgz", "jest": "'),
        ("java", "mvn", "build.gradle", "dependencies {", 'dependencies {\nimplementation "no:version"'),
    ],
)
def test_a_library_that_cannot_be_fetched_breaks_only_its_exercise(cli, tmp_path, language, program, name, old, new):
    need(program)
    file = shutil.copytree(SAMPLE / language, tmp_path / "set" / language) / "exercises/practice/leap" / name
    file.write_text(file.read_text().replace(old, new))
    make_task(tmp_path / "set" / "one")
    status, found = verified(cli, tmp_path / "set", "--repeat", 1)
    assert (status, found["references_passed"], list(found["broken"])) == (1, 1, [f"{language}/leap"])
    command = ("--test-command", f"{language}=false", "--languages", language)
    assert cli("--prepare", "--exercises-dir", tmp_path / "set", *command).exit_code == 2


def test_a_sets_code_cannot_read_the_keys_in_dotenv(cli, tmp_path, monkeypatch):
    if detect().kind == "none":
        pytest.skip("there is no sandbox here")
    write_files(project := tmp_path / "project", {".env": "# a key", "notes": "# no key"})
    monkeypatch.chdir(project)
    monkeypatch.setenv("POLYGLOT_READABLE", str(project))
    make_task(tmp_path / "one")
    command = f"python=grep -q 'no key' {project}/notes && ! grep -q key {project}/.e''nv"
    assert verified(cli, tmp_path / "one", "--repeat", 1, "--test-command", command)[1]["broken"] == {}


def test_a_flaky_test_is_found_by_repeating_it(cli, tmp_path):
    # All 20 runs agree once in half a million times.
    coin = "import os\n\n\ndef test_coin():\n    assert os.urandom(1)[0] < 128\n"
    make_task(tmp_path / "one", {"answer_test.py": coin})
    status, found = verified(cli, tmp_path / "one", "--repeat", 20)
    assert (status, found["references_passed"], found["broken"]) == (1, 0, {})
    assert all(words in found["flaky"]["python/one"] for words in ("of 20 runs", "test_coin"))


def test_a_name_that_the_model_is_never_shown_is_listed(cli, tmp_path):
    changes = {
        "reference/answer.py": ANSWER["reference/answer.py"] + "\n\ndef question():\n    return 1\n",
        "answer_test.py": "from answer import answer, question\n\n\ndef test_it():\n    assert answer() > question()\n",
    }
    make_task(tmp_path / "set" / "hidden", changes)
    make_task(tmp_path / "set" / "told", changes | {"instructions.md": "Write `answer` and `question`."})
    status, found = verified(cli, tmp_path / "set", "--repeat", 1)
    assert (status, found["names_never_shown"]) == (0, {"python/hidden": "question"})


@pytest.mark.parametrize(
    "line",
    [
        "leap.cpp:3:5: error: 'x' was not declared in this scope",
        "./leap.go:4:9: undefined: x",
        "Leap.java:3: error: cannot find symbol",
        "error[E0425]: cannot find value `x` in this scope",
        "slug.ts(2,3): error TS2322: Type 'number' is not assignable to type 'string'.",
        "Cannot find module 'zod' from 'leap.js'",
        "org.opentest4j.AssertionFailedError: expected true",
        "--- FAIL: TestLeap",
        "not ok 2 - year 1900",
    ],
)
def test_the_excerpt_starts_at_the_line_that_tells(line):
    assert failing_lines(f"==== a banner ====\nok 1\n{line}\none\ntwo\nthree\n1 failed").startswith(line)
