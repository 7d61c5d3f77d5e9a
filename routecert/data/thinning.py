"""Making the cases for which a source was recorded stand for all, where it was ordered selectively."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Ints
from routecert.task import Task

Missing = Literal["not_ordered", "unavailable"]


def assumptions(missing: Missing | None, task: Task) -> tuple[str, ...]:
    if missing == "not_ordered":
        among = "within each class, " * (task.truth is None)
        return f"{among}the cases that had the sources recorded are like the rest", "every order is filled"
    return ("in service, values are absent for the same reasons as in calibration",) if missing else ()


def class_mix(label: Ints, unit: NDArray[np.generic], n_classes: int) -> NDArray[np.float64]:
    """The shares of the classes, for a random labelled case of a random unit."""
    _, which, sizes = np.unique(unit[label >= 0], return_inverse=True, return_counts=True)
    weights = np.bincount(label[label >= 0], 1 / sizes[which], n_classes)
    return np.asarray(weights / weights.sum())


def size_at(mix: NDArray[np.float64], label: Ints) -> float:
    """The most cases with this mix that these hold."""
    counts = np.bincount(label[label >= 0], minlength=len(mix))
    # Half a case of slack, or one class that is too rare to be expected here would leave none.
    return float(((counts + 0.49)[mix > 0] / mix[mix > 0]).min())


def thinned(mix: NDArray[np.float64], label: Ints) -> Ints:
    """The positions of the first cases of each class, which together have the mix. Give them shuffled."""
    wanted = np.round(mix * size_at(mix, label)).astype(np.int64)
    return np.sort(np.concatenate([np.flatnonzero(label == own)[:n] for own, n in enumerate(wanted)]))
