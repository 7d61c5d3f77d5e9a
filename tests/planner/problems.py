"""Planning problems that are given as arrays."""

import numpy as np

from routecert.certify import CertificationOptions
from routecert.planner.cases import PatternPredictions
from routecert.planner.forecast import CertificateForecast
from routecert.task import Source, Task


def forecast_for(costs, n_calibration, n_classes=2):
    task = Task(
        tuple(Source(f"s{i}", cost) for i, cost in enumerate(costs)), tuple(map(str, range(n_classes)))
    )
    return CertificateForecast(task, CertificationOptions(), n_calibration)


def step(pattern, paid, confidence, wrong, n_classes=2):
    """Cases of class 0, of which the model gives the `wrong` ones class 1."""
    n, emitted = len(confidence), wrong.astype(int)
    probabilities = np.repeat(((1 - confidence) / (n_classes - 1))[:, None], n_classes, axis=1)
    probabilities[np.arange(n), emitted] = confidence
    # Each case gets its own names for the classes, or the emitted one would give its error away.
    shift = np.random.default_rng(0).integers(n_classes, size=n)
    probabilities = np.take_along_axis(probabilities, (np.arange(n_classes) - shift[:, None]) % n_classes, 1)
    everyone, cost = np.ones(n, bool), np.full(n, float(paid))
    return PatternPredictions(
        np.full(n, pattern), probabilities.astype(np.float32), shift, everyone, cost, None
    )
