"""Live cases in blocks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Floats
from routecert.readers.dialect import Dialect
from routecert.task import Source

Patterns = NDArray[np.int64]
Rows = NDArray[np.int64]
# One source's values (rows, *shape) at some rows of a block, and why any of those rows has none.
ReadSource = Callable[[Source, Rows], tuple[NDArray[np.float32], Mapping[int, str]]]
# A source's learnt values, from those that were read and any raw cells.
Learn = Callable[[Floats, Any], Floats]
UNSTATED = -1


@dataclass(frozen=True)
class Reading:
    """How to take cases from a file or a frame. With `pending`, an empty cell is not yet bought."""

    id_column: str | None = None
    unit_column: str | None = None
    pending: bool = False
    dialect: Dialect = field(default_factory=Dialect)
    label_column: str | None = None
    labels: Path | None = None  # for records: the table that holds the label and unit columns
    dx: Mapping[str, str] = field(default_factory=dict)  # or the class of each code in their headers
    folder: Path | None = Path()  # where paths in cells start from; with None, none is opened
    learnt: Mapping[str, Learn] = field(default_factory=dict)
    judged: bool = False  # read what judges the answers: the label, the grades or the dearest model

    @property
    def named(self) -> list[str]:
        """The columns that must exist."""
        return [name for name in (self.id_column, self.unit_column, self.label_column) if name]


@dataclass(frozen=True)
class LiveCases:
    """n cases. A source that is neither at hand nor unavailable can still be ordered.

    Attributes:
        case_id: Their names.
        at_hand, unavailable: (n,) patterns.
        start: (n,) what each had before any purchase, or `UNSTATED`.
        read: Called only for what a case has bought.
        faults: By row, why a case cannot be routed at all.
        unit: The patient or other unit of each, where known.
        label: Each one's class as the file spells it, where that was asked for.
        truth: Or what judges open answers, as `read_truth` gives it.
        said: Each one's answer from a model, by the model's position.
    """

    case_id: Sequence[str]
    at_hand: Patterns
    unavailable: Patterns
    start: Patterns
    read: ReadSource
    faults: Mapping[int, str] = field(default_factory=dict)
    unit: Sequence[str] | None = None
    label: Sequence[str] | None = None
    truth: Floats | None = None
    said: Callable[[int], Sequence[str]] | None = None

    def __len__(self) -> int:
        return len(self.case_id)
