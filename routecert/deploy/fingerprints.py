"""Knowing a case or a unit again, from a short hash."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy
from numpy.typing import NDArray

from routecert.data.gaps import normalized
from routecert.protocols import Batch, RoleData
from routecert.readers.names import identity
from routecert.store.files import FORMAT_VERSION, read_npz, write_npz
from routecert.task import Task

Hashes = NDArray[np.int64]
_RICH = 32  # cases with this many values never agree by chance, unless some did in training
_CHANCE = 1e-3


@dataclass(frozen=True)
class Seen:
    """A hash of each case's inputs, and of each named unit."""

    cases: Hashes
    units: Hashes

    @classmethod
    def of(cls, data: RoleData) -> "Seen":
        splits = data.splits
        batches = (batch for role in splits.case_ids for batch in data.loader(role))
        # Where each case is its own unit, the names may be mere row numbers.
        units = [unit for own in splits.units.values() for unit in own] * (splits.population.unit != "case")
        return cls(np.sort(hash_cases(data.task, batches)), np.unique(hash_names(set(units))))

    @classmethod
    def load(cls, path: Path) -> "Seen":
        if not path.exists():
            return cls(np.empty(0, np.int64), np.empty(0, np.int64))
        with read_npz(path, "Restore it from a copy.") as arrays:
            return cls(arrays["cases"], arrays["units"])

    def save(self, path: Path) -> None:
        write_npz(path, {"format_version": FORMAT_VERSION, "cases": self.cases, "units": self.units})

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(np.sort(np.append(self.cases, other.cases)), np.union1d(self.units, other.units))

    def used_before(self, cases: Hashes, task: Task) -> NDArray[np.bool_]:
        """Which of these cases were seen. None, if no more agree than new cases would by chance."""
        known, counts = np.isin(cases, self.cases), np.unique(self.cases, return_counts=True)[1]
        is_rich = sum(np.prod(source.format.shape) for source in task.sources) >= _RICH
        # As Good and Turing: a new case has a twin about as often as an old one has.
        twins = min(1.5 * (counts[counts > 1].sum() + (not is_rich)) / max(len(self.cases), 1), 1)
        return known & bool(known.any() and scipy.special.bdtrc(known.sum() - 1, len(cases), twins) < _CHANCE)


def hash_cases(task: Task, batches: Iterable[Batch]) -> Hashes:
    digests = bytearray()
    for batch in batches:
        present = batch["present"].numpy()
        values = (batch["sources"][name].float().numpy().reshape(len(present), -1) for name in task.names)
        held = [np.where(here[:, None], own, 0) for own, here in zip(values, present.T, strict=True)]
        rows = normalized(np.hstack(held))
        digests += b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows)
    return np.frombuffer(digests, dtype="<i8")


def hash_names(names: Iterable[str]) -> Hashes:
    digests = (hashlib.sha256(identity(name).encode()).digest()[:8] for name in names)
    return np.frombuffer(b"".join(digests), dtype="<i8")
