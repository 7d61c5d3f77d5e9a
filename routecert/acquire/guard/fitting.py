"""Fitting a guard that passes nearly all ordinary cases."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from routecert.acquire.guard.limits import NO_LIMIT, GapLimits, Guard
from routecert.acquire.guard.measures import is_row, measured, measures_of
from routecert.data.gaps import is_present
from routecert.protocols import Batch, RoleData
from routecert.splits import Role
from routecert.task import Source, Task

SELDOM = 0.01  # a source that fewer cases lack is not planned around
_ALLOWED = 0.005  # of the cases, that all sources' limits together may turn away
_ROLES: list[Role] = ["reference", "completion", "tuning"]
_CASES_PER_UNIT = 40  # more of one unit tell no more about the next unit
_WIDENINGS = (1, 2, 4, 8, 16)
_MAX_NUMBERS = 20_000_000
_STRAY = 2000  # one value in so many, at each end, may be an error in the training data

Found = NDArray[np.float32]  # (n, measures) of one source, in the cases that have it


@dataclass(frozen=True)
class _Sample:
    """What some roles hold of each source.

    Attributes:
        measures: Those of evenly spaced cases.
        blanks: (cases, columns) the blank cells of every case that has a gap.
        n_present: (sources,) how many cases have each.
    """

    measures: dict[str, Found]
    blanks: dict[str, NDArray[np.bool_]]
    n_present: NDArray[np.int64]
    n_cases: int


def fit_guard(data: RoleData) -> Guard:
    """Limits come from all training roles. Their margins are first tried on cases that did not set them."""
    task, low, high, gaps = data.task, {}, {}, {}
    first, second = _sample(data, _ROLES[:1]), _sample(data, _ROLES[1:])
    most_cases = _CASES_PER_UNIT * len({unit for role in _ROLES for unit in data.splits.units[role]})
    allowed = _ALLOWED / len(task.sources)
    n_cases, n_present = first.n_cases + second.n_cases, first.n_present + second.n_present
    for source in task.sources:
        if source.name not in first.measures or source.name not in second.measures:
            continue
        setting, trying = first.measures[source.name], second.measures[source.name]
        widening = _widening(source, setting, trying, allowed, most_cases)
        limits = _limits(source, np.concatenate([setting, trying]), widening, most_cases)
        low[source.name], high[source.name] = ([float(f"{x:.7g}") for x in side] for side in limits)
        if blanks := [
            sample.blanks[source.name] for sample in (first, second) if source.name in sample.blanks
        ]:
            gaps[source.name] = _gap_limits(
                np.concatenate(blanks), int(_ALLOWED * n_cases / len(task.sources))
            )
    seldom = [name for name, n in zip(task.names, n_present, strict=True) if n_cases - n < SELDOM * n_cases]
    can_buy = any((batch["available"] != batch["observed"]).any() for batch in data.loader("tuning"))
    return Guard(low, high, seldom if can_buy else [], gaps)


def _sample(data: RoleData, roles: list[Role]) -> _Sample:
    task, measures, blanks = data.task, dict[str, list[Found]](), dict[str, list[NDArray[np.bool_]]]()
    n_cases = sum(len(data.splits.case_ids[role]) for role in roles)
    step = math.ceil(n_cases * sum(len(measures_of(source)) for source in task.sources) / _MAX_NUMBERS)
    n_present = np.zeros(len(task.sources), dtype=np.int64)
    for batch in (batch for role in roles for batch in data.loader(role)):
        present = batch["present"].numpy()
        n_present += present.sum(axis=0)
        for source, values in _well_formed(task, batch):
            has, allows_gaps = present[:, task.names.index(source.name)], source.format.gaps is not None
            if allows_gaps and (blank := np.isnan(values[has])).any():
                blanks.setdefault(source.name, []).append(blank[blank.any(axis=1)])
            if len(values := values[::step][has[::step]]):
                found = measured(source, values)
                if len(found := found[is_present(found, allows_gaps and is_row(source))]):
                    measures.setdefault(source.name, []).append(found)
    return _Sample(
        {name: np.concatenate(parts) for name, parts in measures.items()},
        {name: np.concatenate(parts) for name, parts in blanks.items()},
        n_present,
        n_cases,
    )


def _gap_limits(blank: NDArray[np.bool_], n_allowed: int) -> GapLimits:
    """Limits that would decline at most `n_allowed` training cases, if each were left out in turn.

    A case that holds a column's only blank would, if left out, have a blank where training had none.
    """
    per_column = blank.sum(axis=0)
    n_unusual = np.sort(blank[:, per_column == 1].sum(axis=1))[::-1]
    # One such case shows one odd cell, and not that blanks are scattered.
    n_allowed = max(n_allowed, 1)
    most_elsewhere = int(n_unusual[n_allowed]) if n_allowed < len(n_unusual) else 0
    most = min(2 * int(blank.sum(axis=1).max()), blank.shape[1] - 1)
    return GapLimits(np.flatnonzero(per_column).tolist(), most, most_elsewhere)


def _well_formed(task: Task, batch: Batch) -> Iterable[tuple[Source, NDArray[np.float32]]]:
    """A user's data set need not state its sources' formats."""
    for source in task.sources:
        if (values := batch["sources"][source.name]).shape[1:] == source.format.shape:
            yield source, values.float().numpy()


def _widening(
    source: Source, setting: Found, trying: Found, allowed: float, most_cases: int
) -> NDArray[np.float64]:
    """Each measure's factor on its margins. The measure that turns most cases away is widened first."""
    limits = [
        _limits(source, setting, np.full(setting.shape[1], factor), most_cases) for factor in _WIDENINGS
    ]
    broken = [(trying < low) | (trying > high) for low, high in limits]
    step, now = np.zeros(setting.shape[1], dtype=np.int64), broken[0].copy()
    now, broken = now[rows := now.any(axis=1)], [own[rows] for own in broken]
    while now.any(axis=1).sum() > allowed * len(trying):
        step[worst := now.sum(axis=0).argmax()] += 1
        now[:, worst] = broken[step[worst]][:, worst] if step[worst] < len(broken) else False
    return np.array([*_WIDENINGS, np.inf])[step]


class _Ordered:
    """Each measure's values in order, without its gaps."""

    def __init__(self, found: Found) -> None:
        self.values = np.sort(found, axis=0).astype(np.float64)  # NaN sorts last
        self.count = (~np.isnan(found)).sum(axis=0)
        self.stray = self.count // _STRAY

    def from_bottom(self, rank: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.asarray(self.values[rank, np.arange(len(rank))])

    def from_top(self, rank: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.from_bottom(self.count - 1 - rank)


def _limits(
    source: Source, found: Found, widening: NDArray[np.float64], most_cases: int
) -> NDArray[np.float64]:
    """(2, measures). A measure has no limits if its widening is infinite, or if it was always blank."""
    kinds, ordered = np.array([measure.kind for measure in measures_of(source)]), _Ordered(found)
    with np.errstate(all="ignore"):
        uncertainty = 1 / np.sqrt(np.minimum(ordered.count, most_cases))  # few cases show little of the tails
        limits = np.where(
            kinds == "amplitude",
            _amplitude_limits(ordered, np.exp(widening * (0.2 + 10 * uncertainty))),
            _value_limits(ordered, widening * (1 + 20 * uncertainty), widening <= 2),
        )
    limits[:, kinds == "category"] = [[0], [NO_LIMIT]]
    limits[:, np.isinf(widening) | (ordered.count == 0) | (kinds == "free")] = [[-NO_LIMIT], [NO_LIMIT]]
    return limits.clip(-NO_LIMIT, NO_LIMIT)


def _value_limits(
    ordered: _Ordered, factor: NDArray[np.float64], keeps_sign: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Half the range beyond each end, or more where the last few values show a long tail."""
    least, most = ordered.from_bottom(ordered.stray), ordered.from_top(ordered.stray)
    inner = np.minimum(ordered.stray + 5, ordered.count // 2)
    near_least, near_most = ordered.from_bottom(inner), ordered.from_top(inner)
    # A column that nearly always holds one value, as a rare flag does, says little of its own range.
    is_sparse = ordered.from_bottom(ordered.count // 20) == ordered.from_top(ordered.count // 20)
    span = np.where(is_sparse, 2 * np.fmax.reduce(most - least, initial=1), most - least)
    below = factor * np.maximum(span / 2, 3 * (near_least - least))
    above = factor * np.maximum(span / 2, 3 * (most - near_most))
    # A positive quantity in a larger unit shrinks towards 0, which only a ratio shows.
    ratio = np.maximum(np.sqrt(most / least), (near_least / least) ** 3) ** factor
    floor = np.where((least > 0) & ~is_sparse, least / ratio, np.where(least >= 0, 0, -np.inf))
    return np.array([np.maximum(least - below, np.where(keeps_sign, floor, -np.inf)), most + above])


def _amplitude_limits(ordered: _Ordered, factor: NDArray[np.float64]) -> NDArray[np.float64]:
    least, most = ordered.from_bottom(ordered.stray), ordered.from_top(ordered.stray)
    return np.array([least / factor, np.where(most > 0, most * factor, np.inf)])
