"""Estimating a result from the tuning role alone, so that choices can be made on it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from routecert.cases import RoutedCases
from routecert.certify import CertificationOptions, certify

_PARTS = np.array(["tuning", "calibration", "calibration", "evaluation"])


def rehearse(family: Sequence[RoutedCases], options: CertificationOptions) -> dict[str, float]:
    """Let quarters of the tuning cases take turns at the held-out roles. The result is no certificate.

    Fewer cases calibrate here than in the real test, which lowers the answered share. A policy that was
    fitted on these same cases raises it.
    """
    tuning = [cases.of_role("tuning") for cases in family]
    order = np.random.default_rng(options.seed).permutation(len(tuning[0]))
    metrics = []
    for turn in range(min(len(_PARTS), len(order))):
        role = _PARTS[(order + turn) % len(_PARTS)]
        if {"calibration", "evaluation"} <= set(role):
            cast = [replace(cases, role=role, unit=cases.case_id) for cases in tuning]
            metrics.append(certify(cast, replace(options, audit_cap=None)).evaluation)
    answered = float(np.mean([turn["answered_fraction"] for turn in metrics] or [0]))
    cost = float(np.mean([turn["mean_cost"] for turn in metrics] or tuning[0].cost))
    return {"answered_fraction": answered, "mean_cost": cost}
