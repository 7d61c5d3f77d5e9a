"""Tables as people save them: CSV in any usual dialect and encoding, or Parquet."""

import codecs
import csv
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.errors import InputError
from routecert.readers.names import canonical as canonical
from routecert.readers.names import fold_name
from routecert.store.files import atomic_path

_SEPARATORS = (",", ";", "\t", "|")
_SNIFFED_LINES = 200
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"})
_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n"), False),
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(\1\d{3})*([.,]\d*)?")
# 1,234 is a thousand in English and a little over one in German.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows under a header. A cell is given a type only when its column is asked for."""

    path: Path
    cells: Mapping[str, Sequence[str] | NDArray[np.float64]]  # arrays are Parquet's float columns
    lines: Sequence[int]
    line_word: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.cells)

    def has(self, name: str) -> bool:
        return fold_name(name) in map(fold_name, self.cells)

    def where(self, row: int) -> str:
        return f"{self.path} {self.line_word} {self.lines[row]}"

    def text(self, name: str) -> NDArray[np.str_]:
        cells = self._column(name)
        if isinstance(cells, np.ndarray):
            cells = ["" if np.isnan(value) else repr(value).removesuffix(".0") for value in cells.tolist()]
        return np.array([_unguard(cell.strip()) for cell in cells], dtype=np.str_)

    def numbers(self, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
        """Finite numbers, and NaN where a value is missing and that is allowed."""
        cells = self._column(name)
        values = cells.copy() if isinstance(cells, np.ndarray) else self._parse_numbers(name, cells)
        bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                f"{self.where(row)}: {name} is {str(cells[row]).strip() or 'empty'}. Give a finite number."
            )
        return values

    def flags(self, name: str) -> NDArray[np.bool_]:
        cells = self.text(name).tolist()
        flags = [_FLAGS.get(cell.lower()) for cell in cells]
        if None in flags:
            row = flags.index(None)
            raise InputError(
                f"{self.where(row)}: {name} is {cells[row]!r}. Write 1 or 0, true or false, or yes or no."
            )
        return np.array(flags, dtype=np.bool_)

    def _column(self, name: str) -> Sequence[str] | NDArray[np.float64]:
        matches = [name] if name in self.cells else [c for c in self.cells if fold_name(c) == fold_name(name)]
        if len(matches) > 1:
            raise InputError(f"{self.path} has the columns {matches}, and each could be {name!r}. Keep one.")
        if not matches:
            raise _lacks(self.path, [name], self.columns)
        return self.cells[matches[0]]

    def _parse_numbers(self, name: str, cells: Sequence[str]) -> NDArray[np.float64]:
        # Python reads 1_0 as ten, and 8.123 as a fraction even where the file's decimal mark is a comma.
        opening = cells[:_SNIFFED_LINES]
        in_doubt = any(map(_AMBIGUOUS.fullmatch, opening)) and not _decimal_marks(opening)
        if not in_doubt and "_" not in "".join(cells):
            try:
                return np.array(cells, dtype=np.float64)
            except ValueError:
                pass
        cleaned = [cell.strip().replace("−", "-") for cell in cells]
        marks = _decimal_marks(cleaned)
        if not marks:
            others = (column for column in self.cells.values() if not isinstance(column, np.ndarray))
            marks = _decimal_marks(cell.strip() for column in others for cell in column[:_SNIFFED_LINES])
        values = np.empty(len(cleaned))
        for row, cell in enumerate(cleaned):
            try:
                values[row] = _parse_number(cell, marks)
            except ValueError as error:
                raise InputError(f"{self.where(row)}: {name} is {cell!r}, {error}") from None
        return values


def read_table(path: Path, required: Sequence[str] = ()) -> Table:
    """Read a whole table, which must have rows and the required columns."""
    (table,) = iter_table(path, required, rows=sys.maxsize)
    return table


def iter_table(path: Path, required: Sequence[str] = (), rows: int = 65536) -> Iterator[Table]:
    """Read a table in pieces of at most `rows` rows."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            opening = file.read(4)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if opening.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{path} is a workbook or an archive. Save the table as CSV or Parquet.")
    empty = True
    for table in (_iter_parquet if opening == b"PAR1" else _iter_text)(path, required, rows):
        empty = False
        yield table
    if empty:
        raise InputError(f"{path} has no rows. Give a header and one row per case.")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run gets an apostrophe, which `Table.text` drops."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_guard, header))
        writer.writerows(map(_guard, row) for row in rows)


def _guard(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(_FORMULA_STARTS, 1) else cell


def _lacks(path: Path, missing: Sequence[str], columns: Sequence[str]) -> InputError:
    return InputError(
        f"{path} has no column {', '.join(map(repr, missing))}. "
        f"Its header reads {', '.join(map(repr, columns[:20]))}. Add or rename the column."
    )


def _check_header(path: Path, names: Sequence[str], required: Sequence[str]) -> None:
    folded = set(map(fold_name, names))
    if missing := [name for name in required if fold_name(name) not in folded]:
        raise _lacks(path, missing, names)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Keep one, or rename it.")


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks in those cells that leave no doubt."""
    marks = set()
    for cell in cells:
        found = re.fullmatch(r"[+-]?[\d.,'’\s]*?([.,])\d+(e[+-]?\d+)?\s*%?", cell, re.IGNORECASE)
        if found and cell.count(found[1]) == 1 and not _AMBIGUOUS.fullmatch(cell):
            marks.add(found[1])
    return marks


def _parse_number(cell: str, marks: set[str]) -> float:
    if cell.lower() in _MISSING:
        return np.nan
    if cell.endswith("%"):
        return _parse_number(cell[:-1].strip() or "%?", marks) / 100
    if _AMBIGUOUS.fullmatch(cell):
        if len(marks) == 2 or (not marks and "," in cell):
            raise ValueError("whose mark may be decimal or separate thousands. Write it like 1234 or 1.2340.")
        if marks and cell[-4] not in marks:
            cell = cell.replace(cell[-4], "")
    elif (grouped := _GROUPED.fullmatch(cell)) and not (grouped[3] or "").startswith(grouped[1]):
        cell = cell.replace(grouped[1], "")
    cell = cell.replace(",", ".")
    if not _NUMBER.fullmatch(cell):
        raise ValueError("which is not a number. Correct it.")
    return float(cell)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        block = file.read(1 << 20)
        if block.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if b"\0" in block[:2]:
            return "utf-16-be" if block[0] == 0 else "utf-16-le"
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while block:
                decoder.decode(block)
                block = file.read(1 << 20)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8-sig"


def _find_header(lines: Sequence[str], required: Sequence[str]) -> tuple[str, int]:
    """The separator, and the number of lines above the header."""
    wanted = set(map(fold_name, required))
    candidates = []
    for separator in _SEPARATORS:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
        filled = {index: row for index, row in enumerate(rows) if any(map(str.strip, row))}
        filled = {i: row for i, row in filled.items() if not lines[i].lower().lstrip('"').startswith("sep=")}
        if not filled:
            continue
        # A title fills fewer cells than the rows below it, and a header may leave one unnamed.
        counts = {index: sum(bool(cell.strip()) for cell in row) for index, row in filled.items()}
        usual = max(Counter(counts.values()).items(), key=lambda entry: entry[::-1])[0]
        wide = [i for i, count in counts.items() if count + (not filled[i][0].strip()) >= min(usual, 3)]
        wide = [i for i in wide if len(filled[i]) >= usual] or wide
        found = {i: len(wanted & set(map(fold_name, row))) for i, row in filled.items()}
        header = max(found, key=found.__getitem__) if any(found.values()) else wide[0]
        agreeing = sum(len(row) == len(filled[header]) for i, row in filled.items() if i >= header)
        score = (found[header], counts[header] > 1 and agreeing > len(filled) / 2, agreeing, counts[header])
        candidates.append(((*score[:2], counts[header] > 1, *score[2:]), separator, header))
    _, separator, header = max(candidates, key=lambda entry: entry[0], default=((), ",", len(lines)))
    return separator, header


def _iter_text(path: Path, required: Sequence[str], rows: int) -> Iterator[Table]:
    encoding, above = _encoding(path), 0
    try:
        with path.open(encoding=encoding, newline="") as file:
            separator, above = _find_header(list(islice(file, _SNIFFED_LINES)), required)
        with path.open(encoding=encoding, newline="") as file:
            reader = csv.reader(islice(file, above, None), delimiter=separator, skipinitialspace=True)
            header = next(reader, None)
            if header is None:
                return
            names = [_unguard(name.strip().lstrip("\ufeff")) for name in header]
            _check_header(path, names, required)
            records = _records(path, reader, header, above)
            while piece := list(islice(records, rows)):
                lines, *columns = zip(*piece, strict=True)
                yield Table(path, {n: cells for n, cells in zip(names, columns, strict=True) if n}, lines)
    except (csv.Error, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as a table ({error}). Save it as UTF-8 CSV.") from None


def _records(path: Path, reader: Any, header: list[str], above: int) -> Iterator[tuple[Any, ...]]:
    """Each row's line number and cells, without blank rows and repeats of the header."""
    width, end = len(header), above + reader.line_num
    for row in reader:
        line, end = end + 1, above + reader.line_num
        joined = "".join(row)
        if not joined.strip().strip("\x1a") or row == header:
            continue
        if len(row) > width and "".join(row[width:]).strip():
            raise InputError(
                f"{path} line {line} has {len(row)} cells under a header of {width}. "
                "Put quotes around values that hold the separator, such as decimal commas."
            )
        if end > line and any(
            cell.count(reader.dialect.delimiter) >= max(width - 1, 1) for cell in row if "\n" in cell
        ):
            raise InputError(f"{path} line {line} opens a quote that swallows the rows below it. Close it.")
        yield (line, *row) if len(row) == width else (line, *row[:width], *[""] * (width - len(row)))


def _iter_parquet(path: Path, required: Sequence[str], rows: int) -> Iterator[Table]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def cells(column: Any) -> Sequence[str] | NDArray[np.float64]:
        if pa.types.is_floating(column.type):
            return np.asarray(column.to_numpy(zero_copy_only=False), dtype=np.float64)
        return ["" if value is None else str(value) for value in column.to_pylist()]

    try:
        with pq.ParquetFile(path) as file:
            names = [name.strip() for name in file.schema_arrow.names]
            _check_header(path, names, required)
            first = 1
            for batch in [file.read()] if rows >= file.metadata.num_rows else file.iter_batches(rows):
                if batch.num_rows:
                    columns = dict(zip(names, map(cells, batch.columns), strict=True))
                    columns.pop("__index_level_0__", None)  # the row labels that pandas adds
                    yield Table(path, columns, range(first, first + batch.num_rows), "row")
                first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet ({error}). Write the file again.") from None
