"""Tables as people save them: CSV, gzipped CSV, a workbook, or Parquet in a file or a folder."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from statistics import multimode
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from routecert.errors import InputError
from routecert.readers.cells import Table as Table
from routecert.readers.cells import check_header
from routecert.readers.containers import container_of, parquet_pieces, sheet_as_text
from routecert.readers.dialect import Dialect as Dialect
from routecert.readers.dialect import marks_shown
from routecert.readers.names import canonical as canonical
from routecert.readers.names import fold_name
from routecert.readers.writing import FORMULA_START
from routecert.readers.writing import write_csv as write_csv

# A few accents cannot tell one old code page from another, so the others must be named.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_table(path: Path, required: Sequence[str] = (), dialect: Dialect | None = None) -> Table:
    """Read a whole table, which must have rows and the required columns."""
    pieces = list(iter_table(path, required, dialect=dialect))
    cells = pa.concat_tables(piece.cells for piece in pieces)
    return replace(pieces[0], cells=cells, lines=np.concatenate([piece.lines for piece in pieces]))


def iter_table(
    path: Path, required: Sequence[str] = (), rows: int = 65536, dialect: Dialect | None = None
) -> Iterator[Table]:
    """Read a table in pieces of at most `rows` rows."""
    try:
        last = None
        for last in filter(len, _pieces(Path(path), required, rows, dialect or Dialect())):
            yield last
        if last is None:
            raise InputError(f"{path} has no rows. Give a header and one row per case.")
        last.refuse_footer()
    except UnicodeError as error:
        raise InputError(f"Cannot decode {path} ({error}). Set --encoding, or data.encoding.") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Check the path and the file.") from None


def _pieces(path: Path, required: Sequence[str], rows: int, dialect: Dialect) -> Iterator[Table]:
    kind = container_of(path)
    if kind == "parquet":
        return parquet_pieces(path, required, rows, dialect)
    if kind == "workbook":
        name, text = sheet_as_text(path, dialect)
        return _text_pieces(
            name, partial(io.StringIO, text), required, rows, replace(dialect, separator="\t")
        )
    opener: Any = gzip.open if kind == "gzip" else open
    with opener(path, "rb") as file:
        blocks = iter(lambda: file.read(1 << 16) + file.readline(1 << 16), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    if not (encoding := dialect.encoding or chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]):
        raise UnicodeError("it holds bytes that are no text")
    return _text_pieces(path, partial(opener, path, "rt", encoding=encoding), required, rows, dialect)


def _text_pieces(
    name: object, opened: Callable[[], IO[str]], required: Sequence[str], rows: int, dialect: Dialect
) -> Iterator[Table]:
    with opened() as file:
        opening = list(islice(file, 200))
        separators = dialect.separator or ",;\t|"
        best, *others = sorted((_header(opening, each, required) for each in separators), key=lambda h: h[0])
        rank, separator, header, done = best
        if len(header) > 1 and others and others[0][0] == rank:
            raise InputError(
                f"{name} splits as well at {separator!r} as at {others[0][1]!r}. Set --separator, or "
                "data.separator."
            )
        names = [re.sub(f"^'(?={FORMULA_START})", "", cell.strip().lstrip("\ufeff")) for cell in header]
        check_header(name, names, required if header else ())
        dialect, marks = replace(dialect, separator=separator), cache(partial(marks_shown, opened, separator))
        header_line, rest = "".join(opening[done - 1 : done]), chain(opening[done:], file)
        while header and (lines := list(islice(rest, rows))):
            if header_line not in lines and (cells := _regular_cells(lines, separator, len(header))):
                numbers, done = np.arange(done, done + len(lines)) + 1, done + len(lines)
            else:
                cells, numbers, done = _irregular_cells(name, lines, rest, separator, header, done)
            yield Table(name, cells.rename_columns(names), numbers, "line", dialect, marks)


def _header(lines: Sequence[str], separator: str, required: Sequence[str]) -> tuple[Any, str, list[str], int]:
    """How badly a separator fits, the separator, the header that it gives, and that header's last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(row, reader.line_num) for row in reader if "".join(row).strip()] or [([], 0)]
    filled = [sum(bool(cell.strip()) for cell in row) for row, _ in rows]
    wanted = set(map(fold_name, required))
    named = [len(wanted and wanted & set(map(fold_name, row))) for row, _ in rows]
    # A title fills fewer cells than the rows below it, and a header may leave its first cell unnamed.
    enough = min(max(multimode(filled)), 3)
    wide = [count + (row[:1] == [""]) >= enough for count, (row, _) in zip(filled, rows, strict=True)]
    first = named.index(max(named)) if any(named) else wide.index(True)
    header, line = rows[first]
    agreeing = sum(len(row) == len(header) for row, _ in rows[first:])
    splits = filled[first] > 1
    return (-max(named), not splits, -agreeing, -filled[first]), separator, header, line


def _regular_cells(lines: Sequence[str], separator: str, width: int) -> pa.Table | None:
    """The cells if each line is one full row, which Arrow reads many times faster than `csv` does."""
    text, filler, names = "".join(lines), f'{separator} \t\n"\x1a-', list(map(str, range(width)))
    if ' "' in text or lines[-1].count('"') % 2 or not all(line.lstrip(filler) for line in lines):
        return None
    with suppress(pa.ArrowInvalid):
        cells = arrow_csv.read_csv(
            pa.py_buffer(text.encode()),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        if len(cells) == len(lines):
            return cells
    return None


def _irregular_cells(
    name: object, lines: list[str], rest: Iterator[str], separator: str, header: list[str], done: int
) -> tuple[pa.Table, Any, int]:
    """The cells, their lines and the last line read. Blank rows and repeats of the header are no rows."""
    reader = csv.reader(chain(lines, rest), delimiter=separator, skipinitialspace=True)
    width, rows = len(header), {}
    while reader.line_num < len(lines):
        line, row = done + reader.line_num + 1, next(reader)
        if "".join(row[width:]).strip():
            raise InputError(
                f"{name} line {line} has {len(row)} cells under a header of {width}. "
                "Put quotes around values that hold the separator, such as decimal commas."
            )
        if done + reader.line_num > line and any(
            "\n" in cell and cell.count(separator) >= max(width - 1, 1) for cell in row
        ):
            raise InputError(f"{name} line {line} opens a quote that swallows the rows below it. Close it.")
        if "".join(row).strip().strip("\x1a- ") and row != header:
            rows[line] = row[:width] + [""] * (width - len(row))
    columns = [pa.array([row[index] for row in rows.values()], pa.string()) for index in range(width)]
    return pa.table(columns, list(map(str, range(width)))), np.array(list(rows)), done + reader.line_num
