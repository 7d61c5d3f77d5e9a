"""Fitting the shared network and the specialists, and predicting each case with models that never saw it."""

import copy
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from routecert.arrays import Arrays, Floats, Ints, group_of, log_softmax, nested, to_masks
from routecert.planner.cases import Predicted
from routecert.planner.plan import OFF_MENU
from routecert.predictors.base import Embedder
from routecert.predictors.estimator import fit_estimator
from routecert.predictors.specialists.blending import blend_shares
from routecert.predictors.specialists.boosting import fit_boosting
from routecert.predictors.specialists.folds import Folds, spaced
from routecert.predictors.specialists.forest import forest_probabilities
from routecert.predictors.specialists.linear import fit_linear
from routecert.predictors.specialists.members import (
    MEMBERS,
    REFERENCE,
    blended,
    member_logits,
    network_logits,
)
from routecert.predictors.specialists.network import new_networks, steps_for, train_networks
from routecert.predictors.specialists.training import Memory, TrainedModels, TrainingCases
from routecert.store.files import hash_json
from routecert.threads import one_thread_each

_BLEND_JUDGES = 4000
_FOREST_SHARE = 0.75  # the network's part smooths the few trees' coarse probabilities
_WIDE, _NARROW = 128, 64  # the network's layers, for many cases or classes and for few


class SpecialistModels(TrainedModels):
    """For classes. Each model is fitted on first need, from a seed of its own."""

    def __init__(self, training: TrainingCases, embedder: Embedder | None, seed: int, memory: Memory) -> None:
        super().__init__(training, seed, memory)
        self.embedder, self._threads = embedder, torch.get_num_threads()
        self._estimator: Mapping[str, Any] | None = None
        # By pattern: the stored specialist, and its probabilities for the planning cases.
        self._specialists: dict[int, tuple[Arrays, Floats] | None] = {}
        self._members, self._screens_with_forests = list(MEMBERS), False
        with one_thread_each():
            self.shared = self._once("shared", self._fit_shared)

    def with_estimator(self, spec: Mapping[str, Any]) -> Self:
        """A user's estimator as the specialists. It would take too long to screen with."""
        other = copy.copy(self)
        other._estimator, other._specialists = spec, {}
        return other

    def with_slower_screening(self) -> Self:
        """One network underfits where features matter mostly together, and then misranks the patterns."""
        other = copy.copy(self)
        other._screens_with_forests = True
        return other

    def to_arrays(self, patterns: Sequence[int]) -> Arrays:
        self.prepare(patterns)
        fitted = {f"specialist.{p}": own[0] for p in patterns if (own := self._specialists[p])}
        return nested(design=vars(self.training.design), shared=self.shared, **fitted)

    def screen(self, rows: Ints, observed: Ints) -> Predicted:
        probabilities, pattern = self._screen_by_network(rows, observed), int(np.bitwise_or.reduce(observed))
        read = np.flatnonzero(to_masks(pattern, len(self.task.sources))[self._source])
        if self._screens_with_forests and len(read):
            whole = observed == pattern
            training, cases = (
                own.with_columns(own.columns[:, read])
                for own in (self._folds, self._judged.take(rows[whole]))
            )
            probabilities[whole] += _FOREST_SHARE * (
                forest_probabilities(training, cases) - probabilities[whole]
            )
        return Predicted(probabilities, self.cases.target[rows])

    def _screen_by_network(self, rows: Ints, observed: Ints) -> Floats:
        masks, judged = to_masks(observed, len(self.task.sources)), self._judged
        # Most patterns hold few of the columns, and the others would only add zeros.
        read = np.flatnonzero(np.take(masks.any(axis=0), self._source))
        inputs = np.hstack([judged.columns[np.ix_(rows, read)] * masks[:, self._source[read]], masks])
        first = self.shared["weight0"][:, np.append(read, np.arange(-masks.shape[1], 0))]
        # One fold's network screens the tuning cases too, at a quarter of the work.
        folds = Folds(
            inputs, judged.target[rows], judged.fold[rows].clip(0), judged.judged[rows], 0, judged.n_classes
        )
        return np.exp(folds.predict(partial(network_logits, self.shared | {"weight0": first})))

    def predict(self, rows: Ints, pattern: int) -> Predicted:
        if pattern != OFF_MENU:
            self.prepare([pattern])
        if specialist := self._specialists.get(pattern):
            return Predicted(specialist[1][rows], self.cases.target[rows])
        observed = self.cases.standing_at(rows, pattern)
        inputs = np.hstack([self.columns(rows, observed), to_masks(observed, len(self.task.sources))])
        logs = self._judged.take(rows).with_columns(inputs).predict(partial(network_logits, self.shared))
        return Predicted(np.exp(logs), self.cases.target[rows])

    def prepare(self, patterns: Sequence[int]) -> None:
        new = [pattern for pattern in dict.fromkeys(patterns) if pattern not in self._specialists]
        is_first = not any(self._specialists.values())
        self._specialists |= dict.fromkeys(new)
        usable = {pattern: own for pattern in new if (own := self._cases_at(pattern))}
        names = {pattern: f"{pattern} {hash_json(self._estimator)[:16]}" for pattern in usable}
        unfitted = {pattern: own for pattern, own in usable.items() if names[pattern] not in self.memory}
        for pattern, (stored, judged) in self._fit_specialists(unfitted).items():
            self.memory[names[pattern]] = nested(stored=stored) | {"judged": judged}
        for pattern, name in names.items():
            self._specialists[pattern] = group_of(self.memory[name], "stored"), self.memory[name]["judged"]
        if is_first and usable:  # a member that adds nothing to the best subset is not fitted again
            used = {name for own in self._specialists.values() if own for name in own[0]}
            self._members = [name for name in MEMBERS if f"share.{name}" in used or name == "network"]

    def _fit_specialists(self, usable: Mapping[int, tuple[Ints, Ints]]) -> dict[int, tuple[Arrays, Floats]]:
        if self._estimator is not None or not usable:
            return {pattern: self._fit_estimator(pattern, *own) for pattern, own in usable.items()}
        # Threads take whole models. Shared between them, one model's small steps would mostly wait.
        with ThreadPoolExecutor(self._threads) as pool:
            run = pool.map if self._threads > 1 else map
            jobs = [(name, pattern, *own) for name in self._members for pattern, own in usable.items()]
            fitted = dict(
                zip((job[:2] for job in jobs), run(lambda job: self._fit_member(*job), jobs), strict=True)
            )
        return {
            pattern: self._blend(
                pattern, *own, {n: member for n in self._members if (member := fitted[n, pattern])}
            )
            for pattern, own in usable.items()
        }

    def _fit_shared(self) -> Arrays:
        """One network for all patterns, which learns from cases under random masks."""
        folds, random, count = self._folds, self.random(-1), len(self.task.sources)
        width = _WIDE if folds.n_learners * folds.n_classes >= 8000 else _NARROW
        start = new_networks(
            [folds.columns.shape[1] + count, width, width, folds.n_classes], folds.n_folds, random
        )
        steps = steps_for(folds.n_learners, epochs=30 + 3 * count, least=300, most=1500)
        return train_networks(start, folds, steps, 5e-3, random, self._masked_inputs(random))

    def _fit_member(self, name: str, pattern: int, read: Ints, rows: Ints) -> tuple[Arrays, Floats] | None:
        """The stored member, and its log-probabilities for the planning cases."""
        folds = self._folds.with_columns(self._folds.columns[:, read]).take(rows)
        random = self.random(pattern)
        if name == "network":  # the shared one, with the mask folded into its bias, and trained on
            first, mask = self.shared["weight0"], to_masks(pattern, len(self.task.sources))
            of_mask = first[:, -len(mask) :][:, mask].sum(axis=1, keepdims=True)
            start = self.shared | {"weight0": first[:, read], "bias0": self.shared["bias0"] + of_mask}
            steps = steps_for(folds.n_learners, epochs=20, least=150, most=700)
            member = train_networks(start, folds, steps, 3e-3, random)
        elif name == "linear":
            member = fit_linear(folds)
        else:
            member = fit_boosting(folds, int(random.integers(2**31))) or {}
        judged = self._judged.with_columns(self._judged.columns[:, read])
        return (member, judged.predict(member_logits(name, member))) if member else None

    def _blend(
        self, pattern: int, read: Ints, rows: Ints, members: Mapping[str, tuple[Arrays, Floats]]
    ) -> tuple[Arrays, Floats]:
        predicted, is_judged = {name: own for name, (_, own) in members.items()}, self._folds.judged
        if self.embedder is not None and self.training.embeddings is not None:
            known = self.training.embeddings[is_judged] * to_masks(pattern, len(self.task.sources))[:, None]
            if np.isfinite(logits := self.embedder.fuse(known.reshape(len(known), -1))).all():
                predicted = {REFERENCE: log_softmax(logits)} | predicted
        judges = spaced(np.flatnonzero(np.isin(np.flatnonzero(is_judged), rows)), _BLEND_JUDGES)
        shares = blend_shares(
            {name: own[judges] for name, own in predicted.items()}, self._judged.target[judges]
        )
        stored = nested(
            share={name: np.array(share, dtype=np.float32) for name, share in shares.items()},
            **{name: members[name][0] for name in shares if name in members},
        )
        return {"columns": read} | stored, blended(shares, predicted.__getitem__)

    def _fit_estimator(self, pattern: int, read: Ints, rows: Ints) -> tuple[Arrays, Floats]:
        assert self._estimator is not None
        design = self.training.design
        everyone = self._folds.with_columns(design.unscaled(self.training.features)[:, read])
        names, seed = design.names(self.task), int(self.random(pattern).integers(2**31))
        stored, predicted = fit_estimator(
            self._estimator,
            [names[column] for column in read],
            everyone.take(rows),
            everyone.take(np.flatnonzero(everyone.judged)),
            seed,
        )
        return {"columns": read} | stored, predicted
