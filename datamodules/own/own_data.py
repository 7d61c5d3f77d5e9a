"""Your own table or arrays, described in a few lines of YAML."""

import glob
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from routecert.datamodules.case_set import CaseSet, Content, IdenticalRows, kind_of, side_by_side
from routecert.datamodules.io.caching import cached
from routecert.datamodules.io.locating import find, given_folder, not_found
from routecert.datamodules.own.labels import classes_of
from routecert.datamodules.own.layout import Layout
from routecert.datamodules.own.reader import write_own_file
from routecert.datamodules.roles.splitting import fold_named
from routecert.datamodules.source_entries import check_entries, names_in
from routecert.datamodules.unit_data import Sampling, UnitDataModule
from routecert.errors import InputError
from routecert.ranges import check_ranges
from routecert.readers.dialect import Dialect
from routecert.readers.names import merge_spellings
from routecert.splits import FIRST_RULES
from routecert.task import Source, SourceFormat, Task

_REMEDY = "Give --data.data_dir the table or array file, or the folder that holds data.file."
_READER_VERSION = 2  # raise it when the cache's content changes
Merge = Callable[[list[str], str], list[str]]


class OwnData(UnitDataModule):
    """A table (CSV, xlsx or Parquet) with a row per case, or arrays (HDF5, NPZ or MATLAB) of cases."""

    # Unset, it trains as one_unit does or is refused. So the two are one config, and name one run.
    TRAINS_AS: ClassVar[Mapping[str, str]] = {"identical_rows": "one_unit"}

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
        identical_rows: IdenticalRows | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Your own data. In a file of arrays, a column is an array.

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
                unit recorded twice, or separate units that happen to agree. Needed where over 2% of the
                rows are repeats.
            separator: The character between a table's cells, or tab, where the file leaves doubt.
            decimal: Its decimal mark, . or , where the file leaves doubt.
            encoding: Its encoding, unless that is UTF-8, UTF-16, UTF-32 or Windows-1252.
            sheet: The workbook's sheet. The default is the first.
        """
        super().__init__(data_dir, **kwargs)
        entries = sources or []
        check_entries("sources", entries, ("name", "columns", "cost", "requires", "mandatory"))
        check_ranges("data.", OwnData.__init__, locals())
        self.file, self.classes, self.identical_rows = file, classes, identical_rows
        if not isinstance(label, str):
            raise InputError(f"data.label is {label!r}. Name the column that holds the class.")
        self.dialect = Dialect(separator, decimal, encoding, sheet)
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
        options = [asdict(layout), list(layout.sources), asdict(self.dialect), _READER_VERSION]
        files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        options.append([file.parent.relative_to(path).parts for file in files if file != path])
        cache = cached(
            self.cache_dir, "own", files, options, partial(write_own_file, path, layout, self.dialect)
        )
        fields, formats = cache.fields, cache.facts["formats"]
        is_old_run = self.rules == FIRST_RULES

        def merge(names: list[str], what: str) -> list[str]:
            return names if is_old_run else merge_spellings(names, what, path)

        case_id = fields.get("case_id")
        if case_id is None:
            case_id = np.arange(1, cache.values.shape[0] + 1).astype(f"U{len(str(cache.values.shape[0]))}")
        if "unit" in fields:
            unit = np.array(merge(fields["unit"].tolist(), "units"))
        elif "case_id" in fields:
            unit = case_id = np.array(merge(case_id.tolist(), "case ids"))
        else:
            unit = case_id
        labels = classes_of(path, cache.facts["labels"], fields["label"], self.classes, case_id, is_old_run)
        self.sampling = Sampling("case", layout.fields.get("unit", "case"), complete_only=False)
        fold = None
        if "fold" in fields:
            names, of_row = np.unique(fields["fold"], return_inverse=True)
            fold = np.array([fold_named(name, str(path)) for name in names.tolist()])[of_row]
        sources = [
            replace(source, format=_format(form, merge))
            for source, form in zip(self._sources, formats, strict=True)
        ]
        content = Content(
            fields["digest"],
            "case_id" in fields,
            "unit" in fields,
            self.identical_rows,
            "data.identical_rows",
        )
        return CaseSet(
            Task(tuple(sources), labels.classes, labels.spellings),
            cache.values,
            cache.values_hash,
            side_by_side([form["shape"] for form in formats]),
            case_id,
            unit,
            labels.of_case,
            fields["present"],
            fold=fold,
            attributes={name: fields[f"attribute{i}"] for i, name in enumerate(cache.facts["attributes"])},
            notes=labels.notes,
            content=content,
        )

    def _path(self) -> Path:
        root = given_folder(self.data_dir or (self.file and "."), _REMEDY)
        if root.is_file() and root.suffix.lower() != ".zip":
            return root
        if self.file is None and root.is_dir() and _holds_parts(root):
            return root
        if self.file is None:
            raise not_found(root, "file that data.file names, as that is not set", _REMEDY)
        file = Path(self.file).expanduser()
        if (root / file).exists():
            return root / file
        # Without data_dir, searching the working folder could pick up a stranger of the same name.
        if self.data_dir is None:
            raise InputError(f"data.data_dir is not set, and there is no {file} here. {_REMEDY}")
        if found := find(root, [glob.escape(self.file)], self.cache_dir, ()):
            return found
        raise not_found(root, self.file, _REMEDY)


def _holds_parts(folder: Path) -> bool:
    """Whether a folder is one Parquet table, and not just a folder with tables in it."""
    return (
        folder.suffix.lower() == ".parquet"
        or any(folder.glob("*=*/*.parquet"))
        or any(folder.glob("part*.parquet"))
    )


def _source(entry: Mapping[str, Any]) -> Source:
    if not isinstance(mandatory := entry.get("mandatory", False), bool):
        raise InputError(f"Source {entry['name']!r} has `mandatory: {mandatory}`. Write true or false.")
    return Source(entry["name"], float(entry.get("cost", 1)), names_in(entry, "requires"), mandatory)


def _format(stored: Mapping[str, Any], merge: Merge) -> SourceFormat:
    categories = {
        column: tuple(merge(values, f"{column} categories"))
        for column, values in stored["categories"].items()
    }
    shape = tuple(stored["shape"])
    return SourceFormat(kind_of(shape), shape, tuple(stored["channels"]), categories)
