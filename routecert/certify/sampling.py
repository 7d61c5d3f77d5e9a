"""Makes the cases stand for the population: each unit counted once, and classes at a stated prevalence."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from routecert.cases import NO_TARGET
from routecert.certify.draws import Purpose, Rows, seeded_by
from routecert.certify.options import REDRAW_CHANCE
from routecert.certify.outcomes import Outcomes

_NOTHING_LEFT = 1e-9
_GUIDING_SHARE = 0.2


def with_units(members: Sequence[Outcomes], names: ArrayLike, seed: int) -> list[Outcomes]:
    """Give one role's cases their units, and pick one case of each unit at random."""
    _, unit, sizes = np.unique(names, return_inverse=True, return_counts=True)
    if len(sizes) == len(unit):
        return [replace(member, unit=unit) for member in members]
    members = [replace(member, unit=unit, weight=1 / sizes[unit]) for member in members]
    order, random = seeded_by(members, seed, Purpose.ONE_PER_UNIT, by_unit=True)
    picked = np.zeros(len(unit), dtype=np.bool_)
    picked[order[sizes.cumsum() - sizes + random.randint(sizes)]] = True
    return [replace(member, picked=picked) for member in members]


def guide_units(members: Sequence[Outcomes], seed: int) -> NDArray[np.bool_]:
    """The cases of a random part of the units, which stand in for tuning cases."""
    cases = members[0]
    _, random = seeded_by(members, seed, Purpose.GUIDE_UNITS, by_unit=True)
    n_guides = math.ceil(_GUIDING_SHARE * cases.n_units) if cases.n_units > 1 else 0
    return np.asarray(random.permutation(cases.n_units)[cases.unit] < n_guides)


def strata(
    label: NDArray[np.int64], classes: Sequence[str], prevalence: Mapping[str, float]
) -> dict[str, tuple[NDArray[np.bool_], float]]:
    """The cases and the stated share of each named class, and of the other classes together."""
    named = {name: (label == classes.index(name), prevalence[name]) for name in sorted(prevalence)}
    if (rest := 1 - sum(prevalence.values())) > _NOTHING_LEFT:
        others = ~np.isin(label, [NO_TARGET, *map(classes.index, prevalence)])
        named[" or ".join(name for name in classes if name not in prevalence)] = (others, rest)
    return named


def drawable(counts: Sequence[int], shares: Sequence[float]) -> int:
    """The largest sample with these chances of each class that seldom wants more of one than there are."""

    def runs_short(size: int) -> bool:
        chances = (
            scipy.special.bdtrc(min(n, size), size, share) for n, share in zip(counts, shares, strict=True)
        )
        return bool(sum(chances) > REDRAW_CHANCE)

    return bisect_left(range(1, sum(counts) + 1), True, key=runs_short) if min(counts) else 0


def at_prevalence(
    members: Sequence[Outcomes], classes: Sequence[str], prevalence: Mapping[str, float], seed: int
) -> Rows:
    """The rows of an independent sample at that prevalence. It is empty where a class has no case."""
    order, random = seeded_by(members, seed, Purpose.PREVALENCE)
    order = random.permutation(order)
    found = strata(members[0].label[order], classes, prevalence).values()
    pools, shares = [order[cases] for cases, _ in found], np.array([share for _, share in found])
    counts = [len(pool) for pool in pools]
    size = drawable(counts, shares.tolist())
    while ((wanted := random.multinomial(size, shares / shares.sum())) > counts).any():
        pass  # the levels of the tests allow for this redraw
    return np.concatenate([pool[:n] for pool, n in zip(pools, wanted, strict=True)])
