"""The questions that a certificate's caps raise about rare classes. No calibration outcome is read."""

from collections.abc import Sequence

import numpy as np

from routecert.arrays import Ints
from routecert.cases import RoutedCases
from routecert.certify.options import CertificationOptions
from routecert.certify.simulation import simulated_certificates
from routecert.data.questions.asking import Question
from routecert.data.questions.classes import (
    MOST,
    commonest_class,
    missed_classes_question,
    rare_class_question,
)
from routecert.task import Task

_DRAWS = 5


def about_labels(classes: Sequence[str], label: Ints, options: CertificationOptions) -> list[Question]:
    """Whether the commonest class alone would meet the cap."""
    if (commonest := commonest_to_ask_about(classes, label, options)) is None:
        return []
    question = rare_class_question(classes, label, commonest, options.alpha_of(classes[commonest]))
    return [question] if question else []


def about_task(task: Task, label: Ints, options: CertificationOptions) -> list[Question]:
    """Open answers have no classes."""
    return [] if task.truth else about_labels(task.classes, label, options)


def about_routes(family: Sequence[RoutedCases], options: CertificationOptions) -> list[Question]:
    """Whether the tuning and planning cases foretell that most other cases get the commonest class."""
    is_guide = np.isin(family[0].role, ("tuning", "planning"))
    guides, classes = [cases.take(is_guide) for cases in family], family[0].task.classes
    label = guides[0].label
    if family[0].task.truth or (commonest := commonest_to_ask_about(classes, label, options)) is None:
        return []
    others = (label >= 0) & (label != commonest)
    if not others.any() or max((own.prediction[others] == commonest).mean() for own in guides) <= MOST:
        return []
    n_calibration, shares = len(np.unique(family[0].of_role("calibration").unit)), []
    if family[0].population.kind == "these_units":
        n_calibration = len(family[0].of_role("calibration"))
    for certificate in simulated_certificates(guides, options, n_calibration, draws=_DRAWS):
        own = guides[certificate.policy_index].take(others)
        shares.append((certificate.answers(own) & (own.prediction == commonest)).mean())
    question = missed_classes_question(classes, label, commonest, float(np.mean(shares or 0)))
    return [question] if question else []


def commonest_to_ask_about(classes: Sequence[str], label: Ints, options: CertificationOptions) -> int | None:
    """None where the user has spoken of misses, or no mostly right answers are claimed."""
    caps_errors = options.targets_label and options.kind != "cov" and options.cells != "global_cutoff"
    return commonest_class(classes, label, options.miss_cap) if caps_errors and options.alpha < MOST else None
