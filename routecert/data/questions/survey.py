"""The columns of a table that could name a patient, a device, a batch or a day."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Ints
from routecert.errors import InputError
from routecert.readers.column_names import names_a_birth, names_a_time
from routecert.readers.names import GAPS, identity
from routecert.readers.times import DATE, seconds_of

if TYPE_CHECKING:  # it imports pyarrow
    from routecert.data.blocks import Block

MOST_ROWS = 500_000  # the first so many are looked at
_TRIED_ROWS = 200
_EPOCHS = ((1.9e7, 2.1e7), (5e8, 4e9), (5e11, 4e12))  # as 20241231, and in seconds or milliseconds


@dataclass(frozen=True, eq=False)
class Column:
    """A column of whole numbers, texts or times.

    Attributes:
        values: (n,) NaN for a blank. A text is its position among the texts, and a date is in seconds.
        position: Its place among the inputs, if a model reads it.
    """

    name: str
    kind: Literal["whole", "text", "time"]
    values: NDArray[np.float64]
    position: int | None = None

    @cached_property
    def groups(self) -> Ints:
        """(n,) equal where the values are. Each blank stands alone."""
        return np.unique(self.values, return_inverse=True, equal_nan=False)[1]

    @cached_property
    def sizes(self) -> Ints:
        """The rows of each value."""
        return np.unique(self.values[~np.isnan(self.values)], return_counts=True)[1]

    @classmethod
    def of_numbers(cls, name: str, values: NDArray[Any], position: int | None = None) -> Self | None:
        """None for measurements."""
        if not len(filled := values[~np.isnan(values)]):
            return None
        is_epoch = any(low <= filled.min() and filled.max() <= high for low, high in _EPOCHS)
        if position is None and is_epoch and names_a_time(name) and not names_a_birth(name):
            return cls(name, "time", values.astype(np.float64))
        return cls(name, "whole", values.astype(np.float64), position) if _is_whole(filled) else None

    @classmethod
    def of_texts(cls, name: str, texts: Sequence[str]) -> Self:
        import pandas

        codes, distinct = pandas.factorize(np.array(texts, dtype=object))
        is_filled = np.array([text.lower() not in GAPS for text in distinct])
        filled, values = distinct[is_filled].tolist(), np.full(len(distinct), np.nan)
        if filled and not names_a_birth(name) and all(map(DATE.fullmatch, filled[:_TRIED_ROWS])):
            with suppress(InputError):  # dates in no clear order still tell the days apart
                values[is_filled] = seconds_of(filled, name)
                return cls(name, "time", values[codes])
        if len(filled) < len(texts):  # P7 and p7 may be one patient
            filled = [text.lower() if text.isascii() else identity(text) for text in filled]
        values[is_filled] = pandas.factorize(np.array(filled, dtype=object))[0]
        return cls(name, "text", values[codes])


def survey(blocks: Iterable["Block"], names: Iterable[str]) -> list[Column]:
    """The named columns of the first `MOST_ROWS` rows, without those that hold measurements."""
    parts: dict[str, list[Any]] = {name: [] for name in names}
    is_text, n_rows = dict[str, bool](), 0
    for block in blocks if parts else ():
        for name in list(parts):
            try:
                if name not in is_text:
                    is_text[name] = _holds_text(block, name)
                parts[name].append(block.strings(name) if is_text[name] else _numbers(block, name))
            except InputError:  # nothing else reads this column, so its faults do no harm
                del parts[name]
        if (n_rows := n_rows + len(block)) >= MOST_ROWS:
            break
    columns = (
        Column.of_texts(name, [text for part in own for text in part][:MOST_ROWS])
        if is_text[name]
        else Column.of_numbers(name, np.concatenate(own)[:MOST_ROWS])
        for name, own in parts.items()
    )
    return [column for column in columns if column]


def _holds_text(block: "Block", name: str) -> bool:
    try:
        return bool(block[:_TRIED_ROWS].numbers_or_faults(name)[1])
    except InputError:
        return True


def _numbers(block: "Block", name: str) -> NDArray[np.float64]:
    """A text further down, as in ids that begin as 1, 2 and go on as 12a, becomes a number of its own."""
    values, faults = block.numbers_or_faults(name)
    values = values.astype(np.float64).reshape(len(block))
    if faults:
        texts = block.strings(name)
        values[list(faults)] = [-int.from_bytes(texts[row].encode()) % 2**52 for row in faults]
    return values


def _is_whole(values: NDArray[Any]) -> bool:
    return bool((values == np.floor(values)).all())
