"""What a policy may be fitted on: the tuning and training roles, so that it is blind to calibration."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from routecert.acquire.engine import Engine
from routecert.acquire.planning.cases import TRAINING_ROLES, planning_cases
from routecert.acquire.planning.heads import Heads
from routecert.acquire.policies.base import Policy
from routecert.acquire.state import CaseState
from routecert.certify import CertificationOptions
from routecert.errors import InputError
from routecert.networks.embedding import EmbeddedCases
from routecert.networks.masks import to_masks
from routecert.networks.precision import full_precision
from routecert.networks.reference import ReferenceNetwork
from routecert.networks.weights import hash_tensors
from routecert.splits import Role


class TuningCases:
    """The n tuning cases that have a target.

    Attributes:
        task: The sources and classes.
        start, available: (n, M) masks.
        certification: The test that the policy will face.
        n_calibration: The size of that test.
    """

    def __init__(
        self,
        engine: Engine,
        cases: EmbeddedCases,
        certification: CertificationOptions,
        n_calibration: int,
        training: Callable[[Role], EmbeddedCases] | Heads | None = None,
    ) -> None:
        """`training` embeds a training role. Where there is none, it may be heads that are fitted."""
        self.embedding_size = cases.embeddings.shape[2]
        self._cases, self._training, self._heads = cases, training, dict[int, Heads]()
        self.engine, self.task = engine, engine.task
        self.certification, self.n_calibration = certification, n_calibration
        target: Tensor = getattr(cases, certification.target)
        known = target >= 0
        self._embeddings, self._target = cases.embeddings[known], target[known]
        self.start, self.available = cases.start[known], cases.available[known]

    @property
    def target(self) -> Tensor:
        """(n,) the class that an answer must agree with."""
        if not len(self._target):
            raise InputError(
                "The policy is fitted on tuning cases, and none has a target. "
                "Label them, or change certification.target."
            )
        return self._target

    def state(self, observed: Tensor) -> CaseState:
        """Where the cases would stand with the sources `observed` (n, M)."""
        key = torch.zeros_like(self.target)
        with full_precision(self.engine.device):
            return self.engine.state(self._embeddings, observed, self.available, self.start, key, 0)

    def mean_cost(self, policy: Policy) -> float:
        """What the tuning cases would pay under a fitted policy that draws on no chance."""
        return float(self.engine.for_policy(policy).route_cases(policy, self._cases, 0).spent.mean())

    def heads(self) -> Heads:
        """Models for any pattern, which learn from the training roles. Policies of one seed share them."""
        if isinstance(self._training, Heads):
            return self._training
        seed, reference = torch.initial_seed(), self.engine.predictor.reference
        if isinstance(reference, ReferenceNetwork):  # so that a study's seeds vary these models too
            seed += int(hash_tensors(reference.state_dict())[:8], 16)
        if seed not in self._heads:
            if self._training is None:
                raise InputError("This policy learns from the training roles. Fit it through a `Pipeline`.")
            roles = [*map(self._training, TRAINING_ROLES), self._cases]
            random = torch.Generator(self.engine.device).manual_seed(seed)
            cases = planning_cases(self.task, reference, roles, self.certification.targets_label, random)
            self._heads[seed] = Heads(cases, reference, seed)
        return self._heads[seed]

    @cached_property
    def best_order(self) -> tuple[int, ...]:
        """Forward selection by the Brier score's fall per cost. A source comes with its prerequisites."""
        task = self.task
        count, truth = len(task.sources), torch.eye(len(task.classes), device=self.engine.device)[self.target]

        def brier(pattern: int) -> float:
            extra = to_masks(torch.tensor(pattern, device=self.engine.device), count) & self.available
            return float((self.state(self.start | extra).probabilities - truth).square().sum(1).nanmean())

        order = list(task.members(bought := task.mandatory_pattern))
        while bought != task.full_pattern:
            now = brier(bought)
            options = {
                task.with_prerequisites(bought | 1 << i) for i in task.members(task.full_pattern & ~bought)
            }
            worth = {p: (now - brier(p)) / max(task.cost_of(p & ~bought), 1e-12) for p in sorted(options)}
            best = max(worth, key=worth.__getitem__)
            order += task.members(best & ~bought)
            bought = best
        return tuple(order)
