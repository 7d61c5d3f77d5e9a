"""Blank cells. A blank is a gap within its source, and a source is absent only when all its cells are."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

BlankCells = Literal["gap", "absent"]


def is_present(values: NDArray[np.floating], allows_gaps: bool) -> NDArray[np.bool_]:
    """(n,) which cases have a source, from its values (n, width). Infinity is never a gap."""
    finite = np.isfinite(values)
    if allows_gaps:
        return np.asarray(finite.any(axis=1) & ~np.isinf(values).any(axis=1))
    return np.asarray(finite.all(axis=1))


def normalized(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """A copy with one NaN and one zero, so that equal values have equal bytes."""
    values = values + np.float32(0)
    values[np.isnan(values)] = np.nan
    return values
