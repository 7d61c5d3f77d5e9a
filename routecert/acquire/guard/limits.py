"""The guard itself: limits on each source's measures, and which absences a policy may plan around."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from routecert.acquire.guard.measures import is_row, measured, measures_of
from routecert.store.formats import Stored
from routecert.task import Source, Task

NO_LIMIT = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class GapLimits:
    """The blank cells that a case may have in one source.

    Attributes:
        columns: The positions of the columns that had blanks in training.
        most: The most blanks in all.
        most_elsewhere: The most blanks in other columns. It is above 0 where blanks are so scattered that
            training cannot have shown every column that has them.
    """

    columns: Sequence[int] = ()
    most: int = 0
    most_elsewhere: int = 0

    def unusual(self, blank: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The blanks (n, columns) that lie in columns which had none in training."""
        unusual = blank.copy()
        unusual[:, list(self.columns)] = False
        return unusual

    def broken(self, blank: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.asarray(
            (blank.sum(axis=1) > self.most) | (self.unusual(blank).sum(axis=1) > self.most_elsewhere)
        )


@dataclass(frozen=True)
class Guard(Stored):
    """It is fitted on the training roles, so declining by it costs no δ.

    Attributes:
        low, high: By source, the least and the most that each of its measures may be.
        seldom_missing: Sources that calibration lacks too rarely to cover a detour. The policy takes them
            for available, and a case that wants one and lacks it declines.
        gaps: By source, the blank cells that pass. A source that is not listed may have none.
    """

    low: Mapping[str, Sequence[float]]
    high: Mapping[str, Sequence[float]]
    seldom_missing: Sequence[str] = ()
    gaps: Mapping[str, GapLimits] = field(default_factory=dict)

    def outside(self, source: Source, values: NDArray[np.float32]) -> NDArray[np.bool_]:
        """(n,) which of the values (n, *shape) break a limit."""
        if source.name not in self.low:
            return np.zeros(len(values), dtype=np.bool_)
        outside = np.asarray(self._broken(source, measured(source, values)).any(axis=1))
        if source.format.gaps is not None and (blank := np.isnan(values)).any():
            outside |= self.gaps.get(source.name, GapLimits()).broken(blank)
        return outside

    def complaint(self, source: Source, value: NDArray[np.float32]) -> str:
        """The first limit that one case's value breaks."""
        gaps, blank = self.gaps.get(source.name, GapLimits()), np.isnan(value[None])
        if source.format.gaps is not None and gaps.broken(blank)[0]:
            if (unusual := gaps.unusual(blank)).sum() > gaps.most_elsewhere:
                return f"{source.channel_names[unusual.argmax()]} is blank, which it never was in training"
            return f"{blank.sum()} of its cells are blank, and at most {gaps.most} may be"
        found = measured(source, value[None])
        first = int(self._broken(source, found).argmax())
        measure = measures_of(source)[first]
        shown = float(found[0, first]), self.low[source.name][first], self.high[source.name][first]
        return measure.complaint(*(own + source.format.offsets.get(measure.name, 0) for own in shown))

    def _broken(self, source: Source, found: NDArray[np.float32]) -> NDArray[np.bool_]:
        low, high = self._limits[source.name]
        within = (found >= low) & (found <= high)
        if source.format.gaps is not None:
            within |= np.isnan(found) & is_row(source)
        return np.asarray(~within)

    @cached_property
    def _limits(self) -> dict[str, NDArray[np.float64]]:
        return {name: np.array([self.low[name], self.high[name]]) for name in self.low}


def obtainable(task: Task, absent: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each pattern of absent sources, the sources that need none of them."""
    kinds, which = np.unique(absent, return_inverse=True)
    needs = np.array([task.with_prerequisites(1 << index) for index in range(len(task.sources))])
    return np.asarray(((kinds[:, None] & needs == 0) @ (1 << np.arange(len(needs))))[which])
