"""Policies side by side: the rows of `routecert compare`."""

from typing import Any

import numpy as np

from routecert.acquire.options import PolicyOptions
from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify import Certificate
from routecert.certify.rehearsal import rehearse


def comparison_row(options: PolicyOptions, cases: RoutedCases, certificate: Certificate) -> dict[str, Any]:
    evaluation = cases.of_role("evaluation")
    labelled = evaluation.take(evaluation.label != NO_TARGET)
    aimed = options.max_mean_cost is not None
    metrics = ("answered_fraction", "mean_cost", "selective_risk", "worst_pattern_risk")
    forecast = rehearse([cases.of_role("tuning")], certificate.options, certificate.calibration["n_cases"])
    return {
        "policy": f"{options.name} (mean cost)" if aimed else options.name,
        "budget": options.max_mean_cost if aimed else options.budget,
        **{name: certificate.evaluation[name] for name in metrics},
        "n_certified": sum(entry.status == "certified" for entry in certificate.patterns),
        "accuracy": float((labelled.prediction == labelled.label).mean()) if len(labelled) else None,
        "mean_sources": float(np.bitwise_count(evaluation.terminal).mean()),
        "resolved_fraction": float((evaluation.residual_size == 1).mean())
        if "bank" in cases.policy.settings
        else None,
        **{f"tuning_{name}": value for name, value in forecast.items()},
    }
