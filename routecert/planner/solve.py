"""The best moves through a graph of patterns, by backward induction under prices for the caps and the aim.

An answer earns a gain and pays for its chance of error, and a purchase pays for its cost. Each of those
prices is the Lagrange multiplier of one limit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from routecert.arrays import Bools, Floats, Ints
from routecert.planner.aims import Aim
from routecert.planner.cases import PatternPredictions
from routecert.planner.forecast import Cells, CertificateForecast, SimulatedRoutes, allowed_rate, to_bins
from routecert.planner.plan import expected_miss_penalty, with_declines_spared

MISS_MARGIN = 0.4  # in standard errors, beyond the test's own

# From the value of stopping (n,), and each move's value on arrival and charge (moves, n): each case's
# choice, as `best_move` gives it, and the parameters from which a policy can make the same choice.
Chooser = Callable[[Floats, Floats, Floats], tuple[Ints, Floats]]


@dataclass(frozen=True)
class Node:
    """One step of a route. Its moves lead to later nodes of the graph.

    Attributes:
        cell: (n,) the cell of a case that ends here.
        onward: The index of each move's node.
        extra_cost: (moves, n) what each move adds.
        unforeseen: (moves, n) its part beyond the listed prices, which a choice may foresee but not read.
        owed: (n,) what a case must still pay if it declines here.
    """

    at: PatternPredictions
    cell: Ints
    onward: Sequence[int] = ()
    extra_cost: Floats | None = None
    choose: Chooser | None = None
    unforeseen: Floats | None = None
    owed: Floats | None = None


@dataclass(frozen=True)
class Prices:
    """In answers. `gain` and `error` go by cell, with a last entry for `NO_CELL`. The rest go by class."""

    gain: Floats
    error: Floats
    miss: Floats
    cost: float
    decline: Floats | None = None


@dataclass(frozen=True)
class Solution:
    """Prices, each node's parameters under them, and what they bring on the planning cases."""

    prices: Prices
    parameters: Sequence[Floats]
    routes: SimulatedRoutes
    answered: float
    cost: float
    by_bin: Floats  # the chance of an answer, for `SimulatedRoutes.chances`


@dataclass(frozen=True)
class Graph:
    """The routes open to n cases. `first` is the node at which each starts."""

    nodes: Sequence[Node]
    first: Ints
    cells: Cells
    label: Ints

    def follow(self, prices: Prices, capped: Sequence[int] = ()) -> tuple[list[Floats], SimulatedRoutes]:
        """Choose every move, from the last node back. Return the nodes' parameters, and where cases end."""
        n, shape = len(self.first), (len(self.nodes), len(self.first))
        value, gain, penalty = np.empty((3, *shape), dtype=np.float32)
        end = np.empty(shape, dtype=np.int64)
        parameters: list[Floats] = [np.empty((0, 0))] * len(self.nodes)
        for index, node in reversed(list(enumerate(self.nodes))):
            gain[index], penalty[index] = prices.gain[node.cell], prices.error[node.cell] * node.at.error
            if capped:
                penalty[index] += expected_miss_penalty(prices.miss, node.at.probabilities, node.at.emitted)
            if prices.decline is not None:
                gain[index] = with_declines_spared(gain[index], prices.decline, node.at.probabilities)
            declining = 0 if node.owed is None else -prices.cost * node.owed
            value[index], end[index] = np.maximum(gain[index] - penalty[index], declining), index
            if node.choose and node.extra_cost is not None:
                onward, charges = list(node.onward), prices.cost * node.extra_cost
                worth = value[onward]
                if node.unforeseen is not None:
                    worth, charges = (
                        worth - prices.cost * node.unforeseen,
                        charges - prices.cost * node.unforeseen,
                    )
                choice, parameters[index] = node.choose(value[index], worth, charges)
                # The value that a move really brings, since the best of several predictions is too high.
                picked = choice * n + self._rows
                value[index] = np.vstack([value[index], worth - charges]).take(picked)
                end[index] = end[[index, *onward]].take(picked)
        last = end.take(self.first * n + self._rows)
        picked = last * n + self._rows
        cell, bins, paid, emitted, wrong = (column.take(picked) for column in self._columns)
        earned, risked = gain.take(picked), penalty.take(picked)
        if capped or prices.decline is not None:
            bins = to_bins(np.log((risked / earned.clip(1e-6)).clip(1e-9)))
        missed = np.array([(self.label == c) & (emitted != c) for c in capped], dtype=np.bool_)
        return parameters, SimulatedRoutes(last, cell, bins, paid, wrong, earned > risked, missed)

    def owed(self, last: Ints) -> Floats | None:
        owed = [node.owed for node in self.nodes if node.owed is not None]
        return np.stack(owed)[last, self._rows] if owed else None

    @cached_property
    def _rows(self) -> Ints:
        return np.arange(len(self.first))

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        """What does not depend on the prices, each as (nodes, n)."""

        def of(node: Node) -> tuple[np.ndarray, ...]:
            at = node.at
            bins = to_bins(np.log(at.error / (1 - at.error).clip(1e-6)))
            return node.cell, bins, at.paid, at.emitted, at.wrong

        return [np.stack(column) for column in zip(*map(of, self.nodes), strict=True)]


class _Multipliers:
    """Each rises while its limit is exceeded, in steps that halve whenever it overshoots."""

    def __init__(self, first: Floats, lowest: float, highest: float) -> None:
        self.values, self._bounds = first.clip(lowest, highest), (lowest, highest)
        self._step, self._direction = np.full(len(first), 0.5), np.zeros(len(first))

    def adjust(self, exceeded: Bools) -> None:
        direction = exceeded * 2.0 - 1
        self._step = np.minimum(self._step * np.where(direction == -self._direction, 0.5, 1.15), 0.8)
        self.values = (self.values * np.exp(direction * self._step)).clip(*self._bounds)
        self._direction = direction


def solve_plan(graph: Graph, forecast: CertificateForecast, aim: Aim, rounds: int) -> Solution:
    """Move all prices for some rounds, and then bisect the price of cost alone to meet the aim closely."""
    caps, capped = graph.cells.caps(forecast.caution), list(forecast.miss_caps)
    scale = forecast.n_calibration / len(graph.first)
    errors, misses = _Multipliers(0.5 / caps, 0.3, 300), _Multipliers(np.full(len(capped), 4.0), 0.01, 300)
    costs = _Multipliers(np.array([0.5 / aim.full_cost]), 0.005 / aim.full_cost, 1e3 / aim.full_cost)
    declines = _Multipliers(np.ones(len(forecast.decline_caps)), 0.01, 300)
    sizes = np.full(len(caps), forecast.n_calibration / max(len(caps), 1))
    levels, tried = np.full(len(caps), forecast.options.delta / max(len(caps), 1)), []
    for _ in range(rounds):
        aimed = allowed_rate(sizes, caps, levels).clip(0.2 * caps)
        # The margin grows as the root of a cell's size, so one more answer bears only half its share.
        gain, miss = 1 + errors.values * (aimed + caps) / 2, np.zeros(len(forecast.task.classes))
        miss[capped] = misses.values
        prices = Prices(np.append(gain, 0), np.append(errors.values, 1), miss, float(costs.values[0]))
        if forecast.decline_caps:
            prices = replace(
                prices,
                decline=np.bincount(list(forecast.decline_caps), declines.values, len(miss)).astype(float),
            )
        solution, count, lost = _evaluate(graph, forecast, prices)
        tried.append(solution)
        routes, sizes = solution.routes, (sizes + count * scale) / 2
        levels, miss_level = forecast.levels(sizes, routes, graph.cells, graph.label)
        wrong = np.bincount(routes.cell + 1, routes.wrong & routes.answers, len(caps) + 1)[1:]
        # An error also costs the answers that the test is expected to lose by it.
        errors.adjust(((wrong > aimed * count) | (errors.values < lost)) & (count > 0))
        misses.adjust(_misses_exceeded(routes, graph.label, forecast, miss_level))
        if forecast.decline_caps:
            declines.adjust(forecast.declines(routes.chances(solution.by_bin), graph.label)[0])
        costs.adjust(np.array([aim.should_save(solution.answered, solution.cost)]))
    return _meet_aim(graph, forecast, aim, prices, tried, rounds // 3)


def solve_fixed(graph: Graph, forecast: CertificateForecast) -> Solution:
    """Where every move is forced and no misses are capped, the prices change nothing."""
    caps = np.append(graph.cells.caps(forecast.caution), 1)
    gain = np.append(np.ones(len(caps) - 1), 0)
    return _evaluate(graph, forecast, Prices(gain, 0.3 / caps, np.zeros(len(forecast.task.classes)), 0.0))[0]


def _meet_aim(
    graph: Graph, forecast: CertificateForecast, aim: Aim, prices: Prices, tried: list[Solution], steps: int
) -> Solution:
    low, high = prices.cost / 4, prices.cost * 4
    for _ in range(steps):
        middle = math.sqrt(low * high)
        tried.append(solution := _evaluate(graph, forecast, replace(prices, cost=middle))[0])
        low, high = (middle, high) if aim.should_save(solution.answered, solution.cost) else (low, middle)
    return max(tried, key=lambda solution: aim.score(solution.answered, solution.cost))


def _evaluate(graph: Graph, forecast: CertificateForecast, prices: Prices) -> tuple[Solution, Floats, Floats]:
    """The solution at these prices, and for each cell its answers and those that one more error loses."""
    parameters, routes = graph.follow(prices, list(forecast.miss_caps))
    answered, lost, by_bin = forecast.answered(routes, graph.cells, graph.label)
    cost = float(routes.paid.mean())
    if (owed := graph.owed(routes.node)) is not None:
        cost += float((owed * (1 - routes.chances(by_bin))).mean())
    if forecast.decline_caps:  # a plan that will fail keeps a trace of its answers, to rank it by
        answered *= max(forecast.declines(routes.chances(by_bin), graph.label)[1], 0.02)
    return Solution(prices, parameters, routes, answered, cost, by_bin), routes.n_answers(len(lost)), lost


def _misses_exceeded(
    routes: SimulatedRoutes, label: Ints, forecast: CertificateForecast, level: float
) -> Bools:
    exceeded = []
    for missed, (true_class, cap) in zip(routes.missed, forecast.miss_caps.items(), strict=True):
        members = np.count_nonzero(label == true_class)
        allowed = allowed_rate(
            np.array(members * forecast.n_calibration / len(label)), cap, level, MISS_MARGIN
        )
        exceeded.append(np.count_nonzero(missed & routes.answers) > members * allowed * forecast.caution)
    return np.array(exceeded, dtype=np.bool_)
