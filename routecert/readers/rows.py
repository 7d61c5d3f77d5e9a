"""Cases that came as JSON, which answer as a table does."""

import base64
import binascii
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.errors import InputError
from routecert.readers.cells import as_text
from routecert.readers.header import Header
from routecert.readers.names import GAPS


@dataclass(frozen=True)
class RowBlock:
    """Each row has every key of the header. A value is a number, a text, null, or a list of numbers."""

    header: Header
    rows: Sequence[Mapping[str, Any]]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "RowBlock":
        return RowBlock(self.header, self.rows[rows])

    def where(self, row: int) -> str:
        return str(self.header.path)

    def strings(self, name: str) -> list[str]:
        cells = self._column(name)
        if {list, dict} & set(map(type, cells)):
            raise InputError(f"{name!r} is a list or an object. Give one value.")
        return [as_text(cell).strip().encode(errors="replace").decode() for cell in cells]

    def is_null(self, names: Iterable[str]) -> bool:
        """Whether every case has a null among these keys, which tells nothing of an array's shape."""
        return all(None in cells for cells in zip(*map(self._column, names), strict=True))

    def is_typed_text(self, name: str) -> bool:
        return str in set(map(type, self._column(name)))

    def cells_of(self, name: str) -> list[Any]:
        """Each case's list of numbers, or the content of its data URL."""
        return [
            _content(name, cell) if isinstance(cell, str) and cell else cell for cell in self._column(name)
        ]

    def numbers_or_faults(self, name: str) -> tuple[NDArray[Any], dict[int, str]]:
        cells = self._column(name)
        try:
            filled = cells
            if {str, list} & set(map(type, cells)):
                gap = np.full(next((np.shape(own) for own in cells if isinstance(own, list)), ()), np.nan)
                filled = [
                    gap if own is None else _number(own) if isinstance(own, str) else own for own in cells
                ]
            values = np.array(filled, np.float64)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{name!r} is no number, or no regular list of numbers. Give one.") from None
        if values.ndim > 1:
            return values, {}
        bad = np.flatnonzero(np.isinf(values)).tolist()
        values[bad] = np.nan
        return values, {row: f"{name} is {as_text(cells[row])[:60]!r}, which is not a number" for row in bad}

    def _column(self, name: str) -> list[Any]:
        key = self.header.spelling_of(name)
        return [row[key] for row in self.rows]


def _number(text: str) -> float:
    return math.nan if text.strip().lower() in GAPS else float(text)


def _content(name: str, text: str) -> bytes:
    opening, _, content = text.partition(",")
    if not (opening.startswith("data:") and opening.endswith(";base64")):
        raise InputError(
            f"{name!r} is a text, and no path or address is opened. Send a base64 data URL, or numbers."
        )
    try:
        return base64.b64decode(content, validate=True)
    except (binascii.Error, ValueError):
        raise InputError(f"{name!r} is no valid base64. Encode it again.") from None
