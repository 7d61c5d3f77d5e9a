"""Answering with a number."""

from dataclasses import dataclass

import numpy as np

from routecert.arrays import Arrays, Floats, Ints, group_of, rows_by_value, to_masks
from routecert.predictors.base import Embedder
from routecert.predictors.designed import DesignedPredictor, claiming_right
from routecert.predictors.specialists.design import Design
from routecert.predictors.specialists.folds import ALL_FOLDS
from routecert.predictors.specialists.members import Blend, Stored, network_logits
from routecert.predictors.specialists.trees import Trees
from routecert.task import Task

_DIGITS = 5  # below the labels' spread; any more would differ between a batch and a single case
_FARTHEST = 8  # spreads, up to which a linear model follows a column


@dataclass(frozen=True)
class Scale:
    """Between labels and the models' targets, which have a spread of 1."""

    is_log: bool
    is_whole: bool
    centre: float
    spread: float

    def targets(self, labels: Floats) -> Floats:
        return np.asarray(((np.log(labels) if self.is_log else labels) - self.centre) / self.spread)

    def answers(self, targets: Floats) -> Floats:
        """Rounded as they will be shown, so that what is judged is what is served."""
        numbers = targets.astype(np.float64).clip(-50, 50) * self.spread + self.centre
        numbers, size = (
            (np.exp(numbers),) * 2 if self.is_log else (numbers, np.full(len(numbers), self.spread))
        )
        places = np.minimum(_DIGITS - 2 - np.floor(np.log10(size)), 0 if self.is_whole else 300)
        up, down = 10.0 ** places.clip(0), 10.0 ** (-places).clip(0)
        return np.asarray(np.round(numbers * up / down) * down / up + 0.0)


def with_straight_numbers(design: Design, columns: Floats, read: Ints) -> Floats:
    """The columns that are `read`, and then their numbers without the compression of long tails."""
    numbers = read[read < design.scales.shape[1]]
    straight = np.sinh((columns[:, numbers] * design.scales[2, numbers]).clip(-9, 9))
    return np.hstack([columns[:, read], straight.clip(-_FARTHEST, _FARTHEST)])


class Regressor:
    """One pattern's models: a line, trees for what it misses, and a share for the shared network."""

    def __init__(self, stored: Stored, design: Design) -> None:
        self.stored, self.design, self.read = stored, design, stored["columns"]
        self._trees = Trees(trees) if (trees := group_of(stored, "trees")) else None

    def estimate(self, columns: Floats, models: slice) -> Floats:
        """(n,) by the line and the trees of some folds."""
        inputs = with_straight_numbers(self.design, columns, self.read)
        line = network_logits(group_of(self.stored, "line"), inputs, models)[..., 0]
        rest = self._trees.logits(columns[:, self.read], models)[..., 1] if self._trees else 0
        return np.asarray((line + rest * self.stored["step"]).mean(axis=0))

    def blended(self, own: Floats, shared: Floats) -> Floats:
        return np.asarray(own + self.stored["share"] * (shared[:, 0] - own) + self.stored["shift"])

    def judged(self, columns: Floats, own: Floats, shared: Floats) -> Floats:
        """What the judge reads. `shared` is the network's estimate and its logit of being right."""
        return np.column_stack([columns[:, self.read], own, shared[:, 1], abs(own - shared[:, 0])]).astype(
            np.float32
        )


def scale_of(shared: Arrays) -> Scale:
    is_log, is_whole, centre, spread = shared["scale"].tolist()
    return Scale(bool(is_log), bool(is_whole), centre, spread)


def chance(logit: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-logit.clip(-30, 30))))


class Numbers(DesignedPredictor):
    def __init__(self, task: Task, stored: Stored, embedder: Embedder | None) -> None:
        super().__init__(task, stored, embedder)
        self._scale, self._network = scale_of(self.shared), group_of(self.shared, "network")
        self._models = {
            pattern: (Regressor(own, self.design), Blend(group_of(own, "judge")))
            for pattern, own in self.specialists.items()
        }

    def probabilities(self, features: Floats, observed: Ints) -> Floats:
        return self.answers(features, observed)[0]

    def answers(self, features: Floats, observed: Ints) -> tuple[Floats, Floats]:
        columns = self.columns(features, observed)
        inputs = np.hstack([columns, to_masks(observed, len(self.widths))], dtype=np.float32)
        with np.errstate(all="ignore"):
            shared = network_logits(self._network, inputs, ALL_FOLDS).mean(axis=0)
            estimate, confidence = shared[:, 0].copy(), chance(shared[:, 1])
            for pattern, rows in rows_by_value(observed):
                if pattern in self._models:
                    regressor, judge = self._models[pattern]
                    own = regressor.estimate(columns[rows], ALL_FOLDS)
                    estimate[rows] = regressor.blended(own, shared[rows])
                    confidence[rows] = judge.probabilities(
                        regressor.judged(columns[rows], own, shared[rows])
                    )[:, 0]
            return claiming_right(confidence + 0 * estimate), self._scale.answers(estimate)
