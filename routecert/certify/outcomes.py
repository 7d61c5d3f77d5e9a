"""The arrays that certifiers read, whether RouteCert routed the cases or a user's own system did."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.cases import NO_TARGET
from routecert.certify.cells import Cell, CellRule
from routecert.certify.options import CertificationOptions
from routecert.certify.procedures.ladders import Sample

NO_CELL = -1


@dataclass(frozen=True, eq=False)
class Outcomes:
    """n cases under one policy. Every array is (n,), and classes are indices or NO_TARGET."""

    cell: NDArray[np.int64]  # index into `CellIndex.cells`, or NO_CELL
    pattern: NDArray[np.int64]  # index into `CellIndex.patterns`
    confidence: NDArray[np.float64]  # NaN where a model failed
    prediction: NDArray[np.int64]
    target: NDArray[np.int64]
    reference: NDArray[np.int64]
    label: NDArray[np.int64]
    cost: NDArray[np.float64]
    target_probability: NDArray[np.float64]
    runner_up: NDArray[np.float64]  # the second highest probability; filled for Cov only

    def __len__(self) -> int:
        return len(self.cell)

    @property
    def wrong(self) -> NDArray[np.bool_]:
        return np.asarray((self.prediction != self.target) & (self.target != NO_TARGET))

    def take(self, rows: NDArray[Any]) -> "Outcomes":
        return Outcomes(*(getattr(self, name)[rows] for name in _COLUMNS))

    def joined(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*(np.append(getattr(self, name), getattr(other, name)) for name in _COLUMNS))

    def n_routed(self, cell: int) -> int:
        return len(self._rows.get(cell, ()))

    def usable_rows(self, cell: int) -> NDArray[np.int64]:
        """A cell's cases that have a confidence and a target."""
        rows = self._rows.get(cell, np.empty(0, dtype=np.int64))
        return np.compress(np.isfinite(self.confidence[rows]) & (self.target[rows] != NO_TARGET), rows)

    def sample(self, cell: int) -> Sample:
        rows = self.usable_rows(cell)
        return Sample(self.confidence[rows], self.prediction[rows] != self.target[rows])

    @cached_property
    def _rows(self) -> dict[int, NDArray[np.int64]]:
        order = np.argsort(self.cell, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.cell[order])) + 1)
        return {int(self.cell[rows[0]]): rows for rows in groups if len(rows)}


_COLUMNS = tuple(column.name for column in fields(Outcomes))


@dataclass(frozen=True)
class PolicyOutcomes:
    """One policy's cases by role. The tuning cases may shape a test, and the calibration cases face it."""

    tuning: Outcomes
    calibration: Outcomes
    audit: Outcomes
    answer_cutoff: float | None = None


@dataclass(frozen=True)
class CellIndex:
    """What the indices in `Outcomes` stand for, and what is to be certified."""

    cell_rule: CellRule
    cells: Sequence[Cell]
    patterns: Sequence[str]
    classes: Sequence[str]
    gives_sets: bool

    @property
    def options(self) -> CertificationOptions:
        return self.cell_rule.options

    def alpha(self, cell: int) -> float:
        return self.options.alpha_of(self.cells[cell].emitted_class)

    def cell_indices(
        self, names: Sequence[str | None], which: NDArray[np.int64], prediction: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """The cell of each case, given the name `names[which]` of its cell and its emitted class."""
        positions = {cell: position for position, cell in enumerate(self.cells)}
        emitted = self.classes if self.options.class_alpha else [None]
        table = np.array(
            [positions.get(Cell(name, e), NO_CELL) if name else NO_CELL for name in names for e in emitted],
            dtype=np.int64,
        )
        return table[which * len(emitted) + prediction if self.options.class_alpha else which]


def random_division(n: int, fraction: float, *seed: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows of a random share of n cases, and the rest."""
    order = np.random.RandomState(np.random.PCG64(seed)).permutation(n)
    return order[: round(fraction * n)], order[round(fraction * n) :]
