"""Refuses cases that are not independent draws: repeats, and units that have two roles."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from routecert.cases import RoutedCases
from routecert.errors import InputError


def first_repeat(names: NDArray[np.str_]) -> tuple[int, int] | None:
    """The rows of the first name that occurs twice."""
    hashes = _hashes(names)
    ordered = np.sort(hashes)
    suspects = np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    seen: dict[str, int] = {}
    for row in suspects.tolist():
        if (first := seen.setdefault(names[row], row)) != row:
            return first, row
    return None


def first_shared(names: NDArray[np.str_], others: NDArray[np.str_]) -> int | None:
    """The first row of `names` that is also among `others`."""
    if not len(names) or not len(others):
        return None
    hashes, other_hashes = _hashes(names), _hashes(others)
    ordered = np.sort(other_hashes)
    suspects = np.flatnonzero(ordered[np.searchsorted(ordered[:-1], hashes)] == hashes)
    known = set(others.tolist()) if len(suspects) else set()
    return next((row for row in suspects.tolist() if names[row] in known), None)


def check_independence(cases: RoutedCases, rows: Mapping[str, NDArray[np.int64]]) -> None:
    """Check the roles that a certificate rests on, given the rows of each."""
    word, new_units = cases.population.unit, cases.population.kind == "new_units"
    ids = cases.case_id[np.concatenate(list(rows.values()))]
    if repeat := first_repeat(ids):
        raise InputError(
            f"The case {str(ids[repeat[0]])!r} occurs twice among the routed cases, and may count only "
            "once. Give each case one row and one role."
        )
    units = {role: cases.unit[of_role] for role, of_role in rows.items()}
    for role in ("calibration", "audit") if new_units else ():
        if repeat := first_repeat(units[role]):
            raise InputError(
                f"The {word} {str(units[role][repeat[0]])!r} has several cases in the {role} role, and they "
                f"are not independent. Keep one case per {word}, or certify for these {word}s only."
            )
    for first, second in combinations(units, 2):
        if (new_units or "tuning" in (first, second)) and (
            row := first_shared(units[first], units[second])
        ) is not None:
            raise InputError(
                f"The {word} {str(units[first][row])!r} is in both the {first} and the {second} role, which "
                f"would void the certificate. Give each {word} one role."
            )


def _hashes(names: NDArray[np.str_]) -> NDArray[np.uint64]:
    """Equal names get equal numbers, whatever the arrays' widths. Numbers sort far faster than text."""
    text = np.ascontiguousarray(names, dtype=np.str_)
    characters = text.view(np.uint32).reshape(len(text), text.itemsize // 4)
    weights = np.cumprod(np.full(characters.shape[1], 0x9E3779B97F4A7C15, dtype=np.uint64))
    return np.asarray(np.einsum("ij,j->i", characters, weights))
