"""The bill: bounds on the mean cost and the answered share, from cases that shaped nothing."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from routecert.certify.bounds import upper_bound
from routecert.certify.entries import Bill, PatternEntry, answered
from routecert.certify.outcomes import CellIndex, Outcomes
from routecert.certify.procedures.betting import MAX_STAKE


def bound_bill(
    index: CellIndex, entries: Sequence[PatternEntry], guide: Outcomes, cases: Outcomes, limit: float | None
) -> Bill:
    """Both bounds hold at once. No case can cost more than `limit`, and with none the cost is not bounded."""
    options = index.options
    assert options.bill_delta is not None
    level = options.spendable(options.bill_delta) / (1 if limit is None else 2)
    declined, declined_before = (~answered(entries, role) for role in (cases, guide))
    if cases.n_units == len(cases):
        most_declined = upper_bound(int(declined.sum()), len(cases), level)
    else:
        most_declined = mean_bound(cases.by_unit(declined), guide.by_unit(declined_before), 1.0, level)
    cost = (
        None
        if limit is None
        else mean_bound(cases.by_unit(cases.cost), guide.by_unit(guide.cost), limit, level)
    )
    return Bill(options.bill_delta, cost, 1 - most_declined, len(cases), cases.n_units)


def mean_bound(values: NDArray[np.float64], guide: NDArray[np.float64], limit: float, level: float) -> float:
    """Bounds the mean of independent values from 0 to `limit`, with a stake that `guide` sets."""
    if limit == 0:
        return 0.0
    values, guide = np.minimum(values / limit, 1), guide / limit
    variance = (((guide - guide.mean()) ** 2).sum() + 0.25) / (len(guide) + 1)
    stake = math.sqrt(-2 * math.log(level) / (len(values) * variance))

    def surplus(mean: float) -> float:
        return float(np.log1p(min(stake, MAX_STAKE / (1 - mean)) * (mean - values)).sum()) + math.log(level)

    return limit if surplus(1 - 1e-9) <= 0 else limit * float(scipy.optimize.brentq(surplus, 0, 1 - 1e-9))
