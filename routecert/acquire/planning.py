"""Running the planner on a run's tuning and training cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from routecert.acquire.encoded import EncodedCases
from routecert.acquire.policies.base import Policy
from routecert.acquire.tuning import TuningCases
from routecert.arrays import Arrays, Floats, Ints, to_masks
from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify import CertificationOptions
from routecert.planner.aims import LeastCost, MostAnswers
from routecert.planner.cases import PlanningCases, PredictionTable
from routecert.planner.chain import StopRule, solve_chain
from routecert.planner.forecast import CertificateForecast
from routecert.planner.frontier import frontier, staged_frontier
from routecert.planner.menus import Plan
from routecert.planner.search import NEARLY, Search
from routecert.predictors.base import Predictor
from routecert.predictors.specialists.predictor import Specialists
from routecert.splits import Population
from routecert.threads import one_thread_each

if TYPE_CHECKING:
    from routecert.acquire.policies.planned import Planner

_MAX_CHAIN_CASES = 6000


@dataclass(frozen=True)
class Planned:
    """A plan, the stored form of its models, and where it sends the training cases out of fold."""

    plan: Plan
    frontier: Sequence[tuple[float, float]]
    staged_frontier: Sequence[tuple[float, float]]
    models: Arrays
    routes: RoutedCases | None


class FixedModels:
    """The planner's `PatternModels` for a predictor that has never seen the tuning cases. It fits none."""

    def __init__(self, predictor: Predictor, tuning: TuningCases) -> None:
        known, self._predictor = tuning.cases, predictor
        target, is_tuning = getattr(known, tuning.certification.target), np.ones(len(known), dtype=np.bool_)
        self._features, n_units = known.features_for(predictor), len(set(known.unit))
        self.cases = PlanningCases(
            tuning.task, target, known.label, known.start, known.available, is_tuning, n_units
        )

    def screen(self, rows: Ints, observed: Ints) -> Floats:
        return self._predictor.probabilities(self._predictor.hidden(self._features[rows], observed), observed)

    def predict(self, rows: Ints, pattern: int) -> Floats:
        return self.screen(rows, self.cases.standing_at(rows, pattern))

    def columns(self, rows: Ints, observed: Ints) -> Floats:
        return np.nan_to_num(self._predictor.columns(self._features[rows], observed), posinf=0, neginf=0)

    def with_slower_screening(self) -> Self:
        return self

    def prepare(self, patterns: Sequence[int]) -> None:
        """Every pattern can be predicted already."""

    def to_arrays(self, patterns: Sequence[int]) -> Arrays:
        return self._predictor.stored if isinstance(self._predictor, Specialists) else {}


def plan_menu(tuning: TuningCases, policy: "Planner") -> Planned:
    models = FixedModels(tuning.fixed_predictor, tuning) if tuning.fixed_predictor else tuning.specialists()
    if policy.model and not isinstance(models, FixedModels):
        models = models.with_estimator(policy.model)
    forecast = CertificateForecast(tuning.task, tuning.certification, tuning.n_calibration)
    with one_thread_each():
        search = Search(models, forecast, policy.budget)
        plan = search.run(policy.max_mean_cost, policy.min_answered, adaptive=policy.adaptive)
        points = (frontier(search, plan), staged_frontier(search)) if policy.adaptive else ([], [])
        routes = None
        if not tuning.fixed_predictor:
            routes = _simulated(plan, search.final.table, tuning.planning_cases())
        return Planned(plan, *points, models.to_arrays(plan.menu.patterns), routes)


def _simulated(plan: Plan, table: PredictionTable, cases: EncodedCases) -> RoutedCases:
    planning, (terminal, scores), own = table.models.cases, plan.endings(), cases.take(table.rows)
    routed = RoutedCases(
        task=table.task,
        policy=PolicyRecord("plan"),
        population=Population(),
        case_id=own.case_id,
        unit=own.unit,
        role=np.full(len(own), "planning"),
        start=table.start,
        available=planning.available[table.rows],
        route=np.pad((terminal & ~table.start)[:, None], ((0, 0), (0, len(table.task.sources) - 1))),
        terminal=terminal,
        cost=plan.solution.routes.paid.astype(np.float64),
        probabilities=scores.astype(np.float64),
        residual_size=np.full(len(own), len(table.task.classes)),
        reference=own.reference,
        label=own.label,
        attributes=own.attributes,
    )
    # A case surely wanted the pattern that all go to first. One that lacks a later source may have, too.
    patterns = plan.menu.patterns or (0,)
    lacked = (patterns[0] if plan.menu.adaptive else patterns[-1]) & ~routed.available
    is_known = (lacked > 0) | (np.bitwise_or.reduce(patterns) & ~routed.available == 0)
    # The tuning cases are routed in earnest.
    return replace(routed, lacked=lacked).take(~planning.is_tuning[table.rows] & is_known)


def plan_stop_rule(
    tuning: TuningCases,
    chain: Policy,
    options: CertificationOptions,
    max_mean_cost: float | None,
    min_answered: float | None,
) -> StopRule:
    """Where to stop along the route that `chain` takes to the end."""
    task, models = tuning.task, FixedModels(tuning.engine.predictor, tuning)
    rows = np.arange(len(models.cases))[:_MAX_CHAIN_CASES]
    table, groups = PredictionTable(models, rows, None, screening=True), tuning.route(chain).groups[rows]
    passed = table.start[:, None] | np.bitwise_or.accumulate(np.pad(groups, ((0, 0), (1, 0))), axis=1)
    sizes, steps = to_masks(passed, len(task.sources)).sum(axis=2), []
    for size in range(len(task.sources) + 1):
        observed = passed[rows, (sizes == size).argmax(axis=1)]
        steps.append(table.at(observed, models.screen(rows, observed), (sizes == size).any(axis=1)))
    forecast, full_cost = CertificateForecast(task, options, tuning.n_calibration), task.full_cost or 1.0
    with one_thread_each():
        if min_answered is None:
            most = MostAnswers(full_cost if max_mean_cost is None else max_mean_cost, full_cost)
            rule = solve_chain(steps, table.start, table.label, forecast, most)
            if max_mean_cost is not None:
                return rule
            min_answered = rule.answered - NEARLY
        return solve_chain(steps, table.start, table.label, forecast, LeastCost(min_answered, full_cost))
