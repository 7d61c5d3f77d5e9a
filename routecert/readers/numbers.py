"""Numbers that are written as text, with either decimal mark."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from routecert.readers.arrow import NO_TEXT, text_array, to_floats, to_mask
from routecert.readers.dialect import Dialect
from routecert.readers.names import GAPS

_NO_NUMBER = text_array(sorted(GAPS | {"none", "-"}))
_TRUTH = text_array(["false", "true"])
_TEXT_SHARE = 0.1  # a column with fewer cells of text holds numbers, with a few slips


class DoubtfulMarkError(Exception):
    """The cell in `row` is like 1.240, and the file does not settle what its mark means."""

    def __init__(self, row: int) -> None:
        self.row = row


class DecimalMarks:
    """Which decimal marks a whole file shows beyond doubt, as 0.5 does and 1.240 does not.

    Args:
        text: Gives the file's text, in blocks of whole lines.
        separator: The character between the cells of that text.
        pieces: Gives the file's columns of text, some rows at a time.
    """

    def __init__(
        self,
        text: Callable[[], Iterable[str]] = tuple,
        separator: str = "\t",
        pieces: Callable[[], Iterable[Sequence[pa.Array]]] = tuple,
    ) -> None:
        self._text, self._separator, self._pieces = text, separator, pieces
        self.anywhere = cache(self._anywhere)
        self._survey = cache(self._columns_showing)

    def among_numbers(self, mark: str, column: int) -> bool:
        """Whether this column shows the mark, or a column of numbers does. Other text proves nothing."""
        if not self.anywhere(mark):
            return False
        showing, some_hold_numbers = self._survey(mark)
        return some_hold_numbers or column in showing

    def _anywhere(self, mark: str) -> bool:
        pattern = _sure_cell(mark, self._separator)
        return any(pc.match_substring_regex(text_array([text]), pattern)[0].as_py() for text in self._text())

    def _columns_showing(self, mark: str) -> tuple[set[int], bool]:
        counts = []
        for columns in self._pieces():
            cells = _cleaned(pa.concat_arrays(columns))
            is_sure = to_mask(pc.match_substring_regex(cells, _sure_cell(mark, "\t")))
            is_filled = to_mask(cells.is_valid())
            is_text = is_filled & np.isnan(np.fmax(*(_reading(_bare(cells), each) for each in ".,")))
            counts.append(np.reshape([is_sure, is_filled, is_text], (3, len(columns), -1)).sum(axis=2))
        if not counts:
            return set(), False
        n_sure, n_filled, n_text = np.sum(counts, axis=0)
        holds_numbers = n_text <= _TEXT_SHARE * n_filled
        return set(np.flatnonzero(n_sure).tolist()), bool(n_sure[holds_numbers].any())


def parse_numbers(cells: pa.Array, column: int, dialect: Dialect, marks: DecimalMarks) -> NDArray[np.float64]:
    """The numbers in a column of text, with NaN for a blank cell and infinity for a bad one."""
    has_points = _decimal_mark(".", column, dialect, marks) == "."
    if has_points:  # the usual column needs no cleaning
        with suppress(pa.ArrowInvalid):
            return to_floats(cells)
    cells = _cleaned(cells)
    if has_points:
        with suppress(pa.ArrowInvalid):
            return to_floats(cells)
    bare = _bare(cells)
    readings = {mark: _reading(bare, mark) for mark in dialect.decimal or ".,"}
    values = np.fmax.reduce(list(readings.values()))
    is_doubtful = np.fmin.reduce(list(readings.values())) < values
    for mark in readings:
        if len(rows := np.flatnonzero(is_doubtful & to_mask(pc.match_substring(bare, mark)))):
            if not (decimal := _decimal_mark(mark, column, dialect, marks)):
                raise DoubtfulMarkError(int(rows[0]))
            values[rows] = readings[decimal][rows]
    values[to_mask(pc.ends_with(cells, "%"))] /= 100
    values = np.where(np.isnan(values), to_floats(pc.index_in(cells, _TRUTH)), values)
    return np.where(np.isnan(values) & to_mask(cells.is_valid()), np.inf, values)


def _decimal_mark(mark: str, column: int, dialect: Dialect, marks: DecimalMarks) -> str | None:
    """The decimal mark by which to read a cell like 1.240 or 1,240, or None where it is in doubt.

    The rest of the file can refuse such a cell, and never changes its value.
    """
    if dialect.decimal:
        return dialect.decimal
    decimal = "." if dialect.separator == "," else mark
    is_usual = mark == "." and dialect.separator != ";"
    if (is_usual or marks.anywhere(decimal)) and not marks.among_numbers(_other(decimal), column):
        return decimal
    return None


def _cleaned(cells: pa.Array) -> pa.Array:
    """Trimmed and in lower case, with null for each way of writing a blank."""
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    return pc.if_else(pc.is_in(cells, _NO_NUMBER), NO_TEXT, cells)


def _bare(cells: pa.Array) -> pa.Array:
    """Without a per cent sign, and with a plain minus."""
    return pc.replace_substring(pc.utf8_rtrim(cells, "% \u00a0"), "\u2212", "-")


def _reading(cells: pa.Array, decimal: str) -> NDArray[np.float64]:
    """Each cell's number if this is the decimal mark, or NaN if it then is none."""
    grouped = rf"[1-9]\d{{0,2}}({_thousands(decimal)}\d{{3}})+([{decimal}]\d*)?"
    number = rf"^[+-]?((\d+([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|{grouped})$"
    numbers = pc.if_else(pc.match_substring_regex(cells, number), cells, NO_TEXT)
    ungrouped = pc.replace_substring_regex(numbers, f"[^-+e0-9{decimal}]", "")
    return to_floats(pc.replace_substring(ungrouped, ",", "."))


def _sure_cell(decimal: str, separator: str) -> str:
    """The pattern of a cell that can be read with this decimal mark alone."""
    whole = rf"(0?|\d{{4,}}|\d+({_thousands(decimal)}\d{{3}})+)" if separator not in ", " else r"(0?|\d{4,})"
    number = rf"[-+−]?(\d+[{decimal}](\d\d?|\d{{4,}})|{whole}[{decimal}]\d+)([eE][+-]?\d+)? ?%?"
    edge, quote = rf"\x{ord(separator):02x}", '"' if separator == decimal else '"?'
    return rf"(?m)(^|{edge}) *{quote} *{number} *{quote} *($|{edge})"


def _thousands(decimal: str) -> str:
    return rf"[{_other(decimal)}'’\pZ]"


def _other(mark: str) -> str:
    return "." if mark == "," else ","
