import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from perf import power
from polyglot_harness.stats import inference
from polyglot_harness.views.text import p_text, points


def flips(lost, gained, same=0):
    return [Fraction(-1)] * lost + [Fraction(1)] * gained + [Fraction(0)] * same


def changes_over(repeats, most):
    return st.lists(st.integers(-repeats, repeats).map(lambda net: Fraction(net, repeats)), min_size=2, max_size=most)


def assert_interval_agrees_with_p(changes):
    p_value = inference.sign_flip_p(changes)
    low, high = inference.change_interval(changes, p_value)
    assert -1 <= low <= sum(changes) / len(changes) <= high <= 1
    assert (high < 0 or low > 0) == (p_value < 0.05)


@pytest.mark.parametrize("passes, cases", [(0, 1), (1, 1), (4, 8), (0, 225), (116, 225), (225, 225)])
def test_wilson_interval_equals_scipy(passes, cases):
    expected = stats.binomtest(passes, cases).proportion_ci(method="wilson")
    assert inference.wilson(passes / cases, cases) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("lost, gained", [(12, 2), (8, 5), (0, 6), (5, 0), (1, 0), (7, 7), (90, 60), (700, 620)])
def test_sign_flip_is_mcnemar_for_single_runs(lost, gained):
    expected = stats.binomtest(lost, lost + gained).pvalue
    assert inference.sign_flip_p(flips(lost, gained, 20)) == pytest.approx(expected)


@given(changes_over(3, 9))
def test_sign_flip_equals_scipy_for_repeats(changes):
    thirds = np.array([int(change * 3) for change in changes])
    expected = stats.permutation_test((thirds,), np.sum, permutation_type="samples", n_resamples=np.inf).pvalue
    assert inference.sign_flip_p(changes) == pytest.approx(expected)


def test_sign_flip_copes_with_means_that_share_no_small_denominator():
    assert inference.sign_flip_p([Fraction(-1, repeats) for repeats in range(2, 42)]) == pytest.approx(2 / 2**40)


@pytest.mark.parametrize("lost, gained, pairs", [(12, 2, 225), (8, 5, 225), (0, 0, 50), (20, 45, 100)])
def test_change_interval_is_bonett_and_prices(lost, gained, pairs):
    down, up = (lost + 1) / (pairs + 2), (gained + 1) / (pairs + 2)
    expected = stats.norm.interval(0.95, up - down, ((up + down - (up - down) ** 2) / (pairs + 2)) ** 0.5)
    changes = flips(lost, gained, pairs - lost - gained)
    assert inference.change_interval(changes, inference.sign_flip_p(changes)) == pytest.approx(expected)


@pytest.mark.parametrize("same", [0, 1, 60])
def test_interval_never_contradicts_mcnemar(same):
    for lost, gained in itertools.product(range(25), repeat=2):
        if lost + gained + same:
            assert_interval_agrees_with_p(flips(lost, gained, same))


@given(changes_over(5, 30))
def test_interval_never_contradicts_the_sign_flip_test(changes):
    assert_interval_agrees_with_p(changes)


def test_interval_excludes_zero_when_one_large_drop_joins_many_small_ones():
    changes = [Fraction(-1, 10)] * 7 + [Fraction(-1)]
    assert inference.sign_flip_p(changes) < 0.05
    assert_interval_agrees_with_p(changes)


def test_rounding_never_contradicts_the_test():
    assert (p_text(0.04999), p_text(0.012939), points(0.003), points(-4.44)) == ("0.04999", "0.0129", "0.003", "-4.4")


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
    alarms = covered = 0
    for net in power.comparisons(2000, exercises, repeats, noise=0.1, drop=0):
        changes = [Fraction(change, repeats) for change in net]
        low, high = inference.change_interval(changes, inference.sign_flip_p(changes))
        alarms += power.whole_run_is_worse(net)
        covered += low <= 0 <= high
    assert 0 < alarms / 2000 <= 0.05
    assert covered / 2000 >= 0.95
