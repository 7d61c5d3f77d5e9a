"""What a policy may be fitted on: the tuning and training roles, so that it is blind to calibration."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from routecert.acquire.encoded import EncodedCases
from routecert.acquire.engine import Engine
from routecert.acquire.loop import CasesToRoute, Loop
from routecert.acquire.policies.base import Policy
from routecert.acquire.position import Position
from routecert.acquire.progress import Progress
from routecert.acquire.state import CaseState
from routecert.arrays import Floats, Ints
from routecert.certify import CertificationOptions
from routecert.costs import paid_for
from routecert.errors import InputError
from routecert.networks.masks import to_masks, to_patterns
from routecert.predictors.base import Predictor
from routecert.rules import Rules
from routecert.splits import Role
from routecert.task import Task

if TYPE_CHECKING:
    from routecert.predictors.specialists.training import Memory, TrainedModels, TrainingCases

_DESCRIBED = 5000  # cases


@dataclass(frozen=True)
class Training:
    """What a policy needs to train models of its own.

    Attributes:
        read: Gives the cases of a training role.
        embedded: The sources whose embeddings those models read.
        memory: Gives what was fitted before on the same cases, and takes what is fitted now.
    """

    read: Callable[[Role], EncodedCases]
    embedded: Collection[int]
    seed: int
    memory: "Callable[[TrainingCases, int], Memory]"


class TuningCases:
    """The n tuning cases that have a target.

    Attributes:
        task: The sources and classes.
        certification: The test that the policy will face.
        n_calibration, n_evaluation: The sizes of that test, and of any on the evaluation cases.
        is_preview: A plan is to work out its other costs in full, for a user to choose from.
        may_shift: Calibration was not dealt at random from the same cases as these.
        models: The run's own models, if it has any.
        fixed_predictor: A predictor that must be planned for as it is, where no models can be trained.
    """

    def __init__(
        self,
        task: Task,
        models: Predictor | None,
        cases: EncodedCases,
        certification: CertificationOptions,
        n_calibration: int,
        training: Training | Predictor,
        n_evaluation: int = 0,
        is_preview: bool = False,
        may_shift: bool = False,
    ) -> None:
        self.n_evaluation, self.is_preview, self.may_shift = n_evaluation, is_preview, may_shift
        self.task, self.models = task, models
        self.certification, self.n_calibration = certification, n_calibration
        self.fixed_predictor = training if isinstance(training, Predictor) else None
        self._all_cases, self._training = cases, training
        self._specialists: tuple[TrainedModels, EncodedCases] | None = None

    @cached_property
    def cases(self) -> EncodedCases:
        if not len(known := np.flatnonzero(getattr(self._all_cases, self.certification.target) >= 0)):
            raise InputError(
                "The policy is fitted on tuning cases, and none has a target. "
                "Label them, or change certification.target."
            )
        return self._all_cases.take(known)

    @cached_property
    def engine(self) -> Engine:
        assert self.models is not None
        return Engine(self.models)

    @property
    def target(self) -> Tensor:
        """(n,) the class that an answer must agree with."""
        return torch.from_numpy(getattr(self.cases, self.certification.target)).to(self.engine.device)

    @property
    def start(self) -> Tensor:
        """(n, M) what each case starts with."""
        return self._masks(self.cases.start)

    @property
    def available(self) -> Tensor:
        return self._masks(self.cases.available)

    def state(self, observed: Tensor) -> CaseState:
        """Where the cases would stand with the sources `observed` (n, M)."""
        cases, patterns = self.cases, to_patterns(observed).cpu().numpy()
        features = self.engine.predictor.hidden(self._features, patterns)
        return self.engine.state(Position(features, cases.start, patterns, cases.available, 0 * patterns))

    def probabilities(self, observed: Ints) -> Floats:
        predictor = self.engine.predictor
        return predictor.probabilities(predictor.hidden(self._features, observed), observed)

    def route(self, policy: Policy, rows: slice = slice(None), seed: int = 0) -> Progress:
        predictor, cases = policy.predictor(self.task, self.models), self._all_cases
        chosen = cases.take(np.arange(len(cases))[rows])
        return Loop(predictor, policy, seed).run(unguarded(chosen, predictor))

    def rules_of(self, policy: Policy) -> Rules:
        """They are learnt from other cases than those on which their agreement is measured."""
        from routecert.acquire.describing import describe  # this imports scikit-learn

        predictor, held_out = policy.predictor(self.task, self.models), self._all_cases
        if self._specialists:
            models, judged = self._specialists
            learners = judged.take(np.flatnonzero(~models.cases.is_tuning))
        if not self._specialists or not len(learners):
            learners, held_out = (held_out.take(np.arange(len(held_out))[start::2]) for start in (0, 1))
        loop, parts = (
            Loop(predictor, policy),
            (own.take(np.arange(len(own))[:_DESCRIBED]) for own in (learners, held_out)),
        )
        return describe(predictor, *((own, loop.run(unguarded(own, predictor))) for own in parts))

    def mean_cost(self, policy: Policy) -> float:
        """What the tuning cases would pay under a fitted policy."""
        progress = self.route(policy)
        return float(paid_for(self.task, progress.start, progress.observed, progress.prices).mean())

    def specialists(self) -> "TrainedModels":
        """Models for any pattern, which learn from the training roles. All policies share them."""
        return self._trained()[0]

    def planning_cases(self) -> EncodedCases:
        """The cases that `specialists` predicts out of fold."""
        return self._trained()[1]

    @cached_property
    def best_order(self) -> tuple[int, ...]:
        """Forward selection by the Brier score's fall per cost. A source comes with its prerequisites."""
        task, cases = self.task, self.cases
        truth = np.eye(len(task.classes), dtype=np.float32)[getattr(cases, self.certification.target)]

        def brier(pattern: int) -> float:
            probabilities = self.probabilities(cases.start | pattern & cases.available)
            return float(np.nanmean(np.square(probabilities - truth).sum(axis=1)))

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

    @cached_property
    def _features(self) -> Floats:
        return self.cases.features_for(self.engine.predictor)

    def _masks(self, patterns: Ints) -> Tensor:
        return to_masks(torch.from_numpy(patterns).to(self.engine.device), len(self.task.sources))

    def _trained(self) -> "tuple[TrainedModels, EncodedCases]":
        # These import LightGBM and scikit-learn, which the other policies do without.
        from routecert.acquire.training_cases import training_cases
        from routecert.predictors.cascade.fitting import CascadeModels
        from routecert.predictors.specialists.fitting import SpecialistModels

        if self._specialists is None:
            given = self._training
            assert isinstance(given, Training)
            roles = [given.read("reference"), given.read("completion"), self._all_cases]
            training, judged = training_cases(
                self.task, roles, given.embedded, self.certification.target, given.seed
            )
            memory = given.memory(training, given.seed)
            if self.task.answers_numbers:
                from routecert.predictors.numbers.fitting import NumberModels

                self._specialists = NumberModels(training, given.seed, memory), judged
            elif self.task.calls:
                self._specialists = CascadeModels(training, given.seed, memory), judged
            else:
                embedder = self.models.embedder if self.models else None
                self._specialists = SpecialistModels(training, embedder, given.seed, memory), judged
        return self._specialists


def unguarded(cases: EncodedCases, predictor: Predictor) -> CasesToRoute:
    patterns = cases.start, cases.available, cases.present, np.zeros_like(cases.start)
    return CasesToRoute(cases.case_id.tolist(), *patterns, features=cases.features_for(predictor))
