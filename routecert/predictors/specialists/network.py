"""Training small ReLU networks, one per fold, side by side in batched products.

The gradient is written out, as at this size autograd's bookkeeping takes longer than the arithmetic.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from routecert.arrays import Arrays, Floats, Ints
from routecert.predictors.specialists.folds import Folds
from routecert.predictors.specialists.members import Stored, network_logits

BATCH = 128
_DROPOUT, _WEIGHT_DECAY = 0.1, 0.05
_DROPOUT_MASKS = 16  # drawn once and reused, as drawing one costs as much as a product
_CHECKS = 6
_JUDGES = 1500


def new_networks(sizes: list[int], n_folds: int, random: np.random.Generator) -> Arrays:
    weights: Arrays = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        weights[f"weight{layer}"] = (
            random.standard_normal((n_folds, inputs, outputs), np.float32) / inputs**0.5
        )
        weights[f"bias{layer}"] = np.zeros((n_folds, 1, outputs), dtype=np.float32)
    return weights


class Learner:
    """A copy of some networks, which AdamW moves by the gradient of any loss."""

    def __init__(self, start: Stored) -> None:
        self._flat = np.concatenate([array.ravel() for array in start.values()])
        self._slope, self._mean, self._square = np.zeros((3, len(self._flat)), dtype=np.float32)
        ends, self._steps = list(accumulate(array.size for array in start.values()))[:-1], 0
        self.weights, self.slopes = (
            {
                name: own.reshape(start[name].shape)
                for name, own in zip(start, np.split(flat, ends), strict=True)
            }
            for flat in (self._flat, self._slope)
        )

    def backpropagate(
        self, inputs: Floats, slope_of: Callable[[Floats], Floats], dropout: Floats | None = None
    ) -> None:
        """Set `slopes` for a batch (models, n, D). `slope_of` gives the loss's gradient from the logits."""
        layers, seen = range(len(self.weights) // 2), [inputs]
        for layer in layers:
            seen.append(hidden := seen[-1] @ self.weights[f"weight{layer}"])
            hidden += self.weights[f"bias{layer}"]
            if layer < layers[-1]:
                hidden *= hidden > 0 if dropout is None else (hidden > 0) * dropout[layer]
        slope = slope_of(seen[-1])
        for layer in reversed(layers):
            np.matmul(seen[layer].mT, slope, out=self.slopes[f"weight{layer}"])
            np.matmul(np.ones((1, slope.shape[1]), np.float32), slope, out=self.slopes[f"bias{layer}"])
            if layer:
                slope = slope @ self.weights[f"weight{layer}"].mT
                slope *= seen[layer] > 0 if dropout is None else (seen[layer] > 0) * dropout[layer - 1]

    def step(self, rate: float) -> None:
        self._steps += 1
        slope, mean, square = self._slope, self._mean, self._square
        mean *= 0.9
        mean += slope
        square *= 0.999
        square += np.square(slope, out=slope)
        square += 1e-16  # which also keeps it from denormal numbers, on which arithmetic is slow
        np.divide(mean, np.sqrt(square, out=slope), out=slope)
        slope *= rate * 0.1 / (1 - 0.9**self._steps) * math.sqrt((1 - 0.999**self._steps) / 0.001)
        self._flat *= 1 - rate * _WEIGHT_DECAY
        self._flat -= slope
        mean += 1e-30

    def copy(self) -> Arrays:
        return {name: array.copy() for name, array in self.weights.items()}


def steps_for(n_cases: int, epochs: int, least: int, most: int) -> int:
    """Small sets get enough steps, and large ones at least a tenth of the epochs."""
    steps = epochs * n_cases // BATCH
    return max(least, min(steps, most), steps // 10)


def rate_at(step: int, steps: int) -> float:
    """A warm-up, and then a cosine decay."""
    return min((step + 1) / (0.05 * steps), (1 + math.cos(math.pi * step / steps)) / 2)


def train_networks(
    start: Stored,
    folds: Folds,
    steps: int,
    rate: float,
    random: np.random.Generator,
    inputs: Callable[[Ints], Floats] | None = None,
) -> Arrays:
    """Keep the weights of the lowest out-of-fold loss. `inputs` makes a batch from any array of rows."""
    columns = np.ascontiguousarray(folds.columns)
    batch_of: Callable[[Ints], Floats] = inputs or (lambda rows: columns.take(rows, axis=0))
    judged = folds.judges(_JUDGES)
    judges, learner = folds.take(judged).with_columns(batch_of(judged)), Learner(start)
    drawn = np.stack([random.choice(folds.learners(k), (steps, BATCH)) for k in range(folds.n_folds)], axis=1)
    kept = random.random((_DROPOUT_MASKS, BATCH, start["bias0"].shape[2])) >= _DROPOUT
    dropout = (kept / (1 - _DROPOUT)).astype(np.float32)
    best, lowest = dict(start), judges.loss(partial(network_logits, start))
    for step, rows in enumerate(drawn):
        slope_of = partial(cross_entropy_slope, folds.target[rows])
        learner.backpropagate(batch_of(rows), slope_of, dropout[step % (_DROPOUT_MASKS - 1) :])
        learner.step(rate * rate_at(step, steps))
        is_check = (steps - 1 - step) % -(-steps // _CHECKS) == 0
        if is_check and (loss := judges.loss(partial(network_logits, learner.weights))) < lowest:
            best, lowest = learner.copy(), loss
    return best


def cross_entropy_slope(target: Ints, logits: Floats) -> Floats:
    """The gradient of each model's mean loss by its logits (models, n, C)."""
    slope = np.ascontiguousarray(logits.reshape(target.size, -1).T)  # reducing a short last axis is slow
    slope = np.exp((slope - slope.max(axis=0)).clip(-30))
    slope /= slope.sum(axis=0)
    slope[target.ravel(), np.arange(target.size)] -= 1
    return np.ascontiguousarray(slope.T / target.shape[1]).reshape(logits.shape)
