"""Live cases from WFDB records. A stage's leads are checked only once it is bought."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routecert.data.inputs import check_millivolts
from routecert.data.live import UNSTATED, LiveCases, Reading, Rows
from routecert.errors import InputError
from routecert.readers.ecg import Record, find_records
from routecert.readers.record_labels import label_records
from routecert.task import Source, Task

_BLOCK_RECORDS = 64
_OTHER_CODES = "other"


def blocks_of_records(
    paths: Sequence[Path], task: Task, reading: Reading, notes: Counter[str]
) -> Iterator[LiveCases]:
    found = find_records(paths)
    names, (labels, units) = list(found), _labels_and_units(found, reading)
    for first in range(0, len(names), _BLOCK_RECORDS):
        own = slice(first, first + _BLOCK_RECORDS)
        records = [Record(found[name]) for name in names[own]]
        yield _block(task, names[own], records, reading.pending, labels and labels[own], units and units[own])
        notes.update(f"The record was {note}." for record in records for note in record.notes)


def _labels_and_units(
    records: Mapping[str, Path], reading: Reading
) -> tuple[list[str] | None, list[str] | None]:
    if reading.unit_column and not reading.labels:
        raise InputError(
            f"WFDB records have no column {reading.unit_column!r}. Give their units in the table of --labels "
            "for `recertify`, or in that of --outcomes for `monitor`."
        )
    if not reading.label_column:
        return None, None
    codes = {code: name for code, name in reading.dx.items() if code != _OTHER_CODES}
    table = label_records(
        records,
        reading.label_column,
        table=reading.labels,
        id_column=reading.id_column or "case_id",
        codes=codes,
        default=reading.dx.get(_OTHER_CODES),
        dialect=reading.dialect,
    )
    return table.strings(reading.label_column), table.strings(
        reading.unit_column
    ) if reading.unit_column else None


def _block(
    task: Task,
    names: Sequence[str],
    records: Sequence[Record],
    pending: bool,
    labels: Sequence[str] | None,
    units: Sequence[str] | None,
) -> LiveCases:
    at_hand, faults = np.full(len(records), task.full_pattern), {}
    for row, record in enumerate(records):
        try:
            held = {name.casefold() for name in record.lead_names}
        except InputError as error:
            faults[row] = str(error)
            continue
        if pending:
            at_hand[row] = task.pattern_of(
                source.name
                for source in task.sources
                if held >= {lead.casefold() for lead in source.format.channels}
            )

    def read(source: Source, rows: Rows) -> tuple[NDArray[np.float32], dict[int, str]]:
        form, found = source.format, {}
        values = np.zeros((len(rows), *form.shape), np.float32)
        for place, row in enumerate(rows.tolist()):
            try:
                values[place] = records[row].leads(form.channels, form.sampling_rate or 0, form.shape[1])
                check_millivolts(source, values[place], f"Source {source.name!r} of {records[row].path}")
            except InputError as error:
                found[row] = str(error)
        return values, found

    none = np.zeros(len(records), np.int64)
    return LiveCases(names, at_hand, none, none + UNSTATED, read, faults, units, labels)
