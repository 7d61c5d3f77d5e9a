import lightgbm
import numpy as np
import pytest
import torch

from routecert.networks.specialists.blend import blend_weights
from routecert.networks.specialists.boosting import boosting_logits, fit_boosting, tree_tensors
from routecert.networks.specialists.folds import HELD_OUT, Folds
from routecert.networks.specialists.linear import fit_linear
from routecert.networks.specialists.network import network_logits, new_networks, train_networks


@pytest.mark.parametrize("n_classes", [2, 4])
def test_trees_as_tensors_give_lightgbms_own_scores(n_classes):
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 5)).round(1).astype(np.float32)
    y = (np.abs(2 * x[:, 0] + x[:, 1] * x[:, 2]).astype(int)) % n_classes
    per_round = n_classes if n_classes > 2 else 1
    settings = {"objective": "multiclass" if n_classes > 2 else "binary", "num_class": per_round}
    booster = lightgbm.train(settings | {"max_depth": 7, "verbosity": -1}, lightgbm.Dataset(x, y), 20)
    trees = tree_tensors([booster.model_to_string()], per_round)
    found = boosting_logits(trees, torch.from_numpy(x), slice(None))[0, :, -per_round:]
    np.testing.assert_allclose(found, booster.predict(x, raw_score=True).reshape(600, -1), atol=1e-5)


def network(folds):
    random = torch.Generator().manual_seed(0)
    return train_networks(new_networks([4, 32, 2], 4, random), folds, 100, 1e-2, random)


@pytest.mark.parametrize(
    ("fit", "logits"),
    [
        (network, network_logits),
        (fit_linear, network_logits),
        (lambda f: fit_boosting(f, 0), boosting_logits),
    ],
    ids=["network", "linear", "boosting"],
)
def test_a_folds_model_learns_nothing_from_that_fold(fit, logits):
    columns = torch.randn(1000, 4, generator=torch.Generator().manual_seed(0))
    fold = torch.arange(1000) % 5 + HELD_OUT
    columns[:, 3] = 3.0 * (fold == 0)
    # Only fold 0 could teach that the last column means class 1.
    target = ((columns[:, 0] > 0) | (fold == 0)).long()
    folds = Folds(columns, target, fold, fold != 0, 4, 2)
    weights = fit(folds)
    right = (
        folds.predict(lambda rows, models: logits(weights, rows, models)).argmax(dim=1) == target
    ).float()
    assert right[fold == HELD_OUT].mean() > 0.9
    assert right[fold == 0].mean() < 0.8
    assert logits(weights, columns[fold == 0], slice(1, 2))[0].argmax(dim=1).float().mean() > 0.9


def test_blend_drops_a_useless_member_and_tempers_an_overconfident_one():
    random = torch.Generator().manual_seed(0)
    truth, noise = torch.randn(2, 4000, 3, generator=random)
    target = torch.multinomial(truth.softmax(dim=1), 1, generator=random)[:, 0]
    weights = blend_weights(
        {"noise": noise.log_softmax(dim=1), "loud": (2 * truth).log_softmax(dim=1)}, target
    )
    assert weights == {"loud": pytest.approx(0.5, abs=0.06)}
