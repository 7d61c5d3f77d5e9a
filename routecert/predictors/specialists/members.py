"""Running the stored networks and trees, and their blend, with NumPy alone."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Floats, group_of, log_softmax
from routecert.predictors.specialists.folds import ALL_FOLDS, FoldLogits, Folds, pooled
from routecert.predictors.specialists.trees import Trees

Stored = Mapping[str, NDArray[Any]]
MEMBERS = ("boosting", "network", "linear")  # the slowest to run comes first, and so is dropped first
LOWEST_LOG_PROBABILITY = -12.0  # no member may veto a class
REFERENCE = "reference"  # the reference head, which a blend may weigh and does not store


def network_logits(weights: Stored, columns: Floats, models: slice) -> Floats:
    """(models, n, C) from a stack of ReLU networks. A linear model has one layer."""
    hidden = columns
    for layer in range(len(weights) // 2):
        hidden = (np.maximum(hidden, 0, out=hidden) if layer else hidden) @ weights[f"weight{layer}"][models]
        hidden += weights[f"bias{layer}"][models]
    return hidden


def member_logits(name: str, stored: Stored) -> FoldLogits:
    return Trees(stored).logits if name == "boosting" else partial(network_logits, stored)


def blended(shares: Mapping[str, float], member: Callable[[str], Floats]) -> Floats:
    """Probabilities (n, C) from a weighted sum of the members' log-probabilities."""
    parts = [share * member(name).clip(LOWEST_LOG_PROBABILITY) for name, share in shares.items()]
    return np.exp(log_softmax(np.sum(parts, axis=0)))


class Blend:
    """Several models of one pattern as one."""

    def __init__(self, stored: Stored) -> None:
        self.shares = {name: float(share) for name, share in sorted(group_of(stored, "share").items())}
        self.members = {name: member_logits(name, group_of(stored, name)) for name in self.shares}

    def out_of_fold(self, cases: Folds) -> Floats:
        return blended(self.shares, lambda name: cases.predict(self.members[name]))

    def probabilities(self, columns: Floats, reference: Callable[[], Floats] | None = None) -> Floats:
        def member(name: str) -> Floats:
            if name == REFERENCE and reference:
                return log_softmax(reference())
            return pooled(self.members[name](columns, ALL_FOLDS))

        found = blended(self.shares, member)
        found[~np.isfinite(columns).all(axis=1)] = (
            np.nan
        )  # a tree would send NaN down some branch, and answer
        return found
