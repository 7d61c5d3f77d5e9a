"""Blocks of live cases, from files or from a frame."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from routecert.data.columns import Block, cases_in, columns_for
from routecert.data.live import LiveCases, Reading
from routecert.data.records import blocks_of_records
from routecert.errors import InputError
from routecert.readers.arrays import ArrayBlock, holds_arrays, load_array, open_arrays
from routecert.readers.names import fold_name
from routecert.readers.tables import Table, iter_table
from routecert.task import Task

_BLOCK_ROWS = 16_384
_BLOCK_VALUES = 1 << 21
_FRAME = "The frame"


def blocks_of_files(
    paths: Sequence[Path], task: Task, reading: Reading, notes: Counter[str]
) -> Iterator[LiveCases]:
    is_ecg = all(source.format.kind == "ecg" for source in task.sources)
    of_arrays = [path for path in paths if path.is_file() and holds_arrays(path)]
    # A record's signals may lie in a MATLAB file.
    if is_ecg and all(path.with_suffix(".hea").exists() for path in of_arrays):
        yield from blocks_of_records(paths, task, reading, notes)
        return
    for path in paths:
        blocks = (
            _array_blocks(path, task, reading) if path in of_arrays else _table_blocks(path, task, reading)
        )
        yield from _numbered(blocks, task, reading, f"{path}:" * (len(paths) > 1))


def blocks_of_frame(given: object, task: Task, reading: Reading) -> Iterator[LiveCases]:
    from routecert.readers import frames  # this imports pandas

    columns = frames.columns_of(given)
    used = _used(list(columns), task, reading, _FRAME)
    spans, blocks = _spans(frames.n_cases(given, columns), task), list[Block]()
    if frames.is_table({name: columns[name] for name in used}):
        cells = frames.as_arrow(columns, used)
        blocks += (
            Table(_FRAME, cells[own.start : own.stop], range(own.start + 1, own.stop + 1)) for own in spans
        )
    else:
        arrays = frames.as_arrays(columns, used)
        blocks += (ArrayBlock(Path(_FRAME), arrays, own) for own in spans)
    return _numbered(blocks, task, reading, "")


def _numbered(blocks: Iterable[Block], task: Task, reading: Reading, prefix: str) -> Iterator[LiveCases]:
    done = 0
    for block in blocks:
        yield cases_in(block, task, reading, [f"{prefix}{done + row + 1}" for row in range(len(block))])
        done += len(block)


def _table_blocks(path: Path, task: Task, reading: Reading) -> Iterator[Block]:
    # Names that the header must hold tell it from a title above it.
    first = (column for source in task.sources if source.mandatory for column in source.format.channels)
    try:
        next(iter_table(path, known := [*first, *reading.named], 1, reading.dialect))
    except InputError:  # a mandatory source may be yet to order
        known = reading.named
    return iter_table(path, known, _block_rows(task), reading.dialect)


def _array_blocks(path: Path, task: Task, reading: Reading) -> Iterator[Block]:
    with open_arrays(path) as stored:
        used = _used(list(stored), task, reading, path) or list(stored)[:1]
        arrays: Mapping[str, Any] = {name: load_array(path, stored, name) for name in used}
        if len(sizes := {len(array) for array in arrays.values()}) != 1:
            found = ", ".join(f"{name} {len(array):,}" for name, array in arrays.items()) or "no array"
            raise InputError(f"{path} holds {found}. Give every array one entry per case on its first axis.")
        yield from (ArrayBlock(path, arrays, span) for span in _spans(sizes.pop(), task))


def _used(header: Sequence[str], task: Task, reading: Reading, where: object) -> list[str]:
    inputs = (name for source in task.sources for name in columns_for(source, header, where))
    wanted, held = (
        set(map(fold_name, (*inputs, *reading.named, "start", "unavailable"))),
        set(map(fold_name, header)),
    )
    for name in (name for name in reading.named if fold_name(name) not in held):
        raise InputError(f"{where} has no column {name!r}. Add it, or name another.")
    return [name for name in header if fold_name(name) in wanted]


def _spans(n_cases: int, task: Task) -> list[range]:
    size = _block_rows(task)
    return [range(start, min(start + size, n_cases)) for start in range(0, n_cases, size)]


def _block_rows(task: Task) -> int:
    width = sum(int(np.prod(source.format.shape)) for source in task.sources)
    return max(1, min(_BLOCK_ROWS, _BLOCK_VALUES // width))
