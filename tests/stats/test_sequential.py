"""The sequential rule, against independent computations."""

import random

import numpy as np
import pytest

from made_runs import make_repeats, make_run
from perf import power
from polyglot_harness.records import LeftOut
from polyglot_harness.runs.rundir import Against, load_run
from polyglot_harness.stats.compare import compare
from polyglot_harness.stats.inference import StoppingRule
from polyglot_harness.stats.pairs import EarlyStops


def order_of(run):
    return run.manifest.selector.ordered(run.selection)


@pytest.mark.parametrize(
    "exercises, repeats, chance",
    [(225, 1, 0.025), (2000, 1, 0.025), (34, 7, 0.025), (6, 38, 0.025), (34, 30, 0.03), (225, 8, 0.03)],
)
def test_all_looks_together_cross_no_more_often_than_stated(exercises, repeats, chance):
    rule, looks = StoppingRule(exercises, repeats, 10), {}
    for _ in range(exercises * repeats):
        rule.advance()
        looks[rule.looked_at] = rule.limit
    counts, limits = map(np.array, zip(*list(looks.items())[1:], strict=True))
    steps = np.random.default_rng(0).normal(size=(100_000, len(counts))) * np.sqrt(np.diff(counts, prepend=0))
    crossed = (steps.cumsum(axis=1) / np.sqrt(counts) < -limits).any(axis=1)
    assert (counts[-1], crossed.mean()) == (exercises * repeats, pytest.approx(chance, abs=0.0018))


def test_eight_repeats_of_34_exercises_usually_decide():
    unchanged, dropped = power.endings(2000, 34, 8, 0.2, 0), power.endings(300, 34, 8, 0.2, 20)
    assert (unchanged["worse"] <= 0.03, unchanged["cleared"] >= 0.85, dropped["worse"] >= 0.95) == (True, True, True)


@pytest.mark.parametrize("drop, wrong", [(0, "worse"), (10, "cleared")])
def test_the_errors_stay_rare_under_any_budget_when_a_change_helps_some_and_harms_others(drop, wrong):
    assert power.endings(500, 34, 100, 0.2, drop, power.mixed)[wrong] <= 0.03


@pytest.mark.parametrize("exercises", [5, 34, 225])
def test_pairs_that_all_agree_clear_a_drop_only_once_it_would_have_shown(exercises):
    rule = power.against(random.Random(0), [(1, 1)] * exercises, exercises, 100)
    assert (rule.verdict, 0.9**rule.seen < 0.025) == ("cleared", True)


def test_nothing_is_decided_early_while_no_pair_has_reached_the_change(tmp_path):
    old = make_repeats(tmp_path, "base", [["P"] * 70] * 2)
    against = Against(baseline=(old[0].name,))
    for name, second, verdict in (("begun", None, "undecided"), ("same", "P", "identical"), ("late", "FF", "worse")):
        assert (
            compare(old, make_repeats(tmp_path, name, [["P"] * 70, [second] * 70], against=against)).verdict == verdict
        )


def test_a_later_repeat_decides_what_the_first_left_open(tmp_path):
    old = make_repeats(tmp_path, "base", [["P"] * 20] * 3)
    new = make_repeats(tmp_path, "new", [["FF"] * 5 + ["P"] * 15] * 3, against=Against(baseline=(old[0].name,)))
    assert (compare(old, new[0]).verdict, compare(old, new).verdict) == ("undecided", "worse")
    assert 20 < compare(old, new).paired_results < 60


@pytest.mark.parametrize("lacking", ["E", None])
def test_a_baseline_that_is_cut_short_or_errored_clears_nothing(tmp_path, lacking):
    old = make_run(tmp_path, "base", ["FF"] * 9 + [lacking] * 25)
    new = make_run(tmp_path, "new", ["P"] * 9 + ["FF"] * 25, against=Against(baseline=(old.name,)))
    found = compare(old, new)
    assert (found.verdict, "25 of the 34 pairs lack a result" in found.sentence) == ("undecided", True)


def test_following_a_run_waits_for_both_sides_but_not_for_what_is_left_out(benchmark_dir):
    passed, failed = (make_run(benchmark_dir / "elsewhere", marks, [marks] * 60) for marks in ("P", "FF"))
    old = make_run(benchmark_dir, "base", [None] * 60)
    new = make_run(benchmark_dir, "new", [None] * 60, against=Against(baseline=(old.name,)))
    stops, (first, *others) = EarlyStops([old, new]), order_of(new)
    stops.add(new.path, LeftOut(first, "its stub already passes"))
    for id in others:
        stops.add(new.path, failed.results[id])
    assert not stops.is_decided(new.path)
    for id in others[:17]:
        stops.add(old.path, passed.results[id])
    assert stops.all_decided()
    stops.record()
    assert load_run(new.path).manifest.against.stopped_at in (12, 18)


def test_the_order_keeps_each_languages_share_whatever_the_outcomes(tmp_path):
    sizes = {"cpp": 26, "go": 39, "java": 47, "javascript": 49, "python": 34, "rust": 30}
    ids = [f"{language}/e{number}" for language, size in sizes.items() for number in range(size)]
    order = order_of(make_run(tmp_path, "run", dict.fromkeys(ids)))
    assert sorted(order) == sorted(ids)
    for count in range(1, 226):
        for language, size in sizes.items():
            assert abs(sum(id.startswith(f"{language}/") for id in order[:count]) - count * size / 225) < 1.1


def test_nothing_is_decided_past_a_gap(tmp_path):
    baseline = make_run(tmp_path, "base", ["P"] * 60)
    order, against = order_of(baseline), Against(baseline=(baseline.name,))
    gap = make_run(tmp_path, "gap", dict.fromkeys(order, "FF") | {order[3]: None}, against=against)
    late_gap = make_run(tmp_path, "late", dict.fromkeys(order, "FF") | {order[20]: None}, against=against)
    assert [compare(baseline, run).verdict for run in (gap, late_gap)] == ["undecided", "worse"]


@pytest.mark.parametrize(("start", "step", "word"), [(0, 2, "passed"), (1, 2, "failed"), (0, 1, None)])
def test_a_side_that_was_picked_by_the_others_outcomes_draws_a_warning(tmp_path, start, step, word):
    baseline = make_run(tmp_path, "base", ["P", "FF"] * 20)
    picked = make_run(tmp_path, "picked", dict.fromkeys(baseline.selection[start::step][:7], "FF"))
    for comparison in (compare(baseline, picked), compare(picked, baseline)):
        warnings = [warning for warning in comparison.warnings if "holds mostly" in warning]
        assert [word in warning for warning in warnings] == [True] * bool(word)
