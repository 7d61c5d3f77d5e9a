"""Policies side by side: the rows of `routecert compare`."""

from typing import Any

import numpy as np

from routecert.acquire.options import PolicyOptions
from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify import Certificate
from routecert.certify.simulation import simulate_certificate
from routecert.study.resplits import resplit

N_RESPLITS = 10


def comparison_row(options: PolicyOptions, cases: RoutedCases, certificate: Certificate) -> dict[str, Any]:
    evaluation = cases.of_role("evaluation")
    labelled = evaluation.take(evaluation.label != NO_TARGET)
    aimed, completes = options.max_mean_cost is not None, "bank" in cases.policy.settings
    metrics = ("answered_fraction", "mean_cost", "selective_risk", "worst_pattern_risk")
    if planned := cases.policy.forecast:  # from cases that did not shape the plan
        forecast = {"answered_fraction": planned[1], "mean_cost": planned[0]}
    else:
        n_units = certificate.calibration.get("n_units", certificate.calibration["n_cases"])
        forecast = simulate_certificate([cases.of_role("tuning")], certificate.options, n_units)
    return {
        "policy": f"{options.name} (mean cost)" if aimed else options.name,
        "budget": options.max_mean_cost if aimed else options.budget,
        **{name: certificate.evaluation[name] for name in metrics},
        "n_certified": sum(entry.status == "certified" for entry in certificate.patterns),
        "accuracy": float((labelled.prediction == labelled.label).mean()) if len(labelled) else None,
        "mean_sources": float(np.bitwise_count(evaluation.terminal).mean()),
        "resolved_fraction": float((evaluation.residual_size == 1).mean()) if completes else None,
        **{f"tuning_{name}": value for name, value in forecast.items()},
        **_spread(cases, certificate),
    }


def _spread(cases: RoutedCases, certificate: Certificate) -> dict[str, float | None]:
    """Over resplits, which need every evaluation case to be fit for calibration."""
    options, evaluation, mean, std = certificate.options, cases.of_role("evaluation"), None, None
    needed = {options.target, *["label"] * bool(options.needs_labels or options.audit_cap)}
    if all((getattr(evaluation, name) != NO_TARGET).all() for name in needed):
        redrawn = resplit([cases], options, n_resplits=N_RESPLITS)
        mean, std = redrawn.mean["answered_fraction"], redrawn.std["answered_fraction"]
    return {"resplit_answered_mean": mean, "resplit_answered_std": std}
