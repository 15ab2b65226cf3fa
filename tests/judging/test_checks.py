"""The judge learns from the reference, once."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from native_support import ENDED_EARLY, make_judge, sample, task, variant

from polyglot_harness.errors import ExerciseError, RunStopped
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.exercises.workspace import write_files
from polyglot_harness.judging import judge as judging
from polyglot_harness.judging import python, rust
from polyglot_harness.sandbox import Sandbox
from polyglot_harness.settings import DeclaredToolchain
from support import need
from task_support import ANSWER, read_task

RIGHT = {"answer.py": ANSWER["reference/answer.py"]}
TEST = ANSWER["answer_test.py"]
STUB_PASSES = "its stub already passes"
NO_REFERENCE = {"reference/answer.py": None}


@pytest.fixture(autouse=True)
def own_checks(tmp_path, monkeypatch):
    """An empty cache of checks, beside the shared one of toolchains."""
    place_of = judging.place_of
    monkeypatch.setattr(judging, "place_of", lambda *key: tmp_path / "checks" / place_of(*key).name)


@pytest.fixture
def judged(monkeypatch):
    """The name of the exercise of each test run so far."""
    names, run = [], Sandbox.run

    def noting(sandbox, command, control):
        names.extend([command.cwd.name] * (command.cwd.parent.name == "exercise"))
        return run(sandbox, command, control)

    monkeypatch.setattr(Sandbox, "run", noting)
    return names


@pytest.mark.parametrize("reference", [{}, NO_REFERENCE], ids=["reference", "none"])
@pytest.mark.parametrize(
    "files",
    [
        {"answer_test.py": f"import pytest\n{TEST}\n@pytest.fixture\ndef test_data():\n    return 1\n"},
        {
            "marks.py": "import pytest\nlater = pytest.mark.skip()",
            "answer_test.py": f"from marks import later\n{TEST}\n@later\ndef test_later():\n    assert False\n",
        },
        {
            "conftest.py": "def pytest_collection_modifyitems(items):\n    items[-1].add_marker('skip')",
            "answer_test.py": f"{TEST}\ndef test_later():\n    assert False\n",
        },
        {"more_test.py": "import os, pytest\n@pytest.mark.parametrize('n', [os.urandom(8)])\ndef test_n(n): pass"},
    ],
    ids=["fixture", "imported mark", "conftest", "random name"],
)
def test_a_right_answer_passes_as_under_the_runner_itself(files, reference, tmp_path):
    verdict = make_judge().judge(read_task(tmp_path / "one", files | reference), RIGHT)
    assert verdict.passed, verdict.output


@pytest.mark.parametrize("act", ["import os; os._exit(0)", "import pytest; pytest.skip()"])
def test_with_no_reference_an_early_exit_or_a_skip_still_fails(act, tmp_path):
    exercise = read_task(tmp_path / "one", NO_REFERENCE | {"answer_test.py": f"{TEST}\ndef test_free(): pass"})
    judge = make_judge(fair=True)
    assert judge.why_left_out(exercise) is None
    assert ENDED_EARLY in judge.judge(exercise, {"answer.py": f"def answer():\n    {act}"}).output


def test_threads_check_once_and_a_second_run_not_at_all(tmp_path, judged):
    exercise, judge = read_task(tmp_path / "one"), make_judge(fair=True)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(judge.why_left_out, [exercise] * 4)) == {None}
    assert len(judged) == 2
    again = make_judge(fair=True)
    assert (again.why_left_out(exercise), again.judge(exercise, exercise.stub()).passed) == (None, False)
    assert len(judged) == 3


@pytest.mark.parametrize("name", ["answer_test.py", "reference/answer.py"])
def test_an_edited_task_is_checked_again(name, tmp_path):
    exercise = read_task(tmp_path / "one")
    assert make_judge().why_left_out(exercise) is None
    write_files(exercise.path, {name: ANSWER[name].replace("42", "41")})
    assert "its reference fails here" in make_judge().why_left_out(exercise)


def test_a_stub_that_passes_is_left_out_under_fair_rules_only(tmp_path):
    exercise = read_task(tmp_path / "one", RIGHT)
    assert [make_judge(fair=fair).why_left_out(exercise) for fair in (True, False)] == [STUB_PASSES, None]


def test_a_failing_reference_is_named_with_its_cause_and_the_sandbox_and_never_kept(tmp_path, judged):
    exercise, judge = read_task(tmp_path / "one", {"reference/answer.py": "import attrs_unlisted"}), make_judge()
    cause = judge.why_left_out(exercise)
    assert ("No module named 'attrs_unlisted'" in cause, "\n" in cause) == (True, False)
    assert judge.sandbox.kind == "none" or f"in the {judge.sandbox.kind} sandbox" in cause
    assert (make_judge().why_left_out(exercise), judged.count("one")) == (cause, 2)


def test_a_stub_that_timed_out_is_not_kept(tmp_path, judged):
    exercise = read_task(tmp_path / "one", {"answer.py": "import time; time.sleep(999)"})
    assert [make_judge(fair=True, test_timeout=2).why_left_out(exercise) for _ in range(2)] == [None, None]
    assert len(judged) == 3


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity") or judging.available_cpus() < 2, reason="needs two cores")
def test_a_test_that_needs_two_cores_and_gets_one_is_not_scored(tmp_path):
    test = f"import os\n{TEST}    assert len(os.sched_getaffinity(0)) > 1\n"
    exercise, cores = read_task(tmp_path / "one", {"answer_test.py": test}), os.sched_getaffinity(0)
    assert make_judge().why_left_out(exercise) is None
    os.sched_setaffinity(0, {max(cores)})
    try:
        assert "its reference fails here" in make_judge().why_left_out(exercise)
    finally:
        os.sched_setaffinity(0, cores)


def test_a_quota_that_comes_after_the_check_is_not_scored(tmp_path, monkeypatch):
    """A file stands in for the quota, which needs a file system of its own."""
    write_files(machine := tmp_path / "machine", {"quota": ""})
    monkeypatch.setenv("POLYGLOT_READABLE", str(machine))
    exercise, settings = read_task(tmp_path / "one"), {"test_commands": {"python": f"! grep . {machine}/quota"}}
    judge = make_judge(**settings)
    assert judge.why_left_out(exercise) is None
    (machine / "quota").write_text("write error: Disk quota exceeded")
    with pytest.raises(ExerciseError, match=r"passed here before, and now fails.*quota exceeded"):
        judge.judge(exercise, RIGHT)


def test_a_declared_runner_that_has_stopped_working_since_the_check_stops_the_run(tmp_path, monkeypatch, benchmark_dir):
    write_files(tmp_path, {"bin/check": "#!/bin/sh\necho ok 1; echo 1..1\n"})
    (program := tmp_path / "bin/check").chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    toolchains = {"python": DeclaredToolchain(test=program.name)}
    assert make_judge(toolchains=toolchains).why_left_out(sample("python")) is None
    program.write_text("#!/bin/sh\necho No module named pytest; exit 1\n")
    with pytest.raises(RunStopped, match="No module named pytest"):
        make_judge(toolchains=toolchains).judge(sample("python"), {})


@pytest.mark.parametrize("reference", [{}, NO_REFERENCE], ids=["reference", "none"])
def test_a_toolchain_that_passes_nothing_stops_the_run(reference, tmp_path, monkeypatch):
    monkeypatch.setitem(python._ENV, "PYTHONHOME", "/nonexistent")
    exercise, judge = read_task(tmp_path / "one", reference), make_judge()
    with pytest.raises(RunStopped, match="The python toolchain does not work here"):
        judge.prepare(exercise)
        judge.why_left_out(exercise)


@pytest.mark.parametrize("kind", ["python", "no reference", "rust"])
def test_a_toolchain_that_breaks_in_mid_run_stops_it(kind, tmp_path, monkeypatch):
    exercise = sample("rust") if kind == "rust" else read_task(tmp_path / "one", NO_REFERENCE if " " in kind else {})
    judge = make_judge(fair=True)
    judge.prepare(exercise)
    assert judge.why_left_out(exercise) is None
    monkeypatch.setitem(python._ENV, "PYTHONHOME", "/nonexistent")
    monkeypatch.setattr(rust, "_CONFIG", f"{rust._CONFIG}[target.'cfg(unix)']\nlinker = 'removed-cc'\n")
    with_a_warning = {"src/lib.rs": "fn unused() {}\npub fn is_leap_year(_: u64) -> bool { true }"}
    with pytest.raises(RunStopped, match=r"now fails|does not work here"):
        judge.judge(exercise, with_a_warning if kind == "rust" else RIGHT)


def test_a_command_that_prints_tap_is_held_to_the_references_tests(tmp_path):
    exercise = read_task(tmp_path / "one", {"reference/answer.py": "true"})
    judge = make_judge(test_commands={"python": ". ./answer.py; echo ok 1; echo 1..1"})
    assert [judge.judge(exercise, {"answer.py": text}).passed for text in (":", "exit 0")] == [True, False]


def test_the_references_own_tests_are_not_expected(tmp_path):
    own = "/// ```\n/// assert!(true);\n/// ```\npub fn more() {}\n#[test]\nfn own() {}\n"
    verdict = make_judge().judge(variant("rust", tmp_path, {".meta/example.rs": own}), sample("rust").reference())
    assert (verdict.failure, verdict.tests_passed) == (None, 5)


def test_a_tasks_own_switched_off_test_runs_only_if_the_reference_passes_it(tmp_path):
    files = {"a.go": "package a\n", "a_test.go": 'package a\nimport "testing"\nfunc TestA(t *testing.T) { A() }\n'}
    files["reference/a.go"] = "package a\nfunc A() {}\n"
    for body, count in (("", 2), ("t.Fail()", 1)):
        files["b_test.go"] = f'//go:build live\n\npackage a\nimport "testing"\nfunc TestB(t *testing.T) {{ {body} }}\n'
        exercise = task(tmp_path / "shop", "go", files, 'edit = ["a.go"]\ntests = ["a_test.go", "b_test.go"]')
        verdict = make_judge(all_tests=True).judge(exercise, exercise.reference())
        assert (verdict.failure, verdict.tests_passed) == (None, count)


def test_fair_rules_on_the_real_sets_irregular_exercises(real_set):
    need("node", "npm", "go")
    exercises, judge = open_set(str(real_set)), make_judge(fair=True, all_tests=True)
    grep = exercises.read("javascript/grep")
    assert judge.judge(grep, grep.reference()).tests_passed == 25
    assert {judge.why_left_out(exercises.read(name)) for name in ("go/counter", "go/ledger")} == {STUB_PASSES}
