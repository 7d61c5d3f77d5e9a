"""The parts of a certificate: one entry per cell, and one per capped true class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from routecert.certify.outcomes import Outcomes
from routecert.certify.procedures.ladders import MARGIN, Rung
from routecert.store.formats import from_plain, to_plain

_RISK_ONLY = ("cutoff", "level", "risk_bound", "audit")
_COV_ONLY = ("threshold",)


@dataclass(frozen=True)
class Counts:
    """What became of a cell's evaluation cases. Cases with no target count as no error."""

    n_routed: int = 0
    n_answered: int = 0
    n_errors: int = 0


@dataclass(frozen=True)
class Audit:
    """The reference model's errors among the audit cases that a cell answers."""

    n_answered: int
    n_errors: int
    level: float
    error_bound: float
    label_risk_bound: float


@dataclass(frozen=True)
class PatternEntry:
    """The verdict on one pattern, or on one cell of patterns.

    Attributes:
        pattern: The pattern's name, or the cell's.
        emitted_class: With caps per class, the answer that this entry covers.
        status: `untested` answers with no guarantee: only the global-cutoff baseline has it.
        reason: Why it declines.
        alpha: Its cap.
        cutoff: Risk answers from this confidence up.
        threshold: Cov's set holds the classes whose 1 − p is at most this, give or take rounding.
        n_routed: The calibration cases that ended here.
        n_answered: The answers in the test that passed.
        n_errors: The errors among them.
        level: That test's share of δ.
        risk_bound: Its bound, by Clopper–Pearson or by betting on units. Where calibration chose the cutoff,
            what is guaranteed is `alpha` and not this.
        n_missing: About how many more cases a fresh calibration would need here, where more would help.
        audit: The audit's result, where there was one.
        evaluation: Counts on the evaluation role.
    """

    pattern: str
    emitted_class: str | None = None
    status: Literal["certified", "declined", "untested"] = "declined"
    reason: str | None = None
    alpha: float = 0.1
    cutoff: float | None = None
    threshold: float | None = None
    n_routed: int = 0
    n_answered: int = 0
    n_errors: int = 0
    level: float | None = None
    risk_bound: float | None = None
    n_missing: int | None = None
    audit: Audit | None = None
    evaluation: Counts = Counts()

    @property
    def title(self) -> str:
        return self.pattern if self.emitted_class is None else f"{self.pattern} says {self.emitted_class}"

    @property
    def lowest_probability(self) -> float:
        """The least probability that Risk answers with, or that enters Cov's set."""
        if self.threshold is not None:
            return 1 - self.threshold - MARGIN
        return np.inf if self.cutoff is None else self.cutoff

    def certified(self, test: Rung, risk_bound: float) -> "PatternEntry":
        counts: dict[str, Any] = {"n_answered": test.n_answered, "n_errors": test.n_errors}
        return replace(
            self, status="certified", cutoff=test.cutoff, level=test.level, risk_bound=risk_bound, **counts
        )

    def declined(self, reason: str, n_missing: int | None = None) -> "PatternEntry":
        cleared: dict[str, Any] = dict.fromkeys(("cutoff", "threshold", "risk_bound"))
        return replace(
            self, status="declined", reason=reason, n_missing=n_missing, n_answered=0, n_errors=0, **cleared
        )

    def to_json(self, kind: str) -> dict[str, Any]:
        absent = _RISK_ONLY if kind == "cov" else _COV_ONLY
        return {name: value for name, value in to_plain(self).items() if name not in absent}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "PatternEntry":
        return from_plain(cls, stored)


@dataclass(frozen=True)
class MissEntry:
    """The test of a cap on the share of one true class that is answered wrongly.

    Attributes:
        true_class: The class.
        cap: The cap.
        floor: No other class is answered below this confidence. None means that none is answered at all.
        n_cases: The calibration cases of this class.
        n_missed: Those that the floor alone would let be answered wrongly.
        level: The test's share of δ.
    """

    true_class: str
    cap: float
    floor: float | None
    n_cases: int
    n_missed: int
    level: float


@dataclass(frozen=True)
class DeclineEntry:
    """The test of a cap on the share of one true class that is declined. It holds if `bound` is within it."""

    true_class: str
    cap: float
    n_cases: int
    n_declined: int
    bound: float


@dataclass(frozen=True)
class Bill:
    """What the certified policy costs and answers, bounded on the evaluation role.

    Attributes:
        delta: The chance, over the evaluation cases, that either bound is false.
        cost_bound: The mean cost is at most this. Declined cases pay too. None where costs are not known.
        answered_bound: At least this share of cases is answered.
        n_cases, n_units: What the bounds rest on.
    """

    delta: float
    cost_bound: float | None
    answered_bound: float
    n_cases: int
    n_units: int


@dataclass(frozen=True)
class TrueClass:
    """The shares of one true class that were answered rightly, answered wrongly and declined."""

    name: str
    n_cases: int
    right: float
    wrong: float
    declined: float


@dataclass(frozen=True)
class Verdicts:
    """An entry for each cell of the index, in order."""

    entries: Sequence[PatternEntry]
    misses: Sequence[MissEntry] = ()


def lowest_probabilities(entries: Sequence[PatternEntry], outcomes: Outcomes) -> NDArray[np.float64]:
    """For each case, `lowest_probability` of its cell, or infinity where the cell declines."""
    return np.array([*(entry.lowest_probability for entry in entries), np.inf])[outcomes.cell]


def answered(entries: Sequence[PatternEntry], outcomes: Outcomes) -> NDArray[np.bool_]:
    """The answering rule, for entries in the order of the cells. NaN passes no comparison."""
    lowest = lowest_probabilities(entries, outcomes)
    return np.asarray((outcomes.confidence >= lowest) & (outcomes.runner_up < lowest))


def settled(entries: Sequence[PatternEntry], outcomes: Outcomes) -> Outcomes:
    """With what the cases end on and pay, once those that decline have bought what they must first."""
    answers = answered(entries, outcomes)
    return replace(
        outcomes,
        pattern=np.where(answers, outcomes.pattern, outcomes.declined_pattern),
        cost=np.where(answers, outcomes.cost, outcomes.declined_cost),
    )
