"""Small networks, one per fold, trained side by side in batched products."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from routecert.networks.specialists.folds import Folds
from routecert.networks.specialists.tensors import Weights

BATCH = 128
_DROPOUT = 0.1
_CHECKS = 12
_JUDGES = 3000


def new_networks(sizes: list[int], n_folds: int, random: torch.Generator) -> Weights:
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        drawn = torch.randn(n_folds, inputs, outputs, generator=random, device=random.device)
        weights[f"weight{layer}"] = drawn / math.sqrt(inputs)
        weights[f"bias{layer}"] = drawn.new_zeros(n_folds, 1, outputs)
    return weights


def network_logits(
    weights: Mapping[str, Tensor], columns: Tensor, models: slice, random: torch.Generator | None = None
) -> Tensor:
    """From (n, D), or (models, n, D). With `random`, dropout is on."""
    n_layers, hidden = len(weights) // 2, columns
    for layer in range(n_layers):
        weight, bias = weights[f"weight{layer}"][models], weights[f"bias{layer}"][models]
        hidden = torch.baddbmm(bias, hidden.expand(len(weight), -1, -1), weight)
        if layer < n_layers - 1:
            hidden = functional.relu(hidden, inplace=True)
            if random:  # the folds share a mask, as drawing one costs as much as a product
                chance = torch.rand(hidden.shape[1:], generator=random, device=hidden.device)
                hidden = hidden * ((chance >= _DROPOUT) / (1 - _DROPOUT))
    return hidden


def steps_for(n_cases: int, epochs: int, least: int, most: int) -> int:
    """Small sets get enough steps, and large ones at least a tenth of the epochs."""
    steps = epochs * n_cases // BATCH
    return max(least, min(steps, most), steps // 10)


def train_networks(
    start: Mapping[str, Tensor],
    folds: Folds,
    steps: int,
    rate: float,
    random: torch.Generator,
    inputs: Callable[[Tensor], Tensor] | None = None,
) -> Weights:
    """Keep the weights of the lowest out-of-fold loss. `inputs` makes a batch from any tensor of rows."""
    weights = {name: tensor.clone().requires_grad_() for name, tensor in start.items()}
    optimizer = torch.optim.AdamW(weights.values(), rate, weight_decay=0.05, fused=True)
    learners = [folds.learners(fold) for fold in range(folds.n_folds)]
    pool, sizes = torch.cat(learners), folds.fold.new_tensor([len(rows) for rows in learners])[:, None]
    inputs = inputs or folds.columns.__getitem__
    judged = folds.judges(_JUDGES)
    judges = folds.take(judged).reading(inputs(judged))
    best, lowest = dict(start), judges.loss(partial(network_logits, start))
    for step in range(steps):
        schedule = min((step + 1) / (0.05 * steps), (1 + math.cos(math.pi * step / steps)) / 2)
        optimizer.param_groups[0]["lr"] = rate * schedule
        drawn = torch.randint(1 << 40, (folds.n_folds, BATCH), generator=random, device=pool.device)
        rows = pool[sizes.cumsum(0) - sizes + drawn % sizes]
        with torch.enable_grad():
            logits = network_logits(weights, inputs(rows), slice(None), random)
            functional.cross_entropy(logits.flatten(0, 1), folds.target[rows].flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
        is_check = (steps - 1 - step) % -(-steps // _CHECKS) == 0
        if is_check and (loss := judges.loss(partial(network_logits, weights))) < lowest:
            best, lowest = {name: tensor.detach().clone() for name, tensor in weights.items()}, loss
    return best
