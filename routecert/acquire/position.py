"""What the loop tells a policy before each purchase, and what it is told back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from routecert.arrays import Bools, Floats, Ints
from routecert.costs import paid_for, within
from routecert.task import Task


@dataclass(frozen=True)
class Position:
    """Where n cases stand. It holds nothing unbought.

    Attributes:
        features: (n, any) the predictor's, and zero where unobserved.
        start, observed, available: (n,) patterns.
        key: (n,) a hash of the seed and the case id. It is 0 unless the policy `reads_key`.
        purchases: The groups bought so far.
    """

    features: Floats
    start: Ints
    observed: Ints
    available: Ints
    key: Ints
    purchases: int = 0

    def take(self, rows: Ints | slice) -> "Position":
        patterns = self.start[rows], self.observed[rows], self.available[rows]
        return Position(self.features[rows], *patterns, self.key[rows], self.purchases)

    def affordable(self, task: Task, budget: float | None) -> Bools:
        """(n, M) the single sources that are unobserved, available, within the budget and not orphans."""
        bits, observed = 1 << np.arange(len(task.sources)), self.observed[:, None]
        needs = np.array([task.with_prerequisites(bit) for bit in bits.tolist()])
        is_open = (needs & ~observed == bits) & (self.available[:, None] & bits > 0)
        paid = paid_for(task, self.start, self.observed)[:, None] + [source.cost for source in task.sources]
        return np.asarray(is_open & within(paid, budget))


@dataclass(frozen=True)
class Step:
    """What n cases buy next, as patterns, and what holds for those that buy nothing.

    Attributes:
        scores: (n, C) the probabilities that cutoffs apply to, or NaN where the model fails.
        residual_size: (n,) the classes that are still possible, or 0 where the model fails.
        confidence: (n,) the chance that the answer is right.
        answer: (n,) a number, or the position of the model whose answer it is. NaN for a class.
    """

    wanted: Ints
    scores: Floats
    residual_size: Ints
    confidence: Floats
    answer: Floats

    @classmethod
    def of_classes(cls, wanted: Ints, probabilities: Floats, residual_size: Ints) -> "Step":
        return cls(
            wanted, probabilities, residual_size, probabilities.max(axis=1), np.full(len(wanted), np.nan)
        )


Decider = Callable[[Position], Step]
