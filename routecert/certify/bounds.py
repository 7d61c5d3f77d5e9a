"""Exact binomial bounds, conformal ranks, and the numbers of cases that they need."""

import math
from bisect import bisect_right
from fractions import Fraction
from functools import lru_cache

import numpy as np
import scipy  # its submodules load on first use, which spares `predict` their import
from numpy.typing import ArrayLike, NDArray

MAX_CASES = 10**9


def upper_bound(n_errors: int, n: int, level: float) -> float:
    """The one-sided Clopper–Pearson bound, which the true rate exceeds with probability at most `level`.

    >>> round(upper_bound(0, 22, 0.1), 4)
    0.0994
    """
    return 1.0 if n_errors >= n else float(scipy.special.betainccinv(n_errors + 1, n - n_errors, level))


def p_value(n_errors: ArrayLike, n: ArrayLike, alpha: float | NDArray[np.float64]) -> NDArray[np.float64]:
    """The chance of so few errors at a rate of α. It is at most a level where that level's bound is ≤ α."""
    k, total = np.asarray(n_errors), np.asarray(n)
    tail = scipy.special.betainc(np.maximum(total - k, 1e-9), k + 1, 1 - alpha)
    return np.where(k >= total, 1.0, tail)


@lru_cache(maxsize=4096)
def error_free_cases(alpha: float, level: float) -> int:
    """The fewest answers that pass when none is wrong.

    >>> [error_free_cases(0.1, 0.1 / ways) for ways in (1, 8, 160)]
    [22, 42, 71]
    """
    n = max(1, math.ceil(math.log(level) / math.log1p(-alpha)) - 1)
    return n if p_value(0, n, alpha) <= level else n + 1


def allowed_errors(n: int, alpha: float, level: float) -> int:
    """The most errors among `n` answers that still pass, or -1."""
    return bisect_right(range(n), level, key=lambda errors: float(p_value(errors, n, alpha))) - 1


@lru_cache(maxsize=4096)
def cases_at_rate(rate: float, alpha: float, level: float) -> int | None:
    """The answers that pass if exactly this share of them is wrong, or None if no number does."""
    if rate >= alpha:
        return None
    sizes = np.array([error_free_cases(alpha, level), MAX_CASES])
    while True:
        sizes = np.unique(np.geomspace(sizes[0], sizes[-1], 33).round())
        passes = p_value(rate * sizes, sizes, alpha) <= level
        if not passes.any():
            return None
        first = int(passes.argmax())
        if first == 0 or sizes[first] - sizes[first - 1] == 1:
            return int(sizes[first])
        sizes = sizes[first - 1 : first + 1]


def cases_for_power(risk: float, alpha: float, level: float, power: float) -> int | None:
    """The fewest answers that pass with probability `power` at this true risk, or None past a billion.

    Power is a sawtooth in the number of answers, and peaks wherever one more error becomes allowed.
    """
    if risk >= alpha:
        return None
    first, width = 0, 256
    while first < alpha * MAX_CASES:
        errors = np.arange(first, first + width)
        sizes = np.ceil(scipy.special.bdtrin(errors, level, alpha) - 1e-9)
        enough = p_value(errors, sizes, risk) >= power
        if enough.any():
            return int(sizes[enough.argmax()])
        # The teeth are negligible this far out, so whole stretches that fall short are skipped.
        first += width
        while first > 4096 and first < alpha * MAX_CASES:
            ahead = int(first * 1.01)
            if p_value(ahead, np.ceil(scipy.special.bdtrin(ahead, level, alpha)), risk) >= power:
                break
            first = ahead
    return None


def conformal_rank(n: int, alpha: float | Fraction) -> int:
    """⌈(n + 1)(1 − α)⌉, with α read as the decimal that was typed.

    >>> conformal_rank(9, 0.7)
    3
    """
    return math.ceil((n + 1) * (1 - Fraction(str(alpha))))


def conformal_threshold(scores: NDArray[np.float64], alpha: float | Fraction) -> float:
    """The score of that rank, or infinity where there are too few scores."""
    rank = conformal_rank(len(scores), alpha)
    return math.inf if rank > len(scores) else float(np.partition(scores, rank - 1)[rank - 1])
