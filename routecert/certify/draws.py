"""Random draws from cases, which are the same in whatever order the cases came.

Sorting alone would not do: one fixed permutation of sorted cases is not random. So the sorted outcomes
seed the permutation too, and each sample gets one of its own.
"""

import hashlib
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from routecert.certify.outcomes import Outcomes

Rows = NDArray[np.int64]


class Purpose(IntEnum):
    """Keeps the draws of one seed apart."""

    GUIDES = 1
    SELECTION = 2
    ONE_PER_UNIT = 3
    PREVALENCE = 4
    GUIDE_UNITS = 5


def seeded_by(
    members: Sequence[Outcomes], seed: int, purpose: Purpose, by_unit: bool = False
) -> tuple[Rows, np.random.RandomState]:
    """The rows in an order that their content fixes, and a stream of their own.

    `members` are the same cases under each policy. Confidences count by rank alone, so that another
    machine's rounding seldom changes a draw.
    """
    columns = [members[0].unit] * by_unit + [column for member in members for column in member.content]
    order = np.lexsort(columns[::-1])
    digest = hashlib.sha256(b"".join(member.wrong[order].tobytes() for member in members)).digest()
    entropy = [seed, int(purpose), int.from_bytes(digest, "little")]
    # NumPy keeps the streams of RandomState fixed, so `verify` makes the same draws in any version.
    return order, np.random.RandomState(np.random.PCG64(entropy))


def shuffled(members: Sequence[Outcomes], seed: int, purpose: Purpose) -> Rows:
    order, random = seeded_by(members, seed, purpose)
    return random.permutation(order)


def divided(rows: Rows, fraction: float) -> tuple[Rows, Rows]:
    """The first share of some shuffled rows, and the rest."""
    size = round(fraction * len(rows))
    return rows[:size], rows[size:]
