"""The tuned-start test: a ladder of cutoffs, designed on guide cases and climbed on calibration.

The design sees the guide cases and the *number* of cases to be tested, and nothing else of them. So it
can cost answers but never validity.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from routecert.certify.bounds import error_free_cases, p_value

# Confidences move by about 1e-7 between batch sizes, so a cutoff keeps this far from those it came from.
MARGIN = 2e-6
# δ is handed out in whole parts, so that shares add up to it exactly.
_PARTS = 20
_PARTS_OF_FURTHER_STARTS = (4, 2, 2, 2)
_LEAST_GAIN = 0.001  # in the answered share, for one more start
DRAWS = 96
_PRIOR_CASES = 4.0
_PRIOR_ERROR = 0.25
_TRUSTED_ERRORS = 10.0  # as many counted errors weigh as much as the confidences, for the overall rate
# In each draw, calibration's odds of an error over the guide's. Guide cases may flatter a model that was
# tuned on them, so a few draws are much worse, and those are what a further, stricter start is for.
DRIFT = np.append(np.geomspace(0.75, 1.2, DRAWS - 12), np.geomspace(1.3, 3, 12))
_OFF_CENTRE = math.sqrt(2) - 1  # halfway between two rounded confidences often lies a third

# Draws plausible lowest cutoffs that a cap on misses will allow.
FloorDraws = Callable[[np.random.RandomState, int], NDArray[np.float64]]


@dataclass(frozen=True)
class Sample:
    """The cases of one cell that could be answered."""

    confidence: NDArray[np.float64]  # (n,) finite
    wrong: NDArray[np.bool_]  # (n,)

    def __len__(self) -> int:
        return len(self.confidence)

    def take(self, rows: NDArray[np.int64]) -> "Sample":
        return Sample(self.confidence[rows], self.wrong[rows])

    def counts(self, cutoffs: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The errors and the answers at each of some descending cutoffs."""
        first = np.searchsorted(-cutoffs, -self.confidence)
        errors, answers = (np.bincount(rungs, minlength=len(cutoffs)) for rungs in (first[self.wrong], first))
        return errors.cumsum()[: len(cutoffs)], answers.cumsum()[: len(cutoffs)]


@dataclass(frozen=True)
class Ladder:
    """Cutoffs to test, from the highest down.

    Attributes:
        cutoffs: Descending. A cutoff of 0 answers everything.
        parts: Each rung's own part of the level. A rung with a part is a start.
        hands_down: A rung that passes adds its level to the next one's.
        expected: The share of the cell that the design expects to answer, where it has one.
    """

    cutoffs: NDArray[np.float64]
    parts: NDArray[np.int64]
    hands_down: bool = True
    expected: float = 0.0

    @classmethod
    def single(cls, cutoff: float, expected: float = 0.0) -> "Ladder":
        return cls(np.array([cutoff]), np.array([1]), expected=expected)


@dataclass(frozen=True)
class Rung:
    """One test. A rung that no share of the level reached has level 0."""

    cutoff: float
    n_errors: int
    n_answered: int
    level: float
    passed: bool


def climb(ladder: Ladder, sample: Sample, alpha: float, level: float) -> list[Rung]:
    """Give every rung the binomial test. A false pass anywhere has probability at most `level`."""
    return walk(ladder, sample, p_value(*sample.counts(ladder.cutoffs), alpha), level)


def walk(ladder: Ladder, sample: Sample, p_values: NDArray[np.float64], level: float) -> list[Rung]:
    """The fallback procedure, with any p-value for each rung."""
    columns = (ladder.cutoffs, ladder.parts, *sample.counts(ladder.cutoffs), p_values)
    rungs, held, total = [], 0, int(ladder.parts.sum())
    for cutoff, parts, k, n, p in zip(*(column.tolist() for column in columns), strict=True):
        held += parts
        own_level = level * (held / total)
        rungs.append(Rung(cutoff, k, n, own_level, held > 0 and p <= own_level))
        held = held if rungs[-1].passed and ladder.hands_down else 0
    return rungs


def ranked_ladder(sample: Sample, alpha: float, level: float) -> Ladder:
    """The ladder for a small cell with no guide: cutoffs at fixed ranks, each tested on its own.

    A cutoff depends only on the cases below it, so those above remain a fair sample. Levels must not be
    handed down, because a lower rung's cases have fixed the cutoffs above it.
    """
    n = len(sample)
    size = max(1, int(0.4 * math.sqrt(n)))
    while size > 1 and error_free_cases(alpha, level / size) >= n:
        size -= 1
    fewest = max(error_free_cases(alpha, level / size), n // 5)
    ranks = np.linspace(fewest, n, size + 1)[1:-1].round().astype(np.int64)
    descending = np.sort(sample.confidence)[::-1]
    cutoffs = np.append(descending[ranks[ranks < n]] + MARGIN, 0.0)
    return Ladder(cutoffs, np.ones(len(cutoffs), dtype=np.int64), hands_down=False)


def tuned_ladder(
    guide: Sample,
    n: int,
    alpha: float,
    level: float,
    n_starts: int,
    floors: FloorDraws | None = None,
    confidence_weight: int = 0,
) -> Ladder:
    """Place the starts where simulated samples of `n` cases end up answering the most.

    The errors that the confidences predict count as `confidence_weight` more guide cases.
    """
    if n < error_free_cases(alpha, level) or not len(guide):
        return Ladder.single(0.0)
    cutoffs = grid(guide, n)
    simulated = _simulate(guide, cutoffs, n, alpha, floors, confidence_weight)
    return place_starts(cutoffs, *simulated, level, n_starts)


def place_starts(
    cutoffs: NDArray[np.float64],
    p_values: NDArray[np.float64],
    answers: NDArray[np.float64],
    level: float,
    n_starts: int,
) -> Ladder:
    """From each simulated draw's p-value and answered share at each cutoff, both (draws, rungs)."""
    needed, worth = _in_parts(p_values, answers, level)
    # What each draw answers after a walk from each start, with the whole level.
    reached = np.zeros((len(cutoffs) + 1, DRAWS), dtype=np.float32)
    for rung in reversed(range(len(cutoffs))):
        reached[rung] = np.maximum(worth[rung], reached[rung + 1]) * (needed[rung] <= _PARTS)
    # Of starts that do equally well in every draw, the middle one is farthest from a failure.
    tied = _best(reached[:-1].mean(axis=1))
    main = tied[len(tied) // 2] if reached.any() else tied[-1]
    expected = float(reached[main].mean())
    each = np.eye(len(cutoffs), dtype=np.int64)
    parts = _PARTS * each[main]
    for moved in _PARTS_OF_FURTHER_STARTS[: n_starts - 1]:
        designs = parts + moved * (each - each[main])
        values = _answered(designs, needed, worth)
        if values.max() < expected + _LEAST_GAIN:
            break
        parts, expected = designs[_best(values)[-1]], float(values.max())
    return Ladder(cutoffs, parts, expected=expected)


def best_single(
    guide: Sample,
    n: int,
    alpha: float,
    level: float,
    cutoff: float | None = None,
    floors: FloorDraws | None = None,
) -> Ladder:
    """The one cutoff whose chance to pass, times the share that it answers, is highest."""
    if n < error_free_cases(alpha, level) or not len(guide):
        return Ladder.single(cutoff or 0.0)
    cutoffs = grid(guide, n) if cutoff is None else np.array([cutoff])
    needed, worth = _in_parts(*_simulate(guide, cutoffs, n, alpha, floors), level)
    values = (worth * (needed <= _PARTS)).mean(axis=1)
    return Ladder.single(float(cutoffs[_best(values)[-1]]), float(values.max()))


def grid(guide: Sample, n: int) -> NDArray[np.float64]:
    """Descending cutoffs in the gaps between guide confidences, about evenly spaced in cases, then 0."""
    size = int(min(max(1.2 * math.sqrt(n), 4), 64))
    shares = np.arange(1, size) / size
    if n > 1000:  # a large cell may be usable only at its very top
        shares = np.append(0.5 ** np.arange(4, 0, -1) / size, shares)
    descending = np.sort(guide.confidence)[::-1]
    gaps = descending[:-1] - descending[1:]
    wide = np.flatnonzero(gaps > MARGIN / _OFF_CENTRE)
    after = np.searchsorted(wide, shares * len(guide) - 1)
    chosen = wide[np.unique(after[after < len(wide)])]
    return np.append(descending[chosen + 1] + _OFF_CENTRE * gaps[chosen], 0.0)


def _simulate(
    guide: Sample,
    cutoffs: NDArray[np.float64],
    n: int,
    alpha: float,
    floors: FloorDraws | None,
    confidence_weight: int = 0,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each simulated sample and rung: its p-value, and what it answers."""
    errors, answers = guide.counts(cutoffs)
    new_errors, new_answers = np.diff(errors, prepend=0), np.diff(answers, prepend=0)
    mass = new_answers / len(guide)
    # NumPy keeps the streams of RandomState fixed, so `verify` finds the same ladder in any version.
    random = np.random.RandomState(np.random.PCG64(0))
    prior = _PRIOR_CASES * mass
    shapes = [new_errors + prior * _PRIOR_ERROR, new_answers - new_errors + prior * (1 - _PRIOR_ERROR)]
    if confidence_weight:
        predicted = _predicted_errors(guide, cutoffs) * confidence_weight / len(guide)
        shapes = [shapes[0] + predicted, shapes[1] + mass * confidence_weight - predicted]
    wrong, right = random.standard_gamma(np.array(shapes)[:, None], (2, DRAWS, len(cutoffs)))
    wrong *= DRIFT[:, None]
    drawn = random.multinomial(n, np.append(mass, 0), DRAWS)[:, :-1]
    drawn_errors = random.binomial(drawn, wrong / np.maximum(wrong + right, 1e-300))
    p_values = _rough_p_value(drawn_errors.cumsum(axis=1), drawn.cumsum(axis=1), alpha)
    worth = np.broadcast_to(mass.cumsum(), p_values.shape)
    if floors is not None:
        worth = worth * (cutoffs >= floors(random, DRAWS)[:, None])
    return p_values, worth


def _predicted_errors(guide: Sample, cutoffs: NDArray[np.float64]) -> NDArray[np.float64]:
    """The errors that each rung would add by its confidences, scaled towards the number counted."""
    stated = (1 - guide.confidence).clip(0, 1)
    chance = np.minimum(stated * (guide.wrong.sum() + _TRUSTED_ERRORS) / (stated.sum() + _TRUSTED_ERRORS), 1)
    rung = np.searchsorted(-cutoffs, -guide.confidence)
    return np.bincount(rung, chance, len(cutoffs))[: len(cutoffs)].astype(np.float64)


def _in_parts(
    p_values: NDArray[np.float64], worth: NDArray[np.float64], level: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """For each rung and draw: the parts of the level that it needs to pass, and what it answers."""
    needed = p_values * (_PARTS / level)
    return np.maximum(needed.T, 1e-9).astype(np.float32, order="C"), worth.T.astype(np.float32, order="C")


def _rough_p_value(errors: NDArray[np.int64], n: NDArray[np.int64], alpha: float) -> NDArray[np.float64]:
    """The Camp–Paulson approximation, several times faster than the exact value. Only designs use it."""
    right = np.maximum(n - errors, 0.1)
    a, b = 1 / (9 * right), 1 / (9 * (errors + 1))
    root = np.cbrt((errors + 1) * (1 - alpha) / (right * alpha))
    rough = scipy.special.ndtr(((1 - b) * root - (1 - a)) / np.sqrt(b * root**2 + a))
    return np.where(errors == 0, np.exp(n * math.log1p(-alpha)), np.where(errors == n, 1.0, rough))


def _answered(
    designs: NDArray[np.int64], needed: NDArray[np.float32], worth: NDArray[np.float32]
) -> NDArray[np.float32]:
    """The mean answered share of each design (a row of parts), as `climb` would find it."""
    held = np.zeros((len(designs), DRAWS), dtype=np.float32)
    answered = np.zeros_like(held)
    for parts, rung_needs, rung_worth in zip(designs.T.astype(np.float32), needed, worth, strict=True):
        held += parts[:, None]
        passed = rung_needs <= held
        held *= passed
        np.maximum(answered, passed * rung_worth, out=answered)
    return np.asarray(answered.mean(axis=1))


def _best(values: NDArray[np.float32]) -> list[int]:
    """The rungs of the highest value. The last of them answers the most."""
    return list(np.flatnonzero(values >= values.max() - 1e-6).tolist())
