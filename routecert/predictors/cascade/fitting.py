"""Fitting the judges of a cascade, and predicting each case with those that never saw it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from routecert.arrays import Arrays, Floats, Ints, nested, to_masks, to_patterns
from routecert.planner.cases import Predicted
from routecert.planner.plan import OFF_MENU
from routecert.predictors.cascade.candidates import Candidates, Evidence, Replies
from routecert.predictors.specialists.folds import HELD_OUT, Folds, spaced
from routecert.predictors.specialists.judge import fit_judge
from routecert.predictors.specialists.members import Blend
from routecert.predictors.specialists.training import FEWEST_LEARNERS, Memory, TrainedModels, TrainingCases
from routecert.threads import one_thread_each

_SHARED_CASES = 20_000  # each under a pattern of its own
_MOST_CASES = 30_000  # of a specialist


class CascadeModels(TrainedModels):
    def __init__(self, training: TrainingCases, seed: int, memory: Memory) -> None:
        super().__init__(training, seed, memory)
        learns, widths = self._folds.fold != HELD_OUT, training.design.widths
        known = training.features[learns], training.truth[learns], self._folds.target[learns]
        self._evidence = Evidence.fitted(self.task, widths, *known)
        self._replies = self._evidence.replies(training.features)
        with one_thread_each():
            self._judge = self._once("shared", self._fit_shared)
        self._shared = Blend(self._judge)

    def columns(self, rows: Ints, observed: Ints) -> Floats:
        state = self._evidence.state(self._replies_of(self._judged_rows[rows]), observed)
        return np.hstack([super().columns(rows, observed), state])

    def screen(self, rows: Ints, observed: Ints) -> Predicted:
        return self._predicted(self._judged_rows[rows], observed, self._shared, slice(None))

    def prepare(self, patterns: Sequence[int]) -> None:
        for pattern in patterns:
            self._specialist(pattern)

    def predict(self, rows: Ints, pattern: int) -> Predicted:
        observed = self.cases.standing_at(rows, pattern)
        if pattern != OFF_MENU and (own := self._specialist(pattern)):
            return self._predicted(self._judged_rows[rows], observed, Blend(own), own["columns"])
        return self.screen(rows, observed)

    def to_arrays(self, patterns: Sequence[int]) -> Arrays:
        shared = nested(judge=self._judge, evidence=self._evidence.stored)
        fitted = {f"specialist.{pattern}": self._specialist(pattern) for pattern in patterns}
        return nested(design=vars(self.training.design), shared=shared, **fitted)

    def _specialist(self, pattern: int) -> Arrays:
        return self._once(str(pattern), partial(self._fit_specialist, pattern))

    def _replies_of(self, rows: Ints) -> Replies:
        return Replies(*(own[rows] for own in vars(self._replies).values()))

    def _candidates(self, rows: Ints, observed: Ints) -> tuple[Candidates, Folds]:
        """And the same as cases for a judge, whose target is the grade."""
        columns = self._folds.columns[rows] * to_masks(observed, len(self.task.sources))[:, self._source]
        found = self._evidence.candidates(self._replies_of(rows), observed, columns)
        cases, source = rows[found.case], self._evidence.models[found.model]
        grades = (self.training.truth[cases, source] == 0).astype(np.int64)
        return found, Folds(
            found.evidence, grades, self._folds.fold[cases], self._folds.judged[cases], self._folds.n_folds, 2
        )

    def _predicted(self, rows: Ints, observed: Ints, judge: Blend, read: Ints | slice) -> Predicted:
        found, cases = self._candidates(rows, observed)
        chance = judge.out_of_fold(cases.with_columns(cases.columns[:, read]))[:, 0]
        probabilities, answer = self._evidence.best(self._replies_of(rows), observed, found, chance)
        if self.task.truth:
            is_right = self.training.truth[rows, np.nan_to_num(answer).astype(np.int64)] == 1
            return Predicted(probabilities, (np.isnan(answer) | ~is_right).astype(np.int64))
        # With no answer the first class is emitted, and must count as wrong.
        return Predicted(probabilities, np.where(np.isnan(answer), 1, self._folds.target[rows]))

    def _fit_shared(self) -> Arrays:
        random, n = self.random(-1), len(self._folds.fold)
        rows = random.permutation(max(n, min(_SHARED_CASES, 4 * n)))[:_SHARED_CASES] % n
        masks = self._random_masks(random)
        masks = masks[masks[:, self._evidence.models].any(axis=1)]
        observed = to_patterns(random.choice(masks, len(rows)) & self.training.present[rows])
        return fit_judge(self._candidates(rows, observed)[1], int(random.integers(2**31)))

    def _fit_specialist(self, pattern: int) -> Arrays:
        if (usable := self._cases_at(pattern)) is None:
            return {}
        rows = spaced(usable[1], _MOST_CASES)
        cases = self._candidates(rows, 0 * rows + pattern)[1]
        if min(len(cases.learners(fold)) for fold in range(cases.n_folds)) < FEWEST_LEARNERS:
            return {}
        read = (
            np.flatnonzero(np.ptp(cases.columns, axis=0) > 0)
            if np.ptp(cases.columns, axis=0).any()
            else np.arange(1)
        )
        seed = int(self.random(pattern).integers(2**31))
        return {"columns": read} | fit_judge(replace(cases, columns=cases.columns[:, read]), seed)
