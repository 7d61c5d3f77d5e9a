import doctest
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from routecert.certify import bounds, tabular


def exact_tail(k, n, rate):
    rate = Fraction(rate)
    return float(sum(math.comb(n, i) * rate**i * (1 - rate) ** (n - i) for i in range(k + 1)))


@pytest.mark.parametrize(("k", "n"), [(0, 1), (0, 22), (1, 38), (19, 301), (99, 100)])
@pytest.mark.parametrize("level", [0.1, 0.1 / 160, 1e-12])
def test_bound_is_the_rate_at_which_so_few_errors_have_the_levels_probability(k, n, level):
    bound = bounds.upper_bound(k, n, level)
    assert exact_tail(k, n, bound - 1e-12) >= level >= exact_tail(k, n, min(bound + 1e-12, 1))
    assert bounds.p_value(k, n, 0.1) == pytest.approx(exact_tail(k, n, 0.1))


def test_bound_agrees_with_scipys_own_interval_on_large_counts():
    interval = stats.binomtest(2500, 31000, alternative="less").proportion_ci(0.9, "exact")
    assert bounds.upper_bound(2500, 31000, 0.1) == pytest.approx(interval.high)


def test_no_answers_or_only_errors_bound_nothing():
    assert bounds.upper_bound(0, 0, 0.1) == bounds.upper_bound(5, 5, 0.1) == 1
    assert bounds.p_value([0, 5], [0, 5], 0.1).tolist() == [1, 1]


@pytest.mark.parametrize("n", [0, 21, 22, 37, 38, 1000])
def test_allowed_errors_is_the_last_count_that_passes(n):
    passing = [k for k in range(n) if bounds.upper_bound(k, n, 0.1) <= 0.1]
    assert bounds.allowed_errors(n, 0.1, 0.1) == max(passing, default=-1)


@pytest.mark.parametrize(("risk", "level", "power"), [(0, 0.1, 0.8), (0.05, 0.1, 0.8), (0.07, 0.01, 0.9)])
def test_cases_for_power_is_the_first_size_with_that_power(risk, level, power):
    def chance(n):
        return stats.binom.cdf(bounds.allowed_errors(n, 0.1, level), n, risk)

    needed = bounds.cases_for_power(risk, 0.1, level, power)
    assert chance(needed) >= power > max(map(chance, range(1, needed)))


def test_cases_at_an_observed_rate_pass_and_a_tenth_fewer_do_not():
    needed = bounds.cases_at_rate(0.08, 0.1, 0.1)
    assert bounds.upper_bound(int(0.08 * needed), needed, 0.1) <= 0.1
    assert bounds.upper_bound(math.ceil(0.072 * needed), int(0.9 * needed), 0.1) > 0.1
    assert bounds.cases_at_rate(0, 0.1, 0.1) == 22
    assert bounds.cases_at_rate(0.1, 0.1, 0.1) is None


def test_conformal_ranks_are_exact():
    assert bounds.conformal_threshold(np.arange(6.0), 0.1) == math.inf
    assert bounds.conformal_threshold(np.arange(19.0, 0, -1), 0.1) == 18
    assert bounds.conformal_rank(9, 0.7) == 3 != math.ceil(10 * (1 - 0.7))


@pytest.mark.parametrize("module", [bounds, tabular])
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0
