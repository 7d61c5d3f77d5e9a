"""What a plan is for: the most answers within a mean cost, or the least cost for a share of answers."""

from dataclasses import dataclass

_MISSING_THE_AIM = 5.0  # the penalty per share by which an aim is missed, which no other gain outweighs
_TIE_BREAK = 0.005  # the share of answers that saving the full cost is worth


@dataclass(frozen=True)
class MostAnswers:
    max_cost: float
    full_cost: float

    def score(self, answered: float, cost: float) -> float:
        """Higher is better."""
        excess = max(cost / max(self.max_cost, 1e-9) - 1 - 1e-9, 0)
        return answered - _MISSING_THE_AIM * excess - _TIE_BREAK * cost / self.full_cost

    def should_save(self, answered: float, cost: float) -> bool:
        return cost > self.max_cost


@dataclass(frozen=True)
class LeastCost:
    min_answered: float
    full_cost: float

    def score(self, answered: float, cost: float) -> float:
        return _MISSING_THE_AIM * min(answered - self.min_answered, 0) - cost / self.full_cost

    def should_save(self, answered: float, cost: float) -> bool:
        return answered > self.min_answered


Aim = MostAnswers | LeastCost
