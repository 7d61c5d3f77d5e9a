"""Certificates for cases that a user's own system routed, given as a table."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.cases import NO_TARGET
from routecert.certify import table_checks
from routecert.certify.assembly import assemble
from routecert.certify.case_table import (
    CaseTable,
    Tables,
    distinct_names,
    positions,
    save_tables,
    with_one_spelling,
)
from routecert.certify.certificate import Certificate
from routecert.certify.options import BY_CLASS, CertificationOptions
from routecert.certify.outcomes import CellIndex, Outcomes
from routecert.certify.records import record
from routecert.certify.table_questions import OF_TABLES, about_table
from routecert.certify.translation import cell_rule_of
from routecert.data.questions.asking import refuse_open
from routecert.errors import InputError
from routecert.readers.names import position_of
from routecert.run_folder import RunFolder
from routecert.splits import Population
from routecert.store.files import write_named_by_hash
from routecert.store.ownership import check_own_folder

_SOME_OTHER_CLASS = -2
_DESCRIPTIONS = {
    "new_units": "new cases drawn and routed like those of the table",
    "these_units": "further cases of the table's units, drawn and routed alike",
}


def certify_table(
    pattern: ArrayLike,
    confidence: ArrayLike,
    correct: ArrayLike,
    *,
    unit: ArrayLike | None = None,
    cost: ArrayLike | None = None,
    prediction: ArrayLike | None = None,
    label: ArrayLike | None = None,
    tuning: Mapping[str, ArrayLike] | None = None,
    evaluation: Mapping[str, ArrayLike] | None = None,
    population: Literal["new_units", "these_units"] = "new_units",
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Certificate:
    """Certify the calibration cases of your own system, which must have been fixed without them.

    >>> certificate = certify_table(["ecg"] * 22, [0.97] * 22, [True] * 22, alpha=0.1, delta=0.1)
    >>> certificate.cutoff("ecg"), certificate.cutoff("ecg+echo")
    (0.0, inf)

    Args:
        pattern: The name of the pattern at which each case ended.
        confidence: From 0 to 1.
        correct: Whether the answer agreed with the target.
        unit: The patient or other unit of each case, where one can have several.
        cost: What each case paid, for the report.
        prediction: The answered class, for `class_alpha` and `miss_cap`.
        label: The true class, for `miss_cap` and `prevalence`.
        tuning: Other cases, as a mapping or data frame with these column names. They add power.
        evaluation: Yet other cases, on which `bill_delta` bounds the bill. They need no `correct`.
        population: `these_units` allows several cases of a unit, and then covers no other unit.
        out: A folder in which to store the certificate and its cases, for `routecert verify`.
        **options: Fields of `CertificationOptions`.
    """
    given = {"pattern": pattern, "confidence": confidence, "correct": correct}
    extras = {"unit": unit, "cost": cost, "prediction": prediction, "label": label}
    tables = {"calibration": CaseTable.of_arrays({**given, **extras}, "calibration")}
    for role, columns in (("tuning", tuning), ("evaluation", evaluation)):
        if columns is not None:
            tables[role] = CaseTable.of_arrays(columns, role)
    certificate = certify_tables(tables, CertificationOptions(**options), population)
    refuse_open(about_table(certificate, tables["calibration"]), OF_TABLES)
    return certificate if out is None else store(certificate, tables, Path(out))


def certify_tables(
    tables: Tables,
    options: CertificationOptions,
    population: Literal["new_units", "these_units"],
) -> Certificate:
    """Certify the `calibration` table. A `tuning` table guides it, and an `evaluation` table is billed."""
    tables = _checked(tables, options, population)
    patterns, classes = distinct_names(tables, "pattern"), distinct_names(tables, "prediction", "label")
    options = _with_classes_as_spelt(options, classes)
    options.check_classes(classes)
    cell_rule = cell_rule_of(options, None)
    cell_names = [cell_rule.of_text(pattern) for pattern in patterns]
    names = sorted({*filter(None, cell_names), *cell_rule.listed()})
    cells = cell_rule.split_by_class(names, classes)
    index = CellIndex(cell_rule, cells, patterns, classes, gives_sets=False)
    roles = {role: [_outcomes(table, index, cell_names)] for role, table in tables.items()}
    units = {
        role: positions(table.columns["unit"], distinct_names({role: table}, "unit"))
        for role, table in tables.items()
        if "unit" in table.columns
    }
    covered = Population(population, _DESCRIPTIONS[population], starts="as in the table")
    certificate, _ = assemble(index, roles, units, [None], covered, options.cost_limit)
    if not all("unit" in table.columns for table in tables.values()):
        unchecked = "With no unit column, nothing checked that each row is another, independent case."
        certificate = replace(certificate, notes=[*certificate.notes, unchecked])
    return certificate.with_statement_kept()


def store(certificate: Certificate, tables: Tables, out: Path) -> Certificate:
    """Write the cases and their certificate in the layout of a run folder."""
    run = RunFolder(out)
    check_own_folder(run, of_table=True)
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = write_named_by_hash(run.routed, partial(save_tables, tables), "table-")
    return record(run, certificate, [path], {})


def _checked(given: Tables, options: CertificationOptions, population: str) -> Tables:
    if population not in _DESCRIPTIONS:
        raise InputError(f"population is {population!r}. Give one of {', '.join(_DESCRIPTIONS)}.")
    new_units = population == "new_units"
    table_checks.check_options(given, options, new_units)
    tables = with_one_spelling(given)
    for table in tables.values() if options.targets_label else ():
        columns = [table.columns.get(name) for name in ("prediction", "label", "correct")]
        if len(known := [column.tolist() for column in columns if column is not None]) == len(columns):
            table_checks.check_correct(known[0], known[1], known[2], table.where)
    table_checks.check_units(tables, given, bool(options.per_unit) or not new_units, new_units)
    table_checks.check_overlap(tables, new_units)
    return tables


def _with_classes_as_spelt(options: CertificationOptions, classes: list[str]) -> CertificationOptions:
    changes: dict[str, Any] = {}
    for option in BY_CLASS:
        given, changes[option] = getattr(options, option), {}
        for name, share in given.items():
            position = None if name in classes else position_of(name, classes)
            changes[option][name if position is None else classes[position]] = share
        if len(changes[option]) < len(given):
            raise InputError(f"The option {option} names one class twice, among {list(given)}. Keep one.")
    return replace(options, **changes)


def _outcomes(table: CaseTable, index: CellIndex, cell_names: list[str | None]) -> Outcomes:
    n, columns = len(table), table.columns

    def class_indices(name: str, absent: int) -> NDArray[np.int64]:
        return positions(columns[name], list(index.classes)) if name in columns else np.full(n, absent)

    pattern = positions(columns["pattern"], list(index.patterns))
    prediction, target = class_indices("prediction", 0), np.full(n, NO_TARGET)
    if "correct" in columns:
        target = np.where(columns["correct"] == 1, prediction, _SOME_OTHER_CLASS)
    return Outcomes.independent(
        cell=index.cell_indices(cell_names, pattern, prediction),
        pattern=pattern,
        confidence=columns["confidence"],
        prediction=prediction,
        target=target,
        reference=np.full(n, NO_TARGET),
        label=class_indices("label", NO_TARGET),
        cost=columns.get("cost", np.full(n, np.nan)),
        target_probability=np.full(n, np.nan),
        runner_up=np.full(n, -np.inf),
    )
