"""Watching a deployed policy for excess risk, and for a changed mix of patterns."""

from dataclasses import dataclass

import numpy as np

from routecert.acquire.progress import UNCOVERED_START
from routecert.certify import Certificate
from routecert.certify.bounds import upper_bound
from routecert.deploy.answer_queue import AnswerQueue, RiskWatch
from routecert.deploy.evidence import Evidence
from routecert.deploy.steps import Answer, Decline
from routecert.errors import InputError
from routecert.readers.names import canonical, identity, position_of

OTHER = "(any other)"


@dataclass
class MixWatch:
    """One pattern's share of cases. `alarm_at` counts all cases up to the alarm, which then stays."""

    calibration_share: float
    n_cases: int = 0
    alarm_at: int | None = None


class Monitor:
    """Two tests that may be looked at after every case. Each ever raises a false alarm with chance ≤ δ.

    Feed it from one thread: each case in the order of routing, and its outcome whenever that is known.

    Attributes:
        mix: By terminal pattern.
        threshold: The evidence at which a risk alarm is raised.
        n_repeats: The cases that were passed over, as their unit had been seen.
        n_outside: The cases that began outside the certificate's population.
    """

    def __init__(self, certificate: Certificate, delta: float | None = None) -> None:
        delta = certificate.options.delta if delta is None else delta
        if not 0 < delta < 1:
            raise InputError(f"delta is {delta}. Give a number strictly between 0 and 1.")
        if certificate.task is None:
            raise InputError("This certificate is of a table. The monitor needs one from a run or a bundle.")
        self._certificate, self._task = certificate, certificate.task
        capped = [e for e in certificate.patterns if e.status == "certified" and not certificate.gives_sets]
        self.threshold = max(len(capped), 1) / delta
        self._queues = {entry.title: AnswerQueue(entry.alpha, self.threshold) for entry in capped}
        self._units: set[str] = set()
        # By case id: its queue, place and prediction, or None if its outcome bears on no test.
        self._answers: dict[str, tuple[AnswerQueue, int, int] | None] = {}
        self.n_repeats = self.n_outside = 0

        counts = {**certificate.calibration["patterns"], OTHER: 0}
        total = sum(counts.values())
        self.mix = {name: MixWatch(count / total) for name, count in counts.items()}
        # Each share is tested in both directions. The calibration mix is an estimate, so half of δ pays
        # for intervals around it, and only a share outside its interval counts as drift.
        self._mix_level = delta / (4 * len(counts))
        # Calibration also counted cases with an uncovered start, which may have ended anywhere.
        covered = min(sum(certificate.starts.values()) or total, total)
        sides = [[upper_bound(k, covered, self._mix_level) for k in (n, total - n)] for n in counts.values()]
        self._mix_evidence = Evidence(np.array(sides))

    @property
    def risk(self) -> dict[str, RiskWatch]:
        """By certified entry. Empty for Cov, which certifies no cap on risk."""
        return {title: queue.look() for title, queue in self._queues.items()}

    def see_case(self, case_id: str, end: Answer | Decline, *, unit: str | None = None) -> None:
        """Count how a case ended. Give its `unit` wherever one can have several: only the first counts."""
        if isinstance(end, Answer):
            self.see_row(case_id, end.pattern, end.certificate.title, end.prediction, "", unit)
        else:
            self.see_row(case_id, end.pattern, "", "", end.reason, unit)

    def see_row(
        self, case_id: str, pattern: str, entry: str, prediction: str, reason: str, unit: str | None = None
    ) -> None:
        """As `see_case`, from the cells of `predict`'s file."""
        if (key := canonical(case_id)) in self._answers:
            raise InputError(
                f"the case {case_id!r} comes twice. Keep one row per case, and give `predict` an --id_column "
                "where row numbers repeat."
            )
        self._answers[key] = None
        if reason == UNCOVERED_START or self._task.mandatory_pattern & ~self._task.parse_pattern(pattern):
            self.n_outside += 1
        elif unit is not None and identity(unit) in self._units:
            self.n_repeats += 1
        else:
            self._units.update([] if unit is None else [identity(unit)])
            self.see_route(pattern)
            if entry and not self._certificate.gives_sets:
                queue = self._queue(entry)
                self._answers[key] = queue, queue.join(), self._answered(prediction)

    def see_result(self, case_id: str, outcome: str) -> bool:
        """Take the target's class for a case that was seen, and say whether it bears on a cap."""
        self._refuse_sets()
        if (key := canonical(case_id)) not in self._answers:
            raise InputError(f"the case {case_id!r} is in none of the routes. Add its routes file.")
        if answer := self._answers[key]:
            queue, place, prediction = answer
            queue.settle(place, prediction != self._class(outcome))
        return answer is not None

    def see_route(self, pattern: str) -> None:
        """Count the terminal pattern of an independent case with a covered start, answered or not."""
        name = self._task.pattern_name(self._task.parse_pattern(pattern))
        name = name if name in self.mix else OTHER
        self.mix[name].n_cases += 1
        here = np.array([other == name for other in self.mix])
        evidence = self._mix_evidence.update(np.stack([here, ~here], axis=1)).max(axis=1)
        for watch, value in zip(self.mix.values(), evidence, strict=True):
            if watch.alarm_at is None and value * self._mix_level >= 1:
                watch.alarm_at = self._mix_evidence.n

    def see_outcome(self, entry: str, prediction: str, outcome: str) -> None:
        """Count one answer at once. Cases must be independent, and errors be known no sooner than others.

        Args:
            entry: The answer's `certificate.title`.
            prediction: The answered class.
            outcome: The target's class.
        """
        self._refuse_sets()
        wrong, queue = self._answered(prediction) != self._class(outcome), self._queue(entry)
        queue.settle(queue.join(), wrong)
        queue.look()

    def _refuse_sets(self) -> None:
        if self._certificate.gives_sets:
            raise InputError(
                "A Cov certificate has no cap on risk to test. Monitor its mix of patterns alone."
            )

    def _answered(self, name: str) -> int:
        return self._known(name, position_of(name, self._task.classes))

    def _class(self, label: str) -> int:
        return self._known(label, self._task.class_of(label))

    def _known(self, name: str, index: int | None) -> int:
        if index is None:
            raise InputError(f"{name!r} is no class. Choose from {', '.join(self._task.classes)}.")
        return index

    def _queue(self, entry: str) -> AnswerQueue:
        if entry not in self._queues:
            raise InputError(
                f"{entry!r} is not certified here, so another bundle gave this answer. Check the bundle."
            )
        return self._queues[entry]
