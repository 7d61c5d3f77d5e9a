"""`--config auto` through the command line."""

import json

import pytest
import torch

from routecert.store.weights import hash_weights
from tests.runs import certificate_of, succeed

TINY = [f"--data.sizes={json.dumps({'reference': 300, 'completion': 100, 'tuning': 60, 'calibration': 200})}"]
SHORT = [*TINY, "--policy.name=buy_everything", "--policy.confidence=direct", "--trainer.max_epochs=5"]


def steps_of(run):
    return torch.load(run / "checkpoints/reference/last.ckpt", weights_only=True)["global_step"]


def test_few_optimiser_steps_are_reported_or_made_up(tmp_path, capsys):
    assert steps_of(succeed("fit", tmp_path / "short", *SHORT)) == 10
    assert "only 10 optimiser steps" in capsys.readouterr().out
    assert steps_of(succeed("fit", tmp_path / "long", *SHORT, "--reference.min_steps=45")) == 50
    assert "only" not in capsys.readouterr().out


@pytest.mark.slow
def test_auto_plans_on_a_finished_run_without_training_it_again(run, capsys):
    def trained():
        return hash_weights(torch.load(run / "checkpoints/reference/model.ckpt")["state_dict"])

    before, look_ahead = trained(), certificate_of(run)["evaluation"]
    succeed("certify", run, "--config=auto", f"--policy.max_mean_cost={look_ahead['mean_cost']}")
    planned, text = certificate_of(run)["evaluation"], capsys.readouterr().out
    assert planned["answered_fraction"] >= look_ahead["answered_fraction"] - 0.03  # of 301 cases
    assert planned["mean_cost"] <= 1.05 * look_ahead["mean_cost"]
    assert trained() == before
    assert "Training" not in text
    assert "this plan" in text
