"""Your own table or arrays, described in a few lines of YAML."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.case_set import NO_LABEL, CaseSet, numbers_then_words, side_by_side
from routecert.datamodules.io.caching import cached
from routecert.datamodules.io.locating import find, given_folder, not_found
from routecert.datamodules.own.layout import Layout
from routecert.datamodules.own.reader import write_own_file
from routecert.datamodules.roles.splitting import fold_named
from routecert.datamodules.source_entries import check_entries, names_in
from routecert.datamodules.unit_data import Sampling, UnitDataModule
from routecert.errors import InputError
from routecert.ranges import check_ranges
from routecert.readers.tables import canonical
from routecert.task import Source, SourceFormat, Task

_REMEDY = "Give --data.data_dir the table or array file, or the folder that holds data.file."
_NOT_A_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "?"})


class OwnData(UnitDataModule):
    """A table (CSV or Parquet) with a row per case, or arrays (HDF5 or NPZ) whose first axis is the case."""

    def __init__(
        self,
        data_dir: str | None = None,
        *,
        file: str | None = None,
        sources: list[dict[str, Any]] | None = None,
        label: str = "label",
        classes: list[Any] | dict[Any, Any] | None = None,
        unit: str | None = None,
        case_id: str | None = None,
        fold: str | None = None,
        categorical: list[str] | None = None,
        attributes: list[str] | None = None,
        identical_rows: Literal["one_unit", "separate"] = "one_unit",
        **kwargs: Any,
    ) -> None:
        """Your own data. For HDF5 and NPZ, a column is an array.

        Args:
            data_dir: The file itself, or a folder or zip archive that holds `file`.
            file: The file's name, or its path from `data_dir`.
            sources: Entries with `name`, `columns` (default: the name; `*` matches any text), `cost`
                (default 1), `requires` and `mandatory`.
            label: The column of the class. An empty cell is an unknown label.
            classes: The label's values in order, or a name for each value. Values with one name merge.
            unit: The column of the patient, subject or site. Without it each row is its own unit.
            case_id: The column that identifies a case. The default is the row's number, from 1.
            fold: A column of train, valid and test, within which the roles are dealt.
            categorical: The sources' columns that hold categories and not numbers.
            attributes: Columns by which reports break down the results.
            identical_rows: Without `unit`, whether rows that agree in every source and the label are one
                unit recorded twice, or separate units that happen to agree.
        """
        super().__init__(data_dir, **kwargs)
        entries = sources or []
        check_entries("sources", entries, ("name", "columns", "cost", "requires", "mandatory"))
        check_ranges("data.", OwnData.__init__, locals())
        self.file, self.classes, self.identical_rows = file, classes, identical_rows
        self._sources = tuple(map(_source, entries))
        self.priced(Task(self._sources, ("classes", "come from the file")))
        fields = {"label": label, "unit": unit, "case_id": case_id, "fold": fold}
        self.layout = Layout(
            {entry["name"]: names_in(entry, "columns") or (entry["name"],) for entry in entries},
            {field: column for field, column in fields.items() if column is not None},
            categorical or [],
            attributes or [],
        )

    def read(self) -> CaseSet:
        path, layout = self._path(), self.layout
        # A dict's order is not part of a cache's key, and the sources' order must be.
        options = [asdict(layout), list(layout.sources)]
        cache = cached(self.cache_dir, "own", [path], options, partial(write_own_file, path, layout))
        fields, formats = cache.fields, cache.facts["formats"]
        case_id = fields.get("case_id")
        if case_id is None:
            case_id = np.arange(1, cache.values.shape[0] + 1).astype(f"U{len(str(cache.values.shape[0]))}")
        classes, label = self._labels(path, cache.facts["labels"], fields["label"], case_id)
        notes = [f"{n:,} cases have no label."] if (n := (label == NO_LABEL).sum()) else []
        self.sampling = Sampling("case", layout.fields.get("unit", "case"), complete_only=False)
        unit = fields.get("unit", case_id)
        if "unit" not in fields:
            rows = np.stack([fields["digest"], fields["present"], label], axis=1)
            _, first, of_row = np.unique(rows, axis=0, return_index=True, return_inverse=True)
            if (n_repeats := len(rows) - len(first)) and self.identical_rows == "one_unit":
                unit = case_id[first[of_row]]
                self.sampling = replace(self.sampling, proviso=", counting identical rows once")
                notes.append(
                    f"{n_repeats:,} rows repeat an earlier row, and share its unit. If they are separate "
                    "cases that happen to agree, set data.identical_rows to separate."
                )
        fold = None
        if "fold" in fields:
            names, of_row = np.unique(fields["fold"], return_inverse=True)
            fold = np.array([fold_named(name, str(path)) for name in names.tolist()])[of_row]
        sources = (replace(s, format=_format(form)) for s, form in zip(self._sources, formats, strict=True))
        return CaseSet(
            Task(tuple(sources), classes),
            cache.values,
            cache.values_hash,
            side_by_side([form["shape"] for form in formats]),
            case_id,
            unit,
            label,
            fields["present"],
            fold=fold,
            attributes={name: fields[f"attribute{i}"] for i, name in enumerate(cache.facts["attributes"])},
            notes=notes,
        )

    def _path(self) -> Path:
        root = given_folder(self.data_dir or (self.file and "."), _REMEDY)
        if root.is_file() and root.suffix.lower() != ".zip":
            return root
        if self.file is None:
            raise not_found(root, "file that data.file names, as that is not set", _REMEDY)
        file = Path(self.file).expanduser()
        if (root / file).is_file():
            return root / file
        # Without data_dir, searching the working folder could pick up a stranger of the same name.
        if self.data_dir is None:
            raise InputError(f"data.data_dir is not set, and there is no {file} here. {_REMEDY}")
        if found := find(root, [glob.escape(self.file)], self.cache_dir, ()):
            return found
        raise not_found(root, self.file, _REMEDY)

    def _labels(
        self, path: Path, values: Sequence[str], codes: NDArray[np.int64], case_id: NDArray[np.str_]
    ) -> tuple[tuple[str, ...], NDArray[np.int64]]:
        """The class names, and each case's class from its position in `values`."""
        # Among numbers NA is a gap. Among words it may be a class.
        words = [value for value in values if numbers_then_words(value)[0]]
        gaps = set(words) if all(word.lower() in _NOT_A_NUMBER for word in words) else set()
        if isinstance(self.classes, Mapping):
            named = {canonical(str(value)): str(name) for value, name in self.classes.items()}
            named = {value: named[value] for value in sorted(named, key=numbers_then_words)}
        else:
            listed = self.classes or sorted(set(values) - gaps, key=numbers_then_words)
            named = {canonical(str(value)): canonical(str(value)) for value in listed}
        spellings: dict[str, str] = {}
        for code, value in enumerate(values):
            if not self.classes and (other := spellings.setdefault(value.casefold(), value)) != value:
                raise InputError(
                    f"{path} has the labels {other!r} and {value!r}. Spell them alike, or list both in "
                    "data.classes."
                )
            if value not in named and value not in gaps:
                raise InputError(
                    f"{path} has {(codes == code).sum():,} cases with the label {value!r}, the first being "
                    f"case {case_id[np.argmax(codes == code)]}. Correct them, or add it to data.classes, "
                    f"which lists {', '.join(map(repr, named))}."
                )
        classes = tuple(dict.fromkeys(named.values()))
        of_code = [classes.index(named[value]) if value in named else NO_LABEL for value in values]
        return classes, np.array([*of_code, NO_LABEL], dtype=np.int64)[codes]


def _source(entry: Mapping[str, Any]) -> Source:
    if not isinstance(mandatory := entry.get("mandatory", False), bool):
        raise InputError(f"Source {entry['name']!r} has `mandatory: {mandatory}`. Write true or false.")
    return Source(entry["name"], float(entry.get("cost", 1)), names_in(entry, "requires"), mandatory)


def _format(stored: Mapping[str, Any]) -> SourceFormat:
    categories = {column: tuple(values) for column, values in stored["categories"].items()}
    kind: Literal["vector", "series"] = "vector" if len(stored["shape"]) == 1 else "series"
    return SourceFormat(kind, tuple(stored["shape"]), tuple(stored["channels"]), categories)
