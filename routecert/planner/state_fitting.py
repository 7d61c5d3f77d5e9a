"""Fitting the chance of error and the state features of one pattern."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from routecert.arrays import Bools, Floats
from routecert.planner.state import StateFeatures, error_logit

_CASES_PER_FEATURE = 100  # of each kind, up to the limits below
_MAX_KNOTS, _MAX_CLASS_AXES, _MAX_COLUMN_AXES, _MAX_CENTRES = 8, 24, 12, 32
_PRIOR_CASES = 40  # imagined cases that err exactly as often as the model says


def fit_error_line(probabilities: Floats, wrong: Bools) -> Floats:
    """The slope and intercept for `chance_of_error`. With few errors, they stay near 1 and 0."""
    prior = np.linspace(-4, 0, _PRIOR_CASES)
    logits = np.concatenate([error_logit(probabilities), prior, prior])
    outcome = np.concatenate([wrong, np.ones(_PRIOR_CASES), np.zeros(_PRIOR_CASES)])
    weight = np.concatenate([np.ones(len(wrong)), expit(prior), expit(-prior)])
    model = LogisticRegression(C=100, solver="newton-cholesky", tol=1e-3).fit(
        logits[:, None], outcome, weight
    )
    return np.array([max(model.coef_[0, 0], 0.05), model.intercept_[0]], dtype=np.float32)


def fit_knots(probabilities: Floats) -> Floats:
    count = min(_MAX_KNOTS, 4 + len(probabilities) // _CASES_PER_FEATURE)
    return np.quantile(error_logit(probabilities), np.linspace(0.02, 0.98, count)).astype(np.float32)


def fit_state_features(probabilities: Floats, columns: Floats, observed: Bools) -> StateFeatures:
    most = 2 + len(columns) // _CASES_PER_FEATURE
    column_axes = principal_axes(columns, min(_MAX_COLUMN_AXES, most))
    clusters = cluster(columns @ column_axes, min(_MAX_CENTRES, most))
    features = StateFeatures(
        knots=fit_knots(probabilities),
        class_axes=principal_axes(np.sqrt(probabilities), min(_MAX_CLASS_AXES, most)),
        column_axes=column_axes,
        centres=clusters.cluster_centers_,
        sharpness=np.array(1.5 / max(clusters.inertia_ / len(columns), 1e-2), dtype=np.float32),
        varying=np.flatnonzero((observed != observed[0]).any(axis=0)),
        mean=np.empty(0),
        scale=np.empty(0),
    )
    unscaled = features.unscaled(probabilities, columns, observed)
    deviation = unscaled.std(axis=0)
    # What barely varies is a model's noise, which differs between one fold's model and all together.
    scale = np.where(deviation > 1e-3, 1 / deviation.clip(0.1), 0).astype(np.float32)
    return replace(features, mean=unscaled.mean(axis=0), scale=scale)


def cluster(points: Floats, count: int) -> KMeans:
    first = points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(np.int64)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # points may coincide
        return KMeans(len(first), init=first, n_init=1, max_iter=8).fit(points)


def principal_axes(values: Floats, count: int) -> Floats:
    """(columns, at most `count`), with zeros for the columns that never vary."""
    varies = np.ptp(values, axis=0) > 1e-6
    axes = np.zeros((values.shape[1], max(1, min(count, int(varies.sum()), len(values)))), dtype=np.float32)
    if varies.any():
        axes[varies] = PCA(axes.shape[1], random_state=0).fit(values[:, varies]).components_.T
    return axes
