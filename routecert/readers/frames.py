"""Data frames and mappings of arrays, in the forms that the readers of files give."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas
import pyarrow as pa
from numpy.typing import NDArray

from routecert.errors import InputError
from routecert.readers.arrays import unmasked
from routecert.readers.header import Header

FRAME = "The frame"


class Frame:
    """Columns or arrays under their names as text. What was given is never changed.

    It takes a pandas frame, any table with the Arrow interface, a list of rows by name, or arrays by name.
    """

    def __init__(self, given: object) -> None:
        has_index = isinstance(given, pandas.DataFrame)
        if isinstance(given, list) and all(isinstance(row, Mapping) for row in given):
            given = pandas.DataFrame(given)
        elif hasattr(given, "__arrow_c_stream__") and not isinstance(given, pandas.DataFrame | pandas.Series):
            given = pa.table(given).to_pandas(types_mapper=pandas.ArrowDtype)
        if not isinstance(given, pandas.DataFrame | Mapping):
            raise InputError(
                f"The cases are a {type(given).__name__}. Give a pandas frame, or arrays by name."
            )
        if isinstance(given, Mapping) and not given:
            raise InputError("The mapping of arrays is empty. Give at least the cases' ids.")
        whole = _with_index(given) if isinstance(given, pandas.DataFrame) else given
        self.header = Header(FRAME, map(str, whole.keys()))
        self.columns = {
            str(name): values if isinstance(values, pandas.Series) else _column(str(name), values)
            for name, values in whole.items()
        }
        self._n_cases = len(
            given if isinstance(given, pandas.DataFrame) else next(iter(self.columns.values()))
        )
        for name, values in self.columns.items():
            if len(values) != len(self):
                raise InputError(
                    f"{name!r} has {len(values):,} cases, and others {len(self):,}. Give one row per case."
                )
        self._index = given.index if isinstance(given, pandas.DataFrame) and has_index else None
        self._converted: dict[str, pa.Array] = {}

    def __len__(self) -> int:
        return self._n_cases

    def add_label(self, values: Any) -> str:
        """Take labels that were given apart, and return the name of their column."""
        if (
            isinstance(values, pandas.Series)
            and self._index is not None
            and not values.index.equals(self._index)
        ):
            raise InputError("The label's index is not the frame's. Align them, or give `label.to_numpy()`.")
        column = values if isinstance(values, pandas.Series) else _array("label", values)
        if column.shape not in ((len(self),), (len(self), 1)):
            raise InputError(
                f"The label has the shape {column.shape}, for {len(self):,} cases. Give one each."
            )
        name = own if isinstance(own := getattr(values, "name", None), str) and own else "label"
        if name in self.columns and pandas.Series(self.columns[name]).equals(column):
            return name  # so that it is refused among the sources
        while self.header.matches(name):
            name += "_"
        self.columns[name] = column if column.ndim == 1 else np.ravel(column)
        self.header = Header(FRAME, self.columns)
        return name

    def is_table(self, names: Sequence[str]) -> bool:
        return all(self.columns[name].ndim == 1 for name in names)

    def is_categorical(self, name: str) -> bool:
        """Whether a column's type says that it holds categories."""
        kind = self.columns[name].dtype
        if isinstance(kind, pandas.ArrowDtype):
            return bool(pa.types.is_dictionary(kind.pyarrow_dtype))
        return isinstance(kind, pandas.CategoricalDtype)

    def holds_text(self, name: str) -> bool:
        column = self.columns[name]
        return column.ndim == 1 and pandas.api.types.infer_dtype(column, skipna=True) in ("string", "bytes")

    def holds_times(self, name: str) -> bool:
        return self.columns[name].dtype.kind in "mM"

    def as_arrow(self, names: Sequence[str]) -> pa.Table:
        return pa.table({name: self._arrow_column(name) for name in names})

    def as_arrays(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Numbers, or text of a fixed width."""
        arrays = {}
        for name in names:
            if (values := np.asarray(self.columns[name])).dtype == object and values.ndim == 1:
                cells = self._arrow_column(name)
                is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
                values = np.array(cells.fill_null("").to_pylist() if is_text else cells.cast("float64"))
            if values.dtype == object:
                raise InputError(
                    f"{name!r} holds objects that are not numbers. Give it as an array of floats."
                )
            arrays[name] = values
        return arrays

    def _arrow_column(self, name: str) -> pa.Array:
        if name not in self._converted:
            self._converted[name] = _to_arrow(name, self.columns[name])
        return self._converted[name]


def _with_index(frame: pandas.DataFrame) -> pandas.DataFrame:
    """An index that has a name or holds dates is a column too, as it may be the patient or the day."""
    index, names = frame.index, set(map(str, frame.columns))
    if isinstance(index, pandas.DatetimeIndex) and index.name is None:
        index = index.rename("index")
    levels = {str(name): level for level, name in enumerate(index.names) if name is not None}
    added = {name: index.get_level_values(level) for name, level in levels.items() if name not in names}
    return frame.assign(**added) if added and frame.columns.nlevels == 1 else frame


def _column(name: str, values: object) -> Any:
    """Clips or images of several sizes stay one object each."""
    if isinstance(values, list) and any(isinstance(cell, np.ndarray) for cell in values):
        if len({getattr(cell, "shape", None) for cell in values}) > 1:
            return pandas.Series(values, dtype=object)
    elif isinstance(values, list) and any(
        isinstance(cell, bytes) or hasattr(cell, "getexif") for cell in values
    ):
        return pandas.Series(values, dtype=object)
    return _array(name, values)


def _is_array(cell: object) -> bool:
    """Or an image of Pillow's."""
    return isinstance(cell, list | np.ndarray) or hasattr(cell, "getexif")


def _as_file(cell: Any) -> bytes:
    """Arrow holds no arrays of several shapes, so each becomes the content of a file."""
    file = io.BytesIO()
    if hasattr(cell, "getexif"):
        cell.save(file, "TIFF", exif=cell.getexif())
    else:
        np.save(file, _array("A cell", cell), allow_pickle=False)
    return file.getvalue()


def _array(name: str, values: object) -> NDArray[Any]:
    try:
        array = unmasked(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name!r} is no regular array ({error}). Give every case the same shape.") from None
    if not array.ndim:
        raise InputError(f"{name!r} is a single value. Give one row per case.")
    return array


def _to_arrow(name: str, values: Any) -> pa.Array:
    series = values if isinstance(values, pandas.Series) else pandas.Series(values, copy=False)
    if isinstance(series.dtype, pandas.CategoricalDtype | pandas.SparseDtype):
        series = series.astype(object)
    if series.dtype == object and any(map(_is_array, series)):
        files = [_as_file(cell) if _is_array(cell) else None for cell in series]
        return pa.StructArray.from_arrays([pa.array(files, pa.large_binary())], ["bytes"])
    try:
        column = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed kinds, which a file would hold as text
        column = pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column
