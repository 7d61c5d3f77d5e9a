"""Policies that buy in one order, which the tuning cases choose."""

from typing import TYPE_CHECKING, Self

import torch
from pydantic import Field
from torch import Tensor

from routecert.acquire.market import Market
from routecert.acquire.policies.base import Policy
from routecert.acquire.state import CaseState
from routecert.certify import CertificationOptions
from routecert.errors import InputError
from routecert.parts import is_ours
from routecert.predictors.base import Predictor
from routecert.ranges import NotNegative, Probability

if TYPE_CHECKING:
    from routecert.acquire.tuning import TuningCases

_STOP_RULE_READS = ("target", "alpha", "class_alpha", "delta", "scope")


class FixedOrder(Policy):
    """Buys the first affordable source of one order.

    Attributes:
        order: Every source's index, best first. By default, forward selection finds it.
    """

    name = "fixed_order"
    order: tuple[int, ...] = ()

    def tuned_to(self) -> tuple[str, ...]:
        return ("target",) if is_ours(type(self)) else super().tuned_to()

    def fit(self, tuning: "TuningCases") -> Self:
        if self.order and sorted(self.order) != list(range(len(tuning.task.sources))):
            raise InputError(f"The policy's order is {self.order}. List each source's index once, from 0.")
        return self.changed(order=self.order or tuning.best_order)

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        rank = torch.tensor(self.order, device=cases.spent.device).argsort()
        return market.singles.best(-rank.double(), market.singles.affordable(cases, self.budget))


class BuyEverything(FixedOrder):
    """Buys all that the budget allows."""

    name = "buy_everything"
    needs_completions = False

    def unsettled(self, cases: CaseState) -> Tensor:
        return torch.ones_like(cases.key, dtype=torch.bool)


class StopOnConfidence(FixedOrder):
    """Buys in a fixed order until the confidence reaches a cutoff.

    Attributes:
        cutoffs: By the number of sources observed (0 to M), then by emitted class or one for all
            classes. A cutoff of 0 always stops, and one above 1 never does.
        give_up: Laid out in the same way. A case below it stops too, which leaves the money to cases that
            are likelier to be answered. The default never gives up.
        cutoff, max_mean_cost, min_answered: What `fit` makes the cutoffs from, as in `PolicyOptions`.
    """

    name = "stop_on_confidence"
    needs_completions = False
    cutoffs: tuple[tuple[float, ...], ...] = ()
    give_up: tuple[tuple[float, ...], ...] = ((0.0,),)
    cutoff: Probability | None = Field(default=None, exclude=True)
    max_mean_cost: NotNegative | None = Field(default=None, exclude=True)
    min_answered: Probability | None = Field(default=None, exclude=True)

    def tuned_to(self) -> tuple[str, ...]:
        searches = self.cutoff is None and is_ours(type(self))
        return _STOP_RULE_READS if searches else super().tuned_to()

    def fit(self, tuning: "TuningCases") -> Self:
        ordered, test = super().fit(tuning), tuning.certification
        if self.cutoffs or self.cutoff is not None:
            return ordered.changed(cutoffs=self.cutoffs or ((self.cutoff,),) * (len(ordered.order) + 1))
        from routecert.acquire.planning import plan_stop_rule  # this imports scikit-learn

        options = CertificationOptions(**{name: getattr(test, name) for name in _STOP_RULE_READS})
        chain = BuyEverything(budget=self.budget, order=ordered.order)
        rule = plan_stop_rule(tuning, chain, options, self.max_mean_cost, self.min_answered)
        if self.min_answered is not None and rule.answered < self.min_answered:
            print(
                f"No stop rule is expected to answer policy.min_answered = {self.min_answered:g}. "
                f"Using the nearest, at {rule.answered:.3f}."
            )
        return ordered.changed(cutoffs=rule.cutoffs.tolist(), give_up=rule.give_up.tolist())

    def unsettled(self, cases: CaseState) -> Tensor:
        confidence, emitted = cases.probabilities.max(dim=1)
        shape = len(self.cutoffs), cases.probabilities.shape[1]
        place = cases.observed.sum(dim=1), emitted
        low, high = (
            torch.tensor(end, dtype=torch.float64, device=confidence.device).expand(shape)[place]
            for end in (self.give_up, self.cutoffs)
        )
        return (low <= confidence) & (confidence < high)
