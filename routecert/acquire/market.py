"""The groups of sources that can be bought, their prices and their prerequisites."""

from dataclasses import dataclass, fields
from itertools import combinations

import torch
from torch import Tensor

from routecert.task import Task

# Lets 0.1 + 0.2 fit a budget of 0.3.
BUDGET_SLACK = 1e-9


def to_masks(patterns: Tensor, n_sources: int) -> Tensor:
    """(...) integers to (..., M) booleans."""
    return (patterns[..., None] >> torch.arange(n_sources, device=patterns.device) & 1).bool()


def to_patterns(masks: Tensor) -> Tensor:
    return (masks.long() << torch.arange(masks.shape[-1], device=masks.device)).sum(dim=-1)


def requirements(task: Task) -> Tensor:
    """(M, M) booleans: row i holds source i and all that it requires."""
    count = len(task.sources)
    return to_masks(torch.tensor([task.with_prerequisites(1 << i) for i in range(count)]), count)


@dataclass(frozen=True)
class Standing:
    """Where n cases stand. This is all that a policy sees, and it holds nothing unbought."""

    embeddings: Tensor  # (n, M, E), zero where unobserved
    observed: Tensor  # (n, M) bool
    available: Tensor  # (n, M) bool
    spent: Tensor  # (n,) float64
    key: Tensor  # (n,) int64, a hash of the seed and the case id
    purchases: Tensor  # (n,) int64, groups bought so far
    probabilities: Tensor  # (n, C)
    residual_size: Tensor  # (n,) int64

    def take(self, rows: Tensor) -> "Standing":
        return Standing(*(getattr(self, field.name)[rows] for field in fields(self)))


class Groups:
    """G candidate groups, in the order that breaks ties."""

    def __init__(self, task: Task, patterns: list[int], device: torch.device) -> None:
        count = len(task.sources)
        needed = [task.with_prerequisites(pattern) & ~pattern for pattern in patterns]
        self.members = to_masks(torch.tensor(patterns, dtype=torch.int64, device=device), count)  # (G, M)
        needs = to_masks(torch.tensor(needed, dtype=torch.int64, device=device), count)
        self.costs = torch.tensor([task.cost_of(p) for p in patterns], dtype=torch.float64, device=device)
        self._demands = torch.cat([self.members, needs], dim=1).T.float()

    def affordable(self, cases: Standing, budget: float | None) -> Tensor:
        """(n, G): unobserved, available, with prerequisites met, and within the budget."""
        obstacles = torch.cat([cases.observed | ~cases.available, ~cases.observed], dim=1)
        possible = obstacles.float() @ self._demands == 0
        if budget is None:
            return possible
        return possible & (cases.spent[:, None] + self.costs <= budget * (1 + BUDGET_SLACK))

    def best(self, scores: Tensor, allowed: Tensor) -> Tensor:
        """Each case's highest-scoring allowed group as (n, M), or no source. The first of equals wins."""
        if not len(self.members):
            return allowed.new_zeros(len(allowed), self.members.shape[1])
        winner = torch.where(allowed, scores, -torch.inf).argmax(dim=1)
        return self.members[winner] & allowed.any(dim=1, keepdim=True)

    def per_cost(self, gains: Tensor) -> Tensor:
        # A free source beats any priced one, if it gains anything.
        return gains / self.costs.clamp_min(1e-12)


class Market:
    """Single sources and pairs. Nothing here grows faster than M²."""

    def __init__(self, task: Task, device: torch.device) -> None:
        singles = [1 << index for index in range(len(task.sources))]
        pairs = [first | second for first, second in combinations(singles, 2)]
        self.singles = Groups(task, singles, device)
        self.pairs = Groups(task, pairs, device)
        self.singles_and_pairs = Groups(task, singles + pairs, device)
