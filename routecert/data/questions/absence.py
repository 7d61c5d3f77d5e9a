"""Does a value's absence predict the label? It stops doing so once this product does the ordering."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from routecert.arrays import Bools, Ints
from routecert.data.questions.asking import Answer, Question

_CHANCE = 2e-4  # that a table whose blanks are random gets the question
_ASSOCIATION, _DIFFERENCE = 0.1, 0.2  # Cramér's V, or between two classes' shares: either is large
_FEWEST_OF_A_CLASS = 20
_NAMED = 3


def absence_question(absent: Mapping[str, Bools], classes: Sequence[str], label: Ints) -> Question | None:
    """`absent` holds (n,) by source or column, for n independent labelled cases."""
    sizes, found = np.bincount(label), {}
    known, large = sizes > 0, sizes >= min(_FEWEST_OF_A_CLASS, sizes.max())
    varying = {name: own for name, own in absent.items() if 0 < own.sum() < len(own)}
    for name, own in varying.items():
        shares, overall = np.bincount(label, own) / sizes.clip(1), own.mean()
        statistic = (sizes * np.square(shares - overall)).sum() / (overall * (1 - overall))
        # The likelihood ratio, as Pearson's statistic overrates one blank in a tiny class.
        ratio = (
            2
            * sizes
            @ (scipy.special.rel_entr(shares, overall) + scipy.special.rel_entr(1 - shares, 1 - overall))
        )
        is_large = statistic > _ASSOCIATION**2 * len(own) or np.ptp(shares[large]) > _DIFFERENCE
        if is_large and scipy.special.chdtrc(known.sum() - 1, ratio) < _CHANCE / len(varying):
            most, least = (int(np.where(large, sign * shares, -np.inf).argmax()) for sign in (1, -1))
            found[
                f"{name!r} is absent for {shares[most]:.0%} of the class {classes[most]!r}, and for "
                f"{shares[least]:.0%} of {classes[least]!r}."
            ] = ratio
    if not found:
        return None
    evidence = sorted(found, key=lambda text: -found[text])[:_NAMED]
    evidence += [f"It is so with {len(found) - _NAMED} more."] * (len(found) > _NAMED)
    return why_absent(" ".join(evidence))


def why_absent(evidence: str) -> Question:
    answers = [
        Answer("missing", "not_ordered", "if it was not ordered for these cases, and can be in service"),
        Answer("missing", "unavailable", "if in service it will be absent for the same reasons"),
    ]
    return Question("Why are values absent?", evidence, answers)
