"""Reading tasks and sets of them."""

import json
import pickle
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyglot_harness.errors import BadInput
from polyglot_harness.exercises import exercise_set, folder, task_file
from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.roles import is_outside
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.settings import JudgeSettings
from support import record_of
from task_support import SAMPLE_TASKS, make_task, read_task

EDIT, TESTS = 'edit = ["answer.py"]\n', 'tests = ["answer_test.py"]\n'


def exercism(path, solution, example, others=()):
    config = json.dumps({"files": {"solution": solution, "test": ["a_test.py"], "example": example}})
    files = {name: f"# {name}\n" for name in (*solution, *example, *others, "a_test.py", ".docs/instructions.md")}
    write_files(path, {**files, ".meta/config.json": config})
    return Exercise.read("python", path)


@pytest.mark.parametrize("name", ["util.py", "example.py"])
def test_examples_of_one_name_are_matched_by_path(tmp_path, name):
    exercise = exercism(tmp_path, ["a/util.py", "b/util.py"], [f".meta/b/{name}", f".meta/a/{name}"])
    assert exercise.reference() == {"a/util.py": f"# .meta/a/{name}\n", "b/util.py": f"# .meta/b/{name}\n"}


def test_a_source_folder_named_build_is_kept_and_build_output_is_not(tmp_path):
    sources = ["build/helper.py", "target/aim.py"]
    output = ["a/__pycache__/a.pyc", "out/CMakeCache.txt", ".venv/pyvenv.cfg", "node_modules/a/index.js"]
    exercism(tmp_path / "a", ["a.py"], [], sources + output).copy_to(tmp_path / "copy")
    assert [name for name in sources + output if (tmp_path / "copy" / name).exists()] == sources
    beside_gradle = ["build.gradle", "build/A.class"]
    assert "build/A.class" not in exercism(tmp_path / "b", ["a.py"], [], beside_gradle).file_names()
    assert "build/a.py" in exercism(tmp_path / "c", ["build/a.py"], [], beside_gradle).file_names()


def test_the_roles_of_the_sample_survive_pickling_and_a_move(tmp_path):
    original = open_set(str(SAMPLE_TASKS)).read("python/invoice")
    moved = replace(pickle.loads(pickle.dumps(original)), path=shutil.copytree(original.path, tmp_path / "moved"))
    assert (moved.editable, list(moved.context())) == (("billing/totals.py", "billing/render.py"), ["billing/money.py"])
    assert (moved.test_files(), moved.dependencies) == (["tests/test_billing.py"], ("tabulate",))
    assert moved.support_files() == ["billing/money.py", "requirements.txt"]
    assert (moved.digest(), moved.reference()) == (original.digest(), original.reference())
    moved.copy_to(tmp_path / "copy")
    assert not (tmp_path / "copy" / "reference").exists()


def test_a_name_beats_a_pattern_and_tests_beat_other_patterns(tmp_path):
    files = dict.fromkeys(["a.py", "conftest.py", "src/b.py", "src/deep/c.py", "src/notes.txt", "src/.DS_Store"], "")
    description = 'edit = ["*.py", "src/**/*.py"]\ntests = "*_test.py"\ncontext = ["a.py", "src/"]'
    exercise = read_task(tmp_path, {**files, "task.toml": description})
    assert (exercise.editable, exercise.tests) == (("answer.py", "src/b.py", "src/deep/c.py"), ("answer_test.py",))
    assert exercise.read_only == ("a.py", "src/notes.txt")


def test_a_task_file_as_people_type_it_reads_the_same(tmp_path):
    typed = "\ufeff# Mine\r\n  Edit\xa0= ' .\\answer.py '\r\nTESTS=['./answer_test.py',]\r\nLanguage = 'Py'\r\n"
    untidy = open_set(str(make_task(tmp_path / "a", {"task.toml": typed}))).read("python/a")
    assert untidy.digest() == read_task(tmp_path / "b").digest()


def test_what_a_model_is_told_is_in_the_digest(tmp_path):
    extras = ["", 'context = "b.py"', 'create = "*.py"', 'libraries = "attrs"']
    assert len({read_task(tmp_path, {"task.toml": EDIT + TESTS + x, "b.py": ""}).digest() for x in extras}) == 4


@pytest.mark.parametrize(
    ("description", "said"),
    [
        (EDIT + 'test = "answer_test.py"', "unknown key, test. Did you mean tests?"),
        (EDIT + TESTS + "zzz = 1", "The keys are: edit, tests"),
        (EDIT, "needs a value for the key tests"),
        (
            TESTS + 'edit = "anser.py"',
            "anser.py, which matches no file of the task. Did you mean answer.py?",
        ),
        (TESTS + 'edit = "../answer.py"', "edit names ../answer.py, which is not inside"),
        (TESTS + "edit = answer.py", "not valid TOML: Invalid value (at line 2"),
        (EDIT + TESTS + "create = true", "create must be text in quotes"),
        (EDIT + TESTS + 'context = "reference/answer.py"', "context names reference/answer.py, which matches no file"),
        (EDIT + TESTS + 'context = "answer.py"', "A file has one role"),
        (EDIT + TESTS + 'language = "pyhton"', "Did you mean python?"),
        (EDIT + TESTS + 'reference = "refrence"', "Did you mean reference?"),
        (TESTS + 'edit = "answer.lua"', "language is needed"),
        (TESTS + 'edit = "conftest.py"', "controls the tests"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_file(cli, tmp_path, description, said):
    make_task(tmp_path / "set" / "one", {"task.toml": description, "conftest.py": ""})
    outcome = cli("run", "--model", "reference", "--exercises-dir", tmp_path / "set")
    (line,) = outcome.stderr.splitlines()
    assert (outcome.exit_code, "one/task.toml" in line, said in line) == (2, True, True), line


def test_a_reference_file_that_no_model_could_write_is_refused(tmp_path):
    copied = {"helper.py": "A = 1\n", "reference/helper.py": "A = 1\n"}
    assert list(read_task(tmp_path, copied).reference()) == ["answer.py"]
    with pytest.raises(BadInput, match=r"stands for helper\.py, which neither edit nor create"):
        read_task(tmp_path, {**copied, "reference/helper.py": "A = 2\n"}).reference()


@pytest.fixture(scope="module")
def open_task(tmp_path_factory):
    return read_task(tmp_path_factory.mktemp("task"), {"task.toml": EDIT + TESTS + 'create = "**"', "helper.py": ""})


def test_leave_to_create_files_does_not_reach_tests_or_build_files(open_task):
    allowed = ["new.py", "lib/deep/new.py"]
    refused = ["helper.py", "conftest.py", "new_test.py", "tests/new.py", "reference/new.py", "task.toml", ".env"]
    assert list(filter(open_task.may_write, [*allowed, *refused, "answer.py/new.py", "../new.py"])) == allowed


@given(st.text(alphabet="a./\\\n\0 ~", max_size=12))
def test_no_new_file_leaves_the_task(open_task, name):
    assert not (open_task.may_write(name) and (is_outside(name) or not name.isprintable()))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("requirements.txt", "# a\n-r b.txt\nattrs>=2 # c\nPyYAML[x]\npytest-mock\nhttps://x/y.whl\n", "attrs PyYAML"),
        ("package.json", '{"dependencies": {"zod": "3"}, "devDependencies": {"jest": "29"}}', "zod"),
        ("Cargo.toml", '[dependencies]\nitoa = {version = "1"}\n[dev-dependencies]\nrand = "1"', "itoa"),
        ("go.mod", "require a.io/b v1\nrequire (\n\t// x\n\tc.io/d v1\n\te.io/f v1 // indirect\n)", "a.io/b c.io/d"),
        ("build.gradle", "implementation('a.b:c:1')\n  api \"d:e:2\"\ntestImplementation 'f:g:3'", "a.b:c d:e"),
    ],
)
def test_the_libraries_for_the_solution_are_named(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert task_file.libraries_in(tmp_path) == tuple(expected.split())


def test_a_set_is_a_folder_of_tasks_and_warns_of_one_that_it_leaves_out(cli, tmp_path):
    make_task(tmp_path / "set" / "one")
    make_task(tmp_path / "set" / "hard" / "two")
    make_task(tmp_path / "set" / "three", {"task.toml": None, "task.yml": ""})
    outcome = cli("run", "--model", "reference", "--exercises-dir", tmp_path / "set")
    assert (record_of(outcome)["pass_num_1"], "three is left out" in outcome.stderr) == (2, True)
    assert list(open_set(str(tmp_path / "set" / "one")).folders) == ["python/one"]
    make_task(tmp_path / "set" / "two")
    with pytest.raises(BadInput, match="would both be python/two"):
        open_set(str(tmp_path / "set"))


def test_a_toolchain_may_be_declared_for_a_language_with_a_hyphen(tmp_path):
    make_task(tmp_path / "set" / "one", {"task.toml": EDIT + TESTS + 'language = "common-lisp"'})
    write_files(tmp_path / "set", {"toolchain.toml": '[common-lisp]\ntest = "true"'})
    assert list(open_set(str(tmp_path / "set")).with_toolchains(JudgeSettings()).toolchains) == ["common-lisp"]


def test_a_link_may_lead_elsewhere_in_the_set_but_not_out_of_it(tmp_path):
    task = make_task(tmp_path / "set" / "one")
    write_files(tmp_path, {"set/shared.py": "", "private.txt": ""})
    (task / "shared.py").symlink_to("../shared.py")
    assert open_set(str(task.parent)).read("python/one").support_files() == ["shared.py"]
    (task / "data.txt").symlink_to("../../private.txt")
    with pytest.raises(BadInput, match=r"data\.txt is a link that leads out of the set"):
        open_set(str(task.parent)).read("python/one")


def test_a_solvers_own_test_beside_the_sources_is_no_part_of_the_solution(tmp_path):
    files = dict.fromkeys(["instructions.md", "Leap.java", "LeapTest.java", "MoreTests.java"], "text")
    write_files(tmp_path, {**files, "task.toml": 'edit = "Leap.java"\ntests = "LeapTest.java"'})
    exercise = Exercise.read("java", tmp_path)
    assert list(filter(exercise.may_write, ["MyTest.java", "Contest.java"])) == ["Contest.java"]
    assert exercise.support_files() == []


def test_a_digest_of_format_1_still_stands_for_the_same_files(tmp_path):
    leap = tmp_path / "set/python/exercises/practice/leap"
    config = '{"files": {"solution": ["leap.py"], "test": ["leap_test.py"]}}'
    files = ("leap.py", "leap_test.py", ".docs/instructions.md", "lib/__pycache__/a.pyc", "env/pyvenv.cfg", "build/b")
    write_files(leap, {".meta/config.json": config, **dict.fromkeys(files, "text")})
    write_files(tmp_path, {"shared.txt": "data"})
    (leap / "data.txt").symlink_to(tmp_path / "shared.txt")
    exercises, recorded = open_set(str(tmp_path / "set")), "10312ff6c80a"
    assert exercises.read("python/leap", recorded).digest() != recorded
    write_files(tmp_path, {"shared.txt": "other data"})
    with pytest.raises(BadInput, match="python/leap has changed"):
        exercises.read("python/leap", recorded)


@pytest.mark.parametrize(
    ("module", "limit"), [(folder, "MAX_FILES"), (folder, "MAX_BYTES"), (exercise_set, "MAX_EXERCISES")]
)
def test_past_a_limit_the_set_is_refused(tmp_path, monkeypatch, module, limit):
    for name in "abc":
        make_task(tmp_path / "set" / name)
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(BadInput, match="past the limit"):
        open_set(str(tmp_path / "set")).read("python/a")


def test_a_node_is_sent_the_task_and_nothing_that_an_inner_link_leads_to(tmp_path):
    pytest.importorskip("ray")
    from polyglot_harness.runs import cluster

    write_files(tmp_path, {"private/key": "a key"})
    exercise = read_task(tmp_path / "one", {"data/a.txt": "", "node_modules/b.js": ""})
    (tmp_path / "one/data/link").symlink_to(tmp_path / "private")
    cluster._unpack(cluster._pack(exercise.path, folder.entries(exercise.path)), tmp_path / "node")
    sent = replace(exercise, path=tmp_path / "node")
    assert (sent.digest(), sent.reference()) == (exercise.digest(), exercise.reference())
    assert not (sent.path / "node_modules").exists()
