"""How far cases got along their routes."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from routecert.data.live import Patterns

UNCOVERED_START = "calibration did not cover this start"


@dataclass(frozen=True)
class Stop:
    """Why a case ended short of its route. The `cause` is the same for all cases of its kind."""

    cause: str
    reason: str


@dataclass(frozen=True)
class Progress:
    """How far n cases got along their certified routes.

    Attributes:
        start, available, observed: (n,) patterns.
        groups: (n, M) the pattern bought in each round, then zeros.
        to_order: (n,) what a case waits for, or 0.
        probabilities: (n, C), NaN unless the route is complete.
        stops: By row, for the cases that cannot go on.
        doubts: By row, what a bundle with no guard found unusual.
    """

    start: Patterns
    available: Patterns
    observed: Patterns
    groups: Patterns
    to_order: Patterns
    probabilities: NDArray[np.float64]
    stops: dict[int, Stop] = field(default_factory=dict)
    doubts: dict[int, str] = field(default_factory=dict)
