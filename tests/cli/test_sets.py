"""Finding, reading and selecting exercises."""

import json
import shutil
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from polyglot_harness.exercises import exercise_set
from polyglot_harness.exercises.selection import Selector, comma_list
from polyglot_harness.sandbox import available_cpus
from support import make_set, need, record_of

QUICK = ("--model", "reference", "--no-unit-tests")


def commit_all(directory):
    need("git")
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*identity, "commit", "-m", "Add")):
        subprocess.run(["git", *command], cwd=directory, check=True, capture_output=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=directory, text=True).strip()


def test_the_demo_needs_no_argument_and_can_be_repeated(cli):
    assert record_of(cli("--demo"))["pass_num_1"] == 5
    assert record_of(cli("--demo", "-k", "leap", "-e", "diff"))["edit_format"] == "diff"
    assert record_of(cli("--demo", "-k", "leap", "--no-aider"))["pass_num_2"] == 0


def test_a_track_is_a_set_of_one_language(cli, tmp_path):
    track = (make_set(tmp_path / "set", ["one"]) / "python").rename(tmp_path / "my track")
    (track / "config.json").write_text('{"slug": "python"}')
    assert list(record_of(cli("run", *QUICK, "--exercises-dir", track))["languages"]) == ["python"]


def test_a_git_url_is_cloned(cli, tmp_path):
    revision = commit_all(make_set(tmp_path / "origin", ["one"]))
    record = record_of(cli("run", *QUICK, "--exercises-dir", (tmp_path / "origin").as_uri()))
    assert revision.startswith(record["set_revision"])


def test_the_default_set_is_cloned_at_its_pinned_commit(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(exercise_set, "DEFAULT_COMMIT", commit_all(make_set(tmp_path / "origin", ["one"])))
    commit_all(make_set(tmp_path / "origin", ["later"]))
    monkeypatch.setattr(exercise_set, "DEFAULT_URL", (tmp_path / "origin").as_uri())
    assert record_of(cli("run", *QUICK))["total_tests"] == 1


def test_a_failed_clone_says_how_to_get_the_set(cli, tmp_path, monkeypatch, benchmark_dir):
    monkeypatch.setattr(exercise_set, "DEFAULT_URL", (tmp_path / "nowhere").as_uri())
    outcome = cli("run", *QUICK)
    assert (outcome.exit_code, list(benchmark_dir.iterdir())) == (2, [])
    assert "Get them with: git clone" in outcome.stderr


def test_the_commit_hash_is_that_of_the_working_directory(cli, tiny_set, tmp_path):
    tiny_set("one")
    assert record_of(cli("outside", *QUICK))["commit_hash"] is None
    (tmp_path / "notes").write_text("one")
    revision = commit_all(tmp_path)
    (tmp_path / "notes").write_text("two")
    assert record_of(cli("inside", *QUICK))["commit_hash"] == f"{revision[:7]}-dirty"


def test_selection_is_seeded_and_takes_an_exercise_once(cli, tiny_set, results):
    tiny_set(*(f"task{number}" for number in range(20)))
    for name, options in {"a": (), "b": (), "c": ("--seed", 1)}.items():
        record_of(cli(name, *QUICK, "-n", 5, *options))
    assert set(results("a")) == set(results("b")) != set(results("c"))
    outcome = cli("d", *QUICK, "-k", " TASK19, python/task19 ,k19,", "-l", "Python ")
    assert list(results("d")) == ["task19"]
    assert outcome.stderr.count("task19") == 1


@given(st.sets(st.from_regex(r"(go|cpp)/[a-z]{1,4}", fullmatch=True), min_size=1), st.integers(1, 9), st.integers())
def test_a_larger_count_keeps_the_smaller_selection(ids, count, seed):
    fewer, more = (Selector(count=n, seed=seed).select(ids) for n in (count, count + 1))
    assert fewer == more[:count]
    assert len(set(fewer)) == min(count, len(ids))


@given(st.lists(st.from_regex(r"[a-z/-]+", fullmatch=True), unique=True))
def test_a_comma_list_ignores_case_and_spaces(words):
    assert comma_list(" , ".join(words).upper() + ",") == tuple(words)


def test_files_saved_on_windows_give_the_same_run(cli, tiny_set):
    for path in tiny_set("one").rglob("*.*"):
        if path.is_file():
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert record_of(cli("run", "--model", "reference", "-e", "diff"))["pass_num_1"] == 1


def test_verify_names_broken_exercises_and_free_points(cli, tiny_set):
    practice = tiny_set("good", "wrong", "free", "bare") / "python" / "exercises" / "practice"
    (practice / "wrong/.meta/example.py").write_text("def answer():\n    return 0\n")
    shutil.copy(practice / "free/.meta/example.py", practice / "free/answer.py")
    shutil.rmtree(practice / "bare/.meta")
    outcome = cli("--verify")
    found = yaml.safe_load(outcome.stdout)
    assert (outcome.exit_code, found["references_passed"]) == (1, 2)
    assert (list(found["broken"]), found["free_points"]) == (["python/bare", "python/wrong"], ["python/free"])
    assert cli("--verify", "-k", "good,free").exit_code == 0
    assert cli("--prepare", "-k", "good").exit_code == 0
    assert record_of(cli("run", "--no-aider", "--no-fair", "-k", "good,free"))["passes_without_edit"] == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"solution": ["../answer.py"], "test": []}, "outside the exercise"),
        ({"solution": ["lost.py"], "test": []}, "lost.py, which does not exist"),
        ({"solution": [], "test": []}, "no solution file"),
        ({"test": []}, "solution"),
    ],
)
def test_a_bad_config_is_refused_before_the_run(cli, tiny_set, benchmark_dir, files, cause):
    (config,) = tiny_set("one").rglob("config.json")
    config.write_text(json.dumps({"files": files}))
    outcome = cli("run", *QUICK)
    assert (outcome.exit_code, cause in outcome.stderr, list(benchmark_dir.glob("*--run"))) == (2, True, [])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_a_containers_cpu_quota_limits_the_test_slots(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cpus(tmp_path) == expected
