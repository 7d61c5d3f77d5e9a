"""Random numbers that depend on an id and a seed, and on nothing else."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def uniforms(ids: NDArray[np.str_], seed: int, purpose: str, count: int = 1) -> NDArray[np.float64]:
    """Return (ids, count) draws from [0, 1). Different purposes give independent draws."""
    prefix = f"{purpose}\0{seed}\0"
    digests = bytearray()
    for name in ids.tolist():
        digests += hashlib.shake_128((prefix + name).encode()).digest(8 * count)
    words = np.frombuffer(digests, dtype="<u8").reshape(len(ids), count)
    return np.asarray((words >> np.uint64(11)) / 2.0**53, dtype=np.float64)


def shuffled(ids: NDArray[np.str_], seed: int, purpose: str) -> NDArray[np.int64]:
    """The positions of `ids` in a random order, which is the same however they were listed."""
    return np.argsort(uniforms(ids, seed, purpose)[:, 0], kind="stable")
