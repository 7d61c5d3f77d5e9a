"""Stored routes are reused only for a model that is known to be the same."""

import lightning
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from examples.own_completion import Idle
from examples.own_models import readings
from routecert.acquire import PolicyOptions
from routecert.acquire.router import Router
from routecert.callbacks import CertificationCallback
from routecert.certify import CertificationOptions
from tests.pipeline.conftest import small_data

DATA = small_data()
IN_USE = {}


def estimator(shuffled):
    batches = list(DATA.loader("reference"))
    x, y = (
        torch.cat(list(map(readings, batches))).flatten(1),
        torch.cat([b["label"] for b in batches]).numpy(),
    )
    return LogisticRegression().fit(x.numpy(), np.random.default_rng(0).permutation(y) if shuffled else y)


class Plain:
    def __init__(self, fitted):
        super().__init__()
        self.fitted = fitted

    def encode(self, name, sources):
        return sources[name]

    def fuse(self, embeddings):
        return torch.as_tensor(self.fitted.decision_function(embeddings.flatten(1).numpy())).float()


class NoWeights(Plain, nn.Module):
    pass


class SomeWeights(NoWeights):
    def __init__(self, fitted):
        super().__init__(fitted)
        self.register_buffer("unused", torch.zeros(1))


class ReadsAGlobal(SomeWeights):
    def __init__(self, fitted):
        super().__init__(None)
        IN_USE["model"] = Plain(fitted)

    def fuse(self, embeddings):
        return IN_USE["model"].fuse(embeddings)


class Linear(NoWeights):
    def __init__(self, fitted):
        super().__init__(None)
        self.layer = nn.Linear(40, 4)
        self.layer.load_state_dict(
            {"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)}
        )

    def fuse(self, embeddings):
        return self.layer(embeddings.flatten(1))


def answered(run_dir, model):
    callback = CertificationCallback(
        run_dir,
        DATA,
        None,
        reference=model,
        policy=PolicyOptions("buy_everything", confidence="direct"),
        certification=CertificationOptions(target="label"),
        data_key="the same",
    )
    lightning.Trainer(accelerator="cpu", callbacks=[callback], logger=False).test(Idle(), [0])
    return callback.certificate.evaluation["answered_fraction"]


@pytest.mark.parametrize("wrap", [Plain, NoWeights, SomeWeights, ReadsAGlobal, Linear])
def test_model_of_shuffled_labels_inherits_no_certificate(tmp_path, wrap):
    assert answered(tmp_path, wrap(estimator(shuffled=False))) > 0.5
    assert answered(tmp_path, wrap(estimator(shuffled=True))) == 0


@pytest.mark.parametrize(("wrap", "n_routings"), [(Linear, 1), (SomeWeights, 2), (NoWeights, 2), (Plain, 2)])
def test_only_a_model_of_weights_and_plain_values_is_spared_routing(tmp_path, monkeypatch, wrap, n_routings):
    route, calls = Router.route, []
    monkeypatch.setattr(Router, "route", lambda *args: calls.append(args) or route(*args))
    for _ in range(2):
        answered(tmp_path, wrap(estimator(shuffled=False)))
    assert len(calls) == n_routings
