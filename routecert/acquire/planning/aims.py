"""What a plan is for: the most answers within a mean cost, or the least cost for a share of answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

_OVERSPENDING = 5.0  # answers lost per share of the aim that is overspent; far more than money buys
_THRIFT = 0.005  # the share of answers that saving the full cost is worth
_SHORTFALL = 5.0  # shares of the full cost that a missing share of answers is worth


@dataclass(frozen=True)
class MostAnswers:
    max_cost: float
    full_cost: float

    def score(self, answered: float, cost: float) -> float:
        over = max(cost / max(self.max_cost, 1e-9) - 1 - 1e-9, 0)
        return answered - _OVERSPENDING * over - _THRIFT * cost / self.full_cost

    def should_save(self, answered: float, cost: float) -> bool:
        return cost > self.max_cost


@dataclass(frozen=True)
class LeastCost:
    min_answered: float
    full_cost: float

    def score(self, answered: float, cost: float) -> float:
        return _SHORTFALL * min(answered - self.min_answered, 0) - cost / self.full_cost

    def should_save(self, answered: float, cost: float) -> bool:
        return answered > self.min_answered


Aim = MostAnswers | LeastCost


class Forecast(Protocol):
    @property
    def answered(self) -> float: ...

    @property
    def cost(self) -> float: ...


def by(aim: Aim) -> Callable[[Forecast], float]:
    """The key that orders plans from the worst to the best."""
    return lambda found: aim.score(found.answered, found.cost)
