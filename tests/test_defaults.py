"""Every entrance gives the same guarantee and the same policy, unless it is told otherwise."""

import json

import lightning
import numpy as np
import pandas
import pytest

import routecert
from examples.own_completion import Idle
from routecert.acquire import PolicyOptions
from routecert.callbacks import CertificationCallback
from routecert.certify import Certificate, CertificationOptions, certify_table
from routecert.datamodules import OwnData
from tests.runs import routecert as command
from tests.runs import succeed

SOURCES = [{"name": "first", "mandatory": True}, {"name": "second", "cost": 4}]
FRAME = pandas.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["first", "second"])
FRAME["y"] = (FRAME["first"] + FRAME.second > 0).astype(int)
ROUTED = {"pattern": ["first"] * 30, "confidence": [0.9] * 30, "correct": [1] * 30}


class Formula:
    def predict(self, sources):
        positive = 1 / (1 + np.exp(-3 * sum(sources.values())))
        return np.hstack([1 - positive, positive])


def own_data(folder):
    FRAME.to_csv(folder / "cases.csv", index=False)
    return OwnData(str(folder / "cases.csv"), label="y", sources=SOURCES)


def by_command_line(folder):
    own_data(folder)
    data = (
        f"--data.data_dir={folder / 'cases.csv'}",
        "--data.label=y",
        f"--data.sources={json.dumps(SOURCES)}",
    )
    succeed("fit", folder / "run", "--data=OwnData", *data)


def by_fit(folder):
    routecert.fit(FRAME, "y", SOURCES, run_dir=folder / "run")


def by_pipeline(folder):
    routecert.Pipeline(own_data(folder), run_dir=folder / "run").fit()


def by_callback(folder):
    callback = CertificationCallback(folder / "run", own_data(folder), reference=Formula())
    lightning.Trainer(accelerator="cpu", callbacks=[callback], logger=False).test(Idle(), [0])


def by_table_command(folder):
    pandas.DataFrame(ROUTED).to_csv(folder / "routed.csv", index=False)
    assert command("certify-table", folder / "routed.csv", "--out", folder / "run") == 0


def by_table_function(folder):
    certify_table(**ROUTED, out=folder / "run")


@pytest.mark.parametrize(
    "entrance", [by_command_line, by_fit, by_pipeline, by_callback, by_table_command, by_table_function]
)
def test_true_labels_are_certified_at_every_pattern_at_once_for_a_plan(entrance, tmp_path):
    entrance(tmp_path)
    certificate = Certificate.load(tmp_path / "run/certificate.json")
    assert (certificate.guarantee["target"], certificate.guarantee["scope"]) == ("label", "simultaneous")
    assert certificate.options == CertificationOptions()
    assert not (tmp_path / "run/checkpoints").exists()  # a plan for a table reads neither network
    if certificate.policy:
        assert certificate.policy.settings["rule"]["name"] == PolicyOptions.name == "planner"
        assert "guard" in certificate.policy.settings


def test_bare_fit_trains_both_models_looks_ahead_and_certifies_through_the_callback(tmp_path, monkeypatch):
    issued, on_test_end = [], CertificationCallback.on_test_end

    def watched(callback, *args):
        on_test_end(callback, *args)
        issued.append(callback.certificate)

    monkeypatch.setattr(CertificationCallback, "on_test_end", watched)
    sizes = dict.fromkeys(("reference", "completion", "tuning", "calibration", "evaluation"), 100)
    succeed("fit", tmp_path, f"--data.sizes={json.dumps(sizes)}", "--trainer.max_epochs=1")
    assert {path.parent.name for path in tmp_path.glob("checkpoints/*/model.ckpt")} == {
        "reference",
        "completion",
    }
    assert issued == [Certificate.load(tmp_path / "certificate.json")]
    assert (issued[0].policy.name, issued[0].options) == ("look_ahead", CertificationOptions())
