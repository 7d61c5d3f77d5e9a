"""Roles under `missing: not_ordered`: cases that have every source in use, at the whole table's mix."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from routecert.data.thinning import class_mix, size_at, thinned
from routecert.datamodules.case_set import CaseSet, Rows
from routecert.datamodules.role_data import Split
from routecert.datamodules.roles.draws import shuffled
from routecert.datamodules.roles.masking import without_orphans
from routecert.errors import InputError
from routecert.splits import REQUIRED_ROLES, TRAINING_ROLES

_ENOUGH = 600  # training cases, down to which a further source is worth its price in cases
_FEWEST = 60
_CHEAP = 0.75  # of the cases, that a further source may always leave
_JUDGES = 4000


def as_if_ordered(cases: CaseSet, split: Split, seed: int) -> Split:
    """The training roles alone choose the sources, so calibration has no say in the plan."""
    task, whole = cases.task, _whole_sources(cases)
    mix = class_mix(cases.label, cases.unit, len(task.classes))
    training = np.concatenate([split.rows[role] for role in TRAINING_ROLES])
    used = _sources_to_use(cases, whole, training, mix)
    rows = {}
    for role, members in split.rows.items():
        members = members[whole[members] & used == used]
        members = members[shuffled(cases.draw_key[members], seed, "thinning")]
        rows[role] = members[thinned(mix, cases.label[members])]
        if role in REQUIRED_ROLES and len(set(cases.label[rows[role]].tolist())) < 2:
            raise InputError(
                f"Too few cases of some class have {task.pattern_name(used)} to fill the {role} role, and "
                "data.missing is not_ordered. Record those for more cases, or merge the rarest classes."
            )
    notes = [
        f"As absence is no evidence, only the cases with {task.pattern_name(used)} are used, thinned to the "
        f"table's mix of classes: {sum(map(len, rows.values())):,} of {len(cases):,}."
    ]
    if unused := task.full_pattern & ~used:
        notes.append(f"Too few of those have {task.pattern_name(unused)} too, so it is never bought.")
    return replace(split, rows=rows, all_cases={}, notes=(*split.notes, *notes), withheld=unused)


def _whole_sources(cases: CaseSet) -> NDArray[np.int64]:
    """(n,) the sources that a case has with no blank cell."""
    task, rows = cases.task, np.arange(len(cases))
    whole = np.full(len(cases), task.full_pattern) if cases.present is None else cases.present.copy()
    for block in cases.blocks(rows):
        blank = np.isnan(cases.values[rows[block]])
        for index, columns in enumerate(cases.columns):
            whole[block] &= ~(
                blank[:, list(columns)].reshape(len(blank), -1).any(axis=1) * np.int64(1 << index)
            )
    return without_orphans(task, whole)


def _sources_to_use(
    cases: CaseSet, whole: NDArray[np.int64], training: Rows, mix: NDArray[np.float64]
) -> int:
    """The most telling first, while enough cases have them all."""
    task = cases.task

    def size(pattern: int) -> float:
        return size_at(mix, cases.label[training[whole[training] & pattern == pattern]])

    def relevance(index: int) -> float:
        rows = training[(whole[training] >> index & 1 == 1) & (cases.label[training] >= 0)]
        rows = np.sort(rows[shuffled(cases.draw_key[rows], 0, "relevance")][:_JUDGES])
        if len(rows) < _FEWEST:
            return 0.0
        values = cases.values[rows[next(cases.blocks(rows))]][:, list(cases.columns[index])]
        return _explained(values.reshape(len(values), -1), cases.label[rows[: len(values)]])

    used = first = task.mandatory_pattern
    for index in sorted(task.members(task.full_pattern & ~first), key=relevance, reverse=True):
        more = task.with_prerequisites(used | 1 << index)
        if size(more) >= (_FEWEST if used == first else min(_ENOUGH, _CHEAP * size(used))):
            used = more
    return used or task.full_pattern


def _explained(values: NDArray[np.float32], label: Rows) -> float:
    """The largest share of a column's variance that lies between the classes."""
    centred = values - values.mean(axis=0)
    between = sum(np.square(centred[label == own].mean(axis=0)) * (label == own).mean() for own in set(label))
    return float((between / centred.var(axis=0).clip(1e-12)).max())
