"""The loop, through the command line, litellm and a loopback server."""

import json
import multiprocessing
import os
import shutil
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import pytest

import benchmark
from loopback import Answer, LoopbackModel, Refusal, in_turn, text_of
from polyglot_harness.control import Control
from polyglot_harness.exercises.exercise_set import open_set
from polyglot_harness.judging.judge import Judge
from polyglot_harness.runs.planning import Assignment
from polyglot_harness.sandbox import detect
from polyglot_harness.settings import Chat, ModelSettings, Settings
from polyglot_harness.solving.templates import load_prompts
from support import answering, asked_about, local, record_of

UNCLOSED = "answer.py\n```python\ndef answer():\n"
ORIGINAL_KEYS = """testdir testcase model edit_format tests_outcomes cost duration test_timeouts commit_hash
num_error_outputs num_user_asks num_exhausted_context_windows num_malformed_responses syntax_errors indentation_errors
lazy_comments reasoning_effort prompt_tokens completion_tokens thinking_tokens chat_hashes"""


def scripted(**replies):
    scripts = {name: in_turn(*script) for name, script in replies.items()}
    return LoopbackModel(lambda request: scripts[asked_about(request)](request))


def test_passes_failures_and_a_mended_edit_give_the_right_results_and_record(cli, tiny_set, results):
    tiny_set("first", "second", "never", "mended")
    model = scripted(
        first=[answering(42)],
        second=[answering(41), answering(42)],
        never=[answering(1), answering(2)],
        mended=[UNCLOSED, answering(42)],
    )
    with model as server:
        record = record_of(cli("run", *local(server), "-t", 4, "--input-price", 1, "--output-price", 10))

    saved = results("run")
    outcomes = {name: result["tests_outcomes"] for name, result in saved.items()}
    assert outcomes == {"first": [True], "second": [False, True], "never": [False, False], "mended": [True]}
    assert Counter(map(asked_about, server.requests)) == {"first": 1, "second": 2, "never": 2, "mended": 2}
    assert set(ORIGINAL_KEYS.split()) <= set(saved["first"])
    assert "exception" not in saved["first"]
    tries = [(one["failure"], one["tests_passed"], one["tests_failed"]) for one in saved["second"]["tries"]]
    assert tries == [("tests_failed", 0, 1), (None, 1, 0)]
    assert (record["pass_rate_1"], record["pass_rate_2"], record["percent_cases_well_formed"]) == (50, 75, 75)
    assert (record["prompt_tokens"], record["completion_tokens"]) == (server.prompt_tokens, server.completion_tokens)
    assert record["total_cost"] == round((server.prompt_tokens + 10 * server.completion_tokens) / 1e6, 4)
    assert record == record_of(cli("--stats", "run"))


def test_the_model_reads_the_failure_but_no_path_and_no_answer(cli, tiny_set, benchmark_dir):
    tiny_set("one")
    with LoopbackModel(in_turn(answering(41), answering(42))) as server:
        cli("run", *local(server))
    first, second = map(text_of, server.requests)
    assert "test_answer" not in first
    assert "assert 41 == 42" in second
    assert "/exercise/" not in second
    (folder,) = benchmark_dir.glob("*--run/python/exercises/practice/one")
    assert "return 42" in (folder / "answer.py").read_text()
    assert not (folder / ".meta").exists()
    history = (folder / ".aider.chat.history.md").read_text()
    assert history.index("# Try 1") < history.index("assert 41 == 42") < history.index("# Try 2")


def test_each_way_to_fail_is_named(cli, tiny_set, results):
    tiny_set("silent", "garbled", "broken", "cut", "endless")
    model = scripted(
        silent=["I would rather not."],
        garbled=[UNCLOSED],
        broken=[answering("(")],
        cut=[Answer(answering(42), finish="length")],
        endless=[answering('__import__("time").sleep(999)')],
    )
    with model as server:
        record = record_of(cli("run", *local(server), "-t", 5, "--tries", 1, "--no-lint", "--test-timeout", 8))
    assert {name: result["tries"][0]["failure"] for name, result in results("run").items()} == {
        "silent": "no_edit",
        "garbled": "malformed",
        "broken": "did_not_compile",
        "cut": "context_exhausted",
        "endless": "timed_out",
    }
    assert (record["syntax_errors"], record["test_timeouts"], record["exhausted_context_windows"]) == (1, 1, 1)


def test_an_errored_exercise_keeps_its_cost_and_only_it_is_done_again(cli, tiny_set, results):
    tiny_set("fine", "refused")
    with scripted(fine=[answering(42)], refused=[answering(1), Refusal(400), answering(42)]) as server:
        outcome = cli("run", *local(server))
        assert outcome.exit_code == 1
        assert "errored_cases: 1" in outcome.stdout
        assert "pass_rate_2: 100.0" in outcome.stdout
        assert results("run")["refused"]["prompt_tokens"] > 0
        assert record_of(cli("run", "--cont"))["pass_rate_2"] == 100
    assert Counter(map(asked_about, server.requests)) == {"fine": 1, "refused": 3}


def test_what_errored_for_a_cause_that_may_pass_is_tried_once_more(tiny_set):
    tiny_set("hiccup", "hopeless")
    starts = Counter()

    class Solver:
        def __init__(self, job):
            self.name = job.exercise.name

        def solve(self, message, files):
            starts[self.name] += 1
            if self.name == "hopeless" or starts[self.name] == 1:
                raise ConnectionError
            return benchmark.Turn({"answer.py": "def answer():\n    return 42\n"})

    (run,) = benchmark.run_benchmark(benchmark.Options(names=["run"]), Solver)
    assert starts == {"hiccup": 2, "hopeless": 2}
    assert (run.results["python/hiccup"].passed, run.results["python/hopeless"].errored) == (True, True)


def test_what_no_verdict_could_tell_anything_about_is_neither_bought_nor_scored(cli, tiny_set):
    practice = tiny_set("fine", "broken", "solved") / "python" / "exercises" / "practice"
    (practice / "broken/.meta/example.py").write_text("import a_library_that_is_not_here\n")
    (practice / "solved/answer.py").write_text("def answer():\n    return 42\n")
    with LoopbackModel(in_turn(answering(42))) as server:
        outcome = cli("run", *local(server), "--input-price", 1, "--output-price", 1)
        nothing = cli("nothing", *local(server), "-k", "broken")
        assert list(map(asked_about, server.requests)) == ["fine"]
        published = record_of(cli("published", *local(server), "--no-fair"))
    record = record_of(outcome)
    assert (record["test_cases"], record["pass_rate_1"], record.get("caveats") or []) == (1, 100, [])
    assert "a_library_that_is_not_here" in record["left_out_because"]["python/broken"]
    assert "stub" in record["left_out_because"]["python/solved"]
    assert (published["test_cases"], list(published["left_out"])) == (2, ["python/broken"])
    assert (nothing.exit_code, "a_library_that_is_not_here" in nothing.stderr.splitlines()[-1]) == (2, True)


def test_a_secret_that_is_no_key_does_not_change_the_code_that_is_judged_again(cli, tiny_set, monkeypatch):
    tiny_set("one")
    monkeypatch.setenv("DJANGO_SECRET_KEY", "abcdefghijklmnop")
    with LoopbackModel(in_turn(answering('len("abcdefghijklmnopqrstuvwxyz") + 16'))) as server:
        assert record_of(cli("run", *local(server)))["pass_num_1"] == 1
        monkeypatch.delenv("DJANGO_SECRET_KEY")
        assert record_of(cli("again", "--rejudge", "run"))["pass_num_1"] == 1
        assert json.loads(cli("same", "--against", "run", "--json").stdout)[0]["change"] == 0
    assert len(server.requests) == 1


def test_a_bad_key_stops_the_run_and_scores_nothing(cli, tiny_set, results):
    tiny_set("one", "two", "three")
    with LoopbackModel(in_turn(Refusal(401))) as server:
        outcome = cli("run", *local(server))
    assert (outcome.exit_code, outcome.stdout, results("run"), len(server.requests)) == (1, "", {}, 1)


def test_unchanged_files_are_judged_once(cli, tiny_set, results, monkeypatch):
    tiny_set("one")
    judged, judge = [], Judge.judge
    monkeypatch.setattr(Judge, "why_left_out", lambda *args: None)
    monkeypatch.setattr(Judge, "judge", lambda *args: judged.append(args) or judge(*args))
    record_of(cli("run", "--no-aider", "--tries", 3))
    assert results("run")["one"]["tests_outcomes"] == [False] * 3
    assert len(judged) == 1


def test_without_unit_tests_the_model_is_asked_once(cli, tiny_set, results):
    tiny_set("one")
    with LoopbackModel(in_turn(answering(42))) as server:
        record_of(cli("run", *local(server), "--no-unit-tests"))
    assert (len(server.requests), results("run")["one"]["tests_outcomes"]) == (1, [])


def test_a_run_leaves_the_set_alone_and_saves_no_key(cli, tiny_set, benchmark_dir, monkeypatch):
    key = "sk-a-dummy-key-0123456789"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    files = tiny_set("one").rglob
    before = {path: path.stat().st_mtime_ns for path in files("*")}
    with LoopbackModel(in_turn(answering('str(__import__("os").environ)'), Refusal(400, f"Bad: {key}"))) as server:
        outcome = cli("run", *local(server))
    assert before == {path: path.stat().st_mtime_ns for path in files("*")}
    written = [path.read_text() for path in benchmark_dir.rglob("*") if path.is_file()]
    assert len(server.requests) == 2
    assert key not in "".join([*written, outcome.stdout, outcome.stderr, json.dumps(server.requests)])


def test_a_worse_prompt_fails_the_gate_which_names_it(cli, tiny_set, tmp_path):
    names = [f"task{number}" for number in range(7)]
    tiny_set(*names)
    worse = tmp_path / "worse.py"
    worse.write_text('instructions_addendum = "Hurry up with {file_list}."\n')

    def respond(request):
        return answering(0 if "Hurry" in text_of(request) and asked_about(request) != "task0" else 42)

    with LoopbackModel(respond) as server:
        cli("before", *local(server), "-t", 4)
        cli("after", *local(server), "-t", 4, "--prompts", worse)
    gate = cli("--diffs", "before", "after", "--fail-on-regression")
    assert gate.exit_code == 3
    assert "instructions_addendum" in gate.stdout
    assert [name for name in names if f"python/{name}" in gate.stdout] == names[1:]


def test_threads_bound_the_calls(cli, tiny_set):
    tiny_set(*"abcdefgh")
    with LoopbackModel(lambda request: server.closed.wait(0.3) or answering(42)) as server:
        record_of(cli("run", *local(server), "--threads", 3, "--no-unit-tests"))
    assert 1 < server.most_at_once <= 3


def run_on_a_node(*args):
    return benchmark.run_exercise(Assignment(*args), Control(), detect([]))


def test_an_exercise_can_be_done_in_another_process(tiny_set, tmp_path):
    """As under Ray: the function, its arguments and its result all travel as pickles."""
    exercise = open_set(str(tiny_set("one"))).read("python/one")
    settings = Settings(solver=Chat(ModelSettings(name="reference")), prompts=load_prompts(benchmark.PROMPTS, None))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(run_on_a_node, exercise, settings, tmp_path / "run").result()
    assert (result.id, result.tests_outcomes) == ("python/one", (True,))


def test_an_editor_with_a_bare_name_uses_the_same_server(cli, tiny_set):
    tiny_set("one")
    architect = ("-m", "gpt-4o", "-e", "architect", "--editor-edit-format", "editor-whole")
    with LoopbackModel(in_turn("Return 42.", answering(42))) as server:
        record = record_of(cli("run", *architect, "--editor-model", "gpt-4o-mini", "--api-base", server.url))
    assert [request["model"] for request in server.requests] == ["gpt-4o", "gpt-4o-mini"]
    assert (record["pass_num_1"], record["editor_model"]) == (1, "gpt-4o-mini")


def test_an_errors_wording_does_not_make_it_a_failure(cli, tiny_set):
    tiny_set("one")
    outcome = cli("run", "--agent", "echo session has no recorded messages; exit 1; : {files}")
    assert (outcome.exit_code, "errored_cases: 1" in outcome.stdout, "pass_rate_1: 0" in outcome.stdout) == (
        1,
        True,
        False,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such a name")
def test_a_run_in_a_folder_whose_name_is_not_utf_8_can_be_read_again(cli, tiny_set, tmp_path, monkeypatch):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    shutil.copytree(tiny_set("one"), folder / "set")
    monkeypatch.setenv("AIDER_BENCHMARK_DIR", str(folder / "runs"))
    record = record_of(cli("run", "-m", "reference", "--exercises-dir", folder / "set", "--no-unit-tests"))
    assert (record["test_cases"], record["finished"]) == (1, True)
