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
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(guarded, row) for row in chain([header], rows))


def guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
