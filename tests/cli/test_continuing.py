"""Paid work survives Ctrl-C and kill -9, and a continued run stays one experiment."""

import os
import random
import shlex
import shutil
import signal
import threading
import time
from collections import Counter

import pytest
import yaml

import benchmark
from loopback import Answer, Drip, LoopbackModel
from polyglot_harness.cli import work
from polyglot_harness.runs import rundir
from support import answering, asked_about, local, record_of, wait_until

REFERENCE = ("--model", "reference")


def result_times(benchmark_dir):
    return {path: path.stat().st_mtime_ns for path in benchmark_dir.rglob(rundir.RESULTS)}


def test_kill_at_any_moment_loses_and_repeats_nothing(cli, start, tiny_set, benchmark_dir):
    tiny_set(*(f"task{number}" for number in range(14)))
    moments, finished = random.Random(0), {}
    for kill in range(6):
        process = start("run", *REFERENCE, "--cont", "--test-slots", 1)
        for _ in range(kill):  # from before the run exists to after its third result
            assert process.stderr.readline()
        time.sleep(moments.uniform(0, 0.2))
        process.kill()
        process.wait()
        assert finished.items() <= result_times(benchmark_dir).items()
        finished = result_times(benchmark_dir)
    assert finished
    assert record_of(cli("run", "--cont"))["pass_num_1"] == 14
    assert finished.items() <= result_times(benchmark_dir).items()


@pytest.mark.slow
def test_a_killed_grid_ends_whole_and_pays_for_no_reply_twice(cli, start, tiny_set, benchmark_dir):
    tiny_set("one", "two")
    block = "answer.py\n```\n<<<<<<< SEARCH\n    pass\n=======\n    return 42\n>>>>>>> REPLACE\n```\n"

    def respond(request):
        if len(server.requests) == 9:
            return Drip()
        return block if "SEARCH" in str(request) else answering(42)

    with LoopbackModel(respond) as server:
        grid = ("-m", "openai/a", "-m", "openai/b", "-e", "whole", "-e", "diff", "--repeat", 2)
        process = start("grid", *grid, "--api-base", server.url)
        wait_until(lambda: len(server.requests) == 9, process)
        process.kill()
        process.wait()
        finished = result_times(benchmark_dir)
        outcome = cli("grid", "--cont")

    records = yaml.safe_load(outcome.stdout)
    cells = [f"grid-{model}-{form}-r{repeat}" for model in "ab" for form in ("whole", "diff") for repeat in (1, 2)]
    assert [record["dirname"].split("--")[1] for record in records] == cells
    assert [record["pass_num_1"] for record in records] == [2] * 8
    assert 0 < len(finished) < 16
    assert finished.items() <= result_times(benchmark_dir).items()
    assert len(server.requests) == 16 + 1  # the call that the kill cut off
    assert cli("grid", "--cont", *grid).exit_code == 0
    assert "model.name" in cli("grid", "--cont", *grid, "-m", "openai/c").stderr
    assert len(yaml.safe_load(cli("--stats", "grid-a-diff").stdout)) == 2
    assert cli("--diffs", "grid-a-whole", "grid-b-whole").exit_code == 0


def test_ctrl_c_abandons_calls_and_tests_and_scores_neither(cli, start, tiny_set, results, benchmark_dir):
    tiny_set(*"abcdef")
    sleeper = answering('__import__("time").sleep(999)')
    with LoopbackModel(lambda request: sleeper if len(server.requests) == 1 else Drip()) as server:
        process = start("run", *local(server))
        wait_until(lambda: len(server.requests) == 2, process)
        time.sleep(1)
        os.killpg(process.pid, signal.SIGINT)
        stdout, stderr = process.communicate(timeout=60)
        assert (process.returncode, stdout, results("run"), len(server.requests)) == (130, "", {}, 2)
        assert "--cont" in stderr
        assert "Traceback" not in stderr


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("--model", "openai/other"), "model.name"),
        (("--edit-format", "diff"), "edit_format"),
        (("--tries", 3), "tries"),
        (("--no-fair",), "all_tests"),
        (("--no-lint",), "lint"),
        (("--temperature", 1), "temperature"),
        (("--test-timeout", 5), "test_timeout"),
        (("--prompts", "mine.py"), "prompts.test_failures"),
        (("--repeat", 2), "repeat"),
    ],
)
def test_a_setting_that_affects_scores_cannot_change(cli, tiny_set, tmp_path, change, named):
    tiny_set("one")
    (tmp_path / "mine.py").write_text('test_failures = "Fix {file_list}."')
    record_of(cli("run", *REFERENCE, "--no-unit-tests"))
    outcome = cli("run", "--cont", *change)
    assert outcome.exit_code == 2
    assert named in outcome.stderr


def test_the_selection_widens_and_the_settings_come_from_the_manifest(cli, tiny_set, results):
    tiny_set(*"abcde")
    with LoopbackModel(lambda request: answering(1)) as server:
        record_of(cli("run", *local(server), "-n", 2, "--tries", 1))
        assert record_of(cli("--cont"))["test_cases"] == 2
        assert record_of(cli("run", "--cont", "-n", 3, "--threads", 2))["test_cases"] == 3
        assert record_of(cli("run", "--cont", "-n", -1))["test_cases"] == 5
    assert Counter(map(asked_about, server.requests)) == dict.fromkeys("abcde", 1)


def test_a_changed_exercise_is_refused(cli, tiny_set):
    (test,) = tiny_set("one").rglob("answer_test.py")
    record_of(cli("run", *REFERENCE, "--no-unit-tests"))
    test.write_text("")
    outcome = cli("run", "--cont")
    assert (outcome.exit_code, "python/one has changed" in outcome.stderr) == (2, True)


def test_a_damaged_result_is_done_again_from_the_stub(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    record_of(cli("run", "--no-aider"))
    (result,) = benchmark_dir.rglob(rundir.RESULTS)
    result.write_text('{"tests_outc')
    result.with_name("answer.py").write_text("def answer():\n    return 42\n")
    assert record_of(cli("run", "--cont"))["pass_num_2"] == 0
    assert "42" not in result.with_name("answer.py").read_text()


def test_a_run_in_use_is_left_alone(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    record_of(cli("run", *REFERENCE, "--no-unit-tests"))
    (run,) = benchmark_dir.glob("*--run")
    with rundir.locked(run):
        for outcome in (cli("run", "--cont"), cli("run", *REFERENCE, "--clean")):
            assert (outcome.exit_code, "in use" in outcome.stderr) == (2, True)
    assert list(benchmark_dir.glob("*--run")) == [run]


@pytest.mark.parametrize("name", ["run", "2024-01-02-03-04-05--run"])
def test_a_used_name_needs_new_cont_or_clean(cli, tiny_set, benchmark_dir, name):
    tiny_set("one")
    command = (name, *REFERENCE, "--no-unit-tests")
    first = record_of(cli(*command))["dirname"]
    assert cli(*command).exit_code == 2
    second = record_of(cli(*command, "--clean"))["dirname"]
    assert len(list(benchmark_dir.glob(f"OLD/*{first}/python/*/*/one/{rundir.RESULTS}"))) == 1
    third = record_of(cli("run", *command[1:], "--new"))["dirname"]
    assert sorted(path.name for path in benchmark_dir.glob("*--run")) == [second, third]
    assert f"{second}, {third}" in cli("run", "--cont").stderr
    assert record_of(cli("--stats"))["dirname"] == third


def test_a_filter_neither_grows_a_sample_nor_sticks(cli, tiny_set):
    tiny_set(*(f"{kind}{number}" for kind in ("odd", "even") for number in range(5)))
    record_of(cli("run", *REFERENCE, "--no-unit-tests", "-n", 3))
    assert [record_of(cli("run", "--cont", "-k", kind))["test_cases"] for kind in ("odd", "even")] == [3, 3]
    assert record_of(cli("run", "--cont", "-n", -1))["test_cases"] == 10


def test_a_copy_of_a_run_is_another_run(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    name = record_of(cli("run", *REFERENCE, "--no-unit-tests"))["dirname"]
    shutil.copytree(benchmark_dir / name, benchmark_dir / f"{name}.bak")
    assert record_of(cli("run", "--cont"))["dirname"] == name
    assert record_of(cli("--stats", "run.bak"))["dirname"] == f"{name}.bak"


def test_a_grid_that_lacks_a_run_says_so(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    cli("grid", *REFERENCE, "--no-unit-tests", "--repeat", 2)
    shutil.rmtree(next(benchmark_dir.glob("*-r2")))
    assert "only 1 of the grid's 2 runs" in cli("grid", "--cont").stderr


def test_the_budget_counts_unfinished_exercises_and_the_hint_goes_on(cli, tiny_set):
    tiny_set(*"abcd")
    together = threading.Barrier(4)

    def respond(request):
        if len(server.requests) <= 4:
            together.wait(60)
        return Answer(answering(1), completion_tokens=1)

    with LoopbackModel(respond) as server:
        price = ("--input-price", 0, "--output-price", 1_000_000)
        hint = cli("./out/run", *local(server), *price, "--max-cost", 4, "-t", 4).stderr.rpartition("To go on: ")[2]
        kept = cli(*shlex.split(hint)[:2])
        assert (kept.exit_code, "--max-cost 4." in kept.stderr, len(server.requests)) == (1, True, 4)
        assert record_of(cli(*shlex.split(hint)))["total_cost"] == 8


def test_a_replay_keeps_its_source_and_its_models_settings(cli, tiny_set):
    tiny_set("one")
    with LoopbackModel(lambda request: answering(42)) as server:
        record_of(cli("run", *local(server), "--no-unit-tests"))
    assert "--clean would move" in cli("run", "--clean", "--replay", "run").stderr
    assert "model.reasoning_effort" in cli("again", "--replay", "run", "--reasoning-effort", "high").stderr


def test_cont_may_start_the_demo_with_its_usual_defaults(cli):
    for _ in range(2):
        assert list(record_of(cli("run", "--demo", "--cont", "--no-unit-tests"))["languages"]) == ["python"]


def test_a_continued_run_keeps_its_threads_until_they_are_given_again(cli, tiny_set):
    tiny_set(*"abcdef")
    together = threading.Barrier(2)

    def respond(request):
        together.wait(60)
        return answering(42)

    with LoopbackModel(respond) as server:
        record_of(cli("run", *local(server), "--no-unit-tests", "-n", 2, "-t", 2))
        record_of(cli("run", "--cont", "-n", 4))
        server.respond, server.most_at_once = lambda request: server.closed.wait(0.3) or answering(42), 0
        record_of(cli("run", "--cont", "-n", 6, "-t", 1))
    assert (len(server.requests), server.most_at_once) == (6, 1)


def test_of_two_starts_of_one_run_the_second_is_told_that_it_is_in_use(cli, tiny_set, benchmark_dir, monkeypatch):
    tiny_set("one")
    command, get_ready = ("run", "--cont", *REFERENCE, "--no-unit-tests"), work.get_ready

    def while_another_starts(*args, **named):
        monkeypatch.setattr(work, "get_ready", get_ready)
        time.sleep(pause)
        benchmark.run_benchmark(benchmark.Options(names=["run"], cont=True, model=["reference"], no_unit_tests=True))
        return get_ready(*args, **named)

    for pause in (0, 1.1):  # noqa: B007 - within the second that a run's name holds, and after it
        monkeypatch.setattr(work, "get_ready", while_another_starts)
        outcome = cli(*command)
        (run,) = benchmark_dir.glob("*run*")
        assert (outcome.exit_code, "in use" in outcome.stderr) == (2, True)
        assert rundir.load_run(run).is_finished("python/one")
        shutil.rmtree(run)
