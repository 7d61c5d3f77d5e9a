"""Writing a table that a spreadsheet opens safely."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from routecert.store.files import atomic_path

FORMULA_START = "[-=+@\t\r]"
_FORMULA = re.compile(rf"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z){FORMULA_START}", re.ASCII)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run gets an apostrophe, which `Table.text` drops."""
    _write(path, header, (map(guarded, row) for row in rows))


def write_columns(path: Path, header: Sequence[str], blocks: Iterable[Sequence[Sequence[object]]]) -> None:
    """As `write_csv`, from blocks of columns. It is faster, as it looks at each distinct cell once."""
    rows = (zip(*map(_guarded_column, columns), strict=True) for columns in blocks)
    _write(path, header, chain.from_iterable(rows))


def _write(path: Path, header: Sequence[str], safe_rows: Iterable[Iterable[object]]) -> None:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([map(guarded, header)], safe_rows))


def _guarded_column(cells: Sequence[object]) -> Iterable[object]:
    has_formula = any(isinstance(cell, str) and _FORMULA.match(cell) for cell in set(cells))
    return map(guarded, cells) if has_formula else cells


def guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
