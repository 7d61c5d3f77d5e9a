"""Copies a user's table or arrays into the cache, a block at a time."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from routecert.data.gaps import is_present, normalized
from routecert.datamodules.case_set import BLOCK_BYTES, row_digests
from routecert.datamodules.io.caching import CacheWriter, check_size
from routecert.datamodules.own.layout import Layout
from routecert.datamodules.own.records import RecordBlock, Recordings, record_blocks
from routecert.datamodules.roles.masking import as_patterns
from routecert.errors import InputError
from routecert.readers.arrays import ArrayBlock, holds_arrays, load_array, open_arrays
from routecert.readers.containers import container_of
from routecert.readers.names import canonical, plain
from routecert.readers.tables import Dialect, Table, iter_table
from routecert.task import MAX_CLASSES

MAX_CATEGORIES = 1000
_CELLS_PER_BLOCK = 250_000
_FOOTER = re.compile(r"```.*|((grand|sub) ?)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)
Block = Table | ArrayBlock | RecordBlock


def write_own_file(path: Path, layout: Layout, dialect: Dialect, writer: CacheWriter) -> None:
    if not holds_arrays(path):
        required = [column for column in layout.columns if "*" not in column]
        header = next(iter_table(path, required, 1, dialect)).columns
        n_rows, layout = _count_rows(path), layout.spelt_as_in(path, header)
        check_size(n_rows)
        tables = iter_table(path, required, max(1, _CELLS_PER_BLOCK // len(header)), dialect)
        return _Copier(layout, writer).copy(tables, n_rows)
    with open_arrays(path) as stored:
        layout = layout.spelt_as_in(path, list(stored))
        arrays = {name: load_array(path, stored, name) for name in layout.columns}
        label = layout.fields["label"]
        n_rows = len(arrays[label])
        for name, array in arrays.items():
            if len(array) != n_rows:
                raise InputError(
                    f"{name!r} of {path} has {len(array):,} cases, and {label!r} has {n_rows:,}. "
                    "Give every array one entry per case on its first axis."
                )
        width = sum(int(np.prod(array.shape[1:])) for array in arrays.values())
        check_size(n_rows, width)
        size = max(1, min(BLOCK_BYTES // (4 * width), _CELLS_PER_BLOCK // len(arrays)))
        spans = (range(start, min(start + size, n_rows)) for start in range(0, n_rows, size))
        return _Copier(layout, writer).copy((ArrayBlock(path, arrays, span) for span in spans), n_rows)


def write_records(
    records: Mapping[str, Path], rows: Table, form: Recordings, layout: Layout, writer: CacheWriter
) -> None:
    notes: list[str] = []
    check_size(len(records), len(form.leads) * form.n_samples)
    _Copier(layout, writer).copy(
        record_blocks(records, rows, layout.fields["case_id"], form, notes), len(records)
    )
    writer.facts["notes"] = notes


def _count_rows(path: Path) -> int:
    """Quickly, and for text only roughly, so that a file beyond the limit is not parsed first."""
    if (container := container_of(path)) == "parquet":
        from pyarrow.dataset import dataset

        return int(dataset(path).count_rows())
    if container:
        return 0
    with path.open("rb") as file:
        return max(sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")) - 1, 0)


class _Copier:
    def __init__(self, layout: Layout, writer: CacheWriter) -> None:
        self.layout, self.writer = layout, writer
        self.codes: dict[str, dict[str, int]] = {column: {} for column in layout.categorical}
        self.labels: dict[str, int] = {}
        self.formats: dict[str, dict[str, Any]] = {}

    def copy(self, blocks: Iterable[Block], n_rows: int) -> None:
        with tqdm(desc="Caching", total=n_rows or None, unit="case", delay=1) as progress:
            for block in blocks:
                self._append(block)
                progress.update(len(block))
        for name, columns in self.layout.sources.items():
            self.formats[name]["categories"] = {c: list(self.codes[c]) for c in columns if c in self.codes}
        self.writer.facts.update(
            formats=list(self.formats.values()), labels=list(self.labels), attributes=self.layout.attributes
        )

    def _append(self, block: Block) -> None:
        sources = [self._source(block, name, columns) for name, columns in self.layout.sources.items()]
        values = np.concatenate([values for values, _ in sources], axis=1)
        fields: dict[str, Any] = {
            "present": as_patterns(np.stack([present for _, present in sources], axis=1))
        }
        for field, column in self.layout.fields.items():
            texts = _texts(block, column)
            if field == "label":
                if isinstance(block, Table) and "" in texts:
                    _refuse_footer(block, texts)
                fields[field] = _encode(block, column, texts, self.labels, MAX_CLASSES, "classes")
            elif "" in texts:
                raise InputError(
                    f"{block.where(texts.index(''))}: {column} is empty. Give each case its {field}."
                )
            else:
                fields[field] = texts
        for index, column in enumerate(self.layout.attributes):
            fields[f"attribute{index}"] = [text or "unknown" for text in _texts(block, column)]
        self.writer.append(values, digest=self._digests(values), **fields)

    def _digests(self, values: NDArray[np.float32]) -> NDArray[np.int64]:
        """Categories count by their names, as their codes follow the order of the rows."""
        if not self.codes:
            return row_digests(values)
        numbers, names, start = values.copy(), [], 0
        for form in self.formats.values():
            for position, column in enumerate(form["channels"], start):
                if column in self.codes:
                    hashes = np.array([*map(_name_hash, self.codes[column]), 0], dtype=np.int64)
                    names.append(hashes[np.nan_to_num(values[:, position], nan=-1).astype(np.int64)])
                    numbers[:, position] = 0
            start += int(np.prod(form["shape"]))
        return row_digests(numbers, np.stack(names, axis=1))

    def _source(
        self, block: Block, name: str, columns: Sequence[str]
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """A source's values (n, width), and where it is present."""
        parts = [self._column(block, column) for column in columns]
        if len({part.shape[2:] for part in parts}) > 1:
            raise InputError(
                f"Source {name!r} joins arrays that differ beyond their channels: {', '.join(columns)}. "
                "Give each its own source."
            )
        values = np.concatenate(parts, axis=1)
        allows_gaps = values.ndim == 2 and self.layout.blank_cells == "gap"
        if name not in self.formats:
            channels = [
                column if part.shape[1] == 1 else f"{column}[{index}]"
                for column, part in zip(columns, parts, strict=True)
                for index in range(part.shape[1])
            ]
            self.formats[name] = {"shape": values.shape[1:], "channels": channels, "allows_gaps": allows_gaps}
        values = values.reshape(len(block), -1)
        present = is_present(values, allows_gaps)
        values = np.where(present[:, None], normalized(values), np.float32(0))
        if not present.all():
            offsets = np.cumsum([0, *(part.shape[1] for part in parts)])
            for column, offset in zip(columns, offsets, strict=False):
                if column in self.codes:
                    values[~present, offset] = -1
        return values, present

    def _column(self, block: Block, column: str) -> NDArray[np.float32]:
        if column in self.codes:
            texts = _texts(block, column)
            codes = _encode(block, column, texts, self.codes[column], MAX_CATEGORIES, "categories")
            return np.where(codes < 0, np.nan, codes).astype(np.float32)[:, None]
        try:
            numbers = block.numbers(column, allow_missing=True)
        except InputError as error:
            hint = " If the column holds categories, list it in data.categorical."
            raise InputError(f"{error}{hint if 'not a number' in str(error) else ''}") from None
        with np.errstate(over="ignore"):
            values = numbers.astype(np.float32)
        if numbers.dtype.itemsize > 4 and (overflow := np.isinf(values) & np.isfinite(numbers)).any():
            row = int(np.argwhere(overflow)[0, 0])
            raise InputError(f"{block.where(row)}: {column} is beyond the range of float32. Rescale it.")
        return values[:, None] if values.ndim == 1 else values


def _name_hash(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(plain(name).encode(), digest_size=7).digest())


def _refuse_footer(table: Table, labels: Sequence[str]) -> None:
    """A spreadsheet's row of totals would pass for a case with no label."""
    for row, first in enumerate(table.strings(table.columns[0])):
        if not labels[row] and _FOOTER.fullmatch(first):
            raise InputError(f"{table.where(row)} starts with {first!r}, and is no case. Remove it.")


def _texts(block: Block, column: str) -> list[str]:
    texts = block.strings(column)
    spelling = {text: canonical(text) for text in set(texts)}
    return [spelling[text] for text in texts]


def _encode(
    block: Block, column: str, texts: list[str], codes: dict[str, int], limit: int, what: str
) -> NDArray[np.int64]:
    """Number the texts in the order in which the file first holds them, with -1 for an empty one."""
    encoded = np.array([codes.setdefault(text, len(codes)) if text else -1 for text in texts], dtype=np.int64)
    if len(codes) > limit:
        raise InputError(
            f"{block.where(int(np.argmax(encoded >= limit)))}: {column} has more than the limit of "
            f"{limit:,} {what}. Check that it is not a measurement or an id, or merge its rare values."
        )
    return encoded
