"""Fitting a guard that passes nearly all ordinary cases."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from routecert.acquire.guard.limits import NO_LIMIT, Guard
from routecert.acquire.guard.measures import measured, measures_of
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


def fit_guard(data: RoleData) -> Guard:
    """Limits come from all training roles. Their margins are first tried on cases that did not set them."""
    task, low, high = data.task, {}, {}
    first, counts = _measure(data, _ROLES[:1])
    second, more_counts = _measure(data, _ROLES[1:])
    most_cases = _CASES_PER_UNIT * len({unit for role in _ROLES for unit in data.splits.units[role]})
    for source in (source for source in task.sources if source.name in first and source.name in second):
        setting, trying = first[source.name], second[source.name]
        widening = _widening(source, setting, trying, _ALLOWED / len(task.sources), most_cases)
        limits = _limits(source, np.concatenate([setting, trying]), widening, most_cases)
        low[source.name], high[source.name] = ([float(f"{x:.7g}") for x in side] for side in limits)
    *present, n_cases = counts + more_counts
    seldom = [name for name, n in zip(task.names, present, strict=True) if n_cases - n < SELDOM * n_cases]
    can_buy = any((batch["available"] != batch["observed"]).any() for batch in data.loader("tuning"))
    return Guard(low, high, seldom if can_buy else [])


def _measure(data: RoleData, roles: list[Role]) -> tuple[dict[str, Found], NDArray[np.int64]]:
    """The measures of evenly spaced cases. Then how many cases have each source, and how many there are."""
    task, parts = data.task, dict[str, list[Found]]()
    n_cases = sum(len(data.splits.case_ids[role]) for role in roles)
    step = math.ceil(n_cases * sum(len(measures_of(source)) for source in task.sources) / _MAX_NUMBERS)
    counts = np.zeros(len(task.sources) + 1, dtype=np.int64)
    for batch in (batch for role in roles for batch in data.loader(role)):
        present = batch["present"].numpy()
        counts += [*present.sum(axis=0), len(present)]
        for source, values in _well_formed(task, batch):
            if len(values := values[::step][present[::step, task.names.index(source.name)]]):
                found = measured(source, values)
                parts.setdefault(source.name, []).append(found[np.isfinite(found).all(axis=1)])
    joined = {name: np.concatenate(own) for name, own in parts.items()}
    return {name: found for name, found in joined.items() if len(found)}, counts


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


def _limits(
    source: Source, found: Found, widening: NDArray[np.float64], most_cases: int
) -> NDArray[np.float64]:
    """(2, measures). An infinite widening lifts a measure's limits."""
    kinds = np.array([measure.kind for measure in measures_of(source)])
    ordered, stray = np.sort(found, axis=0).astype(np.float64), len(found) // _STRAY
    doubt = 1 / math.sqrt(min(len(found), most_cases))  # few cases show little of the tails
    with np.errstate(all="ignore"):
        limits = np.where(
            kinds == "amplitude",
            _amplitude_limits(ordered, stray, np.exp(widening * (0.2 + 10 * doubt))),
            _value_limits(ordered, stray, widening * (1 + 20 * doubt), widening <= 2),
        )
    limits[:, kinds == "category"] = [[0], [NO_LIMIT]]
    limits[:, np.isinf(widening)] = [[-NO_LIMIT], [NO_LIMIT]]
    return limits.clip(-NO_LIMIT, NO_LIMIT)


def _value_limits(
    ordered: NDArray[np.float64], stray: int, factor: NDArray[np.float64], keeps_sign: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Half the range beyond each end, or more where the last few values show a long tail."""
    least, most, inner = ordered[stray], ordered[-1 - stray], min(stray + 5, len(ordered) // 2)
    # A column that nearly always holds one value, as a rare flag does, says little of its own range.
    is_sparse = ordered[len(ordered) // 20] == ordered[-1 - len(ordered) // 20]
    span = np.where(is_sparse, 2 * max((most - least).max(), 1), most - least)
    below = factor * np.maximum(span / 2, 3 * (ordered[inner] - least))
    above = factor * np.maximum(span / 2, 3 * (most - ordered[-1 - inner]))
    # A positive quantity in a larger unit shrinks towards 0, which only a ratio shows.
    ratio = np.maximum(np.sqrt(most / least), (ordered[inner] / least) ** 3) ** factor
    floor = np.where((least > 0) & ~is_sparse, least / ratio, np.where(least >= 0, 0, -np.inf))
    return np.array([np.maximum(least - below, np.where(keeps_sign, floor, -np.inf)), most + above])


def _amplitude_limits(
    ordered: NDArray[np.float64], stray: int, factor: NDArray[np.float64]
) -> NDArray[np.float64]:
    least, most = ordered[stray], ordered[-1 - stray]
    return np.array([least / factor, np.where(most > 0, most * factor, np.inf)])
