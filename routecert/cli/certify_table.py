"""`routecert certify-table`: certify cases that the user's own system routed."""

from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from routecert.certify import CertificationOptions
from routecert.certify.case_table import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, CaseTable, required_columns
from routecert.certify.table_checks import check_correct
from routecert.certify.table_questions import OF_TABLES, about_clusters, about_table
from routecert.certify.tabular import certify_tables, store
from routecert.cli.parsing import DialectFlags, FieldsOf
from routecert.data.questions.asking import refuse_open
from routecert.data.questions.survey import survey
from routecert.errors import InputError
from routecert.readers.dialect import Dialect
from routecert.readers.names import GAPS, identity
from routecert.readers.tables import Table, read_table
from routecert.report.terminal import print_certificate, print_line
from routecert.run_folder import RunFolder

_GUARANTEE = FieldsOf(
    CertificationOptions,
    (
        *("alpha", "delta", "target", "scope", "test", "delta_shares", "shares_from"),
        *("per_unit", "confidence_weight", "seed"),
        *("looks", "bill_delta", "cost_limit", "patterns", "class_alpha", "miss_cap", "prevalence"),
    ),
)


def certify_table(
    cases: Path,
    *,
    out: Path,
    tuning: Path | None = None,
    evaluation: Path | None = None,
    population: Literal["new_units", "these_units"] = "new_units",
    unit_column: str = "unit",
    independent_rows: bool = False,
    cell: list[str] | None = None,
    baseline: Literal["pooled", "global_cutoff"] | None = None,
    guarantee: Annotated[dict[str, Any], _GUARANTEE],
    dialect: DialectFlags,
) -> None:
    """Certify cases that your own system routed.

    Args:
        cases: CSV or Parquet with the columns pattern, confidence and correct, and optionally unit, cost,
            prediction and label.
        out: The folder for the certificate and a copy of the cases.
        tuning: A table of other cases, which guides the test and adds power.
        evaluation: A table of yet other cases, on which the bill is bounded.
        population: these_units lets a unit repeat, and covers no other.
        unit_column: The column of the patient or other unit.
        independent_rows: You know that the rows are independent, whatever another column suggests.
        cell: Certify cells of patterns instead, each given as PATTERN=CELL.
        baseline: A design with no guarantee per pattern.
    """
    if cell and baseline:
        raise InputError("--cell and --baseline each say what is certified as one. Drop one.")
    if cell or baseline:
        guarantee |= {"cells": baseline or "map", "cell_map": _cell_map(cell or [])}
    try:
        options = CertificationOptions(**guarantee)
    except InputError as error:
        raise InputError(str(error).replace("certification.", "--")) from None
    given = {"calibration": cases, "tuning": tuning, "evaluation": evaluation}
    paths = {role: path for role, path in given.items() if path}
    files = {
        role: read_table(path, required_columns(role), Dialect(**dialect)) for role, path in paths.items()
    }
    tables = {role: _cases_in(file, unit_column, options) for role, file in files.items()}
    for first, second in combinations(tables, 2):
        if paths[second].samefile(paths[first]):
            raise InputError(
                f"--{second} is {paths[first]} again, which would void the certificate. Give other cases."
            )
    certificate, tested = certify_tables(tables, options, population), files["calibration"]
    own = {
        name
        for column in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, unit_column)
        for name in tested.header.matches(column)
    }
    others = survey([tested], [name for name in tested.columns if name not in own and not independent_rows])
    questions = about_clusters(tables["calibration"], others) + about_table(
        certificate, tables["calibration"]
    )
    refuse_open(questions, OF_TABLES)
    print_certificate(store(certificate, tables, out))
    print_line(f"Wrote {RunFolder(out).certificate}")


def _cell_map(pairs: list[str]) -> dict[str, list[str]]:
    cells: dict[str, list[str]] = {}
    for pair in pairs:
        pattern, _, cell = pair.rpartition("=")
        if not pattern or not cell:
            raise InputError(f"--cell {pair!r} is not two parts joined by =. Give PATTERN=CELL.")
        cells.setdefault(cell, []).append(pattern)
    return cells


def _cases_in(table: Table, unit_column: str, options: CertificationOptions) -> CaseTable:
    readers: dict[str, Any] = {"confidence": table.numbers, "cost": table.numbers, "correct": table.flags}
    columns = {
        name: readers[name](name) if name in readers else np.array(table.strings(name), dtype=object)
        for name in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS)
        if table.has(name)
    }
    if unit_column != "unit":
        columns["unit"] = np.array(table.strings(unit_column), dtype=object)
    if options.targets_label and {"prediction", "label", "correct"} <= set(columns):
        prediction, label = (_identities(columns[name].tolist()) for name in ("prediction", "label"))
        check_correct(prediction, label, columns["correct"].tolist(), table.where)
    # A column that no option needs may have gaps.
    unused = {
        "prediction": not (options.class_alpha or options.miss_limits),
        "label": not options.needs_labels,
    }
    dropped = {name for name in columns if unused.get(name) and "" in _identities(columns[name].tolist())}
    return CaseTable({name: values for name, values in columns.items() if name not in dropped}, table.where)


def _identities(names: list[str]) -> list[str]:
    known = {name: "" if name.lower() in GAPS else identity(name) for name in set(names)}
    return [known[name] for name in names]
