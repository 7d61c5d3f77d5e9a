"""How far cases got along their routes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Floats, Ints

UNCOVERED_START = "calibration did not cover this start"


@dataclass(frozen=True)
class Stop:
    """Why a case ended short of its route. The `cause` is the same for all cases of its kind."""

    cause: str
    reason: str


@dataclass(frozen=True)
class Progress:
    """How far n cases got.

    Attributes:
        start, observed: (n,) patterns.
        groups: (n, M) the pattern bought in each round, then zeros.
        to_order: (n,) what a case waits for, or 0.
        lacked: (n,) what it wanted, could not have, and was routed around. Also a model that gave no answer.
        probabilities: (n, C), NaN unless the route is complete.
        residual_size: (n,), 0 unless the route is complete.
        confidence, answer: (n,) as in `Step`, and NaN unless the route is complete.
        prices: (n, M) where they differ by case. What was not bought has its listed price.
        features: The predictor's, of what was bought.
        stops: By row, for the cases that cannot go on.
    """

    start: Ints
    observed: Ints
    groups: Ints
    to_order: Ints
    lacked: Ints
    probabilities: NDArray[np.float64]
    residual_size: Ints
    confidence: Floats
    answer: Floats
    prices: Floats | None
    features: Floats
    stops: dict[int, Stop]
