from functools import partial

import lightgbm
import numpy as np
import pytest
import torch

from routecert.arrays import log_softmax
from routecert.predictors.specialists.blending import blend_shares
from routecert.predictors.specialists.boosting import fit_boosting, tree_arrays
from routecert.predictors.specialists.design import Design
from routecert.predictors.specialists.folds import ALL_FOLDS, HELD_OUT, Folds
from routecert.predictors.specialists.linear import fit_linear
from routecert.predictors.specialists.members import member_logits
from routecert.predictors.specialists.network import (
    Learner,
    cross_entropy_slope,
    new_networks,
    train_networks,
)
from routecert.predictors.specialists.trees import Trees
from routecert.task import Source, SourceFormat, Task


@pytest.mark.parametrize(("n_classes", "n_leaves"), [(2, 31), (4, 8)])
def test_stored_trees_give_lightgbms_own_scores(n_classes, n_leaves):
    x = np.random.default_rng(0).normal(size=(600, 5)).round(1).astype(np.float32)
    y = (np.abs(2 * x[:, 0] + x[:, 1] * x[:, 2]).astype(int)) % n_classes
    per_round = n_classes if n_classes > 2 else 1
    settings = {"objective": "multiclass" if n_classes > 2 else "binary", "num_class": per_round}
    settings |= {"max_depth": 7, "num_leaves": n_leaves, "min_data_in_leaf": 3, "verbosity": -1}
    boosters = [lightgbm.train(settings, lightgbm.Dataset(x[k::2], y[k::2]), 20 - 5 * k) for k in (0, 1)]
    trees = Trees(tree_arrays([booster.model_to_string() for booster in boosters], per_round))
    for k, booster in enumerate(boosters):
        wanted = booster.predict(x, raw_score=True).reshape(600, -1)
        for found in (trees.logits(x, ALL_FOLDS)[k], trees.logits(x, slice(k, k + 1))[0]):
            np.testing.assert_allclose(found[:, -per_round:], wanted, atol=1e-5)


def test_learner_takes_the_steps_of_autograd_and_adamw():
    random = np.random.default_rng(0)
    start = new_networks([4, 8, 8, 3], 2, random)
    learner, weights = Learner(start), {k: torch.tensor(v, requires_grad=True) for k, v in start.items()}
    optimizer = torch.optim.AdamW(weights.values(), 0.01, weight_decay=0.05)
    for _ in range(5):
        x, y = random.normal(size=(2, 16, 4)).astype(np.float32), random.integers(3, size=(2, 16))
        dropout = (random.random((2, 16, 8)) < 0.8).astype(np.float32) / 0.8
        learner.backpropagate(x, partial(cross_entropy_slope, y), dropout)
        learner.step(0.01)
        hidden = torch.from_numpy(x)
        for layer in range(3):
            hidden = hidden.relu() * torch.from_numpy(dropout[layer - 1]) if layer else hidden
            hidden = hidden @ weights[f"weight{layer}"] + weights[f"bias{layer}"]
        optimizer.zero_grad()
        (
            2 * torch.nn.functional.cross_entropy(hidden.flatten(0, 1), torch.from_numpy(y).flatten())
        ).backward()
        optimizer.step()
    for name, wanted in weights.items():
        np.testing.assert_allclose(learner.weights[name], wanted.detach(), atol=2e-4)


def network(folds):
    random = np.random.default_rng(0)
    return train_networks(new_networks([4, 32, 2], 4, random), folds, 100, 1e-2, random)


FITS = {"network": network, "linear": fit_linear, "boosting": lambda folds: fit_boosting(folds, 0)}


@pytest.mark.parametrize("name", FITS)
def test_a_folds_model_learns_nothing_from_that_fold(name):
    columns = np.random.default_rng(0).normal(size=(1000, 4)).astype(np.float32)
    fold = np.arange(1000) % 5 + HELD_OUT
    columns[:, 3] = 3.0 * (fold == 0)
    # Only fold 0 could teach that the last column means class 1.
    target = ((columns[:, 0] > 0) | (fold == 0)).astype(np.int64)
    folds = Folds(columns, target, fold, fold != 0, 4, 2)
    logits = member_logits(name, FITS[name](folds))
    right = folds.predict(logits).argmax(axis=1) == target
    assert right[fold == HELD_OUT].mean() > 0.9
    assert right[fold == 0].mean() < 0.8
    assert logits(columns[fold == 0], slice(1, 2))[0].argmax(axis=1).mean() > 0.9


def test_blend_drops_a_useless_member_and_tempers_an_overconfident_one():
    random = np.random.default_rng(0)
    truth, noise = random.normal(size=(2, 4000, 3))
    target = (truth + random.gumbel(size=truth.shape)).argmax(axis=1)
    shares = blend_shares({"noise": log_softmax(noise), "loud": log_softmax(2 * truth)}, target)
    assert shares == {"loud": pytest.approx(0.5, abs=0.06)}


def test_a_gap_takes_the_median_and_a_flag_and_nan_elsewhere_stays():
    panel = SourceFormat(shape=(2,), channels=("hb", "ward"), categories={"ward": ("a", "b")}, gaps=(0, 1))
    task = Task((Source("panel", format=panel), Source("whole")), ("ill", "well"))
    features = np.array([[1, 0, 5], [np.nan, 1, 6], [3, np.nan, np.nan], [9, 1, 7]], dtype=np.float32)
    design = Design.fitted(task, np.array([[0, 0], [2, 1]]), [], features, np.ones((4, 2), bool))
    assert design.names(task) == ["hb", "whole_0", "ward=b", "ward=a", "hb_blank", "ward_blank"]
    np.testing.assert_array_equal(
        design.unscaled(features)[1:3], [[3, 6, 1, 0, 1, 0], [3, np.nan, 0, 0, 0, 1]]
    )
