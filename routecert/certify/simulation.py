"""Forecasting a certificate from cases that are not calibration's, so that choices can be made on it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify.assembly import AbsentClass
from routecert.certify.certificate import Certificate
from routecert.certify.certification import certify
from routecert.certify.draws import Rows
from routecert.certify.options import CertificationOptions
from routecert.splits import first_repeat

_CASES_IN_ALL = 200_000  # a large calibration varies little, and needs few draws
_FEWEST_DRAWS = 4


def simulate_certificate(
    family: Sequence[RoutedCases],
    options: CertificationOptions,
    n_calibration: int,
    n_tuning: int | None = None,
    draws: int = 20,
) -> dict[str, float]:
    """Let the given cases stand for the population, and run the real test on draws of its real size.

    The result is no certificate. It flatters a policy that was fitted on these same cases. Where the options
    count units and these cases have several to a unit, whole units are drawn, and the sizes are in units.
    """
    found = list(simulated_certificates(family, options, n_calibration, n_tuning, draws))
    return {
        "answered_fraction": float(
            np.mean([own.evaluation["answered_fraction"] or 0.0 for own in found] or 0)
        ),
        "mean_cost": float(
            np.mean([family[own.policy_index].cost.mean() for own in found] or family[0].cost)
        ),
    }


def simulated_certificates(
    family: Sequence[RoutedCases],
    options: CertificationOptions,
    n_calibration: int,
    n_tuning: int | None = None,
    draws: int = 20,
) -> Iterator[Certificate]:
    """One for each draw. The given cases are its evaluation cases."""
    first = family[0]
    known = getattr(first, options.target) != NO_TARGET
    pool = np.flatnonzero(known & (first.label != NO_TARGET) if options.needs_labels else known)
    by_unit = bool(options.per_unit) and first.population.kind == "new_units"
    by_unit = by_unit and first_repeat(first.unit[pool].tolist()) is not None
    n_cases = np.ones(len(pool), dtype=np.int64)
    if by_unit:
        units = np.unique(first.unit[pool], return_inverse=True)[1]
        pool, n_cases = pool[np.argsort(units, kind="stable")], np.bincount(units)
        n_tuning = n_tuning or len(n_cases)
    options = replace(
        options,
        audit_cap=None,
        bill_delta=None,
        decline_cap={},
        per_unit=options.per_unit if by_unit else None,
    )
    sizes = [len(first) if n_tuning is None else n_tuning, n_calibration, len(n_cases)]
    role = np.repeat(["tuning", "calibration", "evaluation"], sizes)
    names = np.arange(len(role)).astype(str)
    random = np.random.default_rng(options.seed)
    for _ in range(min(draws, max(_CASES_IN_ALL // len(role), _FEWEST_DRAWS)) if len(pool) else 0):
        drawn = np.append(random.choice(len(n_cases), sizes[0] + sizes[1]), np.arange(len(n_cases)))
        rows, owner = _cases_of(drawn, n_cases)
        ids = np.arange(len(rows)).astype(str) if by_unit else names
        cast = [replace(c.take(pool[rows]), role=role[owner], case_id=ids, unit=names[owner]) for c in family]
        with suppress(AbsentClass):
            yield certify(cast, options)


def _cases_of(drawn: Rows, n_cases: Rows) -> tuple[Rows, Rows]:
    """The rows of the drawn units, among cases sorted by unit, and the draw that each belongs to."""
    sizes = n_cases[drawn]
    owner = np.repeat(np.arange(len(drawn)), sizes)
    within = np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]
    return (n_cases.cumsum() - n_cases)[drawn[owner]] + within, owner
