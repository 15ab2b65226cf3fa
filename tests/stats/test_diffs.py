import json
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from made_runs import ORIGINAL_A, ORIGINAL_B, USAGE, make_repeats, make_run, result_for, settings_for
from polyglot_harness.records import Failure, Try
from polyglot_harness.runs import rundir
from polyglot_harness.stats.compare import BothSides, compare
from polyglot_harness.views.diffs import show_diffs


def make_pair(root, lost, gained, same=20):
    baseline = make_run(root, "old", ["P"] * lost + ["FF"] * gained + ["FP"] * same)
    return baseline, make_run(root, "new", ["FF"] * lost + ["P"] * gained + ["FP"] * same)


@pytest.mark.parametrize(
    "lost, gained, same, status, words",
    [
        (12, 2, 20, 3, "worse: its pass rate changed by -29.4 points (95% interval -"),
        (12, 2, 20, 3, "p = 0.0129, over 34 exercises)"),
        (20, 0, 20, 3, "p < 0.0001"),
        (2, 12, 20, 0, "better: its pass rate changed by +29.4 points"),
        (3, 3, 90, 0, "which rules out a drop of 10."),
        (5, 7, 22, 4, "undecided: its pass rate changed by +5.9 points"),
        (8, 5, 20, 4, "which does not yet rule out a drop of 10."),
        (10, 3, 21, 4, "which looks like a large drop but may still be chance."),
        (0, 0, 20, 0, "identical: every request, reply and verdict is the same, over 20 exercises."),
    ],
)
def test_the_gate(cli, benchmark_dir, lost, gained, same, status, words):
    make_pair(benchmark_dir, lost, gained, same)
    shown = cli("--diffs", "old", "new", "--fail-on-regression")
    sentence = shown.stdout.splitlines()[-1]
    assert sentence.startswith("Against old, new is ")
    assert words in sentence
    assert shown.exit_code == status
    assert cli("--diffs", "old", "new").exit_code == 0


def test_the_same_outcomes_from_other_replies_are_not_identical_and_too_few_to_clear(cli, benchmark_dir):
    for name in ("old", "new"):
        usage = replace(USAGE, chat_hashes=(("request", name),))
        make_run(benchmark_dir, name, {f"go/e{n}": result_for(f"go/e{n}", "P", usage=usage) for n in range(30)})
    assert cli("--diffs", "old", "new", "--fail-on-regression").exit_code == 4
    assert cli("--diffs", "old", "new", "--fail-on-regression", "--margin", 15).exit_code == 0


@pytest.mark.parametrize(
    "baseline, candidate, status",
    [
        (["P"] * 5, ["FF"] * 5, 4),
        (["P"] * 6, ["FF"] * 6, 3),
        (["FF"] * 5, ["P"] * 5, 4),
        (["P"] * 20, ["E"] * 20, 4),
        (["P"] * 20, [""] * 20, 4),
        (["P"] * 100, ["P"] * 94 + [None] * 6, 4),
        (["P"] * 100, ["P"] * 94 + ["E"] * 6, 4),
        (["P"] * 100, ["P"] * 99 + ["E"], 0),
        (["P"] * 94 + ["FF"] * 6, ["P"] * 94 + ["E"] * 6, 0),
        (["P"] * 6 + ["E"] * 24, ["P"] * 4 + ["FF"] * 26, 4),
        (["FF"] * 8 + ["P"] * 12, ["P"] * 8 + ["E"] * 12, 4),
        (["P"] * 20, ["FF"] * 8 + ["E"] * 12, 3),
    ],
)
@pytest.mark.parametrize("style", ["text", "json", "markdown"])
def test_the_gate_never_passes_on_too_few_pairs(tmp_path, baseline, candidate, status, style):
    sides = [[make_run(tmp_path, "old", baseline)], [make_run(tmp_path, "new", candidate)]]
    assert show_diffs(sides, None, style, gate=True) == status


def test_one_worse_candidate_among_several_fails_the_gate(cli, benchmark_dir):
    make_pair(benchmark_dir, 12, 2)
    make_run(benchmark_dir, "tiny", ["FF"])
    shown = cli("--diffs", "old", "tiny", "new", "--fail-on-regression", "--json")
    assert [comparison["conclusion"] for comparison in json.loads(shown.stdout)] == ["too_few_pairs", "worse"]
    assert [comparison["verdict"] for comparison in json.loads(shown.stdout)] == ["undecided", "worse"]
    assert shown.exit_code == 3


def test_runs_by_aiders_harness_pair_by_language_and_name(cli):
    [data] = json.loads(cli("--diffs", ORIGINAL_A, ORIGINAL_B, "--json").stdout)
    lost = {change["exercise"]: change for change in data["lost"]}
    assert list(lost) == ["javascript/binary", "python/bowling", "python/proverb", "python/wordy"]
    assert [change["exercise"] for change in data["gained"]] == ["go/bowling", "go/say"]
    assert lost["python/wordy"]["reason"] == "timed_out"
    assert lost["python/bowling"]["history"] == f"{ORIGINAL_B}/python/exercises/practice/bowling/.aider.chat.history.md"
    assert data["left_out"] == {"python/pov": {"baseline": "errored", "candidate": "errored"}}
    assert (data["pairs"], data["p_value"], data["conclusion"]) == (7, 0.6875, "too_few_pairs")
    assert list(data["settings"]) == ["model", "reasoning_effort"]
    assert data["well_formed"] == pytest.approx({"baseline": 400 / 7, "candidate": 500 / 7})


def test_sides_with_different_tries_are_judged_at_the_fewer(tmp_path):
    tries = (Try(passed=False, failure=Failure.MALFORMED), Try(passed=True))
    later = {f"go/e{n}": result_for(f"go/e{n}", "FP", tries=tries) for n in range(8)}
    once = make_run(tmp_path, "once", dict.fromkeys(later, "F") | {"go/e0": "P"}, settings_for(tries=1))
    comparison = compare(make_run(tmp_path, "twice", later), once)
    assert (comparison.conclusion, comparison.lost, len(comparison.pass_rates)) == ("no_clear_difference", (), 1)
    assert [(change.exercise, change.reason) for change in comparison.gained] == [("go/e0", "malformed")]
    assert comparison.warnings == ("The sides had 2 and 1 tries, so both are judged after 1 try.",)


def test_repeats_pair_with_the_same_repeat(cli, benchmark_dir):
    make_repeats(benchmark_dir, "old", [["P"] * 8] * 2)
    make_repeats(benchmark_dir, "new", [["FF"] * 4 + ["P"] * 3 + ["E"], ["P"] * 4 + ["FF"] * 4])
    [data] = json.loads(cli("--diffs", "old", "new", "--json").stdout)
    assert [change["candidate"] for change in data["lost"]] == [0.5] * 7 + [0.0]
    assert (data["pairs"], data["paired_results"], data["p_value"], data["verdict"]) == (8, 15, 2 / 2**8, "worse")
    assert data["change"] == pytest.approx(-800 / 15)
    assert ["new-r1" in change["history"] for change in data["lost"]] == [True] * 4 + [False] * 4


def test_repeats_that_the_other_side_lacks_add_no_evidence(tmp_path):
    old, new = ["P"] * 4 + ["FF"] * 6, ["FF"] * 10
    single = compare(make_run(tmp_path, "old", old), candidate := make_run(tmp_path, "new", new))
    repeated = compare(make_repeats(tmp_path, "old", [old] * 3), candidate)
    assert (repeated.p_value, *repeated.interval) == pytest.approx((single.p_value, *single.interval))


def test_runs_under_different_rules_are_not_compared_in_silence(cli, benchmark_dir):
    for name, fair in (("published", False), ("fair", True)):
        make_run(benchmark_dir, name, ["P"], settings_for(fair=fair))
    for report in (["--diffs"], ["--stats"], ["--stats", "--markdown"]):
        shown = cli(*report, "published", "fair")
        assert "scores are of different kinds" in shown.stdout + shown.stderr


def test_changed_settings_prompts_and_sets_are_named(tmp_path, capsys):
    old = make_run(tmp_path, "old", {"go/a": "P", "go/b": "P"}, settings_for(prompts={"system": "Edit.\nBe exact."}))
    settings = settings_for(prompts={"system": "Edit.\nBe quick."}, judge=replace(settings_for().judge, test_timeout=9))
    new = make_run(tmp_path, "new", {"go/a": "P"}, settings, selection={"go/a": "another digest"})
    assert compare(old, new).settings == {"judge.test_timeout": BothSides(180, 9)}
    show_diffs([[old], [new]])
    out, err = capsys.readouterr()
    assert "  --- system (baseline)\n" in out
    assert "  -Be exact.\n  +Be quick.\n" in out
    assert "missing in the candidate: go/b" in out
    assert all(words in err for words in ("selections differ", "sets differ", "judged differently"))


def test_cost_and_time_cover_the_pairs_and_an_unknown_price_is_not_zero(tmp_path):
    old = make_run(tmp_path, "old", {"go/a": "P", "go/b": result_for("go/b", "P", usage=replace(USAGE, cost=9))})
    unpriced = result_for("go/a", "P", usage=replace(USAGE, cost=0, unpriced_calls=1, duration=8))
    comparison = compare(old, make_run(tmp_path, "new", {"go/a": unpriced, "go/b": "E"}))
    assert (comparison.cost, comparison.seconds) == (BothSides(0.01, None), BothSides(5, 8))


def test_languages_narrow_the_pairs():
    comparison = compare(rundir.load_run(ORIGINAL_A), rundir.load_run(ORIGINAL_B), {"go"})
    assert (comparison.pairs, comparison.lost, comparison.left_out) == (2, (), {})


def test_markup_and_control_characters_stay_text(tmp_path, capsys):
    hostile = "`x` <img src=x> [a](b) @all \x1b[2J\n````\n<script>"
    old = make_run(tmp_path, "old", {"go/<b>": "P"})
    new = make_run(tmp_path, hostile, {"go/<b>": "FF"}, settings_for(hostile, prompts={"system": hostile}))
    show_diffs([[old], [new]], style="text")
    assert "\x1b" not in capsys.readouterr().out
    show_diffs([[old], [new]], style="markdown")
    markdown = capsys.readouterr().out
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    assert "<table>" in html
    assert "&lt;script&gt;" in html
    assert not any(markup in html for markup in ("<img", "<a ", "<script", "<b>", "\x1b"))


def test_an_undecided_end_says_what_an_answer_would_cost_and_the_command(cli, benchmark_dir):
    old = make_run(benchmark_dir, "old", ["P"] * 17 + ["FF"] * 17)
    marks = ["FF"] * 4 + ["P"] * 16 + ["FF"] * 14
    new = make_run(benchmark_dir, "new", marks, against=rundir.Against(baseline=(old.name,)))
    needs = compare(old, new).to_decide
    assert (100 < needs.pairs < 300, needs.by_repeats) == (True, True)
    assert (needs.cost, needs.max_cost) == pytest.approx((0.02 * needs.pairs, 0.34 + 0.04 * needs.pairs), abs=0.011)
    advice = cli("--diffs", "old", "new").stderr.splitlines()[-1]
    assert f"about ${needs.cost:.2f}" in advice
    assert advice.endswith(f"{new.name} --cont --max-cost {needs.max_cost:.2f}")
    assert f"NAME --against {new.name} --max-cost" in cli("--diffs", "new", "old").stderr
    errored = make_run(benchmark_dir, "errored", ["E"] * 4 + marks[4:], against=new.manifest.against)
    begun = make_run(benchmark_dir, "begun", ["P"] * 9 + [None] * 291)
    assert compare(begun, make_run(benchmark_dir, "whole", ["FF"] + ["P"] * 299)).to_decide.pairs > 50
    assert not compare(old, errored).to_decide.by_repeats
