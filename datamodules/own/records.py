"""A folder of WFDB records, in blocks of cases that answer as a table does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.case_set import BLOCK_BYTES
from routecert.errors import InputError
from routecert.readers.ecg import Record

if TYPE_CHECKING:
    from routecert.readers.tables import Table


@dataclass(frozen=True)
class Recordings:
    """Which leads are read from the records, and in what form."""

    leads: Sequence[str]
    sampling_rate: float
    n_samples: int


@dataclass
class RecordBlock:
    """Some records with their rows of labels. A lead that cannot be read is missing."""

    form: Recordings
    records: Sequence[Record]
    rows: "Table"
    names: Mapping[str, Sequence[str]]  # the column of the ids, with the records' own names
    faults: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.records)

    def where(self, row: int) -> str:
        return self.rows.where(row)

    def strings(self, name: str) -> list[str]:
        return list(self.names[name]) if name in self.names else self.rows.strings(name)

    def numbers(self, name: str, allow_missing: bool = True) -> NDArray[np.float32]:
        values = np.full((len(self), 1, self.form.n_samples), np.nan, dtype=np.float32)
        for row, record in enumerate(self.records):
            try:
                values[row] = record.leads([name], self.form.sampling_rate, self.form.n_samples)
            except InputError as error:
                self.faults.setdefault(row, str(error))
        return values


def record_blocks(
    records: Mapping[str, Path], rows: "Table", id_column: str, form: Recordings, notes: list[str]
) -> Iterator[RecordBlock]:
    """Once the last block has been read, `notes` says what was done to how many records."""
    names, faults, done = list(records), list[str](), list[str]()
    # Records are held at their own rate, in float64, which can take 20 times the room of the result.
    size = max(1, BLOCK_BYTES // (20 * 4 * len(form.leads) * form.n_samples))
    for start in range(0, len(names), size):
        own = replace(rows, cells=rows.cells.slice(start, size), lines=rows.lines[start : start + size])
        ids = {id_column: names[start : start + size]}
        block = RecordBlock(form, [Record(records[name]) for name in ids[id_column]], own, ids)
        yield block
        faults += block.faults.values()
        done += [note for record in block.records for note in record.notes]
    if len(faults) == len(names):
        raise InputError(f"No record can be read in full. {faults[0]}")
    notes += [f"{done.count(note):,} records were {note}." for note in dict.fromkeys(done)]
    if faults:
        notes.append(
            f"{len(faults):,} records have leads that cannot be read, and count as missing. {faults[0]}"
        )
