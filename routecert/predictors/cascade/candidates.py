"""The different answers that a case has bought, and the evidence for each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from routecert.arrays import Arrays, Bools, Floats, Ints, log_softmax
from routecert.data.answers import CONFIDENCE, WIDTH, AnswerClasses, answer_ids
from routecert.predictors.designed import claiming_right
from routecert.task import Task

_QUANTILES = np.linspace(0.004, 0.996, 48)
_CASES_PER_CELL = 5  # of a table of confusions, for it to be worth learning
_FEW_CLASSES = 12


@dataclass(frozen=True)
class Replies:
    """What the K models said of n cases, each as (n, K). An id is NaN where there is no answer."""

    ids: Floats
    confidence: Floats
    classes: Ints


@dataclass(frozen=True)
class Candidates:
    """One row for each different answer: its case, its first model among the K, and the evidence for it."""

    case: Ints
    model: Ints
    evidence: Floats


class Evidence:
    """Who agrees with an answer and how surely. A price is no evidence, as a live call need not tell it.

    It stores each model's quantiles of confidence and log-odds of being right. For few classes, it also has
    the log-probabilities of the classes, and of each model's answers given the class.
    """

    def __init__(self, task: Task, widths: Ints, stored: Arrays) -> None:
        self.task, self.stored, self.models = task, stored, np.array(list(task.calls))
        self._ends = widths.sum(axis=0).cumsum()[self.models]
        self._class_of = None if task.truth else AnswerClasses(task)
        self._earlier = np.tri(len(self.models), k=-1, dtype=np.bool_)

    @classmethod
    def fitted(cls, task: Task, widths: Ints, features: Floats, right: Floats, label: Ints) -> Self:
        """From training cases, for which `right` is (n, M)."""
        own = cls(task, widths, {})
        values = own._values(features)
        knots = np.nan_to_num(np.nanquantile(values[..., CONFIDENCE], _QUANTILES, axis=0)).T
        accuracy = (right[:, own.models].sum(axis=0) + 1) / (len(right) + 2)
        own.stored |= {"knots": knots, "odds": np.log(accuracy / (1 - accuracy))}
        if not task.truth and _CASES_PER_CELL * (n := len(task.classes)) ** 2 <= len(label):
            said = own.replies(features).classes
            counts = np.full((len(own.models), n + 1, n), 0.5)
            np.add.at(counts, (np.arange(len(own.models)), said, label[:, None]), 1)
            own.stored["confusions"] = np.log(counts / counts.sum(axis=1, keepdims=True))
            own.stored["prior"] = np.log(counts[0].sum(axis=0) / counts[0].sum())
        return own

    def replies(self, features: Floats) -> Replies:
        """Those of a model that is not bought mean nothing."""
        values = self._values(features)
        ids = answer_ids(values.reshape(-1, WIDTH)).reshape(values.shape[:2])
        classes = self._class_of(ids) if self._class_of else np.zeros(ids.shape, np.int64)
        # Many confidences tie, so each takes the middle of its ranks.
        ranks = [
            (np.interp(own, knots, _QUANTILES) + 1 - np.interp(-own, -knots[::-1], _QUANTILES)) / 2
            for own, knots in zip(np.nan_to_num(values[..., CONFIDENCE]).T, self.stored["knots"], strict=True)
        ]
        return Replies(
            np.where(classes < 0, np.nan, ids if self.task.truth else classes), np.stack(ranks, 1), classes
        )

    def candidates(self, replies: Replies, observed: Ints, columns: Floats) -> Candidates:
        """`columns` are the design's, of the other sources."""
        bought = self._bought(observed)
        speaks = bought & ~np.isnan(replies.ids)
        same = (replies.ids[:, :, None] == replies.ids[:, None]) & speaks[:, None] & speaks[:, :, None]
        case, model = np.nonzero(speaks & ~(same & self._earlier).any(axis=2))
        agrees, sureness = same[case, model], replies.confidence[case]
        opposes = speaks[case] & ~agrees
        votes = (agrees.astype(np.float32) - opposes) * (0.5 + sureness)
        strongest_rival = (same[case].sum(axis=2) * opposes).max(axis=1, initial=0)
        parts = [
            votes,
            votes @ (self.stored["odds"].clip(-1) + 1.5) / 3,
            agrees.sum(axis=1),
            opposes.sum(axis=1),
        ]
        parts += [strongest_rival, (agrees * sureness).max(axis=1, initial=0), columns[case]]
        if "confusions" in self.stored:
            said = replies.classes[case, model]
            logs = self.stored["confusions"][np.arange(len(self.models)), replies.classes] * bought[..., None]
            posterior = np.exp(log_softmax(self.stored["prior"] + logs.sum(axis=1)))[case, said].clip(
                1e-6, 1 - 1e-6
            )
            parts += [np.log(posterior / (1 - posterior)) / 3, self.stored["prior"][said]]
            parts += [said[:, None] == np.arange(1, len(self.task.classes))] * (
                len(self.task.classes) <= _FEW_CLASSES
            )
        return Candidates(case, model, np.column_stack(parts).astype(np.float32))

    def best(
        self, replies: Replies, observed: Ints, found: Candidates, chance: Floats
    ) -> tuple[Floats, Floats]:
        """Probabilities (n, C), and the position of the source that answers. Where none does, 0 and NaN."""
        n, task = len(observed), self.task
        scores = np.full((n, len(self.models)), -1, np.float32)
        scores[found.case, found.model] = np.nan_to_num(chance, nan=-1)
        scores /= np.maximum(scores.clip(0).sum(axis=1, keepdims=True), 1) if not self._many_right else 1
        if task.truth and task.truth.model:  # the model that is the truth agrees with itself
            judge = self.models.tolist().index(task.names.index(task.truth.model))
            scores[self._bought(observed)[:, judge] & ~np.isnan(replies.ids[:, judge]), judge] = 1
        model = scores.argmax(axis=1)
        has_answer = scores.max(axis=1) >= 0
        confidence = np.where(has_answer, scores.max(axis=1).clip(1e-6), 0)
        answer = np.where(has_answer, self.models[model], np.nan)
        if task.truth:
            return claiming_right(confidence), answer
        # The other classes share what is left, and none may overtake the answer.
        shares = np.full((n, len(task.classes)), 0.05 / len(task.classes), np.float32)
        shares[found.case, replies.classes[found.case, found.model]] += np.nan_to_num(chance)
        shares[np.arange(n), said := replies.classes[np.arange(n), model]] = 0
        shares = np.minimum(
            shares * ((1 - confidence) / shares.sum(axis=1))[:, None], 0.999 * confidence[:, None]
        )
        shares[np.arange(n), said] = confidence
        return shares.astype(np.float32), answer

    def state(self, replies: Replies, observed: Ints) -> Floats:
        """(n, 2K) for a plan to go by: each bought model's sureness, and how many others agree with it."""
        bought = self._bought(observed)
        same = (replies.ids[:, :, None] == replies.ids[:, None]) & bought[:, None]
        agreement = same.sum(axis=2) / bought.sum(axis=1, keepdims=True).clip(1)
        return np.hstack([(2 * replies.confidence - 1) * bought, 2 * agreement * bought], dtype=np.float32)

    @property
    def _many_right(self) -> bool:
        """Whether two different answers can both be right."""
        truth = self.task.truth
        return truth is not None and (truth.kind == "graded" or truth.within is not None or bool(truth.rule))

    def _bought(self, observed: Ints) -> Bools:
        return np.asarray(observed[:, None] >> self.models & 1 == 1)

    def _values(self, features: Floats) -> Floats:
        return features[:, self._ends[:, None] + np.arange(-WIDTH, 0)]
