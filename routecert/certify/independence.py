"""Refuses cases that are not independent draws: repeats, and units that have two roles."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from routecert.cases import RoutedCases
from routecert.errors import InputError
from routecert.splits import first_repeat


def first_shared(names: NDArray[np.str_], others: NDArray[np.str_]) -> int | None:
    """The first row of `names` that is also among `others`."""
    own = names.tolist()
    shared = set(own).intersection(others.tolist()) if len(names) and len(others) else ()
    return next((row for row, name in enumerate(own) if name in shared), None) if shared else None


def check_independence(cases: RoutedCases, rows: Mapping[str, NDArray[np.int64]], by_unit: bool) -> None:
    """Check the roles that a certificate rests on, given the rows of each. `by_unit` lets units repeat."""
    word, new_units = cases.population.unit, cases.population.kind == "new_units"
    ids = cases.case_id[np.concatenate(list(rows.values()))]
    if repeat := first_repeat(ids.tolist()):
        raise InputError(
            f"The case {str(ids[repeat[0]])!r} occurs twice among the routed cases, and may count only "
            "once. Give each case one row and one role."
        )
    units = {role: cases.unit[of_role] for role, of_role in rows.items()}
    for role in [role for role in rows if role != "tuning"] if new_units and not by_unit else ():
        if repeat := first_repeat(units[role].tolist()):
            raise InputError(
                f"The {word} {str(units[role][repeat[0]])!r} has several cases in the {role} role, and they "
                f"are not independent. Keep one case per {word}, set certification.per_unit, or certify for "
                f"these {word}s only."
            )
    for first, second in combinations(units, 2):
        if (new_units or "tuning" in (first, second)) and (
            row := first_shared(units[first], units[second])
        ) is not None:
            raise InputError(
                f"The {word} {str(units[first][row])!r} is in both the {first} and the {second} role, which "
                f"would void the certificate. Give each {word} one role."
            )


def check_planning(cases: RoutedCases, held_out: Mapping[str, NDArray[np.int64]]) -> None:
    """Planning cases may repeat one another and the tuning cases, and no held-out case or unit."""
    planning = cases.role == "planning"
    for role, rows in held_out.items() if planning.any() else ():
        for word, names in (("case", cases.case_id), (cases.population.unit, cases.unit)):
            if (row := first_shared(names[rows], names[planning])) is not None:
                raise InputError(
                    f"The {word} {str(names[rows][row])!r} is in both the planning and the {role} role, "
                    "which would void the certificate. Plan on training cases only."
                )
