"""Cases for `predict`, from WFDB records or from a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from routecert.errors import InputError
from routecert.readers.ecg import read_leads
from routecert.readers.tables import Table, canonical, iter_table
from routecert.task import Task


@dataclass(frozen=True)
class FileCase:
    case_id: str
    where: str
    sources: Mapping[str, object]
    unavailable: tuple[str, ...] = ()
    start: tuple[str, ...] | None = None


class _Record(Mapping[str, object]):
    """Reads a stage's leads only when they are asked for, so that unbought leads need not exist."""

    def __init__(self, path: Path, task: Task) -> None:
        self.path, self.formats = path, {source.name: source.format for source in task.sources}

    def __getitem__(self, name: str) -> object:
        form = self.formats[name]
        return read_leads(
            self.path, form.channels, sampling_rate=form.sampling_rate or 0, n_samples=form.shape[1]
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.formats)

    def __len__(self) -> int:
        return len(self.formats)


def read_cases(paths: Sequence[Path], task: Task, id_column: str | None) -> Iterator[FileCase]:
    kinds = {source.format.kind for source in task.sources}
    if kinds == {"ecg"}:
        return _records(paths, task)
    if kinds == {"vector"} and all(source.format.channels for source in task.sources):
        return (case for path in paths for case in _rows(path, task, id_column, len(paths) > 1))
    raise InputError(
        "This bundle's sources are neither ECG leads nor named columns, so no file format fits them. "
        "Pass their arrays to `Bundle.step` in Python."
    )


def _records(paths: Sequence[Path], task: Task) -> Iterator[FileCase]:
    headers = []
    for path in paths:
        if not (found := sorted(path.rglob("*.hea")) if path.is_dir() else [path]):
            raise InputError(f"{path} holds no WFDB record (no .hea file). Check the path.")
        headers += found
    # `*_lr.*` names both files of a record.
    records = dict.fromkeys(
        path.with_suffix("") if path.suffix in (".hea", ".dat") else path for path in headers
    )
    names_differ = len({record.name for record in records}) == len(records)
    for record in records:
        yield FileCase(record.name if names_differ else str(record), str(record), _Record(record, task))


def _rows(path: Path, task: Task, id_column: str | None, several: bool) -> Iterator[FileCase]:
    required = [column for source in task.sources for column in source.format.channels]
    done = 0
    for table in iter_table(path, [*required, *filter(None, [id_column])]):
        cells = {
            column: table.text(column)
            if column in source.format.categories
            else table.numbers(column, allow_missing=True)
            for source in task.sources
            for column in source.format.channels
        }
        empty = {
            column: values == "" if values.dtype.kind == "U" else ~np.isfinite(values)
            for column, values in cells.items()
        }
        ids = table.text(id_column) if id_column else None
        for row, start in enumerate(_starts(table, task)):
            absent = tuple(s.name for s in task.sources if any(empty[c][row] for c in s.format.channels))
            sources = {
                s.name: {c: cells[c][row] for c in s.format.channels}
                for s in task.sources
                if s.name not in absent
            }
            case_id = f"{f'{path}:' * several}{done + row + 1}" if ids is None else canonical(str(ids[row]))
            yield FileCase(case_id, table.where(row), sources, absent, start)
        done += len(table)


def _starts(table: Table, task: Task) -> Iterator[tuple[str, ...] | None]:
    is_input = any(
        column.casefold() == "start" for source in task.sources for column in source.format.channels
    )
    if is_input or not table.has("start"):
        yield from [None] * len(table)
        return
    for row, text in enumerate(table.text("start").tolist()):
        try:
            yield tuple(task.names[index] for index in task.members(task.parse_pattern(text) if text else 0))
        except InputError as error:
            raise InputError(f"{table.where(row)}, column start: {error}") from None
