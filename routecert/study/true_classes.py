"""What becomes of each true class: overall, by terminal pattern, and by attributes such as sex and age."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.cases import NO_TARGET, RoutedCases
from routecert.splits import FEWEST_UNITS_NAMED

OVERALL, BY_PATTERN, RARE = "(all)", "(pattern)", "(rare values)"


@dataclass(frozen=True)
class ClassOutcome:
    """The labelled cases of one true class within one group.

    Attributes:
        grouping: `(all)`, `(pattern)`, or the name of an attribute.
        group: `(all)`, the terminal pattern, or the attribute's value.
        true_class: The class's name.
        n_right: Answered with this class.
        n_wrong: Answered with another.
        n_declined: Not answered.
    """

    grouping: str
    group: str
    true_class: str
    n_right: int
    n_wrong: int
    n_declined: int

    @property
    def n_cases(self) -> int:
        return self.n_right + self.n_wrong + self.n_declined

    @property
    def recall(self) -> float | None:
        """Among answers. For the positive class of two, this is the sensitivity."""
        return self.n_right / (self.n_right + self.n_wrong) if self.n_right + self.n_wrong else None

    @property
    def wrong_fraction(self) -> float | None:
        return self.n_wrong / self.n_cases if self.n_cases else None

    @property
    def declined_fraction(self) -> float | None:
        return self.n_declined / self.n_cases if self.n_cases else None


def class_outcomes(cases: RoutedCases, answered: ArrayLike) -> list[ClassOutcome]:
    """One entry per group and class, or none where no case has a class.

    Args:
        cases: Usually the evaluation role of the deployed policy.
        answered: `certificate.answers(cases)`.
    """
    if cases.task.truth:
        return []
    labelled = cases.label != NO_TARGET
    right = cases.prediction == cases.label
    fate = np.where(np.asarray(answered, dtype=np.bool_), np.where(right, 0, 1), 2)
    classes = cases.task.classes
    groupings = {OVERALL: np.full(len(cases), OVERALL), BY_PATTERN: cases.terminal}
    groupings |= {name: _without_small_groups(own, cases.unit) for name, own in cases.attributes.items()}
    outcomes = []
    for grouping, values in groupings.items():
        groups, which = np.unique(values[labelled], return_inverse=True)
        counts = np.zeros((len(groups), len(classes), 3), dtype=np.int64)
        np.add.at(counts, (which, cases.label[labelled], fate[labelled]), 1)
        for group, by_class in zip(groups.tolist(), counts.tolist(), strict=True):
            name = cases.task.pattern_name(group) if grouping == BY_PATTERN else group
            outcomes += [ClassOutcome(grouping, name, c, *n) for c, n in zip(classes, by_class, strict=True)]
    return outcomes


def _without_small_groups(groups: NDArray[np.str_], units: NDArray[np.str_]) -> NDArray[np.str_]:
    """A report is shared, and the diagnoses of a small group would tell those of its members."""
    sizes = Counter(group for group, _ in set(zip(groups.tolist(), units.tolist(), strict=True)))
    return np.array([group if sizes[group] >= FEWEST_UNITS_NAMED else RARE for group in groups.tolist()])


def summed(outcomes: Iterable[ClassOutcome]) -> list[ClassOutcome]:
    """Add up the entries of several draws, and keep each grouping together."""
    totals: dict[str, dict[tuple[str, str], list[int]]] = {}
    for entry in outcomes:
        total = totals.setdefault(entry.grouping, {}).setdefault((entry.group, entry.true_class), [0, 0, 0])
        total[:] = total[0] + entry.n_right, total[1] + entry.n_wrong, total[2] + entry.n_declined
    return [
        ClassOutcome(grouping, *key, *total)
        for grouping, groups in totals.items()
        for key, total in groups.items()
    ]
