"""Tasks from a repository, judged by their own toolchains."""

import os
import sys

import pytest
from native_support import make_judge

from polyglot_harness.exercises.exercise import Exercise
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging import javascript
from polyglot_harness.judging.toolchain import Needs
from polyglot_harness.records import Failure
from polyglot_harness.sandbox import Command
from polyglot_harness.settings import DeclaredToolchain
from repository_support import repository_task
from support import SAMPLE, need
from task_support import verified

PYTEST = f"""edit = ["shop/price.py"]
tests = ["tests/test_price.py"]
[toolchain]
test = '{sys.executable} -m pytest -q -p no:cacheprovider --junitxml=report.xml "$@"'
report = "report.xml"
env = {{PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"}}
"""
OLD_TESTS = "from shop.price import *\ndef test_old():\n    assert price(2) == 2\ndef test_broken():\n    assert 0\n"
PARENT = {"shop/price.py": "def price(n):\n    return int(n)\n", "tests/test_price.py": OLD_TESTS}
FIX = {
    "shop/price.py": "def price(n):\n    return -int(-n // 1)\n",
    "tests/test_price.py": f"{OLD_TESTS}def test_new():\n    secret_case = 1.5\n    assert price(secret_case) == 2\n",
}


@pytest.fixture(autouse=True)
def own_python(benchmark_dir, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")  # noqa: PTH120


def test_tests_that_fail_on_the_reference_too_are_left_out_and_the_others_must_pass(tmp_path):
    task, judge = repository_task(tmp_path, PARENT, FIX, PYTEST), make_judge(fair=True)
    assert judge.why_left_out(task) is None
    right, stub, regressed = (
        judge.judge(task, change) for change in (task.reference(), {}, {"shop/price.py": "price = lambda n: n + 0.5"})
    )
    assert (right.failure, right.tests_passed, right.tests_failed) == (None, 2, 0)
    assert stub.failed_tests + regressed.failed_tests == ("tests.test_price test_new", "tests.test_price test_old")
    assert ("assert 1 == 2" in stub.output, "secret_case" in stub.output) == (True, False), stub.output
    assert ("^^^" in stub.output, stub.output.count(" where 1 = price")) == (False, 1), stub.output
    assert not judge.judge(task, {"shop/price.py": "import os; os._exit(0)"}).passed


def test_an_ignored_test_counts_neither_way(tmp_path):
    task = repository_task(tmp_path, PARENT, FIX, f'{PYTEST}ignore = ["tests.test_price test_old"]')
    assert make_judge().judge(task, {"shop/price.py": "price = lambda n: n + 0.5"}).passed


def test_verify_names_the_part_of_a_fix_that_no_test_holds(tmp_path, cli):
    rest = "\n\n\nA = 1\nB = 2\nC = 3\nLIMIT = {}\n"
    parent, fix = (
        side | {"shop/price.py": side["shop/price.py"] + rest.format(n)} for n, side in enumerate((PARENT, FIX))
    )
    repository_task(tmp_path, parent, fix, PYTEST)
    status, found = verified(cli, tmp_path / "set", "--repeat", 1)
    assert (status, found["fix_not_held_by_tests"]) == (0, {"python/fix": "shop/price.py:8-9"})


def test_commits_share_a_preparation_that_an_agent_can_use_offline_and_that_keeps_no_source(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYGLOT_CACHE_DIR", str(tmp_path / "cache"))
    description = """edit = ["a.sh"]\ntests = ["tests/a.sh"]\n[toolchain]\ntest = "check"\nprepare_with = ["go.mod"]
        prepare = 'echo "sh tests/a.sh" > "$PREPARED/check"'
        install = 'mkdir "$HOME/bin"; cp "$PREPARED/check" "$HOME/bin"; chmod +x "$HOME/bin/check"'
        env = {PATH = "$HOME/bin:$PATH"}"""
    parent = {"go.mod": "", "a.sh": "a=old", "tests/a.sh": "echo existing tests"}
    judge, tests = make_judge(fair=True), ". ./a.sh; echo 1..1; test $a = old || echo ok 1"
    for name in ("first", "second"):
        task = repository_task(tmp_path / name, parent, {"a.sh": f"a={name}", "tests/a.sh": tests}, description, "sh")
        assert judge.why_left_out(task) is None
    (entry,) = (path for path in (tmp_path / "cache").glob("declared-*") if path.is_dir())
    assert sorted(path.name for path in entry.rglob("*")) == [".ready", "check", "prepared"]
    with judge.sandbox.scratch() as scratch:
        write_files(work := scratch / "work", parent)
        access = judge.equip(task, scratch, work)
        command = Command(argv=["sh", "-c", "check"], scratch=scratch, cwd=work, timeout=60, **vars(access))
        assert judge.sandbox.run(command, judge.control).output == "existing tests\n"


def test_a_copy_of_the_project_that_is_installed_here_is_hidden(tmp_path, monkeypatch):
    judge, copy = make_judge(), tmp_path / "tools/lib/python3.99/site-packages/shop/price.py"
    if judge.sandbox.kind == "none":
        pytest.skip("there is no sandbox here")
    write_files(copy.parents[1], {"shop/price.py": "the fix", "other.py": "a library"})
    (tmp_path / "tools/bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/tools/bin{os.pathsep}{os.environ['PATH']}")
    write_files(clone := tmp_path / "tools/share/clone", {"price.py": "the fix"})
    description = f"{PYTEST.partition('test = ')[0]}test = 'cat {copy.parents[1]}/other.py {copy} {clone}/price.py'"
    task = repository_task(tmp_path, PARENT, FIX, description)
    (task.repository / "source").write_text(str(clone))
    output = judge.run(task, {})[0].output
    assert ("a library" in output, "the fix" in output) == (True, False)


RUNNERS = {
    "go": ("go", "leap.go", "go test -json ./... > report", "report", "leap TestIsLeapYear"),
    "rust": ("cargo", "src/lib.rs", "cargo test --tests -- --include-ignored", "", "century"),
    "javascript": ("npm", "leap.js", "jest --json", "", "leap.spec.js leap"),
}


@pytest.mark.parametrize("language", [pytest.param("go", marks=pytest.mark.slow), "rust", "javascript"])
def test_each_runners_own_report_is_read(language, monkeypatch):
    program, source, test, report, failing = RUNNERS[language]
    need(program)
    exercise = Exercise.read(language, SAMPLE / language / "exercises/practice/leap")
    if language == "javascript":
        modules = javascript.Javascript(Needs(exercise, False, False)).modules
        monkeypatch.setenv("POLYGLOT_READABLE", str(modules))
        test = f"ln -s {modules} node_modules; node_modules/.bin/{test} 2>/dev/null"
    judge = make_judge(toolchains={language: DeclaredToolchain(test=test, report=report)})
    assert judge.judge(exercise, exercise.reference()).passed
    stub, broken = (judge.judge(exercise, change) for change in (exercise.stub(), {source: "( no code"}))
    assert (stub.failure, any(name.startswith(failing) for name in stub.failed_tests)) == (Failure.TESTS_FAILED, True)
    assert not any(word in stub.output for word in ('"Action"', "numTotal"))
    assert source in stub.output + broken.output
    assert broken.failure == (Failure.TESTS_FAILED if language == "javascript" else Failure.DID_NOT_COMPILE)
