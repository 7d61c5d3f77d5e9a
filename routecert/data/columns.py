"""Live cases from the columns of a table, or from named arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from routecert.data.gaps import is_present
from routecert.data.live import UNSTATED, LiveCases, Patterns, Reading, Rows
from routecert.errors import InputError
from routecert.readers.arrays import ArrayBlock
from routecert.readers.names import canonical, fold_name
from routecert.readers.tables import Table
from routecert.task import Source, Task

Block = Table | ArrayBlock
_ONE_OF_SEVERAL = re.compile(r"\[\d+\]$")


@dataclass(frozen=True)
class _Cells:
    """One source in every row of a block. A bad cell is not `empty`, or it would be routed around."""

    values: NDArray[np.float32]
    empty: NDArray[np.bool_]
    faults: dict[int, str]


def columns_for(source: Source, header: Sequence[str], where: object) -> list[str]:
    """The file's columns or arrays that hold a source, in order. None, if it is not yet bought."""
    form, held = source.format, set(map(fold_name, header))
    channels = form.channels or [f"{source.name}[{index}]" for index in range(form.shape[0])]
    wanted = [name if fold_name(name) in held else _ONE_OF_SEVERAL.sub("", name) for name in channels]
    wanted = list(dict.fromkeys(wanted))
    lacking = [name for name in wanted if fold_name(name) not in held]
    if lacking == wanted:
        return [source.name] * (form.kind != "vector" and fold_name(source.name) in held)
    if lacking:
        raise InputError(
            f"{where} has some columns of the source {source.name!r}, and lacks "
            f"{', '.join(map(repr, lacking[:9]))}. Give all of them, or none while it is not yet bought."
        )
    return wanted


def cases_in(block: Block, task: Task, reading: Reading, numbered: Sequence[str]) -> LiveCases:
    """`numbered` names the cases, unless a column does."""
    at_hand, empty, cells = np.zeros(len(block), np.int64), np.zeros(len(block), np.int64), {}
    for index, source in enumerate(task.sources):
        if names := columns_for(source, _header(block), block.path):
            cells[source.name] = own = _read(block, source, names, reading.pending)
            at_hand |= ~own.empty * np.int64(1 << index)
            empty |= own.empty * np.int64(1 << index)

    def read(source: Source, rows: Rows) -> tuple[NDArray[np.float32], dict[int, str]]:
        own = cells[source.name]
        return own.values[rows], {
            row: own.faults[row] for row in own.faults.keys() & rows.tolist()
        } if own.faults else {}

    faults: dict[int, str] = {}
    start = _patterns(block, task, "start", UNSTATED, faults)
    unavailable = _patterns(block, task, "unavailable", 0, faults) | (0 if reading.pending else empty)
    named = reading.id_column, reading.unit_column, reading.label_column
    ids, units, labels = (_names(block, column) for column in named)
    return LiveCases(ids or numbered, at_hand, unavailable, start, read, faults, units, labels)


def _read(block: Block, source: Source, names: Sequence[str], pending: bool) -> _Cells:
    form, parts, faults = source.format, [], dict[int, str]()
    for name in names:
        if name in form.categories:
            texts = block.strings(_spelt(block, name))
            codes = {text: form.code_of(name, text) if text else np.nan for text in set(texts)}
            parts.append(np.array([codes[text] for text in texts]))
        elif isinstance(block, ArrayBlock):
            parts.append(block.numbers(_spelt(block, name)))
        else:
            numbers, own = block.numbers_or_faults(name)
            parts.append(numbers)
            faults = {row: f"{block.where(row)}: {fault}." for row, fault in own.items()} | faults
    values = np.concatenate([part.reshape(len(block), -1) for part in parts], axis=1)
    axes = parts[0].shape[2:]
    if values.shape[1] != np.prod(form.shape) or axes not in (form.shape[1:], ()):
        raise InputError(
            f"{block.path} gives the source {source.name!r} the shape {parts[0].shape[1:]} per case, in "
            f"{', '.join(names[:9])}. Give {form.shape} in all."
        )
    empty = ~is_present(values, form.gaps is not None and not pending)
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    for row in np.flatnonzero(~empty & np.isinf(values).any(axis=1)).tolist():
        faults[row] = f"{block.where(row)}: {source.name} is beyond the range of float32."
    empty[list(faults)] = False
    return _Cells(values.reshape(len(block), *form.shape), empty, faults)


def _patterns(block: Block, task: Task, column: str, absent: int, faults: dict[int, str]) -> Patterns:
    """An optional column of patterns, unless a source has a column of that name."""
    inputs = {fold_name(name) for source in task.sources for name in (source.name, *source.format.channels)}
    if column in inputs or column not in map(fold_name, _header(block)):
        return np.full(len(block), absent)
    texts, patterns = block.text(_spelt(block, column)), np.zeros(len(block), np.int64)
    for text in set(texts.tolist()) - {""}:
        try:
            patterns[texts == text] = task.parse_pattern(text)
        except InputError as error:
            rows = np.flatnonzero(texts == text).tolist()
            faults.update({row: f"{block.where(row)}, column {column}: {error}" for row in rows})
    return patterns


def _header(block: Block) -> Sequence[str]:
    return block.columns if isinstance(block, Table) else list(block.arrays)


def _spelt(block: Block, name: str) -> str:
    """A table finds a column in any spelling by itself."""
    if isinstance(block, Table) or name in block.arrays:
        return name
    return next(own for own in block.arrays if fold_name(own) == fold_name(name))


def _names(block: Block, column: str | None) -> list[str] | None:
    return list(map(canonical, block.strings(_spelt(block, column)))) if column else None
