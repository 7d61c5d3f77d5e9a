"""Tables in separated text, such as CSV. Arrow splits them into cells."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from pyarrow import csv

from routecert.errors import InputError
from routecert.readers.cells import Table, piece_rows
from routecert.readers.dialect import Dialect
from routecert.readers.header import (
    HEADER_SEARCH_ROWS,
    Header,
    HeaderRow,
    Wanted,
    case_above,
    find_header,
    look_alike,
)
from routecert.readers.numbers import DecimalMarks

_SEPARATORS = ",;\t|"
_TEXT_BLOCK = 1 << 20  # characters
_FEWEST_SEARCHED = 10  # lines, however long they are
_NO_CONTENT = ' \t\n"'
_RULING = "\x1a-"  # DOS's end of file, and a line of dashes


@dataclass(frozen=True, slots=True)
class _Row:
    """A row as it was written. It takes the lines from `start` up to `stop`, as a cell may hold breaks."""

    text: str
    n_cells: int
    start: int
    stop: int


@dataclass(frozen=True)
class _Opening:
    """The first lines of a file, as one separator splits them."""

    separator: str
    rows: Sequence[_Row]
    cells: Sequence[Sequence[str]]
    header: HeaderRow


def separated_pieces(
    path: object, opened: Callable[[], IO[str]], wanted: Wanted, most_rows: int, dialect: Dialect
) -> Iterator[Table]:
    with opened() as file:
        opening = _best_opening(path, _first_lines(file), wanted, dialect)
    if opening is None:
        return
    names, separator = opening.header.names, opening.separator
    Header(path, names).require(wanted.required)
    if (above := case_above(opening.cells, opening.header)) is not None:
        raise InputError(
            f"{path} line {opening.rows[above].start + 1} looks like a case, and lies above the header in "
            f"line {opening.rows[opening.header.index].start + 1}. Move the header to the top."
        )
    body = _Body(path, opened, opening, piece_rows(len(names), most_rows), wanted.empty_rows)
    marks = DecimalMarks(body.text, separator, body.columns)
    for cells, lines in body.pieces():
        yield Table(
            path, cells.rename_columns(names), lines, "line", replace(dialect, separator=separator), marks
        )


def _first_lines(file: IO[str]) -> list[str]:
    lines = file.readlines(_TEXT_BLOCK)[:HEADER_SEARCH_ROWS]
    return lines + list(islice(file, max(_FEWEST_SEARCHED - len(lines), 0)))


def _best_opening(path: object, lines: Sequence[str], wanted: Wanted, dialect: Dialect) -> _Opening | None:
    text = "".join(lines)
    # All separators that do not occur give the same single column, so one of them is enough to try.
    unused = next((each for each in _SEPARATORS if each not in text), None)
    openings = []
    for separator in dialect.separator or [each for each in _SEPARATORS if each in text or each == unused]:
        if not (rows := _rows(lines, separator)):
            continue
        table = _cells(rows, separator, max(row.n_cells for row in rows))
        padded = zip(*(column.to_pylist() for column in table.columns), strict=True)
        cells = [own[: row.n_cells] for own, row in zip(padded, rows, strict=True)]
        if header := find_header(cells, wanted):
            openings.append(_Opening(separator, rows, cells, header))
    if not openings:
        return None
    best, *others = sorted(openings, key=lambda opening: opening.header.misfit)
    if len(best.header.names) > 1 and others and others[0].header.misfit == best.header.misfit:
        raise InputError(
            f"{path} splits as well at {best.separator!r} as at {others[0].separator!r}. Set --separator, or "
            "data.separator."
        )
    return best


class _Body:
    """The rows below the header. Blank lines and repeats of the header are no rows."""

    def __init__(
        self, path: object, opened: Callable[[], IO[str]], opening: _Opening, size: int, empty_rows: bool
    ) -> None:
        self.path, self.opened, self.size, self.empty_rows = path, opened, size, empty_rows
        self.separator, self.header = opening.separator, opening.rows[opening.header.index]
        self.filler = self.separator + _NO_CONTENT + _RULING

    def text(self) -> Iterator[str]:
        with self.opened() as file:
            yield from iter(lambda: file.read(_TEXT_BLOCK) + file.readline(), "")

    def columns(self) -> Iterator[list[pa.Array]]:
        for cells, _ in self.pieces():
            yield [column.combine_chunks() for column in cells.columns]

    def pieces(self) -> Iterator[tuple[pa.Table, Sequence[int]]]:
        """Cells, and the number of each row's first line."""
        with self.opened() as file:
            done, lines = self.header.stop, list[str]()
            rest = islice(file, done, None)
            # Lines that end a piece without ending a row are left over for the next.
            while more := list(islice(rest, max(self.size - len(lines), len(lines)))):
                lines += more
                if (cells := self._plain_cells(lines)) is not None:
                    yield cells, range(done + 1, done + len(lines) + 1)
                    done, lines = done + len(lines), []
                    continue
                rows = _rows(lines, self.separator)
                n_used = max((row.stop for row in rows if row.text.strip(self.filler)), default=0)
                if kept := [
                    self._checked(row, done) for row in rows if row.stop <= n_used and self._is_case(row)
                ]:
                    yield (
                        _cells(kept, self.separator, self.header.n_cells),
                        [done + row.start + 1 for row in kept],
                    )
                done, lines = done + n_used, lines[n_used:]
            if (n_whole := max((row.stop for row in _rows(lines, self.separator)), default=0)) < len(lines):
                raise self._open_quote(done + n_whole + 1)

    def _plain_cells(self, lines: Sequence[str]) -> pa.Table | None:
        """The cells, if each line is one full row, as in most files."""
        if f"{self.header.text}\n" in lines or lines[-1] == self.header.text:
            return None
        if not all(line.lstrip(self.filler) for line in lines):
            return None
        with suppress(pa.ArrowInvalid):
            # An open quote swallows the added line.
            cells = _split(_prepared(lines, self.separator) + "\n", self.separator, self.header.n_cells)
            if len(cells) == len(lines) + 1:
                return cells[:-1]
        return None

    def _is_case(self, row: _Row) -> bool:
        if row.text.strip(self.filler):
            return row.text != self.header.text
        is_empty = not row.text.strip(self.separator + _NO_CONTENT)
        return self.empty_rows and is_empty and row.n_cells == self.header.n_cells

    def _checked(self, row: _Row, done: int) -> _Row:
        """The row without any empty cells beyond the header's."""
        width, line = self.header.n_cells, done + row.start + 1
        if row.stop - row.start > 1 and width > 1:
            first, *others = (text.split(self.separator) for text in row.text.split("\n"))
            if len(first) >= width and any(look_alike(first, other) for other in others):
                raise self._open_quote(line)
        if row.n_cells <= width:
            return row
        text, *beyond = row.text.rsplit(self.separator, row.n_cells - width)
        if any(cell.strip() not in ("", '""') for cell in beyond):
            raise InputError(
                f"{self.path} line {line} has {row.n_cells} cells under a header of {width}. "
                "Put quotes around values that hold the separator, such as decimal commas."
            )
        return _Row(text, width, row.start, row.stop)

    def _open_quote(self, line: int) -> InputError:
        return InputError(f"{self.path} line {line} opens a quote that swallows the rows below it. Close it.")


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    """The whole rows in some lines, without a last one whose quote is still open."""
    text, rows = _prepared(lines, separator), list[_Row]()
    own_lines = text.split("\n")

    def measure(found: Any) -> str:
        start = rows[-1].stop if rows else 0
        stop = start + found.text.count("\n") + 1
        rows.append(_Row("\n".join(own_lines[start:stop]), found.actual_columns - 1, start, stop))
        return "skip"

    # Arrow reports each row of the wrong length. With a cell added, every row is longer than one cell.
    _split(f"{text}\n".replace("\n", f"{separator}\n"), separator, 1, measure)
    return [row for row in rows if row.stop <= len(lines)]


def _cells(rows: Sequence[_Row], separator: str, width: int) -> pa.Table:
    return _split(
        "".join(f"{row.text}{separator * (width - row.n_cells)}\n" for row in rows), separator, width
    )


def _prepared(lines: Sequence[str], separator: str) -> str:
    """Lines that each end in a break, with no space before a cell's opening quote, as Arrow needs."""
    text = "".join(lines)
    if separator == " " or ' "' in text:
        text = re.sub(rf'(?m)(^|{re.escape(separator)}) *("(?:[^"]++|"")*+")?', r"\1\2", text)
    return text + "\n" * (text.count("\n") < len(lines))


def _split(
    text: str, separator: str, width: int, on_other_length: Callable[[Any], str] | None = None
) -> pa.Table:
    content, names = text.encode(), list(map(str, range(width)))
    return csv.read_csv(
        pa.py_buffer(content),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_other_length,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
