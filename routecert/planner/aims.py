"""What a plan is for: the most answers within a mean cost, or the least cost for a share of answers."""

from dataclasses import dataclass

# Penalties per share by which an aim is missed. No other gain outweighs the firm one.
_FIRM, _SOFT = 100.0, 5.0
_TIE_BREAK = 0.005  # the share of answers that saving the full cost is worth


@dataclass(frozen=True)
class MostAnswers:
    max_cost: float
    full_cost: float

    def score(self, answered: float, cost: float) -> float:
        """Higher is better."""
        excess = max(cost / max(self.max_cost, 1e-9) - 1 - 1e-9, 0)
        return answered - _SOFT * excess - _TIE_BREAK * cost / self.full_cost

    def should_save(self, answered: float, cost: float) -> bool:
        return cost > self.max_cost


@dataclass(frozen=True)
class LeastCost:
    """Unless it `is_firm`, a point of answers below the aim is given up to save 5% of the full cost."""

    min_answered: float
    full_cost: float
    is_firm: bool = True

    def score(self, answered: float, cost: float) -> float:
        shortfall = max(self.min_answered - answered, 0)
        return -(_FIRM if self.is_firm else _SOFT) * shortfall - cost / self.full_cost

    def should_save(self, answered: float, cost: float) -> bool:
        return answered > self.min_answered


Aim = MostAnswers | LeastCost
