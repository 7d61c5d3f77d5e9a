"""Caps on the share of a true class that is answered wrongly."""

import numpy as np
from numpy.typing import NDArray

from routecert.certify.bounds import allowed_errors
from routecert.certify.entries import MissEntry
from routecert.certify.outcomes import CellIndex, Outcomes
from routecert.certify.procedures.ladders import MARGIN, FloorDraws


def certify_miss(index: CellIndex, true_class: str, tested: Outcomes, level: float) -> MissEntry:
    """Find the lowest floor on confidence that keeps the misses under the cap.

    Misses only fall as the floor rises, so searching all floors costs no more δ than testing one.
    """
    cap = index.options.miss_limits[true_class]
    n_cases, misses = _misses(index, true_class, tested)
    allowed = allowed_errors(n_cases, cap, level)
    if allowed < 0:
        return MissEntry(true_class, cap, None, n_cases, 0, level)
    floor = float(_floors(misses)[min(allowed, len(misses))])
    return MissEntry(true_class, cap, floor, n_cases, int((misses >= floor).sum()), level)


def plausible_floors(
    index: CellIndex, classes: list[str], guide: Outcomes, n_tested: int, level: float
) -> FloorDraws | None:
    """Guess from the guide cases where `certify_miss` will put the highest floor of these classes."""
    if not classes:
        return None
    guesses = []
    for true_class in classes:
        n_guide, misses = _misses(index, true_class, guide)
        n_cases = round(n_tested * n_guide / max(len(guide), 1))
        allowed = allowed_errors(n_cases, index.options.miss_limits[true_class], level)
        if allowed >= 0:
            guesses.append((n_guide, _floors(misses), allowed, n_cases))

    def draw(random: np.random.RandomState, size: int) -> NDArray[np.float64]:
        highest = np.zeros(size)
        for n_guide, floors, allowed, n_cases in guesses:
            ranks = random.binomial(n_guide, random.beta(allowed + 1, n_cases - allowed, size))
            highest = np.maximum(highest, floors[np.minimum(ranks, len(floors) - 1)])
        return highest

    return draw if guesses else None


def _misses(index: CellIndex, true_class: str, outcomes: Outcomes) -> tuple[int, NDArray[np.float64]]:
    """The size of the class, and the confidences of its wrong predictions from the highest down."""
    members = outcomes.label == index.classes.index(true_class)
    missed = members & (outcomes.prediction != outcomes.label) & np.isfinite(outcomes.confidence)
    return int(members.sum()), np.sort(outcomes.confidence[missed])[::-1]


def _floors(misses: NDArray[np.float64]) -> NDArray[np.float64]:
    """The floors that let at most 0, 1, 2, ... misses through."""
    return np.append(misses + MARGIN, 0.0)
