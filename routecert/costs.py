"""What cases pay."""

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Bools, Floats, Ints, to_masks
from routecert.task import Task

BUDGET_SLACK = 1e-9  # lets 0.1 + 0.2 fit a budget of 0.3


def cost_of(task: Task, patterns: Ints) -> NDArray[np.float64]:
    prices = np.array([source.cost for source in task.sources], dtype=np.float64)
    return np.asarray(to_masks(patterns, len(prices)) @ prices)


def paid_for(task: Task, start: Ints, observed: Ints) -> NDArray[np.float64]:
    """Mandatory sources are paid for, and the rest of a start is free."""
    return cost_of(task, observed & (~start | task.mandatory_pattern))


def within(paid: Floats, budget: float | None) -> Bools:
    return np.asarray(paid <= (np.inf if budget is None else budget * (1 + BUDGET_SLACK)))
