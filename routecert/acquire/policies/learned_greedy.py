"""A learned greedy rival, in the manner of DIME (Gadgil et al., 2024)."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field
from scipy import special

from routecert.acquire.policies.base import ArrayPolicy
from routecert.acquire.position import Decider, Position, Step
from routecert.arrays import Arrays, Floats, Ints, group_of, nested, to_masks
from routecert.errors import InputError
from routecert.predictors.base import Predictor, sizes_without_completions
from routecert.predictors.specialists.folds import ALL_FOLDS
from routecert.predictors.specialists.members import network_logits
from routecert.predictors.specialists.network import Learner, new_networks
from routecert.predictors.specialists.predictor import Specialists
from routecert.ranges import NotNegative
from routecert.task import Task

if TYPE_CHECKING:
    from routecert.acquire.tuning import TuningCases
    from routecert.planner.cases import PatternModels

_EXPLORATION = (1.0, 0.5, 0.2)  # the share of random purchases in each round of learning
_CASES = 4000
_STEPS = 400
_LEAST_INFORMATION = 0.01  # in nats, for a source of average cost

# The inputs before some purchases, the source that each bought, and the information that it gave.
Purchases = tuple[Floats, Ints, Floats]


class LearnedGreedy(ArrayPolicy):
    """A network predicts what each source tells about the class. The most per cost is bought.

    Attributes:
        max_mean_cost: The aim, as in `PolicyOptions`.
        least: The information per cost below which it stops. `fit` sets it.
    """

    name = "learned_greedy"

    max_mean_cost: NotNegative | None = Field(default=None, exclude=True)
    least: NotNegative = 0

    def tuned_to(self) -> tuple[str, ...]:
        return ("target",)

    def predictor(self, task: Task, models: Predictor | None) -> Predictor:
        return Specialists(task, self.weights, models.embedder if models else None)

    def decider(self, predictor: Predictor) -> Decider:
        return partial(self._step, predictor, group_of(self.weights, "information"))

    def _step(self, predictor: Predictor, network: Arrays, position: Position) -> Step:
        task, observed = predictor.task, position.observed
        probabilities = predictor.probabilities(position.features, observed)
        inputs = _inputs(task, predictor.columns(position.features, observed), observed, probabilities)
        value = _per_cost(task, network, inputs)
        sizes = sizes_without_completions(task, probabilities, observed)
        allowed = position.affordable(task, self.budget) & (sizes > 0)[:, None]
        allowed &= (value > self.least) | (observed == 0)[:, None]
        best = np.where(allowed, value, -np.inf).argmax(axis=1)
        return Step.of_classes(np.where(allowed.any(axis=1), 1 << best, 0), probabilities, sizes)

    def fit(self, tuning: "TuningCases") -> Self:
        if tuning.fixed_predictor:
            raise InputError("The learned_greedy policy trains its own models, so it cannot use a ready one.")
        models, task = tuning.specialists(), tuning.task
        random = models.random(-2)
        width = len(models.training.design.read) + len(task.sources) + len(task.classes) + 1
        network, seen = new_networks([width, 128, 128, len(task.sources)], 1, random), list[Purchases]()
        for exploration in _EXPLORATION:
            seen += _explore(models, network, exploration, random)
            network = _learn(network, seen, random) if seen else network
        least = _LEAST_INFORMATION * len(task.sources) / (task.full_cost or 1)
        policy = self.changed(least=least, weights=models.to_arrays([]) | nested(information=network))
        if self.max_mean_cost is None:
            return policy
        low, high = least / 100, least * 1000
        for _ in range(12):
            policy = policy.changed(least=(low * high) ** 0.5)
            is_dear = tuning.mean_cost(policy) > self.max_mean_cost
            low, high = (policy.least, high) if is_dear else (low, policy.least)
        return policy.changed(least=high)


def _explore(
    models: "PatternModels", network: Arrays, exploration: float, random: np.random.Generator
) -> Iterator[Purchases]:
    """Route planning cases to the end."""
    cases, task = models.cases, models.cases.task
    rows = random.integers(len(cases), size=_CASES)
    observed = cases.start[rows]
    before = models.screen(rows, observed).probabilities
    while True:
        inputs = _inputs(task, models.columns(rows, observed), observed, before)
        allowed = Position(inputs, observed, observed, cases.available[rows], rows).affordable(task, None)
        if not (buys := allowed.any(axis=1)).any():
            return
        explores = random.random((len(rows), 1)) < exploration
        value = np.where(explores, random.random(allowed.shape), _per_cost(task, network, inputs))
        source = np.where(allowed, value, -np.inf).argmax(axis=1)[buys]
        rows, observed, before = rows[buys], observed[buys] | 1 << source, before[buys]
        after = models.screen(rows, observed).probabilities
        # Its mean is the mutual information, as is that of the fall in the loss, which is far noisier.
        yield inputs[buys], source, (after * np.log((after + 1e-6) / (before + 1e-6))).sum(axis=1)
        before = after


def _inputs(task: Task, columns: Floats, observed: Ints, probabilities: Floats) -> Floats:
    entropy = special.entr(probabilities).sum(axis=1, keepdims=True)
    return np.hstack([columns, to_masks(observed, len(task.sources)), probabilities, entropy])


def _per_cost(task: Task, network: Arrays, inputs: Floats) -> Floats:
    """(n, M) in nats per cost. No source can tell more than the entropy, which is the last input."""
    information = special.expit(network_logits(network, inputs, ALL_FOLDS)[0]) * inputs[:, -1:]
    return np.asarray(information / np.array([max(source.cost, 1e-12) for source in task.sources]))


def _learn(start: Arrays, seen: list[Purchases], random: np.random.Generator) -> Arrays:
    inputs, source, gained = (np.concatenate(parts) for parts in zip(*seen, strict=True))

    def squared_error_slope(rows: Ints, logits: Floats) -> Floats:
        place = 0, np.arange(len(rows)), source[rows]
        entropy, slope = inputs[rows, -1], np.zeros_like(logits)
        share = special.expit(logits[place])
        slope[place] = (share * entropy - gained[rows]) * entropy * share * (1 - share) / len(rows)
        return slope

    learner = Learner(start)
    for step, rows in enumerate(random.integers(len(gained), size=(_STEPS, 512))):
        learner.backpropagate(inputs[rows][None], partial(squared_error_slope, rows))
        learner.step(4e-3 * (1 - step / _STEPS))
    return learner.copy()
