"""The metrics that a certificate reports. None of them has a say in what is certified."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.cases import NO_TARGET
from routecert.certify.entries import Counts, PatternEntry, TrueClass, answered, lowest_probabilities
from routecert.certify.outcomes import CellIndex, Outcomes


def evaluation_metrics(index: CellIndex, entries: Sequence[PatternEntry], cases: Outcomes) -> dict[str, Any]:
    """Risks are over the answers that have a target, and the worst is of a terminal pattern, not a cell."""
    answers, has_target = answered(entries, cases), cases.target != NO_TARGET
    judged, errors = answers & has_target, answers & cases.wrong
    per_pattern, wrong = (_weight_by_pattern(index, cases, rows) for rows in (judged, errors))
    risks = wrong[per_pattern > 0] / per_pattern[per_pattern > 0]
    task = index.cell_rule.task
    metrics: dict[str, Any] = {
        "n_cases": len(cases),
        "answered_fraction": _mean(cases, answers),
        "selective_risk": _mean(cases, errors, judged),
        "worst_pattern_risk": float(risks.max()) if len(risks) else None,
        "mean_cost": _mean(cases, cases.cost),
        "full_cost": task and task.full_cost,
    }
    if index.gives_sets:
        lowest = lowest_probabilities(entries, cases)
        full_set = np.isinf(lowest) | np.isnan(cases.confidence)
        metrics["coverage"] = _mean(cases, full_set | (cases.target_probability >= lowest), has_target)
    if index.options.audit_cap is not None:
        metrics["label_risk"] = _mean(
            cases, cases.prediction != cases.label, answers & (cases.label != NO_TARGET)
        )
    if index.options.miss_limits:
        missed = answers & (cases.prediction != cases.label)
        metrics["missed"] = {
            name: _mean(cases, missed, cases.label == index.classes.index(name))
            for name in index.options.miss_limits
        }
    return metrics


def true_classes(index: CellIndex, entries: Sequence[PatternEntry], cases: Outcomes) -> list[TrueClass]:
    answers, is_right = answered(entries, cases), cases.prediction == cases.label
    fates = answers & is_right, answers & ~is_right, ~answers
    members = ((name, cases.label == position) for position, name in enumerate(index.classes))
    return [
        TrueClass(name, int(own.sum()), *(cases.mean(fate, own) for fate in fates))
        for name, own in members
        if own.any() and not (index.cell_rule.task and index.cell_rule.task.truth)
    ]


def cell_counts(entries: Sequence[PatternEntry], cases: Outcomes) -> list[Counts]:
    answers = answered(entries, cases)
    groups = (cases.cell, cases.cell[answers], cases.cell[answers & cases.wrong])
    counts = (np.bincount(cells + 1, minlength=len(entries) + 1)[1:].tolist() for cells in groups)
    return [Counts(*of_cell) for of_cell in zip(*counts, strict=True)]


def calibration_metrics(index: CellIndex, entries: Sequence[PatternEntry], cases: Outcomes) -> dict[str, Any]:
    mix = np.bincount(cases.pattern[cases.picked]).tolist()  # the monitor needs independent cases
    return {
        "n_cases": len(cases),
        **({"n_units": cases.n_units} if cases.n_units < len(cases) else {}),
        "answered_fraction": _mean(cases, answered(entries, cases)),
        "mean_cost": _mean(cases, cases.cost),
        "patterns": {name: count for name, count in zip(index.patterns, mix, strict=False) if count},
    }


def _weight_by_pattern(index: CellIndex, cases: Outcomes, rows: NDArray[np.bool_]) -> NDArray[Any]:
    patterns, weights = cases.pattern[rows], cases.weight[rows]
    order = np.argsort(weights, kind="stable")
    return np.bincount(patterns[order], weights[order], minlength=len(index.patterns))


def _mean(cases: Outcomes, values: NDArray[Any], among: NDArray[np.bool_] | None = None) -> float | None:
    mean = cases.mean(values, among)
    return mean if np.isfinite(mean) else None
