"""What the monitor says of each cap and pattern."""

from dataclasses import dataclass
from typing import Literal

_KNOWN_ENOUGH = 0.8  # of the outcomes; with fewer, counting the rest as right could hide a real excess


@dataclass(frozen=True)
class RiskWatch:
    """One cap's outcomes.

    Attributes:
        n_outcomes, n_errors, n_waiting: Of the cases that the cap is about.
        alarm_at: The units that it took to raise the alarm.
        n_needed: The fewest outcomes from which no alarm says anything.
    """

    cap: float
    n_outcomes: int = 0
    n_errors: int = 0
    evidence: float = 1.0
    alarm_at: int | None = None
    n_waiting: int = 0
    n_needed: int = 1

    @property
    def verdict(self) -> Literal["alarm", "no alarm", "cannot tell"]:
        if self.alarm_at:
            return "alarm"
        enough = max(self.n_needed, _KNOWN_ENOUGH * (self.n_outcomes + self.n_waiting))
        return "no alarm" if self.n_outcomes >= enough else "cannot tell"


@dataclass(frozen=True)
class MixWatch:
    """One pattern's share of cases. `alarm_at` counts all units up to the alarm."""

    calibration_share: float
    n_cases: int = 0
    alarm_at: int | None = None
