"""Tables in a workbook. A cell that holds a number is read as that number."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from routecert.errors import InputError
from routecert.readers.cells import NUMBER_OR_TEXT, Table, as_text, piece_rows
from routecert.readers.dialect import Dialect
from routecert.readers.header import HEADER_SEARCH_ROWS, Header, Wanted, case_above, find_header
from routecert.readers.numbers import DecimalMarks


def workbook_pieces(path: Path, wanted: Wanted, most_rows: int, dialect: Dialect) -> Iterator[Table]:
    name, rows = _sheet(path, dialect)
    opening = [list(map(_text, row)) for row in rows[:HEADER_SEARCH_ROWS]]
    if not (header := find_header(opening, wanted)):
        return
    Header(name, header.names).require(wanted.required)
    if (above := case_above(opening, header)) is not None:
        raise InputError(
            f"{name} row {above + 1} looks like a case, and lies above the header in row {header.index + 1}. "
            "Move the header to the top."
        )
    if not (kept := _case_rows(rows, header.index, wanted.empty_rows)):
        return
    columns = [_column(cells) for cells in zip(*(rows[index] for index in kept), strict=True)]
    texts = [column.field("text") for column in columns]
    marks = DecimalMarks(
        lambda: ("\n".join(own.drop_null().to_pylist()) for own in texts), "\t", lambda: [texts]
    )
    lines, dialect = [index + 1 for index in kept], replace(dialect, separator=None)
    table = Table(name, pa.table(columns, header.names), lines, "row", dialect, marks)
    size = piece_rows(len(columns), most_rows)
    yield from (table[start : start + size] for start in range(0, len(table), size))


def _sheet(path: Path, dialect: Dialect) -> tuple[str, list[list[Any]]]:
    """What messages call the sheet, and its rows."""
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if (name := dialect.sheet or book.sheet_names[0]) not in book.sheet_names:
            raise InputError(f"{path} has no sheet {name!r}. Choose from {', '.join(book.sheet_names)}.")
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}). Save it as xlsx or CSV.") from None
    others = " (--sheet or data.sheet picks another)" * (len(book.sheet_names) > 1 and not dialect.sheet)
    return f"{path} sheet {name!r}{others}", rows


def _case_rows(rows: Sequence[Sequence[Any]], header: int, empty_rows: bool) -> list[int]:
    """Rows of dashes and repeats of the header are no cases."""
    below = range(header + 1, len(rows))
    filled = [
        i for i in below if rows[i] != rows[header] and any(str(cell).strip("- \t\n") for cell in rows[i])
    ]
    if not (empty_rows and filled):
        return filled
    empty = [i for i in range(header + 1, filled[-1]) if all(cell == "" for cell in rows[i])]
    return sorted(filled + empty)


def _column(cells: Sequence[Any]) -> pa.Array:
    is_number = [type(cell) in (int, float) for cell in cells]
    numbers = [float(cell) if number else None for cell, number in zip(cells, is_number, strict=True)]
    texts = [None if number else _text(cell) for cell, number in zip(cells, is_number, strict=True)]
    fields = [pa.array(numbers, pa.float64()), pa.array(texts, pa.string())]
    return pa.StructArray.from_arrays(fields, fields=list(NUMBER_OR_TEXT))


def _text(cell: object) -> str:
    return " ".join(as_text(cell).splitlines())
