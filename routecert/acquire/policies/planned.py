"""Policies that end on a small menu of patterns, each with a model of its own."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from routecert.acquire.policies.base import ArrayPolicy
from routecert.acquire.position import Decider, Position, Step
from routecert.arrays import Bools, Floats, group_of, nested, rows_by_value, to_masks
from routecert.cases import RoutedCases
from routecert.costs import cost_of, paid_for, within
from routecert.planner.plan import OFF_MENU, Rule, best_move
from routecert.predictors.base import Predictor, sizes_without_completions
from routecert.predictors.cascade.predictor import Cascade
from routecert.predictors.estimator import check_libraries, libraries_of
from routecert.predictors.numbers.predictor import Numbers
from routecert.predictors.specialists.predictor import Specialists
from routecert.ranges import NotNegative, Probability
from routecert.task import Task

if TYPE_CHECKING:
    from routecert.acquire.tuning import TuningCases


class Offers(NamedTuple):
    """What stopping is worth (n,), and for each move (moves, n) its worth net of its cost, and that cost."""

    stay: Floats
    values: Floats
    costs: Floats
    allowed: Bools


class Planner(ArrayPolicy):
    """Answers, declines or buys on to a larger pattern of its menu, whichever is worth most.

    Attributes:
        max_mean_cost, min_answered: The aim, as in `PolicyOptions`.
        model: The `class_path` and `init_args` of a scikit-learn classifier, to clone for each pattern.
        libraries: The versions that those clones were fitted with.
        menu: The patterns that `fit` chose to end on.
        cost_price: The share of an answer that one unit of cost must bring.
        forecast: The mean cost and the answered share that it expects.
        frontier: Such pairs for other aims.
        points: All that is expected of each of those plans, as `planner.frontier.Point` has it.
        decline_only_after: Sources that a case buys before it may decline.
        gives_up_at: The patterns at which it stops to save money, and expects no answers.
        staged_frontier: Those if the sources of each stage of prerequisites came only together.
    """

    name = "planner"
    adaptive: ClassVar[bool] = True

    max_mean_cost: NotNegative | None = None
    min_answered: Probability | None = None
    model: dict[str, Any] | None = None
    libraries: dict[str, str] = Field(default={})
    menu: tuple[int, ...] = ()
    cost_price: NotNegative = 0
    forecast: tuple[float, ...] = ()
    frontier: tuple[tuple[float, float], ...] = ()
    staged_frontier: tuple[tuple[float, float], ...] = ()
    points: tuple[dict[str, Any], ...] = ()
    decline_only_after: tuple[str, ...] = ()
    gives_up_at: tuple[int, ...] = ()

    def fit(self, tuning: "TuningCases") -> Self:
        return self.fit_and_simulate(tuning)[0]

    def fit_and_simulate(self, tuning: "TuningCases") -> tuple[Self, RoutedCases | None]:
        from routecert.acquire.planning import plan_menu  # serving needs none of its libraries

        found = plan_menu(tuning, self)
        rules = {f"rule.{pattern}": rule.to_arrays() for pattern, rule in found.plan.rules.items()}
        fitted = self.changed(
            libraries=self.libraries or (libraries_of(self.model) if self.model else {}),
            menu=found.plan.menu.patterns,
            cost_price=found.plan.solution.prices.cost * found.plan.menu.adaptive,
            forecast=(found.plan.cost, found.plan.expected),
            frontier=[(point.cost, point.answered) for point in found.frontier],
            points=[point.to_json() for point in found.frontier],
            gives_up_at=found.plan.gives_up_at,
            staged_frontier=found.staged_frontier,
            weights=found.models | nested(**rules),
        )
        return fitted, found.routes

    def predictor(self, task: Task, models: Predictor | None) -> Predictor:
        check_libraries(self.libraries)
        if not group_of(self.weights, "design"):  # it was planned for a black box
            return super().predictor(task, models)
        kind = Cascade if task.calls else Numbers if task.truth else Specialists
        return kind(task, self.weights, models.embedder if models else None)

    def decider(self, predictor: Predictor) -> Decider:
        return partial(
            self._step, predictor, {pattern: self.rule_at(pattern) for pattern in (OFF_MENU, *self.menu)}
        )

    def rule_at(self, pattern: int) -> Rule:
        return Rule.from_arrays(
            group_of(self.weights, f"rule.{pattern if pattern in self.menu else OFF_MENU}")
        )

    def _step(self, predictor: Predictor, rules: dict[int, Rule], position: Position) -> Step:
        scores, answer = predictor.answers(position.features, position.observed)
        sizes = sizes_without_completions(predictor.task, scores, position.observed)
        wanted, on_menu = np.zeros_like(sizes), (position.observed[:, None] == self.menu).any(axis=1)
        scores[sizes == 0], working = np.nan, np.flatnonzero(sizes)
        confidence = scores.max(axis=1)
        for here, places in rows_by_value(np.where(on_menu, position.observed, OFF_MENU)[working]):
            rule, rows = rules[here], working[places]
            if len(rule.moves):
                offers = self.offers(predictor, rule, position.take(rows), scores[rows])
                choice = best_move(offers.stay, offers.values, offers.allowed)
                wanted[rows] = np.append(0, rule.moves)[choice] & ~position.observed[rows]
            scores[rows] = rule.scores(scores[rows])
        if predictor.task.calls:  # a cascade may stop before any model has answered
            scores[np.isnan(answer)] = np.nan
        return Step(wanted, scores, sizes, confidence, answer)

    def offers(self, predictor: Predictor, rule: Rule, cases: Position, probabilities: Floats) -> Offers:
        """For cases that stand where the `rule` holds."""
        task, observed, onward = predictor.task, cases.observed, rule.moves[:, None]
        extra_cost = cost_of(task, onward & ~observed)
        allowed = (onward & ~observed & ~cases.available | observed & ~onward) == 0
        allowed &= within(paid_for(task, cases.start, observed) + extra_cost, self.budget)
        known = np.ones((len(observed), 1), dtype=np.float32)
        if rule.features:
            columns = predictor.columns(cases.features, observed)
            known = rule.features(probabilities, columns, to_masks(observed, len(task.sources)))
        values = (known @ rule.value_coefficients).T - (self.cost_price * extra_cost).astype(np.float32)
        declining: Floats | float = 0.0
        if self.decline_only_after:
            owed = (
                task.with_prerequisites(task.pattern_of(self.decline_only_after))
                & cases.available
                & ~observed
            )
            declining = -self.cost_price * cost_of(task, owed)
        # Off the menu no answer earns anything, and a case with nothing observed must buy.
        stay = np.where(observed, rule.value_of_stopping(probabilities, declining), -np.inf)
        return Offers(stay, values, extra_cost, allowed)


class BestSubset(Planner):
    """Buys one subset for every case, or as much of it as is available."""

    name = "best_subset"
    adaptive = False
