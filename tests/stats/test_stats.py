import json
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from made_runs import DATE, ORIGINAL_A, ORIGINAL_B, USAGE, make_repeats, make_run, result_for, settings_for
from polyglot_harness.records import Failure, Try
from polyglot_harness.runs import rundir
from polyglot_harness.settings import Agent, Chat, JudgeSettings, ModelSettings, NoSolver, Settings
from polyglot_harness.stats.outcomes import why_failed
from polyglot_harness.stats.record import record
from polyglot_harness.stats.scores import records
from polyglot_harness.views.summary import show_stats
from support import ROOT


@pytest.mark.parametrize("run_dir", [ORIGINAL_A, ORIGINAL_B])
def test_the_originals_runs_give_the_originals_figures_in_order(cli, run_dir):
    printed = run_dir.with_name(f"{run_dir.name}.stats.txt").read_text()
    [expected] = yaml.safe_load(printed.split("\n", 1)[1].partition("costs:")[0])
    shown = cli("--stats", run_dir)
    [row] = yaml.safe_load(shown.stdout)
    # The original counts its crashed exercise as one of 8 that failed, was well formed and took no time.
    assert (row["errored_cases"], expected["test_cases"]) == (1, 8)
    expected |= {f"pass_rate_{n}": round(100 * expected[f"pass_num_{n}"] / 7, 1) for n in (1, 2)}
    expected["percent_cases_well_formed"] = round(100 - 100 * expected["num_with_malformed_responses"] / 7, 1)
    expected["seconds_per_case"] = pytest.approx(expected["seconds_per_case"] * 8 / 7, abs=0.11)
    assert list(row.items())[: len(expected)] == list((expected | {"test_cases": 7, "versions": None}).items())
    assert shown.exit_code == 0
    assert "not finished: its rates cover 7 of 8 exercises, since 1 errored" in shown.stderr


def test_json_and_yaml_hold_the_same_records(cli):
    as_yaml = yaml.safe_load(cli("--stats", ORIGINAL_A, ORIGINAL_B).stdout)
    as_json = json.loads(cli("--stats", ORIGINAL_A, ORIGINAL_B, "--json").stdout)
    assert len(as_json) == 2
    assert as_json == [row | {"date": "2026-12-25"} for row in as_yaml]


def test_languages_narrow_every_figure_and_the_total(cli, benchmark_dir):
    outcomes = {"go/a": "P", "go/b": "FF", "python/a": "FP"}
    make_run(benchmark_dir, "run", outcomes, set_sizes={"go": 10, "python": 30})
    shown = cli("--stats", "run", "--stats-languages", "Go")
    [row] = yaml.safe_load(shown.stdout)
    assert (row["test_cases"], row["total_tests"], row["pass_rate_2"], row["total_cost"]) == (2, 10, 50.0, 0.02)
    assert list(row["languages"]) == ["go"]
    assert "$0.10 projected" in shown.stderr
    refused = cli("--stats", "run", "--stats-languages", "pyhton")
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "go, python" in refused.stderr


@pytest.mark.parametrize("selection", [("-k", "go/a"), ("-n", 1)])
def test_a_selection_is_not_ignored_in_silence(cli, benchmark_dir, selection):
    make_run(benchmark_dir, "run", {"go/a": "P", "go/b": "FF"})
    shown = cli("--stats", "run", *selection)
    assert yaml.safe_load(shown.stdout)[0]["test_cases"] == 2
    assert "do not narrow a report" in shown.stderr


def test_there_is_one_rate_for_each_requested_try(tmp_path):
    row = record(make_run(tmp_path, "run", ["P", "P"], settings_for(tries=3)))
    assert [row[f"pass_rate_{n}"] for n in (1, 2, 3)] == [100.0] * 3


def test_the_originals_run_has_two_rates_when_all_pass_at_once(tmp_path):
    run = make_run(tmp_path, "run", ["P", "P"])
    (run.path / rundir.MANIFEST).unlink()
    assert record(rundir.load_run(run.path))["pass_rate_2"] == 100.0


def test_an_errored_exercise_is_in_no_rate_but_keeps_its_cost(tmp_path):
    outcomes = {
        "go/free": result_for("go/free", "P", tries=(Try(passed=True, edited=False),)),
        "go/fixed": "FP",
        "go/slow": result_for("go/slow", "FF", failure=Failure.TIMED_OUT),
        "go/broken": result_for("go/broken", "E", usage=replace(USAGE, provider_errors=7)),
    }
    row = record(make_run(tmp_path, "run", outcomes))
    assert (row["pass_rate_1"], row["pass_rate_2"], row["pass_interval_2"]) == (33.3, 66.7, [20.8, 93.9])
    assert row["failure_reasons"] == {"timed_out": 1}
    assert (row["test_cases"], row["languages"]["go"]["test_cases"], row["finished"]) == (3, 3, False)
    assert (row["errored_cases"], row["passes_without_edit"], row["provider_errors"]) == (1, 1, 7)
    assert (row["total_cost"], row["model_seconds"], row["tokens_per_second"]) == (0.04, 16.0, 50.0)


def test_three_passes_and_an_error_are_100_percent_and_unfinished(cli, benchmark_dir):
    make_repeats(benchmark_dir, "run", [["P", "P", "P", "E"], ["P", "P", "P", "FF"]])
    row, _ = yaml.safe_load(cli("--stats", "run-r1", "run-r2").stdout)
    assert (row["pass_rate_2"], row["test_cases"], row["repeats"]["mean_pass_rate_2"]) == (100, 3, 100)
    assert row["caveats"] == [
        "The run is not finished: its rates cover 3 of 4 exercises, since 1 errored. --cont finishes it."
    ]


def test_a_repeat_that_stopped_midway_does_not_shrink_the_others(tmp_path):
    runs = make_repeats(tmp_path, "run", [["P", "FF"], ["P", "FF"], ["P", None]])
    assert [records(runs)[0]["repeats"][key] for key in ("runs", "test_cases", "mean_pass_rate_2")] == [2, 2, 50]


def test_left_out_exercises_are_named_with_their_cause_and_bring_no_warning(cli, benchmark_dir):
    left_out, settings = (
        {"go/b": "its stub already passes"},
        settings_for(fair=True, judge=JudgeSettings(all_tests=True)),
    )
    make_run(
        benchmark_dir, "run", {"go/a": "P", "go/b": None}, settings, left_out=left_out, set_sizes={"go": 2, "c": 9}
    )
    shown = cli("--stats", "run")
    [row] = yaml.safe_load(shown.stdout)
    assert (row["left_out"], row["left_out_because"], row["finished"], row["fair"]) == (["go/b"], left_out, True, True)
    assert "caveats" not in row
    assert "Warning" not in shown.stderr


@pytest.mark.parametrize(
    "language, last, symptoms, stored, words",
    [
        ("python", {"failure": Failure.DID_NOT_COMPILE}, {}, "did_not_compile", "failed on import"),
        ("go", {"failure": Failure.DID_NOT_COMPILE}, {}, "did_not_compile", "did not compile or load"),
        ("go", {"failure": Failure.CONTEXT_EXHAUSTED}, {"cut": 1}, "context_exhausted", "cut at the token limit"),
        ("go", {"failure": Failure.CONTEXT_EXHAUSTED}, {"overflow": 1}, "context_exhausted", "context overflowed"),
        ("go", {"failure": Failure.TESTS_FAILED, "edited": False}, {}, "tests_failed", "no edit on the retry"),
        ("go", {"failure": Failure.MALFORMED, "edited": False}, {}, "malformed", "malformed"),
    ],
)
def test_people_read_what_happened_and_stored_values_stay(tmp_path, language, last, symptoms, stored, words):
    tries = (Try(passed=False, failure=Failure.TESTS_FAILED), Try(passed=False, **last))
    result = result_for(f"{language}/a", "FF", tries=tries, details={"symptoms": {"replies": 2, **symptoms}})
    assert record(make_run(tmp_path, "run", {result.id: result}))["failure_reasons"] == {stored: 1}
    assert why_failed(result, 2) == words


def test_an_ordinary_finished_run_has_no_caveat(tmp_path):
    assert "caveats" not in record(make_run(tmp_path, "run", ["P", "FF"]))


@pytest.mark.parametrize(
    "settings, key, value, words",
    [
        (settings_for("reference"), "self_check", True, "self-check"),
        (settings_for(lint=False), "lint", False, "Lint"),
        (settings_for(agent=Agent("codex", gateway=True)), "agent", "codex", "agent"),
        (settings_for(replay="/runs/old"), "replay", "/runs/old", "replayed"),
        (settings_for(solver=NoSolver()), "model", "none", "stubs"),
        (settings_for(fair=False, judge=JudgeSettings(all_tests=True)), "all_tests", True, "--all-tests"),
        (settings_for(judge=JudgeSettings(test_commands={"go": "x"})), "test_commands", {"go": "x"}, "for go"),
    ],
)
def test_the_record_says_what_makes_it_not_comparable(tmp_path, settings, key, value, words):
    row = record(make_run(tmp_path, "run", ["P"], settings))
    assert row[key] == value
    [caveat] = row["caveats"]
    assert words in caveat


def test_what_the_results_say_of_themselves_reaches_the_record(tmp_path, capsys):
    usage = replace(USAGE, unpriced_calls=2, replay_mismatches=3)
    result = result_for("go/a", "", usage=usage, details={"agent_version": "0.86.2"})
    show_stats([make_run(tmp_path, "run", {"go/a": result})])
    out, err = capsys.readouterr()
    [row] = yaml.safe_load(out)
    assert (row["price_known"], row["agent_version"], row["replay_mismatches"]) == (False, "0.86.2", 3)
    assert "tests were not run" in err
    assert "Cost: unknown" in err


@pytest.mark.parametrize("damaged", ['{"tests_outc', '{"tests_outcomes": [true], "cost": NaN}'])
def test_unfinished_and_damaged_results_are_named_and_not_counted(tmp_path, damaged):
    run = make_run(tmp_path, "run", ["P", "FF", None])
    (run.folder("python/e001") / rundir.RESULTS).write_text(damaged)
    row = record(rundir.load_run(run.path))
    assert (row["test_cases"], row["pass_rate_2"]) == (1, 100.0)
    assert "python/e001" in row["caveats"][0]
    assert "1 of 3" in row["caveats"][1]


def test_a_run_with_no_result_has_no_rate(tmp_path, capsys):
    show_stats([make_run(tmp_path, "run", [None])])
    [row] = yaml.safe_load(capsys.readouterr().out)
    assert (row["model"], row["test_cases"], row["pass_rate_2"]) == ("openai/m", 0, None)


def test_an_agent_without_a_model_has_no_edit_format(tmp_path):
    row = record(make_run(tmp_path, "run", [None], Settings(solver=Agent("my-agent {files}"))))
    assert (row["model"], row["edit_format"]) == ("agent", None)


@pytest.mark.parametrize("commit_hash", ["0123456", "0123489", "1234e56"])
def test_names_and_hashes_stay_text(tmp_path, capsys, commit_hash):
    model = "a: b # \x1b[2J\n- c\u202e"
    result = result_for("go/a", "P", settings_for(model), commit_hash=commit_hash)
    show_stats([make_run(tmp_path, "\x1b[2J", {"go/a": result})] * 2)
    out, err = capsys.readouterr()
    assert yaml.safe_load(out)[0]["model"] == model
    assert f"commit_hash: '{commit_hash}'" in out
    assert (out + err).replace("\n", "").isprintable()


def test_repeats_add_their_mean_and_pass_at_k(cli, benchmark_dir):
    make_repeats(benchmark_dir, "grid", [["P", "FP", "FF", "FF"], ["P", "FF", "FF", "FF"], ["P", "FF", "P", "FF"]])
    make_run(benchmark_dir, "grid-other", ["P"] * 4, experiment=f"{DATE}--grid", cell="other")
    rows = yaml.safe_load(cli("--stats", "grid").stdout)
    assert [row["dirname"] for row in rows if "repeats" not in row] == [f"{DATE}--grid-other"]
    summary, *others = [row["repeats"] for row in rows if "repeats" in row]
    assert others == [summary] * 2
    assert (summary["runs"], summary["mean_pass_rate_1"], summary["mean_pass_rate_2"]) == (3, 33.3, 41.7)
    assert [summary[f"pass_at_{k}"] for k in (1, 2, 3)] == [41.7, 58.3, 75.0]


def test_a_copy_of_a_run_is_not_a_repeat(tmp_path):
    runs = [make_run(tmp_path, name, ["P"], experiment="same") for name in ("run", "copy")]
    assert not any("repeats" in row for row in records([*runs, runs[0]]))


def test_by_exercise_counts_only_verdicts(cli):
    data = json.loads(cli("--stats", ORIGINAL_A, ORIGINAL_B, "--by-exercise", "--json").stdout)
    outcomes = {row["exercise"]: row["outcomes"] for row in data["exercises"]}
    assert (outcomes["go/bowling"], outcomes["python/bowling"]) == (["failed", 2], [1, "failed"])
    assert outcomes["python/pov"] == ["errored", "errored"]
    assert (data["solved_by_none"], data["solved_by_all"]) == (["python/zipper"], [])
    shown = cli("--stats", ORIGINAL_B, "--by-exercise").stdout
    assert "Solved by all (2): go/bowling, go/say" in shown


def test_stats_and_diffs_import_nothing_heavy():
    code = "import sys; from polyglot_harness.views import diffs, summary; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert not {"git", "jinja2", "litellm", "matplotlib", "numpy", "rich", "scipy"} & set(modules.split())


def test_a_toolchain_that_changed_before_cont_is_a_caveat(tmp_path):
    run = make_run(tmp_path, "run", ["P"], toolchains={"go": "go1.21", "python": "3.11.2; 3.12.1"})
    assert record(run)["caveats"] == ["The python toolchain changed during the run: 3.11.2, then 3.12.1."]


@pytest.mark.parametrize(
    "change, said",
    [
        ({"temperature": 0.7}, {"temperature": 0.7}),
        ({"temperature": None}, {"temperature": None}),
        ({"max_tokens": 8000}, {"max_tokens": 8000}),
        ({"num_ctx": 4096}, {"model_settings": {"num_ctx": 4096}}),
        ({"extra_params": {"top_p": 0.9}}, {"model_settings": {"extra_params": {"top_p": 0.9}}}),
    ],
)
def test_runs_that_were_asked_differently_print_different_records(tmp_path, change, said):
    usual = record(make_run(tmp_path / "a", "run", ["P"]))
    other = record(
        make_run(tmp_path / "b", "run", ["P"], Settings(solver=Chat(ModelSettings(name="openai/m", **change))))
    )
    assert usual["temperature"] == 0
    assert other == usual | said


def test_each_language_takes_one_line(tmp_path, capsys):
    show_stats([make_run(tmp_path, "run", {"go/a": "FP"})])
    assert "    go: {test_cases: 1, pass_rate_1: 0.0, pass_rate_2: 100.0}\n" in capsys.readouterr().out


def test_tokens_that_aiders_harness_never_recorded_are_null(cli, tmp_path):
    folder = tmp_path / "2024-06-20-10-00-00--early" / "bob"
    folder.mkdir(parents=True)
    (folder / rundir.RESULTS).write_text(json.dumps({"model": "gpt-4o", "tests_outcomes": [True], "cost": 0.02}))
    [row] = yaml.safe_load(cli("--stats", folder.parent).stdout)
    assert (row["prompt_tokens"], row["completion_tokens"], row["total_cost"]) == (None, None, 0.02)


def test_tries_that_were_judged_again_are_counted(tmp_path):
    result = result_for("go/a", "FP", tries=(Try(passed=False, rejudged=True), Try(passed=True, rejudged=True)))
    assert record(make_run(tmp_path, "busy", {"go/a": result, "go/b": "P"}))["rejudged_tries"] == 2
    assert "rejudged_tries" not in record(make_run(tmp_path, "calm", ["P"]))


def test_an_agent_without_the_gateway_is_said_to_have_had_the_network(tmp_path):
    not_alone, network = record(make_run(tmp_path, "run", ["P"], settings_for(agent="aider")))["caveats"]
    assert "not the model's alone" in not_alone
    assert "had the network" in network
