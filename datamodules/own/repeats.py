"""Data in which equal rows are to be expected, and are no sign of copies."""

from collections.abc import Sequence

import numpy as np

from routecert.arrays import Ints
from routecert.datamodules.case_set import Values
from routecert.task import Task

_SHORT = 60  # letters


def repeat_by_chance(task: Task, values: Values, columns: Sequence[range], digest: Ints) -> bool:
    """Models' bare answers, or short texts of which most occur once."""
    if task.calls and not any(call.confidence or call.price for call in task.calls.values()):
        return all(source.format.raw is None for source in task.sources)
    if not all(source.format.raw and source.format.raw.kind == "text" for source in task.sources):
        return False
    _, first, counts = np.unique(digest, return_index=True, return_counts=True)
    lengths = values[first[counts > 1]][:, [own[-1] for own in columns]].sum(axis=1)
    return bool((counts == 1).sum() > len(digest) / 2 and (lengths <= _SHORT).all())
