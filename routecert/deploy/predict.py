"""Routing files and frames through a bundle, a block of cases at a time."""

import codecs
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from routecert.data.files import blocks_of_files, blocks_of_frame
from routecert.data.live import LiveCases, Reading
from routecert.deploy.manifest import short_id
from routecert.deploy.verdicts import Column, Tally, verdict_columns
from routecert.progress import bar
from routecert.readers.writing import write_columns
from routecert.task import Task

if TYPE_CHECKING:
    import pandas

    from routecert.deploy.bundle import Bundle

_COLUMNS = (
    *("case_id", "status", "prediction", "confidence", "pattern", "route", "cost"),
    *("entry", "reason", "bundle", "acquire", "acquire_cost"),
)


def predict_files(
    bundle: "Bundle", files: Sequence[Path], out: Path, reading: Reading, outage: Collection[str]
) -> Tally:
    """Write one row per case."""
    tally, header = Tally(), header_of(bundle.task, reading)
    blocks = verdicts(
        bundle, blocks_of_files(files, bundle.task, bundle.reading(reading), tally.notes), outage, tally
    )

    def cells() -> Iterator[list[list[Any]]]:
        with bar("Predicting", unit="case") as progress:
            for columns in blocks:
                yield [cells_of(columns[name]) for name in header]
                progress.update(len(columns["status"]))

    write_columns(out, header, cells())
    return tally


def predict_frame(
    bundle: "Bundle", given: Any, reading: Reading, outage: Collection[str]
) -> "pandas.DataFrame":
    import pandas

    tally = Tally()
    blocks = list(
        verdicts(bundle, blocks_of_frame(given, bundle.task, bundle.reading(reading)), outage, tally)
    )
    for note, count in tally.notes.items():
        warnings.warn(f"{count:,} cases: {note}", stacklevel=3)
    columns: dict[str, Any] = {
        name: np.concatenate([own[name] for own in blocks] or [np.empty(0)])
        for name in header_of(bundle.task, reading)
    }
    columns["prediction"] = typed_answers(bundle.task, columns["prediction"])
    return pandas.DataFrame(columns, index=given.index if isinstance(given, pandas.DataFrame) else None)


def holds_routes(path: Path) -> bool:
    """Whether it is a file that `predict_files` wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(100).removeprefix(codecs.BOM_UTF8).startswith(",".join(_COLUMNS[:4]).encode())


def typed_answers(task: Task, texts: Column) -> Any:
    """In the type that the labels had, and NA where there is none."""
    import pandas

    if task.truth and task.truth.is_numeric:
        return pandas.to_numeric(pandas.Series(texts, dtype=object), errors="coerce").astype("Float64").array
    if task.truth:
        return np.array([text or None for text in texts.tolist()], dtype=object)
    labels = pandas.array(list(task.labels), dtype=object if isinstance(task.labels[0], str) else None)
    return labels.take(pandas.Index(task.classes).get_indexer(texts), allow_fill=True)


def header_of(task: Task, reading: Reading) -> tuple[str, ...]:
    return _COLUMNS + ("answered_by",) * bool(task.calls) + ("unit",) * bool(reading.unit_column)


def verdicts(
    bundle: "Bundle", blocks: Iterable[LiveCases], outage: Collection[str], tally: Tally
) -> Iterator[dict[str, Column]]:
    declared = bundle.task.pattern_of(outage)
    for cases in blocks:
        progress = bundle.route(cases, declared)
        if not (cases.at_hand | cases.unavailable).any():
            note = "No source has a value. If some should, check the names of the columns."
            tally.notes[note] += len(cases)
        named = {"case_id": cases.case_id, "bundle": [short_id(bundle.id)] * len(cases), "unit": cases.unit}
        columns = {name: np.array(texts, dtype=object) for name, texts in named.items()}
        yield columns | verdict_columns(bundle.certificate, progress, cases, tally)


def cells_of(column: Column) -> list[Any]:
    cells = column.astype(object)
    if column.dtype == float:
        cells[np.isnan(column)] = None
    return list(cells.tolist())
