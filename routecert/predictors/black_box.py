"""A ready model that only predicts."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from routecert.arrays import Floats, Ints, rows_by_value
from routecert.data.columns import as_columns
from routecert.errors import InputError
from routecert.estimators.contents import keeper_of_rows
from routecert.predictors.base import Predictor
from routecert.task import Task


def only_predicts(model: object) -> bool:
    """Whether it is a black box, and not a reference model with encoders and a head."""
    return not hasattr(model, "fuse") and any(hasattr(model, name) for name in ("predict_proba", "predict"))


class BlackBox(Predictor):
    """Asks the model about the cases of one pattern at a time, and shows it nothing that is not bought.

    `predict_proba(frame)` gets every column of a table, blank where its source is not bought. Otherwise
    `predict(sources)` gets the arrays of the bought sources by name. Either returns probabilities (n, C),
    in the order of the model's `classes_` if it has that, and else of the task's classes.
    """

    def __init__(self, task: Task, model: Any) -> None:
        sizes = [math.prod(source.format.shape) for source in task.sources]
        super().__init__(task, [0] * len(sizes), sizes)
        self.model, self._name = model, type(model).__name__
        named = [task.class_of(str(name)) for name in getattr(model, "classes_", ())]
        if named and (len(named) != len(task.classes) or set(named) != set(range(len(task.classes)))):
            raise InputError(
                f"{self._name} has the classes {', '.join(map(str, model.classes_))}, and the data has "
                f"{', '.join(task.classes)}. Give a model of the same classes."
            )
        self._order = np.argsort(np.array(named, dtype=np.int64)) if named else np.arange(len(task.classes))

    @property
    def keeper_of_rows(self) -> str | None:
        return keeper_of_rows(self.model, sum(self.widths))

    def probabilities(self, features: Floats, observed: Ints) -> Floats:
        task = self.task
        found = np.full((len(features), len(task.classes)), 1 / len(task.classes), dtype=np.float32)
        for pattern, rows in rows_by_value(observed):
            sources = {}
            for index in task.members(pattern):
                source = task.sources[index]
                sources[source.name] = features[rows, self.spans[index]].reshape(-1, *source.format.shape)
            if sources:
                found[rows] = self._checked(self._ask(sources, len(rows)), len(rows))[:, self._order]
        return found

    def _ask(self, sources: Mapping[str, Floats], n: int) -> Any:
        if not hasattr(self.model, "predict_proba"):
            return self.model.predict(sources)
        import pandas

        columns: dict[str, Any] = {}
        for source in self.task.sources:
            columns |= as_columns(source, sources.get(source.name), n)
        frame = pandas.DataFrame(columns)
        wanted = list(getattr(self.model, "feature_names_in_", frame.columns))
        return self.model.predict_proba(frame[wanted] if set(wanted) <= set(frame.columns) else frame)

    def _checked(self, answer: Any, n: int) -> Floats:
        probabilities = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer)
        if probabilities.shape != (n, len(self._order)) or probabilities.dtype.kind not in "fiub":
            raise InputError(
                f"{self._name} gave {probabilities.dtype} values of shape {probabilities.shape} for {n} "
                f"cases. Return a probability for each of the {len(self._order)} classes."
            )
        if (probabilities < 0).any() or (abs(probabilities.sum(axis=1) - 1) > 1e-3).any():
            raise InputError(f"{self._name} gave scores that are no probabilities. Apply a softmax to them.")
        return probabilities.astype(np.float32)
