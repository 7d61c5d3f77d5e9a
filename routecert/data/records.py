"""Cases from WFDB records, for training and in service."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routecert.data.blocks import BLOCK_VALUES
from routecert.data.columns import SourceValues
from routecert.data.inputs import check_millivolts
from routecert.data.live import UNSTATED, LiveCases, Reading, Rows
from routecert.errors import InputError
from routecert.readers.cells import Table
from routecert.readers.ecg import Record, find_records
from routecert.readers.record_labels import label_records
from routecert.task import Source, SourceFormat, Task

_BLOCK_RECORDS = 64


@dataclass(frozen=True)
class RecordBlock:
    """Some records, with their rows in the table of labels where there is one."""

    names: Sequence[str]
    records: Sequence[Record]
    table: Table | None

    def __len__(self) -> int:
        return len(self.records)

    def read(self, form: SourceFormat, rows: Sequence[int]) -> SourceValues:
        """One source at these rows. A record that lacks one of its leads, or has it damaged, is a fault."""
        values, faults = np.zeros((len(rows), *form.shape), np.float32), {}
        for place, row in enumerate(rows):
            try:
                values[place] = self.records[row].leads(form.channels, form.sampling_rate or 0, form.shape[1])
            except InputError as error:
                faults[row] = str(error)
        return SourceValues(values, form.channels, ~np.isin(rows, list(faults)), faults)

    @property
    def notes(self) -> list[str]:
        """What was done to the leads that were read, once for each record."""
        return [note for record in self.records for note in record.notes]


def record_blocks(
    paths: Mapping[str, Path], table: Table | None, forms: Sequence[SourceFormat]
) -> Iterator[RecordBlock]:
    names, width = list(paths), sum(form.shape[0] * form.shape[1] for form in forms)
    size = max(1, min(_BLOCK_RECORDS, BLOCK_VALUES // width))
    for start in range(0, len(names), size):
        own = slice(start, start + size)
        records = [Record(paths[name]) for name in names[own]]
        yield RecordBlock(names[own], records, None if table is None else table[own])


def live_records(
    paths: Sequence[Path], task: Task, reading: Reading, notes: Counter[str]
) -> Iterator[LiveCases]:
    """A source's leads are checked only once it is bought."""
    found, table = find_records(paths), None
    if reading.unit_column and not reading.labels:
        raise InputError(
            f"WFDB records have no column {reading.unit_column!r}. Give their units in the table of --labels "
            "for `recertify`, or in that of --outcomes for `monitor`."
        )
    if reading.label_column:
        table = labels_of(found, reading)
    for block in record_blocks(found, table, [source.format for source in task.sources]):
        yield _live_cases(block, task, reading)
        notes.update(f"The record was {note}." for note in block.notes)


def labels_of(records: Mapping[str, Path], reading: Reading) -> Table:
    return label_records(
        records,
        reading.label_column or "label",
        table=reading.labels,
        id_column=reading.id_column or "case_id",
        dx=reading.dx,
        dialect=reading.dialect,
    )


def _live_cases(block: RecordBlock, task: Task, reading: Reading) -> LiveCases:
    at_hand, faults = np.full(len(block), task.full_pattern), {}
    for row, record in enumerate(block.records):
        try:
            held = {name.casefold() for name in record.lead_names}
        except InputError as error:
            faults[row] = str(error)
            continue
        if reading.pending:
            at_hand[row] = task.pattern_of(
                source.name
                for source in task.sources
                if held >= {lead.casefold() for lead in source.format.channels}
            )
    units, labels = (
        block.table.strings(column) if column and block.table else None
        for column in (reading.unit_column, reading.label_column)
    )
    none = np.zeros(len(block), np.int64)
    return LiveCases(
        block.names, at_hand, none, none + UNSTATED, partial(_read, block), faults, units, labels
    )


def _read(block: RecordBlock, source: Source, rows: Rows) -> tuple[NDArray[np.float32], dict[int, str]]:
    read = block.read(source.format, rows.tolist())
    faults = dict(read.faults)
    for row, values in zip(rows.tolist(), read.values, strict=True):
        try:
            check_millivolts(source, values, f"Source {source.name!r} of {block.records[row].path}")
        except InputError as error:
            faults[row] = str(error)
    return read.values, faults
