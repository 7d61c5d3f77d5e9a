"""Gives each unit one role."""

from collections.abc import Mapping
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.case_set import CaseSet, Rows
from routecert.datamodules.role_data import Split
from routecert.datamodules.roles.draws import shuffled
from routecert.datamodules.roles.periods import in_periods
from routecert.errors import InputError
from routecert.splits import POPULATION_ROLES, REQUIRED_ROLES, ROUTED_ROLES, Population, Role

Part = TypeVar("Part", bound=str)
_FOLD_SPELLINGS = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test", "testing"),
}
FOLDS = tuple(_FOLD_SPELLINGS)
DEFAULT_SHARES: Mapping[str, float] = {
    "reference": 0.35,
    "completion": 0.15,
    "tuning": 0.1,
    "calibration": 0.25,
    "audit": 0.0,
    "evaluation": 0.15,
    "unseen": 0.1,
}


def assign_roles(
    units: NDArray[np.str_], rows: Rows, shares: Mapping[Part, float], seed: int
) -> dict[Part, Rows]:
    """Divide `rows` into parts by whole units. Each part with a share gets a unit, while units last."""
    parts = [part for part, share in shares.items() if share > 0]
    distinct, of_row = np.unique(units[rows], return_inverse=True)
    exact = np.array([shares[part] for part in parts], dtype=float)
    exact *= len(distinct) / exact.sum()
    counts = np.maximum(np.floor(exact), 1).astype(np.int64)
    while counts.sum() < len(distinct):
        counts[np.argmax(exact - counts)] += 1
    while counts.sum() > max(len(distinct), len(parts)):
        counts[np.argmax(np.where(counts > 1, counts - exact, -np.inf))] -= 1
    part_of_unit = np.empty(len(distinct), dtype=np.int64)
    order = shuffled(distinct, seed, "roles " + " ".join(parts[:1]))
    part_of_unit[order] = np.repeat(np.arange(len(parts)), counts)[: len(distinct)]
    return {part: rows[part_of_unit[of_row] == index] for index, part in enumerate(parts)}


def first_of_each_unit(units: NDArray[np.str_], rows: Rows) -> Rows:
    return rows[np.unique(units[rows], return_index=True)[1]]


def check_one_fold_per_unit(units: NDArray[np.str_], folds: NDArray[np.str_], unit: str) -> None:
    _, first, of_row = np.unique(units, return_index=True, return_inverse=True)
    for row in np.flatnonzero(folds != folds[first[of_row]])[:1]:
        raise InputError(
            f"The {unit} {str(units[row])!r} is in both fold {folds[first[of_row[row]]]} and fold "
            f"{folds[row]}, and so could be in two roles. Give each {unit} one fold."
        )


def fold_named(name: str, where: str) -> str:
    for fold, spellings in _FOLD_SPELLINGS.items():
        if name.lower() in spellings:
            return fold
    raise InputError(f"{where} names the fold {name!r}. Choose from {', '.join(FOLDS)}.")


def checked_shares(given: Mapping[str, float] | None) -> dict[Role, float]:
    shares = {**DEFAULT_SHARES, **(given or {})}
    for role, share in shares.items():
        if role not in DEFAULT_SHARES:
            raise InputError(f"data.shares names {role!r}. Choose from {', '.join(DEFAULT_SHARES)}.")
        if not 0 <= share < np.inf or (share == 0 and role in REQUIRED_ROLES):
            raise InputError(f"data.shares gives {role} the share {share}. Give a finite share above 0.")
    return cast(dict[Role, float], shares)


def split_by_unit(
    cases: CaseSet, rows: Rows, shares: Mapping[Role, float], population: Population, seed: int
) -> Split:
    """Assign the units of `rows` to the roles, within any folds or in order of any times.

    For `new_units`, each routed role keeps one random case per unit. For `these_units`, the roles of
    the population share their units, whose cases are assigned at random.
    """
    clustered = population.kind == "these_units"
    drawn = {role: shares[role] for role in POPULATION_ROLES}
    training: dict[Role, float] = {"reference": shares["reference"], "completion": shares["completion"]}
    tuning: dict[Role, float] = {"tuning": shares["tuning"]}
    # Until their cases have roles, the calibration role stands for all that share its units.
    held_out = {"calibration": sum(drawn.values()), "unseen": shares["unseen"]} if clustered else drawn
    groups = [(rows, training | tuning | cast(dict[Role, float], held_out), "The data")]
    if cases.fold is not None:
        check_one_fold_per_unit(cases.unit[rows], cases.fold[rows], population.unit)
        train, valid, test = (rows[cases.fold[rows] == fold] for fold in FOLDS)
        groups = [(test, cast(dict[Role, float], held_out), "The test fold")]
        groups += [(train, training if len(valid) else training | tuning, "The train fold")]
        groups += [(valid, tuning, "The valid fold")] if len(valid) else []
    elif cases.time is not None:
        later: dict[Role, float] = {"evaluation": drawn.pop("evaluation")}
        periods = {"earliest": training, "tuning": tuning, "calibration": drawn, "latest": later}
        members = in_periods(cases, rows, list(periods.values()))
        groups = [
            (own, periods[name], f"The {name} period") for own, name in zip(members, periods, strict=True)
        ]
    roles: dict[Role, Rows] = {}
    for of_group, parts, where in groups:
        needed, found = sum(share > 0 for share in parts.values()), len(np.unique(cases.unit[of_group]))
        if found < needed:
            raise InputError(
                f"{where} has usable cases of {found} {population.unit}s, and its roles need at least "
                f"{needed}, as they may not share one. Supply more {population.unit}s."
            )
        roles |= assign_roles(cases.unit, of_group, parts, seed)
    notes, all_cases = [], {}
    if clustered:
        # The pool's own seed, as a case that is its own unit was already ranked by this one.
        roles |= assign_roles(cases.draw_key, roles["calibration"], drawn, seed + 1)
    else:
        whole = {role: roles[role] for role in ROUTED_ROLES if role in roles}
        for role in whole:
            in_random_order = roles[role][shuffled(cases.draw_key[roles[role]], seed, "one per unit")]
            roles[role] = first_of_each_unit(cases.unit, in_random_order)
        if n_spare := len(rows) - sum(map(len, roles.values())):
            all_cases = whole
            notes.append(
                f"Tuning and held-out roles keep one case of each unit, and leave out {n_spare:,} others."
            )
    return Split({role: roles[role] for role in shares if role in roles}, population, notes, all_cases)
