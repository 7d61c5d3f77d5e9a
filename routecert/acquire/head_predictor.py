"""Predicting with a policy's own models: a specialist where it has one, and the shared head elsewhere."""

from collections.abc import Mapping

import torch
from torch import Tensor

from routecert.acquire.predictor import Predictor
from routecert.networks.masks import to_patterns
from routecert.networks.plain_values import plain_width, with_values
from routecert.networks.specialists.blend import REFERENCE, Blend
from routecert.networks.specialists.design import designed, unscaled
from routecert.networks.specialists.estimator import Estimator
from routecert.networks.specialists.folds import pooled
from routecert.networks.specialists.network import network_logits
from routecert.networks.specialists.tensors import Weights, group_of
from routecert.task import Task


class HeadPredictor(Predictor):
    """Its cases hold each source's plain values behind its embedding."""

    def __init__(self, task: Task, plain: Predictor, weights: Mapping[str, Tensor]) -> None:
        super().__init__(plain.reference, plain.device)
        self.task, self.design, self.shared = task, group_of(weights, "design"), group_of(weights, "shared")
        self._stored = group_of(weights, "specialist")
        patterns = sorted({int(name.partition(".")[0]) for name in self._stored})
        self.specialists = {
            pattern: Estimator.loaded(own) if "estimator" in own else Blend(own)
            for pattern, own in zip(patterns, map(self.stored_specialist, patterns), strict=True)
        }
        self.n_values = max(map(plain_width, task.sources))

    def stored_specialist(self, pattern: int) -> Weights:
        return group_of(self._stored, str(pattern))

    def inputs(self, embeddings: Tensor, values: Tensor) -> Tensor:
        return with_values(self.task, embeddings, values)

    def embedded_sources(self, embedding_size: int) -> set[int]:
        """Those whose embedding it reads. The encoders of the others need not run."""
        if any(isinstance(own, Blend) and REFERENCE in own.weights for own in self.specialists.values()):
            return set(range(len(self.task.sources)))
        stride = embedding_size + self.n_values
        return {
            place // stride for place in self.design["picked"].tolist() if place % stride < embedding_size
        }

    def picked(self, inputs: Tensor) -> Tensor:
        return inputs.flatten(1).index_select(1, self.design["picked"])

    def columns(self, inputs: Tensor, observed: Tensor) -> Tensor:
        return designed(self.design, self.picked(inputs), observed)

    def _predict(self, embeddings: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        n, n_classes = len(observed), len(self.task.classes)
        if n > 1 and not observed.any():  # at a cold start, all cases are alike
            alike, size = self._predict(embeddings[:1], observed[:1])
            return alike.expand(n, -1), size.expand(n)
        columns, patterns = self.columns(embeddings, observed), to_patterns(observed)
        if n == 1 and int(patterns) in self.specialists:  # a live case, which should not wait for a search
            return self._specialised(int(patterns), columns, embeddings), torch.full_like(patterns, n_classes)
        probabilities, is_shared = (
            columns.new_empty(n, n_classes),
            torch.ones_like(patterns, dtype=torch.bool),
        )
        for pattern in set(patterns.unique().tolist()) & set(self.specialists):
            rows = (patterns == pattern).nonzero()[:, 0]
            probabilities[rows] = self._specialised(pattern, columns[rows], embeddings[rows])
            is_shared[rows] = False
        if is_shared.any():
            inputs = torch.cat([columns[is_shared], observed[is_shared]], dim=1)
            probabilities[is_shared] = pooled(network_logits(self.shared, inputs, slice(None))).exp()
        return probabilities, torch.full_like(patterns, n_classes)

    def _specialised(self, pattern: int, columns: Tensor, inputs: Tensor) -> Tensor:
        if isinstance(specialist := self.specialists[pattern], Estimator):
            own = self._stored[f"{pattern}.columns"]
            return specialist.probabilities(unscaled(self.design, self.picked(inputs))[:, own])
        embeddings = inputs[:, :, : inputs.shape[2] - self.n_values]
        return specialist.probabilities(columns, lambda: self.reference.fuse(embeddings.contiguous()))
