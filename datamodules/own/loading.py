"""Reads a user's file, frame or records into a cache."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from routecert.data.blocks import Block, Choose, file_blocks, frame_blocks, header_of
from routecert.data.layout import Layout
from routecert.data.training import TrainingCases, TrainingReader
from routecert.datamodules.io.caching import CacheWriter, check_size
from routecert.progress import bar
from routecert.readers.arrays import ArrayBlock, holds_arrays
from routecert.readers.cells import Table
from routecert.readers.dialect import Dialect
from routecert.readers.header import Header, Wanted
from routecert.readers.record_labels import label_records
from routecert.readers.tables import estimate_rows
from routecert.task import SourceFormat

if TYPE_CHECKING:
    from routecert.readers.frames import Frame


def load_file(path: Path, layout: Layout, dialect: Dialect, writer: CacheWriter) -> None:
    n_rows = 0 if holds_arrays(path) else estimate_rows(path)
    check_size(n_rows)
    reader = TrainingReader(layout)
    blocks = file_blocks(path, _columns_of(layout), Wanted(layout.required), dialect)
    _load(reader, reader.read_columns(_within_limits(blocks)), n_rows, writer)
    writer.facts["unused_columns"] = _unused(header_of(path, Wanted(layout.required), dialect), reader.layout)


def load_frame(frame: "Frame", layout: Layout, writer: CacheWriter) -> None:
    check_size(len(frame))
    reader = TrainingReader(layout)
    _load(reader, reader.read_columns(frame_blocks(frame, _columns_of(layout))), len(frame), writer)
    writer.facts["unused_columns"] = _unused(frame.header, reader.layout)


def load_records(
    paths: Mapping[str, Path],
    table: Path | None,
    dx: Mapping[str, str],
    forms: Sequence[SourceFormat],
    layout: Layout,
    dialect: Dialect,
    writer: CacheWriter,
) -> None:
    check_size(len(paths), sum(math.prod(form.shape) for form in forms))
    labels, reader = labels_of_records(paths, table, dx, layout, dialect), TrainingReader(layout)
    _load(reader, reader.read_records(paths, labels, forms), len(paths), writer)
    writer.facts["unused_columns"] = _unused(labels.header, layout) if table else []


def labels_of_records(
    paths: Mapping[str, Path], table: Path | None, dx: Mapping[str, str], layout: Layout, dialect: Dialect
) -> Table:
    label, id_column = layout.fields["label"], layout.fields["case_id"]
    return label_records(paths, label, table=table, id_column=id_column, dx=dx, dialect=dialect)


def _unused(header: Header, layout: Layout) -> list[str]:
    """An attribute of reports counts too, as it could name groups."""
    used = {*layout.inputs, *(name for column in layout.fields.values() for name in header.matches(column))}
    return [name for name in header.names if name not in used]


def _columns_of(layout: Layout) -> Choose:
    return lambda header: layout.spelt_as_in(header).columns


def _within_limits(blocks: Iterable[Block]) -> Iterator[Block]:
    """Refuse arrays that are too large before any is copied."""
    for block in blocks:
        if isinstance(block, ArrayBlock):
            shapes = [array.shape for array in block.arrays.values()]
            check_size(shapes[0][0], sum(math.prod(shape[1:]) for shape in shapes))
        yield block


def _load(reader: TrainingReader, blocks: Iterable[TrainingCases], n_cases: int, writer: CacheWriter) -> None:
    """`n_cases` sizes the progress bar. It is 0 where unknown."""
    with bar("Reading", unit="case", total=n_cases or None) as progress:
        for cases in blocks:
            writer.append(cases.values, **cases.fields)
            progress.update(len(cases.values))
    writer.facts.update(
        formats=list(map(asdict, reader.formats)),
        labels=reader.labels,
        labels_are_text=reader.labels_are_text,
        attributes=reader.layout.attributes,
        notes=reader.notes,
        truth=reader.truth and asdict(reader.truth),
    )
