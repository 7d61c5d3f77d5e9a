import numpy as np
import pytest

from routecert.acquire.policies.stop_rule_search import Paths, StopRuleSettings, choose_stop_rule


def two_purchases(confidence, emitted, wrong):
    """Every case starts with nothing, then pays 1, then a further 4."""
    across = np.ones(confidence.shape, dtype=np.int64)
    return Paths(across > 0, across * [[0], [1], [3]], across * [[0.0], [1], [5]], confidence, emitted, wrong)


def paths_of(n=2000, easy_share=0.5):
    """A source that costs 1 settles the easy cases, and a further 4 settles the rest."""
    rng = np.random.default_rng(0)
    easy = rng.random(n) < easy_share
    confidence = np.stack([np.full(n, 0.5), np.where(easy, 0.98, 0.6), np.full(n, 0.98)])
    confidence += rng.uniform(0, 0.01, (3, n))
    wrong = rng.random((3, n)) > confidence
    return two_purchases(confidence, rng.integers(2, size=(3, n)), wrong)


def rule_for(n_calibration=2000, **aim):
    return choose_stop_rule(paths_of(), StopRuleSettings((0.1, 0.1), False, 0.1, False, n_calibration, **aim))


def test_with_no_limit_it_answers_all_and_buys_on_only_for_hard_cases():
    rule = rule_for()
    assert rule.answered > 0.97
    assert 2.5 < rule.mean_cost < 3.2


@pytest.mark.parametrize("limit", [1.0, 1.5, 2.2])
def test_mean_cost_stays_within_the_limit_and_is_put_to_use(limit):
    rule = rule_for(max_mean_cost=limit)
    assert rule.mean_cost <= limit
    assert rule.answered > 0.45 + (limit - 1) / 4


def test_least_cost_rule_reaches_the_answer_rate():
    rule = rule_for(min_answered=0.75)
    assert rule.answered >= 0.75
    assert rule.mean_cost < 2.2


def test_it_gives_up_on_cases_that_buying_cannot_help():
    """Only the more confident half is settled by the dear source, and the money suffices for that half."""
    rng = np.random.default_rng(0)
    first = rng.uniform(0.5, 0.7, 2000)
    confidence = np.stack([0 * first + 0.5, first, np.where(first > 0.6, 0.98, 0.5)])
    wrong = rng.random(confidence.shape) > confidence
    paths = two_purchases(confidence, np.zeros(confidence.shape, dtype=np.int64), wrong)
    rule = choose_stop_rule(paths, StopRuleSettings((0.1, 0.1), False, 0.1, False, 2000, max_mean_cost=3.1))
    assert rule.give_up[1][0] == pytest.approx(0.6, abs=0.01)
    assert rule.answered > 0.45
    assert rule.mean_cost <= 3.1


def test_it_never_gives_up_where_that_gains_little():
    assert not np.any(rule_for(max_mean_cost=2.2).give_up)


def test_nothing_is_bought_where_calibration_is_too_small_to_certify():
    rule = rule_for(n_calibration=21)
    assert (rule.answered, rule.mean_cost) == (0, 0)


def test_it_finds_the_one_depth_of_many_that_answers_within_the_cost():
    steps = np.arange(21)[:, None] * np.ones((1, 500), dtype=np.int64)
    confidence = np.where(steps >= 5, 0.99, 0.3)
    wrong = np.random.default_rng(0).random(steps.shape) > confidence
    paths = Paths(steps >= 0, 2**steps - 1, steps.astype(float), confidence, 0 * steps, wrong)
    rule = choose_stop_rule(paths, StopRuleSettings((0.1,) * 8, False, 0.1, False, 500, max_mean_cost=6))
    assert rule.mean_cost == 5
    assert rule.answered > 0.9
