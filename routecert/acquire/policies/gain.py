"""Policies that buy what the completions expect to help most."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from routecert.acquire.market import Groups, Market
from routecert.acquire.policies.base import Policy
from routecert.acquire.state import CaseState
from routecert.predictors.base import Predictor
from routecert.predictors.completing import information, mean_residual_size
from routecert.ranges import NotNegative


class GainPolicy(Policy):
    """Scores groups by how far they are expected to shrink the residual set.

    Attributes:
        tolerance: The expected fall in |L| that a gain must exceed to count as positive.
    """

    pair_rounds: ClassVar[float] = 1  # in how many rounds a typical case scores pairs
    tolerance: NotNegative = 0.2

    def groups_scored(self, n_sources: int, rounds: float) -> float:
        return rounds * n_sources + min(self.pair_rounds, rounds) * math.comb(n_sources, 2)

    def gains(self, cases: CaseState, groups: Groups, predictor: Predictor) -> Tensor:
        """(n, G): the expected fall in |L|, and −∞ for a group that cannot be bought."""
        allowed = groups.affordable(cases, self.budget)
        case, group = allowed.nonzero(as_tuple=True)
        after = cases.observed[case] | groups.members[group]
        sizes = torch.ones(len(case), dtype=torch.float64, device=case.device)
        # A group that completes the case leaves nothing to draw, so its |L| is 1.
        partial = (~after.all(dim=1)).nonzero()[:, 0]
        if len(partial):
            versions = predictor.imagine(cases.embeddings, cases.observed)
            sizes[partial] = predictor.expect(mean_residual_size, versions, case[partial], after[partial])
        gains = sizes.new_full(allowed.shape, -torch.inf)
        gains[case, group] = cases.residual_size[case] - sizes
        return gains

    def best_buy(self, cases: CaseState, groups: Groups, predictor: Predictor) -> Tensor:
        gains = self.gains(cases, groups, predictor)
        return groups.best(groups.per_cost(gains), gains > self.tolerance)


class Greedy(GainPolicy):
    """Buys the single source with the best gain per cost."""

    name = "greedy"
    pair_rounds = 0

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        return self.best_buy(cases, market.singles, predictor)


class LookAhead(GainPolicy):
    """Greedy, and then pairs for the cases that no single source helps."""

    name = "look_ahead"

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        chosen = self.best_buy(cases, market.singles, predictor)
        stuck = (~chosen.any(dim=1)).nonzero()[:, 0]
        if len(stuck):
            chosen[stuck] = self.best_buy(cases.take(stuck), market.pairs, predictor)
        return chosen


class OpenLoop(GainPolicy):
    """Buys once: the single or pair with the largest gain, as there is no second chance."""

    name = "open_loop"

    def unsettled(self, cases: CaseState) -> Tensor:
        return (cases.residual_size > 1) & (cases.purchases == 0)

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        groups = market.singles_and_pairs
        gains = self.gains(cases, groups, predictor)
        largest = gains == gains.amax(dim=1, keepdim=True)
        return groups.best(-groups.costs, largest & (gains > self.tolerance))


class Replan(GainPolicy):
    """Plans the best single or pair per cost, buys its most promising source, and plans again."""

    name = "replan"
    pair_rounds = math.inf

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        groups = market.singles_and_pairs
        gains = self.gains(cases, groups, predictor)
        scores = groups.per_cost(gains)
        plan = groups.best(scores, gains > self.tolerance)
        alone = scores[:, : plan.shape[1]]
        return market.singles.best(alone, plan & alone.isfinite())


class InformationGain(Policy):
    """Buys the source that is expected to tell most about the class, per cost.

    Attributes:
        least: The information, in nats, below which a source is not worth buying.
    """

    name = "information_gain"
    least: NotNegative = 1e-3

    def groups_scored(self, n_sources: int, rounds: float) -> float:
        return rounds * n_sources

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        singles = market.singles
        allowed = singles.affordable(cases, self.budget)
        case, source = allowed.nonzero(as_tuple=True)
        gains = torch.zeros_like(allowed, dtype=torch.float64)
        if len(case):
            versions = predictor.imagine(cases.embeddings, cases.observed)
            after = cases.observed[case] | singles.members[source]
            gains[case, source] = predictor.expect(information, versions, case, after)
        return singles.best(singles.per_cost(gains), allowed & (gains > self.least))
