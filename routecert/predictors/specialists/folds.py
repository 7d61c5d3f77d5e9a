"""Training cases in folds, so that each can be predicted by a model that never saw it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Bools, Floats, Ints, log_softmax, rows_by_value

HELD_OUT = -1  # the fold of a case that no model learns from
ALL_FOLDS = slice(None)
# Logits (models, n, C) of some cases (n, D), by the models of some folds.
FoldLogits = Callable[[Floats, slice], Floats]


@dataclass(frozen=True)
class Folds:
    """Fold k's model learns from the other folds. All of them together predict a new case.

    Attributes:
        target: The class, or with `n_classes` of 1 a number.
        fold: From 0, or `HELD_OUT`.
        judged: Whether a case may measure a model, as no encoder behind its columns learnt from it.
    """

    columns: Floats
    target: NDArray[Any]
    fold: Ints
    judged: Bools
    n_folds: int
    n_classes: int

    def take(self, rows: Ints) -> "Folds":
        own = {name: getattr(self, name)[rows] for name in ("columns", "target", "fold", "judged")}
        return replace(self, **own)

    def with_columns(self, columns: Floats) -> "Folds":
        return replace(self, columns=columns)

    def learners(self, fold: int) -> Ints:
        return np.flatnonzero((self.fold != fold) & (self.fold != HELD_OUT))

    @property
    def n_learners(self) -> int:
        return int(np.count_nonzero(self.fold != HELD_OUT))

    def judges(self, most: int) -> Ints:
        return spaced(np.flatnonzero(self.judged), most)

    def predict(self, logits: FoldLogits) -> Floats:
        """Each case's log-probabilities (n, C) from the models that did not learn from it."""
        if not len(self.fold):
            return np.zeros((0, self.n_classes), dtype=np.float32)
        return self.unseen(lambda columns, models: pooled(logits(columns, models)))

    def unseen(self, output: Callable[[Floats, slice], Floats]) -> Floats:
        """Each case's `output` (n, ...) of the models that did not learn from it."""
        parts = [
            (rows, output(self.columns[rows], ALL_FOLDS if fold == HELD_OUT else slice(fold, fold + 1)))
            for fold, rows in rows_by_value(self.fold)
        ]
        found = np.zeros((len(self.fold), *parts[0][1].shape[1:]), dtype=np.float32)
        for rows, own in parts:
            found[rows] = own
        return found

    def loss(self, logits: FoldLogits) -> float:
        return -float(self.predict(logits)[np.arange(len(self.fold)), self.target].mean())


def pooled(logits: Floats) -> Floats:
    """Turn (models, n, C) into log-probabilities (n, C)."""
    return log_softmax(logits.mean(axis=0))


def spaced(rows: Ints, most: int) -> Ints:
    return rows[:: -(-len(rows) // most) or 1]
