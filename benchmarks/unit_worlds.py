"""Populations of units with several cases each, for `validity_claims.py`. Every true rate is exact."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from routecert.cases import PolicyRecord, RoutedCases
from routecert.splits import Population
from routecert.task import Source, Task

TASK = Task((Source("cheap", 1.0, mandatory=True), Source("dear", 4.0)), ("healthy", "sick"))
U = (np.arange(200) + 0.5) / 200  # from the most confident case to the least
CONFIDENCE = 0.999 - 0.49 * U


@dataclass(frozen=True)
class Kind:
    """A kind of unit. Given its kind, a unit's cases are independent.

    Attributes:
        error: The chance of an error at each of `U`.
        sizes: The least and the most cases.
        buys: The chance that a case buys the dear source, and so ends at the second pattern.
        sick: The chance that a case is sick.
    """

    mass: float
    error: Callable
    sizes: tuple[int, int] = (10, 20)
    buys: float = 0.0
    sick: float = 0.3


class UnitWorld:
    def __init__(self, name, kinds):
        self.name, self.kinds = name, kinds
        self.mass, self.buys, self.sick = (
            np.array([getattr(kind, name) for kind in kinds]) for name in ("mass", "buys", "sick")
        )
        self.error = np.array([np.broadcast_to(kind.error(U), U.shape) for kind in kinds])
        self.sizes = np.array([kind.sizes for kind in kinds])

    def draw(self, rng, **n_units):
        """So many new units in each role."""
        role = np.repeat(list(n_units), list(n_units.values()))
        kind = rng.choice(len(self.kinds), len(role), p=self.mass)
        unit = np.repeat(np.arange(len(role)), rng.integers(*self.sizes[kind].T, endpoint=True))
        n, kind = len(unit), kind[unit]
        level = rng.integers(len(U), size=n)
        wrong, buys, label = (
            rng.random(n) < chance for chance in (self.error[kind, level], self.buys[kind], self.sick[kind])
        )
        sick = np.where(label ^ wrong, CONFIDENCE[level], 1 - CONFIDENCE[level])
        terminal, ones = np.where(buys, 3, 1), np.ones(n, dtype=np.int64)
        return RoutedCases(
            TASK,
            PolicyRecord("blind"),
            Population(simulated=True),
            case_id=_IDS[:n],
            unit=_IDS[unit],
            role=role[unit],
            start=ones,
            available=3 * ones,
            route=(terminal - 1)[:, None],
            terminal=terminal,
            cost=1.0 + 4 * buys,
            probabilities=np.stack([1 - sick, sick], axis=1),
            residual_size=ones,
            reference=label.astype(np.int64),
            label=label.astype(np.int64),
        )

    def truth(self, certificate, mass=None):
        """For a random case of a new unit: each pattern's risk, the share answered and the mean cost."""
        mass = self.mass if mass is None else mass
        risks, answered = dict.fromkeys(("cheap", "cheap+dear"), 0.0), 0.0
        for entry in (entry for entry in certificate.patterns if entry.status == "certified"):
            here = mass * (1 - self.buys if entry.pattern == "cheap" else self.buys)
            answers = here[:, None] * (entry.cutoff <= CONFIDENCE) / len(U)
            risks[entry.pattern] = (answers * self.error).sum() / max(answers.sum(), 1e-300)
            answered += answers.sum()
        return risks, answered, float(mass @ (1 + 4 * self.buys))


def _flat(rate):
    return lambda u: np.full_like(u, rate)


def _correlated(curve, correlation):
    """Units whose odds of an error vary log-normally, so much that errors within a unit correlate so."""
    from scipy import optimize, special

    spread = special.ndtri((np.arange(40) + 0.5) / 40)[:, None]

    def errors(scale):
        def excess(shift, wanted):
            return special.expit(shift + scale * spread).mean() - wanted

        shifts = np.array([optimize.brentq(excess, -40, 40, args=wanted) for wanted in curve(U)])
        return special.expit(shifts + scale * spread)

    def found(scale):
        means = errors(scale).mean(axis=1)
        return means.var() / (means.mean() * (1 - means.mean())) - correlation

    return [Kind(1 / len(spread), lambda _, own=own: own) for own in errors(optimize.brentq(found, 0.1, 5))]


def usual_worlds():
    """In both the best possible share is 95%, and errors within a unit have a correlation of 0.1."""
    curves = {"steep": lambda u: 0.001 + 0.495 * u**3.25, "gentle": lambda u: 0.005 + 0.3158 * u**2}
    return [UnitWorld(name, _correlated(curve, 0.1)) for name, curve in curves.items()]


_IDS = np.arange(60_000).astype("U5")
ALL_OR_NOTHING = UnitWorld("all right or all wrong", [Kind(0.895, _flat(0.0)), Kind(0.105, _flat(1.0))])
# Counted by rows, the risk is under 3% at every cutoff. For a random case of a new unit it is 10.5%.
SMALL_UNITS_ERR = UnitWorld(
    "small units err", [Kind(0.8, _flat(0.02), (20, 30)), Kind(0.2, _flat(0.445), (1, 2))]
)
# Both patterns pass the cap on the way to their lowest cutoffs.
LARGE_UNITS_ERR = UnitWorld(
    "large units err",
    [
        Kind(0.85, lambda u: 0.16 * u**2, (1, 4), buys=0.25),
        Kind(0.15, lambda u: 0.05 + 0.9 * u, (30, 40), buys=0.2),
    ],
)
ON_THE_EDGE = UnitWorld("independent, on the edge", [Kind(1.0, _flat(0.101), buys=0.4)])
HARD_WORLDS = (ALL_OR_NOTHING, SMALL_UNITS_ERR, LARGE_UNITS_ERR, ON_THE_EDGE)
SINGLES = UnitWorld("one case per unit", [Kind(1.0, _flat(0.101), (1, 1))])
# The risk of answering all is 7% as found, and over the cap where 40% are sick.
TWO_CLASSES = UnitWorld(
    "two classes",
    [
        Kind(0.76, lambda u: 0.04 * u, (1, 1), sick=0.0),
        Kind(0.24, lambda u: 0.08 + 0.3 * u, (1, 1), sick=1.0),
    ],
)
