"""Populations for `validity.py`. Each is a finite list of kinds of case, so every true risk is exact."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from routecert.cases import PolicyRecord, RoutedCases
from routecert.splits import Population
from routecert.task import Source, Task

LEVELS = 60
SICK_SHARE = 0.3
ERROR_AFTER_BUYING_ON = 0.3  # cases that another pattern could not answer stay hard with every source


@dataclass(frozen=True)
class Lane:
    """The cases that end at one pattern. Curves are functions of u, from 0 (most confident) to 1."""

    name: str
    mass: float
    error: Callable
    confidence: Callable = lambda u: 0.999 - 0.49 * u
    tuning_error: Callable | None = None
    reference_error: float = 0.01


class World:
    """One pattern per lane. The last lane's pattern holds every source."""

    def __init__(self, name, n_cases, lanes):
        self.name, self.n_cases, self.lanes = name, n_cases, lanes
        self.task = Task(tuple(Source(f"s{index}") for index in range(len(lanes))), ("healthy", "sick"))
        self.patterns = [1 << index for index in range(len(lanes) - 1)] + [self.task.full_pattern]
        kinds = product(range(len(lanes)), range(LEVELS), *[(0, 1)] * 4)
        self.lane, level, self.reference, self.wrong, self.wrong_later, mistaken = np.array(list(kinds)).T
        self.u, self.label = (level + 0.5) / LEVELS, self.reference ^ mistaken
        self.confidence = self._by_lane(lambda lane: lane.confidence(self.u))
        shared = (
            self._by_lane(lambda lane: lane.mass)
            * _chance(self.reference, SICK_SHARE)
            * _chance(self.wrong_later, ERROR_AFTER_BUYING_ON)
            * _chance(mistaken, self._by_lane(lambda lane: lane.reference_error))
        )
        true = shared * _chance(self.wrong, self._by_lane(lambda lane: lane.error(self.u)))
        told = shared * _chance(
            self.wrong, self._by_lane(lambda lane: (lane.tuning_error or lane.error)(self.u))
        )
        self.mass, self.tuning_mass = true / true.sum(), told / told.sum()

    def _by_lane(self, value):
        return np.select([self.lane == index for index in range(len(self.lanes))], [*map(value, self.lanes)])

    def routed(self, name, buys_on=False, **record):
        """Every kind of case under a policy that buys all sources for the kinds in `buys_on`."""
        n, full = len(self.u), self.task.full_pattern
        buys_on = buys_on & (self.lane < len(self.lanes) - 1)
        terminal = np.where(buys_on, full, np.array(self.patterns)[self.lane])
        confidence = np.where(buys_on, 0.6 - 0.09 * self.u, self.confidence)
        prediction = self.reference ^ np.where(buys_on, self.wrong_later, self.wrong)
        sick = np.where(prediction, confidence, 1 - confidence)
        blank, zeros = np.full(n, ""), np.zeros(n, dtype=np.int64)
        return RoutedCases(
            self.task,
            PolicyRecord(name, **record),
            Population(simulated=True),
            case_id=blank,
            unit=blank,
            role=blank,
            start=zeros,
            available=zeros + full,
            route=terminal[:, None],
            terminal=terminal,
            cost=np.bitwise_count(terminal).astype(float),
            probabilities=np.stack([1 - sick, sick], axis=1),
            residual_size=zeros + 1,
            reference=self.reference,
            label=self.label,
        )

    def draw(self, rng):
        n = self.n_cases
        tuning = rng.choice(len(self.u), n, p=self.tuning_mass)
        kinds = np.append(tuning, rng.choice(len(self.u), 2 * n, p=self.mass))
        return Draw(kinds, np.repeat(["tuning", "calibration", "audit"], n))


@dataclass(frozen=True)
class Draw:
    """Independent cases: the kind and the role of each."""

    kinds: np.ndarray
    role: np.ndarray

    def only(self, *roles):
        rows = np.isin(self.role, roles)
        return Draw(self.kinds[rows], self.role[rows])

    def under(self, policy):
        ids = _IDS[: len(self.kinds)]
        return replace(policy.take(self.kinds), case_id=ids, unit=ids, role=self.role)


def _chance(happens, probability):
    return np.where(happens, probability, 1 - probability)


def _flat(rate):
    return lambda u: np.full_like(u, rate)


_IDS = np.arange(10_000).astype("U4")
# Its answers agree with a reference model that is often wrong here, and seldom elsewhere.
_EASY = Lane("easy", 0.3, lambda u: 0.005 + 0.03 * u, reference_error=0.2)
WORLDS = (
    World(
        "hard cases",
        1000,
        [
            Lane("just above", 0.14, _flat(0.105)),
            Lane("not monotone", 0.17, lambda u: np.select([u < 0.2, u < 0.75], [0.16, 0.01], 0.3)),
            Lane(
                "tied",
                0.16,
                lambda u: np.select([u < 0.5, u < 0.8], [0.02, 0.25], 0.3),
                confidence=lambda u: np.select([u < 0.5, u < 0.8], [1.0, 0.9], 0.6),
            ),
            Lane("rare", 0.025, _flat(0.105)),
            Lane("misleading tuning", 0.14, lambda u: 0.03 + 0.15 * u, tuning_error=_flat(0.005)),
            Lane("useless completion", 0.065, _flat(0.3), confidence=lambda u: 1 - 0.01 * u),
            _EASY,
        ],
    ),
    # The sharpest test of a simultaneous claim: any answer at three of four patterns is a violation.
    World(
        "on the edge", 1400, [*(Lane(f"edge {index}", 0.7 / 3, _flat(0.101)) for index in (1, 2, 3)), _EASY]
    ),
)
