"""A run that any release wrote still opens whole. Never regenerate these: add one for each new format version."""

import json
import shutil

import pytest

import prompts
from loopback import LoopbackModel, in_turn, text_of
from polyglot_harness.records import FORMAT_VERSION
from polyglot_harness.runs.rundir import load_run
from support import ROOT, answering, make_set, record_of


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, benchmark_dir):
    """Three exercises of `make_set`: one passes on try 2, one fails, and one is errored after a saved reply."""
    shutil.copytree(ROOT / "tests" / "data" / f"format-{request.param}", benchmark_dir)
    make_set(benchmark_dir / "polyglot-benchmark", ["second", "never", "errored"])
    (path,) = benchmark_dir.glob("*--stored")
    return path


def test_its_record_is_unchanged(cli, stored):
    record = record_of(cli("--stats", "stored"))
    assert (record["test_cases"], record["pass_num_1"], record["pass_num_2"]) == (2, 0, 1)
    assert (record["prompt_tokens"], record["completion_tokens"], record["total_cost"]) == (5000, 500, 0.01)
    assert record["failure_reasons"] == {"tests_failed": 1}
    assert (record["errored_cases"], record["finished"]) == (1, False)


def test_no_key_of_a_result_is_dropped(stored):
    run = load_run(stored)
    for exercise_id in run.selection:
        saved = json.loads((run.folder(exercise_id) / ".aider.results.json").read_text())
        loaded = json.loads(json.dumps(run.results[exercise_id].to_json()))
        for old, new in [*zip(saved.pop("tries"), loaded["tries"], strict=True), (saved, loaded)]:
            assert old.items() <= new.items()


def test_it_replays_and_reports(cli, stored, tmp_path):
    assert record_of(cli("again", "--replay", "stored"))["pass_num_2"] == 1
    assert cli("--report", "page.html", "stored").exit_code == 0
    assert "assert 41 == 42" in (tmp_path / "page.html").read_text()


def test_it_continues_without_paying_for_its_saved_reply(cli, stored):
    with LoopbackModel(lambda request: answering(42)) as server:
        assert record_of(cli("stored", "--cont", "--api-base", server.url))["pass_num_2"] == 2
    assert len(server.requests) == 1


def test_a_newer_format_is_refused(cli, stored):
    (stored / "manifest.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    outcome = cli("--stats", "stored")
    assert (outcome.exit_code, "Upgrade" in outcome.stderr) == (2, True)


def test_a_template_that_is_newer_than_the_run_has_its_default(cli, stored):
    manifest = json.loads((stored / "manifest.json").read_text())
    del manifest["settings"]["prompts"]["edits_failed"]
    (stored / "manifest.json").write_text(json.dumps(manifest))
    with LoopbackModel(in_turn("answer.py\n```python\nunclosed", answering(42))) as server:
        assert record_of(cli("stored", "--cont", "--api-base", server.url))["pass_num_2"] == 2
    assert prompts.edits_failed.partition("{")[0].strip() in text_of(server.requests[1])


def test_it_is_a_baseline_whose_replies_are_reused(cli, stored):
    outcome = cli("change", "--against", "stored", "--json", "-k", "second,never")
    assert (json.loads(outcome.stdout)[0]["pairs"], "Nothing was bought" in outcome.stderr) == (2, True)
    assert cli("--diffs", "stored", "change").exit_code == 0


def test_an_early_run_by_aiders_harness_is_read_as_python(cli, benchmark_dir):
    run = benchmark_dir / "2024-05-01-10-00-00--early"
    for name, outcomes in (("leap", [True]), ("bob", [False, False]), ("unfinished", None)):
        (run / name / ".docs").mkdir(parents=True)
        result = {"testcase": name, "model": "gpt-4", "edit_format": "diff", "tests_outcomes": outcomes, "cost": 0.5}
        if outcomes:
            (run / name / ".aider.results.json").write_text(json.dumps(result))
    record = record_of(cli("--stats", "early"))
    assert (record["languages"]["python"]["pass_rate_2"], record["total_tests"], record["total_cost"]) == (50, 3, 1)
    assert (record["prompt_tokens"], record["completion_tokens"]) == (None, None)
    assert load_run(run).folder("python/leap") == run / "leap"


def test_it_is_judged_again_if_its_format_stored_the_tries(cli, stored):
    outcome = cli("again", "--rejudge", "stored")
    if load_run(stored).manifest.format_version == 1:
        assert (outcome.exit_code, "try --replay" in outcome.stderr) == (2, True)
    else:
        assert (record_of(outcome)["test_cases"], record_of(outcome)["pass_num_2"]) == (2, 1)
