"""Live cases from a block of columns, read as the task says that training read them."""

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from routecert.data.blocks import Block
from routecert.data.columns import SourceValues, read_names, read_source
from routecert.data.live import UNSTATED, LiveCases, Patterns, Reading, Rows
from routecert.errors import InputError
from routecert.readers.header import Header
from routecert.readers.names import whole_if_so
from routecert.task import Source, Task

_ONE_OF_SEVERAL = re.compile(r"\[\d+\]$")


class ServiceReader:
    """Finds the task's sources in a header once, and then reads each block under that header.

    Attributes:
        sources: For each source that the header holds, its columns there, under their names in training.
        pattern_columns: The header's spelling of each of `start`, `unavailable` and `bought` that it holds.
        columns: All the columns that are read.
    """

    def __init__(self, header: Header, task: Task, reading: Reading) -> None:
        self.header, self.task, self.reading = header, task, reading
        header.require(reading.named)
        channels = [name for source in task.sources for name in source.channel_names]
        self._claimed = {*channels, *map(_array_of, channels), *reading.named}
        self.sources = {source.name: found for source in task.sources if (found := self._columns_of(source))}
        inputs = [column for found in self.sources.values() for column in found.values()]
        self._claimed.update(inputs)
        optional = ["start", "unavailable", "bought"] if reading.pending else ["start", "unavailable"]
        unclaimed = [name for name in optional if name not in self._claimed]
        self.pattern_columns = {name: column for name in unclaimed if (column := self._find(name))}
        self.columns = [*inputs, *map(header.spelling_of, reading.named), *self.pattern_columns.values()]

    def cases_in(self, block: Block, numbered: Sequence[str]) -> LiveCases:
        """`numbered` names the cases, unless a column does."""
        faults: dict[int, str] = {}
        start = self._patterns(block, "start", UNSTATED, faults)
        unavailable = self._patterns(block, "unavailable", 0, faults)
        bought, at_hand = self._patterns(block, "bought", 0, faults), np.zeros(len(block), np.int64)
        cells: dict[str, SourceValues] = {}
        for index, source in enumerate(self.task.sources):
            if source.name not in self.sources:
                continue
            cells[source.name] = own = self._read(block, source)
            has = own.present.copy()
            if self.reading.pending:  # a blank may be a result that is still to come
                has &= (bought >> index & 1 == 1) | ~np.isnan(own.values).reshape(len(block), -1).any(axis=1)
            has[list(own.faults)] = True  # or else a bad cell would be routed around
            at_hand |= has * np.int64(1 << index)
            if not self.reading.pending:
                unavailable |= ~has * np.int64(1 << index)

        def read(source: Source, rows: Rows) -> tuple[NDArray[np.float32], Mapping[int, str]]:
            own = cells[source.name]
            bad = own.faults.keys() & rows.tolist() if own.faults else ()
            values = own.values[rows].reshape(len(rows), *source.format.shape)
            return values, {row: own.faults[row] for row in bad}

        ids = (
            list(map(whole_if_so, block.strings(self.reading.id_column))) if self.reading.id_column else None
        )
        named = self.reading.unit_column, self.reading.label_column
        units, labels = (read_names(block, column) if column else None for column in named)
        return LiveCases(ids or numbered, at_hand, unavailable, start, read, faults, units, labels)

    def _find(self, name: str) -> str | None:
        """A column in any letter case. If `t` and `T` were two columns in training, each is only itself."""
        matches = [own for own in self.header.matches(name) if own == name or own not in self._claimed]
        if len(matches) > 1:
            raise InputError(
                f"{self.header.path} has the columns {matches}, and each could be {name!r}. Keep one."
            )
        return matches[0] if matches else None

    def _columns_of(self, source: Source) -> dict[str, str]:
        """Empty if the source is not yet bought."""
        wanted = dict.fromkeys(name if self._find(name) else _array_of(name) for name in source.channel_names)
        found = {name: column for name in wanted if (column := self._find(name))}
        if not found and source.format.kind != "vector" and (whole := self._find(source.name)):
            return {source.name: whole}
        if found and (lacking := [name for name in wanted if name not in found]):
            raise InputError(
                f"{self.header.path} has some columns of the source {source.name!r}, and lacks "
                f"{', '.join(map(repr, lacking[:9]))}. Give all of them, or none while it is not yet bought."
            )
        return found

    def _read(self, block: Block, source: Source) -> SourceValues:
        form, found = source.format, self.sources[source.name]
        coders = {found[name]: partial(form.code_of, name) for name in form.categories if name in found}
        columns, offsets = list(found.values()), {found[name]: own for name, own in form.offsets.items()}
        read = read_source(block, source.name, columns, coders, form.gaps is not None, offsets)
        shape = read.values.shape[1:]
        if shape not in (form.shape, (math.prod(form.shape),)):
            raise InputError(
                f"{self.header.path} gives the source {source.name!r} the shape {shape} per case, in "
                f"{', '.join(columns[:9])}. Give {form.shape} in all."
            )
        return read

    def _patterns(self, block: Block, name: str, default: int, faults: dict[int, str]) -> Patterns:
        """An optional column of patterns. A `start` of dates, say, is a column about something else."""
        if name not in self.pattern_columns:
            return np.full(len(block), default)
        texts = block.strings(self.pattern_columns[name])
        patterns, errors = {"": 0}, {}
        for text in set(texts) - {""}:
            try:
                patterns[text] = self.task.parse_pattern(text)
            except InputError as error:
                errors[text] = str(error)
        if (
            name != "unavailable"
            and errors
            and len(patterns) == 1
            and not any(map(self._is_misspelt, errors))
        ):
            return np.full(len(block), default)
        for row, text in enumerate(texts):
            if text in errors:
                faults[row] = f"{block.where(row)}, column {name}: {errors[text]}"
        return np.array([patterns.get(text, 0) for text in texts], dtype=np.int64)

    def _is_misspelt(self, text: str) -> bool:
        """Whether a text that is no pattern seems meant for one."""
        names = [name.casefold() for name in self.task.names]
        words = re.findall(r"[^\W\d]\w+", text.casefold())
        return any(name in words for name in names) or any(
            difflib.get_close_matches(word, names, 1) for word in words
        )


def _array_of(channel: str) -> str:
    """The array `blood` holds the channel `blood[0]`."""
    return _ONE_OF_SEVERAL.sub("", channel)
