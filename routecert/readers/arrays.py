"""Reads named arrays (HDF5, NPZ or MATLAB) in blocks of cases, which answer as a table does."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from routecert.errors import InputError
from routecert.readers.header import Header

if TYPE_CHECKING:
    import h5py

_SUFFIXES = (".h5", ".hdf5", ".npz", ".mat")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True)
class ArrayBlock:
    """Some consecutive cases of arrays whose first axis is the case."""

    header: Header
    arrays: Mapping[str, Any]
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "ArrayBlock":
        return ArrayBlock(self.header, self.arrays, self.rows[rows])

    def where(self, row: int) -> str:
        return f"{self.header.path} index {self.rows[row]}"

    def strings(self, name: str) -> list[str]:
        values = self._read(name)
        if values.size != len(self):
            raise InputError(
                f"{name!r} of {self.header.path} has {values.shape[1:]} values per case. Give one."
            )
        texts = (v.decode("utf-8", "replace") if isinstance(v, bytes) else v for v in values.ravel().tolist())
        return ["" if text != text else str(text).strip() for text in texts]

    def cells_of(self, name: str) -> list[Any]:
        """Each case's path, or its array."""
        values = self._read(name)
        return list(values) if values.dtype.kind in "biuf" and values.ndim > 1 else self.strings(name)

    def is_typed_text(self, name: str) -> bool:
        return self[:1]._read(name).dtype.kind in "OSU"

    def numbers_or_faults(self, name: str) -> tuple[NDArray[Any], dict[int, str]]:
        """As for a table. An array has one type, so no single cell can be at fault."""
        values = self._read(name)
        if values.dtype.kind not in "biuf":
            raise InputError(
                f"{name!r} of {self.header.path} is of type {values.dtype}, which is not a number. "
                "Give numbers, or train with it in data.categorical."
            )
        return values, {}

    def _read(self, name: str) -> NDArray[Any]:
        try:
            return np.asarray(self.arrays[self.header.spelling_of(name)][self.rows.start : self.rows.stop])
        except OSError as error:
            raise InputError(
                f"Cannot read {name!r} of {self.header.path}: it is damaged, or compressed in an unknown way "
                f"({error}). Restore it from a copy, or save it with gzip."
            ) from None


class _Transposed:
    """MATLAB writes HDF5 with the axes in reverse."""

    def __init__(self, stored: "h5py.Dataset") -> None:
        self.stored, self.shape = stored, stored.shape[::-1]

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, cases: slice) -> Any:
        return self.stored[..., cases].T


@contextmanager
def open_hdf5(path: Path) -> Iterator["h5py.File"]:
    import h5py
    import hdf5plugin  # noqa: F401  (importing it adds Blosc, Zstandard and other compressions)

    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(f"{path} is truncated or is not HDF5 ({error}). Restore it from a copy.") from None
    with file:
        yield file


def holds_arrays(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in _SUFFIXES or file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE


def unmasked(values: object) -> NDArray[Any]:
    """An array in which each masked entry is missing: NaN among numbers, and None otherwise."""
    if not isinstance(values, np.ma.MaskedArray) or not np.ma.is_masked(values):
        return np.asarray(values)
    # A column of whole numbers may hold ids, which floats would round.
    if values.dtype.kind == "f" or (values.ndim > 1 and values.dtype.kind in "biu"):
        return np.where(values.mask, np.nan, values.data)
    return np.where(values.mask, np.array(None), values.data)


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, Any]]:
    """The arrays by name. Each is read when it is indexed, and for NPZ when it is looked up."""
    if path.suffix.lower() == ".npz":
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        except zipfile.BadZipFile as error:
            raise InputError(
                f"{path} is truncated or is not NPZ ({error}). Restore it from a copy."
            ) from None
        check_fits_memory(path, size, "Save the arrays as HDF5, which streams.")
        with np.load(path, allow_pickle=False) as stored:
            yield stored
        return
    import h5py

    is_matlab = path.suffix.lower() == ".mat"
    if is_matlab and not h5py.is_hdf5(path):
        yield _old_matlab(path)
        return
    with open_hdf5(path) as file:
        names: list[str] = []
        file.visit(names.append)
        arrays = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        yield _new_matlab(file, arrays) if is_matlab else arrays


def _new_matlab(file: "h5py.File", stored: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {name: array for name, array in stored.items() if not name.startswith("#")}
    lengths = {array.shape[:1] for array in arrays.values()}
    if (
        len(lengths) == 1
        and lengths != {(1,)}
        and not any("MATLAB_class" in a.attrs for a in arrays.values())
    ):
        return arrays  # plain HDF5 under MATLAB's suffix

    def text_at(reference: Any) -> str:
        cell = file[reference]
        if cell.attrs.get("MATLAB_empty"):
            return ""
        is_text = cell.attrs.get("MATLAB_class") == b"char"
        return "".join(map(chr, cell[()].ravel())) if is_text else _cell_text(cell[()])

    return _rows_as_cases(
        {
            name: np.vectorize(text_at, [str])(array[()].T) if array.dtype == object else _Transposed(array)
            for name, array in arrays.items()
        }
    )


def _cell_text(cell: Any) -> str:
    return " ".join(map(str, np.ravel(cell).tolist()))


def _rows_as_cases(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """MATLAB has no arrays of one axis, so a value per case may come as a row."""
    lengths = {len(array) for array in arrays.values()}
    rows = {name for name, own in arrays.items() if len(own.shape) == 2 and len(own) == 1}
    is_row = {
        name: name in rows and (own.shape[1] in lengths or lengths == {1}) for name, own in arrays.items()
    }
    return {name: array[:1][0] if is_row[name] else array for name, array in arrays.items()}


def _old_matlab(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat

    check_fits_memory(path, path.stat().st_size, "Save it with -v7.3, which streams.")
    try:
        arrays = {name: array for name, array in loadmat(path).items() if isinstance(array, np.ndarray)}
    except Exception as error:  # scipy has no one type for a damaged file
        raise InputError(f"{path} is truncated or is no MATLAB file ({error}). Save it again.") from None
    as_text = np.vectorize(_cell_text, [str])
    return _rows_as_cases(
        {name: as_text(own) if own.dtype == object else own for name, own in arrays.items()}
    )


def load_array(path: Path, arrays: Mapping[str, Any], name: str) -> Any:
    try:
        array = arrays[name]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {name!r} of {path} ({error}). Save it again, as numbers or fixed-width text."
        ) from None
    if not 1 <= len(array.shape) <= 4 or not all(array.shape):
        raise InputError(
            f"{name!r} of {path} has the shape {array.shape}. Give (cases,), (cases, features), "
            "(cases, channels, time) or (cases, channels, height, width)."
        )
    return array


def check_fits_memory(path: Path, n_bytes: int, remedy: str) -> None:
    """For formats that can only be read whole."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else n_bytes
    if n_bytes > memory:
        raise InputError(
            f"{path} must be read whole, and its {n_bytes / 1e9:.1f} GB exceed this machine's "
            f"{memory / 1e9:.1f} GB of memory. {remedy}"
        )
