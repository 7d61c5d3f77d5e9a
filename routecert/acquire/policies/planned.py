"""Policies that end on a small menu of patterns, each with a model of its own."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from routecert.acquire.head_predictor import HeadPredictor
from routecert.acquire.market import BUDGET_SLACK, Market
from routecert.acquire.planning.forecast import Exam
from routecert.acquire.planning.frontier import frontier
from routecert.acquire.planning.outlook import chance_of_error, features
from routecert.acquire.planning.own_heads import EstimatorHeads, StoredHeads
from routecert.acquire.planning.rule import ENTRY, Rule, best_move, with_confidence
from routecert.acquire.planning.search import Search
from routecert.acquire.policies.base import Policy
from routecert.acquire.predictor import Predictor
from routecert.acquire.state import CaseState
from routecert.acquire.tuning import TuningCases
from routecert.networks.masks import to_masks, to_patterns
from routecert.networks.specialists.estimator import check_libraries, libraries_of
from routecert.networks.specialists.tensors import Weights, group_of, nested
from routecert.ranges import NotNegative, Probability
from routecert.task import Task


class PlanPredictor(HeadPredictor):
    """Also holds the plan's rule and outlook at each stop."""

    def __init__(
        self, task: Task, plain: Predictor, weights: Mapping[str, Tensor], menu: tuple[int, ...]
    ) -> None:
        super().__init__(task, plain, weights)
        self.menu = torch.tensor(menu, device=self.device)
        self.stops = {
            here: (Rule(**group_of(weights, f"rule.{here}")), group_of(weights, f"outlook.{here}"))
            for here in (ENTRY, *menu)
        }
        self._caps_misses = bool(self.stops[ENTRY][0].miss_price.any())

    def by_stop(self, observed: Tensor) -> Iterator[tuple[int, Tensor, Rule, Weights]]:
        patterns = to_patterns(observed)
        if len(patterns) == 1:  # a live case, which should not wait for a search
            here = int(patterns) if int(patterns) in self.stops else ENTRY
            yield here, torch.zeros_like(patterns), *self.stops[here]
            return
        at = torch.where(torch.isin(patterns, self.menu), patterns, ENTRY)
        for here in at.unique().tolist():
            yield here, (at == here).nonzero()[:, 0], *self.stops[here]

    def served(self, probabilities: Tensor, observed: Tensor) -> Tensor:
        if not self._caps_misses:
            return probabilities
        served = probabilities.clone()
        for _, rows, rule, outlook in self.by_stop(observed):
            own, emitted = probabilities[rows], probabilities[rows].argmax(dim=1)
            served[rows] = with_confidence(
                own, emitted, rule.confidence(own, emitted, chance_of_error(outlook, own))
            )
        return served


class Planner(Policy):
    """Answers, declines or buys on to a larger pattern of its menu, whichever is worth most.

    Attributes:
        max_mean_cost, min_answered: The aim, as in `PolicyOptions`.
        model: The `class_path` and `init_args` of a scikit-learn classifier, to clone for each pattern.
        libraries: The versions that those clones were fitted with.
        menu: The patterns that `fit` chose to end on.
        cost_price: The share of an answer that one unit of cost must bring.
        forecast: The mean cost and the answered share that it expects.
        frontier: Such pairs for other aims.
    """

    name = "planner"
    needs_completions = False
    has_own_models = True
    adaptive: ClassVar[bool] = True
    max_mean_cost: NotNegative | None = None
    min_answered: Probability | None = None
    model: dict[str, Any] | None = None
    libraries: dict[str, str] = Field(default={})
    menu: tuple[int, ...] = ()
    cost_price: NotNegative = 0
    forecast: tuple[float, ...] = ()
    frontier: tuple[tuple[float, float], ...] = ()

    def fit(self, tuning: TuningCases) -> Self:
        heads = tuning.heads()
        if self.model and not isinstance(heads, StoredHeads):
            heads = EstimatorHeads(heads, self.model, tuning.embedding_size)
        exam = Exam(
            tuning.task, tuning.certification, tuning.n_calibration, len(tuning.target), heads.cases.n_units
        )
        search = Search(heads, exam, self.budget)
        plan, choice = search.run(self.max_mean_cost, self.min_answered, self.adaptive)
        weights = nested(design=heads.cases.design, shared=heads.shared)
        for here, rule in plan.rules.items():
            groups = {f"rule.{here}": vars(rule), f"outlook.{here}": search.fine[here].outlook}
            if here != ENTRY and (specialist := heads.specialist(here)):
                groups[f"specialist.{here}"] = specialist[0]
            weights |= nested(**groups)
        return self.changed(
            libraries=self.libraries or (libraries_of(self.model) if self.model else {}),
            menu=plan.menu.patterns,
            cost_price=plan.cost_price,
            forecast=(choice.cost, choice.answered),
            frontier=frontier(search, choice) if self.adaptive else (),
            weights={
                name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in weights.items()
            },
        )

    def predictor(self, task: Task, plain: Predictor) -> Predictor:
        check_libraries(self.libraries)
        return PlanPredictor(task, plain, self.weights, self.menu)

    def unsettled(self, cases: CaseState) -> Tensor:
        return torch.ones_like(cases.key, dtype=torch.bool)

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        assert isinstance(predictor, PlanPredictor)
        chosen, limit = torch.zeros_like(cases.observed), torch.inf if self.budget is None else self.budget
        for here, rows, rule, outlook in predictor.by_stop(cases.observed):
            if not len(rule.moves):
                continue
            own = cases if len(rows) == len(chosen) else cases.take(rows)
            onward = to_masks(rule.moves, cases.observed.shape[1])
            bought = onward & ~own.observed[:, None]
            costs = bought.double() @ market.singles.costs
            allowed = ~(bought & ~own.available[:, None] | own.observed[:, None] & ~onward).any(dim=2)
            allowed &= own.spent[:, None] + costs <= limit * (1 + BUDGET_SLACK)
            columns = predictor.columns(own.embeddings, own.observed)
            known = features(outlook, own.probabilities, columns, own.observed)
            emitted, error = own.probabilities.argmax(dim=1), chance_of_error(outlook, own.probabilities)
            stay = rule.worth_of_stopping(own.probabilities, emitted, error)
            if here == ENTRY:  # nothing is planned to be answered there, and a blank case must buy
                stay = torch.where(own.observed.any(dim=1), 0.0, -torch.inf)
            move = best_move(stay, known @ rule.foresight - self.cost_price * costs.float(), allowed)
            chosen[rows] = onward[move - 1] & ~own.observed & (move > 0)[:, None]
        return chosen


class BestSubset(Planner):
    """Buys one subset for every case, or as much of it as is available."""

    name = "best_subset"
    adaptive = False
