"""Numbers that describe a task and its models. They back no guarantee."""

import torch
from torch import Tensor

from routecert.acquire.market import Groups
from routecert.acquire.tuning import TuningCases


def mean_residual_size(tuning: TuningCases) -> float:
    """The mean |L| before any purchase. It grows with K."""
    return float(tuning.state(tuning.start).residual_size.double().mean())


def needs_a_pair(tuning: TuningCases) -> float:
    """The share of cases that some pair resolves, from their start, and no single source does.

    A group resolves a case if the residual set has one class once the group's true values are known.
    """
    start, market = tuning.state(tuning.start), tuning.engine.market

    def resolved_by(groups: Groups) -> Tensor:
        resolved = torch.zeros_like(start.key, dtype=torch.bool)
        for group, allowed in zip(groups.members, groups.affordable(start, None).T, strict=True):
            if allowed.any():
                resolved |= allowed & (tuning.state(start.observed | group).residual_size == 1)
        return resolved

    needs = (start.residual_size > 1) & ~resolved_by(market.singles) & resolved_by(market.pairs)
    return float(needs.double().mean())
