"""Giving a site's cases their roles, by chance that follows each unit whatever else the files hold."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from routecert.certify import CertificationOptions
from routecert.certify.bounds import error_free_cases
from routecert.data.thinning import class_mix, thinned
from routecert.deploy.site.local_data import LocalCases
from routecert.errors import InputError
from routecert.splits import Role

Rows = NDArray[np.int64]
Hashes = NDArray[np.int64]
_NEGLIGIBLE_REPEATS = 0.02


def assign_roles(
    cases: LocalCases, hashes: Hashes, rows: Rows, shares: Mapping[Role, float], options: CertificationOptions
) -> dict[Role, Rows]:
    """Calibration takes the units that the `shares` leave. Adding units later moves none of these."""
    own = _content_keys(hashes[rows], cases.label[rows])
    keys = own if cases.unit is None else cases.unit[rows].tolist()
    order = np.argsort(_chances(own, options.seed, "case"), kind="stable")
    if not options.may_test_all_cases:
        order = order[np.sort(np.unique(np.array(keys)[order], return_index=True)[1])]
    place = np.searchsorted(np.cumsum(list(shares.values())), _chances(keys, options.seed, "role")[order])
    roles: list[Role] = [*shares, "calibration"]
    return {role: rows[order[place == index]] for index, role in enumerate(roles) if (place == index).any()}


def as_if_ordered(cases: LocalCases, roles: Mapping[Role, Rows], needed: int) -> dict[Role, Rows]:
    """The cases with the `needed` sources whole, at the site's mix of classes. Roles come shuffled."""
    task, whole = cases.task, cases.masks[:, 2] & needed == needed
    for index in task.members(needed):
        whole &= ~np.isnan(cases.values[task.names[index]]).reshape(len(whole), -1).any(axis=1)
    units = cases.case_id if cases.unit is None else cases.unit
    mix, found = class_mix(cases.label, units, len(task.classes)), {}
    for role, rows in roles.items():
        rows = rows[np.sort(np.unique(units[rows], return_index=True)[1])]
        found[role] = rows[whole[rows]][thinned(mix, cases.label[rows[whole[rows]]])]
    return {role: rows for role, rows in found.items() if len(rows)}


def without_copies(cases: LocalCases, hashes: Hashes, rows: Rows, identical_rows: str | None) -> Rows:
    """With no units, only the user knows whether identical rows are copies or different cases."""
    if cases.unit is not None or identical_rows == "separate":
        return rows
    kept = rows[np.unique(np.stack([hashes[rows], cases.label[rows]], axis=1), axis=0, return_index=True)[1]]
    if identical_rows is None and len(kept) < (1 - _NEGLIGIBLE_REPEATS) * len(rows):
        raise InputError(
            f"{len(rows) - len(kept):,} of {len(rows):,} cases repeat another. Set identical_rows to "
            "separate if they are different cases that agree, or to one_unit if they are copies. Or name a "
            "unit column."
        )
    return kept


def check_enough(
    cases: LocalCases, roles: Mapping[Role, Rows], options: CertificationOptions, share: float
) -> None:
    """`share` is calibration's. These numbers would do only if no answer were wrong."""
    tested, level = roles.get("calibration", np.empty(0, np.int64)), options.spendable(options.delta)
    units = cases.case_id if cases.unit is None else cases.unit
    needs = {"": (tested, max([options.alpha, *options.class_alpha.values()]))}
    for name, cap in options.miss_limits.items():
        needs[f" of the class {name}"] = tested[cases.label[tested] == cases.task.classes.index(name)], cap
    for which, (rows, cap) in needs.items():
        if (found := len(set(units[rows].tolist()))) < (fewest := error_free_cases(cap, level)):
            raise InputError(
                f"Calibration gets {found} independent cases{which}, and a cap of {cap:g} needs {fewest} "
                f"even if none is answered wrongly. Supply at least {math.ceil(fewest / share)} in all, or "
                "raise the cap."
            )


def _content_keys(hashes: Hashes, labels: NDArray[np.int64]) -> list[str]:
    """Identical rows are numbered, and get new roles whenever their number changes."""
    groups: dict[tuple[int, int], list[int]] = {}
    for row, content in enumerate(zip(hashes.tolist(), labels.tolist(), strict=True)):
        groups.setdefault(content, []).append(row)
    keys = {
        row: f"{content} {n} of {len(rows)}" for content, rows in groups.items() for n, row in enumerate(rows)
    }
    return [keys[row] for row in range(len(hashes))]


def _chances(keys: list[str], seed: int, purpose: str) -> NDArray[np.float64]:
    digests = b"".join(hashlib.sha256(f"{purpose} {seed} {key}".encode()).digest()[:4] for key in keys)
    return np.asarray(np.frombuffer(digests, dtype="<u4") / 2**32)
