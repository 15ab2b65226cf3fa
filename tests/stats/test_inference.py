import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize_scalar

from made_runs import run_in_memory
from perf import power
from polyglot_harness.stats import inference
from polyglot_harness.stats.compare import compare
from polyglot_harness.stats.words import p_text, signed


@pytest.mark.parametrize("passes, cases", [(0, 1), (1, 1), (4, 8), (0, 225), (116, 225), (225, 225)])
def test_wilson_interval_equals_scipy(passes, cases):
    expected = stats.binomtest(passes, cases).proportion_ci(method="wilson")
    assert inference.wilson(passes / cases, cases) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("lost, gained", [(12, 2), (8, 5), (0, 6), (5, 0), (1, 0), (7, 7), (90, 60), (700, 620)])
def test_the_p_value_is_mcnemars(lost, gained):
    assert inference.mcnemar_p(gained, lost) == pytest.approx(stats.binomtest(lost, lost + gained).pvalue)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 100))
def test_the_intervals_ends_have_the_limit_as_their_score(gained, lost, same):
    pairs = gained + lost + same
    for change, sign in zip(inference.change_interval(gained, lost, pairs, 2.5), (1, -1), strict=True):

        def unlikelihood(loss, change=change):
            return -np.dot([gained, lost, same], np.log([loss + change, loss, 1 - 2 * loss - change]))

        bounds = (max(0, -change) + 1e-9, (1 - change) / 2 - 1e-9)
        loss = minimize_scalar(unlikelihood, bounds=bounds, options={"xatol": 1e-9}).x
        score = (gained - lost - pairs * change) / np.sqrt(pairs * (2 * loss + change - change**2))
        assert score == pytest.approx(2.5 * sign, abs=1e-3)


@pytest.mark.parametrize("same", [0, 1, 20])
def test_a_comparisons_interval_never_contradicts_its_p_value(same):
    for lost, gained in itertools.product(range(14), repeat=2):
        if lost + gained + same:
            old, new = ["P"] * lost + ["F"] * (gained + same), ["F"] * lost + ["P"] * gained + ["F"] * same
            found = compare(run_in_memory("old", old), run_in_memory("new", new))
            low, high = found.interval
            assert -100 <= low <= found.change + 1e-4 and found.change - 1e-4 <= high <= 100
            assert (high < 0 or low > 0) == (found.p_value < 0.05) == (found.verdict in ("worse", "better"))


def test_rounding_never_contradicts_the_test():
    assert (p_text(0.04999), p_text(0.012939), signed(0.003), signed(-4.44)) == ("0.04999", "0.0129", "+0.003", "-4.4")


def test_pass_at_k_is_the_mean_over_all_draws():
    for passes, k in itertools.product(range(6), range(1, 6)):
        draws = list(itertools.combinations([True] * passes + [False] * (5 - passes), k))
        assert inference.pass_at_k([passes], 5, k) == pytest.approx(sum(map(any, draws)) / len(draws))


def test_repeats_narrow_the_interval_only_when_they_vary():
    assert inference.mean_interval([3] * 10 + [0] * 10, 3) == pytest.approx(inference.wilson(0.5, 20))
    assert inference.mean_interval([2] * 10 + [1] * 10, 3) == pytest.approx(inference.wilson(0.5, 60))
    assert inference.mean_interval([0] * 20, 3) == pytest.approx(inference.wilson(0, 20))


@pytest.mark.parametrize("exercises, repeats", [(225, 1), (50, 3)])
def test_a_model_against_itself_seldom_raises_the_alarm(exercises, repeats):
    rng = random.Random(0)
    sets = (power.exercise_set(rng, exercises, noise=0.1, drop=0) for _ in range(1000))
    assert 0 < sum(power.whole_runs_are_worse(rng, each, repeats) for each in sets) <= 25
