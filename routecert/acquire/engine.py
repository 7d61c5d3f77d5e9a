"""The acquisition loop, over all cases at once."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from routecert.acquire.foresight import Foresight
from routecert.acquire.market import Market, Standing, to_patterns
from routecert.acquire.policies import Policy
from routecert.task import Task

# The most floats that the imagined versions of one block of cases may hold.
CPU_BLOCK_FLOATS = 1 << 21
GPU_BLOCK_FLOATS = 1 << 25


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off gradients, autocast and TF32, which would move routes between devices."""
    if device.type != "cuda":
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
        return
    matmul, convolution = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    try:
        with torch.no_grad(), torch.autocast("cuda", enabled=False):
            yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = convolution


def case_keys(case_ids: Iterable[str], seed: int) -> Tensor:
    """(n,) 32-bit hashes, from which the random policy takes its order."""
    digests = (hashlib.blake2s(f"{seed}:{case_id}".encode(), digest_size=4).digest() for case_id in case_ids)
    return torch.tensor([int.from_bytes(digest) for digest in digests], dtype=torch.int64)


@dataclass(frozen=True)
class Routes:
    groups: Tensor  # (n, M) int64: the pattern bought in each round, then zeros
    terminal: Tensor  # (n,) int64
    spent: Tensor  # (n,) float64
    probabilities: Tensor  # (n, C)
    residual_size: Tensor  # (n,) int64


class Engine:
    """Routes cases on the device of its noise bank."""

    def __init__(self, task: Task, foresight: Foresight) -> None:
        self.task, self.foresight = task, foresight
        self.device = foresight.bank.current.device
        self.market = Market(task, self.device)
        self.entry_cost = task.cost_of(task.mandatory_pattern)
        floats = GPU_BLOCK_FLOATS if self.device.type == "cuda" else CPU_BLOCK_FLOATS
        self._block_floats = floats // len(foresight.bank.hypothetical)

    def stand(
        self,
        embeddings: Tensor,
        observed: Tensor,
        available: Tensor,
        start: Tensor,
        key: Tensor,
        purchases: int,
    ) -> Standing:
        """Hide whatever is unobserved, and predict from the rest."""
        visible = torch.where(observed[:, :, None], embeddings, 0.0)
        spent = self.entry_cost + ((observed & ~start) * self.market.singles.costs).sum(dim=1)
        prediction = self.foresight.predict(visible, observed)
        return Standing(
            visible, observed, available, spent, key, torch.full_like(key, purchases), *prediction
        )

    def decide(self, policy: Policy, cases: Standing) -> Tensor:
        """(n, M): the group that each case buys next. A case whose prediction failed buys nothing."""
        chosen = torch.zeros_like(cases.observed)
        may_buy = (cases.residual_size > 0) & (cases.available & ~cases.observed).any(dim=1)
        rows = (may_buy & policy.unsettled(cases)).nonzero()[:, 0]
        if len(rows):
            chosen[rows] = self._choose(policy, cases.take(rows))
        if policy.continue_at:
            singles = self.market.singles
            listed = torch.isin(
                to_patterns(cases.observed), torch.tensor(policy.continue_at, device=self.device)
            )
            go_on = may_buy & listed & ~chosen.any(dim=1)
            chosen |= singles.best(-singles.costs, singles.affordable(cases, policy.budget) & go_on[:, None])
        return chosen

    def _choose(self, policy: Policy, cases: Standing) -> Tensor:
        n = len(cases.key)
        if n == 1 or policy.reads_key or cases.observed.any():
            return policy.choose(cases, self.market, self.foresight)
        # At a cold start, cases differ only in what is available, so one decides for all that are like it.
        kinds, kind = to_patterns(cases.available).unique(return_inverse=True)
        example = kind.new_zeros(len(kinds)).scatter_(0, kind, torch.arange(n, device=self.device))
        return policy.choose(cases.take(example), self.market, self.foresight)[kind]

    def route(
        self, policy: Policy, embeddings: Tensor, start: Tensor, available: Tensor, key: Tensor
    ) -> Routes:
        """Route n cases, given true embeddings (n, M, E), masks (n, M) and `case_keys` (n,)."""
        n, n_sources = start.shape
        routes = Routes(
            groups=key.new_zeros(n, n_sources),
            terminal=key.new_zeros(n),
            spent=key.new_zeros(n, dtype=torch.float64),
            probabilities=embeddings.new_zeros(n, len(self.task.classes)),
            residual_size=key.new_zeros(n),
        )
        per_case, done = max(embeddings.shape[1:].numel(), n_sources**2), 0
        with full_precision(self.device):
            while done < n:
                rows = slice(done, min(n, done + max(1, self._block_floats // per_case)))
                block = Routes(*(getattr(routes, field.name)[rows] for field in fields(routes)))
                try:
                    self._route_block(
                        policy, embeddings[rows], start[rows], available[rows], key[rows], block
                    )
                    done = rows.stop
                except torch.OutOfMemoryError:
                    if rows.stop - done == 1:
                        raise
                    self._block_floats = (rows.stop - done) * per_case // 2
        return routes

    def _route_block(
        self, policy: Policy, embeddings: Tensor, start: Tensor, available: Tensor, key: Tensor, into: Routes
    ) -> None:
        rows, observed = torch.arange(len(key), device=self.device), start
        for purchases in range(start.shape[1] + 1):
            cases = self.stand(embeddings[rows], observed, available[rows], start[rows], key[rows], purchases)
            chosen = self.decide(policy, cases)
            into.terminal[rows] = to_patterns(observed)
            into.spent[rows] = cases.spent
            into.probabilities[rows] = cases.probabilities
            into.residual_size[rows] = cases.residual_size
            buying = chosen.any(dim=1).nonzero()[:, 0]
            if not len(buying):
                return
            rows, chosen = rows[buying], chosen[buying]
            observed = observed[buying] | chosen
            into.groups[rows, purchases] = to_patterns(chosen)
