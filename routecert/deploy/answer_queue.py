"""One entry's answers in the order of routing, tested against its cap whenever outcomes come in."""

import copy
from dataclasses import dataclass

from routecert.deploy.evidence import Evidence
from routecert.errors import InputError


@dataclass
class RiskWatch:
    """One certified entry's outcomes. `alarm_at` counts its answers up to the alarm, which then stays."""

    cap: float
    n_outcomes: int = 0
    n_errors: int = 0
    evidence: float = 1.0
    alarm_at: int | None = None
    n_waiting: int = 0


class AnswerQueue:
    """An answer with no outcome yet counts as right.

    Evidence only grows with errors, so it never exceeds what all outcomes will show in routing order.
    Which outcomes come sooner, or never, thus cannot raise a false alarm.
    """

    def __init__(self, cap: float, threshold: float) -> None:
        self._watch, self._threshold = RiskWatch(cap), threshold
        self._wrong: list[bool | None] = []
        self._settled = Evidence(cap)  # of the first answers, which all have their outcome
        self._n_known = 0  # the answers up to the last outcome
        self._is_stale = False

    def join(self) -> int:
        """Add an answer, and return its place."""
        self._wrong.append(None)
        self._watch.n_waiting += 1
        return len(self._wrong) - 1

    def settle(self, place: int, wrong: bool) -> None:
        if self._wrong[place] is not None:
            raise InputError("This case has an outcome already. Give each case one.")
        self._wrong[place], self._n_known, self._is_stale = wrong, max(self._n_known, place + 1), True
        self._watch.n_waiting -= 1
        self._watch.n_outcomes += 1
        self._watch.n_errors += wrong

    def look(self) -> RiskWatch:
        watch, evidence = self._watch, self._settled
        for wrong in self._wrong[evidence.n : self._n_known] if self._is_stale else ():
            if wrong is None and evidence is self._settled:
                evidence = copy.copy(evidence)
            watch.evidence = float(evidence.update(bool(wrong)))
            if watch.alarm_at is None and watch.evidence >= self._threshold:
                watch.alarm_at = evidence.n
        self._is_stale = False
        return watch
