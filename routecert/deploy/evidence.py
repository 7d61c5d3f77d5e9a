"""An anytime-valid test that a stream's chance of an event is at most some cap."""

import numpy as np

from routecert.arrays import Floats

ODDS_RATIOS = np.array([1.3, 1.7, 2.25, 3.5, 8.0])  # the alternatives, relative to the cap
_LATE_SCALE = 1000  # half of the weight on late changes lies within this many observations
_LOG_CEILING = 690  # only avoids overflow


def evidence_against(cap: float, events: Floats, counted: Floats | float = 1) -> Floats:
    """(n + 1,) before the first unit and after each, from the shares of its cases: events, and counted.

    It is a mixture of likelihood ratios over the size of an excess and the time that it began. While the
    chance of an event is at most the cap, each ratio is a non-negative supermartingale that starts at 1, and
    so is the mixture. By Ville's inequality it ever reaches 1/δ with probability at most δ. A unit's ratio is
    the mean of the ratios of its cases, which is what a random one of them would give.
    """
    # The prior weight on a change after unit n. Half lies on an excess from the very start.
    later = np.append(1, 0.5 * _LATE_SCALE / (_LATE_SCALE + np.arange(len(events))))
    begun = np.zeros(len(events))
    for odds in ODDS_RATIOS:
        ratios = np.log(1 - counted + (counted + events * (odds - 1)) / (1 + cap * (odds - 1)))
        total = ratios.cumsum()
        logs = total + np.logaddexp.accumulate(np.log(-np.diff(later)) - (total - ratios))
        begun += np.exp(logs.clip(max=_LOG_CEILING)) / len(ODDS_RATIOS)
    return np.asarray(later + np.append(0, begun))


def first_alarm(evidence: Floats, threshold: float) -> int | None:
    """How many units it took to reach the threshold."""
    return int((evidence >= threshold).argmax()) or None
