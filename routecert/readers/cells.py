"""Rows in memory, and their cells as text, numbers or flags. A cell's value depends on no other cell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from routecert.errors import InputError
from routecert.readers.arrow import EMPTY_TEXT, to_floats
from routecert.readers.dialect import Dialect
from routecert.readers.header import Header
from routecert.readers.names import FLAGS, as_flag
from routecert.readers.numbers import DecimalMarks, DoubtfulMarkError, parse_numbers
from routecert.readers.writing import FORMULA_START

# A workbook's column: each cell is a number or a text.
NUMBER_OR_TEXT = pa.struct({"number": pa.float64(), "text": pa.string()})
_PIECE_CELLS, _FEWEST_PIECE_ROWS = 1 << 21, 256
_SHOWN_LETTERS = 60  # of a bad cell, in a message
_FOOTER = re.compile(r"```|((grand|sub) ?)?totals?:?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows under a header. A cell is given a type only when its column is asked for.

    Attributes:
        path: What messages call the table.
        lines: Each row's number in the file, which messages call its `line_word`.
        marks: The decimal marks that the whole file shows.
    """

    path: object
    cells: pa.Table
    lines: Sequence[int] | NDArray[np.int64]
    line_word: str = "row"
    dialect: Dialect = field(default_factory=Dialect)
    marks: DecimalMarks = field(default_factory=DecimalMarks)
    is_typed: bool = False

    @classmethod
    def from_arrow(cls, cells: pa.Table, name: str, dialect: Dialect | None = None) -> "Table":
        """A table that is already in memory. Messages call it `name`, and count its rows from 1."""
        return cls(name, cells, range(1, len(cells) + 1), dialect=dialect or Dialect())

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Table":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    @cached_property
    def header(self) -> Header:
        return Header(self.path, self.cells.column_names)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.header.names

    def has(self, name: str) -> bool:
        return bool(self.header.matches(name))

    def spelling_of(self, name: str) -> str:
        return self.header.spelling_of(name)

    def where(self, row: int) -> str:
        return f"{self.path} {self.line_word} {self.lines[row]}"

    def strings(self, name: str) -> list[str]:
        """As `text`, but one long cell does not widen all the others."""
        trimmed = pc.utf8_trim_whitespace(_as_strings(self._column(self._position(name))))
        return list(pc.replace_substring_regex(trimmed, f"^'({FORMULA_START})", r"\1").to_pylist())

    def cells_of(self, name: str) -> list[Any]:
        """Each case's path, the bytes of its file, or its list of numbers."""
        column = self._column(self._position(name))
        if pa.types.is_struct(column.type) and "bytes" in column.type.names:  # as Hugging Face saves files
            return [cell and (cell["bytes"] or cell.get("path")) for cell in column.to_pylist()]
        return list(column.to_pylist()) if _holds_objects(column.type) else self.strings(name)

    def is_typed_text(self, name: str) -> bool:
        """Whether a column is text where it could have been numbers: in Parquet or a frame."""
        kind = self._column(self._position(name)).type
        return self.is_typed and bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))

    def text(self, name: str) -> NDArray[np.str_]:
        return np.array(self.strings(name), dtype=np.str_)

    def numbers(self, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
        """Finite numbers, and NaN where a value is missing and that is allowed."""
        values, faults = self.numbers_or_faults(name)
        refused = list(faults) if allow_missing else np.flatnonzero(np.isnan(values)).tolist()
        if refused:
            row = refused[0]
            fault = faults.get(row, f"{name} is {self.strings(name)[row] or 'empty'}")
            raise InputError(f"{self.where(row)}: {fault}. Give a finite number.")
        return values

    def numbers_or_faults(self, name: str) -> tuple[NDArray[np.float64], dict[int, str]]:
        """The numbers, with NaN for a missing or a bad cell, and what is wrong with each bad one."""
        if _holds_objects(self._column(self._position(name)).type, of_bytes=False):
            raise InputError(
                f"The column {name!r} holds lists. Give it as an array, in a mapping by name, or give its "
                "source the `kind` audio or image."
            )
        try:
            values = self._numbers(self._position(name))
        except DoubtfulMarkError as doubt:
            raise InputError(
                f"{self.where(doubt.row)}: {name} is {self.strings(name)[doubt.row]!r}, whose mark may be "
                "decimal or separate thousands. Set --decimal (in a config, data.decimal) to . or ,"
            ) from None
        if not (is_bad := np.isinf(values)).any():
            return values, {}
        values[is_bad], texts = np.nan, self.strings(name)
        rows = np.flatnonzero(is_bad).tolist()
        return values, {row: f"{name} is {_shortened(texts[row])!r}, which is not a number" for row in rows}

    def flags(self, name: str) -> NDArray[np.bool_]:
        cells = self.strings(name)
        flags = [FLAGS.get(cell.lower()) for cell in cells]
        for row in [flags.index(None)] if None in flags else ():
            as_flag(cells[row], f"{self.where(row)}: {name}")
        return np.array(flags, dtype=np.bool_)

    def refuse_footer(self) -> None:
        """A last row of totals, or the end of a pasted block of code, would pass for a case."""
        *others, last = self.strings(self.columns[0]) if self.columns else [""]
        if others and last not in others and _FOOTER.fullmatch(last):
            raise InputError(f"{self.where(len(others))} starts with {last!r}, and is no case. Remove it.")

    def _position(self, name: str) -> int:
        return self.header.positions[self.header.spelling_of(name)]

    def _column(self, position: int) -> pa.Array:
        chunks = self.cells.column(position)
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def _numbers(self, position: int) -> NDArray[np.float64]:
        column = self._column(position)
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return to_floats(column)
        if kind == NUMBER_OR_TEXT:
            written = parse_numbers(column.field("text"), position, self.dialect, self.marks)
            return np.fmax(to_floats(column.field("number")), written)
        return parse_numbers(_as_strings(column), position, self.dialect, self.marks)


def piece_rows(n_columns: int, most_rows: int) -> int:
    """How many rows of a table to hold at once. With too few, the work on each column would dominate."""
    return min(most_rows, max(_PIECE_CELLS // max(n_columns, 1), _FEWEST_PIECE_ROWS))


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would hold it."""
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _holds_objects(kind: pa.DataType, *, of_bytes: bool = True) -> bool:
    is_binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return bool(kind != NUMBER_OR_TEXT and (pa.types.is_nested(kind) or (is_binary and of_bytes)))


def _as_strings(column: pa.Array) -> pa.Array:
    kind = column.type
    if kind == NUMBER_OR_TEXT:
        return pc.coalesce(column.field("text"), _as_strings(column.field("number")))
    if pa.types.is_large_string(kind) or pa.types.is_integer(kind):
        column = column.cast(pa.string())
    elif not pa.types.is_string(kind):
        column = pa.array(map(as_text, column.to_pylist()), pa.string())
    return column.fill_null(EMPTY_TEXT) if column.null_count else column


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _SHOWN_LETTERS else f"{cell[:_SHOWN_LETTERS]}..."
