"""The patterns that are worth trying on a menu, ranked by the screening model."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from routecert.arrays import Ints
from routecert.costs import BUDGET_SLACK
from routecert.planner.cases import PatternModels, Predicted
from routecert.planner.state_fitting import cluster

MAX_MENU = 6
FEW_PATTERNS = 32  # up to here, all are tried
RANKED_CASES = 2000
_BRANCHES, _BRANCH_STEPS, _FEWEST_IN_A_BRANCH = 6, 2, 30
_RAREST = 0.02  # of the cases, for a start or an available part to count


class Ranker:
    """Scores patterns by the Brier loss on some cases. A case is shown what is available of a pattern."""

    def __init__(self, models: PatternModels, rows: Ints) -> None:
        self.models, self.task, self.rows = models, models.cases.task, rows[:RANKED_CASES]
        self._losses: dict[int, float] = {}

    def loss(self, pattern: int) -> float:
        if pattern not in self._losses:
            probabilities, target = self._predicted(pattern)
            of_target = probabilities[np.arange(len(self.rows)), target]
            self._losses[pattern] = (
                float(np.nanmean(np.square(probabilities).sum(axis=1) - 2 * of_target)) + 1
            )
        return self._losses[pattern]

    def forward(self, pattern: int, most: float = np.inf) -> Iterator[int]:
        """Add the best sources per cost, again and again."""
        while steps := {other: self._fall_per_cost(pattern, other) for other in self._larger(pattern, most)}:
            for other in sorted(steps, key=steps.__getitem__, reverse=True)[: _stride(pattern)]:
                if other & ~pattern and self._fits(pattern | other, most):
                    yield (pattern := pattern | other)

    def backward(self, pattern: int) -> Iterator[int]:
        """Drop the worst sources per cost, again and again. This keeps pairs that only help together."""
        while steps := {other: self._fall_per_cost(other, pattern) for other in self._smaller(pattern)}:
            for other in sorted(steps, key=steps.__getitem__)[: _stride(pattern)]:
                yield (pattern := pattern & other)

    def best_within(self, most: float, seeds: Iterable[int]) -> list[int]:
        """The best subsets of at most this cost that swapping sources finds, the best first."""
        tried = {self.task.mandatory_pattern, *(seed for seed in seeds if self._fits(seed, most))}
        best = None
        while best != (best := min(sorted(tried), key=self.loss)):
            weakest = sorted(self._smaller(best), key=self.loss)[:MAX_MENU]
            tried |= {other for base in (best, *weakest) for other in self._larger(base, most)}
        return sorted(sorted(tried), key=self.loss)

    def branches(self, base: int) -> Iterator[int]:
        """Chains from `base` that each serve one cluster of the less confident cases."""
        probabilities = np.nan_to_num(self._predicted(base).probabilities)
        unsure = np.argsort(probabilities.max(axis=1), kind="stable")[: 2 * len(probabilities) // 3]
        if len(unsure) < _FEWEST_IN_A_BRANCH * _BRANCHES:
            return
        columns = self.models.columns(self.rows, self._observed(base))
        position = columns / max(np.sqrt(columns.var(axis=0).sum()), 1e-6)
        clusters = cluster(np.hstack([2 * np.sqrt(probabilities), position])[unsure], _BRANCHES).labels_
        for members in (unsure[clusters == index] for index in range(_BRANCHES)):
            if len(members) >= _FEWEST_IN_A_BRANCH:
                yield from islice(Ranker(self.models, self.rows[members]).forward(base), _BRANCH_STEPS)

    def parts(self, pattern: int) -> tuple[int, ...]:
        """Where cases often end that buy all they can of this pattern."""
        ends = Counter(self._observed(pattern).tolist()).most_common(MAX_MENU)
        return tuple(sorted(end for end, n in ends if n >= _RAREST * len(self.rows))) or (pattern,)

    def every_pattern(self) -> list[int] | None:
        """All that the prerequisites allow, where those are few."""
        found, new = set[int](), {self.task.mandatory_pattern}
        while new and len(found) <= FEW_PATTERNS:
            found |= new
            new = {other for pattern in new for other in self._larger(pattern, np.inf)} - found
        return sorted(found) if len(found) <= FEW_PATTERNS else None

    def _observed(self, pattern: int) -> Ints:
        cases = self.models.cases
        return cases.start[self.rows] | pattern & cases.available[self.rows]

    def _predicted(self, pattern: int) -> Predicted:
        return self.models.screen(self.rows, self._observed(pattern))

    def _fits(self, pattern: int, most: float) -> bool:
        return self.task.cost_of(pattern) <= most * (1 + BUDGET_SLACK)

    def _larger(self, pattern: int, most: float) -> list[int]:
        task = self.task
        found = {
            task.with_prerequisites(pattern | 1 << i) for i in task.members(task.full_pattern & ~pattern)
        }
        return [other for other in sorted(found) if self._fits(other, most)]

    def _smaller(self, pattern: int) -> list[int]:
        found = (pattern & ~(1 << i) for i in self.task.members(pattern & ~self.task.mandatory_pattern))
        return [other for other in found if self.task.with_prerequisites(other) == other]

    def _fall_per_cost(self, smaller: int, larger: int) -> float:
        return (self.loss(smaller) - self.loss(larger)) / max(self.task.cost_of(larger & ~smaller), 1e-9)


def _stride(pattern: int) -> int:
    """Sources to add or drop before ranking again. A share of a large pattern keeps the time near linear."""
    return max(1, pattern.bit_count() // 4)
