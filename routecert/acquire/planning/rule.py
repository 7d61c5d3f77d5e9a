"""A plan's decisions at one stop. Planning and routing share them."""

from dataclasses import dataclass

import torch
from torch import Tensor

ENTRY = -1  # stands for every pattern that is off the menu


@dataclass(frozen=True)
class Rule:
    """The prices at one stop, in answers.

    Attributes:
        gain: (C,) what an answer earns, by its class. It is 0 where no certificate is expected.
        error_price: (C,) what a sure error costs, by the answered class.
        miss_price: (C,) what missing a case costs, by its true class.
        moves: (k,) the patterns that it may buy on to.
        foresight: (F, k) from the outlook's features to what each of those is worth, net of later costs.
    """

    gain: Tensor
    error_price: Tensor
    miss_price: Tensor
    moves: Tensor
    foresight: Tensor

    def worth_of_stopping(self, probabilities: Tensor, emitted: Tensor, error: Tensor) -> Tensor:
        """That of answering, or the 0 of declining."""
        return (self.gain[emitted] - self.burden(probabilities, emitted, error)).relu()

    def burden(self, probabilities: Tensor, emitted: Tensor, error: Tensor) -> Tensor:
        """The expected price of answering."""
        burden = self.error_price[emitted] * error
        if self.miss_price.any():
            own = probabilities.gather(1, emitted[:, None])[:, 0] * self.miss_price[emitted]
            burden = burden + probabilities @ self.miss_price - own
        return burden

    def confidence(self, probabilities: Tensor, emitted: Tensor, error: Tensor) -> Tensor:
        """The score that cutoffs apply to.

        A cap on misses sets one floor for all patterns and classes. So under such a cap, the score is made
        to reach 0.75 wherever an answer is just worth its price.
        """
        if not self.miss_price.any():
            return probabilities.amax(dim=1)
        ratio = self.burden(probabilities, emitted, error) / self.gain[emitted].clamp_min(1e-6)
        return 0.5 + 0.5 * torch.exp2(-ratio.clamp(0, 12))


def with_confidence(probabilities: Tensor, emitted: Tensor, confidence: Tensor) -> Tensor:
    """The emitted class takes the confidence, and the others share the rest as before."""
    others = probabilities.clamp_min(1e-12).scatter(1, emitted[:, None], 0.0)
    others = others * ((1 - confidence) / others.sum(dim=1))[:, None]
    return others.scatter(1, emitted[:, None], confidence[:, None])


def best_move(stay: Tensor, onward: Tensor, allowed: Tensor) -> Tensor:
    """(n,) 0 to stop, or 1 plus the position of the best allowed move, given their worths (n, k)."""
    return torch.cat([stay[:, None], torch.where(allowed, onward, -torch.inf)], dim=1).argmax(dim=1)
