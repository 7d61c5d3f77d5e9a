"""Routing files and frames through a bundle, a block of cases at a time."""

import codecs
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from routecert.data.files import blocks_of_files, blocks_of_frame
from routecert.data.live import LiveCases, Reading
from routecert.deploy.manifest import short_id
from routecert.deploy.verdicts import Column, Tally, verdict_columns
from routecert.readers.writing import write_columns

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
    tally, header = Tally(), _header(reading)
    blocks = _verdicts(bundle, blocks_of_files(files, bundle.task, reading, tally.notes), outage, tally)

    def cells() -> Iterator[list[list[Any]]]:
        with tqdm(desc="Predicting", unit="case", delay=1, disable=None) as progress:
            for columns in blocks:
                yield [_cells(columns[name]) for name in header]
                progress.update(len(columns["status"]))

    write_columns(out, header, cells())
    return tally


def predict_frame(
    bundle: "Bundle", given: Any, reading: Reading, outage: Collection[str]
) -> "pandas.DataFrame":
    import pandas

    tally = Tally()
    blocks = list(_verdicts(bundle, blocks_of_frame(given, bundle.task, reading), outage, tally))
    for note, count in tally.notes.items():
        warnings.warn(f"{count:,} cases: {note}", stacklevel=3)
    columns: dict[str, Any] = {
        name: np.concatenate([own[name] for own in blocks] or [np.empty(0)]) for name in _header(reading)
    }
    labels = pandas.array(
        list(bundle.task.labels), dtype=object if isinstance(bundle.task.labels[0], str) else None
    )
    positions = pandas.Index(bundle.task.classes).get_indexer(columns["prediction"])
    columns["prediction"] = labels.take(positions, allow_fill=True)
    return pandas.DataFrame(columns, index=given.index if isinstance(given, pandas.DataFrame) else None)


def holds_routes(path: Path) -> bool:
    """Whether it is a file that `predict_files` wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(100).removeprefix(codecs.BOM_UTF8).startswith(",".join(_COLUMNS[:4]).encode())


def _header(reading: Reading) -> tuple[str, ...]:
    return _COLUMNS + ("unit",) * bool(reading.unit_column)


def _verdicts(
    bundle: "Bundle", blocks: Iterable[LiveCases], outage: Collection[str], tally: Tally
) -> Iterator[dict[str, Column]]:
    declared = bundle.task.pattern_of(outage)
    for cases in blocks:
        progress = bundle.server.advance(cases, declared)
        if not (cases.at_hand | cases.unavailable).any():
            note = "No source has a value. If some should, check the names of the columns."
            tally.notes[note] += len(cases)
        named = {"case_id": cases.case_id, "bundle": [short_id(bundle.id)] * len(cases), "unit": cases.unit}
        columns = {name: np.array(texts, dtype=object) for name, texts in named.items()}
        yield columns | verdict_columns(bundle.certificate, progress, tally)


def _cells(column: Column) -> list[Any]:
    cells = column.astype(object)
    if column.dtype == float:
        cells[np.isnan(column)] = None
    return list(cells.tolist())
