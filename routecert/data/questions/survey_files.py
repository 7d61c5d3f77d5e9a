"""Surveying the columns of a file or a frame that nothing else reads, and that may hold anything."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from routecert.data.blocks import BLOCK_ROWS, Block, frame_blocks
from routecert.data.questions.survey import Column, survey
from routecert.errors import InputError
from routecert.readers.arrays import ArrayBlock, holds_arrays, load_array, open_arrays
from routecert.readers.dialect import Dialect
from routecert.readers.header import Header, Wanted
from routecert.readers.tables import iter_table

if TYPE_CHECKING:
    from routecert.readers.frames import Frame

_MOST_COLUMNS = 2000


def survey_files(
    paths: Sequence[Path], names: Sequence[str], wanted: Wanted, dialect: Dialect
) -> list[Column]:
    """Of the files' cases one after another. `wanted` must name an array with an entry for each case."""
    names = names[:_MOST_COLUMNS]
    return survey((block for path in paths for block in _blocks(path, names, wanted, dialect)), names)


def _blocks(path: Path, names: Sequence[str], wanted: Wanted, dialect: Dialect) -> Iterator[Block]:
    if not holds_arrays(path):
        yield from iter_table(path, wanted, BLOCK_ROWS, dialect)
        return
    with open_arrays(path) as stored:
        known = Header(path, stored).spelling_of(list(wanted.required)[-1])
        arrays, n_cases = {}, len(load_array(path, stored, known))
        for name in names:
            with suppress(InputError):
                array = load_array(path, stored, name)
                if len(array) == n_cases == np.prod(array.shape):
                    arrays[name] = array
        yield ArrayBlock(Header(path, arrays), arrays, range(n_cases))


def survey_frame(frame: "Frame", names: Sequence[str]) -> list[Column]:
    columns = []
    for name in (name for name in names[:_MOST_COLUMNS] if frame.is_table([name])):
        with suppress(InputError):
            columns += survey(frame_blocks(frame, lambda _, name=name: [name]), [name])  # type: ignore[misc]
    return columns
