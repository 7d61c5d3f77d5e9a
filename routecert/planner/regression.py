"""Predicting what a move will be worth, from what is known before it."""

import numpy as np

from routecert.arrays import Bools, Floats

RIDGE = 50.0  # in cases


class ValueRegression:
    """Ridge regression on fixed features (n, F), of which the first is 1, from the cases that are `known`.

    The solver refits it to new values in every round, so it keeps the inverse that a library's estimator
    would compute again.
    """

    def __init__(self, features: Floats, known: Bools) -> None:
        own, ridge = features[known].astype(np.float64), np.full(features.shape[1], RIDGE)
        ridge[0] = 1e-2
        self._features, self._known = features, known
        self._inverse = np.linalg.inv(own.T @ own + np.diag(ridge)).astype(np.float32)

    def fit(self, values: Floats) -> tuple[Floats, Floats]:
        """The coefficients, and each case's prediction."""
        coefficients = self._inverse @ ((values * self._known) @ self._features)
        return coefficients, self._features @ coefficients
