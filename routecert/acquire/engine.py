"""The acquisition loop, over all cases at once."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from routecert.acquire.market import BUDGET_SLACK, Market
from routecert.acquire.policies.base import Policy
from routecert.acquire.predictor import Predictor
from routecert.acquire.state import CaseState
from routecert.errors import InputError
from routecert.networks.embedding import EmbeddedCases
from routecert.networks.masks import prerequisite_masks, to_patterns
from routecert.networks.precision import full_precision
from routecert.parts import is_ours
from routecert.task import Task

# The most floats that the imagined versions of one block of cases may hold.
CPU_BLOCK_FLOATS = 1 << 21
GPU_BLOCK_FLOATS = 1 << 25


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


@dataclass(frozen=True)
class Obstacles:
    """What ends a case with no answer. The policy sees neither mask."""

    unusual: Tensor  # (n, M) bool: once it is observed
    lacking: Tensor  # (n, M) bool: once it is wanted, as it only seems available

    def take(self, rows: Tensor | slice) -> "Obstacles":
        return Obstacles(self.unusual[rows], self.lacking[rows])


class Engine:
    """Routes cases on the device of its predictor."""

    def __init__(self, task: Task, predictor: Predictor) -> None:
        self.task, self.predictor = task, predictor
        self.device = predictor.device
        self.market = Market(task, self.device)
        self.entry_cost = task.cost_of(task.mandatory_pattern)
        floats = GPU_BLOCK_FLOATS if self.device.type == "cuda" else CPU_BLOCK_FLOATS
        self._block_floats = floats // predictor.versions

    def for_policy(self, policy: Policy) -> "Engine":
        """An engine with the policy's own models, if it has any."""
        predictor = policy.predictor(self.task, self.predictor)
        return self if predictor is self.predictor else Engine(self.task, predictor)

    def state(
        self,
        embeddings: Tensor,
        observed: Tensor,
        available: Tensor,
        start: Tensor,
        key: Tensor,
        purchases: int,
    ) -> CaseState:
        """Hide whatever is unobserved, and predict from the rest."""
        visible = torch.where(observed[:, :, None], embeddings, 0.0)
        spent = self.entry_cost + ((observed & ~start) * self.market.singles.costs).sum(dim=1)
        prediction = self.predictor.predict(visible, observed)
        return CaseState(
            visible, observed, available, spent, key, torch.full_like(key, purchases), *prediction
        )

    def decide(self, policy: Policy, cases: CaseState) -> Tensor:
        """(n, M): the group that each case buys next. A case whose prediction failed buys nothing."""
        chosen = torch.zeros_like(cases.observed)
        if not policy.reads_key:  # or one case could not decide for all at a cold start
            cases = replace(cases, key=torch.zeros_like(cases.key))
        may_buy = (cases.residual_size > 0) & (cases.available & ~cases.observed).any(dim=1)
        rows = (may_buy & policy.unsettled(cases)).nonzero()[:, 0]
        if len(rows):
            chosen[rows] = self._choose(policy, cases if len(rows) == len(chosen) else cases.take(rows))
        if policy.continue_at:
            singles = self.market.singles
            listed = torch.isin(
                to_patterns(cases.observed), torch.tensor(policy.continue_at, device=self.device)
            )
            go_on = may_buy & listed & ~chosen.any(dim=1)
            chosen |= singles.best(-singles.costs, singles.affordable(cases, policy.budget) & go_on[:, None])
        return chosen

    def _choose(self, policy: Policy, cases: CaseState) -> Tensor:
        n = len(cases.key)
        if n == 1 or policy.reads_key or cases.observed.any():
            return self._ask(policy, cases)
        # At a cold start, cases differ only in what is available, so one decides for all that are like it.
        kinds, kind = to_patterns(cases.available).unique(return_inverse=True)
        example = kind.new_zeros(len(kinds)).scatter_(0, kind, torch.arange(n, device=self.device))
        return self._ask(policy, cases.take(example))[kind]

    def _ask(self, policy: Policy, cases: CaseState) -> Tensor:
        """A purchase that a live case could not make would certify routes that are never served."""
        chosen = policy.choose(cases, self.market, self.predictor)
        if is_ours(type(policy)):  # the tests hold ours to the oracle
            return chosen
        name = type(policy).__name__
        if getattr(chosen, "dtype", None) != torch.bool or chosen.shape != cases.observed.shape:
            raise InputError(f"{name}.choose must return a boolean tensor of (cases, sources).")
        needed = chosen.float() @ prerequisite_masks(self.task).to(self.device).float() > 0
        cost = cases.spent + (chosen * self.market.singles.costs).sum(dim=1)
        limit = torch.inf if policy.budget is None else policy.budget * (1 + BUDGET_SLACK)
        faults = {
            "a source that is observed or unavailable": chosen & (cases.observed | ~cases.available),
            "a source without its prerequisites": needed & ~(cases.observed | chosen),
            "more than the budget": cost > limit,
        }
        for fault in (fault for fault, found in faults.items() if found.any()):
            raise InputError(f"{name}.choose bought {fault}. Choose among `market.singles.affordable(...)`.")
        return chosen

    def route(
        self,
        policy: Policy,
        embeddings: Tensor,
        start: Tensor,
        available: Tensor,
        key: Tensor,
        *,
        obstacles: Obstacles | None = None,
    ) -> Routes:
        """Route n cases, given the predictor's `inputs` (n, M, E), masks (n, M) and `case_keys` (n,)."""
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
                    given = (part[rows] for part in (embeddings, start, available, key))
                    self._route_block(policy, block, obstacles and obstacles.take(rows), *given)
                    done = rows.stop
                except torch.OutOfMemoryError:
                    if rows.stop - done == 1:
                        raise
                    self._block_floats = (rows.stop - done) * per_case // 2
        return routes

    def route_cases(
        self, policy: Policy, cases: EmbeddedCases, seed: int, obstacles: Obstacles | None = None
    ) -> Routes:
        """As `route`, on an engine that is made `for_policy`."""
        known = self.predictor.inputs(cases.embeddings, cases.values)
        available = cases.available | obstacles.lacking if obstacles else cases.available
        keys = case_keys(cases.case_id, seed).to(self.device)
        return self.route(policy, known, cases.start, available, keys, obstacles=obstacles)

    def _route_block(
        self,
        policy: Policy,
        into: Routes,
        obstacles: Obstacles | None,
        embeddings: Tensor,
        start: Tensor,
        available: Tensor,
        key: Tensor,
    ) -> None:
        rows, observed = torch.arange(len(key), device=self.device), start
        for purchases in range(start.shape[1] + 1):
            cases = self.state(embeddings[rows], observed, available[rows], start[rows], key[rows], purchases)
            chosen = self.decide(policy, cases)
            served = self.predictor.served(cases.probabilities, observed)
            if obstacles:
                own = obstacles.take(rows)
                ended = (observed & own.unusual | chosen & own.lacking).any(dim=1, keepdim=True)
                chosen, served = chosen & ~ended, served.masked_fill(ended, torch.nan)
            into.terminal[rows] = to_patterns(observed)
            into.spent[rows] = cases.spent
            into.probabilities[rows] = served
            into.residual_size[rows] = cases.residual_size
            buying = chosen.any(dim=1).nonzero()[:, 0]
            if not len(buying):
                return
            rows, chosen = rows[buying], chosen[buying]
            observed = observed[buying] | chosen
            into.groups[rows, purchases] = to_patterns(chosen)
