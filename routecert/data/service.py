"""Live cases from a block of columns, read as the task says that training read them."""

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from routecert.data.answers import read_call, read_truth, signature_in
from routecert.data.blocks import Block
from routecert.data.columns import SourceValues, read_names, read_source
from routecert.data.live import UNSTATED, Learn, LiveCases, Patterns, Reading, Rows
from routecert.data.raw.values import Cells, raw_values
from routecert.errors import InputError
from routecert.readers.header import Header
from routecert.readers.names import whole_if_so
from routecert.readers.rows import RowBlock
from routecert.task import Call, Source, Task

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
        channels = [name for source in task.sources for name in source.column_names]
        self._claimed = {*channels, *map(_array_of, channels), *reading.named}
        self._as_read = [source.as_read for source in task.sources]
        self.sources = {source.name: found for source in self._as_read if (found := self._columns_of(source))}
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
        cells: dict[str, SourceValues | Cells] = {}
        for index, source in enumerate(self._as_read):
            if source.name not in self.sources:
                continue
            cells[source.name] = own = self._read(block, source)
            has = own.present.copy()
            if isinstance(own, SourceValues):
                if self.reading.pending:  # a blank may be a result that is still to come
                    has &= (bought >> index & 1 == 1) | ~np.isnan(own.values).reshape(len(block), -1).any(
                        axis=1
                    )
                has[list(own.faults)] = True  # or else a bad cell would be routed around
            at_hand |= has * np.int64(1 << index)
            if not self.reading.pending:
                unavailable |= ~has * np.int64(1 << index)

        def read(source: Source, rows: Rows) -> tuple[NDArray[np.float32], Mapping[int, str]]:
            learn = self.reading.learnt.get(source.name)
            if isinstance(own := cells[source.name], Cells):
                values, bad = read_raw(source, own.take(rows), learn)
                return values, {
                    int(rows[place]): f"{block.where(rows[place])}: {bad[place]}." for place in bad
                }
            values = own.values[rows].reshape(len(rows), *source.as_read.format.shape)
            unread = own.faults.keys() & rows.tolist() if own.faults else ()
            return learn(values, None) if learn else values, {row: own.faults[row] for row in unread}

        def said(index: int) -> Sequence[str]:
            return block.strings(self._call(self.task.sources[index]).answer)

        ids = (
            list(map(whole_if_so, block.strings(self.reading.id_column))) if self.reading.id_column else None
        )
        named = self.reading.unit_column, self.reading.label_column
        units, labels = (read_names(block, column) if column else None for column in named)
        truth = self._truth(block) if self.reading.judged else None
        return LiveCases(
            ids or numbered, at_hand, unavailable, start, read, faults, units, labels, truth, said
        )

    def _truth(self, block: Block) -> NDArray[np.floating] | None:
        if self.task.truth is None or len(self.sources) < len(self._as_read):
            return None
        calls = {own.name: self._call(own) if own.format.call else None for own in self._as_read}
        block.header.require(call.correct for call in calls.values() if call and call.correct)
        return read_truth(block, self.task.truth, calls, self.reading.label_column)

    def _call(self, source: Source) -> Call:
        """In the header's spelling."""
        call, found = source.format.call, self.sources[source.name]
        assert call is not None
        return replace(call, answer=found[call.answer], confidence=found.get(call.confidence or ""))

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
        wanted = dict.fromkeys(name if self._find(name) else _array_of(name) for name in source.column_names)
        found = {name: column for name in wanted if (column := self._find(name))}
        if (
            not found
            and source.format.kind != "vector"
            and not source.format.raw
            and (whole := self._find(source.name))
        ):
            return {source.name: whole}
        if found and (lacking := [name for name in wanted if name not in found]):
            raise InputError(
                f"{self.header.path} has some columns of the source {source.name!r}, and lacks "
                f"{', '.join(map(repr, lacking[:9]))}. Give all of them, or none while it is not yet bought."
            )
        if found and (call := source.format.call):
            optional = filter(None, (call.price, call.correct, call.signature_column))
            found |= {name: column for name in optional if (column := self._find(name))}
        return found

    def _read(self, block: Block, source: Source) -> SourceValues | Cells:
        """A raw source is decoded only for the cases that buy it."""
        form, found = source.format, self.sources[source.name]
        if form.raw:
            return Cells.of(block, form.raw.kind, list(found.values()), self.reading.folder)
        if form.call:
            if form.call.signature:
                signature_in(block, form.call, source.name)
            usual = source.cost if form.call.price else 0
            return read_call(block, self._call(source), usual, form.call.price in found)
        if len(form.shape) > 1 and isinstance(block, RowBlock) and block.is_null(found.values()):
            return SourceValues(
                np.full((len(block), *form.shape), np.nan, np.float32), (), np.zeros(len(block), np.bool_), {}
            )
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


def read_raw(
    source: Source, cells: Cells, learn: Learn | None
) -> tuple[NDArray[np.float32], Mapping[int, str]]:
    """The values of cases that have the source, and by place why some cannot be read."""
    read = raw_values(source.as_read.format, cells)
    if learn is None:
        return read.values, read.faults
    values = np.zeros((len(read.values), *source.format.shape), np.float32)
    if len(rows := np.flatnonzero(read.present)):
        values[rows] = learn(read.values[rows], cells.take(rows))
    return values, read.faults


def _array_of(channel: str) -> str:
    """The array `blood` holds the channel `blood[0]`."""
    return _ONE_OF_SEVERAL.sub("", channel)
