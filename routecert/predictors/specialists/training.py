"""What the models of any plan are trained on, and how each is fitted only once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from routecert.arrays import Arrays, Bools, Floats, Ints, to_masks
from routecert.planner.cases import PlanningCases, Predicted
from routecert.predictors.specialists.design import Design
from routecert.predictors.specialists.folds import Folds

FEWEST_LEARNERS = 40  # for a specialist; a rarer pattern keeps the shared model
_FEWEST_JUDGES = 20
# Fitted models and plans by name. A preview keeps them in the run folder, so that certifying fits none again.
Memory = dict[str, Arrays]


@dataclass(frozen=True)
class TrainingCases:
    """The training and tuning cases, of which the `judged` ones are also the `planning` cases.

    Attributes:
        folds: With the design's standardised columns.
        features: What those columns were made from.
        embeddings: (n, M, E), where the reference head has something to add.
        truth: (n, any) what judges open answers.
    """

    design: Design
    folds: Folds
    features: Floats
    present: Bools
    embeddings: Floats | None
    planning: PlanningCases
    truth: Floats


class TrainedModels(ABC):
    """The planner's `PatternModels`: one shared model for any pattern, and specialists for a menu's."""

    def __init__(self, training: TrainingCases, seed: int, memory: Memory) -> None:
        self.training, self.seed, self.memory = training, seed, memory
        self.cases, self.task = training.planning, training.planning.task
        self._folds, self._source = training.folds, training.design.source
        self._judged_rows = np.flatnonzero(self._folds.judged)
        self._judged = self._folds.take(self._judged_rows)

    @abstractmethod
    def screen(self, rows: Ints, observed: Ints) -> Predicted: ...

    @abstractmethod
    def prepare(self, patterns: Sequence[int]) -> None: ...

    @abstractmethod
    def predict(self, rows: Ints, pattern: int) -> Predicted: ...

    @abstractmethod
    def to_arrays(self, patterns: Sequence[int]) -> Arrays:
        """What the predictor is made from."""

    def with_slower_screening(self) -> Self:
        return self

    def columns(self, rows: Ints, observed: Ints) -> Floats:
        return np.asarray(
            self._judged.columns[rows] * to_masks(observed, len(self.task.sources))[:, self._source]
        )

    def random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose % 2**64])

    def _once(self, name: str, fit: Callable[[], Arrays]) -> Arrays:
        if name not in self.memory:
            self.memory[name] = fit()
        return self.memory[name]

    def _random_masks(self, random: np.random.Generator) -> Bools:
        """(many, M). Plans end on small patterns, so those are drawn most."""
        task, count = self.task, len(self.task.sources)
        draws = random.random((8192, 1 + count))
        kept = draws[:, 1:] < 0.08 + draws[:, :1] ** 1.5
        needs = to_masks(np.array([task.with_prerequisites(1 << i) for i in range(count)]), count)
        return np.asarray((kept @ needs.astype(np.float32) > 0) | to_masks(task.mandatory_pattern, count))

    def _masked_inputs(self, random: np.random.Generator) -> Callable[[Ints], Floats]:
        """Makes a network's batch of any rows: their columns and masks, under random patterns."""
        # In row order, or each `take` would first copy the whole array.
        inputs = np.ascontiguousarray(np.hstack([self._folds.columns, self.training.present]))
        masks = self._random_masks(random).take(
            np.append(self._source, range(len(self.task.sources))), axis=1
        )

        def masked(rows: Ints) -> Floats:
            batch = inputs.take(rows, axis=0)
            batch *= masks.take(random.integers(len(masks), size=rows.shape), axis=0)
            return batch

        return masked

    def _cases_at(self, pattern: int) -> tuple[Ints, Ints] | None:
        """The pattern's columns, and the rows that have all of it, unless those are too few."""
        mask = to_masks(pattern, len(self.task.sources))
        read = np.flatnonzero(mask[self._source])
        rows = np.flatnonzero(self.training.present[:, mask].all(axis=1))
        folds = self._folds.with_columns(self._folds.columns[:, :0]).take(rows)
        fewest = min(len(folds.learners(fold)) for fold in range(folds.n_folds))
        enough = fewest >= FEWEST_LEARNERS and folds.judged.sum() >= _FEWEST_JUDGES
        return (read, rows) if enough and (len(read) or any(mask[list(self.task.calls)])) else None
