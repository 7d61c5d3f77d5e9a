"""The arrays that certifiers read, whether RouteCert routed the cases or a user's own system did."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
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
    declined_pattern: NDArray[np.int64]  # `pattern` and `cost` if it declines, as it may buy more first
    declined_cost: NDArray[np.float64]
    unit: NDArray[np.int64]  # the rank of its unit's name, or 0 throughout where cases are independent
    weight: NDArray[np.float64]  # one over the number of its unit's cases
    picked: NDArray[np.bool_]  # it is the random case that stands for its unit

    @classmethod
    def independent(cls, **columns: NDArray[Any]) -> "Outcomes":
        n = len(columns["cell"])
        columns = {"declined_pattern": columns["pattern"], "declined_cost": columns["cost"]} | columns
        return cls(**columns, unit=np.zeros(n, np.int64), weight=np.ones(n), picked=np.ones(n, np.bool_))

    def __len__(self) -> int:
        return len(self.cell)

    @property
    def wrong(self) -> NDArray[np.bool_]:
        return np.asarray((self.prediction != self.target) & (self.target != NO_TARGET))

    @property
    def content(self) -> list[NDArray[Any]]:
        """Cases that agree in these columns are interchangeable."""
        first = [self.cell, self.confidence, self.wrong, self.label, self.prediction, self.reference]
        return [*first, self.pattern, self.cost, self.target_probability, self.runner_up]

    @cached_property
    def n_units(self) -> int:
        return int(self.picked.sum())

    @property
    def n_failed(self) -> int:
        return int(np.isnan(self.confidence).sum())

    def one_per_unit(self) -> "Outcomes":
        """An independent sample of the same population."""
        if self.n_units == len(self):
            return self
        return replace(self.take(self.picked), weight=np.ones(self.n_units))

    def mean(self, values: NDArray[Any], among: NDArray[np.bool_] | None = None) -> float:
        """For a random case of a random unit, or NaN. Sorted sums round alike in any order of the rows."""
        rows = slice(None) if among is None else among
        total, weight = (float(np.sort(terms[rows]).sum()) for terms in (values * self.weight, self.weight))
        return total / weight if weight else np.nan

    def by_unit(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Each unit's mean, in ascending order."""
        if self.n_units == len(self):
            return np.sort(values.astype(np.float64))
        order = np.argsort(values)
        return np.sort(np.bincount(self.unit[order], (values * self.weight)[order]))

    def take(self, rows: NDArray[Any]) -> "Outcomes":
        return Outcomes(*(getattr(self, name)[rows] for name in _COLUMNS))

    def joined(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*(np.append(getattr(self, name), getattr(other, name)) for name in _COLUMNS))

    def n_routed(self, cell: int) -> int:
        return len(self._rows.get(cell, ()))

    def usable_rows(self, cell: int) -> NDArray[np.int64]:
        """A cell's cases that have a confidence and a target."""
        rows = self._rows.get(cell, np.empty(0, dtype=np.int64))
        return np.asarray(rows[self._usable[rows]])

    def of_cell(self, cell: int) -> "Outcomes":
        return self.take(self.usable_rows(cell)) if len(self) else self

    def sample(self, cell: int) -> Sample:
        rows = self.usable_rows(cell)
        return Sample(self.confidence[rows], self.prediction[rows] != self.target[rows])

    @cached_property
    def _usable(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.confidence) & (self.target != NO_TARGET))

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
    undivided: Outcomes | None = None  # all of calibration, where a part of it has joined the tuning cases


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
