"""A fitted plan: the rule at each pattern of its menu, by which a case answers, declines or buys on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Arrays, Bools, Floats, Ints, group_of, nested
from routecert.planner.state import StateFeatures, chance_of_error

OFF_MENU = -1  # stands for every pattern that is not on the menu


def expected_miss_penalty(miss_price: Floats, probabilities: Floats, emitted: Ints) -> Floats:
    """What an answer is expected to pay for missing the classes that it does not name."""
    own = probabilities[np.arange(len(emitted)), emitted] * miss_price[emitted]
    return np.asarray(probabilities @ miss_price - own)


def with_declines_spared(gain: Floats, decline_price: Floats, probabilities: Floats) -> Floats:
    """An answer that can be certified also earns what declining its case is expected to cost."""
    return np.asarray(gain + (gain > 0) * (probabilities @ decline_price))


def score_under_miss_caps(gain: Floats, penalty: Floats) -> Floats:
    """A confidence that reaches 0.75 wherever an answer is just worth its penalty.

    A cap on misses sets one floor for all patterns and classes, which suits this better than a probability.
    """
    return np.asarray(0.5 + 0.5 * np.exp2(-(penalty / gain.clip(1e-6)).clip(0, 12)))


def with_confidence(probabilities: Floats, emitted: Ints, confidence: Floats) -> Floats:
    """Give the emitted class this confidence, and let the others share the rest as before."""
    rows, shared = np.arange(len(emitted)), probabilities.clip(1e-12)
    shared[rows, emitted] = 0
    shared *= ((1 - confidence) / shared.sum(axis=1))[:, None]
    shared[rows, emitted] = confidence
    return shared


def best_move(stay: Floats, onward: Floats, allowed: Bools) -> Ints:
    """(n,) 0 to stop, or 1 plus the index of the best allowed move. `onward` and `allowed` are (moves, n)."""
    choice, best = np.zeros(len(stay), dtype=np.int64), stay
    for index, (value, possible) in enumerate(zip(onward, allowed, strict=True), 1):
        better = possible & (value > best)
        choice, best = np.where(better, index, choice), np.where(better, value, best)
    return choice


@dataclass(frozen=True)
class Rule:
    """The prices at one pattern, counted in answers.

    Attributes:
        error_line: For `chance_of_error`.
        gain: (C,) what an answer earns, by its class. It is 0 where no certificate is expected.
        error_price: (C,) what a sure error costs, by the answered class.
        miss_price: (C,) what missing a case costs, by its true class.
        moves: (k,) the patterns that a case may buy on to.
        value_coefficients: (F, k) from the state's features to the value of each move, net of later costs.
        features: None where there is no move.
        decline_price: (C,) what declining a case costs, by its true class, where that is capped.
    """

    error_line: Floats
    gain: Floats
    error_price: Floats
    miss_price: Floats
    moves: Ints
    value_coefficients: Floats
    features: StateFeatures | None
    decline_price: Floats | None = None

    def value_of_stopping(self, probabilities: Floats, of_declining: Floats | float = 0) -> Floats:
        """The better of answering and declining, for each case."""
        emitted = probabilities.argmax(axis=1)
        of_answering = self._gain(probabilities, emitted) - self._expected_penalty(probabilities, emitted)
        return np.asarray(np.maximum(of_answering, of_declining))

    def scores(self, probabilities: Floats) -> Floats:
        """What the certificate's cutoffs apply to: the probabilities, unless there are caps by true class."""
        if not self.miss_price.any() and self.decline_price is None:
            return probabilities
        emitted = probabilities.argmax(axis=1)
        score = score_under_miss_caps(
            self._gain(probabilities, emitted), self._expected_penalty(probabilities, emitted)
        )
        return with_confidence(probabilities, emitted, score)

    def _gain(self, probabilities: Floats, emitted: Ints) -> Floats:
        if self.decline_price is None:
            return self.gain[emitted]
        return with_declines_spared(self.gain[emitted], self.decline_price, probabilities)

    def _expected_penalty(self, probabilities: Floats, emitted: Ints) -> Floats:
        for_errors = self.error_price[emitted] * chance_of_error(self.error_line, probabilities)
        return np.asarray(for_errors + expected_miss_penalty(self.miss_price, probabilities, emitted))

    def to_arrays(self) -> Arrays:
        own = {name: array for name, array in vars(self).items() if name != "features" and array is not None}
        return own | (nested(features=vars(self.features)) if self.features else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        features = group_of(arrays, "features")
        own = {name: array for name, array in arrays.items() if "." not in name}
        return cls(**own, features=StateFeatures(**features) if features else None)
