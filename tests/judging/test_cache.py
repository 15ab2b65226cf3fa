"""A damaged cache is rebuilt."""

import os
import shutil
import threading

import pytest
from native_support import make_judge, sample

from polyglot_harness.cli import readiness
from polyglot_harness.control import Control
from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.judging import cache, judge


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def blank_unnoticed(path):
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = {
    "emptied": lambda path: path.write_text(""),
    "halved": halve,
    "overwritten": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "overwritten, with its time put back": blank_unnoticed,
    "deleted": lambda path: path.unlink(),
    "its folder deleted": lambda path: shutil.rmtree(path.parent.parent),
    "its list halved": lambda path: halve(path.parent.parent / ".ready"),
}


@pytest.fixture(autouse=True)
def new_process(monkeypatch, tmp_path):
    """An empty cache, and a function that forgets what this process knows of it."""

    def forget():
        monkeypatch.setattr(cache, "_in_use", {})
        judge._prepared.cache_clear()

    monkeypatch.setenv("POLYGLOT_CACHE_DIR", str(tmp_path / "cache"))
    forget()
    return forget


def build(directory):
    (directory / "inner").mkdir()
    (directory / "inner" / "plan.json").write_text('{"whole": true}')


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(damage, new_process):
    builds = []
    plan = cache.cached("plan", 1, build) / "inner" / "plan.json"
    DAMAGE[damage](plan)
    new_process()
    cache.cached("plan", 1, lambda directory: builds.append(build(directory)))
    assert (len(builds), plan.read_text()) == (1, '{"whole": true}')


def test_a_copy_of_the_cache_is_not_rebuilt(new_process):
    os.utime(cache.cached("plan", 1, build) / "inner" / "plan.json", (0, 0))
    new_process()
    cache.cached("plan", 1, lambda _: pytest.fail("it was rebuilt"))


def test_damage_before_or_during_a_run_changes_no_verdict(new_process):
    exercise = sample("python")
    make_judge().prepare(exercise)
    (runner,) = cache.cache_dir().glob("python-*/pytest_runner.py")

    assert make_judge().why_left_out(exercise) is None
    runner.write_text("")
    new_process()
    verdict = make_judge().judge(exercise, exercise.reference())
    assert (verdict.passed, verdict.rejudged) == (True, False)

    halve(next(runner.parent.glob("_pytest/__pycache__/main.*.pyc")))
    verdict = make_judge().judge(exercise, exercise.reference())
    assert (verdict.passed, verdict.rejudged) == (True, True)

    blank_unnoticed(runner)
    new_process()
    make_judge().prepare(exercise)
    assert make_judge().judge(exercise, exercise.reference()).passed


def test_damage_that_cannot_be_mended_stops_the_run():
    def build_once(directory):
        if entries:
            raise BadInput("The network is gone.")
        entries.append(directory)

    entries, exercise, judge = [], sample("python"), make_judge()
    shutil.rmtree(cache.cached("libraries", 1, build_once))
    judge.prepare(exercise)
    next(cache.cache_dir().glob("python-*/pytest_runner.py")).write_text("")
    with pytest.raises(RunStopped, match=r"are damaged\. The network is gone"):
        judge.judge(exercise, exercise.stub())


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "home").touch()  # not a mode, which root would ignore
    monkeypatch.setenv("POLYGLOT_CACHE_DIR", str(tmp_path / "home" / ".cache"))
    with pytest.raises(RunStopped, match=r"Cannot write the cache in .*\.cache: .* Set POLYGLOT_CACHE_DIR"):
        make_judge().prepare(sample("python"))


def test_slow_preparation_says_what_it_is_building(monkeypatch):
    monkeypatch.setattr(readiness, "INTERVAL", 0.01)
    said, heard = [], threading.Event()

    def notify(line):
        said.append(line)
        if "building" in line:
            heard.set()

    steps = [lambda: None, lambda: cache.cached("slow-thing", 1, lambda _: heard.wait(120))]
    readiness.in_test_slots(lambda step: step(), steps, Control(notify=notify), "Prepared")
    assert any(line.startswith("Prepared 1 of 2 exercises") and line.endswith("building slow-thing") for line in said)
