import numpy as np
import pytest

from routecert.planner.aims import LeastCost, MostAnswers
from routecert.planner.chain import solve_chain
from tests.planner.problems import forecast_for, step

N = 2000


def rule_for(confidences, aim, n_calibration=2000, costs=(1, 4), n_classes=2):
    random, paid = np.random.default_rng(1), np.cumsum([0, *costs])
    steps = [
        step(2**index - 1, paid[index], own, random.random(len(own)) > own, n_classes)
        for index, own in enumerate(confidences)
    ]
    forecast = forecast_for(costs, n_calibration, n_classes)
    return solve_chain(steps, np.zeros_like(steps[0].target), steps[0].target, forecast, aim)


def half_easy():
    """A source that costs 1 settles the easy half, and a further 4 settles the rest."""
    random = np.random.default_rng(0)
    middle = np.where(random.random(N) < 0.5, 0.98, 0.6) + random.uniform(0, 0.01, N)
    return [np.full(N, 0.501), middle, random.uniform(0.98, 0.99, N)]


def test_to_answer_all_it_buys_on_only_for_hard_cases():
    rule = rule_for(half_easy(), LeastCost(0.99, 5))
    assert rule.answered > 0.97
    assert 2.5 < rule.cost < 3.2


@pytest.mark.parametrize("limit", [1.0, 1.5, 2.2])
def test_mean_cost_stays_within_the_limit_and_is_put_to_use(limit):
    rule = rule_for(half_easy(), MostAnswers(limit, 5))
    assert rule.cost <= limit + 1e-9
    assert rule.answered > 0.45 + (limit - 1) / 4


def test_least_cost_rule_reaches_the_answer_rate():
    rule = rule_for(half_easy(), LeastCost(0.75, 5))
    assert rule.answered >= 0.75
    assert rule.cost < 2.2


def test_it_gives_up_on_cases_that_buying_cannot_help():
    """Only the more confident half is settled by the dear source, and the money suffices for that half."""
    first = np.random.default_rng(0).uniform(0.501, 0.7, N)
    rule = rule_for([np.full(N, 0.501), first, np.where(first > 0.6, 0.98, 0.501)], MostAnswers(3.1, 5))
    assert rule.give_up[1] == pytest.approx(0.6, abs=0.01)
    assert rule.answered > 0.45
    assert rule.cost <= 3.1


def test_nothing_is_bought_where_calibration_is_too_small_to_certify():
    rule = rule_for(half_easy(), MostAnswers(5, 5), n_calibration=21)
    assert (rule.answered, rule.cost) == (0, 0)


def test_it_finds_the_one_depth_of_many_that_answers_within_the_cost():
    confidences = [np.full(500, 0.99 if depth >= 5 else 0.3) for depth in range(21)]
    rule = rule_for(confidences, MostAnswers(6, 20), 500, costs=[1] * 20, n_classes=8)
    assert rule.cost == pytest.approx(5)
    assert rule.answered > 0.9
