"""A user's table of routed cases: its checked columns, their names, and its stored form."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.errors import InputError
from routecert.readers.names import merge_spellings
from routecert.store.files import FORMAT_VERSION, check_format, read_npz, write_npz

REQUIRED_COLUMNS = ("pattern", "confidence", "correct")
OPTIONAL_COLUMNS = ("unit", "cost", "prediction", "label")
NUMERIC_COLUMNS = ("confidence", "correct", "cost")
_LONGEST_PADDED = 64  # characters. An array of text pads each name to the longest, so longer ones go as JSON


def required_columns(role: str) -> tuple[str, ...]:
    """The bill needs no outcomes."""
    return REQUIRED_COLUMNS[:2] if role == "evaluation" else REQUIRED_COLUMNS


@dataclass(frozen=True)
class CaseTable:
    """Checked columns of equal length, and a way to name a row in a message. Names are Python strings."""

    columns: Mapping[str, NDArray[Any]]
    where: Callable[[int], str]

    def __post_init__(self) -> None:
        for name, values in self.columns.items():
            if values.shape != (len(self),) or not len(self):
                raise InputError(
                    f"{name} has shape {values.shape}, and there are {len(self)} patterns. Give one value "
                    "per case in each column, and at least one case."
                )
            if name not in NUMERIC_COLUMNS:
                self._require(name, values != "", "a name in every row")
        confidence = self.columns["confidence"]
        self._require("confidence", (confidence >= 0) & (confidence <= 1), "a number from 0 to 1")
        if (correct := self.columns.get("correct")) is not None:
            self._require("correct", (correct == 0) | (correct == 1), "0 or 1")
        if (cost := self.columns.get("cost")) is not None:
            self._require("cost", np.isfinite(cost) & (cost >= 0), "a finite cost of 0 or more")

    def __len__(self) -> int:
        return self.columns["pattern"].size

    @classmethod
    def of_arrays(cls, given: Mapping[str, ArrayLike | None], role: str) -> "CaseTable":
        columns, required = {}, required_columns(role)
        for name in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS):
            if (values := given.get(name)) is not None:
                columns[name] = _as_column(values, name, role)
            elif name in required:
                raise InputError(f"The {role} cases have no {name!r}. Give {', '.join(required)}.")
        return cls(columns, lambda row: f"{role} index {row}")

    def _require(self, name: str, holds: NDArray[np.bool_], wanted: str) -> None:
        if not holds.all():
            row = int(holds.argmin())
            raise InputError(f"{self.where(row)}: {name} is {self.columns[name].item(row)!r}. Give {wanted}.")


Tables = Mapping[str, CaseTable]  # by role


def distinct_names(tables: Tables, *columns: str) -> list[str]:
    present = (table.columns[name] for table in tables.values() for name in columns if name in table.columns)
    return sorted(set().union(*present))


def positions(values: NDArray[Any], names: list[str]) -> NDArray[np.int64]:
    position = {name: index for index, name in enumerate(names)}
    return np.array([position[value] for value in values], dtype=np.int64)


def with_one_spelling(tables: Tables) -> dict[str, CaseTable]:
    """Each unit and each class is spelt alike throughout. Patterns stay text."""
    merged = {role: dict(table.columns) for role, table in tables.items()}
    where = f"The {' or '.join(tables)} table"
    for what, names in (("units", ("unit",)), ("classes", ("prediction", "label"))):
        places = [(columns, name) for columns in merged.values() for name in names if name in columns]
        spelt = iter(
            merge_spellings((text for columns, name in places for text in columns[name]), what, where)
        )
        for columns, name in places:
            columns[name] = np.array(list(islice(spelt, len(columns[name]))), dtype=object)
    return {role: replace(table, columns=merged[role]) for role, table in tables.items()}


def same_tables(first: Tables, second: Tables) -> bool:
    def as_lists(tables: Tables) -> dict[tuple[str, str], Any]:
        return {(role, n): v.tolist() for role, table in tables.items() for n, v in table.columns.items()}

    return as_lists(first) == as_lists(second)


def save_tables(tables: Tables, path: Path) -> None:
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION}
    for role, table in tables.items():
        for name, values in table.columns.items():
            if name in NUMERIC_COLUMNS:
                arrays[f"{role}.{name}"] = values
            elif max(map(len, values)) <= _LONGEST_PADDED:
                arrays[f"{role}.{name}"] = values.astype(np.str_)
            else:
                arrays[f"{role}.{name}"] = np.frombuffer(json.dumps(values.tolist()).encode(), np.uint8)
    write_npz(path, arrays)


def load_tables(path: Path) -> dict[str, CaseTable]:
    with read_npz(path, "Certify the table again.") as arrays:
        check_format({"format_version": int(arrays.pop("format_version"))}, path)
    by_role: dict[str, dict[str, ArrayLike]] = {}
    for key, values in arrays.items():
        role, name = key.split(".")
        by_role.setdefault(role, {})[name] = (
            json.loads(values.tobytes()) if values.dtype == np.uint8 else values
        )
    return {role: CaseTable.of_arrays(columns, role) for role, columns in by_role.items()}


def _as_column(values: ArrayLike, name: str, role: str) -> NDArray[Any]:
    if name in NUMERIC_COLUMNS:
        try:
            return np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"The {role} column {name} is not numeric ({error}). Give numbers.") from None
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    return np.array([_as_name(value) for value in array.flat], dtype=object).reshape(array.shape)


def _as_name(value: object) -> str:
    """Data frames mark a missing name with None, NaN or NA."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "" if not isinstance(value, str) and text in ("None", "nan", "<NA>") else text
