"""The labels of WFDB records, from a table or from their headers' diagnoses."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pyarrow as pa

from routecert.errors import InputError
from routecert.readers.ecg import Record
from routecert.readers.names import fold_name, identity
from routecert.readers.tables import Dialect, Table, read_table


def label_records(
    records: Mapping[str, Path],
    label: str = "label",
    *,
    table: Path | None = None,
    id_column: str = "case_id",
    dx: Mapping[str, str] | None = None,
    dialect: Dialect | None = None,
) -> Table:
    """One row per record, in their order, with the column `label` and any others of `table`.

    Args:
        records: As `find_records` gives them.
        label: The column of the labels.
        table: Has a row for each record, whose name or path is in `id_column`. Other rows are not used.
        id_column: See `table`.
        dx: The class of each `#Dx:` code that matters, in place of the table's labels. Of a record's
            codes the first that is listed here wins. A record with no diagnosis gets an empty label,
            and one whose diagnoses are all others gets the class under `other`.
        dialect: How `table` was saved.
    """
    codes = dict(dx or {})
    default = codes.pop("other", None)
    if table is None and not codes:
        raise InputError(
            "The records have no labels. Give a table of them, or the classes of their Dx codes."
        )
    if table is None:
        rows = Table.from_arrow(pa.table({id_column: list(records)}), "the records")
    else:
        rows = _rows_of(records, read_table(table, [id_column] + [label] * (not codes), dialect), id_column)
    if not codes:
        return rows
    if not default:
        raise InputError("Only some Dx codes have a class. Give that of all the rest under `other`.")
    diagnoses = [_diagnoses(path) for path in records.values()]
    if not any(code in own for own in diagnoses for code in codes):
        raise InputError(
            f"No record has any of the Dx codes {', '.join(codes)}. Check them against a header."
        )
    labels = [
        next((codes[code] for code in codes if code in own), default) if own else "" for own in diagnoses
    ]
    others = [
        index for index, name in enumerate(rows.cells.column_names) if fold_name(name) != fold_name(label)
    ]
    return replace(rows, cells=rows.cells.select(others).append_column(label, pa.array(labels)))


def _diagnoses(path: Path) -> tuple[str, ...]:
    try:
        return Record(path).codes
    except InputError:  # reading its leads will say why
        return ()


def _rows_of(records: Mapping[str, Path], table: Table, id_column: str) -> Table:
    listed: dict[str, list[tuple[int, tuple[str, ...]]]] = {}
    for row, text in enumerate(table.strings(id_column)):
        if parts := PureWindowsPath(text).parts:  # which takes either kind of slash
            listed.setdefault(identity(Record(Path(parts[-1])).path.name), []).append((row, parts[:-1]))
    taken: dict[int, str] = {}
    for name, path in records.items():
        named = listed.get(identity(path.name), [])
        if len(named) > 1:
            named = [entry for entry in named if path.absolute().parts[-1 - len(entry[1]) : -1] == entry[1]]
        if len(named) != 1:
            raise InputError(
                f"{table.path} has {len(named) or 'no'} rows whose {id_column} is the record {name}. "
                "Give each record one row."
            )
        if (other := taken.setdefault(named[0][0], name)) != name:
            raise InputError(
                f"{table.where(named[0][0])} could be the record {other} or {name}. Give its path."
            )
    return replace(table, cells=table.cells.take(list(taken)), lines=np.asarray(table.lines)[list(taken)])
