"""What cases pay."""

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Bools, Floats, Ints, to_masks
from routecert.task import Task

BUDGET_SLACK = 1e-9  # lets 0.1 + 0.2 fit a budget of 0.3


def cost_of(task: Task, patterns: Ints) -> NDArray[np.float64]:
    prices = np.array([source.cost for source in task.sources], dtype=np.float64)
    return np.asarray(to_masks(patterns, len(prices)) @ prices)


def paid_for(task: Task, start: Ints, observed: Ints, prices: Floats | None = None) -> NDArray[np.float64]:
    """Mandatory sources are paid for, and the rest of a start is free. `prices` (n, M) are the cases' own."""
    paid = observed & (~start | task.mandatory_pattern)
    if prices is None:
        return cost_of(task, paid)
    return np.asarray((to_masks(paid, len(task.sources)) * prices).sum(axis=1))


def exact(cost: float) -> float:
    """Without the dust of adding floats."""
    return float(f"{cost:.12g}")


def shown(cost: float, digits: int = 3) -> str:
    """With no exponent, as a call may cost a millionth of a dollar."""
    return (
        f"{cost:.0f}" if cost >= 10**digits else np.format_float_positional(cost, digits, False, False, "-")
    )


def within(paid: Floats, budget: float | None) -> Bools:
    return np.asarray(paid <= (np.inf if budget is None else budget * (1 + BUDGET_SLACK)))
