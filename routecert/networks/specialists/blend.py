"""Several models of one pattern as one: a weighted sum of their log-probabilities."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from routecert.networks.specialists.boosting import boosting_logits
from routecert.networks.specialists.folds import pooled
from routecert.networks.specialists.network import network_logits
from routecert.networks.specialists.tensors import Weights, group_of, nested

# The slowest to run comes first, and so is the first to be dropped.
MEMBERS: dict[str, Callable[[Mapping[str, Tensor], Tensor, slice], Tensor]] = {
    "boosting": boosting_logits,
    "network": network_logits,
    "linear": network_logits,
}
REFERENCE = "reference"  # the reference head, which the blend does not store
_FLOOR = -12.0  # no member may veto a class
_LEAST_GAIN = 0.0005  # in nats per case, for a member to be worth running


def blend_weights(predictions: Mapping[str, Tensor], target: Tensor) -> dict[str, float]:
    """The weights of the lowest loss on log-probabilities (n, C). Their sum acts as a temperature."""
    loss, weights = _best_weights(predictions, target)
    for name in predictions:
        if len(weights) > 1:
            loss_without, rest = _best_weights({k: predictions[k] for k in weights if k != name}, target)
            if loss_without < loss + _LEAST_GAIN:
                loss, weights = loss_without, rest
    return weights


def _best_weights(predictions: Mapping[str, Tensor], target: Tensor) -> tuple[float, dict[str, float]]:
    members = torch.stack(list(predictions.values()), dim=2).clamp_min(_FLOOR).double().cpu()
    of_target = members[torch.arange(len(target)), target.cpu()].mean(dim=0).numpy()
    # With few cases, or no error among them, equal weights that sum to 1 are the safer guess.
    even, pull = np.full(len(predictions), 1 / len(predictions)), 2 / len(target)

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = members @ torch.from_numpy(weights)
        expected = (logits.softmax(dim=1)[:, :, None] * members).sum(dim=1).mean(dim=0).numpy()
        total = float(logits.logsumexp(dim=1).mean()) - of_target @ weights
        return total + pull * np.square(weights - even).sum(), expected - of_target + 2 * pull * (
            weights - even
        )

    best = minimize(loss, even, jac=True, bounds=[(0.01, 1.5)] * len(even))
    return float(best.fun), dict(zip(predictions, best.x.tolist(), strict=True))


def blended(weights: Mapping[str, float], member: Callable[[str], Tensor]) -> Tensor:
    """Probabilities (n, C) from each member's log-probabilities."""
    return torch.stack([w * member(name).clamp_min(_FLOOR) for name, w in weights.items()]).sum(0).softmax(1)


class Blend:
    """A fitted blend, which reads some of the design's columns."""

    def __init__(self, stored: Mapping[str, Tensor]) -> None:
        self.columns = stored["columns"]
        self.weights = {name: float(weight) for name, weight in sorted(group_of(stored, "share").items())}
        self.members = {name: group_of(stored, name) for name in self.weights}

    @staticmethod
    def stored(columns: Tensor, weights: Mapping[str, float], members: Mapping[str, Weights]) -> Weights:
        shares = {name: torch.tensor(weight) for name, weight in weights.items()}
        return {"columns": columns} | nested(share=shares, **{k: members[k] for k in weights if k in members})

    def probabilities(self, columns: Tensor, reference: Callable[[], Tensor]) -> Tensor:
        own = columns[:, self.columns]

        def member(name: str) -> Tensor:
            if name == REFERENCE:
                return reference().log_softmax(dim=1)
            return pooled(MEMBERS[name](self.members[name], own, slice(None)))

        # A tree would send NaN down some branch, and answer.
        return blended(self.weights, member).masked_fill(~own.isfinite().all(dim=1, keepdim=True), torch.nan)
