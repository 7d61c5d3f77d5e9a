"""The groups of sources that can be bought, their prices and their prerequisites."""

from itertools import combinations

import torch
from torch import Tensor

from routecert.acquire.state import CaseState
from routecert.costs import BUDGET_SLACK
from routecert.networks.masks import to_masks
from routecert.task import Task


class Groups:
    """G candidate groups, in the order that breaks ties."""

    def __init__(self, task: Task, patterns: list[int], device: torch.device) -> None:
        count = len(task.sources)
        needed = [task.with_prerequisites(pattern) & ~pattern for pattern in patterns]
        self.members = to_masks(torch.tensor(patterns, dtype=torch.int64, device=device), count)  # (G, M)
        needs = to_masks(torch.tensor(needed, dtype=torch.int64, device=device), count)
        self.costs = torch.tensor([task.cost_of(p) for p in patterns], dtype=torch.float64, device=device)
        self._demands = torch.cat([self.members, needs], dim=1).T.float()

    def affordable(self, cases: CaseState, budget: float | None) -> Tensor:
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
