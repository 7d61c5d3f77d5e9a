"""The solver against brute force, on problems small enough to try every policy."""

from itertools import product

import numpy as np
import pytest

from routecert.planner.aims import LeastCost, MostAnswers
from routecert.planner.forecast import Cells
from routecert.planner.plan import best_move
from routecert.planner.solve import Graph, Node, Prices, solve_plan
from tests.planner.problems import forecast_for, step

PATTERNS, ONWARD = (0b001, 0b011, 0b101, 0b111), ([1, 2, 3], [3], [3], [])


def graph_of(steps, forecast, chooser):
    cells, n = Cells(forecast), len(steps[0].paid)
    nodes = [
        Node(at, cells.by_class(0, pattern)[at.emitted], onward, *moves(at, steps, onward, chooser(index)))
        for index, (at, pattern, onward) in enumerate(zip(steps, PATTERNS, ONWARD, strict=True))
    ]
    return Graph(nodes, np.zeros(n, np.int64), cells, steps[0].target)


def moves(at, steps, onward, choose):
    return (np.array([steps[there].paid - at.paid for there in onward]), choose) if onward else ()


def by_kind(kind):
    """Cases of one kind look alike, so they must take the same move."""

    def choose(stay, values, charges):
        means = np.array([np.bincount(kind, own) / np.bincount(kind) for own in (stay, *(values - charges))])
        return best_move(means[0, kind], means[1:, kind], np.ones_like(values, bool)), np.empty((0, 0))

    return lambda node: choose


def world(seed, n_kinds, per_kind):
    """Each kind of case has its own chance of error at each pattern, which falls as it buys."""
    random, kind = np.random.default_rng(seed), np.repeat(np.arange(n_kinds), per_kind)
    first = random.uniform(0.02, 0.45, n_kinds)
    middle = first * random.uniform(0.05, 1, (2, n_kinds))
    errors = np.array([first, *middle, middle.min(axis=0) * random.uniform(0.2, 1, n_kinds)])[:, kind]
    errors = errors * random.uniform(0.8, 1.2, errors.shape).clip(max=1.1)
    forecast = forecast_for([1, 2, 3], 4000)
    paid = map(forecast.task.cost_of, PATTERNS)
    steps = [
        step(p, c, 1 - e, random.random(len(e)) < e) for p, c, e in zip(PATTERNS, paid, errors, strict=True)
    ]
    return steps, forecast, kind


@pytest.mark.parametrize("seed", range(10))
def test_backward_induction_finds_each_cases_best_route_at_given_prices(seed):
    steps, forecast, kind = world(seed, 30, 1)
    random, graph = np.random.default_rng(seed), graph_of(steps, forecast, by_kind(kind))
    gain, price = np.append(random.uniform(1, 2, 4), 0), np.append(random.uniform(2, 12, 4), 1)
    _, routes = graph.follow(Prices(gain, price, np.zeros(2), cost_price := random.uniform(0.02, 0.3)))
    value = np.array(
        [np.maximum(gain[i] - price[i] * at.error, 0) - cost_price * at.paid for i, at in enumerate(steps)]
    )
    np.testing.assert_allclose(value[routes.node, kind], value.max(axis=0), atol=1e-5)
    np.testing.assert_array_equal(
        routes.answers, (value + cost_price * routes.paid)[routes.node, kind] > 1e-9
    )


def every_policy(steps, forecast, kind):
    """The forecast share and the cost of each way to send the kinds to the patterns."""
    for ends in product(range(4), repeat=kind.max() + 1):
        end = np.array(ends)[kind]
        graph = graph_of(steps, forecast, lambda node: lambda *_: (end * (node == 0), np.empty((0, 0))))  # noqa: B023
        _, routes = graph.follow(Prices(np.append(np.full(4, 1.5), 0), np.full(5, 6.0), np.zeros(2), 0))
        yield forecast.answered(routes, graph.cells, graph.label)[0], routes.paid.mean()


def test_prices_come_close_to_the_best_of_all_policies():
    """Prices reach only the upper hull of the policies. With four kinds of case, that has wide gaps."""
    shortfalls = []
    for seed in range(5):
        steps, forecast, kind = world(seed, 4, 1000)
        answered, cost = np.array(list(every_policy(steps, forecast, kind))).T
        graph = graph_of(steps, forecast, by_kind(kind))
        for most in (1.5, 2.5, 3.5):
            found = solve_plan(graph, forecast, MostAnswers(most, 6), 40)
            assert found.cost <= most + 1e-9
            assert found.answered >= answered[cost <= most].max() - 1 / 4  # at most one kind of case is lost
            shortfalls.append(answered[cost <= found.cost + 1e-9].max() - found.answered)
        cheapest = solve_plan(graph, forecast, LeastCost(wanted := 0.9 * answered.max(), 6), 40)
        assert cheapest.answered >= wanted
        assert cheapest.cost <= cost[answered >= cheapest.answered - 0.02].min() + 3 / 4
    assert np.mean(shortfalls) < 0.01
