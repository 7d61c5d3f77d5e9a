"""Running the planner on a run's tuning and training cases."""

import json
import math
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
from routecert.data.answers import grades_of, silent_in
from routecert.planner.aims import LeastCost, MostAnswers
from routecert.planner.cases import PlanningCases, Predicted, PredictionTable
from routecert.planner.chain import StopRule, solve_chain
from routecert.planner.forecast import CAUTION, CertificateForecast
from routecert.planner.frontier import Point, frontier, other_points, staged_frontier
from routecert.planner.menus import Plan
from routecert.planner.search import NEARLY, Search
from routecert.predictors.base import Predictor
from routecert.predictors.designed import DesignedPredictor
from routecert.predictors.specialists.fitting import SpecialistModels
from routecert.progress import bar
from routecert.splits import Population
from routecert.store.files import hash_json
from routecert.threads import one_thread_each

if TYPE_CHECKING:
    from routecert.acquire.policies.planned import Planner

_MAX_CHAIN_CASES = 6000
_ROUNDED = 0.006  # a cost that was typed with three digits


@dataclass(frozen=True)
class Planned:
    """A plan, the stored form of its models, and where it sends the training cases out of fold."""

    plan: Plan
    frontier: Sequence[Point]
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
            tuning.task,
            target,
            known.label,
            known.start,
            known.available,
            is_tuning,
            n_units,
            known.prices(tuning.task),
        )
        self._truth = known.truth

    def screen(self, rows: Ints, observed: Ints) -> Predicted:
        task, predictor, target = self.cases.task, self._predictor, self.cases.target[rows]
        probabilities, answer = predictor.answers(predictor.hidden(self._features[rows], observed), observed)
        if task.truth:
            return Predicted(probabilities, grades_of(task, self._truth[rows], answer))
        return Predicted(probabilities, np.where(np.isnan(answer), 1, target) if task.calls else target)

    def predict(self, rows: Ints, pattern: int) -> Predicted:
        return self.screen(rows, self.cases.standing_at(rows, pattern))

    def columns(self, rows: Ints, observed: Ints) -> Floats:
        return np.nan_to_num(self._predictor.columns(self._features[rows], observed), posinf=0, neginf=0)

    def with_slower_screening(self) -> Self:
        return self

    def prepare(self, patterns: Sequence[int]) -> None:
        """Every pattern can be predicted already."""

    def to_arrays(self, patterns: Sequence[int]) -> Arrays:
        return self._predictor.stored if isinstance(self._predictor, DesignedPredictor) else {}


def plan_menu(tuning: TuningCases, policy: "Planner") -> Planned:
    models = FixedModels(tuning.fixed_predictor, tuning) if tuning.fixed_predictor else tuning.specialists()
    if policy.model and isinstance(models, SpecialistModels):
        models = models.with_estimator(policy.model)
    needed = tuning.task.with_prerequisites(tuning.task.pattern_of(policy.decline_only_after))
    sizes = tuning.n_calibration, tuning.n_evaluation
    caution = CAUTION if tuning.may_shift else 1
    forecast = CertificateForecast(tuning.task, tuning.certification, *sizes, needed, caution)
    shaping = [
        tuning.task.to_json(),
        tuning.certification.to_json(),
        policy.budget,
        policy.model,
        needed,
        sizes,
    ]
    memory, name = (
        {} if isinstance(models, FixedModels) else models.memory,
        f"frontier {hash_json(shaping)[:16]}",
    )
    previewed = _recalled(memory.get(name)) if policy.adaptive else []
    with one_thread_each(), bar("Planning", unit="menu") as progress:
        search = Search(models, forecast, policy.budget, progress.update)
        plan, points = _planned(search, policy, previewed), list[Point]()
        if policy.adaptive:
            own = Point.of(plan, policy.max_mean_cost, search.finalists, search)
            others = previewed or other_points(search, plan, thorough=tuning.is_preview)
            points = frontier(own, others)
            if tuning.is_preview:
                text = json.dumps([point.to_json() for point in (own, *others)])
                memory[name] = {"points": np.frombuffer(text.encode(), np.uint8)}
        routes = None
        if not tuning.fixed_predictor:
            routes = _simulated(plan, search.final.table, tuning.planning_cases())
        staged = staged_frontier(search) if policy.adaptive else []
        return Planned(plan, points, staged, models.to_arrays(plan.menu.patterns), routes)


def _recalled(stored: Arrays | None) -> list[Point]:
    return list(map(Point.from_json, json.loads(stored["points"].tobytes()))) if stored else []


def _planned(search: Search, policy: "Planner", previewed: Sequence[Point]) -> Plan:
    """An aim at a previewed point gives that very plan, for which every model is there."""
    if (most := policy.max_mean_cost) is not None:
        near = [own for own in previewed if own.aim == most]
        near += [own for own in previewed if math.isclose(own.cost, most, rel_tol=_ROUNDED)]
        for point in near[:1]:
            aim = MostAnswers(point.cost if point.aim is None else point.aim, search.full_cost)
            subsets = [search.fixed(search.task.parse_pattern(point.subset))] if point.subset else []
            search.finalists = search.judged([point.menu, *subsets], aim)
            return next(plan for plan in search.finalists if plan.menu == point.menu)
    return search.run(most, policy.min_answered, adaptive=policy.adaptive)


def _simulated(plan: Plan, table: PredictionTable, cases: EncodedCases) -> RoutedCases:
    planning, (terminal, scores, grades), own = table.models.cases, plan.endings(), cases.take(table.rows)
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
        attributes=own.attributes,
        **own.targets(table.task, grades),
    )
    # A case surely wanted the pattern that all go to first. One that lacks a later source may have, too.
    patterns = plan.menu.patterns or (0,)
    lacked = (patterns[0] if plan.menu.adaptive else patterns[-1]) & ~routed.available
    is_known = (lacked > 0) | (np.bitwise_or.reduce(patterns) & ~routed.available == 0)
    lacked |= silent_in(table.task, own.values) & terminal
    if table.task.calls:
        routed.probabilities[~scores.any(axis=1)] = np.nan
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
