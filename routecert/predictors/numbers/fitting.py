"""Fitting regressors and their judges, and predicting each case with those that never saw it."""

import math
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import partial

import numpy as np
from scipy.stats import skew
from sklearn.linear_model import Ridge

from routecert.arrays import Arrays, Floats, Ints, group_of, nested, to_masks
from routecert.planner.cases import Predicted
from routecert.planner.plan import OFF_MENU
from routecert.predictors.designed import claiming_right
from routecert.predictors.numbers.predictor import Regressor, Scale, chance, scale_of, with_straight_numbers
from routecert.predictors.specialists.boosting import fit_boosting
from routecert.predictors.specialists.folds import HELD_OUT
from routecert.predictors.specialists.judge import fit_judge
from routecert.predictors.specialists.members import Blend, network_logits
from routecert.predictors.specialists.network import BATCH, Learner, new_networks, rate_at, steps_for
from routecert.predictors.specialists.training import Memory, TrainedModels, TrainingCases
from routecert.threads import one_thread_each

_WIDTH = 64
_TYPICAL_ERROR = (
    0.3  # of the labels' spread; larger errors of the network count by their size, not its square
)
_SHIFTS = np.array([0, 0.1, -0.1, 0.2, -0.2, 0.35, -0.35, 0.5, -0.5, 0.75, -0.75, 1, -1, 1.5, -1.5, 2, -2])


class NumberModels(TrainedModels):
    def __init__(self, training: TrainingCases, seed: int, memory: Memory) -> None:
        super().__init__(training, seed, memory)
        self._labels = training.truth[:, 0]
        with one_thread_each():
            self.shared = self._once("shared", self._fit_shared)
        self._scale, self._network = scale_of(self.shared), group_of(self.shared, "network")
        self._targets = _targets(self._scale, self._labels)

    def screen(self, rows: Ints, observed: Ints) -> Predicted:
        shared = self._by_network(self._judged_rows[rows], observed)
        return Predicted(
            claiming_right(chance(shared[:, 1])), self._grades(self._judged_rows[rows], shared[:, 0])
        )

    def prepare(self, patterns: Sequence[int]) -> None:
        for pattern in patterns:
            self._specialist(pattern)

    def predict(self, rows: Ints, pattern: int) -> Predicted:
        if pattern != OFF_MENU and (own := self._specialist(pattern)):
            return Predicted(claiming_right(own["confidence"][rows]), own["grades"][rows])
        return self.screen(rows, self.cases.standing_at(rows, pattern))

    def to_arrays(self, patterns: Sequence[int]) -> Arrays:
        fitted = {
            f"specialist.{pattern}": group_of(self._specialist(pattern), "stored") for pattern in patterns
        }
        return nested(design=vars(self.training.design), shared=self.shared, **fitted)

    def _specialist(self, pattern: int) -> Arrays:
        return self._once(str(pattern), partial(self._fit_specialist, pattern))

    def _grades(self, rows: Ints, estimates: Floats, scale: Scale | None = None) -> Ints:
        assert self.task.truth is not None
        answers = (scale or self._scale).answers(estimates)
        return self.task.truth.is_wrong(self._labels[rows], answers).astype(np.int64)

    def _by_network(self, rows: Ints, observed: Ints) -> Floats:
        """(n, 2) the estimate, and the logit that it is right."""
        cases, masks = self._folds.take(rows), to_masks(observed, len(self.task.sources))
        inputs = np.hstack([cases.columns * masks[:, self._source], masks], dtype=np.float32)
        return cases.with_columns(inputs).unseen(
            lambda *own: network_logits(self._network, *own).mean(axis=0)
        )

    def _fit_shared(self) -> Arrays:
        """One network for all patterns, which also learns whether its own estimates are right."""
        folds, random, count = self._folds, self.random(-1), len(self.task.sources)
        scale = _scale_for(self._labels[folds.fold != HELD_OUT])
        targets, masked = _targets(scale, self._labels), self._masked_inputs(random)
        learner = Learner(
            new_networks([folds.columns.shape[1] + count, _WIDTH, _WIDTH, 2], folds.n_folds, random)
        )

        def slope(rows: Ints, outputs: Floats) -> Floats:
            wrong = self._grades(rows.ravel(), outputs[..., 0].ravel(), scale).reshape(rows.shape)
            of_estimate = ((outputs[..., 0] - targets[rows]) / _TYPICAL_ERROR).clip(-1, 1)
            return (
                np.stack([2 * of_estimate, chance(outputs[..., 1]) - 1 + wrong], 2, dtype=np.float32) / BATCH
            )

        steps = steps_for(folds.n_learners, epochs=30 + 3 * count, least=400, most=2000)
        drawn = np.stack(
            [random.choice(folds.learners(k), (steps, BATCH)) for k in range(folds.n_folds)], axis=1
        )
        for step, rows in enumerate(drawn):
            learner.backpropagate(masked(rows), partial(slope, rows))
            learner.step(5e-3 * rate_at(step, steps))
        return {"scale": np.array(astuple(scale), np.float64)} | nested(network=learner.copy())

    def _fit_specialist(self, pattern: int) -> Arrays:
        if (usable := self._cases_at(pattern)) is None:
            return {}
        (read, rows), design = usable, self.training.design
        seed, everyone = int(self.random(pattern).integers(2**31)), np.arange(len(self._labels))
        stored = {"columns": read} | self._fit_line_and_trees(read, rows, seed)
        regressor = Regressor(stored, design)
        own, shared = (
            self._folds.unseen(regressor.estimate),
            self._by_network(everyone, 0 * everyone + pattern),
        )
        judges = rows[self._folds.judged[rows]]
        stored |= self._blend(judges, own[judges], shared[judges, 0])
        grades = self._grades(everyone, regressor.blended(own, shared))
        judged = replace(
            self._folds, columns=regressor.judged(self._folds.columns, own, shared), target=grades
        )
        # An encoder flatters the cases that it learnt from, so a judge learns from the others where it can.
        enough = all(len(judged.take(judges).learners(fold)) > 100 for fold in range(judged.n_folds))
        judge = fit_judge(judged.take(judges if enough else rows), seed)
        confidence = Blend(judge).out_of_fold(judged.take(self._judged_rows))[:, 0]
        return nested(stored=stored | nested(judge=judge)) | {
            "confidence": confidence,
            "grades": grades[self._judged_rows],
        }

    def _fit_line_and_trees(self, read: Ints, rows: Ints, seed: int) -> Arrays:
        cases, targets = self._folds.take(rows), self._targets[rows]
        inputs = with_straight_numbers(self.training.design, cases.columns, read)
        learners = (cases.learners(fold) for fold in range(cases.n_folds))
        lines = [Ridge(1.0).fit(inputs[own].astype(np.float64), targets[own]) for own in learners]
        line = {
            "weight0": np.array([own.coef_[:, None] for own in lines], np.float32),
            "bias0": np.array([[[own.intercept_]] for own in lines], np.float32),
        }
        rest = targets - cases.with_columns(inputs).unseen(
            lambda *own: network_logits(line, *own).mean(axis=(0, 2))
        )
        step = max(float(np.median(np.abs(rest))) * 1.5, 1e-6)
        trees = fit_boosting(
            replace(cases, columns=cases.columns[:, read], target=rest / step, n_classes=1), seed
        )
        return nested(line=line, trees=trees or {}) | {"step": np.array(step, np.float32)}

    def _blend(self, rows: Ints, own: Floats, shared: Floats) -> Arrays:
        """The network's share, and a shift where the rule forgives errors on one side more."""
        errors = {share: self._targets[rows] - own - share * (shared - own) for share in np.linspace(0, 1, 6)}
        share = min(errors, key=lambda share: np.abs(errors[share]).mean())
        estimates, shifts = own + share * (shared - own), _SHIFTS * np.abs(errors[share]).mean()
        wrong = np.array([self._grades(rows, estimates + shift) for shift in shifts])
        noise = np.sqrt((wrong != wrong[0]).sum(axis=1))
        shift = shifts[(wrong.sum(axis=1) + 2 * noise).argmin()]
        return {"share": np.array(share, np.float32), "shift": np.array(shift, np.float32)}


def _scale_for(labels: Floats) -> Scale:
    """Logarithms, where they make the labels much less skewed."""
    is_log = labels.min() > 0 and np.ptp(labels) > 0 and abs(skew(labels)) > abs(skew(np.log(labels))) + 0.3
    numbers = np.log(labels) if is_log else labels
    spread = float(numbers.clip(*np.quantile(numbers, [0.005, 0.995])).std()) or float(numbers.std()) or 1.0
    return Scale(bool(is_log), bool((labels == labels.round()).all()), float(np.median(numbers)), spread)


def _targets(scale: Scale, labels: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.nan_to_num(scale.targets(labels), nan=-math.inf).clip(-12, 12).astype(np.float32)
