"""An anytime-valid test that a stream's chance of an event is at most some cap."""

import numpy as np
from numpy.typing import NDArray

ODDS_RATIOS = np.array([1.3, 1.7, 2.25, 3.5, 8.0])  # the alternatives, relative to the cap
_LATE_SCALE = 1000  # half of the weight on late changes lies within this many observations


def _weight_after(n: int) -> float:
    """The prior weight on a change after observation n. Half lies on an excess from the very start."""
    return 1.0 if n == 0 else 0.5 * _LATE_SCALE / (_LATE_SCALE + n - 1)


class Evidence:
    """A mixture of likelihood ratios over the size of an excess and the time that it began.

    While the chance of an event is at most `cap`, each ratio is a non-negative supermartingale that starts
    at 1, and so is the mixture. By Ville's inequality it ever reaches 1/δ with probability at most δ.
    `cap` may be an array, for many streams at once.
    """

    def __init__(self, cap: float | NDArray[np.float64]) -> None:
        self._normaliser = 1 + np.multiply.outer(cap, ODDS_RATIOS - 1)
        self._begun = np.zeros_like(self._normaliser)
        self.n = 0

    def update(self, event: bool | NDArray[np.bool_]) -> NDArray[np.float64]:
        """Take one observation per stream, and return the evidence against the cap."""
        waiting = _weight_after(self.n + 1)
        ratio = np.where(np.asarray(event)[..., None], ODDS_RATIOS, 1.0) / self._normaliser
        # The ceiling only avoids overflow: lowering a supermartingale keeps it one.
        self._begun = np.minimum((self._begun + _weight_after(self.n) - waiting) * ratio, 1e300)
        self.n += 1
        return np.asarray(self._begun.mean(axis=-1) + waiting)
