"""Policies side by side: the rows of `routecert compare`."""

from typing import Any

import numpy as np

from routecert.acquire.options import PolicyOptions
from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify import Certificate, CertificationOptions
from routecert.certify.simulation import simulate_certificate
from routecert.study.resplits import resplit

N_RESPLITS = 10


def forecast_row(
    policy: PolicyOptions, cases: RoutedCases, options: CertificationOptions, n_calibration: int
) -> dict[str, Any]:
    """From the tuning cases alone, so that choosing by it costs nothing."""
    tuning, aimed = cases.of_role("tuning"), policy.max_mean_cost is not None
    if planned := cases.policy.forecast:  # from cases that did not shape the plan
        forecast = {"answered_fraction": planned[1], "mean_cost": planned[0]}
    else:
        forecast = simulate_certificate([tuning], options, n_calibration)
    return {
        "policy": f"{policy.name} (mean cost)" if aimed else policy.name,
        "budget": policy.max_mean_cost if aimed else policy.budget,
        **forecast,
        **_route_figures(tuning),
        **{f"tuning_{name}": value for name, value in forecast.items()},
    }


def certified_row(cases: RoutedCases, certificate: Certificate) -> dict[str, Any]:
    """What replaces and joins a forecast's figures, from the evaluation cases."""
    metrics = ("answered_fraction", "mean_cost", "selective_risk", "worst_pattern_risk")
    return {
        **{name: certificate.evaluation[name] for name in metrics},
        "n_certified": sum(entry.status == "certified" for entry in certificate.patterns),
        **_route_figures(cases.of_role("evaluation")),
        **_spread(cases, certificate),
    }


def _route_figures(cases: RoutedCases) -> dict[str, float | None]:
    labelled, completes = cases.take(cases.label != NO_TARGET), "bank" in cases.policy.settings
    return {
        "accuracy": float((labelled.prediction == labelled.label).mean()) if len(labelled) else None,
        "mean_sources": float(np.bitwise_count(cases.terminal).mean()),
        "resolved_fraction": float((cases.residual_size == 1).mean()) if completes else None,
    }


def _spread(cases: RoutedCases, certificate: Certificate) -> dict[str, float | None]:
    """Over resplits, which need every evaluation case to be fit for calibration."""
    options, evaluation, mean, std = certificate.options, cases.of_role("evaluation"), None, None
    needed = {options.target, *["label"] * bool(options.needs_labels or options.audit_cap)}
    if all((getattr(evaluation, name) != NO_TARGET).all() for name in needed):
        redrawn = resplit([cases], options, n_resplits=N_RESPLITS)
        mean, std = redrawn.mean["answered_fraction"], redrawn.std["answered_fraction"]
    return {"resplit_answered_mean": mean, "resplit_answered_std": std}
