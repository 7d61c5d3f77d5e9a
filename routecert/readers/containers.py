"""Tables whose cells have types: Parquet and workbooks."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from routecert.errors import InputError
from routecert.readers.cells import Table, as_text, check_header
from routecert.readers.dialect import Dialect

_OPENINGS = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"\x1f\x8b": "gzip",
}


def container_of(path: Path) -> str | None:
    if path.is_dir():
        return "parquet"
    with path.open("rb") as file:
        opening = file.read(4)
    return _OPENINGS.get(opening) or _OPENINGS.get(opening[:2])


def parquet_pieces(path: Path, required: Sequence[str], rows: int, dialect: Dialect) -> Iterator[Table]:
    """A file, or a folder of them. Folders named like `site=a` give a column."""
    from pyarrow import dataset, parquet

    try:
        parts, done = dataset.dataset(path, format="parquet"), 0
        own = [part.physical_schema for part in parts.get_fragments()] or [parts.schema]
        schema = pa.unify_schemas(own, promote_options="permissive") if len(own) > 1 else own[0]
        for part in parts.get_fragments():
            if lacking := set(schema.names) - set(part.physical_schema.names):
                raise InputError(f"{part.path} lacks the column {min(lacking)!r}. Give all parts one header.")
            for batch in parquet.ParquetFile(part.path, buffer_size=1 << 20).iter_batches(rows):
                cells = pa.table(batch if batch.schema == schema else batch.select(schema.names).cast(schema))
                for name, value in _folder_columns(path, Path(part.path)):
                    if name not in schema.names:
                        cells = cells.append_column(name, pa.repeat(value, len(cells)))
                # __index_level_0__ holds the row labels that pandas adds.
                names = [name.strip() * (name != "__index_level_0__") for name in cells.column_names]
                check_header(path, names, required)
                lines = range(done + 1, (done := done + len(cells)) + 1)
                yield Table(path, cells.rename_columns(names), lines, dialect=dialect)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet ({error}). Write the file again.") from None


def _folder_columns(root: Path, part: Path) -> Iterator[tuple[str, str]]:
    """As text, where Arrow would make 7 of 007."""
    for folder in part.absolute().relative_to(root.absolute()).parent.parts:
        name, is_column, value = map(unquote, folder.partition("="))
        if is_column:
            yield name, "" if value == "__HIVE_DEFAULT_PARTITION__" else value


def sheet_as_text(path: Path, dialect: Dialect) -> tuple[str, str]:
    """What messages call a workbook's sheet, and its rows as lines with tabs."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if (name := dialect.sheet or book.sheet_names[0]) not in book.sheet_names:
            raise InputError(f"{path} has no sheet {name!r}. Choose from {', '.join(book.sheet_names)}.")
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}). Save it as xlsx or CSV.") from None

    def cell(value: object) -> str:
        text = " ".join(as_text(value).splitlines())
        return text.replace(".", dialect.decimal or ".") if isinstance(value, float) else text

    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(cell, row) for row in rows)
    others = " (--sheet or data.sheet picks another)" * (len(book.sheet_names) > 1 and not dialect.sheet)
    return f"{path} sheet {name!r}{others}", text.getvalue()
