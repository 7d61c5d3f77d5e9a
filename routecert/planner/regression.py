"""Predicting what a move will be worth, from what is known before it."""

import numpy as np

from routecert.arrays import Bools, Floats

RIDGE = 50.0  # in cases
LEAVE_OUT = True


class ValueRegression:
    """Ridge regression on fixed features (n, F), of which the first is 1, from the cases that are `known`.

    The solver refits it to new values in every round, so it keeps the factorisation that a library's
    estimator would redo.
    """

    def __init__(self, features: Floats, known: Bools) -> None:
        own, ridge = features[known].astype(np.float64), np.full(features.shape[1], RIDGE)
        ridge[0] = 1e-2
        inverse = np.linalg.inv(own.T @ own + np.diag(ridge)).astype(np.float32)
        self._features, self._known, self._inverse = features, known, inverse
        leverage = (np.einsum("ij,ij->i", features @ inverse, features) * known).clip(max=0.9)
        # A case that sees nothing must not learn its own value from being left out of the mean.
        self._leverage = leverage * (features[:, 1:].any() and LEAVE_OUT)

    def fit(self, values: Floats) -> tuple[Floats, Floats]:
        """The coefficients, and each case's prediction from the other cases alone."""
        coefficients = self._inverse @ ((values * self._known) @ self._features)
        return coefficients, (self._features @ coefficients - self._leverage * values) / (1 - self._leverage)
