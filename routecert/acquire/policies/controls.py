"""Controls: policies that use nothing of what they have bought to choose."""

import torch
from torch import Tensor

from routecert.acquire.market import Market
from routecert.acquire.policies.base import Policy
from routecert.acquire.state import CaseState
from routecert.predictors.base import Predictor


class Random(Policy):
    """Buys in a random order that depends on the case's id and the seed alone."""

    name = "random"
    reads_key = True

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        sources = torch.arange(cases.observed.shape[1], device=cases.key.device)
        mixed = cases.key[:, None] + 0x9E3779B9 * sources
        for _ in range(3):
            mixed &= 0xFFFFFFFF
            mixed = (mixed ^ mixed >> 16) * 0x45D9F3B
        allowed = market.singles.affordable(cases, self.budget)
        return market.singles.best((mixed & 0xFFFFFFFF).double(), allowed)


class BuyNothing(Policy):
    """Answers from what the case starts with."""

    name = "buy_nothing"
    needs_completions = False

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        return torch.zeros_like(cases.observed)
