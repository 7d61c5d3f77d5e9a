"""Fitting the shared head and the specialists, and predicting each case with models that never saw it."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from routecert.acquire.planning.cases import PlanningCases
from routecert.networks.masks import prerequisite_masks, to_masks
from routecert.networks.precision import full_precision
from routecert.networks.specialists.blend import MEMBERS, REFERENCE, Blend, blend_weights, blended
from routecert.networks.specialists.boosting import fit_boosting
from routecert.networks.specialists.folds import HELD_OUT, Folds
from routecert.networks.specialists.linear import fit_linear
from routecert.networks.specialists.network import network_logits, new_networks, steps_for, train_networks
from routecert.networks.specialists.tensors import Weights
from routecert.protocols import ReferenceModel

_FEWEST_LEARNERS = 40  # for a specialist; a rarer pattern keeps the shared head
_FEWEST_JUDGES = 20
_BLEND_JUDGES = 6000
_ENOUGH_ALONE = 1000  # tuning cases, to plan on them alone


class Heads:
    """The models of one set of planning cases. Each is fitted once, on first need."""

    def __init__(self, cases: PlanningCases, reference: ReferenceModel, seed: int) -> None:
        self.cases, self.reference, self.seed = cases, reference, seed
        self.task, self.device = cases.task, cases.label.device
        self.judged = cases.folds.judged.nonzero()[:, 0]
        self.shared = self._predicting = self._fit_shared()
        # By pattern: the stored blend, and its probabilities for the judged cases.
        self._specialists: dict[int, tuple[Weights, Tensor] | None] = {}

    def mask(self, pattern: int) -> Tensor:
        return to_masks(torch.tensor(pattern, device=self.device), len(self.task.sources))

    def generator(self, purpose: int) -> torch.Generator:
        """One for each model, so that none depends on which were fitted before it."""
        return torch.Generator(self.device).manual_seed((self.seed + 7919 * purpose) % 2**63)

    def shared_probabilities(self, rows: Tensor, observed: Tensor) -> Tensor:
        folds = self.cases.folds.reading(self.cases.present).take(rows)  # spares a copy of the columns
        inputs = torch.cat([self.cases.columns(rows, observed), observed], dim=1)
        return folds.reading(inputs).predict(partial(network_logits, self._predicting)).exp()

    def specialist(self, pattern: int) -> tuple[Weights, Tensor] | None:
        if pattern not in self._specialists:
            with full_precision(self.device):
                self._specialists[pattern] = self._fit_specialist(pattern)
        return self._specialists[pattern]

    def like_calibration(self) -> Tensor:
        """Which judged cases to plan on: all, unless the training cases are clearly easier than tuning's."""
        cases, rows = self.cases, self.judged
        is_tuning = cases.folds.fold[rows] == HELD_OUT
        everyone = torch.ones_like(is_tuning)
        # Cases of a few units differ by more than their number suggests.
        if (~is_tuning).sum() < 2 or is_tuning.sum() < _ENOUGH_ALONE or cases.n_units < len(rows) / 2:
            return everyone
        probabilities = self.shared_probabilities(rows, cases.present[rows])
        loss = (1 - probabilities.gather(1, cases.folds.target[rows, None])).square()
        tuning, training = loss[is_tuning], loss[~is_tuning]
        noise = (tuning.var() / len(tuning) + training.var() / len(training)).sqrt()
        return is_tuning if tuning.mean() - training.mean() > 2 * noise else everyone

    def focused(self, patterns: Sequence[int]) -> "Heads":
        """For a search alone: the same, with a shared head that has practised near these patterns."""
        random, masks = self.generator(-3), torch.stack([self.mask(pattern) for pattern in patterns])

        def near(chance: Tensor) -> Tensor:
            drawn = masks[(chance[..., 0] * len(masks)).long().clamp_max(len(masks) - 1)]
            size = drawn.sum(dim=-1, keepdim=True)
            return drawn ^ (chance[..., 1:] < 0.6 / torch.where(drawn, size + 1, masks.shape[1] - size))

        focused = copy.copy(self)
        focused._predicting = self._train(self.shared, self._steps * 2 // 3, random, near)
        return focused

    @property
    def _steps(self) -> int:
        return steps_for(self.cases.folds.n_learners, 30 + 3 * len(self.task.sources), 600, 3000)

    def _fit_shared(self) -> Weights:
        folds, random = self.cases.folds, self.generator(-1)
        width = 256 if folds.n_learners >= 4000 and folds.n_classes > 4 else 128
        sizes = [folds.columns.shape[1] + len(self.task.sources), width, width, folds.n_classes]
        start = new_networks(sizes, folds.n_folds, random)
        # Plans end on small patterns, so those are drawn most.
        return self._train(start, self._steps, random, lambda u: u[..., 1:] < 0.08 + u[..., :1] ** 1.5)

    def _train(
        self, start: Weights, steps: int, random: torch.Generator, kept: Callable[[Tensor], Tensor]
    ) -> Weights:
        """`kept` makes masks (..., M) from uniform draws (..., 1 + M)."""
        cases, needs = self.cases, prerequisite_masks(self.task).to(self.device).float()
        mandatory = self.mask(self.task.mandatory_pattern)

        def masked(rows: Tensor) -> Tensor:
            chance = torch.rand(*rows.shape, 1 + len(needs), generator=random, device=self.device)
            observed = ((kept(chance).float() @ needs > 0) | mandatory) & cases.present[rows]
            return torch.cat([cases.columns(rows, observed), observed], dim=-1)

        with full_precision(self.device):
            return train_networks(start, cases.folds, steps, 5e-3, random, masked)

    def _fit_specialist(self, pattern: int) -> tuple[Weights, Tensor] | None:
        cases, mask = self.cases, self.mask(pattern)
        columns, has = mask[cases.design["source"]].nonzero()[:, 0], cases.present[:, mask].all(dim=1)
        folds = cases.folds.reading(cases.present).take(has)  # spares a copy of the columns
        fewest = min(len(folds.learners(fold)) for fold in range(folds.n_folds))
        if not len(columns) or fewest < _FEWEST_LEARNERS or folds.judged.sum() < _FEWEST_JUDGES:
            return None
        return self._fit_on(pattern, columns, has)

    def _fit_on(self, pattern: int, columns: Tensor, has: Tensor) -> tuple[Weights, Tensor]:
        """From some of the design's columns, in the cases that have the whole pattern."""
        cases, mask = self.cases, self.mask(pattern)
        everyone = cases.folds.reading(cases.folds.columns[:, columns])
        folds, judged = everyone.take(has), everyone.take(self.judged)
        members = self._fit_members(pattern, columns, folds)
        predicted = {name: judged.predict(partial(MEMBERS[name], own)) for name, own in members.items()}
        if cases.embeddings is not None:
            logits = self.reference.fuse(cases.embeddings[self.judged] * mask[:, None])
            if logits.isfinite().all():
                predicted = {REFERENCE: logits.log_softmax(dim=1)} | predicted
        rows = has[self.judged].nonzero()[:, 0]
        rows = rows[:: -(-len(rows) // _BLEND_JUDGES)]
        weights = blend_weights({name: own[rows] for name, own in predicted.items()}, judged.target[rows])
        return Blend.stored(columns, weights, members), blended(weights, predicted.__getitem__)

    def _fit_members(self, pattern: int, columns: Tensor, folds: Folds) -> dict[str, Weights]:
        random, first = self.generator(pattern), self.shared["weight0"]
        of_mask = first[:, -len(self.task.sources) :][:, self.mask(pattern)].sum(dim=1, keepdim=True)
        start = self.shared | {"weight0": first[:, columns], "bias0": self.shared["bias0"] + of_mask}
        steps = steps_for(folds.n_learners, 20, 200, 900)
        members = {
            "boosting": fit_boosting(folds, random.initial_seed()),
            "network": train_networks(start, folds, steps, 3e-3, random),
            "linear": fit_linear(folds),
        }
        return {name: member for name, member in members.items() if member}
