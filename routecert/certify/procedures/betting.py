"""The test for new units from all of their cases: each unit is one bet against the cap.

At a cutoff, a unit's *excess* is the mean over all of its cases of 1[answered here] × (error − α). If the
risk is above α, the mean excess is positive, and no stake on its being negative wins on average.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from routecert.certify.entries import PatternEntry
from routecert.certify.outcomes import Outcomes
from routecert.certify.procedures.ladders import (
    DRAWS,
    DRIFT,
    FloorDraws,
    Ladder,
    Rung,
    Sample,
    grid,
    place_starts,
    walk,
)

Floats = NDArray[np.float64]
# A stake is the part of the wealth that a unit loses if all of its cases are answered wrongly.
MAX_STAKE = 0.99
STAKES = np.append(np.geomspace(0.01, 0.4, 9), [0.5, 0.6, 0.7, 0.8, 0.88, 0.95, MAX_STAKE])
_UNSEEN_FAILURE = 0.1  # the weight, in guide units, of one that is wrong throughout
_MOST_GUIDES = 1000  # more units would slow the design, and barely sharpen it


@dataclass(frozen=True)
class UnitSample:
    """The cases of one cell that could be answered, by the units that have any."""

    cases: Sample
    unit: NDArray[np.int64]  # (n,) from 0, with no gaps
    weight: Floats  # (units,) one over the number of its cases in all cells

    @classmethod
    def of(cls, cases: Outcomes) -> "UnitSample":
        _, first, unit = np.unique(cases.unit, return_index=True, return_inverse=True)
        return cls(Sample(cases.confidence, cases.wrong), unit, cases.weight[first])

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, units: NDArray[np.int64]) -> "UnitSample":
        units = np.sort(units)
        rows = np.flatnonzero(np.isin(self.unit, units))
        return UnitSample(self.cases.take(rows), np.searchsorted(units, self.unit[rows]), self.weight[units])

    def shares(self, cutoff: float) -> tuple[Floats, Floats]:
        """The share of each unit's cases that is answered wrongly here, and the share answered."""
        answered = self.cases.confidence >= cutoff
        errors = np.bincount(self.unit[answered & self.cases.wrong], minlength=len(self))
        return errors * self.weight, np.bincount(self.unit[answered], minlength=len(self)) * self.weight

    def bound(self, cutoff: float, stake: float, level: float) -> float:
        """The least cap that this bet would pass."""
        shares = self.shares(cutoff)

        def surplus(cap: float) -> float:
            return float(gains(*shares, cap, stake).sum()) + math.log(level)

        return 1.0 if surplus(1 - 1e-9) <= 0 else float(scipy.optimize.brentq(surplus, 0, 1 - 1e-9))


@dataclass(frozen=True)
class Bets:
    """A ladder, with the stake of each rung."""

    ladder: Ladder
    stakes: Floats

    @classmethod
    def single(cls, cutoff: float) -> "Bets":
        return cls(Ladder.single(cutoff), np.array([MAX_STAKE]))

    @cached_property
    def stake_at(self) -> dict[float, float]:
        return dict(zip(self.ladder.cutoffs.tolist(), self.stakes.tolist(), strict=True))

    def climb(self, sample: UnitSample, alpha: float, level: float) -> list[Rung]:
        """By Markov's inequality, one over the wealth is a p-value."""
        wealth = [
            gains(*sample.shares(cutoff), alpha, stake).sum() for cutoff, stake in self.stake_at.items()
        ]
        return walk(self.ladder, sample.cases, np.exp(-np.maximum(wealth, 0)), level)


def gains(errors: Floats, answers: Floats, alpha: float, stake: float | Floats) -> Floats:
    """The logarithm of what each unit multiplies the wealth by."""
    return np.asarray(np.log1p(stake * (alpha * answers - errors) / (1 - alpha)))


def units_needed(gain: Floats, chance: Floats, level: float, power: float = 0.5) -> int | None:
    """The units that pass with about that power, where each gains `gain` (stakes, outcomes) by `chance`."""
    mean = gain @ chance
    spread = scipy.special.ndtri(power) * np.sqrt(np.maximum(gain**2 @ chance - mean**2, 0))
    mean, spread = mean[mean > 0], spread[mean > 0]
    roots = (spread + np.sqrt(spread**2 - 4 * mean * math.log(level))) / (2 * mean)
    return math.ceil(roots.min() ** 2 - 1e-9) if len(roots) else None


def error_free_units(alpha: float, level: float) -> int:
    """The fewest units that pass, when every case of each is answered rightly at one pattern.

    >>> error_free_units(0.1, 0.1)
    23
    """
    return math.ceil(-math.log(level) / math.log1p(MAX_STAKE * alpha / (1 - alpha)))


def design_bets(
    guide: UnitSample,
    n: int,
    alpha: float,
    level: float,
    n_starts: int,
    cutoff: float | None = None,
    floors: FloorDraws | None = None,
) -> Bets:
    """Choose the stakes and starts with which simulated samples of `n` units answer the most."""
    if n < error_free_units(alpha, level) or not len(guide):
        return Bets.single(cutoff or 0.0)
    guide = guide.take(np.arange(0, len(guide), math.ceil(len(guide) / _MOST_GUIDES)))
    size = round(n * len(guide.cases) / len(guide))
    cutoffs = grid(guide.cases, size) if cutoff is None else np.array([cutoff])
    errors, answers = np.array([guide.shares(each) for each in cutoffs]).transpose(1, 2, 0)  # (units, rungs)
    stakes = _likeliest_stakes(errors, answers, n, alpha, level)
    gain = gains(errors, answers, alpha, stakes)
    random = np.random.RandomState(np.random.PCG64(0))
    # The guide's own mean is uncertain, and so is that of the units to come.
    noise = random.standard_normal((DRAWS, len(guide))) @ (gain - gain.mean(axis=0))
    noise *= math.sqrt((n + n**2 / len(guide)) / len(guide))
    more_errors = (DRIFT[:, None] - 1) * errors.mean(axis=0)
    wealth = n * (gain.mean(axis=0) - stakes * more_errors / (1 - alpha)) + noise
    worth = np.broadcast_to(answers.sum(axis=0) / guide.shares(0.0)[1].sum(), wealth.shape)
    if floors is not None:
        worth = worth * (cutoffs >= floors(random, DRAWS)[:, None])
    p_values = np.exp(-np.maximum(wealth, 0))
    return Bets(place_starts(cutoffs, p_values, worth, level, n_starts), stakes)


def _likeliest_stakes(errors: Floats, answers: Floats, n: int, alpha: float, level: float) -> Floats:
    """For each rung, the stake whose wealth ends the most standard deviations above what must be won."""
    typical = answers.mean(axis=0, keepdims=True)
    chance = np.append(np.ones(len(errors)), _UNSEEN_FAILURE) / (len(errors) + _UNSEEN_FAILURE)
    gain = gains(np.vstack([errors, typical]), np.vstack([answers, typical]), alpha, STAKES[:, None, None])
    mean = chance @ gain  # (stakes, rungs)
    spread = np.sqrt(np.maximum(chance @ gain**2 - mean**2, 1e-18))
    return np.asarray(STAKES[((n * mean + math.log(level)) / spread).argmax(axis=0)])


def judge_bets(
    entry: PatternEntry, rungs: list[Rung], bets: Bets, tested: UnitSample, n: int
) -> PatternEntry:
    """Certify the lowest cutoff that passed, or say how many units it would take. `n` reach the cell."""
    for rung in reversed(rungs):
        if rung.passed:
            bound = tested.bound(rung.cutoff, bets.stake_at[rung.cutoff], rung.level)
            return entry.certified(rung, bound)
    assert entry.level is not None
    fewest = error_free_units(entry.alpha, entry.level)
    if len(tested) < fewest:
        reason = f"too few units: {len(tested)} to test, and even with no error it takes at least {fewest}"
        return entry.declined(reason, math.ceil(entry.n_routed * (fewest / len(tested) - 1)) if n else None)
    even = np.full(len(tested), 1 / len(tested))
    sizes = [
        units_needed(gains(*tested.shares(rung.cutoff), entry.alpha, STAKES[:, None]), even, rung.level)
        for rung in rungs
        if rung.level
    ]
    if not any(sizes):
        return entry.declined("too many errors at every cutoff tested: more units like these would not help")
    needed = max(math.ceil(min(filter(None, sizes)) * n / len(tested)), n + 1)
    reason = f"too few units: {n} reach it, and at their rate of errors it takes about {needed}"
    return entry.declined(reason, math.ceil(entry.n_routed * (needed / n - 1)))
