"""Training cases from blocks of columns. Reading them settles each source's format, which service applies."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.data.blocks import Block
from routecert.data.columns import SourceValues, offsets_for, read_names, read_source
from routecert.data.digests import name_digest, row_digests
from routecert.data.gaps import normalized
from routecert.data.layout import Layout
from routecert.data.records import record_blocks
from routecert.errors import InputError
from routecert.readers.cells import Table
from routecert.readers.names import canonical
from routecert.task import MAX_CLASSES, SourceFormat, kind_of

MAX_CATEGORIES = 1000
_NO_NUMBER_REMEDY = "Give a finite number. If the column holds categories, list it in data.categorical."
_FOOTER = re.compile(r"```.*|((grand|sub) ?)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


@dataclass(frozen=True)
class TrainingCases:
    """A block of cases.

    Attributes:
        values: (n, width) the sources side by side. An absent source holds 0, and -1 for a category.
        fields: (n,) each: `present`, `digest`, `label`, any of `unit`, `time`, `case_id` and `fold`, and
            `attribute0` onwards. A label is its position in `TrainingReader.labels`, or -1.
    """

    values: NDArray[np.float32]
    fields: Mapping[str, Any]


class _Codes:
    """Numbers a column's texts in the order in which the file first holds them."""

    def __init__(self, column: str, limit: int, what: str) -> None:
        self.column, self.limit, self.what = column, limit, what
        self.of_text: dict[str, int] = {}

    def __call__(self, text: str) -> int:
        return self.of_text.setdefault(text, len(self.of_text))

    def check_limit(self, block: Block, codes: NDArray[Any]) -> None:
        if len(self.of_text) > self.limit:
            raise InputError(
                f"{block.where(int(np.argmax(codes >= self.limit)))}: {self.column} has more than the limit "
                f"of {self.limit:,} {self.what}. Check that it is not a measurement or an id, or merge its "
                "rare values."
            )


class TrainingReader:
    """Reads one data set. What it has settled is complete once the last block has been read.

    Attributes:
        layout: The one that was given, and after the first block in the header's spelling.
        notes: What was done to how many cases.
        labels_are_text: The label's column has the type of text.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, self.notes = layout, list[str]()
        self.labels_are_text = False
        self._labels = _Codes(layout.fields["label"], MAX_CLASSES, "classes")
        self._categories: dict[str, _Codes] = {}
        self._formats: dict[str, SourceFormat] = {}
        self._category_positions: dict[str, int] = {}  # among the values of all sources

    @property
    def labels(self) -> list[str]:
        return list(self._labels.of_text)

    @property
    def formats(self) -> list[SourceFormat]:
        """Each source's, with every category that the data holds."""
        seen = {column: tuple(codes.of_text) for column, codes in self._categories.items()}
        return [
            replace(form, categories={column: seen[column] for column in form.channels if column in seen})
            for form in self._formats.values()
        ]

    def read_columns(self, blocks: Iterable[Block]) -> Iterator[TrainingCases]:
        """A bad cell stops the reading."""
        for block in blocks:
            if not self._formats:
                self.layout = self.layout.spelt_as_in(block.header)
                self.labels_are_text = block.is_typed_text(self.layout.fields["label"])
                self._categories = {
                    column: _Codes(column, MAX_CATEGORIES, "categories") for column in self.layout.categorical
                }
            sources = [self._source(block, name, columns) for name, columns in self.layout.sources.items()]
            yield self._cases(block, sources, {})

    def read_records(
        self, paths: Mapping[str, Path], table: Table, forms: Sequence[SourceFormat]
    ) -> Iterator[TrainingCases]:
        """A source is absent from a record in which one of its leads cannot be read."""
        self._formats = dict(zip(self.layout.sources, forms, strict=True))
        faults, done = dict[str, str](), Counter[str]()
        for block in record_blocks(paths, table, forms):
            assert block.table is not None
            sources = [block.read(form, range(len(block))) for form in forms]
            yield self._cases(block.table, sources, {"case_id": block.names})
            for row, name in enumerate(block.names):
                if own := [source.faults[row] for source in sources if row in source.faults]:
                    faults[name] = own[0]
            done.update(block.notes)
        self.notes += [f"{count:,} records were {note}." for note, count in done.items()]
        if faults:
            first = next(iter(faults.values()))
            if len(faults) == len(paths):
                raise InputError(f"No record can be read in full. {first}")
            self.notes.append(
                f"{len(faults):,} records have leads that cannot be read, and count as missing. {first}"
            )

    def _source(self, block: Block, name: str, columns: Sequence[str]) -> SourceValues:
        allows_gaps = self.layout.blank_cells == "gap"
        offsets = self._formats[name].offsets if name in self._formats else {}
        read = read_source(block, name, columns, self._categories, allows_gaps, offsets)
        if name not in self._formats and self.layout.recentre:
            offsets = offsets_for(block, read, set(columns) - set(self._categories))
            read = (
                read_source(block, name, columns, self._categories, allows_gaps, offsets) if offsets else read
            )
        if read.faults:
            fault = read.faults[min(read.faults)]
            raise InputError(f"{fault} {_NO_NUMBER_REMEDY if 'not a number' in fault else 'Rescale it.'}")
        categorical = {
            column: place for place, column in enumerate(read.channels) if column in self._categories
        }
        for column, place in categorical.items():
            self._categories[column].check_limit(block, read.values[:, place])
        if name not in self._formats:
            start = sum(math.prod(form.shape) for form in self._formats.values())
            shape = read.values.shape[1:]
            self._category_positions |= {column: start + place for column, place in categorical.items()}
            gaps = () if allows_gaps and len(shape) == 1 else None
            self._formats[name] = SourceFormat(
                kind_of(shape), shape, tuple(read.channels), gaps=gaps, offsets=offsets
            )
        return read

    def _cases(
        self, block: Block, sources: Sequence[SourceValues], given: Mapping[str, Sequence[str]]
    ) -> TrainingCases:
        """The fields that are not `given` come from the block's columns."""
        parts = [source.values.reshape(len(block), -1) for source in sources]
        present = np.stack([source.present for source in sources], axis=1)
        values = normalized(np.concatenate(parts, axis=1))
        if not present.all():
            when_absent = np.zeros(values.shape[1], np.float32)
            when_absent[list(self._category_positions.values())] = -1
            values = np.where(present.repeat([part.shape[1] for part in parts], axis=1), values, when_absent)
        fields = {"present": present @ (1 << np.arange(len(sources))), "digest": self._digests(values)}
        return TrainingCases(values, fields | self._named_fields(block, given))

    def _named_fields(self, block: Block, given: Mapping[str, Sequence[str]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for field, column in self.layout.fields.items():
            texts = [*map(canonical, given[field])] if field in given else read_names(block, column)
            if field == "label":
                fields[field] = self._label_codes(block, texts)
            elif "" in texts:
                raise InputError(
                    f"{block.where(texts.index(''))}: {column} is empty. Give each case its {field}."
                )
            else:
                fields[field] = texts
        for index, column in enumerate(self.layout.attributes):
            fields[f"attribute{index}"] = [text or "unknown" for text in read_names(block, column)]
        return fields

    def _label_codes(self, block: Block, texts: Sequence[str]) -> NDArray[np.int64]:
        if isinstance(block, Table) and "" in texts:
            _refuse_totals(block, texts)
        codes = np.array([self._labels(text) if text else -1 for text in texts], dtype=np.int64)
        self._labels.check_limit(block, codes)
        return codes

    def _digests(self, values: NDArray[np.float32]) -> NDArray[np.int64]:
        """Categories count by their names, as their codes follow the order of the rows."""
        if not self._category_positions:
            return row_digests(values)
        numbers, names = values.copy(), []
        for column, position in self._category_positions.items():
            # The last entry serves a gap and an absent source.
            of_code = np.array([*map(name_digest, self._categories[column].of_text), 0], dtype=np.int64)
            names.append(of_code[np.nan_to_num(values[:, position], nan=-1).astype(np.int64)])
            numbers[:, position] = 0
        return row_digests(numbers, np.stack(names, axis=1))


def _refuse_totals(table: Table, labels: Sequence[str]) -> None:
    """A spreadsheet's row of totals would pass for a case with no label."""
    for row, first in enumerate(table.strings(table.columns[0])):
        if not labels[row] and _FOOTER.fullmatch(first):
            raise InputError(f"{table.where(row)} starts with {first!r}, and is no case. Remove it.")
