"""Knowing a batch of cases or units again, without being able to tell of any one person.

A hash of a record number is found by trying every number. A sketch is so coarse that half of all strangers
match it too. Only a batch that matches far more often than that shows an overlap.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from routecert.arrays import Bools, Ints, group_of, nested
from routecert.data.digests import row_digests
from routecert.data.gaps import normalized
from routecert.protocols import Batch, RoleData
from routecert.readers.names import identity
from routecert.store.files import FORMAT_VERSION, read_npz, write_npz
from routecert.store.migrations import exact_hashes
from routecert.task import Task

Batches = Callable[[], Iterable[Batch]]
CHANCE = 1e-4  # that new cases are taken for old ones
_COLUMNS = 32
_FINEST = 11  # halvings of a column's spread
_TWINS = 0.02  # of the cases, that may share a cell of the grid for its coarseness alone
_SHIFT = 0.381966  # of a step, so that no round number lies on an edge


@dataclass(frozen=True)
class Sketch:
    """One bit for each of some buckets, of which the members' hashes fill about half.

    Attributes:
        twins: The chance that a stranger has the very hash of a member.
        columns, steps: For cases, the values that are hashed and the grid that they are rounded to, so that
            a file which was saved with fewer digits still matches. With none, all values count as they are.
    """

    bits: Bools
    twins: float = 0.0
    columns: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    steps: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of_hashes(cls, hashes: Ints, *grid: NDArray[np.generic]) -> Self:
        distinct = np.unique(hashes)
        bits = np.zeros(math.ceil(max(len(distinct), 2) / math.log(2)), np.bool_)
        bits[distinct % len(bits)] = True
        return cls(bits, min(1.5 * _twins(hashes), 1), *grid)  # type: ignore[arg-type]

    @classmethod
    def of_cases(cls, task: Task, batches: Batches) -> Self:
        """On the coarsest grid that tells the cases apart nearly as well as any."""
        width = sum(math.prod(source.format.shape) for source in task.sources)
        columns = np.unique(np.linspace(0, width - 1, _COLUMNS).astype(np.int64))
        values = _values(task, batches, columns)
        spread = np.ma.masked_invalid(values.astype(np.float64)).std(axis=0).filled(0)
        if not (varies := spread > 0).any():
            return cls.of_hashes(hash_cases(task, batches()))
        values, steps = values[:, varies], 2.0 ** np.ceil(np.log2(spread[varies]))
        fewest = _twins(_cells(values, steps / 2**_FINEST))
        while _twins(hashes := _cells(values, steps)) > fewest + _TWINS:
            steps = steps / 2
        return cls.of_hashes(hashes, columns[varies], steps)

    def matches(self, hashes: Ints) -> Bools:
        return np.asarray(self.bits[hashes % len(self.bits)])

    def hashes_of(self, task: Task, batches: Batches) -> Ints:
        if not len(self.columns):
            return hash_cases(task, batches())
        return _cells(_values(task, batches, self.columns), self.steps)

    def overlap(self, hashes: Ints, chance: float = CHANCE) -> float:
        """About the share of these that are members, or 0 if no more match than strangers would."""
        matched = self.matches(np.unique(hashes))
        stranger = self.twins + (1 - self.twins) * self.bits.mean()
        if not matched.any() or scipy.special.bdtrc(matched.sum() - 1, len(matched), stranger) >= chance:
            return 0.0
        return float((matched.mean() - stranger) / (1 - stranger))


@dataclass(frozen=True)
class Seen:
    """A sketch of the cases, and one of any named units, for each data set that shaped a bundle."""

    cases: Sequence[Sketch] = ()
    units: Sequence[Sketch] = ()

    @classmethod
    def of(cls, task: Task, batches: Batches, units: Iterable[str]) -> Self:
        names = hash_names(set(units))
        return cls([Sketch.of_cases(task, batches)], [Sketch.of_hashes(names)] if len(names) else [])

    @classmethod
    def of_data(cls, data: RoleData) -> Self:
        splits = data.splits
        # Where each case is its own unit, the names may be mere row numbers.
        units = [unit for own in splits.units.values() for unit in own] * (splits.population.unit != "case")
        return cls.of(
            data.task, lambda: (batch for role in splits.case_ids for batch in data.loader(role)), units
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        with read_npz(path, "Restore it from a copy.") as arrays:
            kinds: list[list[Sketch]] = []
            for kind in ("cases", "units"):
                numbers = sorted({name.partition(".")[0] for name in group_of(arrays, kind)})
                kinds.append([Sketch(**group_of(arrays, f"{kind}.{number}")) for number in numbers])  # type: ignore[arg-type]
                kinds[-1] += map(Sketch.of_hashes, exact_hashes(arrays, kind))
        return cls(*kinds)

    def save(self, path: Path) -> None:
        parts = {
            f"{kind}.{n}": vars(own) for kind, all_own in vars(self).items() for n, own in enumerate(all_own)
        }
        write_npz(path, {"format_version": FORMAT_VERSION, **nested(**parts)})

    def __add__(self, other: "Seen") -> "Seen":
        return Seen([*self.cases, *other.cases], [*self.units, *other.units])

    def share_of_cases(self, task: Task, batches: Batches, chance: float = CHANCE) -> float:
        return max((own.overlap(own.hashes_of(task, batches), chance) for own in self.cases), default=0.0)

    def share_of_units(self, names: Iterable[str]) -> float:
        hashes = hash_names(set(names))
        return max((own.overlap(hashes) for own in self.units), default=0.0)


def hash_cases(task: Task, batches: Iterable[Batch]) -> Ints:
    """Of each case's exact values. These are never stored."""
    rows = (row for batch in batches for row in normalized(_rows(task, batch, absent=0)))
    return np.frombuffer(b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows), dtype="<i8")


def hash_names(names: Iterable[str]) -> Ints:
    digests = (hashlib.sha256(identity(name).encode()).digest()[:8] for name in names)
    return np.frombuffer(b"".join(digests), dtype="<i8")


def _rows(task: Task, batch: Batch, absent: float) -> NDArray[np.float32]:
    present = batch["present"].numpy()
    values = (batch["sources"][name].float().numpy().reshape(len(present), -1) for name in task.names)
    held = [np.where(here[:, None], own, absent) for own, here in zip(values, present.T, strict=True)]
    return np.hstack(held)


def _values(task: Task, batches: Batches, columns: Ints) -> NDArray[np.float32]:
    # A user's data set need not state its sources' formats, and may hold fewer values than they say.
    return np.concatenate(
        [_rows(task, batch, np.nan).take(columns, axis=1, mode="clip") for batch in batches()]
    )


def _cells(values: NDArray[np.float32], steps: NDArray[np.float64]) -> Ints:
    return row_digests(np.floor(values / steps + _SHIFT).astype(np.float32))


def _twins(hashes: Ints) -> float:
    """As Good and Turing: a new case has a twin about as often as an old one has."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / max(len(hashes), 1))
