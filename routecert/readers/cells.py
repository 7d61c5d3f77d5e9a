"""Rows in memory, and their cells as text, numbers or flags. A cell's value depends on no other cell."""

import re
from collections import Counter
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from routecert.errors import InputError
from routecert.readers.dialect import Dialect, number_pattern
from routecert.readers.names import GAPS, fold_name
from routecert.readers.writing import FORMULA_START

_NO_NUMBER = sorted(GAPS | {"none", "-"})
_FOOTER = re.compile(r"```|((grand|sub) ?)?totals?:?", re.IGNORECASE)
_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n"), False),
}


@dataclass(frozen=True, eq=False)
class Table:
    """Rows under a header. A cell is given a type only when its column is asked for.

    Attributes:
        path: What messages call the table.
        marks: The decimal marks that the whole file shows beyond doubt.
    """

    path: object
    cells: pa.Table
    lines: Sequence[int] | NDArray[np.int64]
    line_word: str = "row"
    dialect: Dialect = field(default_factory=Dialect)
    marks: Callable[[], Set[str]] = frozenset

    @classmethod
    def from_arrow(cls, cells: pa.Table, name: str, dialect: Dialect | None = None) -> "Table":
        """A table that is already in memory. Messages call it `name`, and count its rows from 1."""
        check_header(name, cells.column_names, ())
        return cls(name, cells, range(1, len(cells) + 1), dialect=dialect or Dialect())

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, self.cells.column_names))

    def has(self, name: str) -> bool:
        return fold_name(name) in map(fold_name, self.columns)

    def where(self, row: int) -> str:
        return f"{self.path} {self.line_word} {self.lines[row]}"

    def strings(self, name: str) -> list[str]:
        """As `text`, but one long cell does not widen all the others."""
        return list(pc.replace_substring_regex(self._trimmed(name), f"^'({FORMULA_START})", r"\1").to_numpy())

    def text(self, name: str) -> NDArray[np.str_]:
        return np.array(self.strings(name), dtype=np.str_)

    def numbers(self, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
        """Finite numbers, and NaN where a value is missing and that is allowed."""
        values, faults = self.numbers_or_faults(name)
        for row in list(faults)[:1] if allow_missing else np.flatnonzero(np.isnan(values))[:1].tolist():
            fault = faults.get(row, f"{name} is {self.strings(name)[row] or 'empty'}")
            raise InputError(f"{self.where(row)}: {fault}. Give a finite number.")
        return values

    def numbers_or_faults(self, name: str) -> tuple[NDArray[np.float64], dict[int, str]]:
        """The numbers, with NaN for a missing or a bad cell, and what is wrong with each bad one."""
        column = self.cells[self.spelling_of(name)]
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            values = _floats(column)
        else:
            values = self._parse(name)
        bad = np.flatnonzero(np.isinf(values))
        values[bad] = np.nan
        cells = self._trimmed(name).take(bad).to_pylist() if len(bad) else []
        faults = (f"{name} is {cell!r}, which is not a number" for cell in cells)
        return values, dict(zip(bad.tolist(), faults, strict=True))

    def flags(self, name: str) -> NDArray[np.bool_]:
        cells = self.strings(name)
        flags = [_FLAGS.get(cell.lower()) for cell in cells]
        if None in flags:
            row = flags.index(None)
            raise InputError(
                f"{self.where(row)}: {name} is {cells[row]!r}. Write 1 or 0, true or false, or yes or no."
            )
        return np.array(flags, dtype=np.bool_)

    def refuse_footer(self) -> None:
        """A last row of totals, or the end of a pasted block of code, would pass for a case."""
        *others, last = self.strings(self.columns[0]) if self.columns else [""]
        if others and last not in others and _FOOTER.fullmatch(last):
            raise InputError(f"{self.where(len(others))} starts with {last!r}, and is no case. Remove it.")

    def spelling_of(self, name: str) -> str:
        """The header's own spelling of a column's name."""
        exact = name in self.columns
        matches = [name] if exact else [c for c in self.columns if fold_name(c) == fold_name(name)]
        if len(matches) > 1:
            raise InputError(f"{self.path} has the columns {matches}, and each could be {name!r}. Keep one.")
        if not matches:
            check_header(self.path, self.columns, [name])
        return matches[0]

    def _trimmed(self, name: str) -> pa.ChunkedArray:
        column = self.cells[self.spelling_of(name)]
        if column.type not in (pa.string(), pa.large_string()) and not pa.types.is_integer(column.type):
            column = pa.chunked_array([list(map(as_text, column.to_pylist()))], pa.string())
        return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))

    def _parse(self, name: str) -> NDArray[np.float64]:
        """NaN for a missing cell, and infinity for a bad one."""
        has_points, raw = self.dialect.decimal_in(".", self.marks) == ".", self.cells[self.spelling_of(name)]
        if has_points and raw.type == pa.string():  # the usual column needs no cleaning
            with suppress(pa.ArrowInvalid):
                return _floats(raw)
        cells = pc.ascii_lower(self._trimmed(name))
        cells = pc.if_else(pc.is_in(cells, pa.array(_NO_NUMBER)), None, cells)
        if has_points:
            with suppress(pa.ArrowInvalid):
                return _floats(cells)
        is_percent = pc.ends_with(cells, "%").fill_null(False).to_numpy()
        bare = pc.replace_substring(pc.utf8_rtrim(cells, "% \u00a0"), "\u2212", "-")
        readings = {mark: _reading(bare, mark) for mark in self.dialect.decimal or ".,"}
        values = np.fmax.reduce(list(readings.values()))
        doubtful = np.fmin.reduce(list(readings.values())) < values
        for mark in readings:
            rows = np.flatnonzero(doubtful & pc.match_substring(bare, mark).fill_null(False).to_numpy())
            if len(rows):
                if not (decimal := self.dialect.decimal_in(mark, self.marks)):
                    raise InputError(
                        f"{self.where(rows[0])}: {name} is {cells[rows[0]].as_py()!r}, whose mark may be "
                        "decimal or separate thousands. Set --decimal (in a config, data.decimal) to . or ,"
                    )
                values[rows] = readings[decimal][rows]
        values[is_percent] /= 100
        truth = _floats(pc.index_in(cells, pa.array(["false", "true"])))
        values = np.where(np.isnan(values), truth, values)
        return np.where(np.isnan(values) & cells.is_valid().to_numpy(), np.inf, values)


def check_header(path: object, names: Sequence[str], required: Sequence[str]) -> None:
    folded = set(map(fold_name, names))
    if missing := [name for name in required if fold_name(name) not in folded]:
        raise InputError(
            f"{path} has no column {', '.join(map(repr, missing))}. "
            f"Its header reads {', '.join(map(repr, names[:20]))}. Add or rename the column."
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Keep one, or rename it.")


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would hold it."""
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _floats(column: pa.ChunkedArray) -> NDArray[np.float64]:
    return np.array(column.cast(pa.float64(), safe=False).to_numpy())


def _reading(cells: pa.ChunkedArray, decimal: str) -> NDArray[np.float64]:
    """Each cell's number if this is the decimal mark, or NaN if it then is none."""
    numbers = pc.if_else(pc.match_substring_regex(cells, f"^{number_pattern(decimal)}$"), cells, None)
    ungrouped = pc.replace_substring_regex(numbers, f"[^-+e0-9{decimal}]", "")
    return _floats(pc.replace_substring(ungrouped, ",", "."))
