"""Certificates for cases that a user's own system routed, given as a table."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.cases import NO_TARGET
from routecert.certify.certificate import Certificate
from routecert.certify.certification import assemble
from routecert.certify.families import all_at_once
from routecert.certify.independence import first_shared
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import CellIndex, Outcomes, PolicyOutcomes
from routecert.certify.records import record
from routecert.certify.translation import cell_rule_of, certifier_of
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from routecert.splits import Population, first_repeat
from routecert.store.files import FORMAT_VERSION, check_format, read_npz, write_named_by_hash, write_npz

REQUIRED_COLUMNS = ("pattern", "confidence", "correct")
OPTIONAL_COLUMNS = ("unit", "cost", "prediction", "label")
_NUMERIC_COLUMNS = ("confidence", "correct", "cost")
_SOME_OTHER_CLASS = -2
_TELLTALE_CONFIDENCES = 10  # two tables that agree on this many distinct confidences are one table
_DESCRIPTIONS = {
    "new_units": "new cases drawn and routed like those of the table",
    "these_units": "further cases of the table's units, drawn and routed alike",
}


@dataclass(frozen=True)
class CaseTable:
    """Checked columns of equal length, and a way to name a row in a message."""

    columns: Mapping[str, NDArray[Any]]
    where: Callable[[int], str]

    def __post_init__(self) -> None:
        for name, values in self.columns.items():
            if values.shape != (len(self),) or not len(self):
                raise InputError(
                    f"{name} has shape {values.shape}, and there are {len(self)} patterns. Give one value "
                    "per case in each column, and at least one case."
                )
            if name not in _NUMERIC_COLUMNS:
                self._require(name, values != "", "a name in every row")
        confidence, correct = self.columns["confidence"], self.columns["correct"]
        self._require("confidence", (confidence >= 0) & (confidence <= 1), "a number from 0 to 1")
        self._require("correct", (correct == 0) | (correct == 1), "0 or 1")
        if (cost := self.columns.get("cost")) is not None:
            self._require("cost", np.isfinite(cost) & (cost >= 0), "a finite cost of 0 or more")

    def __len__(self) -> int:
        return self.columns["pattern"].size

    @classmethod
    def of_arrays(cls, given: Mapping[str, ArrayLike | None], role: str) -> "CaseTable":
        columns = {}
        for name in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS):
            if (values := given.get(name)) is not None:
                columns[name] = _as_column(values, name, role)
            elif name in REQUIRED_COLUMNS:
                raise InputError(f"The {role} cases have no {name!r}. Give {', '.join(REQUIRED_COLUMNS)}.")
        return cls(columns, lambda row: f"{role} index {row}")

    def _require(self, name: str, holds: NDArray[np.bool_], wanted: str) -> None:
        if not holds.all():
            row = int(holds.argmin())
            raise InputError(
                f"{self.where(row)}: {name} is {self.columns[name][row].item()!r}. Give {wanted}."
            )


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
        unit: The patient or other unit of each case, to check that cases are independent.
        cost: What each case paid, for the report.
        prediction: The answered class, for `class_alpha` and `miss_cap`.
        label: The true class, for `miss_cap`.
        tuning: Other cases, as a mapping or data frame with these column names. They add power.
        population: `these_units` allows several cases of a unit, and then covers no other unit.
        out: A folder in which to store the certificate and its cases, for `routecert verify`.
        **options: Fields of `CertificationOptions`. Here `target` defaults to `label`.
    """
    given = {"pattern": pattern, "confidence": confidence, "correct": correct}
    extras = {"unit": unit, "cost": cost, "prediction": prediction, "label": label}
    tables = {"calibration": CaseTable.of_arrays({**given, **extras}, "calibration")}
    if tuning is not None:
        tables["tuning"] = CaseTable.of_arrays(tuning, "tuning")
    certificate = certify_tables(tables, CertificationOptions(**{"target": "label", **options}), population)
    return certificate if out is None else store(certificate, tables, Path(out))


def certify_tables(
    tables: Mapping[str, CaseTable],
    options: CertificationOptions,
    population: Literal["new_units", "these_units"],
) -> Certificate:
    """Certify the `calibration` table, guided by the `tuning` table if there is one."""
    _check_options(tables, options, population)
    _check_units(tables, population)
    patterns, classes = _names(tables, "pattern"), _names(tables, "prediction", "label")
    options.check_classes(classes)
    certifier, cell_rule = certifier_of(options), cell_rule_of(options, None)
    cell_names = [cell_rule.of_text(pattern) for pattern in patterns]
    names = sorted({*filter(None, cell_names), *cell_rule.listed()})
    index = CellIndex(
        cell_rule, cell_rule.split_by_class(names, classes), patterns, classes, gives_sets=False
    )
    outcomes = {role: _outcomes(table, index, cell_names) for role, table in tables.items()}
    nobody = outcomes["calibration"].take(np.empty(0, dtype=np.int64))
    member = PolicyOutcomes(outcomes.get("tuning", nobody), outcomes["calibration"], audit=nobody)
    (tested,) = all_at_once(certifier, index, [member])
    covered = Population(population, _DESCRIPTIONS[population], starts="as in the table")
    certificate = assemble(certifier, index, member, tested, covered, nobody, nobody)
    if all("unit" in table.columns for table in tables.values()):
        return certificate
    unchecked = "With no unit column, nothing checked that each row is another, independent case."
    return replace(certificate, notes=[*certificate.notes, unchecked])


def store(certificate: Certificate, tables: Mapping[str, CaseTable], out: Path) -> Certificate:
    """Write the cases and their certificate in the layout of a run folder."""
    run = RunFolder(out)
    if run.splits.exists():
        raise InputError(
            f"{out} is a run folder, whose certificate this would replace. Choose another folder."
        )
    arrays: dict[str, Any] = {f"{role}.{n}": v for role, t in tables.items() for n, v in t.columns.items()}
    arrays = {"format_version": FORMAT_VERSION} | arrays
    path = write_named_by_hash(run.routed, partial(write_npz, arrays=arrays), "table-")
    return record(run, certificate, [path], {})


def load_tables(path: Path) -> dict[str, CaseTable]:
    """Read the cases that `store` wrote."""
    with read_npz(path, "Certify the table again.") as arrays:
        check_format({"format_version": int(arrays.pop("format_version"))}, path)
    by_role: dict[str, dict[str, ArrayLike]] = {}
    for key, values in arrays.items():
        role, name = key.split(".")
        by_role.setdefault(role, {})[name] = values
    return {role: CaseTable.of_arrays(columns, role) for role, columns in by_role.items()}


def _as_column(values: ArrayLike, name: str, role: str) -> NDArray[Any]:
    if name in _NUMERIC_COLUMNS:
        try:
            return np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"The {role} column {name} is not numeric ({error}). Give numbers.") from None
    array = np.asarray(values)
    if array.dtype.kind in "Of":  # data frames mark a missing name with None, NaN or NA
        absent = [v is None or (not isinstance(v, str) and str(v) in ("nan", "<NA>")) for v in array.flat]
        array = np.where(np.reshape(absent, array.shape), "", array.astype(np.str_))
    return array.astype(np.str_)


def _names(tables: Mapping[str, CaseTable], *columns: str) -> list[str]:
    present = (table.columns[name] for table in tables.values() for name in columns if name in table.columns)
    return sorted({name for values in present for name in np.unique(values).tolist()})


def _outcomes(table: CaseTable, index: CellIndex, cell_names: list[str | None]) -> Outcomes:
    n, columns = len(table), table.columns

    def class_indices(name: str, absent: int) -> NDArray[np.int64]:
        return np.searchsorted(index.classes, columns[name]) if name in columns else np.full(n, absent)

    pattern = np.searchsorted(index.patterns, columns["pattern"])
    prediction = class_indices("prediction", 0)
    return Outcomes(
        cell=index.cell_indices(cell_names, pattern, prediction),
        pattern=pattern,
        confidence=columns["confidence"],
        prediction=prediction,
        target=np.where(columns["correct"] == 1, prediction, _SOME_OTHER_CLASS),
        reference=np.full(n, NO_TARGET),
        label=class_indices("label", NO_TARGET),
        cost=columns.get("cost", np.full(n, np.nan)),
        target_probability=np.full(n, np.nan),
        runner_up=np.full(n, -np.inf),
    )


def _check_options(tables: Mapping[str, CaseTable], options: CertificationOptions, population: str) -> None:
    if population not in _DESCRIPTIONS:
        raise InputError(f"population is {population!r}. Give one of {', '.join(_DESCRIPTIONS)}.")
    beyond_a_table = {
        "kind cov": certifier_of(options).kind == "cov",
        "audit_cap": options.audit_cap is not None,
        "family": options.chooses_policy,
        f"cells {options.cells}": cell_rule_of(options, None).needs_routes,
    }
    for name in (name for name, used in beyond_a_table.items() if used):
        raise InputError(f"{name} needs more than a table holds. Drop it, or pass routed cases to `certify`.")
    mapped = [name for names in options.cell_map.values() for name in names]
    if len(set(mapped)) < len(mapped):
        raise InputError("cell_map names a pattern twice. Put each pattern in one cell.")
    needs = {"class_alpha": ("prediction",), "miss_cap": ("prediction", "label")}
    for role, table in tables.items():
        columns = table.columns
        for option, needed in needs.items():
            if getattr(options, option) and not all(name in columns for name in needed):
                raise InputError(f"{option} needs {' and '.join(needed)} in the {role} table. Add that.")
        if options.targets_label and "prediction" in columns and "label" in columns:
            contradicts = (columns["prediction"] == columns["label"]) != columns["correct"]
            if contradicts.any():
                raise InputError(
                    f"{table.where(int(contradicts.argmax()))}: correct contradicts prediction and label. "
                    "Correct the row, or set the target to reference if that is what `correct` is about."
                )


def _check_units(tables: Mapping[str, CaseTable], population: str) -> None:
    calibration, tuning = tables["calibration"], tables.get("tuning")
    units = calibration.columns.get("unit")
    if units is not None and population == "new_units" and (repeat := first_repeat(units.tolist())):
        raise InputError(
            f"{calibration.where(repeat[1])} repeats the unit {str(units[repeat[0]])!r} of "
            f"{calibration.where(repeat[0])}, so the cases are not independent. Keep one case per unit, "
            "chosen without looking at its outcome, or set the population to these_units."
        )
    if tuning is None:
        return
    if units is not None and "unit" in tuning.columns:
        if (row := first_shared(units, tuning.columns["unit"])) is not None:
            raise InputError(
                f"{calibration.where(row)}: the unit {str(units[row])!r} is in the tuning table too, which "
                "would void the certificate. Keep each unit in one table."
            )
        return
    tested, guiding = (np.sort(table.columns["confidence"]) for table in (calibration, tuning))
    if np.array_equal(tested, guiding) and len(np.unique(tested)) >= _TELLTALE_CONFIDENCES:
        raise InputError(
            "The tuning table holds the calibration cases again, which would void the certificate. "
            "Tune on other cases, or on none. If they do differ, show it with a unit column in both."
        )
