"""The questions that apply to a table of routed cases."""

from collections.abc import Sequence

import numpy as np
import scipy

from routecert.certify.case_table import CaseTable, positions
from routecert.certify.certificate import Certificate
from routecert.certify.rare_classes import about_labels, commonest_to_ask_about
from routecert.data.questions.asking import Question, Spellings
from routecert.data.questions.classes import missed_classes_question
from routecert.data.questions.clusters import cluster_question, could_name_groups, named_evidence
from routecert.data.questions.survey import Column

OF_TABLES: Spellings = {
    "unit": ("unit", "--unit_column"),
    "independent_rows": ("", "--independent_rows"),
    "miss_cap": ("miss_cap", "--miss_cap"),
}
_CHANCE = 1e-4


def about_table(certificate: Certificate, table: CaseTable) -> list[Question]:
    """Of rare classes, where the table has its labels. These can only refuse, so they may read every row."""
    if "label" not in table.columns:
        return []
    columns, options = table.columns, certificate.options
    classes = sorted(set(columns["label"]))
    label = positions(columns["label"], classes)
    commonest = commonest_to_ask_about(classes, label, options)
    if (questions := about_labels(classes, label, options)) or commonest is None:
        return questions
    others = label != commonest
    if "prediction" not in columns or not others.any():
        return []
    cutoffs = {
        pattern: certificate.cutoff(pattern, classes[commonest]) for pattern in set(columns["pattern"])
    }
    answered = columns["confidence"] >= [cutoffs[pattern] for pattern in columns["pattern"]]
    share = (answered & (columns["prediction"] == classes[commonest]))[others].mean()
    return list(filter(None, [missed_classes_question(classes, label, commonest, float(share))]))


def about_clusters(table: CaseTable, others: Sequence[Column]) -> list[Question]:
    """`others` are the file's further columns. No model is at hand, but its errors are."""
    unit = np.unique(table.columns["unit"], return_inverse=True)[1] if "unit" in table.columns else None
    found = []
    for column in (column for column in others if len(column.values) == len(table)):
        evidence = named_evidence(column, unit)
        if not evidence and unit is None and could_name_groups(column):
            evidence = _errors_cluster(table, column, _CHANCE / len(others))
        found += [cluster_question(column, evidence, has_unit=unit is not None)] if evidence else []
    return found


def _errors_cluster(table: CaseTable, column: Column, chance: float) -> str:
    """Whether a value's errors lie together, beyond what its cases' confidence and its neighbours explain."""
    order = np.argsort(table.columns["confidence"], kind="stable")
    residual = np.empty(len(table))
    for rows in np.array_split(order, 10):
        residual[rows] = table.columns["correct"][rows] - table.columns["correct"][rows].mean()
    sums, squares = (
        np.bincount(column.groups, own).astype(np.float64) for own in (residual, np.square(residual))
    )
    together = np.square(sums) - squares
    if column.kind == "whole":  # errors that rise with age, say, are no clusters
        sizes = np.bincount(column.groups)
        together[1:] -= sums[1:] * sums[:-1] * (sizes[1:] - 1) / sizes[:-1]
    excess = together.sum() / max(np.sqrt(np.square(together).sum()), 1e-12)
    if scipy.special.ndtr(-excess) >= chance:
        return ""
    return f"Its {len(column.sizes):,} values repeat, and rows with one value tend to be wrong together."
