"""Choosing, on tuning data, the band of confidence in which a case goes on buying.

The search predicts how many cases calibration would let a rule answer. It only steers: the certificate is
tested afresh on calibration data, so a wrong prediction costs answers and never validity.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import bdtr, expit, logit
from scipy.stats import binom

Floats = NDArray[np.float64]
ALWAYS, NEVER = 0.0, 2.0
CUTOFFS_PER_STEP = 24
TESTS_PER_CELL = 30
STARTS_PER_PRICE = 4
OBSERVED_WEIGHT = 0.2
# Standard errors added to each estimated risk, since a rule that passes narrowly on tuning cases often fails
# on calibration. Aiming at an answer rate takes less, or the rule would overshoot and pay for it.
DOUBT, DOUBT_FOR_A_RATE = 0.75, 0.5
# The answered share that giving up must gain. On 2,000 tuning ECGs, smaller gains are mostly noise.
GIVE_UP_MARGIN = 0.1
MAX_CLASSES_WITH_OWN_CUTOFF = 3
# The answered share given up to save the whole cost. Even the lowest is positive, so as not to pay for noise.
PRICES = (0.02, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)


@dataclass(frozen=True)
class Paths:
    """n tuning cases bought to the end. Arrays are (steps, n), where step s has s sources observed."""

    reached: NDArray[np.bool_]
    pattern: NDArray[np.int64]
    cost: Floats
    confidence: Floats
    emitted: NDArray[np.int64]
    wrong: NDArray[np.bool_]


@dataclass(frozen=True)
class StopRuleSettings:
    """What the rule should achieve, and the test that its patterns will face."""

    alpha: tuple[float, ...]  # by emitted class
    per_class: bool  # each emitted class is tested on its own
    delta: float
    simultaneous: bool
    n_calibration: int
    max_mean_cost: float | None = None
    min_answered: float | None = None


@dataclass(frozen=True)
class StopRule:
    give_up: tuple[tuple[float, ...], ...]
    cutoffs: tuple[tuple[float, ...], ...]
    answered: float  # predicted share
    mean_cost: float


def choose_stop_rule(paths: Paths, settings: StopRuleSettings) -> StopRule:
    search = _Search(paths, settings)
    # Searched apart, because an early move that gives up can hide a better rule that never does.
    plain, banded = search.best(may_give_up=False), search.best(may_give_up=True)
    best = banded if search.value(banded, margin=GIVE_UP_MARGIN) > search.value(plain) else plain
    give_up, cutoffs = (tuple(map(tuple, end)) for end in best.tolist())
    return StopRule(give_up, cutoffs, *search.outcome(best))


class _Search:
    def __init__(self, paths: Paths, settings: StopRuleSettings) -> None:
        self.paths, self.settings = paths, settings
        steps, self.n = paths.cost.shape
        self.dearest = max(float(paths.cost.max()), 1e-12)
        self.width = len(settings.alpha) if len(settings.alpha) <= MAX_CLASSES_WITH_OWN_CUTOFF else 1
        self.column = paths.emitted % self.width
        self.slot = self.column + self.width * np.arange(steps)[:, None]
        self.last = paths.reached & ~np.vstack([paths.reached[1:], np.zeros((1, self.n), bool)])
        # Mostly smoothed: observed errors alone would reward lucky cutoffs.
        smooth = np.stack([self._smooth_errors(step) for step in range(steps)])
        self.error = OBSERVED_WEIGHT * paths.wrong + (1 - OBSERVED_WEIGHT) * smooth
        keys = np.stack([paths.pattern, paths.emitted * settings.per_class]).reshape(2, -1)
        cells, cell = np.unique(keys, axis=1, return_inverse=True)
        self.cell = cell.reshape(steps, self.n)
        self.cell_alpha = np.array(settings.alpha)[cells[1]]
        # All (step, case) pairs by cell, then by falling confidence: any rule picks a subsequence.
        self.order = np.lexsort((-paths.confidence.ravel(), self.cell.ravel()))
        self.place = np.argsort(self.order).reshape(steps, self.n)
        level = settings.delta / (cells.shape[1] if settings.simultaneous else 1)
        sizes = np.arange(settings.n_calibration + 1)
        self.alphas, self.cell_row = np.unique(self.cell_alpha, return_inverse=True)
        self.allowed = np.stack([binom.ppf(level, sizes, alpha) - 1 for alpha in self.alphas])
        self.tested_shares = np.arange(1, TESTS_PER_CELL + 1) / TESTS_PER_CELL
        self.grids = {
            (step, column): self._grid(step, column)
            for step, column in np.ndindex(steps, self.width)
            if (paths.reached[step] & ~self.last[step]).any()
        }
        self._seen: dict[bytes, tuple[float, float]] = {}

    def _smooth_errors(self, step: int) -> Floats:
        """A logistic fit of error on confidence, for each emitted class that has its own cutoff."""
        fitted = np.zeros(self.n)
        for column in range(self.width):
            rows = self.paths.reached[step] & (self.column[step] == column)
            x = logit(self.paths.confidence[step, rows].clip(1e-4, 1 - 1e-4))
            fitted[rows] = _logistic_fit(x, self.paths.wrong[step, rows])
        return fitted

    def _grid(self, step: int, column: int) -> Floats:
        values = self.paths.confidence[step, self.paths.reached[step] & (self.column[step] == column)]
        inner = np.quantile(values, np.linspace(0, 1, CUTOFFS_PER_STEP + 1)[1:-1]) if len(values) else values
        # Just off a round number, so that rounding cannot move a tied confidence across the cutoff.
        return np.unique([ALWAYS, *(inner.round(4) - 5e-5).clip(0), NEVER])

    def best(self, may_give_up: bool) -> Floats:
        """Coordinate ascent at several prices of cost, then under the aim itself from each result."""
        depths = [self.stopping_at(step) for step in range(len(self.paths.cost))]
        found = [
            self.climb(start, price, may_give_up)
            for price in PRICES
            for start in sorted(depths, key=partial(self.value, price=price))[-STARTS_PER_PRICE:]
        ]
        found.append(max(depths, key=self.value))
        distinct = {rule.tobytes(): rule for rule in found}.values()
        mended = (self._best_move(rule, may_give_up) for rule in distinct)
        return max((self.climb(rule, None, may_give_up) for rule in mended), key=self.value)

    def _best_move(self, rule: Floats, may_give_up: bool) -> Floats:
        """Over all places at once: taken in turn, the first would mend a cost overrun by buying nothing."""
        deepest = self._last_steps(rule).max()
        near = (self._neighbours(rule, place, may_give_up) for place in self.grids if place[0] <= deepest)
        return max(chain([rule], *near), key=self.value)

    def stopping_at(self, step: int) -> Floats:
        """A rule is an array (2, steps, classes): where to give up, and then the cutoffs."""
        cutoffs = np.full((len(self.paths.cost), self.width), ALWAYS)
        cutoffs[:step] = NEVER
        return np.stack([np.zeros_like(cutoffs), cutoffs])

    def value(self, rule: Floats, price: float | None = None, margin: float = 0.0) -> tuple[float, float]:
        """Higher is better: first the aim's constraint, then its objective. A price replaces both."""
        answered, cost = self.outcome(rule)
        answered -= margin
        if price is not None:
            return 0.0, answered - price * cost / self.dearest
        if self.settings.min_answered is not None:
            return min(answered - self.settings.min_answered, 0.0), -cost
        excess = 0.0 if self.settings.max_mean_cost is None else max(cost - self.settings.max_mean_cost, 0.0)
        return -excess, answered - PRICES[0] * cost / self.dearest

    def climb(self, rule: Floats, price: float | None, may_give_up: bool) -> Floats:
        for _ in range(4):
            before = rule
            for place in self.grids:
                if place[0] > self._last_steps(rule).max():
                    break  # no case gets this far
                near = self._neighbours(rule, place, may_give_up)
                rule = max([rule, *near], key=partial(self.value, price=price))
            if rule is before:
                break
        return rule

    def _neighbours(self, rule: Floats, place: tuple[int, int], may_give_up: bool) -> Iterator[Floats]:
        (step, column), grid = place, self.grids[place]
        low, high = rule[:, step, column]
        bands = [(low if low < cutoff else 0.0, cutoff) for cutoff in grid]
        if may_give_up:
            bands += [(give_up, high) for give_up in grid[grid < high]]
        for band in bands:
            changed = rule.copy()
            changed[:, step, column] = band
            yield changed

    def outcome(self, rule: Floats) -> tuple[float, float]:
        """The predicted answered share, and the mean cost."""
        if (key := rule.tobytes()) not in self._seen:
            ends = self._last_steps(rule), np.arange(self.n)
            answered = self._answered(self.order[np.sort(self.place[ends])])
            self._seen[key] = answered, self.paths.cost[ends].mean()
        return self._seen[key]

    def _last_steps(self, rule: Floats) -> NDArray[np.int64]:
        low, high = (end.ravel()[self.slot] for end in rule)
        stops = (self.paths.confidence < low) | (self.paths.confidence >= high)
        return np.asarray((self.last | (self.paths.reached & stops)).argmax(axis=0))

    def _answered(self, ends: NDArray[np.int64]) -> float:
        """Sum over cells the expected share that a fixed sequence of tests would reach."""
        cell = self.cell.ravel()[ends]
        errors = np.append(0, self.error.ravel()[ends].cumsum())
        first = np.flatnonzero(np.diff(cell, prepend=-1))
        taken = np.ceil(np.diff(first, append=self.n)[:, None] * self.tested_shares).astype(int)
        risk = (errors[first[:, None] + taken] - errors[first, None] + 0.5) / (taken + 1)
        tested = taken * self.settings.n_calibration // self.n
        allowed = self.allowed[self.cell_row[cell[first], None], tested]
        doubt = DOUBT if self.settings.min_answered is None else DOUBT_FOR_A_RATE
        risk = (risk + doubt * np.sqrt(risk * (1 - risk) / taken)).clip(0, 1)
        power = np.where(allowed < 0, 0.0, bdtr(allowed.clip(0), tested, risk))
        # The walk starts where it is likeliest to pass, and reaching any cutoff answers all above it.
        reach = np.maximum.accumulate(power[:, ::-1], axis=1)[:, ::-1]
        return float((reach * np.diff(taken, axis=1, prepend=0)).sum() / self.n)


def _logistic_fit(x: Floats, wrong: NDArray[np.bool_]) -> Floats:
    def loss(weights: Floats) -> float:
        z = weights[0] + weights[1] * x
        # A weak pull toward perfect calibration keeps the fit finite when no case is wrong.
        return float((np.logaddexp(0, z) - wrong * z).sum() + 0.1 * (weights[0] ** 2 + (weights[1] + 1) ** 2))

    intercept, slope = minimize(loss, np.array([0.0, -1.0]), method="BFGS").x
    return np.asarray(expit(intercept + slope * x))
