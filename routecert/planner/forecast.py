"""The share of cases that the certificate is expected to answer, given where a plan sends them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from routecert.arrays import Bools, Floats, Ints
from routecert.certify import CertificationOptions
from routecert.certify.procedures.claims import level_for_misses
from routecert.certify.procedures.shares import need
from routecert.certify.translation import cell_rule_of
from routecert.task import Task

NO_CELL = -1
N_BINS = 256
_LOWEST_LOGIT, _HIGHEST_LOGIT = -9.0, 3.0
# Calibration may be harder than the planning cases. A case that stopped early and then misses its cutoff
# can no longer buy on, so early exits and caps on misses are planned for this share of their caps.
CAUTION = 0.85
_STEP = 0.1  # in errors, for a numerical derivative


def to_bins(error_logit: Floats) -> Ints:
    """Rank cases from the surest down, so that a forecast can count where it would have to sort."""
    position = (error_logit - _LOWEST_LOGIT) * (N_BINS / (_HIGHEST_LOGIT - _LOWEST_LOGIT))
    return position.clip(0, N_BINS - 1).astype(np.int64)


@dataclass(frozen=True)
class SimulatedRoutes:
    """Where n planning cases end under a plan.

    Attributes:
        node: The index of the last step.
        cell: The certificate's cell, or `NO_CELL`.
        bin: By `to_bins`, of the score that cutoffs apply to.
        answers: Whether the plan expects to answer.
        missed: (capped classes, n) whether an answer would miss a case of that class.
    """

    node: Ints
    cell: Ints
    bin: Ints
    paid: Floats
    wrong: Bools
    answers: Bools
    missed: Bools


@dataclass(frozen=True)
class CertificateForecast:
    """The test that a plan will face."""

    task: Task
    options: CertificationOptions
    n_calibration: int

    @property
    def miss_caps(self) -> dict[int, float]:
        return {
            self.task.classes.index(name): CAUTION * cap for name, cap in self.options.miss_limits.items()
        }

    def with_caps_raised(self, factor: float) -> "CertificateForecast":
        def raised(cap: float) -> float:
            return min(cap * factor, (1 + cap) / 2)

        caps: dict[str, Any] = {
            name: {of: raised(cap) for of, cap in getattr(self.options, name).items()}
            for name in ("class_alpha", "miss_cap")
        }
        options = replace(self.options, alpha=raised(self.options.alpha), audit_cap=None, **caps)
        return replace(self, options=options)

    def levels(
        self, sizes: Floats, routes: SimulatedRoutes, cells: "Cells", label: Ints
    ) -> tuple[Floats, float]:
        """The levels of cells with these numbers of calibration answers, and that of each cap on misses."""
        options, n_cells = self.options, max(int(np.count_nonzero(sizes)), 1)
        delta, n_caps = options.spendable(options.delta), len(options.miss_limits)
        if not options.is_simultaneous:
            return np.full(len(sizes), delta), delta
        miss_level = delta / (n_caps + n_cells)
        if options.shares_by_counts:
            expected = [self.n_calibration * (label == true_class).mean() for true_class in self.miss_caps]
            miss_level = level_for_misses(list(self.miss_caps.values()), expected, delta)
        weights = sizes if options.delta_shares == "by_size" else np.sign(sizes)
        if options.delta_shares == "by_need":
            routed, wrong = (
                np.bincount(routes.cell + 1, own, len(sizes) + 1)[1:] for own in (None, routes.wrong)
            )
            weights = need(sizes, wrong / routed.clip(1), routed, cells.caps, options.delta)
        shares = (weights / max(weights.sum(), 1e-9)).clip(1e-3)
        return (delta - n_caps * miss_level) * shares, miss_level

    def answered(
        self, routes: SimulatedRoutes, cells: "Cells", levels: Floats, miss_level: float, label: Ints
    ) -> tuple[float, Floats]:
        """The expected share of answers, and for each cell the answers that one more error would lose.

        It sums each case's chance that a cutoff low enough for it passes, by the normal approximation.
        """
        n, caps = len(routes.cell), cells.caps[:, None]
        scale, slot = self.n_calibration / n, (routes.cell + 1) * N_BINS + routes.bin
        count, wrong = (
            np.bincount(slot, weights, (len(caps) + 1) * N_BINS).reshape(-1, N_BINS)[1:]
            for weights in (None, routes.wrong)
        )
        both = wrong.cumsum(axis=1) * scale + np.array([0, _STEP])[:, None, None]
        passes = _chance_to_pass(both, count.cumsum(axis=1) * scale, caps, levels[:, None], scale)
        reached = np.maximum.accumulate(passes[..., ::-1], axis=2)[..., ::-1]
        for missed, (true_class, cap) in zip(routes.missed, self.miss_caps.items(), strict=True):
            misses = np.bincount(routes.bin[missed], minlength=N_BINS).cumsum() * scale
            members = np.count_nonzero(label == true_class) * scale
            above_floor = _chance_to_pass(misses, members, cap, miss_level, scale)
            reached = np.minimum(reached, np.maximum(above_floor, (cells.classes == true_class)[:, None]))
        now, with_more_errors = (reached * count).sum(axis=2)
        return float(now.sum()) / n, (now - with_more_errors) * (scale / _STEP)


class Cells:
    """Numbers the certificate's cells as a plan comes to them."""

    def __init__(self, forecast: CertificateForecast) -> None:
        self._task, self._options = forecast.task, forecast.options
        self._rule = cell_rule_of(forecast.options, forecast.task)
        self._listed, self._numbers = self._rule.listed(), dict[tuple[str, str | None], int]()
        self._early: set[int] = set()
        self.caps, self.classes = np.empty(0), np.empty(0, dtype=np.int64)

    def by_class(self, start: int, pattern: int, *, is_early: bool = False) -> Ints:
        """(C,) the cell of each emitted class, on one route. From an early exit, cases could buy on."""
        classes, name = self._task.classes, self._rule.of_route(start, pattern)
        if name is None or (self._listed and name not in self._listed):
            return np.full(len(classes), NO_CELL)
        own = self._rule.split_by_class([name], classes)
        numbers = [self._numbers.setdefault(cell, len(self._numbers)) for cell in own]
        self.caps = np.array([self._options.alpha_of(emitted) for _, emitted in self._numbers])
        self._early.update(numbers if is_early else ())
        self.caps[list(self._early)] *= CAUTION
        self.classes = np.array([classes.index(emitted) if emitted else -1 for _, emitted in self._numbers])
        return np.broadcast_to(numbers, len(classes))


def allowed_rate(n: Floats, cap: Floats | float, level: Floats | float, margin: float = 0) -> Floats:
    """The error rate among n answers that passes at this level, with `margin` standard errors to spare."""
    n = np.maximum(n, 1)
    return np.asarray(cap - (margin - special.ndtri(level)) * np.sqrt(cap * (1 - cap) / n) - 0.5 / n)


def _chance_to_pass(
    errors: Floats, n: Floats | float, cap: Floats | float, level: Floats | float, scale: float
) -> Floats:
    """Errors vary in calibration, and also in the planning cases, of which each stands for `scale`."""
    allowed = n * cap + special.ndtri(level) * np.sqrt(n * cap * (1 - cap)) - 0.4
    is_large_enough = n * np.log1p(-cap) <= np.log(level)
    return np.asarray(
        special.ndtr((allowed - errors) / np.sqrt((1 + scale) * errors + 0.1)) * is_large_enough
    )
