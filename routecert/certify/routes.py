"""Turns routed cases into the outcomes that certifiers read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify.outcomes import NO_CELL, CellIndex, Outcomes
from routecert.costs import cost_of


@dataclass(frozen=True)
class RouteKinds:
    """The distinct (start, terminal, lacked) of some cases, sorted by terminal, and each case's kind."""

    kinds: Sequence[tuple[int, int, int]]
    which: NDArray[np.int64]

    @classmethod
    def of(cls, cases: RoutedCases) -> "RouteKinds":
        columns = cases.terminal, cases.lacked, cases.start
        values = [_distinct(column) for column in columns]
        sizes = [max(len(own), 1) for own in values]
        codes = np.ravel_multi_index(tuple(map(np.searchsorted, values, columns)), sizes)
        distinct = _distinct(codes)
        terminal, lacked, start = (
            own[places].tolist()
            for own, places in zip(values, np.unravel_index(distinct, sizes), strict=True)
        )
        return cls(list(zip(start, terminal, lacked, strict=True)), np.searchsorted(distinct, codes))


def outcomes_of(
    cases: RoutedCases, routes: RouteKinds, index: CellIndex, starts: Collection[int]
) -> Outcomes:
    probabilities = np.asarray(cases.probabilities, dtype=np.float64)
    rows, prediction = np.arange(len(cases)), cases.prediction
    # A sum is finite only if every term is.
    with np.errstate(invalid="ignore"):
        failed = ~np.isfinite(np.einsum("ij->i", probabilities))
    target = getattr(cases, index.options.target)
    runner_up = np.full(len(cases), -np.inf)
    if index.gives_sets:
        runner_up = np.partition(probabilities, -2, axis=1)[:, -2].copy()
    positions = {name: position for position, name in enumerate(index.patterns)}
    patterns = [positions.get(cases.task.pattern_name(end), NO_CELL) for _, end, _ in routes.kinds]
    names = [index.cell_rule.of_case(*kind) if kind[0] in starts else None for kind in routes.kinds]
    declining = {}
    if cases.owed.any():
        ends, which = np.unique(cases.terminal | cases.owed, return_inverse=True)
        places = [positions.get(cases.task.pattern_name(end), NO_CELL) for end in ends.tolist()]
        declining = {
            "declined_pattern": np.array(places)[which],
            "declined_cost": cases.cost + cost_of(cases.task, cases.owed),
        }
    return Outcomes.independent(
        **declining,
        cell=index.cell_indices(names, routes.which, prediction),
        pattern=np.array(patterns, dtype=np.int64)[routes.which],
        confidence=np.where(failed, np.nan, probabilities[rows, prediction]),
        prediction=prediction,
        target=target,
        reference=cases.reference,
        label=cases.label,
        cost=cases.cost,
        target_probability=np.where(target == NO_TARGET, np.nan, probabilities[rows, target]),
        runner_up=runner_up,
    )


def _distinct(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """As `np.unique`, whose hashing is several times slower than this on a few distinct integers."""
    ordered = np.sort(values)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
