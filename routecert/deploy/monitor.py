"""Watching a deployed policy for excess risk, and for a changed mix of patterns."""

from dataclasses import dataclass

import numpy as np

from routecert.certify import Certificate
from routecert.certify.bounds import upper_bound
from routecert.deploy.evidence import Evidence
from routecert.errors import InputError

OTHER = "(any other)"


@dataclass
class RiskWatch:
    """One certified entry's outcomes. `alarm_at` counts them up to the alarm, which then stays."""

    cap: float
    n_outcomes: int = 0
    n_errors: int = 0
    evidence: float = 1.0
    alarm_at: int | None = None


@dataclass
class MixWatch:
    """One pattern's share of cases. `alarm_at` counts all cases up to the alarm, which then stays."""

    calibration_share: float
    n_cases: int = 0
    alarm_at: int | None = None


class Monitor:
    """Two tests that may be looked at after every case. Each ever raises a false alarm with chance ≤ δ.

    Feed it from one thread, in the order in which things become known.

    Attributes:
        risk: By certified entry. Empty for Cov, which certifies no cap on risk.
        mix: By terminal pattern.
        threshold: The evidence at which a risk alarm is raised.
    """

    def __init__(self, certificate: Certificate, delta: float | None = None) -> None:
        delta = certificate.options.delta if delta is None else delta
        if not 0 < delta < 1:
            raise InputError(f"delta is {delta}. Give a number strictly between 0 and 1.")
        if certificate.task is None:
            raise InputError("This certificate is of a table. The monitor needs one from a run or a bundle.")
        self._certificate, self._task = certificate, certificate.task
        capped = () if certificate.gives_sets else certificate.patterns
        self.risk = {entry.title: RiskWatch(entry.alpha) for entry in capped if entry.status == "certified"}
        self.threshold = max(len(self.risk), 1) / delta
        self._risk_evidence = {title: Evidence(watch.cap) for title, watch in self.risk.items()}

        counts = {**certificate.calibration["patterns"], OTHER: 0}
        total = sum(counts.values())
        self.mix = {name: MixWatch(count / total) for name, count in counts.items()}
        # Each share is tested in both directions. The calibration mix is an estimate, so half of δ pays
        # for intervals around it, and only a share outside its interval counts as drift.
        self._mix_level = delta / (4 * len(counts))
        sides = [[upper_bound(k, total, self._mix_level) for k in (n, total - n)] for n in counts.values()]
        self._mix_evidence = Evidence(np.array(sides))

    def see_route(self, pattern: str) -> None:
        """Count a case's terminal pattern, whether it was answered or declined."""
        name = self._task.pattern_name(self._task.parse_pattern(pattern))
        name = name if name in self.mix else OTHER
        self.mix[name].n_cases += 1
        here = np.array([other == name for other in self.mix])
        evidence = self._mix_evidence.update(np.stack([here, ~here], axis=1)).max(axis=1)
        for watch, value in zip(self.mix.values(), evidence, strict=True):
            if watch.alarm_at is None and value * self._mix_level >= 1:
                watch.alarm_at = self._mix_evidence.n

    def see_outcome(self, entry: str, prediction: str, outcome: str) -> None:
        """Count one answer. Outcomes must be of the certificate's target, and come whether right or wrong.

        Args:
            entry: The answer's `certificate.title`.
            prediction: The answered class.
            outcome: The target's class.
        """
        if self._certificate.gives_sets:
            raise InputError(
                "A Cov certificate has no cap on risk to test. Monitor its mix of patterns alone."
            )
        for name in (prediction, outcome):
            if name not in self._task.classes:
                raise InputError(f"{name!r} is no class. Choose from {', '.join(self._task.classes)}.")
        if entry not in self.risk:
            raise InputError(
                f"{entry!r} is not certified here, so another bundle gave this answer. Check the bundle."
            )
        watch, wrong = self.risk[entry], prediction != outcome
        watch.n_outcomes += 1
        watch.n_errors += wrong
        watch.evidence = float(self._risk_evidence[entry].update(wrong))
        if watch.alarm_at is None and watch.evidence >= self.threshold:
            watch.alarm_at = watch.n_outcomes
