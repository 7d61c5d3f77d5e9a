"""Sending live cases through the loop, under the conditions that calibration covered."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from routecert.acquire.guard.limits import obtainable
from routecert.acquire.loop import CasesToRoute, Loop
from routecert.acquire.progress import UNCOVERED_START, Progress, Stop
from routecert.arrays import Ints
from routecert.data.live import UNSTATED, LiveCases
from routecert.errors import InputError


@dataclass(frozen=True)
class Coverage:
    """The conditions of calibration.

    Attributes:
        starts: The patterns that a case may begin with.
        always_available: Sources whose absence the policy may not plan around.
        can_buy: Whether cases could buy at all.
    """

    starts: Collection[int]
    always_available: int
    can_buy: bool


class Server:
    """It keeps no state between calls. Each source is read and encoded only for the cases that buy it."""

    def __init__(self, loop: Loop, coverage: Coverage) -> None:
        self.loop, self.task, self.coverage = loop, loop.task, coverage

    def advance(self, cases: LiveCases, outage: int = 0) -> Progress:
        """No case can have the sources of `outage`, and none is routed around them."""
        task, absent, avoidable = self.task, cases.unavailable, None
        start = self.starts(cases.start) | task.mandatory_pattern
        if absent.any():  # as in calibration, a source whose prerequisite is absent is absent too
            absent = task.full_pattern & ~obtainable(task, absent & ~outage) | absent
            avoidable = absent & ~(self.coverage.always_available | outage)
            start &= obtainable(task, avoidable)
        uncovered = [
            row
            for own in set(start.tolist()) - set(self.coverage.starts)
            for row in np.flatnonzero(start == own).tolist()
            if row not in cases.faults
        ]
        stops = dict.fromkeys(uncovered, Stop(UNCOVERED_START, UNCOVERED_START))
        stops |= {row: Stop("the case cannot be read", fault) for row, fault in cases.faults.items()}
        available = np.full(len(cases), task.full_pattern) if self.coverage.can_buy else start
        patterns = start, available, cases.at_hand, absent | outage
        to_route = CasesToRoute(cases.case_id, *patterns, read=cases.read, stops=stops, avoidable=avoidable)
        progress = self.loop.run(to_route)
        progress.observed[uncovered] = start[uncovered]
        return progress

    def starts(self, stated: Ints) -> Ints:
        """Where calibration had one start, a case need not state it."""
        if (stated != UNSTATED).all():
            return stated
        covered = {pattern & ~self.task.mandatory_pattern for pattern in self.coverage.starts}
        if len(covered) > 1:
            raise InputError(
                "Calibration cases began with different sources at hand, and the risk depends on that. "
                "Give the case's start: the sources that it had before any purchase."
            )
        return np.where(stated == UNSTATED, min(covered, default=0), stated)
