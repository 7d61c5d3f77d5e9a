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
# Where roles follow folds or time, calibration may be harder than the planning cases. A case that stopped
# early and then misses its cutoff can no longer buy on, and a cap on a class acts on every pattern at once.
# So early exits, misses and declines are then planned for this share of what they are allowed.
CAUTION = 0.85
_SURE_ENOUGH = 0.95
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

    def n_answers(self, n_cells: int) -> Floats:
        return np.bincount(self.cell + 1, self.answers, n_cells + 1)[1:].astype(np.float64)

    def chances(self, by_bin: Floats) -> Floats:
        """(n,) from a table by cell and bin."""
        return np.asarray(np.vstack([by_bin, np.zeros(N_BINS)])[self.cell, self.bin])


@dataclass(frozen=True)
class CertificateForecast:
    """The test that a plan will face. A case buys the pattern `before_declining` before it may decline."""

    task: Task
    options: CertificationOptions
    n_calibration: int
    n_evaluation: int = 0
    before_declining: int = 0
    caution: float = 1

    @property
    def miss_caps(self) -> dict[int, float]:
        return {self.task.classes.index(name): cap for name, cap in self.options.miss_limits.items()}

    @property
    def decline_caps(self) -> dict[int, float]:
        return {
            self.task.classes.index(name): self.caution * cap
            for name, cap in self.options.decline_cap.items()
        }

    def declines(self, chance: Floats, label: Ints) -> tuple[Bools, float]:
        """Which caps on declines are at risk, and the chance that all pass, from each case's chance."""
        level, scale = (
            self.options.spendable(self.options.delta) / len(self.decline_caps),
            self.n_evaluation / len(label),
        )
        passes = []
        for true_class, cap in self.decline_caps.items():
            declined = 1 - chance[label == true_class]
            passes.append(
                _chance_to_pass(np.array(declined.sum() * scale), len(declined) * scale, cap, level, scale)
            )
        return np.array(passes) < _SURE_ENOUGH, float(np.prod(passes))

    def with_caps_raised(self, factor: float) -> "CertificateForecast":
        def raised(cap: float) -> float:
            return min(cap * factor, (1 + cap) / 2)

        caps: dict[str, Any] = {
            name: {of: raised(cap) for of, cap in getattr(self.options, name).items()}
            for name in ("class_alpha", "miss_cap", "decline_cap")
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
            weights = need(sizes, wrong / routed.clip(1), routed, cells.caps(self.caution), options.delta)
        shares = (weights / max(weights.sum(), 1e-9)).clip(1e-3)
        return (delta - n_caps * miss_level) * shares, miss_level

    def answered(self, routes: SimulatedRoutes, cells: "Cells", label: Ints) -> tuple[float, Floats, Floats]:
        """The expected share of answers, by the normal approximation.

        With it come the answers that one more error would lose each cell, and by cell and bin a case's chance
        that a cutoff low enough for it passes.
        """
        n, caps = len(routes.cell), cells.caps(self.caution)[:, None]
        scale, slot = self.n_calibration / n, (routes.cell + 1) * N_BINS + routes.bin
        levels, miss_level = self.levels(routes.n_answers(len(caps)) * scale, routes, cells, label)
        count, wrong = (
            np.bincount(slot, weights, (len(caps) + 1) * N_BINS).reshape(-1, N_BINS)[1:]
            for weights in (None, routes.wrong)
        )
        both = wrong.cumsum(axis=1) * scale + np.array([0, _STEP])[:, None, None]
        passes = _chance_to_pass(both, count.cumsum(axis=1) * scale, caps, levels[:, None], scale)
        reached = np.maximum.accumulate(passes[..., ::-1], axis=2)[..., ::-1]
        for missed, (true_class, cap) in zip(routes.missed, self.miss_caps.items(), strict=True):
            misses = np.bincount(routes.bin[missed], minlength=N_BINS).cumsum() * scale / self.caution
            members = np.count_nonzero(label == true_class) * scale
            above_floor = _chance_to_pass(misses, members, cap, miss_level, scale)
            reached = np.minimum(reached, np.maximum(above_floor, (cells.classes == true_class)[:, None]))
        now, with_more_errors = (reached * count).sum(axis=2)
        return float(now.sum()) / n, (now - with_more_errors) * (scale / _STEP), reached[0]


class Cells:
    """Numbers the certificate's cells as a plan comes to them."""

    def __init__(self, forecast: CertificateForecast) -> None:
        self._task, self._options = forecast.task, forecast.options
        self._rule = cell_rule_of(forecast.options, forecast.task)
        self._listed, self._numbers = self._rule.listed(), dict[tuple[str, str | None], int]()
        self._early: set[int] = set()
        self._caps, self.classes = np.empty(0), np.empty(0, dtype=np.int64)

    def caps(self, caution: float) -> Floats:
        caps = self._caps.copy()
        caps[list(self._early)] *= caution
        return caps

    def by_class(self, start: int, pattern: int, *, is_early: bool = False) -> Ints:
        """(C,) the cell of each emitted class, on one route. From an early exit, cases could buy on."""
        classes, name = self._task.classes, self._rule.of_route(start, pattern)
        if name is None or (self._listed and name not in self._listed):
            return np.full(len(classes), NO_CELL)
        own = self._rule.split_by_class([name], classes)
        numbers = [self._numbers.setdefault(cell, len(self._numbers)) for cell in own]
        self._caps = np.array([self._options.alpha_of(emitted) for _, emitted in self._numbers])
        self._early.update(numbers if is_early else ())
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
