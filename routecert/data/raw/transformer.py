"""A user's scikit-learn transformer for one source. It is stored by skops, with no pickle."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Arrays
from routecert.data.raw.terms import count_units, words_of
from routecert.errors import InputError
from routecert.estimators.contents import keeper_of_rows, loaded, texts_within
from routecert.estimators.spec import build, seeded
from routecert.splits import FEWEST_UNITS_NAMED


class Transformer:
    """It takes a list of texts, or a frame of a source's columns."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    def fitted(cls, spec: Mapping[str, Any], inputs: Any, target: NDArray[Any], units: NDArray[Any]) -> Self:
        """One that learns a vocabulary is shown no rare word, which it would carry into a bundle."""
        own = cls(model := seeded(build(spec), 0))
        if isinstance(inputs, list) and any(name.endswith("vocabulary") for name in model.get_params()):
            rare = _rare_words(inputs, units)
            inputs = [
                re.sub(r"\w+", lambda w: w[0] * rare.isdisjoint(words_of(w[0])), text) for text in inputs
            ]
        own._call(model.fit, inputs, target)
        return own

    @classmethod
    def from_arrays(cls, stored: Arrays) -> Self:
        return cls(loaded(stored["model"]))

    def to_arrays(self) -> Arrays:
        from skops import io

        return {"model": np.frombuffer(io.dumps(self.model), np.uint8)}

    def keeps_rows(self, spec: Mapping[str, Any], inputs: Any, units: NDArray[Any]) -> bool:
        if not isinstance(inputs, list):
            return keeper_of_rows(self.model, inputs.shape[1]) is not None
        learnt = texts_within(self.model) - texts_within(build(spec))
        words = {word for text in learnt for word in re.findall(r"\w{5,}", text.casefold())}
        return not words.isdisjoint(_rare_words(inputs, units))

    def __call__(self, inputs: Any) -> Any:
        """(n, any), sparse or dense, with 0 for NaN."""
        found = self._call(self.model.transform, inputs)
        if hasattr(found, "tocsr"):
            return found.tocsr().astype(np.float32)
        return np.nan_to_num(self._call(np.asarray, found, np.float32).reshape(len(inputs), -1))

    def _call(self, method: Any, *arguments: Any) -> Any:
        try:
            with warnings.catch_warnings(action="once"):
                return method(*arguments)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"The transform {type(self.model).__name__} failed "
                f"({' '.join(str(error).split())[:300]}). It "
                "gets a list of texts, or a frame where the columns are numbers or listed in "
                "`categorical`, and "
                "must give numbers."
            ) from error


def _rare_words(texts: list[str], units: NDArray[Any]) -> set[str]:
    return {word for word, n in count_units(texts, units, words_of).items() if n < FEWEST_UNITS_NAMED}
