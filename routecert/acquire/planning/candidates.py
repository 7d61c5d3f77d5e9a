"""The patterns that are worth trying on a menu, ranked by the shared head."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor

from routecert.acquire.market import BUDGET_SLACK
from routecert.acquire.planning.heads import Heads
from routecert.acquire.planning.outlook import cluster
from routecert.networks.masks import to_patterns

FEW_PATTERNS = 32  # up to here, all are tried
_CASES = 3000
_BRANCHES = 6
_BRANCH_STEPS = 2
_FREQUENT = 6
_RAREST = 0.02  # of the cases, for a start or an available part to count


class Ranker:
    """Scores patterns by the Brier loss on some cases. A case is shown what is available of a pattern."""

    def __init__(self, heads: Heads, rows: Tensor) -> None:
        self.heads, self.task, self.rows = heads, heads.task, rows[:_CASES]
        self._losses: dict[int, float] = {}

    def probabilities(self, pattern: int) -> Tensor:
        cases, rows = self.heads.cases, self.rows
        observed = cases.start[rows] | self.heads.mask(pattern) & cases.available[rows]
        return self.heads.shared_probabilities(rows, observed)

    def loss(self, pattern: int) -> float:
        if pattern not in self._losses:
            probabilities, target = self.probabilities(pattern), self.heads.cases.folds.target[self.rows]
            of_target = probabilities.gather(1, target[:, None])[:, 0]
            self._losses[pattern] = float((probabilities.square().sum(dim=1) - 2 * of_target).mean())
        return self._losses[pattern]

    def larger(self, pattern: int, most: float) -> list[int]:
        task = self.task
        found = {
            task.with_prerequisites(pattern | 1 << i) for i in task.members(task.full_pattern & ~pattern)
        }
        return [other for other in sorted(found) if task.cost_of(other) <= most * (1 + BUDGET_SLACK)]

    def smaller(self, pattern: int) -> list[int]:
        found = (
            pattern & ~(1 << index) for index in self.task.members(pattern & ~self.task.mandatory_pattern)
        )
        return [other for other in found if self.task.with_prerequisites(other) == other]

    def forward(self, pattern: int, most: float = torch.inf) -> Iterator[int]:
        """Add the best source per cost, again and again."""
        while steps := {other: self._fall_per_cost(pattern, other) for other in self.larger(pattern, most)}:
            yield (pattern := max(steps, key=steps.__getitem__))

    def backward(self, pattern: int) -> Iterator[int]:
        """Drop the worst source per cost, again and again. This keeps pairs that only help together."""
        while steps := {other: self._fall_per_cost(other, pattern) for other in self.smaller(pattern)}:
            yield (pattern := min(steps, key=steps.__getitem__))

    def best_within(self, most: float, seeds: Iterable[int]) -> list[int]:
        """The best subsets of at most this cost that swapping sources finds, the best first."""
        first = self.task.mandatory_pattern
        tried = {first, *self.forward(first, most), *(p for p in seeds if self.task.cost_of(p) <= most)}
        best = None
        while best != (best := min(sorted(tried), key=self.loss)):
            tried |= {other for base in (best, *self.smaller(best)) for other in self.larger(base, most)}
        return sorted(sorted(tried), key=self.loss)

    def branches(self, base: int) -> Iterator[int]:
        """Chains from `base` that each serve one kind of doubtful case."""
        probabilities = self.probabilities(base).cpu()
        doubtful = probabilities.amax(dim=1).argsort(stable=True)[: 2 * len(probabilities) // 3]
        if len(doubtful) < 30 * _BRANCHES:
            return
        columns = self.heads.cases.columns(self.rows, self.heads.mask(base)).cpu()
        place = columns / columns.var(dim=0).sum().sqrt().clamp_min(1e-6)
        points = torch.cat([2 * probabilities.sqrt(), place], dim=1)[doubtful]
        kind = torch.cdist(points, cluster(points, _BRANCHES)[0]).argmin(dim=1)
        for members in (doubtful[kind == index] for index in range(_BRANCHES)):
            if len(members) >= 30:
                own = Ranker(self.heads, self.rows[members.to(self.rows.device)])
                yield from islice(own.forward(base), _BRANCH_STEPS)

    def parts(self, pattern: int) -> tuple[int, ...]:
        """Where cases often end that buy all they can of this pattern."""
        cases, rows = self.heads.cases, self.rows
        ends = Counter(
            to_patterns(cases.start[rows] | self.heads.mask(pattern) & cases.available[rows]).tolist()
        )
        return tuple(sorted(end for end, n in ends.most_common(_FREQUENT) if n >= _RAREST * len(rows))) or (
            pattern,
        )

    def every_pattern(self) -> list[int] | None:
        """All that the prerequisites allow, where those are few."""
        found, new = set[int](), {self.task.mandatory_pattern}
        while new and len(found) <= FEW_PATTERNS:
            found |= new
            new = {other for pattern in new for other in self.larger(pattern, torch.inf)} - found
        return sorted(found) if len(found) <= FEW_PATTERNS else None

    def _fall_per_cost(self, smaller: int, larger: int) -> float:
        return (self.loss(smaller) - self.loss(larger)) / max(self.task.cost_of(larger & ~smaller), 1e-9)
