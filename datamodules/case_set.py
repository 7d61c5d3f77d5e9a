"""A data set before it is split: one row of values per case, and what is known about each."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.data.digests import row_digests
from routecert.data.gaps import BlankCells, is_present
from routecert.datamodules.roles.masking import as_patterns
from routecert.errors import InputError
from routecert.ranges import check_ranges
from routecert.readers.arrays import unmasked
from routecert.readers.names import merge_spellings
from routecert.splits import TRAINING_ROLES, Role
from routecert.store.files import hash_json
from routecert.task import Source, SourceFormat, Task, kind_of

Rows = NDArray[np.int64]
NO_LABEL = -1
BLOCK_BYTES = 16 << 20
IdenticalRows = Literal["one_unit", "separate"]


class Values(Protocol):
    """An array of (cases, columns, ...) in memory or on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Rows, /) -> NDArray[np.float32]: ...


@dataclass(frozen=True, eq=False)
class Content:
    """What is known of a user's rows, to assign their roles whatever their order and to find repeats.

    Attributes:
        digest: (n,) equal for rows whose values are equal.
        has_ids, has_units: Whether the user gave them. Otherwise they are row numbers.
        identical_rows: What the user says that identical rows are.
        option: How the user says so.
    """

    digest: NDArray[np.int64]
    has_ids: bool
    has_units: bool
    identical_rows: IdenticalRows | None
    option: str


@dataclass(frozen=True, eq=False)
class CaseSet:
    """Every case of a data set.

    Attributes:
        task: The sources and classes. A categorical column lists every value that occurs in it.
        values: All sources side by side, so that a batch is one read.
        values_hash: Identifies `values`.
        columns: Each source's positions on axis 1 of `values`. They reshape to the source's format.
        case_id: (n,) each case's own id.
        unit: (n,) the patient, subject or speaker.
        label: (n,) the class, or `NO_LABEL`.
        present: (n,) the pattern of sources that the record holds. None stands for all of them.
        fold: (n,) the publisher's split, where there is one.
        excluded: (n,) cases that get no role. The notes say why.
        extra_targets: (n, X) more to learn from.
        attributes: (n,) each: groups for reports.
        notes: What was left out or repaired, with counts.
        proviso: Ends the population's description, such as ", among those that ...".
        content: Given for a user's rows, whose order must not matter.
        time: (n,) numbers that rise with time, where the roles are to follow it.
        truth: For open answers and for models, as `read_truth` gives it.
        key: (n,) stands for the id in every random draw, and orders the loaders. It is made from `content`.
    """

    task: Task
    values: Values
    values_hash: str
    columns: Sequence[Sequence[int]]
    case_id: NDArray[np.str_]
    unit: NDArray[np.str_]
    label: NDArray[np.int64]
    present: NDArray[np.int64] | None = None
    fold: NDArray[np.str_] | None = None
    excluded: NDArray[np.bool_] | None = None
    extra_targets: NDArray[np.float32] | None = None
    attributes: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)
    notes: Sequence[str] = ()
    proviso: str = ""
    content: Content | None = None
    key: NDArray[np.str_] | None = None
    time: NDArray[np.float64] | None = None
    truth: NDArray[np.float64] | None = None

    @classmethod
    def from_arrays(
        cls,
        sources: Sequence[Source],
        values: Mapping[str, ArrayLike],
        label: ArrayLike,
        unit: ArrayLike | None = None,
        *,
        identical_rows: IdenticalRows | None = None,
        blank_cells: BlankCells = "gap",
    ) -> "CaseSet":
        """Cases from an array per source: (n,), (n, features), (n, channels, time) or more.

        Args:
            sources: Their names, costs and prerequisites. The arrays give their shapes.
            values: By source name.
            label: (n,) each case's class, as a name or a whole number.
            unit: (n,) the patient or subject. Without it, the cases must be independent.
            identical_rows: Without `unit`, whether rows that agree in every source and the label are one
                unit recorded twice, or separate units. Needed where over 2% of the rows are repeats.
            blank_cells: NaN among (n, features) is a `gap` within its source, or makes the source `absent`.
                A source is always absent where it is all NaN, holds infinity, or has more axes and any NaN.
        """
        check_ranges("", cls.from_arrays, {"identical_rows": identical_rows, "blank_cells": blank_cells})
        labels = _names("label", label)
        case_id = np.arange(1, len(labels) + 1).astype(str)
        units = case_id if unit is None else _names("unit", unit)
        if len(units) != len(labels):
            raise InputError(f"There are {len(units)} units and {len(labels)} labels. Give one row per case.")
        for name in set(values) ^ {source.name for source in sources}:
            raise InputError(f"{name!r} is in only one of `sources` and `values`. Give it in both.")
        arrays = [_numbers(source.name, values[source.name], len(labels)) for source in sources]
        shapes = [array.shape[1:] for array in arrays]
        forms = [
            SourceFormat(kind_of(shape), shape, gaps=() if len(shape) == 1 and blank_cells == "gap" else None)
            for shape in shapes
        ]
        described = tuple(replace(source, format=form) for source, form in zip(sources, forms, strict=True))
        task = Task(described, tuple(sorted(set(labels.tolist()), key=numbers_then_words)))
        codes = np.array([task.classes.index(name) for name in labels.tolist()])
        rows = [array.reshape(len(labels), -1) for array in arrays]
        has = np.stack(
            [is_present(row, form.gaps is not None) for row, form in zip(rows, forms, strict=True)], axis=1
        )
        joined = np.concatenate(rows, axis=1)
        is_held = has.repeat([row.shape[1] for row in rows], axis=1)
        not_finite = ~np.isfinite(joined)
        joined[not_finite] = np.where(is_held[not_finite], np.nan, 0)
        digest = hashlib.sha256(joined.tobytes()).hexdigest()
        seen = np.where(is_held, joined, np.float32(0))
        content = Content(row_digests(seen), False, unit is not None, identical_rows, "identical_rows")
        columns = side_by_side(shapes)
        return cls(task, joined, digest, columns, case_id, units, codes, as_patterns(has), content=content)

    def __len__(self) -> int:
        return len(self.case_id)

    @property
    def draw_key(self) -> NDArray[np.str_]:
        """(n,) what a case's random draws depend on."""
        return self.case_id if self.key is None else self.key

    @property
    def bytes_per_case(self) -> int:
        return 4 * int(np.prod(self.values.shape[1:]))

    def blocks(self, rows: Rows) -> Iterator[slice]:
        """Cut `rows` into pieces whose values are small enough to read at once."""
        size = max(1, BLOCK_BYTES // self.bytes_per_case)
        return (slice(start, start + size) for start in range(0, len(rows), size))

    def content_hash(self) -> str:
        """Identifies the values and labels, whatever their path, costs, masks and split."""
        digest = hashlib.sha256(self.values_hash.encode())
        for texts in (self.case_id, self.unit):
            digest.update("\0".join(texts.tolist()).encode())
        for numbers in (self.label, self.present, *map(np.asarray, self.columns)):
            digest.update(b"" if numbers is None else numbers.astype("<i8").tobytes())
        digest.update(b"" if self.truth is None else self.truth.astype("<f8").tobytes())
        formats = [
            (source.name, source.format.shape, dict(source.format.categories)) for source in self.task.sources
        ]
        return hash_json([digest.hexdigest(), formats, self.task.classes])


def with_known_columns(task: Task, cases: CaseSet, roles: Mapping[Role, Rows], fewest_units: int) -> Task:
    """Keep the categories and gaps of the reference role alone, so that held-out cases shape no model.

    A task goes into certificates and bundles, so it names no category that few training units have.
    """
    forms = [source.format for source in task.sources]
    if not any(form.categories or form.gaps is not None for form in forms):
        return task
    positions = {
        name: position
        for form, columns in zip(forms, cases.columns, strict=True)
        for name, position in zip(form.channels, columns, strict=False)
        if name in form.categories
    }
    n_reference, had_blanks = len(roles["reference"]), np.zeros(cases.values.shape[1], dtype=np.bool_)
    rows = np.concatenate([roles.get(role, np.empty(0, np.int64)) for role in TRAINING_ROLES])
    rows = rows if positions else rows[:n_reference]
    codes = np.empty((len(rows), len(positions)), dtype=np.int64)
    for block in cases.blocks(rows):
        values = cases.values[rows[block]]
        had_blanks |= np.isnan(values[: max(n_reference - block.start, 0)]).any(axis=0)
        codes[block] = np.nan_to_num(values[:, list(positions.values())], nan=-1)
    code_of, unit = (
        dict(zip(positions, codes.T, strict=True)),
        np.unique(cases.unit[rows], return_inverse=True)[1],
    )
    sources = []
    for source, form, columns in zip(task.sources, forms, cases.columns, strict=True):
        categories = {
            name: _common(texts, code_of[name], unit, n_reference, fewest_units)
            for name, texts in form.categories.items()
        }
        gaps = None if form.gaps is None else tuple(np.flatnonzero(had_blanks[np.asarray(columns)]).tolist())
        sources.append(replace(source, format=replace(form, categories=categories, gaps=gaps)))
    return replace(task, sources=tuple(sources))


def _common(texts: Sequence[str], codes: Rows, unit: Rows, n_reference: int, fewest: int) -> tuple[str, ...]:
    """The texts that the first `n_reference` cases hold, and that enough units have."""
    names, of_code = np.unique(np.array(texts, dtype=object), return_inverse=True)
    name = np.append(of_code, -1)[codes]
    pairs = np.unique((name * len(unit) + unit)[name >= 0])
    is_common = np.bincount(pairs // len(unit), minlength=len(names)) >= fewest
    return tuple(names[is_common & np.isin(np.arange(len(names)), name[:n_reference])].tolist())


def side_by_side(shapes: Sequence[Sequence[int]]) -> list[range]:
    """The columns of sources that are flattened and joined in order."""
    ends = np.cumsum([np.prod(shape, dtype=np.int64) for shape in shapes]).tolist()
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def numbers_then_words(value: str) -> tuple[bool, float, str]:
    """The key that orders class names."""
    is_number = value.removeprefix("-").replace(".", "", 1).isdecimal()
    return not is_number, float(value) if is_number else 0.0, value


def _names(argument: str, given: ArrayLike) -> NDArray[np.str_]:
    """Spelt as a file's names are, so that the units 7 and 7.0 are one."""
    import pandas

    values = np.asarray(unmasked(given) if np.ma.is_masked(given) else given, dtype=object)
    if values.ndim != 1:
        raise InputError(f"`{argument}` has the shape {values.shape}. Give one value per case.")
    texts = np.where(pandas.isna(values), "", values)
    names = merge_spellings(map(str, texts), f"{argument}s", f"`{argument}`")
    if "" in names:
        raise InputError(f"Case {names.index('') + 1} has no {argument}. Give it one, or leave it out.")
    return np.array(names, dtype=str)


def _numbers(source: str, given: ArrayLike, n_cases: int) -> NDArray[np.float32]:
    try:
        with np.errstate(over="raise"):
            array = np.asarray(unmasked(given), dtype=np.float32)
    except (TypeError, ValueError, FloatingPointError) as error:
        raise InputError(f"Source {source!r} is no float32 array ({error}). Encode or rescale it.") from None
    if array.shape[:1] != (n_cases,):
        raise InputError(
            f"Source {source!r} has the shape {array.shape}, for {n_cases} labels. Give one row per case."
        )
    return array[:, None] if array.ndim == 1 else array
