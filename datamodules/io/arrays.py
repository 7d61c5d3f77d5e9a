"""Reads named arrays (HDF5 or NPZ) in blocks of cases, which answer as a table does."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.io.caching import check_fits_memory
from routecert.errors import InputError


@dataclass(frozen=True)
class ArrayBlock:
    """Some consecutive cases of arrays whose first axis is the case."""

    path: Path
    arrays: Mapping[str, Any]
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, row: int) -> str:
        return f"{self.path} index {self.rows[row]}"

    def text(self, name: str) -> NDArray[np.str_]:
        values = self._read(name)
        if values.size != len(self):
            raise InputError(
                f"{name!r} of {self.path} is {self.arrays[name].shape}. Give one value per case."
            )
        texts = (v.decode("utf-8", "replace") if isinstance(v, bytes) else v for v in values.ravel().tolist())
        return np.array(["" if text != text else str(text).strip() for text in texts], dtype=np.str_)

    def numbers(self, name: str, allow_missing: bool = True) -> NDArray[Any]:
        values = self._read(name)
        if values.dtype.kind not in "biuf":
            raise InputError(f"{name!r} of {self.path} is of type {values.dtype}, which is not a number.")
        return values

    def _read(self, name: str) -> NDArray[Any]:
        return np.asarray(self.arrays[name][self.rows.start : self.rows.stop])


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(f"{path} is truncated or is not HDF5 ({error}). Restore it from a copy.") from None
    with file:
        yield file


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5", ".npz") or bool(h5py.is_hdf5(path))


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
    with open_hdf5(path) as file:
        names: list[str] = []
        file.visit(names.append)
        yield {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}


def load_array(path: Path, arrays: Mapping[str, Any], name: str) -> Any:
    try:
        array = arrays[name]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {name!r} of {path} ({error}). Save it again, as numbers or fixed-width text."
        ) from None
    if not 1 <= np.ndim(array) <= 3 or not all(array.shape):
        raise InputError(
            f"{name!r} of {path} has the shape {np.shape(array)}. Give (cases,), (cases, features) or "
            "(cases, channels, time)."
        )
    return array
