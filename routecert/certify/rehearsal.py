"""Forecasting a certificate from cases that are not calibration's, so that choices can be made on it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify.certification import certify
from routecert.certify.options import CertificationOptions

_CASES_IN_ALL = 200_000  # a large calibration varies little, and needs few draws
_FEWEST_DRAWS = 4


def rehearse(
    family: Sequence[RoutedCases],
    options: CertificationOptions,
    n_calibration: int,
    n_tuning: int | None = None,
    draws: int = 20,
) -> dict[str, float]:
    """Let the given cases stand for the population, and run the real test on draws of its real size.

    The result is no certificate. It flatters a policy that was fitted on these same cases.
    """
    first = family[0]
    known = getattr(first, options.target) != NO_TARGET
    pool = np.flatnonzero(known & (first.label != NO_TARGET) if options.miss_cap else known)
    sizes = [len(first) if n_tuning is None else n_tuning, n_calibration, len(pool)]
    role = np.repeat(["tuning", "calibration", "evaluation"], sizes)
    names = np.arange(len(role)).astype(str)
    random, answered, costs = np.random.default_rng(options.seed), [], []
    for _ in range(min(draws, max(_CASES_IN_ALL // len(role), _FEWEST_DRAWS)) if len(pool) else 0):
        rows = np.append(random.choice(pool, sizes[0] + sizes[1]), pool)
        cast = [replace(cases.take(rows), role=role, case_id=names, unit=names) for cases in family]
        certificate = certify(cast, replace(options, audit_cap=None))
        answered.append(certificate.evaluation["answered_fraction"])
        costs.append(family[certificate.policy_index].cost.mean())
    return {
        "answered_fraction": float(np.mean(answered or 0)),
        "mean_cost": float(np.mean(costs or first.cost)),
    }
