"""Predicting with a pattern's own specialist where it has one, and with the shared network elsewhere."""

import numpy as np

from routecert.arrays import Floats, Ints, rows_by_value, to_masks
from routecert.estimators.contents import keeper_of_rows
from routecert.predictors.base import Embedder
from routecert.predictors.designed import DesignedPredictor
from routecert.predictors.estimator import Estimator
from routecert.predictors.specialists.folds import ALL_FOLDS, pooled
from routecert.predictors.specialists.members import Blend, Stored, network_logits
from routecert.task import Task


class Specialists(DesignedPredictor):
    def __init__(self, task: Task, stored: Stored, embedder: Embedder | None) -> None:
        super().__init__(task, stored, embedder)
        self._specialists = {
            pattern: (own["columns"], Estimator.from_arrays(own) if "estimator" in own else Blend(own))
            for pattern, own in self.specialists.items()
        }

    @property
    def keeper_of_rows(self) -> str | None:
        models = (model for _, model in self._specialists.values() if isinstance(model, Estimator))
        return next(filter(None, (keeper_of_rows(own.model, len(own.names)) for own in models)), None)

    def probabilities(self, features: Floats, observed: Ints) -> Floats:
        found = np.empty((len(observed), len(self.task.classes)), dtype=np.float32)
        is_shared, columns = np.ones(len(observed), dtype=np.bool_), self.columns(features, observed)
        with np.errstate(all="ignore"):
            for pattern, rows in rows_by_value(observed):
                if pattern in self._specialists:
                    found[rows], is_shared[rows] = (
                        self._specialised(pattern, features[rows], columns[rows]),
                        False,
                    )
            if is_shared.any():
                masks = to_masks(observed[is_shared], len(self.widths))
                inputs = np.hstack([columns[is_shared], masks], dtype=np.float32)
                found[is_shared] = np.exp(pooled(network_logits(self.shared, inputs, ALL_FOLDS)))
        return found

    def _specialised(self, pattern: int, features: Floats, columns: Floats) -> Floats:
        read, model = self._specialists[pattern]
        if isinstance(model, Estimator):
            return model.probabilities(self.design.unscaled(features)[:, read])

        def reference() -> Floats:
            assert self.embedder is not None
            return self.embedder.fuse(
                np.hstack([features[:, own][:, : self.embedder.size] for own in self.spans])
            )

        return model.probabilities(columns[:, read], reference)
