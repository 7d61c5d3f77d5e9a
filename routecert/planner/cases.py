"""All that the planner knows of models: their predictions for cases that they did not learn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from routecert.arrays import Bools, Floats, Ints, to_masks
from routecert.costs import paid_for, within
from routecert.planner.plan import OFF_MENU
from routecert.planner.state import StateFeatures, chance_of_error
from routecert.planner.state_fitting import fit_error_line, fit_state_features
from routecert.task import Task

_FITTED_CASES = 4000  # enough to fit a pattern's few dozen features


@dataclass(frozen=True)
class PlanningCases:
    """n cases with a target. `start` and `available` are patterns, as they would be in calibration."""

    task: Task
    target: Ints
    label: Ints
    start: Ints
    available: Ints
    is_tuning: Bools
    n_units: int
    prices: Floats | None = None  # (n, M) where they differ by case

    def __len__(self) -> int:
        return len(self.target)

    def standing_at(self, rows: Ints, pattern: int) -> Ints:
        """What these cases have observed there. At `OFF_MENU`, each stands where it starts."""
        return self.start[rows] if pattern == OFF_MENU else np.full(len(rows), pattern)


class Predicted(NamedTuple):
    """Probabilities (rows, C), and what they face. For open answers, that is each answer's own grade."""

    probabilities: Floats
    target: Ints


class PatternModels(Protocol):
    """Out-of-sample predictions at any pattern. `observed` holds a pattern for each row."""

    @property
    def cases(self) -> PlanningCases: ...

    def screen(self, rows: Ints, observed: Ints) -> Predicted:
        """From a model that is quick enough to rank hundreds of patterns."""
        ...

    def with_slower_screening(self) -> "PatternModels":
        """The same, with a screening model that may be more accurate and can rank some dozens of patterns."""
        ...

    def prepare(self, patterns: Sequence[int]) -> None:
        """Fit whatever `predict` will need at these patterns, side by side."""
        ...

    def predict(self, rows: Ints, pattern: int) -> Predicted:
        """From the model that would be deployed at this pattern, which may be `OFF_MENU`."""
        ...

    def columns(self, rows: Ints, observed: Ints) -> Floats:
        """The cases' own values on a common scale, and zero where unobserved."""
        ...


@dataclass(frozen=True)
class PatternPredictions:
    """n cases as they would stand at one step of a route.

    Attributes:
        observed: (n,) the pattern.
        reachable: (n,) whether it is available, and within the budget.
        paid: (n,) the cost of a case that ends here.
        columns: Gives the cases' own values, which only a pattern with moves needs.
        overpaid: (n,) what it paid beyond the listed prices, which it could not know beforehand.
    """

    observed: Ints
    probabilities: Floats
    target: Ints
    reachable: Bools
    paid: Floats
    columns: Callable[[], tuple[Floats, Bools]]
    overpaid: Floats | float = 0.0

    @cached_property
    def emitted(self) -> Ints:
        return np.asarray(self.probabilities.argmax(axis=1))

    @cached_property
    def wrong(self) -> Bools:
        return np.asarray(self.emitted != self.target)

    @cached_property
    def fitted_rows(self) -> Ints:
        return np.flatnonzero(self.reachable | ~self.reachable.any())

    @cached_property
    def error_line(self) -> Floats:
        return fit_error_line(self.probabilities[self.fitted_rows], self.wrong[self.fitted_rows])

    @cached_property
    def error(self) -> Floats:
        """(n,) the recalibrated chance of a wrong answer."""
        return chance_of_error(self.error_line, self.probabilities)

    @cached_property
    def state(self) -> tuple[StateFeatures, Floats]:
        """The map to state features, and these cases' features (n, F)."""
        (columns, observed), rows = self.columns(), self.fitted_rows[:_FITTED_CASES]
        features = fit_state_features(self.probabilities[rows], columns[rows], observed[rows])
        return features, features(self.probabilities, columns, observed)


class PredictionTable:
    """Some planning cases at any pattern, by the screening model or by the models that would be deployed."""

    def __init__(self, models: PatternModels, rows: Ints, budget: float | None, *, screening: bool) -> None:
        self.models, self.rows, self.budget, self.screening = models, rows, budget, screening
        cases, self.task = models.cases, models.cases.task
        self.label, self.start = cases.label[rows], cases.start[rows]
        self._prices = None if cases.prices is None else cases.prices[rows]
        self._known: dict[int, PatternPredictions] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, pattern: int) -> PatternPredictions:
        if pattern not in self._known:
            observed = self.models.cases.standing_at(self.rows, pattern)
            if self.screening:
                predicted = self.models.screen(self.rows, observed)
            else:
                predicted = self.models.predict(self.rows, pattern)
            self._known[pattern] = self.at(observed, predicted)
        return self._known[pattern]

    def at(self, observed: Ints, predicted: Predicted, among: Bools | bool = True) -> PatternPredictions:
        """The cases at these patterns, which only those `among` them may reach."""
        task, listed = self.task, paid_for(self.task, self.start, observed)
        paid = listed if self._prices is None else paid_for(task, self.start, observed, self._prices)
        reachable = (
            (observed & ~self.models.cases.available[self.rows] == 0) & within(paid, self.budget) & among
        )
        # A case whose model failed declines in service. Here it is a guess, which errs too often to answer.
        probabilities = np.nan_to_num(predicted.probabilities, nan=1 / len(task.classes))

        def columns() -> tuple[Floats, Bools]:
            return self.models.columns(self.rows, observed), to_masks(observed, len(task.sources))

        return PatternPredictions(
            observed, probabilities, predicted.target, reachable, paid, columns, paid - listed
        )
