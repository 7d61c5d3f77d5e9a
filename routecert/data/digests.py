"""Hashes by which equal rows are known, whatever their order."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from routecert.data.gaps import normalized
from routecert.readers.names import plain


def row_digests(values: NDArray[np.float32], names: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """A hash of each row of values (n, width), with the hashes (n, columns) of its categories' names."""
    rows = normalized(values).astype("<f4", order="C", copy=False).view(np.uint8)
    if names is not None:
        rows = np.concatenate([rows, names.astype("<i8", order="C").view(np.uint8)], axis=1)
    return np.frombuffer(b"".join(hashlib.blake2b(row.data, digest_size=8).digest() for row in rows), "<i8")


def name_digest(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(plain(name).encode(), digest_size=7).digest())


def text_digests(texts: Iterable[str]) -> NDArray[np.float32]:
    """(n, 2) a hash of 48 bits, in halves that float32 holds exactly."""
    whole = [
        int.from_bytes(hashlib.blake2b(t.encode(errors="replace"), digest_size=6).digest()) for t in texts
    ]
    return np.array([divmod(own, 1 << 24) for own in whole], dtype=np.float32).reshape(-1, 2)
