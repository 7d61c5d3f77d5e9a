"""Scoring each bought answer's chance of being right, and giving the best."""

import numpy as np

from routecert.arrays import Floats, Ints, group_of, rows_by_value
from routecert.predictors.base import Embedder
from routecert.predictors.cascade.candidates import Evidence
from routecert.predictors.designed import DesignedPredictor
from routecert.predictors.specialists.members import Blend, Stored
from routecert.task import Task


class Cascade(DesignedPredictor):
    def __init__(self, task: Task, stored: Stored, embedder: Embedder | None) -> None:
        super().__init__(task, stored, embedder)
        self._evidence = Evidence(task, self.design.widths, group_of(self.shared, "evidence"))
        self._shared = Blend(group_of(self.shared, "judge"))
        self._judges = {pattern: (own["columns"], Blend(own)) for pattern, own in self.specialists.items()}

    def probabilities(self, features: Floats, observed: Ints) -> Floats:
        return self.answers(features, observed)[0]

    def answers(self, features: Floats, observed: Ints) -> tuple[Floats, Floats]:
        replies = self._evidence.replies(features)
        found = self._evidence.candidates(replies, observed, super().columns(features, observed))
        chance = np.empty(len(found.case), np.float32)
        for pattern, rows in rows_by_value(observed[found.case]):
            read, judge = self._judges.get(pattern, (slice(None), self._shared))
            chance[rows] = judge.probabilities(found.evidence[rows][:, read])[:, 0]
        return self._evidence.best(replies, observed, found, chance)

    def columns(self, features: Floats, observed: Ints) -> Floats:
        state = self._evidence.state(self._evidence.replies(features), observed)
        return np.hstack([super().columns(features, observed), state])
