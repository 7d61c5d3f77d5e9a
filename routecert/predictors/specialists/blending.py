"""Choosing the members of a blend, and their shares."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize

from routecert.arrays import Floats, Ints, log_softmax
from routecert.predictors.specialists.members import LOWEST_LOG_PROBABILITY

LEAST_GAIN = 0.001  # in nats per case, for a member to be worth running


def blend_shares(predictions: Mapping[str, Floats], target: Ints) -> dict[str, float]:
    """The shares of the lowest loss on log-probabilities (n, C). Their sum acts as a temperature."""
    loss, shares = _best_shares(predictions, target)
    for name in predictions:
        if len(shares) > 1:
            loss_without, rest = _best_shares({k: predictions[k] for k in shares if k != name}, target)
            if loss_without < loss + LEAST_GAIN:
                loss, shares = loss_without, rest
    return shares


def _best_shares(predictions: Mapping[str, Floats], target: Ints) -> tuple[float, dict[str, float]]:
    members, rows = np.stack(list(predictions.values())).clip(LOWEST_LOG_PROBABILITY), np.arange(len(target))
    flat, of_target = (
        members.reshape(len(members), -1).astype(np.float64),
        members[:, rows, target].mean(axis=1),
    )
    # With few cases, or no error among them, equal shares that sum to 1 are the safer guess.
    even, pull = np.full(len(members), 1 / len(members)), 2 / len(target)

    def loss(shares: Floats) -> tuple[float, Floats]:
        logs = log_softmax((shares @ flat).reshape(members.shape[1:]))
        slope = flat @ np.exp(logs).ravel() / len(target) - of_target + 2 * pull * (shares - even)
        return -logs[rows, target].mean() + pull * np.square(shares - even).sum(), slope

    best = minimize(loss, even, jac=True, bounds=[(0.01, 1.5)] * len(even), tol=1e-5)
    return float(best.fun), dict(zip(predictions, best.x.tolist(), strict=True))
