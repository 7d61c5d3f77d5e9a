"""What a plan's own predictors share: a design, one model for any pattern, and specialists for some."""

import numpy as np

from routecert.arrays import Floats, Ints, group_of
from routecert.predictors.base import Embedder, Predictor
from routecert.predictors.specialists.design import Design, plain_values
from routecert.predictors.specialists.members import Stored
from routecert.task import Task

_STORED_GROUPS = ("design", "shared", "specialist")


class DesignedPredictor(Predictor):
    """It is made from its stored arrays, so that calibration runs the very models that a bundle will."""

    def __init__(self, task: Task, stored: Stored, embedder: Embedder | None) -> None:
        self.design, self.shared = Design(**group_of(stored, "design")), group_of(stored, "shared")
        embedding_widths, value_widths = self.design.widths.tolist()
        super().__init__(task, embedding_widths, value_widths, embedder)
        self.stored = {name: array for name, array in stored.items() if name.startswith(_STORED_GROUPS)}
        patterns = {int(name.partition(".")[0]) for name in group_of(stored, "specialist")}
        self.specialists = {pattern: group_of(stored, f"specialist.{pattern}") for pattern in patterns}
        self._source = self.design.source

    def own_values(self, index: int, values: Floats) -> Floats:
        return plain_values(self.task.sources[index], values)

    def columns(self, features: Floats, observed: Ints) -> Floats:
        """The design's columns, and zero where a source is unobserved."""
        with np.errstate(all="ignore"):
            return np.where(
                observed[:, None] >> self._source & 1, self.design.standardised(features), np.float32(0)
            )


def claiming_right(confidence: Floats) -> Floats:
    """(n, 2) over `GRADES`. An open answer always claims to be right, however unsure it is."""
    return np.column_stack([confidence, 0 * confidence]).astype(np.float32)
