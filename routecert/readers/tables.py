"""Tables as people save them: CSV, gzipped CSV, a workbook, or Parquet in a file or a folder."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from routecert.errors import InputError
from routecert.readers.cells import Table as Table
from routecert.readers.dialect import Dialect as Dialect
from routecert.readers.header import Wanted
from routecert.readers.separated import separated_pieces
from routecert.readers.writing import write_csv as write_csv

_Kind = Literal["text", "gzip", "parquet", "workbook"]
_OPENINGS: dict[bytes, _Kind] = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"\x1f\x8b": "gzip",
}
_STATISTICS_FILES = (".dta", ".sav", ".sas7bdat", ".xpt", ".rds", ".rdata")
# A few accents cannot tell one old code page from another, so the others must be named.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_table(path: Path, required: Sequence[str] = (), dialect: Dialect | None = None) -> Table:
    """Read a whole table, which must have rows and the required columns."""
    pieces = list(iter_table(path, required, dialect=dialect))
    cells = pa.concat_tables(piece.cells for piece in pieces)
    return replace(pieces[0], cells=cells, lines=np.concatenate([piece.lines for piece in pieces]))


def iter_table(
    path: Path, required: Sequence[str] | Wanted = (), rows: int = 65536, dialect: Dialect | None = None
) -> Iterator[Table]:
    """Read a table in pieces of at most `rows` rows."""
    wanted = required if isinstance(required, Wanted) else Wanted(required)
    try:
        last = None
        for last in filter(len, _pieces(Path(path), wanted, rows, dialect or Dialect())):
            yield last
        if last is None:
            raise InputError(f"{path} has no rows. Give a header and one row per case.")
        last.refuse_footer()
    except UnicodeError as error:
        raise InputError(f"Cannot decode {path} ({error}). Set --encoding, or data.encoding.") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Check the path and the file.") from None


def estimate_rows(path: Path) -> int:
    """Count a table's rows without parsing them: exactly for Parquet, roughly for text, and else as 0."""
    if (kind := _kind_of(path)) == "parquet":
        from routecert.readers.parquet import count_rows

        return count_rows(path)
    if kind != "text":
        return 0
    with path.open("rb") as file:
        return max(sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")) - 1, 0)


def _kind_of(path: Path) -> _Kind:
    if path.is_dir():
        return "parquet"
    with path.open("rb") as file:
        opening = file.read(4)
    return _OPENINGS.get(opening) or _OPENINGS.get(opening[:2], "text")


def _pieces(path: Path, wanted: Wanted, rows: int, dialect: Dialect) -> Iterator[Table]:
    """Each format's library is imported only for a file of that format."""
    if path.suffix.lower() in _STATISTICS_FILES:
        raise InputError(f"{path} is in a statistics program's own format. Save it as CSV or Parquet.")
    kind = _kind_of(path)
    if kind == "parquet":
        from routecert.readers.parquet import parquet_pieces

        return parquet_pieces(path, wanted, rows, dialect)
    if kind == "workbook":
        from routecert.readers.workbooks import workbook_pieces

        return workbook_pieces(path, wanted, rows, dialect)
    opener: Any = gzip.open if kind == "gzip" else open
    opened = partial(opener, path, "rt", encoding=dialect.encoding or _encoding(path, opener))
    return separated_pieces(path, opened, wanted, rows, dialect)


def _encoding(path: Path, opener: Any) -> str:
    with opener(path, "rb") as file:
        blocks = iter(lambda: file.read(1 << 16) + file.readline(1 << 16), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), None)
    if sample is None:
        return "utf-8"
    import chardet

    if not (encoding := chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]):
        raise UnicodeError("it holds bytes that are no text")
    return encoding
