"""Between Arrow and NumPy. Arrow's own conversions import pandas, which takes longer than a prediction."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


EMPTY_TEXT, NO_TEXT = text_array([""])[0], pa.nulls(1, pa.string())[0]
_NAN = pa.Array.from_buffers(pa.float64(), 1, [None, pa.py_buffer(np.array([np.nan]))])[0]


def to_floats(cells: pa.Array) -> NDArray[np.float64]:
    """A copy, with NaN for null."""
    numbers = cells.cast(pa.float64(), safe=False)
    return np.array(np.from_dlpack(numbers.fill_null(_NAN) if numbers.null_count else numbers), np.float64)


def to_mask(flags: pa.Array) -> NDArray[np.bool_]:
    """False for null."""
    return np.asarray(to_floats(flags) == 1)
