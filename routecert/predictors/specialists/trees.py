"""Running stored trees with NumPy, by the bit vectors of QuickScorer (Lucchese et al., 2015).

Each split rules out the leaves on the side that a case does not take, which leaves one in each tree. The
splits on one column together rule out a set that depends only on the value's rank among their thresholds.
So a case needs one row of a table for each column, and no tree is walked.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Floats

TREE_DEPTH = 7
_BLOCK_CELLS = 1 << 18  # gathered at once, to stay in the cache


class Trees:
    """From one table of nodes. A tree's splits come before its leaves, and a leaf's children are itself.

    `roots` is (models, rounds, trees per round). A case goes right where its value exceeds the threshold.
    """

    def __init__(self, stored: Mapping[str, NDArray[Any]]) -> None:
        roots, self._tree = np.unique(stored["roots"], return_inverse=True)
        self._tree, self._value = self._tree.reshape(stored["roots"].shape), stored["value"]
        (left, right), node = stored["children"].reshape(-1, 2).T, np.arange(len(self._value))
        splits = np.flatnonzero(left != node)
        tree = np.searchsorted(roots, node, side="right") - 1
        self._first_leaf = roots + np.bincount(tree[splits], minlength=len(roots))
        leaves = np.where((left == node) & (tree >= 0), 1 << (node - self._first_leaf[tree]).clip(0), 0)
        for _ in range(TREE_DEPTH):
            leaves = leaves[left] | leaves[right]
        kind = np.min_scalar_type(leaves.max())
        self._all_leaves, self._columns = leaves[roots].astype(kind), list[tuple[int, Floats, NDArray[Any]]]()
        for column in np.unique(stored["column"][splits]).tolist():
            own = splits[stored["column"][splits] == column]
            thresholds, rank = np.unique(stored["threshold"][own], return_inverse=True)
            above, below = np.zeros((2, len(thresholds) + 1, len(roots)), dtype=kind)
            np.bitwise_or.at(above, (rank + 1, tree[own]), leaves[left[own]].astype(kind))
            np.bitwise_or.at(below, (rank, tree[own]), leaves[right[own]].astype(kind))
            for step in range(len(thresholds)):
                above[step + 1] |= above[step]
                below[-step - 2] |= below[-step - 1]
            self._columns.append((column, thresholds, ~(above | below)))

    def logits(self, columns: Floats, models: slice) -> Floats:
        """(models, n, C)."""
        trees = self._tree[models]
        span = slice(trees.min(), trees.max() + 1)
        ranks = [
            (np.searchsorted(edges, columns[:, column]), table[:, span])
            for column, edges, table in self._columns
        ]
        step, sums = max(1, _BLOCK_CELLS // trees.size), []
        for first in range(0, len(columns), step):
            leaves = np.tile(self._all_leaves[span], (min(step, len(columns) - first), 1))
            for rank, table in ranks:
                leaves &= table[rank[first : first + step]]
            values = self._value.take(self._first_leaf[span] + np.bitwise_count(leaves - 1), mode="clip")
            if (
                values.shape[1] != trees.size or trees.min() == 0
            ):  # some models are padded with the empty tree
                values = values.take(trees.ravel() - span.start, axis=1)
            sums.append(np.ones(trees.shape[1], np.float32) @ values.reshape(-1, *trees.shape))
        logits = np.concatenate(sums).transpose(1, 0, 2)
        return np.concatenate([np.zeros_like(logits), logits], axis=2) if logits.shape[2] == 1 else logits
