"""A stop rule as a plan on a chain: a case buys on while its confidence lies in a band."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from routecert.arrays import Bools, Floats, Ints, rows_by_value
from routecert.planner.aims import Aim
from routecert.planner.cases import PatternPredictions
from routecert.planner.forecast import NO_CELL, Cells, CertificateForecast
from routecert.planner.solve import Chooser, Graph, Node, Solution, solve_plan
from routecert.planner.state import FEW_CLASSES

_NEVER = 2.0  # a cutoff that no confidence reaches
_BINS = 100
_ROUNDS = 40


@dataclass(frozen=True)
class StopRule:
    """The bands (steps, classes or 1) in which a case buys on, and what they are expected to bring."""

    give_up: Floats
    cutoffs: Floats
    answered: float
    cost: float


def solve_chain(
    steps: Sequence[PatternPredictions], start: Ints, label: Ints, forecast: CertificateForecast, aim: Aim
) -> StopRule:
    """At step s a case has s sources. It is `reachable` for the cases whose order passes through it."""
    first = np.array([step.reachable for step in steps]).argmax(axis=0)
    n_bands = len(forecast.task.classes) if len(forecast.task.classes) <= FEW_CLASSES else 1

    def solved(earliest: int, last: int) -> Solution:
        """Every case buys on up to the step `earliest`, and none beyond `last`."""
        cells, nodes = Cells(forecast), []
        for index, step in enumerate(steps):
            cell = _cells_of(step, start, cells) if index >= earliest else np.full(len(start), NO_CELL)
            if index >= last:
                nodes.append(Node(step, cell))
                continue
            may_buy = step.reachable & steps[index + 1].reachable
            choose = _band(step, may_buy, n_bands) if index >= earliest else _always(may_buy, n_bands)
            nodes.append(Node(step, cell, [index + 1], (steps[index + 1].paid - step.paid)[None], choose))
        return solve_plan(Graph(nodes, first, cells, label), forecast, aim, _ROUNDS)

    # Prices alone cannot see that a thin step would be better left out, so short spans are tried too.
    depths = range(first.min(), len(steps))
    spans = {(first.min(), len(steps) - 1)} | {(a, b) for a in depths for b in depths if 0 <= b - a <= 2}
    best = max((solved(*span) for span in sorted(spans)), key=lambda own: aim.score(own.answered, own.cost))
    bands = np.array([band if band.size else np.zeros((2, n_bands)) for band in best.parameters])
    return StopRule(bands[:, 0], bands[:, 1], best.answered, best.cost)


def _cells_of(step: PatternPredictions, start: Ints, cells: Cells) -> Ints:
    cell = np.full(len(start), NO_CELL)
    for first, starters in rows_by_value(np.where(step.reachable, start, -1)):
        for pattern, rows in rows_by_value(step.observed[starters]) if first >= 0 else ():
            cell[starters[rows]] = cells.by_class(first, pattern)[step.emitted[starters[rows]]]
    return cell


def _always(may_buy: Bools, n_bands: int) -> Chooser:
    return lambda *_: (may_buy.astype(np.int64), np.array([[0.0] * n_bands, [_NEVER] * n_bands]))


def _band(step: PatternPredictions, may_buy: Bools, n_bands: int) -> Chooser:
    known, confidence = step.probabilities[step.fitted_rows], step.probabilities.max(axis=1)
    # Just off a round number, so that rounding cannot move a tied confidence across an edge.
    inner = (
        np.quantile(known.max(axis=1), np.linspace(0, 1, _BINS + 1)[1:-1]).astype(np.float64).round(4) - 5e-5
    )
    edges = np.unique([0, *inner.clip(0), _NEVER])
    band, position = step.emitted % n_bands, np.searchsorted(edges, confidence, side="right")

    def choose(stay: Floats, values: Floats, charges: Floats) -> tuple[Ints, Floats]:
        advantage = (values[0] - charges[0] - stay) * may_buy
        slots = np.bincount(band * len(edges) + position, advantage, n_bands * len(edges))
        below = slots.reshape(n_bands, -1).cumsum(axis=1)  # the advantage of the cases under each edge
        # The widest of equal bands, so that a confidence beyond all seen is treated as its neighbours are.
        rise = below - np.minimum.accumulate(below, axis=1)
        high = np.where(rise.any(axis=1), len(edges) - 1 - rise[:, ::-1].argmax(axis=1), 0)
        low = np.array([own[: end + 1].argmin() for own, end in zip(below, high, strict=True)])
        buys = may_buy & (position > low[band]) & (position <= high[band])
        return buys.astype(np.int64), edges[np.array([low, high])]

    return choose
