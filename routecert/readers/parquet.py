"""Tables in Parquet: a file, or a folder of parts. Folders named like `site=a` give a column."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import dataset, parquet

from routecert.errors import InputError
from routecert.readers.cells import Table, piece_rows
from routecert.readers.dialect import Dialect
from routecert.readers.header import Wanted


def count_rows(path: Path) -> int:
    with _reading(path):
        return int(dataset.dataset(path, format="parquet").count_rows())


def parquet_pieces(path: Path, wanted: Wanted, most_rows: int, dialect: Dialect) -> Iterator[Table]:
    with _reading(path):
        parts, done = dataset.dataset(path, format="parquet"), 0
        own = [part.physical_schema for part in parts.get_fragments()] or [parts.schema]
        schema = pa.unify_schemas(own, promote_options="permissive") if len(own) > 1 else own[0]
        size = piece_rows(len(schema), most_rows)
        for part in parts.get_fragments():
            if lacking := set(schema.names) - set(part.physical_schema.names):
                raise InputError(f"{part.path} lacks the column {min(lacking)!r}. Give all parts one header.")
            for batch in parquet.ParquetFile(part.path, buffer_size=1 << 16).iter_batches(size):
                cells = pa.table(batch if batch.schema == schema else batch.select(schema.names).cast(schema))
                for name, value in _folder_columns(path, Path(part.path)):
                    if name not in schema.names:
                        cells = cells.append_column(name, pa.repeat(value, len(cells)))
                # __index_level_0__ holds the row labels that pandas adds.
                names = ["" if name == "__index_level_0__" else name.strip() for name in cells.column_names]
                lines = range(done + 1, done + len(cells) + 1)
                table = Table(path, cells.rename_columns(names), lines, dialect=dialect, is_typed=True)
                table.header.require(wanted.required)
                yield table
                done += len(cells)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet ({error}). Write the file again.") from None


def _folder_columns(root: Path, part: Path) -> Iterator[tuple[str, str]]:
    """As text, where Arrow would make 7 of 007."""
    for folder in part.absolute().relative_to(root.absolute()).parent.parts:
        name, is_column, value = map(unquote, folder.partition("="))
        if is_column:
            yield name, "" if value == "__HIVE_DEFAULT_PARTITION__" else value
