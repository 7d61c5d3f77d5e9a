"""Could the cap on errors be met by giving nearly every case the commonest class?"""

from collections.abc import Mapping, Sequence

import numpy as np

from routecert.arrays import Ints
from routecert.data.questions.asking import Answer, Question

MOST = 0.5  # of the other classes' cases


def commonest_class(classes: Sequence[str], label: Ints, miss_cap: Mapping[str, float]) -> int | None:
    """None if the user has said how many cases of another class may be missed."""
    if not (label >= 0).any():
        return None
    commonest = int(np.bincount(label[label >= 0]).argmax())
    return None if set(miss_cap) - {classes[commonest]} else commonest


def rare_class_question(classes: Sequence[str], label: Ints, commonest: int, cap: float) -> Question | None:
    """`cap` is that on answers of the commonest class."""
    if (share := (label[label >= 0] == commonest).mean()) < 1 - cap or share == 1:
        return None
    name = classes[commonest]
    evidence = f"{share:.1%} of the cases are {name!r}, so answering that for all meets the cap of {cap:.3g}."
    return _question(classes, label, commonest, evidence)


def missed_classes_question(
    classes: Sequence[str], label: Ints, commonest: int, share: float
) -> Question | None:
    """`share` of the other classes' cases would be answered with the commonest class."""
    if share <= MOST:
        return None
    evidence = (
        f"The cap on errors would be met while {share:.0%} of their cases are told {classes[commonest]!r}."
    )
    return _question(classes, label, commonest, evidence)


def _question(classes: Sequence[str], label: Ints, commonest: int, evidence: str) -> Question:
    by_size = np.argsort(-np.bincount(label[label >= 0]), kind="stable").tolist()
    others = [classes[index] for index in by_size if index != commonest][:3]
    answers = [
        Answer("miss_cap", dict.fromkeys(others, 0.1), "to answer at most a tenth of them wrongly"),
        Answer("miss_cap", dict.fromkeys(others, 1), "to accept any share of misses"),
    ]
    return Question("How many cases of the rarer classes may be missed?", evidence, answers)
