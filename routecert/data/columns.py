"""From a block's columns to a source's values. Training and service both read through this."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Floats
from routecert.data.gaps import is_present
from routecert.errors import InputError
from routecert.readers.names import canonical
from routecert.task import Source

if TYPE_CHECKING:
    from routecert.data.blocks import Block

# The code of a category, from its text.
Coder = Callable[[str], int]


@dataclass(frozen=True)
class SourceValues:
    """One source in some cases.

    Attributes:
        values: (n, channels, ...), with NaN for a blank or a bad cell.
        channels: Their names.
        present: (n,) which cases have the source.
        faults: By row, the place and the cause of a value that cannot be read.
    """

    values: NDArray[np.float32]
    channels: Sequence[str]
    present: NDArray[np.bool_]
    faults: Mapping[int, str]


def read_source(
    block: "Block",
    source: str,
    columns: Sequence[str],
    coders: Mapping[str, Coder],
    allows_gaps: bool,
    offsets: Mapping[str, float],
) -> SourceValues:
    """Join columns or arrays along their channels. Those with a coder hold categories."""
    parts, channels, faults = [], list[str](), dict[int, str]()
    for column in columns:
        part, bad = (
            (_codes(block, column, coders[column]), {})
            if column in coders
            else _numbers(block, column, offsets.get(column, 0))
        )
        for row, fault in bad.items():
            faults.setdefault(row, f"{block.where(row)}: {fault}.")
        parts.append(part[:, None] if part.ndim == 1 else part)
        width = parts[-1].shape[1]
        channels += [column] if width == 1 else [f"{column}[{index}]" for index in range(width)]
    if len({part.shape[2:] for part in parts}) > 1:
        raise InputError(
            f"Source {source!r} joins arrays that differ beyond their channels: {', '.join(columns)}. "
            "Give each its own source."
        )
    values = np.concatenate(parts, axis=1)
    present = is_present(values.reshape(len(block), -1), allows_gaps and values.ndim == 2)
    return SourceValues(values, channels, present, faults)


def offsets_for(block: "Block", read: SourceValues, columns: Collection[str]) -> dict[str, float]:
    """For the columns whose values are so far from 0, and so near each other, that float32 merged some."""
    if read.values.ndim != 2:
        return {}
    low, high = np.fmin.reduce(read.values).astype(np.float64), np.fmax.reduce(read.values).astype(np.float64)
    size, offsets = np.abs(low), {}
    with np.errstate(invalid="ignore"):
        suspect = np.flatnonzero(size > (high - low) * np.where(size < 2**24, 1024, 4)).tolist()
    for place in (place for place in suspect if read.channels[place] in columns):
        exact = block.numbers_or_faults(read.channels[place])[0].astype(np.float64)
        exact = np.unique(exact[np.isfinite(exact)])
        if len(np.unique(exact.astype(np.float32))) < len(exact):
            step = 10.0 ** np.ceil(np.log10(np.ptp(exact)))
            offsets[read.channels[place]] = float(exact[0] // step * step)
    return {column: offset for column, offset in offsets.items() if offset}


def read_names(block: "Block", column: str) -> list[str]:
    """A column of ids, units or labels, each in the spelling that is kept."""
    texts = block.strings(column)
    spelling = {text: canonical(text) for text in set(texts)}
    return [spelling[text] for text in texts]


def _codes(block: "Block", column: str, coder: Coder) -> NDArray[np.float32]:
    texts = read_names(block, column)
    codes = {text: coder(text) if text else np.nan for text in dict.fromkeys(texts)}
    return np.array([codes[text] for text in texts], dtype=np.float32)


def _numbers(block: "Block", column: str, offset: float) -> tuple[NDArray[np.float32], dict[int, str]]:
    numbers, faults = block.numbers_or_faults(column)
    with np.errstate(over="ignore"):
        values = (numbers.astype(np.float64) - offset if offset else numbers).astype(np.float32, copy=False)
    if numbers.dtype.itemsize > 4 and (is_infinite := np.isinf(values)).any():
        rows = np.argwhere(is_infinite & np.isfinite(numbers))[:, 0].tolist()
        faults |= dict.fromkeys(rows, f"{column} is beyond the range of float32")
    return values, faults


def as_columns(source: Source, values: Floats | None, n: int) -> dict[str, Any]:
    """Numbers as they were measured, and categories by name."""
    form, width = source.format, math.prod(source.format.shape)
    numbers = np.full((n, width), np.nan) if values is None else values.reshape(n, width).astype(np.float64)
    names = form.channels if len(form.channels) == width else [f"{source.name}[{i}]" for i in range(width)]
    if width == 1 and not form.channels:
        names = [source.name]
    columns: dict[str, Any] = dict(zip(names, numbers.T, strict=True))
    columns |= {name: columns[name] + offset for name, offset in form.offsets.items()}
    for name, categories in form.categories.items():
        codes = np.nan_to_num(columns[name], nan=-1).astype(np.int64)
        columns[name] = np.array([*categories, None], dtype=object)[codes]
    return columns
