"""Data frames and mappings of arrays, in the forms that the readers of files give."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas
import pyarrow as pa
from numpy.typing import NDArray

from routecert.errors import InputError


def columns_of(given: object) -> dict[str, Any]:
    """Each column or array under its name as text. Nothing is copied or changed."""
    if not isinstance(given, pandas.DataFrame | Mapping):
        raise InputError(f"The cases are a {type(given).__name__}. Give a pandas frame, or arrays by name.")
    columns: dict[str, Any] = {}
    for name, values in given.items():
        if str(name) in columns:
            raise InputError(f"The frame has two columns named {str(name)!r}. Keep one, or rename it.")
        columns[str(name)] = values if isinstance(values, pandas.Series) else _array(str(name), values)
    if not columns and isinstance(given, Mapping):
        raise InputError("The mapping of arrays is empty. Give at least the cases' ids.")
    n = n_cases(given, columns)
    for name in (name for name, values in columns.items() if len(values) != n):
        raise InputError(
            f"{name!r} has {len(columns[name]):,} cases, and others {n:,}. Give one row per case."
        )
    return columns


def n_cases(given: object, columns: Mapping[str, Any]) -> int:
    return len(given) if isinstance(given, pandas.DataFrame) else len(next(iter(columns.values())))


def is_table(columns: Mapping[str, Any]) -> bool:
    return all(values.ndim == 1 for values in columns.values())


def holds_categories(column: Any) -> bool:
    if isinstance(column.dtype, pandas.CategoricalDtype):
        return True
    return column.ndim == 1 and pandas.api.types.infer_dtype(column, skipna=True) in ("string", "bytes")


def as_arrow(columns: Mapping[str, Any], names: Collection[str]) -> pa.Table:
    return pa.table({name: _arrow_column(name, values) for name, values in columns.items() if name in names})


def as_arrays(columns: Mapping[str, Any], names: Collection[str]) -> dict[str, NDArray[Any]]:
    """Numbers, or text of a fixed width."""
    arrays = {}
    for name in (name for name in columns if name in names):
        if (values := np.asarray(columns[name])).dtype == object and values.ndim == 1:
            cells = _arrow_column(name, columns[name])
            is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
            values = np.array(cells.fill_null("").to_pylist() if is_text else cells.cast("float64"))
        if values.dtype == object:
            raise InputError(f"{name!r} holds objects that are not numbers. Give it as an array of floats.")
        arrays[name] = values
    return arrays


def _array(name: str, values: object) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name!r} is no regular array ({error}). Give every case the same shape.") from None
    if not array.ndim:
        raise InputError(f"{name!r} is a single value. Give one row per case.")
    return array


def _arrow_column(name: str, values: Any) -> pa.Array:
    series = pandas.Series(values, copy=False)
    if isinstance(series.dtype, pandas.CategoricalDtype | pandas.SparseDtype):
        series = series.astype(object)
    try:
        column = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed kinds, which a file would hold as text
        column = pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    if pa.types.is_nested(column.type):
        raise InputError(f"The column {name!r} holds lists. Give it as an array, in a mapping by name.")
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column
