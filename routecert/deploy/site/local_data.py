"""A site's labelled cases, divided into roles and served as a data set is."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from routecert.acquire.guard.limits import obtainable
from routecert.arrays import Floats
from routecert.data.answers import rough_classes
from routecert.data.live import LiveCases
from routecert.deploy.serving import Server
from routecert.errors import InputError
from routecert.protocols import Batch
from routecert.splits import Population, Role
from routecert.task import Task

_BATCH = 128


@dataclass(frozen=True)
class LocalCases:
    """n cases with every source that they have. One that cannot be read is infinite, so it declines."""

    task: Task
    case_id: NDArray[np.str_]
    unit: NDArray[np.str_] | None
    label: NDArray[np.int64]
    values: Mapping[str, NDArray[np.float32]]
    masks: NDArray[np.int64]  # (n, 3) the observed, available and present patterns
    truth: Floats  # (n, any) for open answers, whose `label` is a rough class

    @classmethod
    def read(cls, server: Server, blocks: Iterable[LiveCases], notes: list[str]) -> "LocalCases":
        task, parts, faults = server.task, [], dict[str, str]()
        for cases in blocks:
            lacking = task.full_pattern & ~int(np.bitwise_or.reduce(cases.at_hand | cases.unavailable))
            if lacking:
                raise InputError(
                    f"The cases lack the source {task.pattern_name(lacking)}. Give every source, as any may "
                    "be bought. Leave its cells empty if your site cannot have it."
                )
            parts.append(_whole(server, cases, faults))
        if faults:
            notes.append(f"{len(faults):,} cases cannot be read in full.")
            # The notes go into the bundle, and this names a case.
            warnings.warn(f"{notes[-1]} Here is one: {next(iter(faults.values()))}", stacklevel=2)
        if not parts:
            raise InputError("There are no cases. Check the path.")
        units = None if parts[0].unit is None else np.concatenate([np.asarray(p.unit) for p in parts])
        joined = {
            name: np.concatenate([getattr(p, name) for p in parts])
            for name in ("case_id", "label", "masks", "truth")
        }
        joined |= {"label": rough_classes(joined["truth"])} if task.truth else {}
        values = {name: np.concatenate([part.values[name] for part in parts]) for name in task.names}
        return cls(task, unit=units, values=values, **joined)

    def side_by_side(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return np.hstack([values[rows].reshape(len(rows), -1) for values in self.values.values()])

    def batches(self, rows: NDArray[np.int64]) -> Iterator[Batch]:
        bits, units = 1 << np.arange(len(self.values)), self.case_id if self.unit is None else self.unit
        for start in range(0, len(rows), _BATCH):
            own = rows[start : start + _BATCH]
            observed, available, present = torch.from_numpy(self.masks[own].T[..., None] & bits > 0)
            yield Batch(
                sources={name: torch.from_numpy(values[own]) for name, values in self.values.items()},
                observed=observed,
                available=available,
                present=present,
                label=torch.from_numpy(self.label[own]),
                truth=torch.from_numpy(self.truth[own]),
                case_id=self.case_id[own].tolist(),
                unit=units[own].tolist(),
            )


@dataclass(frozen=True)
class LocalSplits:
    """As a `SplitRecord`, with no training roles."""

    case_ids: Mapping[Role, Sequence[str]]
    units: Mapping[Role, Sequence[str]]
    population: Population


class LocalData:
    """What a `Router` needs of a data set."""

    def __init__(
        self, cases: LocalCases, task: Task, rows: Mapping[Role, NDArray[np.int64]], who: Population
    ) -> None:
        self.task, self._cases, self._rows = task, cases, rows
        units = cases.case_id if cases.unit is None else cases.unit
        named = (
            {role: names[own].tolist() for role, own in rows.items()} for names in (cases.case_id, units)
        )
        self.splits = LocalSplits(next(named), next(named), who)

    def loader(self, role: Role) -> Iterator[Batch]:
        return self._cases.batches(self._rows[role])


def _whole(server: Server, cases: LiveCases, faults: dict[str, str]) -> LocalCases:
    task, n = server.task, len(cases)
    present, values = obtainable(task, cases.unavailable), {}
    for index, source in enumerate(task.sources):
        values[source.name] = own = np.zeros((n, *source.format.shape), np.float32)
        if len(rows := np.flatnonzero(present >> index & 1)):
            own[rows], found = cases.read(source, rows)
            own[[*found, *cases.faults]] = np.inf
            faults.update({cases.case_id[row]: fault for row, fault in {**found, **cases.faults}.items()})
    start = (server.starts(cases.start) | task.mandatory_pattern) & present
    start = obtainable(task, task.full_pattern & ~start)
    masks = np.stack([start, present if server.coverage.can_buy else start, present], axis=1)
    units = None if cases.unit is None else np.array(cases.unit, dtype=str)
    if cases.truth is None:
        return LocalCases(
            task,
            np.array(cases.case_id, dtype=str),
            units,
            _classes(task, cases),
            values,
            masks,
            np.empty((n, 0)),
        )
    for row in set(np.flatnonzero(np.isnan(cases.truth[:, 0])).tolist()) - set(cases.faults):
        raise InputError(
            f"The case {cases.case_id[row]} has no label. "
            "Leaving it out could bias the certificate, so give it one."
        )
    return LocalCases(
        task, np.array(cases.case_id, dtype=str), units, np.zeros(n, np.int64), values, masks, cases.truth
    )


def _classes(task: Task, cases: LiveCases) -> NDArray[np.int64]:
    """A record that cannot be read has no label, and gets -1."""
    assert cases.label is not None
    classes = {text: task.class_of(text) for text in set(cases.label)}
    for row, text in enumerate(cases.label):
        if classes[text] is None and row not in cases.faults:
            found = f"the label {text!r}, which is no class" if text else "no label"
            raise InputError(
                f"The case {cases.case_id[row]} has {found}. Leaving it out could bias the certificate, so "
                f"give it one of {', '.join(task.classes)}."
            )
    return np.array([-1 if (index := classes[text]) is None else index for text in cases.label])
