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

from routecert.data.answers import format_of, price_in, read_call, read_truth, signature_in
from routecert.data.blocks import Block
from routecert.data.columns import SourceValues, offsets_for, read_names, read_source
from routecert.data.digests import name_digest, row_digests
from routecert.data.gaps import normalized
from routecert.data.layout import Layout
from routecert.data.raw.values import Cells, raw_values, settled
from routecert.data.records import record_blocks
from routecert.errors import InputError
from routecert.readers.cells import Table
from routecert.readers.names import canonical
from routecert.task import MAX_CLASSES, Call, Raw, SourceFormat, kind_of
from routecert.truth import NO_TOLERANCE, is_number

MAX_CATEGORIES = 1000
_NO_NUMBER_REMEDY = (
    "Give a finite number. If the column holds categories, list it in data.categorical. If it holds texts or "
    "paths, give its source the `kind` text, audio or image."
)
_FOOTER = re.compile(r"```.*|((grand|sub) ?)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)


@dataclass(frozen=True)
class TrainingCases:
    """A block of cases.

    Attributes:
        values: (n, width) the sources side by side. An absent source holds 0, and -1 for a category.
        fields: (n,) each: `present`, `digest`, `label`, any of `unit`, `time`, `case_id` and `fold`, and
            `attribute0` onwards. A label is its position in `TrainingReader.labels`, or -1. Open answers and
            models have a `truth`, as `read_truth` gives it.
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
            remedy = "Check that it is not a measurement or an id, or merge its rare values."
            if self.what == "categories":
                remedy += " For free text, give its source `kind: text`."
            elif all(map(is_number, self.of_text)):
                remedy = NO_TOLERANCE
            raise InputError(
                f"{block.where(int(np.argmax(codes >= self.limit)))}: {self.column} has more than the limit "
                f"of {self.limit:,} {self.what}. {remedy}"
            )


class TrainingReader:
    """Reads one data set. What it has settled is complete once the last block has been read.

    Attributes:
        layout: The one that was given, and after the first block in the header's spelling.
        notes: What was done to how many cases.
        labels_are_text: The label's column has the type of text.
        truth: The layout's, with what the first block settles.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, self.notes = layout, list[str]()
        self.labels_are_text, self.truth = False, layout.truth
        self._labels = _Codes(layout.fields.get("label", ""), MAX_CLASSES, "classes")
        self._unreadable: dict[str, list[str]] = {}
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
        n_cases = 0
        for block in blocks:
            if is_first := not self._formats:
                self.layout = self.layout.spelt_as_in(block.header)
                self.labels_are_text = bool(self._labels.column) and block.is_typed_text(self._labels.column)
                self._categories = {
                    column: _Codes(column, MAX_CATEGORIES, "categories") for column in self.layout.categorical
                }
            sources = [self._source(block, name, columns) for name, columns in self.layout.sources.items()]
            if is_first:
                self._settle_truth(block, sources)
            yield self._cases(block, sources, {})
            n_cases += len(block)
        for name, faults in self._unreadable.items():
            if len(faults) > n_cases / 2:
                raise InputError(f"Most files of {name!r} cannot be read. {faults[0]} Check data.media_dir.")
            self.notes.append(
                f"{len(faults):,} files of {name!r} cannot be read, and count as missing. {faults[0]}"
            )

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
        form = self._formats.get(name) or self.layout.declared.get(name)
        if form is None and name in self.layout.transformed and self._holds_text(block, columns):
            form = SourceFormat(raw=Raw("text", ()))
        if form and form.call:
            return self._call(block, name, form.call)
        if form and form.raw:
            return self._raw(block, name, replace(form, raw=replace(form.raw, columns=tuple(columns))))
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

    def _holds_text(self, block: Block, columns: Sequence[str]) -> bool:
        return all(
            column not in self._categories
            and (block.is_typed_text(column) or block.numbers_or_faults(column)[1])
            for column in columns
        )

    def _call(self, block: Block, name: str, call: Call) -> SourceValues:
        self._formats[name] = format_of(replace(call, signature=signature_in(block, call, name)))
        read = read_call(block, call, None if call.price else 0)
        if read.faults:
            raise InputError(f"{read.faults[min(read.faults)]} Correct it.")
        return read

    def _raw(self, block: Block, name: str, form: SourceFormat) -> SourceValues:
        assert form.raw is not None
        if form.raw.kind != "text" and len(form.raw.columns) > 1:
            raise InputError(
                f"Source {name!r} has several columns of {form.raw.kind}. Give each its own source."
            )
        cells = Cells.of(block, form.raw.kind, form.raw.columns, Path(self.layout.folder))
        if name not in self._formats:
            self._formats[name] = settled(form, cells)
        read = raw_values(self._formats[name], cells, refusing=True)
        for row, fault in read.faults.items():
            self._unreadable.setdefault(name, []).append(f"{block.where(row)}: {fault}.")
        return read

    def _settle_truth(self, block: Block, sources: Sequence[SourceValues]) -> None:
        """Which model is the dearest, and whether a rule for models' answers gets numbers or texts."""
        if (truth := self.truth) is None or not any(form.call for form in self._formats.values()):
            return
        pairs = zip(self._formats.items(), sources, strict=True)
        prices = {
            name: price_in(read.values).mean() if form.call.price else form.call.ceiling or 0
            for (name, form), read in pairs
            if form.call
        }
        if truth.kind == "agreement":
            truth = replace(truth, model=max(reversed(prices), key=prices.__getitem__))
        if truth.rule:
            judge = self._formats[truth.model].call if truth.model else None
            labels = block.strings(judge.answer if judge else self._labels.column)
            truth = replace(truth, is_numeric=all(map(is_number, filter(None, labels))))
        self.truth = truth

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
        if self.truth:
            calls = {name: form.call for name, form in self._formats.items()}
            fields["truth"] = read_truth(block, self.truth, calls, self.layout.fields.get("label"))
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
        if self.truth and self.truth.is_numeric:
            return np.zeros(len(texts), np.int64)
        codes = np.array([self._labels(text) if text else -1 for text in texts], dtype=np.int64)
        if not self.truth:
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
