"""One step of a policy that is written in torch, for many cases at once on the predictor's device."""

import numpy as np
import torch
from torch import Tensor

from routecert.acquire.market import Market
from routecert.acquire.policies.base import Policy
from routecert.acquire.position import Position, Step
from routecert.acquire.state import CaseState
from routecert.costs import BUDGET_SLACK
from routecert.errors import InputError
from routecert.networks.masks import prerequisite_masks, to_masks, to_patterns
from routecert.networks.precision import full_precision
from routecert.parts import is_ours
from routecert.predictors.base import Predictor
from routecert.predictors.reference import ReferencePredictor

# The most floats that the imagined versions of one block of cases may hold.
CPU_BLOCK_FLOATS = 1 << 21
GPU_BLOCK_FLOATS = 1 << 25


class Engine:
    def __init__(self, predictor: Predictor) -> None:
        self.task, self.predictor = predictor.task, predictor
        self.device = predictor.device if isinstance(predictor, ReferencePredictor) else torch.device("cpu")
        self.market = Market(self.task, self.device)
        self._entry_cost, n_sources = self.task.cost_of(self.task.mandatory_pattern), len(self.task.sources)
        floats = GPU_BLOCK_FLOATS if self.device.type == "cuda" else CPU_BLOCK_FLOATS
        self._block = max(1, floats // predictor.versions // (n_sources * max(*predictor.widths, n_sources)))

    def state(self, position: Position) -> CaseState:
        integers = np.stack([position.start, position.observed, position.available, position.key])
        patterns, key = torch.from_numpy(integers).to(self.device).split(3)
        start, observed, available = to_masks(patterns, len(self.task.sources))
        embeddings = self.predictor.as_embeddings(position.features)
        spent = self._entry_cost + ((observed & ~start) * self.market.singles.costs).sum(dim=1)
        with full_precision(self.device):
            prediction = self.predictor.predict(embeddings, observed)
        purchases = torch.full_like(key[0], position.purchases)
        return CaseState(embeddings, observed, available, spent, key[0], purchases, *prediction)

    def step(self, policy: Policy, position: Position) -> Step:
        parts, done = [], 0
        while done < len(position.key):
            size = min(self._block, len(position.key) - done)
            try:
                parts.append(self._step(policy, position.take(slice(done, done + size))))
                done += size
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self._block = size // 2
        return Step.of_classes(*(torch.cat(own).cpu().numpy() for own in zip(*parts, strict=True)))

    def _step(self, policy: Policy, position: Position) -> tuple[Tensor, Tensor, Tensor]:
        """A case whose prediction failed buys nothing."""
        cases = self.state(position)
        wanted = torch.zeros_like(cases.key)
        with full_precision(self.device):
            may_buy = (cases.residual_size > 0) & (cases.available & ~cases.observed).any(dim=1)
            if len(rows := (may_buy & policy.unsettled(cases)).nonzero()[:, 0]):
                buyers = cases if len(rows) == len(wanted) else cases.take(rows)
                wanted[rows] = to_patterns(self._ask(policy, buyers))
        return wanted, cases.probabilities, cases.residual_size

    def _ask(self, policy: Policy, cases: CaseState) -> Tensor:
        """Ask the policy, and refuse a purchase that a live case could not make."""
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
