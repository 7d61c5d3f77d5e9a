"""Loads pickles of arrays and containers. Nothing that a file names is imported or called."""

import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from routecert.errors import InputError
from routecert.readers.arrays import check_fits_memory


class _Dtype:
    """Stands in for NumPy's, whose pickled flags could make raw bytes pass for object pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.real = np.dtype(str(code))
        if self.real.kind not in "biufSUO":
            raise ValueError(f"an array has the type {code}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, content = state[-4:]
        if dtype.real.hasobject and len(content) != np.prod(shape, dtype=object):
            raise ValueError("an array has the wrong length")
        super().__setstate__((1, shape, dtype.real, fortran, content))


def _empty_array(*_: object) -> _Array:
    return np.empty(0).view(_Array)


def _scalar(dtype: _Dtype, content: bytes | str) -> object:
    if dtype.real.itemsize == 0:
        return ""
    return np.frombuffer(_latin1(content) if isinstance(content, str) else content, dtype.real)[0]


def _from_buffer(
    content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any, axes: Any = None
) -> object:
    flat = np.frombuffer(content, dtype.real)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


def _latin1(text: str = "", *_: object) -> bytes:
    return text.encode("latin-1")


_ALLOWED: dict[str, object] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _latin1,
    "builtins.bytes": _latin1,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, tuple, set, frozenset)},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if known not in _ALLOWED:
            raise InputError(f"{module}.{name}")
        return _ALLOWED[known]


def load_pickle(path: Path) -> Any:
    """Load NumPy arrays, numbers and text in dicts, lists, tuples and sets, and refuse anything else."""
    check_fits_memory(path, path.stat().st_size, "Build the cache once on a larger machine.")
    try:
        with path.open("rb") as file:
            return _Unpickler(file, encoding="latin-1").load()
    except InputError as error:
        raise InputError(
            f"{path} asks for {error}, which could run code. Only NumPy arrays and plain containers are "
            "loaded: get the original feature file, or save it with those alone."
        ) from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} is truncated or is no pickle of arrays ({error}). Fetch it again."
        ) from None
