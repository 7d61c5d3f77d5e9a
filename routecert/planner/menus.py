"""A menu of terminal patterns as a graph to solve, and its solution as rules to deploy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from routecert.arrays import Bools, Floats, Ints
from routecert.costs import cost_of
from routecert.planner.aims import Aim
from routecert.planner.cases import PredictionTable
from routecert.planner.forecast import NO_CELL, Cells, CertificateForecast
from routecert.planner.plan import OFF_MENU, Rule, best_move
from routecert.planner.regression import ValueRegression
from routecert.planner.solve import Chooser, Graph, Node, Solution, solve_fixed, solve_plan

_FORCED = 1e6  # a value that no price outweighs
_FEW = 0.02
TIE_BREAK = 0.03  # in answers


@dataclass(frozen=True)
class Menu:
    """Terminal patterns, in ascending order.

    Attributes:
        adaptive: Otherwise each case buys the largest pattern that it can, whatever it sees.
        only_declines_at_first: The first pattern is there to give up cheaply. Prices alone cannot find this,
            as they do not see that a second cell costs δ, and easy cases that would offset errors later.
    """

    patterns: tuple[int, ...]
    adaptive: bool = True
    only_declines_at_first: bool = False

    def plus(self, *patterns: int) -> "Menu":
        return Menu(tuple(sorted({*self.patterns, *patterns} - {0})), True, self.only_declines_at_first)


@dataclass(frozen=True)
class Plan:
    """A solved menu. The graph's first node is `OFF_MENU`, and the others follow the menu."""

    menu: Menu
    graph: Graph
    class_cells: Sequence[Ints]
    solution: Solution
    forecast: CertificateForecast

    @property
    def answered(self) -> float:
        return self.solution.answered

    @property
    def cost(self) -> float:
        return self.solution.cost

    @cached_property
    def chances(self) -> Floats:
        """(n,) of an answer under the true caps. `answered` ranks plans, and so is more cautious."""
        routes, graph, forecast = self.solution.routes, self.graph, replace(self.forecast, caution=1)
        chances = routes.chances(forecast.answered(routes, graph.cells, graph.label)[2])
        return chances * (forecast.declines(chances, graph.label)[1] if forecast.decline_caps else 1)

    @property
    def expected(self) -> float:
        return float(self.chances.mean())

    @cached_property
    def rules(self) -> dict[int, Rule]:
        patterns, prices, rules = np.array([OFF_MENU, *self.menu.patterns]), self.solution.prices, {}
        for index, (node, cells) in enumerate(zip(self.graph.nodes, self.class_cells, strict=True)):
            rules[int(patterns[index])] = Rule(
                node.at.error_line,
                gain=prices.gain[cells].astype(np.float32),
                error_price=prices.error[cells].astype(np.float32),
                miss_price=prices.miss.astype(np.float32),
                moves=patterns[list(node.onward)],
                value_coefficients=self.solution.parameters[index].astype(np.float32),
                features=node.at.state[0] if node.onward and self.menu.adaptive else None,
                decline_price=None if prices.decline is None else prices.decline.astype(np.float32),
            )
        return rules

    @property
    def gives_up_at(self) -> tuple[int, ...]:
        """The patterns at which cases end, although they could buy on, and hardly any answer is expected."""
        routes, found = self.solution.routes, set[int]()
        chances = routes.chances(self.solution.by_bin)
        for index, node in enumerate(self.graph.nodes):
            ends = routes.node == index
            if node.onward and self.menu.adaptive and ends.mean() > _FEW and chances[ends].mean() < _FEW:
                found |= set(node.at.observed[ends].tolist())
        return tuple(sorted(found))

    def endings(self) -> tuple[Ints, Floats, Ints]:
        """Each planning case's terminal pattern, the scores (n, C) that cutoffs apply to, and its target."""
        first = self.graph.nodes[0].at
        terminal, scores, target = first.observed.copy(), first.probabilities.copy(), first.target.copy()
        for index, (node, rule) in enumerate(zip(self.graph.nodes, self.rules.values(), strict=True)):
            rows = self.solution.routes.node == index
            terminal[rows], scores[rows] = node.at.observed[rows], rule.scores(node.at.probabilities[rows])
            target[rows] = node.at.target[rows]
        return terminal, scores, target


class MenuSolver:
    """Solves menus on one table of predictions."""

    def __init__(self, table: PredictionTable) -> None:
        self.table = table
        starts, counts = np.unique(table.start, return_counts=True)
        self._commonest_start = int(starts[counts.argmax()])
        self._regressions: dict[tuple[int, bytes], ValueRegression] = {}

    def solve(self, menu: Menu, forecast: CertificateForecast, aim: Aim, rounds: int) -> Plan:
        table, cells, patterns = self.table, Cells(forecast), [OFF_MENU, *menu.patterns]
        n_declining = 1 + menu.only_declines_at_first
        class_cells = [np.full(len(table.task.classes), NO_CELL)] * n_declining
        for here in patterns[n_declining:]:
            is_early = menu.adaptive and any(here & there == here != there for there in menu.patterns)
            class_cells.append(cells.by_class(self._commonest_start, here, is_early=is_early))
        nodes = [self._node(menu, here, own) for here, own in zip(patterns, class_cells, strict=True)]
        if needed := forecast.before_declining:
            available = table.models.cases.available[table.rows]
            nodes = [
                replace(node, owed=cost_of(table.task, needed & available & ~node.at.observed))
                for node in nodes
            ]
        first = np.zeros(len(table), dtype=np.int64)
        for index, pattern in enumerate(menu.patterns, 1):
            first[table.start == pattern] = index
        graph = Graph(nodes, first, cells, table.label)
        if menu.adaptive or forecast.miss_caps or forecast.decline_caps:
            return Plan(menu, graph, class_cells, solve_plan(graph, forecast, aim, rounds), forecast)
        return Plan(menu, graph, class_cells, solve_fixed(graph, forecast), forecast)

    def _node(self, menu: Menu, here: int, class_cells: Ints) -> Node:
        at = self.table[here]
        moves = [there for there in menu.patterns if here == OFF_MENU or here & there == here != there]
        if not moves:
            return Node(at, class_cells[at.emitted])
        allowed = np.array([self.table[there].reachable & (at.observed & ~there == 0) for there in moves])
        extra_cost = np.array([self.table[there].paid - at.paid for there in moves], dtype=np.float32)
        choose = self._by_value(here, moves, allowed) if menu.adaptive else _largest(moves, allowed)
        onward = [1 + menu.patterns.index(there) for there in moves]
        unforeseen = None
        if self.table.task.has_prices:
            unforeseen = np.array([self.table[there].overpaid - at.overpaid for there in moves], np.float32)
        return Node(at, class_cells[at.emitted], onward, extra_cost, choose, unforeseen)

    def _by_value(self, here: int, moves: Sequence[int], allowed: Bools) -> Chooser:
        state, features = self.table[here].state
        regressions = []
        for known in (self.table[there].reachable for there in moves):
            if (key := (here, known.tobytes())) not in self._regressions:
                self._regressions[key] = ValueRegression(features, known)
            regressions.append(self._regressions[key])
        nudges = np.stack([_tie_break(there, state.column_axes.shape[1], features) for there in moves])
        nudged = nudges @ features.T
        has_nothing = (self.table[here].observed == 0) & (here == OFF_MENU)
        must_buy = np.where(has_nothing, np.float32(-np.inf), np.float32(0))

        def choose(stay: Floats, values: Floats, charges: Floats) -> tuple[Ints, Floats]:
            coefficients, predicted = zip(*map(ValueRegression.fit, regressions, values), strict=True)
            choice = best_move(stay + must_buy, np.array(predicted) + nudged - charges, allowed)
            return choice, (np.array(coefficients) + nudges).T

        return choose


def _largest(moves: Sequence[int], allowed: Bools) -> Chooser:
    values = np.array([[_FORCED * (1 + there.bit_count()) for there in moves]])
    choice = best_move(np.zeros(allowed.shape[1]), values.T, allowed)
    return lambda *_: (choice, values)


def _tie_break(move: int, n_axes: int, features: Floats) -> Floats:
    """Coefficients (F,) of a slight preference for one move, which reads the case's own values alone.

    Cases that look alike would otherwise be divided by a model's noise, and so differently in service.
    """
    coefficients = np.zeros(features.shape[1], dtype=np.float32)
    coefficients[1 : 1 + n_axes] = (
        np.random.default_rng(move).choice([-1, 1], n_axes) * TIE_BREAK / n_axes**0.5
    )
    return coefficients
