"""An anytime-valid test that a stream's chance of an event is at most some cap."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

ODDS_RATIOS = np.array([1.3, 1.7, 2.25, 3.5, 8.0])  # the alternatives, relative to the cap
_LATE_SCALE = 1000  # half of the weight on late changes lies within this many observations


def _weight_after(n: int) -> float:
    """The prior weight on a change after observation n. Half lies on an excess from the very start."""
    return 1.0 if n == 0 else 0.5 * _LATE_SCALE / (_LATE_SCALE + n - 1)


@dataclass(frozen=True, slots=True)
class Evidence:
    """A mixture of likelihood ratios over the size of an excess and the time that it began, after n units.

    While the chance of an event is at most the cap, each ratio is a non-negative supermartingale that starts
    at 1, and so is the mixture. By Ville's inequality it ever reaches 1/δ with probability at most δ.
    The cap may be an array, for many streams at once.
    """

    normaliser: NDArray[np.float64]
    begun: NDArray[np.float64]
    n: int = 0

    @classmethod
    def against(cls, cap: ArrayLike) -> Self:
        normaliser = 1 + np.multiply.outer(cap, ODDS_RATIOS - 1)
        return cls(normaliser, np.zeros_like(normaliser))

    @property
    def value(self) -> NDArray[np.float64]:
        return np.asarray(self.begun.mean(axis=-1) + _weight_after(self.n))

    def after(self, events: ArrayLike, counted: float = 1) -> "Evidence":
        """One more unit, with the shares of its cases that are `events` and that are `counted` at all.

        Its ratio is the mean of the ratios of its cases, which is what a random one of them would give.
        """
        ratio = 1 - counted + (counted + np.asarray(events)[..., None] * (ODDS_RATIOS - 1)) / self.normaliser
        begun = (self.begun + _weight_after(self.n) - _weight_after(self.n + 1)) * ratio
        # The ceiling only avoids overflow: lowering a supermartingale keeps it one.
        return Evidence(self.normaliser, np.minimum(begun, 1e300), self.n + 1)


class Stream:
    """The evidence after each unit. A unit may still change, and then all from it onwards is redone."""

    def __init__(self, cap: ArrayLike, threshold: float) -> None:
        self._threshold, first = threshold, Evidence.against(cap)
        self._states = [(first, np.zeros(np.shape(cap), np.int64))]

    def __len__(self) -> int:
        return len(self._states) - 1

    def forget_from(self, position: int) -> None:
        del self._states[position + 1 :]

    def add(self, events: ArrayLike, counted: float = 1) -> None:
        evidence, alarm_at = self._states[-1]
        if counted:
            evidence = evidence.after(events, counted)
            if (is_new := (evidence.value >= self._threshold) & (alarm_at == 0)).any():
                alarm_at = np.where(is_new, evidence.n, alarm_at)
        self._states.append((evidence, alarm_at))

    @property
    def evidence(self) -> NDArray[np.float64]:
        return self._states[-1][0].value

    @property
    def alarm_at(self) -> NDArray[np.int64]:
        """How many counted units it took to raise each stream's alarm, or 0."""
        return self._states[-1][1]
