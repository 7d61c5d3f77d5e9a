"""NumPy's array types by name, patterns as masks, and models as flat mappings of arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]
N_FOLDS = 4


def to_masks(patterns: Ints | int, n_sources: int) -> Bools:
    """Turn patterns (...) into booleans (..., M)."""
    return np.asarray(np.asarray(patterns)[..., None] >> np.arange(n_sources) & 1, dtype=np.bool_)


def to_patterns(masks: Bools) -> Ints:
    return np.asarray(masks @ (1 << np.arange(masks.shape[-1])), dtype=np.int64)


def rows_by_value(values: Ints) -> list[tuple[int, Ints]]:
    """Each distinct value, with the rows that hold it."""
    if len(values) and (values == values[0]).all():  # the usual case, which needs no sorting
        return [(int(values[0]), np.arange(len(values)))]
    order = np.argsort(values, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(values[order])) + 1)
    return [(int(values[rows[0]]), rows) for rows in groups if len(rows)]


def log_softmax(logits: Floats) -> Floats:
    """Over the last axis. SciPy has one, and importing it would double the time of a short `predict`."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def nested(**groups: Mapping[str, NDArray[Any]]) -> Arrays:
    """Join groups of arrays under names such as `group.array`."""
    return {f"{group}.{name}": array for group, own in groups.items() for name, array in own.items()}


def group_of(arrays: Mapping[str, NDArray[Any]], group: str) -> Arrays:
    prefix = f"{group}."
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def unit_folds(units: NDArray[np.str_], random: np.random.Generator) -> Ints:
    """Whole units, as new cases come from other units. Too few units are divided case by case."""
    numbers: dict[str, int] = {}  # by first appearance, as names may be mere row numbers
    unit = np.array([numbers.setdefault(name, len(numbers)) for name in units.tolist()], dtype=np.int64)
    if len(numbers) < N_FOLDS:
        return random.permutation(len(units)) % N_FOLDS
    return random.permutation(len(numbers))[unit] % N_FOLDS


def medians(values: Floats) -> Floats:
    """Over the first axis, without the gaps. It is one of the values, or 0 where there are only gaps."""
    middle = (~np.isnan(values)).sum(axis=0, keepdims=True) // 2
    return np.asarray(np.nan_to_num(np.take_along_axis(np.sort(values, axis=0), middle, axis=0)[0]))
