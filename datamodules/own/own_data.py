"""Your own table, arrays or ECG records, described in a few lines of YAML."""

import glob
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from routecert.data.gaps import BlankCells
from routecert.data.layout import Layout
from routecert.data.questions.asking import Question
from routecert.data.questions.survey import Column, survey
from routecert.data.questions.table import Inputs
from routecert.data.raw.values import Cells
from routecert.datamodules.case_set import NO_LABEL, CaseSet, Content, IdenticalRows, Rows, side_by_side
from routecert.datamodules.io.caching import Cache, CacheWriter, cached, uncached
from routecert.datamodules.io.locating import find, given_folder, not_found
from routecert.datamodules.own import entries as declaring
from routecert.datamodules.own.labels import labels_of
from routecert.datamodules.own.repeats import repeat_by_chance
from routecert.datamodules.role_data import Prepared
from routecert.datamodules.roles.periods import come_in_batches
from routecert.datamodules.roles.splitting import fold_named
from routecert.datamodules.unit_data import Sampling, UnitDataModule
from routecert.errors import InputError
from routecert.ranges import Positive, check_ranges
from routecert.readers.dialect import Dialect
from routecert.readers.ecg import RECORD_SUFFIXES, find_records
from routecert.readers.header import Header, Wanted
from routecert.readers.names import merge_spellings
from routecert.readers.times import seconds_of
from routecert.splits import Role
from routecert.store.formats import from_plain
from routecert.task import Source, SourceFormat, Task
from routecert.truth import name_of_rule

if TYPE_CHECKING:
    from routecert.data.blocks import Block
    from routecert.readers.cells import Table
    from routecert.readers.frames import Frame

_REMEDY = "Give --data.data_dir the table or array file, or the folder that holds data.file."
_RECORDS_REMEDY = "Give --data.data_dir the folder of the WFDB records."
_UNLABELLED = "To certify true labels, label them or set data.labelled_only."
_MOST_BYTES_IN_MEMORY = 200 << 20  # of the files; larger ones are cached in the run folder
_READER_VERSION = 6  # raise it when the cache's content changes


class OwnData(UnitDataModule):
    """A table (CSV, xlsx or Parquet), arrays (HDF5, NPZ or MATLAB) or a folder of WFDB records."""

    # The data's hash shows whether the file was read alike, and gave the same units.
    _READING_OPTIONS = frozenset({"separator", "decimal", "encoding", "cache", "identical_rows", "media_dir"})
    NO_RETRAINING = (
        UnitDataModule.NO_RETRAINING | _READING_OPTIONS | {"independent_rows", "measurements", "recentre"}
    )

    def __init__(
        self,
        data_dir: str | None = None,
        *,
        file: str | None = None,
        # With Any in these types, the parser would read a name like "a: b" or "null" as YAML again.
        sources: list[dict] | None = None,  # type: ignore[type-arg]
        label: str | None = "label",
        within: float | str | None = None,
        wrong: str | None = None,
        classes: list | dict | None = None,  # type: ignore[type-arg]
        unit: str | None = None,
        time: str | None = None,
        independent_rows: bool = False,
        measurements: list[str] | None = None,
        case_id: str | None = None,
        fold: str | None = None,
        categorical: list[str] | None = None,
        attributes: list[str] | None = None,
        identical_rows: IdenticalRows | None = None,
        labelled_only: bool = False,
        blank_cells: BlankCells = "gap",
        recentre: bool = True,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        dx: dict | None = None,  # type: ignore[type-arg]
        sampling_rate: Positive = 100.0,
        seconds: Positive = 10.0,
        media_dir: str | None = None,
        cache: bool = True,
        **kwargs: Any,
    ) -> None:
        """Your own data. In a file of arrays, a column is an array.

        Args:
            data_dir: The file itself, or a folder or zip archive that holds `file`. For ECGs, the folder
                of the records.
            file: The file's name, or its path from `data_dir`. For ECGs, any table of labels.
            sources: Entries with `name`, `columns` (default: the name; `*` matches any text), `cost`
                (default 1), `requires` and `mandatory`. For ECGs, `leads` takes the place of `columns`.
                A `kind` of text, audio or image may have a `pretrained` model, and any source a `transform`.
                A model has the columns `answer`, `confidence` and `correct`, and its `cost` may be one too.
            label: The column of the class or the number. An empty cell is an unknown label. With null, models
                are judged by their `correct` columns, or else by the answer of the dearest.
            within: For a number, the largest error of a right answer, such as 500 or "20%".
            wrong: Or the import path of your rule, which takes arrays of labels and answers.
            classes: The label's values in order, or a name for each value. Values with one name merge.
            unit: The column of the patient, subject or site. Without it each row is its own unit.
            time: The column of a date or number by which roles are dealt: the past trains, what follows
                calibrates, and the latest evaluates. With no `unit`, cases that came as one batch are one.
            independent_rows: You know that the rows or units are independent, whatever a column suggests.
            measurements: Columns of sources that look like serial numbers, and are not.
            case_id: The column that identifies a case. The default is the row's number, from 1.
                For ECGs it is the column of the records' names, by default case_id.
            fold: A column of train, valid and test, within which the roles are assigned.
            categorical: The sources' columns that hold categories and not numbers.
            attributes: Columns by which reports break down the results.
            identical_rows: Without `unit`, whether rows that agree in every source and the label are one
                unit recorded twice, or separate units that happen to agree. Needed where over 2% of the
                rows are repeats.
            labelled_only: Leave out the cases with no label. The certificate then covers the others only.
            blank_cells: A blank cell of a table or of a (cases, features) array is a `gap` within its source,
                or makes the whole source `absent`.
            recentre: Subtract a round number from a column whose values float32 would otherwise merge.
            separator: The character between a table's cells, or tab, where the file leaves doubt.
            decimal: Its decimal mark, . or , where the file leaves doubt.
            encoding: Its encoding, unless that is UTF-8, UTF-16, UTF-32 or Windows-1252.
            sheet: The workbook's sheet. The default is the first.
            dx: For ECGs, the class of each `#Dx:` code that matters, and under `other` that of the rest.
            sampling_rate: The rate in Hz to which ECGs are resampled.
            seconds: How much of an ECG's beginning is used.
            media_dir: Where the paths of clips and images start from. The default is the table's folder.
            cache: Keep the parsed values of files over 200 MB in the run folder, or those of any file in
                `cache_dir` if you give one. Otherwise they are held in memory.
        """
        super().__init__(data_dir, **kwargs)
        self._entries = entries = declaring.checked(sources or [])
        wrong = name_of_rule(wrong) if callable(wrong) else wrong
        self._init_args.update(sources=entries, wrong=wrong)  # as a config can hold them
        check_ranges("data.", OwnData.__init__, locals())
        self.file, self.classes, self.identical_rows = file, classes, identical_rows
        if not isinstance(label, str | None):
            raise InputError(f"data.label is {label!r}. Name the column that holds the class.")
        self.labelled_only, self.cache, self.media_dir = labelled_only, cache, media_dir
        if (truth := declaring.truth_of(entries, label, within, wrong)) and truth.kind == "graded":
            label = None
        self.independent_rows, self.measurements = independent_rows, measurements or []
        self._frame: Frame | None = None
        self._run_data: Path | None = None
        self._unused_columns: list[str] = []
        self.dialect = Dialect(separator, decimal, encoding, sheet)
        self._sources = tuple(map(declaring.source_of, entries))
        self.priced(Task(self._sources, ("classes", "come from the file")))
        fields = {"label": label, "unit": unit, "time": time, "case_id": case_id, "fold": fold}
        self.dx = {str(code): str(name) for code, name in (dx or {}).items()}
        self._ecg_formats = declaring.ecg_formats(entries, sampling_rate, seconds)
        if not self._ecg_formats and (dx or (sampling_rate, seconds) != (100, 10)):
            raise InputError("data.dx, sampling_rate and seconds are for ECGs. Give the sources `leads`.")
        if self._ecg_formats:
            fields["case_id"] = case_id or "case_id"
        self.layout = Layout(
            {entry["name"]: declaring.columns_of(entry) for entry in entries},
            {field: column for field, column in fields.items() if column is not None},
            categorical or [],
            attributes or [],
            blank_cells,
            recentre,
            {entry["name"]: form for entry in entries if (form := declaring.declared_format(entry))},
            [entry["name"] for entry in entries if "transform" in entry],
            truth,
        )

    def use_frame(self, frame: "Frame") -> None:
        """Take the cases from a frame that holds what the file does, so that the file need not be read."""
        self._frame = frame

    def use_folder(self, folder: Path) -> None:
        """Keep any copy of the data here, unless the user named a `cache_dir`."""
        self._run_data = folder

    def read(self) -> CaseSet:
        layout, (path, cache) = self.layout, self._load()
        fields, formats = cache.fields, cache.facts["formats"]
        case_id = fields.get("case_id")
        if case_id is None:
            case_id = np.arange(1, cache.values.shape[0] + 1).astype(f"U{len(str(cache.values.shape[0]))}")
        if "unit" in fields:
            unit = np.array(merge_spellings(fields["unit"].tolist(), "units", path))
        elif "case_id" in fields:
            unit = case_id = np.array(merge_spellings(case_id.tolist(), "case ids", path))
        else:
            unit = case_id
        self.sampling = Sampling("case", layout.fields.get("unit", "case"), complete_only=False)
        self._unused_columns = cache.facts["unused_columns"]
        fold = time = None
        if "time" in fields:
            texts, of_row = np.unique(fields["time"], return_inverse=True)
            time = seconds_of(texts.tolist(), f"{layout.fields['time']} of {path}")[of_row]
        if "fold" in fields:
            names, of_row = np.unique(fields["fold"], return_inverse=True)
            fold = np.array([fold_named(name, str(path)) for name in names.tolist()])[of_row]
        sources = [
            replace(source, format=_format(form, path))
            for source, form in zip(self._sources, formats, strict=True)
        ]
        columns = side_by_side([form["shape"] for form in formats])
        labels = labels_of(path, tuple(sources), cache, columns, self.classes, case_id)
        by_chance = repeat_by_chance(labels.task, cache.values, columns, labels.digest)
        content = Content(
            labels.digest,
            "case_id" in fields,
            "unit" in fields,
            self.identical_rows or ("separate" if by_chance else None),
            "data.identical_rows",
        )
        excluded = (labels.of_case == NO_LABEL) & self.labelled_only
        notes = [*cache.facts.get("notes", ()), *labels.notes]
        if (labels.of_case == NO_LABEL).any():
            notes.append("They are left out." if self.labelled_only else _UNLABELLED)
        return CaseSet(
            labels.task,
            cache.values,
            cache.values_hash,
            columns,
            case_id,
            unit,
            labels.of_case,
            fields["present"],
            fold=fold,
            attributes={name: fields[f"attribute{i}"] for i, name in enumerate(cache.facts["attributes"])},
            excluded=excluded,
            notes=notes,
            proviso=", among those with a label" if excluded.any() else "",
            content=content,
            time=time,
            truth=labels.truth,
        )

    def learn(self, prepared: Prepared, rows: Mapping[Role, Rows]) -> Prepared:
        for index, (source, entry) in enumerate(zip(prepared.task.sources, self._entries, strict=True)):
            raw = source.format.raw
            if "pretrained" in entry or "transform" in entry or (raw and raw.kind == "text"):
                from routecert.datamodules.own.learning import with_learnt_source  # this imports scikit-learn

                prepared = with_learnt_source(prepared, index, entry, rows, self._cells, self._cache_folder)
        return prepared

    def _cells(self, source: Source) -> Cells:
        """A raw source in every case."""
        raw = source.format.raw
        assert raw is not None
        parts = [
            Cells.of(block, raw.kind, raw.columns, self._media_folder())
            for block in self._blocks(raw.columns)
        ]
        return Cells([cell for part in parts for cell in part.items], parts[0].folder)

    def _blocks(self, columns: tuple[str, ...]) -> Iterator["Block"]:
        from routecert.data.blocks import file_blocks, frame_blocks  # this imports pyarrow

        if self._frame is not None:
            return frame_blocks(self._frame, lambda _: columns)
        return file_blocks(self._path(), lambda _: columns, Wanted(self.layout.required), self.dialect)

    def _media_folder(self) -> Path:
        if self.media_dir or self._frame is not None:
            return Path(self.media_dir or ".").expanduser()
        return self._path().parent

    def _cache_folder(self) -> Path | None:
        """It is for its owner alone."""
        if self._run_data and not self.cache_dir:
            self._run_data.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder := Path(self.cache_dir).expanduser() if self.cache_dir else self._run_data:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def _identified(self, cases: CaseSet) -> CaseSet:
        cases = super()._identified(cases)
        if cases.time is None or "unit" in self.layout.fields or self.independent_rows:
            return cases
        if not come_in_batches(cases):
            return cases
        self.sampling = replace(self.sampling, unit=(name := self.layout.fields["time"]))
        note = (
            f"Cases with one {name} resemble each other, so each {name} counts as one unit. If you know that "
            "the rows are independent, set data.independent_rows."
        )
        batch = np.unique(cases.time, return_inverse=True)[1].astype(str)
        return replace(cases, unit=batch, notes=(*cases.notes, note))

    def _questions_about_columns(self, cases: CaseSet, inputs: Inputs) -> list[Question]:
        known = [name for source in cases.task.sources for name in source.channel_names]
        header = Header("data.sources", known if self.measurements else ())
        serials = inputs.about_serials(list(map(header.spelling_of, self.measurements)))
        if self.independent_rows:
            return serials
        time = None if cases.time is None else np.unique(cases.time, return_inverse=True)[1]
        inputs.others += self._surveyed()
        return [*inputs.about_clusters(has_unit="unit" in self.layout.fields, time=time), *serials]

    def _surveyed(self) -> list[Column]:
        """The columns that are no inputs."""
        from routecert.data.questions.survey_files import survey_files, survey_frame  # this imports pyarrow

        if not (names := self._unused_columns):
            return []
        if self._frame is not None:
            return survey_frame(self._frame, names)
        if self._ecg_formats:
            return survey(self._record_table(), names)
        return survey_files([self._path()], names, Wanted(self.layout.required), self.dialect)

    def _record_table(self) -> list["Table"]:
        from routecert.datamodules.own.loading import labels_of_records

        return [labels_of_records(self._records()[1], self._path(), self.dx, self.layout, self.dialect)]

    def _load(self) -> tuple[object, Cache]:
        """What messages call the data, and its cases."""
        from routecert.datamodules.own.loading import load_file, load_frame  # this imports pyarrow

        if self._ecg_formats:
            return self._load_records()
        layout = replace(self.layout, folder=str(self._media_folder()))
        if self._frame is not None:
            name = self._frame.header.path
            return name, uncached(partial(load_frame, self._frame, layout), name)
        path = self._path()
        files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        folders = [file.parent.relative_to(path).parts for file in files if file != path]
        if not files:
            raise InputError(f"The folder {path} is empty. {_REMEDY}")
        return path, self._cached(files, folders, partial(load_file, path, layout, self.dialect))

    def _load_records(self) -> tuple[Path, Cache]:
        from routecert.datamodules.own.loading import load_records

        root, records = self._records()
        table = self._path() if self.file else None
        build = partial(load_records, records, table, self.dx, self._ecg_formats, self.layout, self.dialect)
        # A header may name its signal file as it likes, so its neighbours count too.
        folders = sorted({path.parent for path in records.values()})
        files = [
            file for folder in folders for file in sorted(folder.iterdir()) if file.suffix in RECORD_SUFFIXES
        ]
        options = [list(records), list(map(asdict, self._ecg_formats)), list(self.dx.items())]
        return table or root, self._cached([*files, *filter(None, [table])], options, build)

    def _records(self) -> tuple[Path, dict[str, Path]]:
        root = given_folder(self.data_dir, _RECORDS_REMEDY)
        if not root.is_dir():
            raise InputError(f"{root} is no folder. {_RECORDS_REMEDY}")
        records = find_records([root])
        if any(name != path.name for name, path in records.items()):  # ids must survive a move of the folder
            records = {path.relative_to(root).as_posix(): path for path in records.values()}
        return root, records

    def _cached(self, files: list[Path], options: object, build: Callable[[CacheWriter], None]) -> Cache:
        is_large = sum(file.stat().st_size for file in files) > _MOST_BYTES_IN_MEMORY
        # A cache would not notice a change in the files that a table names.
        has_files = any(form.raw and form.raw.kind != "text" for form in self.layout.declared.values())
        if not self.cache or has_files or not (self.cache_dir or (is_large and self._run_data)):
            return uncached(build, files[0])
        # A dict's order is not part of a cache's key, and the sources' order must be.
        shared = [asdict(self.layout), list(self.layout.sources), asdict(self.dialect), _READER_VERSION]
        return cached(str(self._cache_folder()), "own", files, [shared, options], build)

    @cached_property
    def _scratch(self) -> "TemporaryDirectory[str]":
        """For a file that is unpacked. It is private, and goes when this object does."""
        return TemporaryDirectory(prefix="routecert-")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_scratch"}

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
        if found := find(root, [glob.escape(self.file)], self.cache_dir or self._scratch.name, ()):
            return found
        raise not_found(root, self.file, _REMEDY)


def _holds_parts(folder: Path) -> bool:
    """Whether a folder is one Parquet table, and not just a folder with tables in it."""
    return (
        folder.suffix.lower() == ".parquet"
        or any(folder.glob("*=*/*.parquet"))
        or any(folder.glob("part*.parquet"))
    )


def _format(stored: Mapping[str, Any], path: object) -> SourceFormat:
    """A format as a cache holds it, with one spelling of each category."""
    form = from_plain(SourceFormat, stored)
    categories = {
        column: tuple(merge_spellings(values, f"{column} categories", path))
        for column, values in form.categories.items()
    }
    return replace(form, categories=categories)
