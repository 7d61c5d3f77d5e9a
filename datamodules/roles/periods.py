"""Roles in time order: the past trains, what follows calibrates, and the latest evaluates."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from routecert.data.questions.clusters import Cases, correlations
from routecert.datamodules.case_set import CaseSet, Rows
from routecert.datamodules.roles.draws import shuffled
from routecert.errors import InputError
from routecert.splits import Role

_STANDARD_ERRORS = 4
_FEWEST_PAIRS, _MOST_PAIRS = 30, 2000
_INPUTS = 48


def in_periods(cases: CaseSet, rows: Rows, shares: Sequence[Mapping[Role, float]]) -> list[Rows]:
    """Consecutive periods with about these shares of the units. A unit belongs to that of its first case."""
    assert cases.time is not None
    units, which = np.unique(cases.unit[rows], return_inverse=True)
    first = np.full(len(units), np.inf)
    np.minimum.at(first, which, cases.time[rows])
    times, of_unit, counts = np.unique(first, return_inverse=True, return_counts=True)
    sizes = np.array([sum(own.values()) for own in shares])
    middles = (counts.cumsum() - counts / 2) / len(units)
    period = np.searchsorted(sizes.cumsum()[:-1] / sizes.sum(), middles)[of_unit][which]
    if len(np.unique(period)) < len(shares):
        raise InputError(
            f"The units begin at {len(times):,} different times, too few or too uneven to fill "
            f"{len(shares)} periods. Give data.time a finer column, or drop it."
        )
    return [rows[period == index] for index in range(len(shares))]


def come_in_batches(cases: CaseSet) -> bool:
    """Whether cases of one time resemble each other more than those of neighbouring times do."""
    assert cases.time is not None
    rows = np.flatnonzero(cases.label >= 0)
    rows = rows[shuffled(cases.draw_key[rows], 0, "batches")]
    rows = rows[np.argsort(cases.time[rows], kind="stable")]
    time = cases.time[rows]
    together = 2 * np.flatnonzero(time[:-1:2] == time[1::2])
    together = together[:: len(together) // _MOST_PAIRS + 1]
    # Each pair's first case is also paired with one of the next time.
    onward = together + np.searchsorted(time, time[together], "right") - np.searchsorted(time, time[together])
    together, onward = together[onward < len(rows)], onward[onward < len(rows)]
    if len(together) < _FEWEST_PAIRS:
        return False
    taken = rows[np.concatenate([together, together + 1, onward])]
    own, (first, mate, later) = (
        Cases(_some_inputs(cases, taken), cases.label[taken], taken),
        np.arange(len(taken)).reshape(3, -1),
    )
    excess = correlations(own, first, mate) - correlations(own, first, later)
    return bool(excess.max() > _STANDARD_ERRORS * (2 / len(first)) ** 0.5)


def _some_inputs(cases: CaseSet, rows: Rows) -> NDArray[np.float32]:
    parts = (cases.values[rows[block]] for block in cases.blocks(rows))
    flat = (values.reshape(len(values), -1) for values in parts)
    return np.concatenate([values[:, :: values.shape[1] // _INPUTS + 1] for values in flat])
