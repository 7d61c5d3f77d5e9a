"""A learned greedy rival, in the manner of DIME (Gadgil et al., 2024)."""

from collections.abc import Iterator, Mapping
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from routecert.acquire.head_predictor import HeadPredictor
from routecert.acquire.market import Market
from routecert.acquire.planning.heads import Heads
from routecert.acquire.policies.base import Policy
from routecert.acquire.predictor import Predictor
from routecert.acquire.state import CaseState
from routecert.acquire.tuning import TuningCases
from routecert.networks.specialists.network import network_logits, new_networks
from routecert.networks.specialists.tensors import Weights, group_of, nested
from routecert.ranges import NotNegative
from routecert.task import Task

_EXPLORATION = (1.0, 0.5, 0.2)  # the share of random purchases in each round of learning
_CASES = 4000
_STEPS = 400
_LEAST_INFORMATION = 0.01  # in nats, for a source of average cost


class LearnedGreedy(Policy):
    """A network foresees what each source tells about the class. The most per cost is bought.

    Attributes:
        max_mean_cost: The aim, as in `PolicyOptions`.
        least: The information per cost below which it stops. `fit` sets it.
    """

    name = "learned_greedy"
    needs_completions = False
    has_own_models = True
    max_mean_cost: NotNegative | None = Field(default=None, exclude=True)
    least: NotNegative = 0

    def tuned_to(self) -> tuple[str, ...]:
        return ("target",)

    def predictor(self, task: Task, plain: Predictor) -> Predictor:
        return HeadPredictor(task, plain, self.weights)

    def unsettled(self, cases: CaseState) -> Tensor:
        return torch.ones_like(cases.key, dtype=torch.bool)

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        assert isinstance(predictor, HeadPredictor)
        inputs = _inputs(cases, predictor.columns(cases.embeddings, cases.observed))
        worth = market.singles.per_cost(_information(group_of(self.weights, "foresight"), inputs))
        worthwhile = (worth > self.least) | ~cases.observed.any(dim=1, keepdim=True)
        return market.singles.best(worth, market.singles.affordable(cases, self.budget) & worthwhile)

    def fit(self, tuning: TuningCases) -> Self:
        heads, task, market = tuning.heads(), tuning.task, tuning.engine.market
        random = heads.generator(-2)
        width = heads.cases.folds.columns.shape[1] + len(task.sources) + len(task.classes) + 1
        network = new_networks([width, 128, 128, len(task.sources)], 1, random)
        seen: list[tuple[Tensor, Tensor, Tensor]] = []
        for exploration in _EXPLORATION:
            seen += self._purchases(heads, market, network, exploration, random)
            if seen:
                network = _learn(network, [torch.cat(parts) for parts in zip(*seen, strict=True)], random)
        least = _LEAST_INFORMATION * len(task.sources) / (task.full_cost or 1)
        weights = nested(design=heads.cases.design, shared=heads.shared, foresight=network)
        policy = self.changed(least=least, weights=weights)
        if self.max_mean_cost is None:
            return policy
        low, high = least / 100, least * 1000
        for _ in range(12):
            policy = policy.changed(least=(low * high) ** 0.5)
            is_dear = tuning.mean_cost(policy) > self.max_mean_cost
            low, high = (policy.least, high) if is_dear else (low, policy.least)
        return policy.changed(least=high)

    def _purchases(
        self, heads: Heads, market: Market, network: Weights, exploration: float, random: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Route training cases to the end: the inputs before each purchase, its source, and what it told."""
        cases, singles = heads.cases, market.singles
        rows = torch.randint(len(cases.label), (_CASES,), generator=random, device=heads.device)
        observed = cases.start[rows]
        before = heads.shared_probabilities(rows, observed)
        while True:
            state = CaseState(before, observed, cases.available[rows], before[:, 0], rows, rows, before, rows)
            inputs = _inputs(state, cases.columns(rows, observed))
            chance = torch.rand(len(rows), 1 + observed.shape[1], generator=random, device=heads.device)
            worth = singles.per_cost(_information(network, inputs))
            chosen = singles.best(
                torch.where(chance[:, :1] < exploration, chance[:, 1:], worth),
                singles.affordable(state, None),
            )
            if not (buys := chosen.any(dim=1)).any():
                return
            rows, observed, before = rows[buys], (observed | chosen)[buys], before[buys]
            after = heads.shared_probabilities(rows, observed)
            # Its mean is the mutual information, as is that of the fall in the loss, which is far noisier.
            told = (after * ((after + 1e-6) / (before + 1e-6)).log()).sum(dim=1)
            yield inputs[buys], chosen[buys].int().argmax(dim=1), told
            before = after


def _inputs(cases: CaseState, columns: Tensor) -> Tensor:
    entropy = torch.special.entr(cases.probabilities).sum(dim=1, keepdim=True)
    return torch.cat([columns, cases.observed, cases.probabilities, entropy], dim=1)


def _information(network: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
    """(n, M) in nats. No source can tell more than the entropy, which is the last input."""
    return network_logits(network, inputs, slice(None))[0].sigmoid() * inputs[:, -1:]


@torch.enable_grad()
def _learn(start: Weights, seen: list[Tensor], random: torch.Generator) -> Weights:
    inputs, source, told = seen
    network = {name: tensor.clone().requires_grad_() for name, tensor in start.items()}
    optimizer = torch.optim.AdamW(network.values(), fused=True)
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = 4e-3 * (1 - step / _STEPS)
        rows = torch.randint(len(told), (512,), generator=random, device=told.device)
        foreseen = _information(network, inputs[rows]).gather(1, source[rows, None])[:, 0]
        (foreseen - told[rows]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return {name: tensor.detach() for name, tensor in network.items()}
