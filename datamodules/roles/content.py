"""Telling cases apart by what they hold, where a file gives no ids.

Roles by row number are one fixed permutation, which is no random draw from a table sorted by outcome.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.case_set import CaseSet, Rows
from routecert.errors import InputError
from routecert.readers.profile import NEGLIGIBLE_REPEATS

_MOST_BY_CHANCE = 0.15
_FEWEST_CHANGES = 20  # of the label from one id to the next, for half as many to be no chance


def with_keys(cases: CaseSet) -> CaseSet:
    """Give each case a key that no order of the rows changes. It is also its unit, if it has none."""
    if cases.content is None:
        return cases
    if cases.content.has_ids:
        return replace(cases, key=cases.case_id)
    contents, group = _groups(cases)
    sizes = np.bincount(group)
    # Rows that still tie are alike in every way, so their order cannot matter.
    told_apart_by = [*cases.attributes.values()] + [cases.unit] * cases.content.has_units
    order = np.lexsort([*told_apart_by, *([] if cases.fold is None else [cases.fold]), group])
    occurrence = np.empty_like(group)
    occurrence[order] = np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group[order]]
    # Without the size, a frequent row's nth copy would have the same role in every sample.
    facts = np.column_stack([contents[group], sizes[group], occurrence]).astype("<i8", order="C")
    key = np.array([hashlib.blake2b(row.data, digest_size=8).hexdigest() for row in facts])
    return replace(cases, key=key, unit=cases.unit if cases.content.has_units else key)


def salt_of(cases: CaseSet) -> int:
    """What joins the seed where ids follow the outcome, and 0 elsewhere.

    Such ids are the same in every sample, so roles by id alone would be one fixed permutation too.
    """
    content = cases.content
    if content is None or not (content.has_ids or content.has_units):
        return 0
    names, first = np.unique(cases.unit if content.has_units else cases.case_id, return_index=True)
    label = cases.label[first[np.argsort(np.char.str_len(names), kind="stable")]]
    by_chance = (len(label) - 1) * (1 - np.square(np.unique(label, return_counts=True)[1] / len(label)).sum())
    if np.count_nonzero(np.diff(label)) >= by_chance / 2 or by_chance < _FEWEST_CHANGES:
        return 0
    facts = np.sort(content.digest + cases.label).astype("<i8")
    return int.from_bytes(hashlib.blake2b(facts.tobytes(), digest_size=6).digest())


def with_repeats_settled(cases: CaseSet) -> CaseSet:
    """Where no units are given, make identical rows one unit, unless the user calls them separate."""
    content = cases.content
    if content is None or content.has_units or content.identical_rows == "separate":
        return cases
    contents, group = _groups(cases)
    if not (n_repeats := len(cases) - len(contents)):
        return cases
    if content.identical_rows is None and n_repeats > NEGLIGIBLE_REPEATS * len(cases):
        if content.has_ids and _agree_by_chance(contents, n_repeats, len(cases)):
            note = (
                f"{n_repeats:,} rows agree with another. They count as separate cases, as each has its own "
                "id and equal inputs often differ in their label. If they are copies, set "
                f"{content.option} to one_unit."
            )
            return replace(cases, notes=(*cases.notes, note))
        example = np.flatnonzero(group == np.bincount(group).argmax())
        raise InputError(
            f"{n_repeats:,} of {len(cases):,} rows are identical to an earlier row, as are "
            f"{_pair(cases, example)}. Set {content.option} to separate if they are different cases that "
            "happen to agree, or to one_unit if they are copies of one record. The wrong choice makes the "
            "certificate false."
        )
    order = np.arange(len(cases)) if cases.key is None else np.argsort(cases.key)
    first = order[np.unique(group[order], return_index=True)[1]][group]
    for row in () if cases.fold is None else np.flatnonzero(cases.fold != cases.fold[first])[:1]:
        raise InputError(
            f"The identical {_pair(cases, [first[row], row])} are in two folds. Give them one fold, or set "
            f"{content.option} to separate if they are different cases."
        )
    note = (
        f"{n_repeats:,} rows repeat an earlier row, and share its unit. If they are separate "
        f"cases that happen to agree, set {content.option} to separate."
    )
    proviso = f"{cases.proviso}, counting identical rows once"
    return replace(cases, unit=cases.unit[first], notes=(*cases.notes, note), proviso=proviso)


def _agree_by_chance(contents: NDArray[np.int64], n_repeats: int, n_cases: int) -> bool:
    """Copies never differ in their label. With so few repeats, any copies among them matter little."""
    labelled = contents[contents[:, 2] >= 0]
    n_differ = len(labelled) - len(np.unique(labelled[:, :2], axis=0))
    return n_repeats <= _MOST_BY_CHANCE * n_cases and n_differ >= max(n_repeats / 10, 20)


def _groups(cases: CaseSet) -> tuple[NDArray[np.int64], Rows]:
    """The distinct contents, and the one that each case has."""
    assert cases.content is not None
    assert cases.present is not None
    rows = np.stack([cases.content.digest, cases.present, cases.label], axis=1)
    return np.unique(rows, axis=0, return_inverse=True)


def _pair(cases: CaseSet, rows: Sequence[int] | Rows) -> str:
    return f"cases {cases.case_id[rows[0]]} and {cases.case_id[rows[1]]}"
