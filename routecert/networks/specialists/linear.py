"""Logistic regression, as a network of one layer per fold."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from routecert.networks.specialists.folds import HELD_OUT, Folds
from routecert.networks.specialists.network import network_logits
from routecert.networks.specialists.tensors import Weights

_PENALTIES = (30.0, 3.0, 0.3)
_MAX_CASES = 20_000  # a linear model has long stopped improving by then
_MAX_WORK = 8_000_000  # cases × weights
_JUDGES = 6000


def fit_linear(folds: Folds) -> Weights:
    """With the penalty of the lowest out-of-fold loss."""
    rows = (folds.fold != HELD_OUT).nonzero()[:, 0]
    most = max(3000, min(_MAX_CASES, _MAX_WORK // folds.columns.shape[1] // folds.n_classes))
    cases, judges = folds.take(rows[:: -(-len(rows) // most)]), folds.take(folds.judges(_JUDGES))
    zeros = partial(cases.columns.new_zeros, folds.n_folds)
    fits = [{"weight0": zeros(cases.columns.shape[1], folds.n_classes), "bias0": zeros(1, folds.n_classes)}]
    for penalty in _PENALTIES:
        fits.append(_descend(fits[-1], cases, penalty))
    return min(fits[1:], key=lambda fit: judges.loss(partial(network_logits, fit)))


def _descend(start: Weights, cases: Folds, penalty: float) -> Weights:
    weights = {name: tensor.clone().requires_grad_() for name, tensor in start.items()}
    optimizer = torch.optim.LBFGS(weights.values(), max_iter=30, line_search_fn="strong_wolfe")
    learns = cases.fold != torch.arange(cases.n_folds, device=cases.fold.device)[:, None]

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = network_logits(weights, cases.columns, slice(None)).transpose(1, 2).contiguous()
        losses = functional.cross_entropy(logits, cases.target.expand_as(learns), reduction="none")
        total = ((losses * learns).sum() + penalty / 2 * weights["weight0"].square().sum()) / len(cases.fold)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return {name: tensor.detach() for name, tensor in weights.items()}
