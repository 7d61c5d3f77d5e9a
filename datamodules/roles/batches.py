"""The cases of one role as a torch data set that hands out whole batches."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from routecert.datamodules.case_set import CaseSet, Rows
from routecert.datamodules.roles.masking import as_bits
from routecert.protocols import Batch
from routecert.task import Task


class RoleCases(Dataset[Batch]):
    """Reads each batch from `cases.values`, or from memory once `hold` was called.

    Args:
        cases: The whole data set.
        task: Its task, with only the categories that the models may know.
        rows: The role's cases.
        masks: (rows, 3) the observed, available and present patterns.
    """

    def __init__(self, cases: CaseSet, task: Task, rows: Rows, masks: NDArray[np.int64]) -> None:
        self.cases, self.task, self.rows, self.masks = cases, task, rows, masks
        self.held: dict[str, NDArray[np.float32]] | None = None
        self._columns = [np.asarray(columns) for columns in cases.columns]
        self._recodings: list[tuple[str, int, NDArray[np.float32]]] = []
        for stored, source in zip(cases.task.sources, task.sources, strict=True):
            for column, values in stored.format.categories.items():
                known = {value: code for code, value in enumerate(source.format.categories[column])}
                # The last entry serves the stored code -1 of an absent source.
                codes = np.array([*(known.get(value, -1) for value in values), -1], dtype=np.float32)
                self._recodings.append((source.name, source.format.channels.index(column), codes))

    def __len__(self) -> int:
        return len(self.rows)

    def hold(self) -> None:
        held = {s.name: np.empty((len(self), *s.format.shape), np.float32) for s in self.task.sources}
        in_file_order = np.argsort(self.rows)
        for block in self.cases.blocks(self.rows):
            positions = in_file_order[block]
            for name, values in self.read(self.rows[positions]).items():
                held[name][positions] = values
        self.held = held

    def read(self, rows: Rows) -> dict[str, NDArray[np.float32]]:
        values = self.cases.values[rows]
        sources = {
            source.name: values.take(columns, axis=1).reshape(len(rows), *source.format.shape)
            for source, columns in zip(self.task.sources, self._columns, strict=True)
        }
        for name, column, codes in self._recodings:
            stored = sources[name][:, column]
            is_filled = ~np.isnan(stored)
            stored[is_filled] = codes[stored[is_filled].astype(np.int64)]
        return sources

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])

    def __getitems__(self, indices: Sequence[int]) -> Batch:
        cases, positions = self.cases, np.asarray(indices)
        rows = self.rows[positions]
        sources = self.read(rows) if self.held is None else {k: v[positions] for k, v in self.held.items()}
        observed, available, present = (
            torch.from_numpy(as_bits(patterns, len(sources))) for patterns in self.masks[positions].T
        )
        batch = Batch(
            sources={name: torch.from_numpy(values) for name, values in sources.items()},
            observed=observed,
            available=available,
            present=present,
            label=torch.from_numpy(cases.label[rows]),
            case_id=cases.case_id[rows].tolist(),
            unit=cases.unit[rows].tolist(),
        )
        if cases.extra_targets is not None:
            batch["extra_targets"] = torch.from_numpy(cases.extra_targets[rows])
        if cases.truth is not None:
            batch["truth"] = torch.from_numpy(cases.truth[rows])
        if cases.attributes:
            batch["attributes"] = {name: groups[rows].tolist() for name, groups in cases.attributes.items()}
        return batch


def already_collated(batch: object) -> object:
    return batch
