"""Heads whose specialists are a user's estimator, and heads that a bundle has stored."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from routecert.acquire.head_predictor import HeadPredictor
from routecert.acquire.planning.cases import PlanningCases
from routecert.acquire.planning.heads import Heads
from routecert.networks.embedding import EmbeddedCases
from routecert.networks.specialists.design import column_names, unscaled
from routecert.networks.specialists.estimator import fit_estimator
from routecert.networks.specialists.folds import HELD_OUT, Folds
from routecert.networks.specialists.tensors import Weights
from routecert.task import Task


class EstimatorHeads(Heads):
    """The shared head still ranks the patterns, as cloning the estimator for each would take too long."""

    def __init__(self, ours: Heads, spec: Mapping[str, Any], embedding_size: int) -> None:
        vars(self).update(vars(ours), _specialists={})
        self._spec, self._names = spec, column_names(self.task, self.cases.design, embedding_size)
        self._unscaled = self.cases.folds.reading(unscaled(self.cases.design, self.cases.raw))

    def _fit_on(self, pattern: int, columns: Tensor, has: Tensor) -> tuple[Weights, Tensor]:
        everyone = self._unscaled.reading(self._unscaled.columns[:, columns])
        names, random = [self._names[column] for column in columns.tolist()], self.generator(pattern)
        stored, predicted = fit_estimator(
            self._spec, names, everyone.take(has), everyone.take(self.judged), random
        )
        return {"columns": columns} | stored, predicted


class StoredHeads(Heads):
    """A fitted plan's models, on cases that are new to them. Nothing is fitted."""

    def __init__(
        self, task: Task, predictor: HeadPredictor, cases: EmbeddedCases, target: Tensor, seed: int
    ) -> None:
        inputs = predictor.inputs(cases.embeddings, cases.values)
        known = (target >= 0) & inputs.flatten(1).isfinite().all(dim=1)
        self._predictor, self._inputs, design, target = (
            predictor,
            inputs[known],
            predictor.design,
            target[known],
        )
        held_out, everyone = torch.full_like(target, HELD_OUT), torch.ones_like(target, dtype=torch.bool)
        columns = predictor.columns(self._inputs, cases.present[known])
        folds = Folds(columns, target, held_out, everyone, len(predictor.shared["bias0"]), len(task.classes))
        masks = cases.start[known], cases.available[known], cases.present[known]
        planning = PlanningCases(
            task,
            design,
            folds,
            predictor.picked(self._inputs),
            None,
            cases.label[known],
            *masks,
            len(set(cases.unit)),
        )
        super().__init__(planning, predictor.reference, seed)

    def focused(self, patterns: Sequence[int]) -> Heads:
        return self

    def _fit_shared(self) -> Weights:
        return self._predictor.shared

    def _fit_specialist(self, pattern: int) -> tuple[Weights, Tensor] | None:
        if not (stored := self._predictor.stored_specialist(pattern)):
            return None
        observed = self.mask(pattern).expand_as(self.cases.present)
        return stored, self._predictor.predict(self._inputs * observed[:, :, None], observed)[0]
