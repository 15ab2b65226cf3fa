"""The sequential rule, against independent computations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from made_runs import make_run
from polyglot_harness.runs.rundir import Against
from polyglot_harness.stats import sequential
from polyglot_harness.stats.compare import compare


@pytest.mark.parametrize("exercises", [6, 34, 225, 2000])
def test_all_looks_together_cross_as_often_as_one_test(exercises):
    counts, limits = map(np.array, zip(*sequential.boundaries(exercises).items(), strict=True))
    steps = np.random.default_rng(0).normal(size=(200_000, len(counts))) * np.sqrt(np.diff(counts, prepend=0))
    crossed = (steps.cumsum(axis=1) / np.sqrt(counts) < -limits).any(axis=1)
    assert (counts[-1], crossed.mean()) == (exercises, pytest.approx(0.025, abs=0.0012))


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 100))
def test_the_intervals_ends_have_the_limit_as_their_score(gained, lost, same):
    pairs = gained + lost + same
    look = sequential.look_at([1] * gained + [-1] * lost + [0] * same + [0] * 3, 2.5, 10)
    for end, sign in zip(look.interval, (1, -1), strict=True):
        change = end / 100

        def unlikelihood(loss, change=change):
            return -np.dot([gained, lost, same + 3], np.log([loss + change, loss, 1 - 2 * loss - change]))

        bounds = (max(0, -change) + 1e-9, (1 - change) / 2 - 1e-9)
        loss = minimize_scalar(unlikelihood, bounds=bounds, options={"xatol": 1e-9}).x
        score = (gained - lost - (pairs + 3) * change) / np.sqrt((pairs + 3) * (2 * loss + change - change**2))
        assert score == pytest.approx(2.5 * sign, abs=1e-3)


def test_exercises_that_all_agree_clear_a_drop_only_once_it_would_have_shown():
    look = sequential.latest_look([0] * 225, 225, 10)
    assert (look.conclusion, 0.9**look.exercises < 0.025) == ("no_large_drop", True)


def test_the_order_keeps_each_languages_share_whatever_the_outcomes(tmp_path):
    sizes = {"cpp": 26, "go": 39, "java": 47, "javascript": 49, "python": 34, "rust": 30}
    ids = [f"{language}/e{number}" for language, size in sizes.items() for number in range(size)]
    order = make_run(tmp_path, "run", dict.fromkeys(ids)).manifest.balanced_order
    assert sorted(order) == sorted(ids)
    for count in range(1, 226):
        for language, size in sizes.items():
            assert abs(sum(id.startswith(f"{language}/") for id in order[:count]) - count * size / 225) < 1.1


def test_nothing_is_decided_past_a_gap(tmp_path):
    baseline = make_run(tmp_path, "base", ["P"] * 60)
    order, against = baseline.manifest.balanced_order, Against(baseline=(baseline.name,))
    gap = make_run(tmp_path, "gap", dict.fromkeys(order, "FF") | {order[3]: None}, against=against)
    late_gap = make_run(tmp_path, "late", dict.fromkeys(order, "FF") | {order[20]: None}, against=against)
    assert [compare(baseline, run).conclusion for run in (gap, late_gap)] == ["too_few_pairs", "worse"]


@pytest.mark.parametrize(("start", "step", "word"), [(0, 2, "passed"), (1, 2, "failed"), (0, 1, None)])
def test_a_side_that_was_picked_by_the_others_outcomes_draws_a_warning(tmp_path, start, step, word):
    baseline = make_run(tmp_path, "base", ["P", "FF"] * 20)
    picked = make_run(tmp_path, "picked", dict.fromkeys(baseline.selection[start::step][:7], "FF"))
    for comparison in (compare(baseline, picked), compare(picked, baseline)):
        warnings = [warning for warning in comparison.warnings if "holds mostly" in warning]
        assert [word in warning for warning in warnings] == [True] * bool(word)
