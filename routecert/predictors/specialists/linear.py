"""Logistic regression, kept as a network of one layer per fold."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from routecert.arrays import Arrays
from routecert.predictors.specialists.folds import Folds, spaced
from routecert.predictors.specialists.members import LOWEST_LOG_PROBABILITY, network_logits

INVERSE_PENALTIES = (0.05, 1.0)
_MAX_CASES = 4000  # a linear model has nearly stopped improving by then
# A few dozen steps are enough for one member of a blend.
warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.linear_model._logistic")


def fit_linear(folds: Folds) -> Arrays:
    """With the penalty of the lowest out-of-fold loss."""
    shape = len(INVERSE_PENALTIES), folds.n_folds
    weight = np.zeros((*shape, folds.columns.shape[1], folds.n_classes), dtype=np.float32)
    bias = np.full((*shape, 1, folds.n_classes), 2 * LOWEST_LOG_PROBABILITY, dtype=np.float32)
    for fold in range(folds.n_folds):
        cases = folds.take(spaced(folds.learners(fold), _MAX_CASES))
        classes, model = np.unique(cases.target), LogisticRegression(max_iter=30, tol=1e-3, warm_start=True)
        bias[:, fold, 0, classes] = 0
        for index, inverse_penalty in enumerate(INVERSE_PENALTIES if len(classes) > 1 else ()):
            model.set_params(C=inverse_penalty).fit(cases.columns, cases.target)
            fitted = classes[-len(model.coef_) :]  # with two classes, the first has no coefficients
            weight[index, fold][:, fitted], bias[index, fold][:, fitted] = model.coef_.T, model.intercept_
    judges = folds.take(folds.judges(_MAX_CASES))
    fits = [{"weight0": own, "bias0": shift} for own, shift in zip(weight, bias, strict=True)]
    return min(fits, key=lambda fit: judges.loss(partial(network_logits, fit)))
