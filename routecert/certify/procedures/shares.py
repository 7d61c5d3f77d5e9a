"""How much of δ a cell deserves. A weight reads guide cases and a number of cases, and no tested error."""

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import CellIndex, Outcomes

_PRIOR_ANSWERS = 5  # so that a few unlucky guide cases do not starve a cell
_LEAST_NEED = 0.05  # of a cell that seems sure to pass, as calibration may be harder than its guides


def weight_of(index: CellIndex, guides: Outcomes, cell: int, n_cases: float) -> float:
    """Cells share δ in proportion to this. The cell has `n_cases` to test."""
    options = index.options
    if options.delta_shares != "by_need":
        return weight_without_guides(options, n_cases)
    guide, alpha = guides.sample(cell), index.alpha(cell)
    errors, answers = guide.counts(np.unique(guide.confidence)[::-1])
    is_plausible = errors <= alpha * answers + np.sqrt(alpha * (1 - alpha) * answers)
    answerable = (answers[is_plausible].max(initial=0) + _PRIOR_ANSWERS) / (len(guide) + _PRIOR_ANSWERS)
    risk = guide.wrong.sum() / max(len(guide), 1)
    return float(need(n_cases * answerable, risk, len(guide), alpha, options.spendable(options.delta)))


def weight_without_guides(options: CertificationOptions, n_cases: float) -> float:
    if options.delta_shares == "by_need":
        return float(need(n_cases, 0, 0, options.alpha, options.spendable(options.delta)))
    return n_cases if options.delta_shares == "by_size" else 1.0


def need(
    n: ArrayLike, risk: ArrayLike, n_guides: ArrayLike, cap: ArrayLike, delta: float
) -> NDArray[np.float64]:
    """About how many of its `n` answers a cell gains from a larger level, up to a constant factor.

    The test's margin costs answers in proportion to √n. It costs none in a cell whose `risk`, as its guide
    cases show it, lets every case pass at a tenth of δ.
    """
    n, cap = np.asarray(n, dtype=np.float64), np.asarray(cap)
    variance = cap * (1 - cap) / n.clip(1)
    allowed = cap + scipy.special.ndtri(delta / 10) * np.sqrt(variance)
    error = np.sqrt(variance + cap * (1 - cap) / np.maximum(n_guides, 1e-3))
    chance_to_fail = scipy.special.ndtr((risk - allowed) / error)
    return np.asarray(np.sqrt(n) * chance_to_fail.clip(_LEAST_NEED))
