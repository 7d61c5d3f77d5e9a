"""Training cases in folds, so that each can be predicted by a model that never saw it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

HELD_OUT = -1  # the fold of a case that no model learns from
# Logits (models, n, C) of some cases (n, D), by the models of some folds.
FoldLogits = Callable[[Tensor, slice], Tensor]


@dataclass(frozen=True)
class Folds:
    """Fold k's model learns from the other folds. All of them together predict a new case."""

    columns: Tensor  # (n, D)
    target: Tensor  # (n,)
    fold: Tensor  # (n,) from 0, or HELD_OUT
    judged: Tensor  # (n,) bool: may measure a model, as no encoder in its columns learnt from it
    n_folds: int
    n_classes: int

    def take(self, rows: Tensor) -> "Folds":
        own = {name: getattr(self, name)[rows] for name in ("columns", "target", "fold", "judged")}
        return replace(self, **own)

    def reading(self, columns: Tensor) -> "Folds":
        return replace(self, columns=columns)

    def learners(self, fold: int) -> Tensor:
        return ((self.fold != fold) & (self.fold != HELD_OUT)).nonzero()[:, 0]

    @property
    def n_learners(self) -> int:
        return int((self.fold != HELD_OUT).sum())

    def judges(self, most: int) -> Tensor:
        """The rows of some judged cases, evenly spaced."""
        rows = self.judged.nonzero()[:, 0]
        return rows[:: -(-len(rows) // most) or 1]

    @torch.no_grad()
    def predict(self, logits: FoldLogits) -> Tensor:
        """Each case's log-probabilities (n, C) from the models that did not learn from it."""
        found = self.columns.new_zeros(len(self.fold), self.n_classes)
        for fold in self.fold.unique().tolist():
            rows, models = self.fold == fold, slice(None) if fold == HELD_OUT else slice(fold, fold + 1)
            found[rows] = pooled(logits(self.columns[rows], models))
        return found

    def loss(self, logits: FoldLogits) -> float:
        return float(torch.nn.functional.cross_entropy(self.predict(logits), self.target))


def pooled(logits: Tensor) -> Tensor:
    """(models, n, C) to log-probabilities (n, C)."""
    return logits.mean(dim=0).log_softmax(dim=1)
