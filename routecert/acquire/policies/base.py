"""The base classes of policies, which choose what each case buys next."""

from abc import abstractmethod
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field

from routecert.acquire.position import Decider
from routecert.certify import CertificationOptions
from routecert.errors import InputError
from routecert.parts import Part, name_of
from routecert.predictors.base import Predictor
from routecert.ranges import NotNegative
from routecert.store.weights import hash_weights
from routecert.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from routecert.acquire.market import Market
    from routecert.acquire.state import CaseState
    from routecert.acquire.tuning import TuningCases
    from routecert.cases import RoutedCases

__all__ = ["ArrayPolicy", "Policy", "Predictor"]


class Policy(Part):
    """A rule for buying. Its choice for a case may depend on that case alone. A subclass gives `choose`.

    Attributes:
        needs_completions: Whether it reads the residual set, or asks the predictor to imagine.
        has_own_models: Whether it predicts with models in its `weights`, whatever `policy.confidence` is.
        reads_key: Whether it reads the cases' keys, which are its only source of chance.
        budget: The most that one case may pay.
        continue_at: Patterns at which it buys the cheapest source where it would otherwise stop.
        weights: Tensors that it has learnt. They are stored beside it, and moved to the routing device.
    """

    needs_completions: ClassVar[bool] = True
    has_own_models: ClassVar[bool] = False
    reads_key: ClassVar[bool] = False
    budget: NotNegative | None = None
    continue_at: tuple[int, ...] = ()
    weights: dict[str, Any] = Field(default={}, exclude=True, repr=False)

    @abstractmethod
    def choose(self, cases: "CaseState", market: "Market", predictor: Predictor) -> "Tensor":
        """(n, M) booleans: what each unsettled case buys. A case that buys nothing stops."""

    def unsettled(self, cases: "CaseState") -> "Tensor":
        """(n,): which cases may buy more."""
        return cases.residual_size > 1

    def fit(self, tuning: "TuningCases") -> Self:
        """The policy to deploy, given the tuning cases. Return `self.changed(...)` with what was learnt."""
        return self

    def fit_and_simulate(self, tuning: "TuningCases") -> "tuple[Self, RoutedCases | None]":
        """As `fit`, with any out-of-fold routes of training cases, which can guide the certificate's test."""
        return self.fit(tuning), None

    def predictor(self, task: Task, models: Predictor | None) -> Predictor:
        """What predicts for it, given the run's own models."""
        assert models is not None
        return models

    def decider(self, predictor: Predictor) -> Decider:
        """What the loop calls before each purchase."""
        from routecert.acquire.engine import Engine  # this imports torch
        from routecert.networks.weights import as_tensors

        engine = Engine(predictor)
        return partial(engine.step, self.changed(weights=as_tensors(self.weights, engine.device)))

    def tuned_to(self) -> tuple[str, ...]:
        """The certification options that `fit` reads, so that changing them routes again."""
        return () if type(self).fit is Policy.fit else tuple(f.name for f in fields(CertificationOptions))

    def groups_scored(self, n_sources: int, rounds: float) -> float:
        """About how many groups it imagines for one case, by which a hopeless job is refused early."""
        return 0

    def changed(self, **values: Any) -> Self:
        return self.of("policy", dict(self) | values)

    def to_json(self) -> dict[str, Any]:
        """Its class and fields, with a hash in place of any weights."""
        try:
            rule = {"name": name_of(type(self)), **self.model_dump(mode="json")}
        except ValueError as error:
            raise InputError(
                f"{type(self).__name__} cannot be stored ({error}). Keep plain values in its fields, and "
                "tensors in `weights`."
            ) from None
        return rule | ({"weights": hash_weights(self.weights)} if self.weights else {})


class ArrayPolicy(Policy):
    """A policy with models of its own, whose `decider` works on arrays, so that serving it needs no torch."""

    needs_completions = False
    has_own_models = True

    def choose(self, cases: "CaseState", market: "Market", predictor: Predictor) -> "Tensor":
        raise TypeError(f"{type(self).__name__} decides on arrays, through `decider`.")
