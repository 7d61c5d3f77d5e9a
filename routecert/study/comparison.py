"""Policies side by side: the rows of `routecert compare` and their plot."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from routecert.acquire.options import PolicyOptions
from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify import Certificate
from routecert.storage import atomic_path
from routecert.study.rehearsal import rehearse

AIMED = "stop_on_confidence (mean cost)"


def comparison_row(options: PolicyOptions, cases: RoutedCases, certificate: Certificate) -> dict[str, Any]:
    evaluation = cases.of_role("evaluation")
    labelled = evaluation.take(evaluation.label != NO_TARGET)
    aimed = options.max_mean_cost is not None
    figures = ("answered_fraction", "mean_cost", "selective_risk", "worst_pattern_risk")
    return {
        "policy": AIMED if aimed else options.name,
        "budget": options.max_mean_cost if aimed else options.budget,
        **{name: certificate.evaluation[name] for name in figures},
        "n_certified": sum(entry.status == "certified" for entry in certificate.patterns),
        "accuracy": float((labelled.prediction == labelled.label).mean()) if len(labelled) else None,
        "mean_sources": float(np.bitwise_count(evaluation.terminal).mean()),
        "resolved_fraction": float((evaluation.residual_size == 1).mean()),
        **{f"tuning_{name}": value for name, value in rehearse([cases], certificate.options).items()},
    }


def plot_comparison(rows: Sequence[Mapping[str, Any]], paths: Sequence[Path]) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip(dict.fromkeys(row["policy"] for row in rows), cycle("osD^vP*X<>h")):
        points = sorted((row["mean_cost"], row["answered_fraction"]) for row in rows if row["policy"] == name)
        axes.plot(*zip(*points, strict=True), marker=marker, label=name, alpha=0.8)
    axes.set(xlabel="Mean cost per case", ylabel="Share of evaluation cases answered", ylim=(-0.02, 1.02))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    for path in paths:
        with atomic_path(path) as partial:
            figure.savefig(partial, format=path.suffix[1:], dpi=150)
