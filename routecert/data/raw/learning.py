"""Fitting a source's learnt values. A training case gets the scores of models that never saw it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from routecert.arrays import Arrays, Floats, Ints, medians, nested
from routecert.data.raw.learnt import inputs_of, probe_of, scores
from routecert.data.raw.terms import Terms
from routecert.data.raw.transformer import Transformer
from routecert.data.raw.values import Cells
from routecert.task import Source

_PENALTIES = (0.3, 1.5, 8.0, 40.0)  # for rows of length 1
_MOST_PASSED_ON = 256


@dataclass(frozen=True)
class Lessons:
    """The training cases that have a source and a label.

    Attributes:
        values, cells, embeddings: The source as it was read, and as a pretrained model embeds it.
        targets: (n, any) what the scores estimate.
        label: (n,) the class or the number, for a user's transformer.
    """

    values: Floats
    cells: Cells | None
    embeddings: Floats | None
    targets: Floats
    label: NDArray[Any]
    unit: NDArray[Any]
    fold: Ints


def learn(
    source: Source, cases: Lessons, spec: Mapping[str, Any] | None
) -> tuple[Arrays, dict[str, Floats], bool]:
    """The arrays of a `LearntSource`, each view's scores out of fold, and whether it keeps training rows."""
    stored, views, keeps_rows = Arrays(), dict[str, Callable[[Ints], Any]](), False
    everyone = np.arange(len(cases.fold))
    if cases.embeddings is not None:
        views["pretrained"] = lambda _: cases.embeddings
    if spec is not None:
        inputs = inputs_of(source, cases.values, cases.cells)

        def fitted(rows: Ints) -> Transformer:
            own = [inputs[row] for row in rows] if isinstance(inputs, list) else inputs.iloc[rows]
            return Transformer.fitted(spec, own, cases.label[rows], cases.unit[rows])

        whole = fitted(everyone)
        transformed, keeps_rows = whole(inputs), whole.keeps_rows(spec, inputs, cases.unit)
        views["transform"] = lambda rows: transformed if rows is everyone else fitted(rows)(inputs)
        stored |= nested(transformer=whole.to_arrays())
        if isinstance(transformed, np.ndarray) and transformed.shape[1] <= _MOST_PASSED_ON:
            # One that learns from the labels would flatter its own training cases.
            shuffled = np.random.default_rng(0).permutation(cases.label)
            if np.array_equal(Transformer.fitted(spec, inputs, shuffled, cases.unit)(inputs), transformed):
                stored["passes_on"] = np.ones(1)
    elif cases.cells and source.format.raw and source.format.raw.kind == "text":
        terms = Terms.fitted(cases.cells.items, cases.unit)
        weights = terms(cases.cells.items)[0]
        views["terms"], stored = lambda _: weights, stored | nested(terms=terms.stored)
    unseen = {}
    for name, view in views.items():
        head, unseen[name] = _fit_head(view, cases, everyone)
        stored |= nested(**{f"head.{name}": head})
        if name == "transform":
            stored["typical"] = medians(cases.values)[None]
            stored["probed"] = probe_of(source, whole, head, stored["typical"])
    return stored, unseen, keeps_rows


def _fit_head(view: Callable[[Ints], Any], cases: Lessons, everyone: Ints) -> tuple[Arrays, Floats]:
    """`view` gives every case's features, from anything that it learns on some rows."""
    unseen, penalties = np.zeros_like(cases.targets), list(_PENALTIES)
    for fold in np.unique(cases.fold):
        learners, held = np.flatnonzero(cases.fold != fold), np.flatnonzero(cases.fold == fold)
        features, losses = view(learners), {}
        for penalty in penalties:  # the first fold chooses
            found = scores(features[held], _ridge(features[learners], cases.targets[learners], penalty))
            losses[float(np.square(found - cases.targets[held]).mean())] = penalty, found
        penalty, unseen[held] = losses[min(losses)]
        penalties = [penalty]
    return _ridge(view(everyone), cases.targets, penalty), unseen


def _ridge(features: Any, targets: Floats, penalty: float) -> Arrays:
    head: Arrays = {}
    if isinstance(features, np.ndarray):
        spread = features.std(axis=0)
        head = {"mean": features.mean(axis=0), "spread": np.where(spread > 1e-9, spread, 1)}
        scale = 1 / head["spread"] / np.sqrt(features.shape[1])
        scaled = (features * scale).astype(np.float64)
    else:
        scale = np.array([1 / max(np.sqrt(features.power(2).sum() / features.shape[0]), 1e-9)])
        scaled = features * scale[0]
    model = Ridge(penalty, tol=1e-3).fit(scaled, targets)
    weights = model.coef_.reshape(targets.shape[1], -1) * scale
    return head | {"weights": weights.T.astype(np.float32), "bias": np.atleast_1d(model.intercept_)}
