"""`routecert.fit`, with frames as people have them, their own estimators, and images."""

import json
import shutil
import subprocess
from functools import partial
from importlib import metadata

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

import routecert
from examples.own_encoder import Gated
from routecert import Pipeline, Run
from routecert.acquire import PolicyOptions
from routecert.certify import CertificationOptions
from routecert.datamodules import OwnData
from routecert.deploy import Bundle
from routecert.errors import InputError
from routecert.estimators.spec import build, spec_of
from routecert.models import ReferenceModule, load_reference
from routecert.networks import Backbone
from routecert.parts import imports_refused
from routecert.predictors.estimator import Estimator
from routecert.predictors.specialists.folds import Folds
from tests.deploy.tables import SOURCES, assert_as_certified, clinic, ordered_until_done, read_routes
from tests.runs import PROGRAM, succeed
from tests.runs import routecert as command

COLUMNS = {"desk": ["age", "ward", "quick"], "lab": ["lab_sugar", "lab_salt"]}
FRAME = clinic(1200)


@pytest.fixture(autouse=True)
def _short_training(monkeypatch):
    """`fit` takes no options of the trainer."""
    monkeypatch.setattr("routecert.pipeline.settings._DEFAULT_MIN_STEPS", 100)


def untidy(frame):
    """The same cases, in other types."""
    kinds = {"age": "Int64", "ward": "category", "quick": "Float64", "patient": "string"}
    frame = frame.astype(kinds).assign(seen=pd.Timestamp("2020-01-01"), notes=[[1]] * len(frame))
    frame[7] = True
    return frame.set_index(pd.Index(["twice", "twice", *range(2, len(frame))]))


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    model = make_pipeline(StandardScaler(), LogisticRegression(C=3))
    frame, folder = untidy(FRAME), tmp_path_factory.mktemp("frame") / "run"
    run = routecert.fit(
        frame, "y", SOURCES, max_mean_cost=3.5, model=model, confidence="direct", run_dir=folder
    )
    pd.testing.assert_frame_equal(frame, untidy(FRAME))
    assert not hasattr(model[-1], "coef_")
    return run


def test_frame_and_file_give_the_same_certificate(planned, tmp_path):
    FRAME.sample(frac=1, random_state=0).to_csv(tmp_path / "cases.csv", index=False)
    steps = [
        ["standardscaler", {"class_path": "sklearn.preprocessing.StandardScaler"}],
        ["last", {"class_path": "sklearn.linear_model.LogisticRegression", "init_args": {"C": 3}}],
    ]
    data = {
        "data_dir": str(tmp_path / "cases.csv"),
        "sources": SOURCES,
        "label": "y",
        "categorical": ["ward"],
    }
    config = {
        "data": {"class_path": "OwnData", "init_args": data},
        "model": {"class_path": "sklearn.pipeline.Pipeline", "init_args": {"steps": steps}},
    }
    (tmp_path / "my.yaml").write_text(yaml.safe_dump(config))
    flags = "--config", tmp_path / "my.yaml", "--policy.max_mean_cost=3.5"
    from_file, from_frame = Run(succeed("fit", tmp_path / "run", *flags)).certificate, planned.certificate
    for part in ("patterns", "statement", "evaluation", "calibration", "options", "task"):
        assert getattr(from_file, part) == getattr(from_frame, part)
    assert from_frame.evaluation["answered_fraction"] > 0.9
    assert len(from_frame.policy.settings["rule"]["menu"]) == 2


def test_ordering_ends_in_the_certified_answers_here_and_in_a_fresh_process(planned, tmp_path):
    routes = ordered_until_done(lambda known: planned.predict(known, pending=True), FRAME, COLUMNS)
    assert_as_certified(planned.folder.root, routes)
    assert planned.predict(untidy(FRAME)).index.equals(untidy(FRAME).index)
    planned.export(tmp_path / "bundle")
    FRAME.to_csv(tmp_path / "new.csv", index=False)
    no_pickle = "import sys; sys.addaudithook(lambda e, _: e == 'pickle.find_class' and sys.exit(9))"
    script = f"{no_pickle}; from routecert.cli import run; run()"
    subprocess.run(
        [
            PROGRAM[0],
            "-c",
            script,
            "predict",
            *(tmp_path / n for n in ("bundle", "new.csv")),
            "--out",
            tmp_path / "routes.csv",
        ],
        check=True,
    )
    assert_as_certified(planned.folder.root, read_routes(tmp_path / "routes.csv"))


def test_moved_run_certifies_compares_and_reports_quietly(planned, tmp_path, capfd):
    run = Run(shutil.copytree(planned.folder.root, tmp_path / "moved"))
    before = run.predict(FRAME).cost.mean()
    assert run.certify(alpha=0.2, max_mean_cost=1).certificate.provenance["n_tries"] == 2
    assert run.predict(FRAME).cost.mean() == 1 < before
    assert run.compare(["buy_nothing", "buy_everything"]).mean_cost.tolist() == [1, 6]
    assert "desk" in run.report().read_text()
    assert run.verify() == []
    assert capfd.readouterr() == ("", "")
    assert all(part in planned._repr_html_() for part in ("<table", "<svg", "this plan", "true label"))


def test_bundle_names_the_library_that_it_lacks(planned, tmp_path, monkeypatch):
    planned.export(tmp_path / "bundle")
    recorded = json.loads((tmp_path / "bundle/certificate.json").read_text())["policy"]["settings"]["rule"]
    assert recorded["libraries"]["scikit-learn"] == metadata.version("scikit-learn")

    def version(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", version)
    with pytest.raises(InputError, match="need scikit-learn, which is not installed"):
        Bundle.load(tmp_path / "bundle")


def halved(values):
    return values / 2


def stored(model):
    columns = np.random.default_rng(0).normal(size=(200, 2)).astype("f4")
    cases = Folds(columns, 2 * (columns[:, 0] > 0), np.zeros(200, int), np.ones(200, bool), 1, 3)
    fitted = Estimator.fitted(json.loads(json.dumps(spec_of(model), allow_nan=False)), ["a", "b"], cases, 0)
    return fitted.to_arrays(columns, 0)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=5, verbose=-1),
        RandomForestClassifier(5, class_weight={0: 1, 1: 2}),
        make_pipeline(
            SimpleImputer(), MinMaxScaler((1, 2)), FunctionTransformer(np.log1p), LogisticRegression()
        ),
    ],
    ids=["lightgbm", "forest", "pipeline"],
)
def test_estimator_is_described_stored_and_loaded_with_no_code_of_the_users(model):
    assert repr(build(spec_of(model))) == repr(model)
    arrays = stored(model)
    with imports_refused("No."):
        loaded = Estimator.from_arrays(arrays)
    assert loaded.probabilities(np.array([[-1.0, 0], [1, 0]])).argmax(axis=1).tolist() == [0, 2]


def test_stored_estimator_is_refused_if_it_needs_code_or_predicts_differently():
    weights = stored(make_pipeline(FunctionTransformer(halved), LogisticRegression()))
    with imports_refused("No."), pytest.raises(InputError, match="halved"):
        Estimator.from_arrays(weights)
    with pytest.raises(InputError, match="predicts differently here"):
        Estimator.from_arrays(weights | {"probed": weights["probed"] * 0.99})


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"model": LinearSVC()}, "LinearSVC has no predict_proba"),
        ({}, {"model": make_pipeline(FunctionTransformer(lambda x: x), LogisticRegression())}, "lambda"),
        ({}, {"max_mean_cots": 3}, "Did you mean max_mean_cost"),
        ({}, {"unit": "ward_id"}, "ward_id"),
        ({"age": pd.Timestamp("1980-01-01")}, {}, "'age' holds dates"),
        ({"quick": [[1, 2]] * len(FRAME)}, {}, "'quick' holds lists"),
        ({"quick": [1.5, "high"] * (len(FRAME) // 2)}, {}, "The frame row 2: quick is 'high'"),
    ],
)
def test_bad_frame_or_model_is_refused_before_anything_is_written(tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        routecert.fit(FRAME.assign(**change), "y", SOURCES, run_dir=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_numbered_and_boolean_columns_serve_and_another_frame_needs_another_folder(planned, tmp_path):
    frame = pd.DataFrame({0: FRAME.quick, 1: (FRAME.lab_sugar > 120).astype("boolean"), 2: FRAME.y == 2})
    run = routecert.fit(
        frame[:500], 2, [0, 1], run_dir=tmp_path, identical_rows="separate", model=LogisticRegression()
    )
    assert (run.predict(frame).prediction == frame[2]).mean() > 0.9
    with pytest.raises(InputError, match="other data"):
        routecert.fit(FRAME[1:], "y", SOURCES, run_dir=planned.folder.root)


def test_own_encoder_is_trained_for_a_plan_and_served(tmp_path):
    run = routecert.fit(FRAME, "y", SOURCES, encoders={"lab": Gated()}, run_dir=tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["reference"]
    assert run.certificate.evaluation["answered_fraction"] > 0.8
    assert_as_certified(tmp_path, ordered_until_done(partial(run.predict, pending=True), FRAME, COLUMNS))


def test_run_of_a_ready_model_is_reopened_from_its_folder(tmp_path):
    elsewhere, columns = clinic(600, seed=1), ["quick", "lab_sugar"]
    elsewhere.loc[::2, "lab_sugar"] = np.nan
    model = FrozenEstimator(HistGradientBoostingClassifier(max_iter=10).fit(elsewhere[columns], elsewhere.y))
    first = routecert.fit(FRAME, "y", SOURCES, model=model, run_dir=tmp_path).certificate
    assert not (tmp_path / "checkpoints").exists()
    run = Run(tmp_path)
    assert run.certify().certificate.provenance["try_id"] == first.provenance["try_id"]
    assert run.certify(max_mean_cost=1).certificate.evaluation["mean_cost"] == 1
    assert "planner (mean cost)" in set(run.compare(budgets=[3]).policy)
    assert command("certify", "--run_dir", tmp_path) == 2


class Edges(Backbone):
    def make(self, form):
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(form.shape[0], 4, 3), nn.BatchNorm2d(4), nn.ReLU())


def test_images_train_with_our_encoder_or_a_frozen_one_and_are_served_from_arrays(tmp_path):
    rng = np.random.default_rng(0)
    label, (near, far) = rng.integers(2, size=1500), rng.normal(size=(2, 1500, 2, 9, 7)).astype("f4")
    near[:, 0, 3:6] += 0.6 * label[:, None, None]
    far[:, 1, :, 2:5] += 2 * label[:, None, None]
    np.savez(tmp_path / "a.npz", near=near, far=far, label=label)
    sources = [{"name": "near", "mandatory": True}, {"name": "far", "cost": 4}]
    pipeline = Pipeline(
        OwnData(str(tmp_path / "a.npz"), sources=sources, batch_size=32),
        reference=ReferenceModule(16, encoders={"far": Edges()}),
        policy=PolicyOptions("stop_on_confidence", confidence="direct", cutoff=0.9),
        certification=CertificationOptions(0.2, target="label"),
        trainer={"max_epochs": 5},
        run_dir=tmp_path / "run",
    )
    run = pipeline.fit()
    assert run.certificate.evaluation["answered_fraction"] > 0.7
    trunk = load_reference(run.folder.model("reference"), pipeline.data).encoder("far").trunk
    torch.testing.assert_close(
        trunk.state_dict(), Edges().make(pipeline.data.task.sources[1].format).state_dict()
    )

    waits = (run.predict({"near": near}).status == "acquire").to_numpy()
    assert 0 < waits.mean() < 1
    run.export(tmp_path / "bundle")
    with h5py.File(tmp_path / "new.h5", "w") as file:
        file.update({"near": near, "far": np.where(waits[:, None, None, None], far, np.nan)})
    assert (
        command(
            "predict",
            tmp_path / "bundle",
            tmp_path / "new.h5",
            "--pending",
            "--allow_code",
            "--out",
            tmp_path / "r.csv",
        )
        == 0
    )
    assert_as_certified(run.folder.root, read_routes(tmp_path / "r.csv"))
    with pytest.raises(InputError, match=r"the shape \(2, 7, 9\)"):
        run.predict({"near": near.swapaxes(2, 3)})
