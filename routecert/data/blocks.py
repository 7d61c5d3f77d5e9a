"""A table, a file of arrays or a frame, in blocks of consecutive cases."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from routecert.errors import InputError
from routecert.readers.arrays import ArrayBlock, holds_arrays, load_array, open_arrays
from routecert.readers.cells import Table, piece_rows
from routecert.readers.dialect import Dialect
from routecert.readers.header import Header, Wanted
from routecert.readers.rows import RowBlock
from routecert.readers.tables import iter_table

if TYPE_CHECKING:
    from routecert.readers.frames import Frame

Block = Table | ArrayBlock | RowBlock
# From a header, the columns that will be asked for. No other array is loaded, and no other column converted.
Choose = Callable[[Header], Collection[str]]
BLOCK_ROWS = 16_384
BLOCK_VALUES = 1 << 21


def file_blocks(path: Path, choose: Choose, wanted: Wanted, dialect: Dialect) -> Iterator[Block]:
    if not holds_arrays(path):
        yield from iter_table(path, wanted, BLOCK_ROWS, dialect)
        return
    with open_arrays(path) as stored:
        header = Header(path, stored)
        # With none of its arrays in use, any one still tells the number of cases.
        names = _chosen(header, choose) or header.names[:1]
        yield from _array_blocks(path, {name: load_array(path, stored, name) for name in names})


def header_of(path: Path, wanted: Wanted, dialect: Dialect) -> Header:
    if not holds_arrays(path):
        return next(iter_table(path, wanted, 1, dialect)).header
    with open_arrays(path) as stored:
        return Header(path, stored)


def frame_blocks(frame: "Frame", choose: Choose) -> Iterator[Block]:
    path, names = frame.header.path, _chosen(frame.header, choose)
    if not frame.is_table(names):
        yield from _array_blocks(path, frame.as_arrays(names))
        return
    table = Table(path, frame.as_arrow(names), range(1, len(frame) + 1), is_typed=True)
    size = piece_rows(len(names), BLOCK_ROWS)
    yield from (table[start : start + size] for start in range(0, len(frame), size))


def _chosen(header: Header, choose: Choose) -> list[str]:
    """In the header's order, which is that of the columns that a `*` stands for."""
    return sorted(set(choose(header)), key=header.positions.__getitem__)


def _array_blocks(path: object, arrays: Mapping[str, Any]) -> Iterator[ArrayBlock]:
    if not arrays:
        raise InputError(f"{path} holds no array. Check that it is the right file.")
    first, n_cases = next((name, len(array)) for name, array in arrays.items())
    for name, array in arrays.items():
        if len(array) != n_cases:
            raise InputError(
                f"{first!r} of {path} has {n_cases:,} cases, and {name!r} has {len(array):,}. "
                "Give every array one entry per case on its first axis."
            )
    width = sum(int(np.prod(array.shape[1:])) for array in arrays.values())
    size, header = max(1, min(BLOCK_ROWS, BLOCK_VALUES // max(width, 1))), Header(path, arrays)
    for start in range(0, n_cases, size):
        yield ArrayBlock(header, arrays, range(start, min(start + size, n_cases)))
