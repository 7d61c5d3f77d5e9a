"""The policies. Each maps where cases stand to the group that each buys next, or to none."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from routecert.acquire.foresight import Foresight, information, mean_residual_size
from routecert.acquire.market import Groups, Market, Standing


@dataclass(frozen=True, kw_only=True)
class Policy:
    """A rule for buying.

    Attributes:
        budget: The most that one case may pay.
        continue_at: Patterns at which it buys the cheapest source where it would otherwise stop.
    """

    name: ClassVar[str]
    reads_key: ClassVar[bool] = False
    budget: float | None = None
    continue_at: tuple[int, ...] = ()

    def unsettled(self, cases: Standing) -> Tensor:
        """(n,): which cases may buy more."""
        return cases.residual_size > 1

    def choose(self, cases: Standing, market: Market, foresight: Foresight) -> Tensor:
        """(n, M): what each unsettled case buys."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class Planner(Policy):
    """Scores groups by how far they are expected to shrink the residual set.

    Attributes:
        tolerance: The expected fall in |L| that a gain must exceed to count as positive.
    """

    tolerance: float = 0.0

    def gains(self, cases: Standing, groups: Groups, foresight: Foresight) -> Tensor:
        """(n, G): the expected fall in |L|, and −∞ for a group that cannot be bought."""
        allowed = groups.affordable(cases, self.budget)
        case, group = allowed.nonzero(as_tuple=True)
        after = cases.observed[case] | groups.members[group]
        sizes = torch.ones(len(case), dtype=torch.float64, device=case.device)
        # A group that completes the case leaves nothing to draw, so its |L| is 1.
        partial = (~after.all(dim=1)).nonzero()[:, 0]
        if len(partial):
            versions = foresight.imagine(cases.embeddings, cases.observed)
            sizes[partial] = foresight.expect(mean_residual_size, versions, case[partial], after[partial])
        gains = sizes.new_full(allowed.shape, -torch.inf)
        gains[case, group] = cases.residual_size[case] - sizes
        return gains

    def best_buy(self, cases: Standing, groups: Groups, foresight: Foresight) -> Tensor:
        gains = self.gains(cases, groups, foresight)
        return groups.best(groups.per_cost(gains), gains > self.tolerance)


class Greedy(Planner):
    """Buys the single source with the best gain per cost."""

    name = "greedy"

    def choose(self, cases: Standing, market: Market, foresight: Foresight) -> Tensor:
        return self.best_buy(cases, market.singles, foresight)


class LookAhead(Planner):
    """Greedy, and then pairs for the cases that no single source helps."""

    name = "look_ahead"

    def choose(self, cases: Standing, market: Market, foresight: Foresight) -> Tensor:
        chosen = self.best_buy(cases, market.singles, foresight)
        stuck = (~chosen.any(dim=1)).nonzero()[:, 0]
        if len(stuck):
            chosen[stuck] = self.best_buy(cases.take(stuck), market.pairs, foresight)
        return chosen


class OpenLoop(Planner):
    """Buys once: the single or pair with the largest gain, as there is no second chance."""

    name = "open_loop"

    def unsettled(self, cases: Standing) -> Tensor:
        return (cases.residual_size > 1) & (cases.purchases == 0)

    def choose(self, cases: Standing, market: Market, foresight: Foresight) -> Tensor:
        groups = market.singles_and_pairs
        gains = self.gains(cases, groups, foresight)
        largest = gains == gains.amax(dim=1, keepdim=True)
        return groups.best(-groups.costs, largest & (gains > self.tolerance))


class Replan(Planner):
    """Plans the best single or pair per cost, buys its most promising source, and plans again."""

    name = "replan"

    def choose(self, cases: Standing, market: Market, foresight: Foresight) -> Tensor:
        groups = market.singles_and_pairs
        gains = self.gains(cases, groups, foresight)
        scores = groups.per_cost(gains)
        plan = groups.best(scores, gains > self.tolerance)
        alone = scores[:, : plan.shape[1]]
        return market.singles.best(alone, plan & alone.isfinite())


@dataclass(frozen=True, kw_only=True)
class InformationGain(Policy):
    """Buys the source that is expected to tell most about the class, per cost.

    Attributes:
        least: The information, in nats, below which a source is not worth buying.
    """

    name = "information_gain"
    least: float = 1e-3

    def choose(self, cases: Standing, market: Market, foresight: Foresight) -> Tensor:
        singles = market.singles
        allowed = singles.affordable(cases, self.budget)
        case, source = allowed.nonzero(as_tuple=True)
        gains = torch.zeros_like(allowed, dtype=torch.float64)
        if len(case):
            versions = foresight.imagine(cases.embeddings, cases.observed)
            after = cases.observed[case] | singles.members[source]
            gains[case, source] = foresight.expect(information, versions, case, after)
        return singles.best(singles.per_cost(gains), allowed & (gains > self.least))


class Random(Policy):
    """Buys in a random order that depends on the case's id and the seed alone."""

    name = "random"
    reads_key = True

    def choose(self, cases: Standing, market: Market, foresight: Foresight) -> Tensor:
        mixed = cases.key[:, None] + 0x9E3779B9 * torch.arange(
            cases.observed.shape[1], device=cases.key.device
        )
        for _ in range(3):
            mixed &= 0xFFFFFFFF
            mixed = (mixed ^ mixed >> 16) * 0x45D9F3B
        return market.singles.best(
            (mixed & 0xFFFFFFFF).double(), market.singles.affordable(cases, self.budget)
        )


@dataclass(frozen=True, kw_only=True)
class FixedOrder(Policy):
    """Buys the first affordable source of one order.

    Attributes:
        order: Every source's index, best first.
    """

    name = "fixed_order"
    order: tuple[int, ...]

    def choose(self, cases: Standing, market: Market, foresight: Foresight) -> Tensor:
        rank = torch.tensor(self.order, device=cases.spent.device).argsort()
        return market.singles.best(-rank.double(), market.singles.affordable(cases, self.budget))


@dataclass(frozen=True, kw_only=True)
class StopOnConfidence(FixedOrder):
    """Buys in a fixed order until the confidence reaches a cutoff.

    Attributes:
        cutoffs: By the number of sources observed (0 to M), then by emitted class or one for all
            classes. A cutoff of 0 always stops, and one above 1 never does.
        give_up: Laid out in the same way. A case below it stops too, which leaves the money to cases that
            are likelier to be answered. The default never gives up.
    """

    name = "stop_on_confidence"
    cutoffs: tuple[tuple[float, ...], ...]
    give_up: tuple[tuple[float, ...], ...] = ((0.0,),)

    def unsettled(self, cases: Standing) -> Tensor:
        confidence, emitted = cases.probabilities.max(dim=1)
        shape = len(self.cutoffs), cases.probabilities.shape[1]
        place = cases.observed.sum(dim=1), emitted
        low, high = (
            torch.tensor(end, dtype=torch.float64, device=confidence.device).expand(shape)[place]
            for end in (self.give_up, self.cutoffs)
        )
        return (low <= confidence) & (confidence < high)


class BuyEverything(FixedOrder):
    """Buys all that the budget allows."""

    name = "buy_everything"

    def unsettled(self, cases: Standing) -> Tensor:
        return torch.ones_like(cases.key, dtype=torch.bool)


class BuyNothing(Policy):
    """Answers from what the case starts with."""

    name = "buy_nothing"

    def unsettled(self, cases: Standing) -> Tensor:
        return torch.zeros_like(cases.key, dtype=torch.bool)


POLICIES: dict[str, type[Policy]] = {
    policy.name: policy
    for policy in (
        *(LookAhead, Greedy, OpenLoop, Replan, InformationGain),
        *(Random, FixedOrder, StopOnConfidence, BuyNothing, BuyEverything),
    )
}


def policy_from_json(stored: Mapping[str, Any]) -> Policy:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

    return POLICIES[stored["name"]](**{key: frozen(value) for key, value in stored.items() if key != "name"})
